"""ln Z itself, its gradient, and its difference between two models:

2 ln Z = −χ²(ŝ) − (ŝ − μ)ᵀS (ŝ − μ) − ln det K + ln pdet S − ln det N − (n_d − n₀) ln 2π
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...errors import InputError
from ...posterior import Posterior
from ...solvers.cg import CGResult
from ...solvers.sampling import DEFAULT_PROBES, Estimate, Sampler, average, check_request
from ...solvers.trace import Watch
from .basis import Basis
from .determinant import METHODS, Determinant
from .family import Family
from .fisher import Trust, probe_covariance
from .local_model import LocalModel, Regions
from .prior_mean import white_mean
from .request import levels
from .score import Score
from .simulation import require_term_roots
from .solves import Solves
from .summary import enter

LARGE = 100_000  # unknowns from which the default is
PROBES_IF_LARGE = 12
SINGLE_PRECISION = 3e-7  # in which the control variate is gathered
GRADIENT_TOLERANCE = 0.03  # of the solves, as a share of the gradient's error


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EvidenceValue:
    """ln Z, the logarithm of the data's density in µK_CMB. Compare only models that leave the same modes free.

    Attributes:
        error: Its standard error, from the scatter of the probes.
        applications: How often K was applied for it.
    """

    value: float
    error: float
    probes: int
    applications: int
    _gradient: Callable[[], tuple[dict[str, Any], dict[str, Any]]] = field(repr=False)

    @cached_property
    def _derivatives(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._gradient()

    @property
    def gradient(self) -> dict[str, Any]:
        """∂ ln Z / ∂ ln θ by component; (T, E, B) if polarised. It costs a short solve per probe when first read."""
        return self._derivatives[0]

    @property
    def gradient_error(self) -> dict[str, Any]:
        return self._derivatives[1]

    def __repr__(self) -> str:
        return (
            f"ln Z = {self.value:.2f} ± {self.error:.2g} ({self.probes} probes, {self.applications} applications of K)"
        )


@dataclass(kw_only=True)
class Estimator:
    """Estimates ln Z with the arguments of `Problem.log_evidence`, and counts the `applications` of K."""

    seed: int = 0
    accuracy: float | None = None
    probes: int | None = None
    method: str = "auto"
    progress: Callable[[int], None] | None = None
    applications: int = 0

    def log_evidence(self, posterior: Posterior) -> tuple[EvidenceValue, CGResult]:
        """ln Z, and the posterior's mean."""
        determinant = self._determinant(posterior)
        estimate = self._average(determinant.sample, posterior)
        rest, mean = self._rest(posterior, determinant.basis, estimate.error)
        error = np.hypot(estimate.error, posterior.system.prior.log_determinant_error) + mean.error**2
        value = EvidenceValue(
            value=-(rest + estimate.value) / 2,
            error=float(error / 2),
            probes=estimate.probes,
            applications=self.applications,
            _gradient=partial(_gradient, posterior, mean.x, self.seed, estimate.probes),
        )
        return value, mean

    def log_ratio(self, first: Posterior, second: Posterior) -> Estimate:
        """ln Z of the first less that of the second. Their probes are paired, so what they share adds no error."""
        pair = [self._determinant(posterior) for posterior in (first, second)]
        _require_comparable(pair[0].basis, pair[1].basis)
        pair[0].length = pair[1].length = max(determinant.length for determinant in pair)

        def differences(numbers: range, bias: float) -> np.ndarray:
            one, other = (determinant.sample(numbers, bias) for determinant in pair)
            return np.column_stack(
                [one[:, 0] - other[:, 0], np.maximum(one[:, 1], other[:, 1])]
            )  # the biases agree in sign

        estimate = self._average(differences, first)
        one, one_mean = self._rest(first, pair[0].basis, estimate.error)
        other, other_mean = self._rest(second, pair[1].basis, estimate.error)
        of_priors = first.system.prior.log_determinant_error - second.system.prior.log_determinant_error
        error = np.hypot(estimate.error, of_priors) + max(one_mean.error, other_mean.error) ** 2
        return Estimate(-(one - other + estimate.value) / 2, float(error / 2), estimate.probes)

    def _tick(self, *_: Any) -> None:
        self.applications += 1
        if self.progress is not None:
            self.progress(self.applications)

    def _determinant(self, posterior: Posterior) -> Determinant:
        check_request(self.seed, self.accuracy, self.probes)
        posterior.require_gaussian("ln Z needs")
        if self.method not in METHODS:
            raise InputError(f"the method must be one of {METHODS}, not {self.method!r}")
        settings = (self.seed, self.accuracy, self.probes, self.method)
        posterior.groups.require_same(settings, "seed and options of the evidence")
        posterior.system.require_noise_part("log_determinant", "ln Z")
        return Determinant(posterior, self.method, self.seed, self._tick)

    def _average(self, sample: Callable[[range, float], Any], posterior: Posterior) -> Estimate:
        """Of 2 ln Z."""
        sampler: Sampler = sample
        size = posterior.system.space.whole_size
        if self.accuracy is not None:
            return average(sampler, size, 2 * self.accuracy, self.probes)
        return average(sampler, size, None, self.probes or (PROBES_IF_LARGE if size >= LARGE else DEFAULT_PROBES))

    def _rest(self, posterior: Posterior, basis: Basis, error: float) -> tuple[float, CGResult]:
        """All of −2 ln Z but ln det K, whose `error` is given, and the posterior's mean."""
        # The exponent is off by the square of the solve's error, which this keeps far below the determinant's.
        mean = posterior.mean(float(np.clip(0.1 * error**0.5, 1e-4, 0.1)), progress=self._tick)
        noises = [observation.noise for observation in posterior.observations]
        constrained = sum(noise.count for noise in noises) - basis.free_modes
        determinants = sum(noise.log_determinant for noise in noises) - basis.prior_log_determinant()
        return float(_exponent(basis, mean.x) + determinants + constrained * np.log(2 * np.pi)), mean


def _require_comparable(one: Basis, other: Basis) -> None:
    counts = [[int(o.noise.count + len(o.template_names)) for o in basis.system.observations] for basis in (one, other)]
    if counts[0] != counts[1]:
        raise InputError(
            f"two models must be of the same data, but their bands hold {counts[0]} and {counts[1]} values"
        )
    free = [b.free_modes + sum(len(o.template_names) for o in b.system.observations) for b in (one, other)]
    if free[0] != free[1]:
        raise InputError(
            f"the two models leave {free[0]} and {free[1]} modes and amplitudes without a prior, so the ratio of "
            "their evidences has no meaning; give both the same flat priors, offsets and templates"
        )


def _exponent(basis: Basis, x: np.ndarray) -> float:
    """Eq. 9's coupling is a mean where the prior holds a mode. Where it does not, it stays as the factor exp(−sᵀΛt)."""
    system = basis.system
    white = system.prior.root.apply(x) - white_mean(basis)
    total = system.space.dot(white, white) + sum(term.energy(x) for term in system.terms)
    for observation, model in zip(system.observations, system.predict(x), strict=True):
        total += observation.noise.chi_squared(observation.data() - model)
    if (coupled := basis.coupled_mean()) is not None:
        total += 2 * system.space.dot(x, system.coupling + system.prior.operator.apply(coupled))
    return total


def _gradient(posterior: Posterior, x: np.ndarray, seed: int, count: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """∂ ln Z / ∂ ln θ and its error, for the posterior whose mean is `x`."""
    family = Family.around(posterior)
    basis = family.point(family.zero).basis
    parameters = [level for component in posterior.components for level in levels(component, basis)]
    if not parameters:
        return {}, {}
    require_term_roots(posterior.system, "the gradient of ln Z")
    family = replace(family, parameters=parameters)
    point = family.point(family.zero)
    along = point.directions.along
    model = LocalModel(point.directions, Regions.of(point.basis))
    solves = Solves(seed, lambda: None)
    solves.sky = x
    solves.move_to(point, Score(posterior, point.directions), model)
    fisher = model.fisher()
    # A first guess at the error is the statistical one over the root of the count. Without a mask it is far too large.
    scale = np.sqrt(np.diag(fisher) / count) + 1e-12
    while True:
        watch = Watch(lambda table: along(table) / 2, lambda _, scale=scale: GRADIENT_TOLERANCE * scale)  # type: ignore[misc]
        probes, data = solves.run(range(count), watch, with_data=True)
        assert data is not None
        is_controlled = ~Trust.of(family, model, probes, is_modelled=True).overshoots
        means = np.array([along(probe.statistics) - is_controlled * along(probe.control) for probe in probes])
        variances = np.diag(probe_covariance(fisher, model.uncontrolled_share * is_controlled, means)) / count
        errors = np.maximum(np.sqrt(variances), SINGLE_PRECISION * np.abs(means).max(axis=0) + 1e-12)
        if (errors > 0.4 * scale).all():
            break
        scale = np.minimum(scale, errors)
    values = (means.mean(axis=0) - along(data)) / 2
    found: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for parameter, value, error in zip(parameters, values.tolist(), errors.tolist(), strict=True):
        enter(found[0], parameter, value)
        enter(found[1], parameter, error)
    return found
