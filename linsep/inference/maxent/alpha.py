"""The Bayesian α (Hobson et al. 1998, appendix B), which solves −2α𝒮 = γ = n − α tr M⁻¹.

That is the Gaussian θq = γ with 1/α in the place of a variance, and with the Hessian of E in the place of K. So the
evidence's own climb finds it, along with any θ and noise scales, once it is shown these two sides.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...model.priors import HarmonicPrior
from ...operators.base import BlockDiagonal, Diagonal, Operator
from ...posterior import Posterior
from ...solvers.cg import CGResult, ConjugateGradient
from ...solvers.sampling import generator
from ...system import HarmonicSystem
from ..evidence import FitOptions, Fitted, maximize_evidence
from ..evidence.directions import Directions
from ..evidence.family import Point
from ..evidence.maximize import GaussianFit
from ..evidence.score import Data, Score
from .energy import Energy
from .newton import NewtonSolver

log = logging.getLogger("linsep")

DETECTION_TOLERANCE = 0.5
SOLVE_TOLERANCE = 0.1  # each step's images then move α by a tenth of its standard error at the very most


def maximize_alpha(posterior: Posterior, options: FitOptions) -> Fitted:
    """`maximize_evidence` for a problem with entropy priors. Their `theta` in the result is α."""
    for component in posterior.components:
        is_coupled = component.template is not None and component.template.coupling is not None
        if is_coupled and not component.prior_or_flat.is_gaussian:
            raise component.error("α cannot be fitted with a template's `coupling`; give its `correlation` instead")
    fit = EntropyFit(posterior, options).run()
    _warn_if_unseen(fit, options.seed)
    return fit


def _warn_if_unseen(fit: Fitted, seed: int) -> None:
    """For small m the α equation has a root even in pure noise. The Gaussian evidence tells whether there is more."""
    names = list(fit.values.alpha)
    if not names:
        return
    gaussian = [
        c if c.prior_or_flat.is_gaussian else replace(c, prior=HarmonicPrior(np.asarray(c.prior_or_flat.spectra())))
        for c in fit.values.components
    ]
    options = FitOptions(seed=seed, fit=names, probes=1, tol=DETECTION_TOLERANCE, solve=False)
    for name in maximize_evidence(fit.posterior.with_components(gaussian), options).values.undetected:
        log.warning("component %r: the data show no power from it, so its α may fit noise; raise m, or fix α", name)


class EntropyFit(GaussianFit):
    """Each point takes a Newton solve, which starts from the last one's."""

    @cached_property
    def _newton(self) -> NewtonSolver:
        return NewtonSolver(self.posterior)

    def score(self, point: Point) -> Score:
        system = point.posterior.system
        assert isinstance(system, HarmonicSystem)
        self._newton.turn_to(Energy(system, point.posterior.components))
        self._newton.solve(system.rhs(), SOLVE_TOLERANCE, progress=lambda _: self.tick())
        return EntropyScore(point, self._newton)

    def mean(self, posterior: Posterior, start: np.ndarray | None) -> CGResult:
        solver = NewtonSolver(posterior)
        rhs = posterior.system.rhs()
        return posterior.agreed(solver.solve(rhs, self.options.tol, start=start, progress=lambda _: self.tick()))


class EntropyScore(Score):
    """The statistics of the Gaussian whose precision is the Hessian at the minimum that `newton` has found.

    Its unknowns are those of the energy, and on the images its root is diag(√(α/ψ)). An image has one sum and no
    multipoles, which is entered under the first shell.
    """

    def __init__(self, point: Point, newton: NewtonSolver) -> None:
        super().__init__(point.posterior, point.directions)
        self.is_modelled = False  # a Gaussian model knows nothing of bright pixels
        self._energy = newton.energy
        self._z = newton.z
        self._direct = self._energy.space.slices[0]
        self._curvatures = self._energy.curvatures(self._z)
        self._solver = newton.solvers(self._curvatures)

    @property
    def solver(self) -> ConjugateGradient:
        return self._solver

    @cached_property
    def root(self) -> Operator:
        pairs = zip(self._energy.images, self._curvatures, strict=True)
        return BlockDiagonal([self._energy.gaussian.root, *(Diagonal(image.space, np.sqrt(d)) for image, d in pairs)])

    def to_sky(self, x: np.ndarray) -> np.ndarray:
        return self._energy.to_sky.apply(x)

    def from_sky(self, rhs: np.ndarray) -> np.ndarray:
        return self._energy.to_sky.apply_adjoint(rhs)

    def signs(self, seed: int, *labels: int) -> np.ndarray:
        images = (image.space.signs(generator(seed, *labels, image.field)) for image in self._energy.images)
        return np.concatenate([super().signs(seed, *labels), *images])

    def only_held(self, signs: np.ndarray) -> np.ndarray:
        white = signs.copy()
        white[self._direct] = self._energy.gaussian.restrict(super().only_held(signs[self._direct]))
        return white

    def white_modes(self, white: np.ndarray) -> np.ndarray:
        energy = self._energy
        return energy.scatter([image.held for image in energy.images]).apply(energy.analysis.apply(white))

    def lifted(self, white: np.ndarray) -> np.ndarray:
        lifted = self._energy.space.zeros()
        lifted[self._direct] = self._energy.gaussian.restrict(white)
        return lifted

    def _with_images(self, table: np.ndarray, sums: Sequence[float]) -> np.ndarray:
        for image, total in zip(self._energy.images, sums, strict=True):
            table[:, image.field] = 0
            table[0, image.field] = total
        return table

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        sums = [image.space.dot(u, v) for image, u, v in self._energy.each(a, b)]
        return self._with_images(super().inner(a[self._direct], b[self._direct]), sums)

    def scaled(self, factors: np.ndarray, white: np.ndarray, transposed: bool = False) -> np.ndarray:
        images = (factors[0, image.field] * u for image, u in self._energy.each(white))
        return np.concatenate([super().scaled(factors, white[self._direct], transposed), *images])

    def carried(self, x: np.ndarray, earlier: Directions, growth: np.ndarray | None) -> np.ndarray:
        return x

    def solved_data(self) -> tuple[np.ndarray, np.ndarray]:
        """The Gaussian limit gives the statistics of all but the images, whose −2α𝒮 takes the place of θq."""
        sky = self._energy.sky(self._z)
        limit = Score(self.posterior, self.directions)
        entropies = [-2 * image.alpha * image.entropy(u) for image, u in self._energy.each(self._z)]
        return sky, self._with_images(limit.of_data(Data(limit), sky), entropies)
