"""∂ ln Z / ∂ ln v = ½ (misfit − trace) for each variance v: the data's χ² in it, less what the model expects.

For a prior these are θq and γ, and the misfit has a further term if the mean moves with θ.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ...operators.base import Operator
from ...solvers.cg import ConjugateGradient
from ...solvers.lockstep import run_alone
from ...solvers.sampling import generator
from ...solvers.trace import settle
from ...system import System
from .basis import Basis
from .local_model import Information, LocalModel
from .prior_mean import PriorMean, coupled_mean, white_mean

PRIOR_PROBE, NOISE_PROBE = 1, 2  # labels of the random streams
NOISE = -1  # in place of a field, the task that probes the bands


@dataclass(frozen=True)
class Gauge:
    """When a solve may end: once `read`(cells) is still to within `tolerance`(that reading).

    Attributes:
        slack: The error in each cell that would move no reading by its tolerance.
    """

    read: Callable[[np.ndarray], np.ndarray]
    tolerance: Callable[[np.ndarray], Any]
    slack: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Column:
    """What the solve for one field's probe ω says of W.

    Attributes:
        gamma: (group, field): what it adds to the model's γ.
        squares: (group, field): the power of Wω, which is twice a column of the Fisher matrix.
        excess: By field, its part of (W − W̄)ω, where W̄ is the model's. Correlated fields have two.
    """

    gamma: np.ndarray
    squares: np.ndarray
    excess: dict[int, np.ndarray]


@dataclass(frozen=True)
class Probe:
    """One unbiased estimate of each cell's `trace`, the `scatter` (covariance) of that, and the columns' `squares`."""

    trace: np.ndarray
    scatter: Information
    squares: np.ndarray


@dataclass(frozen=True, eq=False)
class Score:
    """The two parts of the gradient at one point. Solutions are kept in `starts`, to start from at the next point.

    Attributes:
        fields, bands: Whose prior variance is wanted, and whose noise.
        each: Called with every application of K.
    """

    system: System
    solver: ConjugateGradient
    basis: Basis
    model: LocalModel
    mean: PriorMean
    fields: Sequence[int]
    bands: Sequence[int]
    starts: dict[Any, np.ndarray]
    each: Callable[[], None]

    def _settle(self, key: Any, rhs: np.ndarray, cells: Callable[[np.ndarray], np.ndarray], gauge: Gauge) -> np.ndarray:
        def measure(x: np.ndarray) -> np.ndarray:
            return gauge.read(cells(x) - self.model.trace)

        # An error with ‖e‖²_K = E moves a χ² or a trace by about E, or by √E if that is more.
        slack = float(np.broadcast_to(gauge.slack, self.model.trace.shape)[self._measured_by(key)].min())
        self.starts[key], _ = run_alone(
            settle(
                self.solver, rhs, measure, gauge.tolerance, self.starts.pop(key, None), self.each, min(slack, slack**2)
            )
        )
        return self.starts[key]

    def _measured_by(self, key: Any) -> slice:
        """The cells that a solve measures. Correlated fields measure each other's."""
        if key == "data" or self.basis.twist is not None:
            return slice(None)
        size, fields = self.basis.rank.size, len(self.system.fields)
        return slice(size, None) if key[1] == NOISE else slice(key[1], size, fields)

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

    @cached_property
    def tasks(self) -> list[int]:
        """The solves that make one probe.

        Each field gets its own, and all get the same signs. In a joint solve a faint component would drown in its
        coupling to the bright ones, and with different signs so would the difference between two that look alike.
        """
        return [*self.fields, *[NOISE] * bool(self.bands)]

    def run(self, seed: int, number: int, task: int, gauge: Gauge) -> Any:
        return self._probe_noise(seed, number, gauge) if task == NOISE else self._column(seed, number, task, gauge)

    def _signs(self, seed: int, number: int, field: int) -> np.ndarray:
        signs = self.basis.common.signs(generator(seed, number, PRIOR_PROBE))
        return self.basis.embedding(np.eye(len(self.system.fields))[field]).apply(signs)

    def _column(self, seed: int, number: int, field: int, gauge: Gauge) -> Column:
        """γ = tr W̄ + ωᵀ(W − W̄)ω."""
        inner, root, signs = self.basis.inner, self.system.prior.root, self._signs(seed, number, field)
        held = self._held.apply(signs)
        target = held - self._control.apply(signs)

        def cells(x: np.ndarray) -> np.ndarray:
            return self.model.trace + self._cells(inner(signs, target - root.apply(x)), None, 0.0)

        image = root.apply(self._settle((number, field), root.apply_adjoint(signs), cells, gauge))
        excess, determined = target - image, held - image
        return Column(inner(signs, excess), inner(determined, determined), self._on_diagonal(field, excess))

    def _on_diagonal(self, field: int, white: np.ndarray) -> dict[int, np.ndarray]:
        """The vectors of the common space whose products with the signs of `field` make up `basis.inner`."""
        readers = {field: np.eye(len(self.system.fields))[field]}
        if self.basis.twist is not None:
            a, b = self.basis.twist
            readers = {int(g): a[:, field, g, None] * b[:, g] for g in np.flatnonzero(a[:, field].any(axis=0))}
        return {g: self.basis.embedding(reader).apply_adjoint(white) for g, reader in readers.items()}

    def probe(self, results: Sequence[Any]) -> Probe:
        """Join the `results` of the tasks. The covariance of γ is at most 2 ωᵀ(W − W̄)²ω."""
        basis, model = self.basis, self.model
        gamma = model.trace[: basis.rank.size].reshape(basis.rank.shape) + basis.rank - basis.by_group(basis.held)
        squares, scatter = model.probed.copy(), np.zeros(model.probed.shape)
        excess: dict[int, Any] = defaultdict(float)
        for field, column in zip(self.fields, results, strict=False):
            gamma += column.gamma
            squares[:, :, field] = column.squares
            for owner, part in column.excess.items():
                excess[owner] += part
        for j, k in combinations_with_replacement(excess, 2):
            scatter[:, j, k] = scatter[:, k, j] = 2 * basis.total(excess[j] * excess[k], basis.common)
        left, variance = results[-1] if self.bands else (None, None)
        noise = np.diag(self._cells(None, variance, 0.0)[basis.rank.size :])
        spread = Information(scatter, np.zeros(model.information.cross.shape), noise)
        return Probe(self._cells(gamma, left, model.trace), spread, squares)

    def _probe_noise(self, seed: int, number: int, gauge: Gauge) -> tuple[np.ndarray, ...]:
        """n − ξᵀHξ in each band, with H = N^(−½) A K⁻¹Aᵀ N^(−½), and a bound on its variance."""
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

        x = self._settle((number, NOISE), system.mixing.apply_adjoint(stacked), cells, gauge)
        maps = system.predict(x, self.bands)
        power = np.array([noise.domain.dot(m, noise.apply(m)) for noise, m in zip(noises, maps, strict=True)])
        found = absorbed(x)
        return counts - found, 2 * np.maximum(power - found**2 / np.maximum(counts, 1), 0)


def chi_squared(system: System, x: np.ndarray, bands: Sequence[int]) -> list[float]:
    values = []
    for band, model in zip(bands, system.predict(x, bands) if bands else (), strict=True):
        observation = system.observations[band]
        residual = observation.data() - model
        values.append(observation.noise.domain.dot(residual, observation.noise.apply(residual)))
    return values
