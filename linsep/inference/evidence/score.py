"""∂ ln Z / ∂ ln v = ½ (misfit − trace) for each variance v: the data's χ² in it, less what the model expects.

For a prior these are θq and γ, and the misfit has a further term if the mean moves with θ.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...operators.base import Operator
from ...solvers.cg import ConjugateGradient
from ...solvers.sampling import generator
from ...solvers.trace import solve_until_settled
from ...system import System
from .basis import Basis
from .local_model import LocalModel
from .prior_mean import PriorMean, coupled_mean, white_mean

PRIOR_PROBE, NOISE_PROBE = 1, 2  # labels of the random streams


@dataclass(frozen=True)
class Gauge:
    """When a solve may end: once `read`(cells) is still to within `tolerance`(that reading)."""

    read: Callable[[np.ndarray], np.ndarray]
    tolerance: Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Probe:
    """What one probe says of each cell.

    Attributes:
        trace: An unbiased estimate of the trace.
        squares: One of tr(E W²), which is twice the sum of a row of the Fisher matrix.
        variance: A bound on the variance of `trace`.
    """

    trace: np.ndarray
    squares: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False)
class Score:
    """The two parts of the gradient at one point. Solutions are kept in `starts`, to start from at the next point.

    Attributes:
        priors, bands: Whether any prior's variance is wanted, and which bands' noise is.
        each: Called with every application of K.
    """

    system: System
    solver: ConjugateGradient
    basis: Basis
    model: LocalModel
    mean: PriorMean
    priors: bool
    bands: Sequence[int]
    starts: dict[Any, np.ndarray]
    each: Callable[[], None]

    def _settle(self, key: Any, rhs: np.ndarray, cells: Callable[[np.ndarray], np.ndarray], gauge: Gauge) -> np.ndarray:
        def measure(x: np.ndarray) -> np.ndarray:
            return gauge.read(cells(x) - self.model.trace)

        start = self.starts.pop(key, None)
        self.starts[key], _ = solve_until_settled(self.solver, rhs, measure, gauge.tolerance, start, self.each)
        return self.starts[key]

    def _cells(self, prior: np.ndarray | None, bands: Sequence[float] | None, rest: Any) -> np.ndarray:
        cells, count = np.zeros(self.model.trace.shape) + rest, len(self.system.observations)
        if prior is not None:
            cells[:-count] = prior.reshape(-1)
        if bands is not None:
            cells[-count:][list(self.bands)] = bands
        return cells

    @cached_property
    def moving_means(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Uμ for a correlated template and for a coupled one. They grow as the variance to the powers ½ and 1."""
        root = self.system.prior.root
        correlated, coupled = self.mean.correlated, coupled_mean(self.system)
        return None if correlated is None else root.apply(correlated), None if coupled is None else root.apply(coupled)

    @cached_property
    def _white_mean(self) -> np.ndarray | float:
        return white_mean(self.system)

    def misfit_at(self, x: np.ndarray) -> np.ndarray:
        system, inner, (correlated, coupled) = self.system, self.basis.inner, self.moving_means
        u = system.prior.root.apply(x) - self._white_mean
        prior = inner(u, u if correlated is None else u + correlated)
        if coupled is not None:
            prior += inner(u, coupled) + inner(coupled, u)
        return self._cells(prior, chi_squared(system, x, self.bands), self.model.trace)

    def misfit(self, gauge: Gauge) -> np.ndarray:
        return self.misfit_at(self._settle("data", self.system.rhs(), self.misfit_at, gauge))

    @cached_property
    def _held(self) -> Operator:
        return self.basis.operator(self.basis.held[:, :, None] * np.eye(len(self.system.fields)))

    @cached_property
    def _control(self) -> Operator:
        return self.basis.operator(self.model.determined)

    def probe(self, seed: int, number: int, gauge: Gauge) -> Probe:
        """Priors and noise get separate solves, since a joint probe scatters far more at low signal-to-noise."""
        prior = self._probe_priors(seed, number, gauge) if self.priors else (None,) * 3
        noise = self._probe_noise(seed, number, gauge) if self.bands else (None,) * 3
        return Probe(*map(self._cells, prior, noise, (self.model.trace, 0.0, 0.0)))

    def _probe_priors(self, seed: int, number: int, gauge: Gauge) -> tuple[np.ndarray, ...]:
        """γ = tr W̄ + ωᵀ(W − W̄)ω, with W̄ the model's."""
        basis, root = self.basis, self.system.prior.root
        signs = root.target.signs(generator(seed, number, PRIOR_PROBE))
        held, modelled = self._held.apply(signs), self._control.apply(signs)
        known = self.model.trace[: basis.rank.size].reshape(basis.rank.shape) + basis.rank - basis.by_group(basis.held)

        def gamma(x: np.ndarray) -> np.ndarray:
            return known + basis.inner(signs, held - modelled - root.apply(x))

        rhs = root.apply_adjoint(signs)
        x = self._settle((PRIOR_PROBE, number), rhs, lambda x: self._cells(gamma(x), None, self.model.trace), gauge)
        image = held - root.apply(x)
        return gamma(x), basis.inner(image, image), 2 * basis.sums((image - modelled) ** 2)

    def _probe_noise(self, seed: int, number: int, gauge: Gauge) -> tuple[np.ndarray, ...]:
        """n − ξᵀHξ in each band, with H = N^(−½) A K⁻¹Aᵀ N^(−½)."""
        system, rng = self.system, generator(seed, number, NOISE_PROBE)
        space, stacked = system.band_space, system.band_space.zeros()
        noises = [system.observations[band].noise for band in self.bands]
        for band, noise in zip(self.bands, noises, strict=True):
            weighted = noise.root.apply_adjoint(noise.root.target.signs(rng))
            stacked[space.slices[band]] = system.samplers[band].apply_adjoint(weighted)
        counts = np.array([noise.count for noise in noises])

        def absorbed(x: np.ndarray) -> np.ndarray:
            parts, sources = space.split(system.mixing.apply(x)), space.split(stacked)
            return np.array([space.parts[band].dot(parts[band], sources[band]) for band in self.bands])

        def cells(x: np.ndarray) -> np.ndarray:
            return self._cells(None, counts - absorbed(x), self.model.trace)

        x = self._settle((NOISE_PROBE, number), system.mixing.apply_adjoint(stacked), cells, gauge)
        maps = system.predict(x, self.bands)
        power = np.array([noise.domain.dot(m, noise.apply(m)) for noise, m in zip(noises, maps, strict=True)])
        found = absorbed(x)
        return counts - found, counts - 2 * found + power, 2 * np.maximum(power - found**2 / np.maximum(counts, 1), 0)


def chi_squared(system: System, x: np.ndarray, bands: Sequence[int]) -> list[float]:
    values = []
    for band, model in zip(bands, system.predict(x, bands) if bands else (), strict=True):
        observation = system.observations[band]
        residual = observation.data() - model
        values.append(observation.noise.domain.dot(residual, observation.noise.apply(residual)))
    return values
