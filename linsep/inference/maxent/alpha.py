"""The Bayesian α (Hobson et al. 1998, appendix B), which solves −2α𝒮 = γ = n − α tr M⁻¹.

That is the Gaussian θq = γ with 1/α in the place of a variance, and with the Hessian of E in the place of K. So the
evidence's own climb finds it, along with any θ and noise scales, once it is shown these two sides.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ...model.priors import EntropyPrior, HarmonicPrior
from ...operators.base import BlockDiagonal, Diagonal
from ...posterior import Posterior
from ...solvers.cg import CGResult
from ...solvers.sampling import generator
from ...system import HarmonicSystem
from ..evidence import Fitted, maximize_evidence
from ..evidence.local_model import LocalModel
from ..evidence.prior_mean import PriorMean
from ..evidence.score import PRIOR_PROBE, Column, Gauge, Score
from ..evidence.surface import Surface
from .energy import Energy
from .hessian import mean_curvatures
from .newton import NewtonSolver

log = logging.getLogger("linsep")

DETECTION_TOLERANCE = 0.5
SOLVE_TOLERANCE = 0.1  # each step's images then move α by a tenth of its standard error at the very most


def maximize_alpha(posterior: Posterior, seed: int = 0, **options: Any) -> Fitted:
    """`maximize_evidence` for a problem with entropy priors. Their `theta` in the result is α."""
    for component in posterior.components:
        coupled = component.template is not None and component.template.coupling is not None
        if coupled and isinstance(component.prior, EntropyPrior):
            raise component.error("α cannot be fitted with a template's `coupling`; give its `correlation` instead")
    fit = maximize_evidence(posterior, seed, surface=EntropySurface, **options)
    _warn_if_unseen(fit, seed)
    return fit


def _warn_if_unseen(fit: Fitted, seed: int) -> None:
    """For small m the α equation has a root even in pure noise. The Gaussian evidence tells whether there is more."""
    names = list(fit.values.alpha)
    if not names:
        return
    gaussian = [
        replace(c, prior=HarmonicPrior(c.prior.cl)) if isinstance(c.prior, EntropyPrior) else c
        for c in fit.values.components
    ]
    limit = maximize_evidence(
        fit.posterior.with_components(gaussian), seed, fit=names, probes=1, tol=DETECTION_TOLERANCE
    )
    for name in limit.values.undetected:
        log.warning("component %r: the data show no power from it, so its α may fit noise; raise m, or fix α", name)


@dataclass(frozen=True, eq=False)
class EntropyScore(Score):
    """`system` is the Gaussian limit, and `solver` solves with the Hessian at the minimum `z` of `energy`."""

    energy: Energy
    z: np.ndarray

    @cached_property
    def _spread(self) -> list[np.ndarray]:
        """An image has one sum and no multipoles. These shares spread it over its cells, as the model would."""
        weights = self.basis.by_group(self.model.squared + 1e-200 * self.basis.held)
        return [weights[:, image.field] / (weights[:, image.field].sum() or 1) for image in self.energy.images]

    def _with_images(self, table: np.ndarray, sums: Sequence[float]) -> np.ndarray:
        for image, shares, total in zip(self.energy.images, self._spread, sums, strict=True):
            table[:, image.field] = shares * total
        return table

    def misfit(self, gauge: Gauge) -> np.ndarray:
        cells = self.misfit_at(self.starts["data"])
        entropies = [-2 * image.alpha * image.entropy(u) for image, u in self.energy.each(self.z)]
        self._with_images(cells[: self.basis.rank.size].reshape(self.basis.rank.shape), entropies)
        return cells

    def _settle(self, key: Any, rhs: np.ndarray, cells: Callable[[np.ndarray], np.ndarray], gauge: Gauge) -> np.ndarray:
        """J H⁻¹Jᵀ takes the place of K⁻¹."""
        to_sky = self.energy.to_sky
        return to_sky.apply(super()._settle(key, to_sky.apply_adjoint(rhs), lambda z: cells(to_sky.apply(z)), gauge))

    def _column(self, seed: int, number: int, field: int, gauge: Gauge) -> Column:
        """γ = tr W̄ + ωᵀ(W − W̄)ω, with W = 1 − U H⁻¹Uᵀ and U = diag(√(α/ψ)) on the images."""
        energy, basis, direct = self.energy, self.basis, self.energy.space.slices[0]
        pairs = zip(energy.images, energy.curvatures(self.z), strict=True)
        root = BlockDiagonal([energy.gaussian.root, *(Diagonal(image.space, np.sqrt(d)) for image, d in pairs)])
        signs = energy.space.zeros()
        for image, part in energy.each(signs):
            if image.field == field:
                part[:] = image.space.signs(generator(seed, number, PRIOR_PROBE))
        if all(image.field != field for image in energy.images):
            signs[direct] = self._held.apply(self._signs(seed, number, field))
        modes = energy.scatter([image.held for image in energy.images]) @ energy.analysis
        modelled = modes.apply_adjoint(self._control.apply(modes.apply(signs)))

        def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            sums = [image.space.dot(u, v) for image, u, v in energy.each(a, b)]
            return self._with_images(basis.inner(a[direct], b[direct]), sums)

        def cells(z: np.ndarray) -> np.ndarray:
            return self.model.trace + self._cells(inner(signs, signs - modelled - root.apply(z)), None, 0.0)

        determined = signs - root.apply(super()._settle((number, field), root.apply_adjoint(signs), cells, gauge))
        excess = determined - modelled
        return Column(
            inner(signs, excess), inner(determined, determined), self._on_diagonal(field, modes.apply(excess))
        )


class EntropySurface(Surface):
    """Each point takes a Newton solve, which starts from the last one's."""

    leeway = 1e6  # a Gaussian model knows nothing of bright pixels, so the probes overrule it

    def __init__(self, posterior: Posterior, each: Callable[[], None] | None = None) -> None:
        super().__init__(posterior, each)
        self._newton = NewtonSolver(posterior)
        self._images = self._newton.energy.images
        if (total := self.mean.total) is not None and self.mean.correlated is not None:
            # An entropy prior's C is fixed, and with it the mean that a template gives.
            moving = self.mean.correlated.copy()
            for image in self._images:
                moving[posterior.system.space.slices[image.field]] = 0
            self.mean = PriorMean(total - moving, moving)

    def mode(self, fitted: Posterior, tol: float, start: np.ndarray) -> CGResult:
        result = NewtonSolver(fitted).solve(fitted.system.rhs(), tol, start=start, progress=lambda _: self.tick())
        return fitted.agreed(result)

    def score(self, point: np.ndarray, fields: Sequence[int], bands: Sequence[int] = ()) -> Score:
        system, (change, noise) = self.system(point), self.split(point)
        assert isinstance(system, HarmonicSystem)
        alphas = {image.name: image.alpha * np.exp(-change[0, image.field]) for image in self._images}
        components = [
            replace(c, prior=replace(c.prior, alpha=alphas[c.name])) if isinstance(c.prior, EntropyPrior) else c
            for c in self.posterior.components
        ]
        newton = self._newton
        newton.turn_to(Energy(system, components))
        self.starts["data"] = newton.solve(system.rhs(), SOLVE_TOLERANCE, progress=lambda _: self.tick()).x
        energy, curvatures = newton.energy, newton.energy.curvatures(newton.z)
        even = energy.with_even_curvature(mean_curvatures(energy, curvatures))
        model = LocalModel.of(even, self.basis, self.regions, np.exp(noise) if bands else None)
        mean, solver = self.mean.rescaled(self.basis, change), newton.solvers(curvatures)
        shared = (system, solver, self.basis, model, mean, fields, bands, self.starts, self.tick)
        return EntropyScore(*shared, energy, newton.z)
