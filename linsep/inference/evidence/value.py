"""ln Z itself, and its gradient:

2 ln Z = −χ²(ŝ) − (ŝ − μ)ᵀS (ŝ − μ) − ln det K + ln pdet S − ln det N − (n_d − n₀) ln 2π
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import InputError
from ...operators.harmonic import PerDegree
from ...posterior import Posterior
from ...solvers.cg import CGResult
from ...solvers.sampling import DEFAULT_PROBES, check_request
from ...system import HarmonicSystem, PixelSystem, System
from .basis import Basis, PixelBasis
from .determinant import METHODS, log_determinant_of
from .parameters import Term, directions, enter, field_sets, probed_fields
from .prior_mean import coupled_mean, white_mean
from .score import Gauge, chi_squared
from .surface import Surface

LARGE = 100_000  # unknowns from which the default is
PROBES_IF_LARGE = 12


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


def log_evidence(
    posterior: Posterior,
    seed: int = 0,
    *,
    accuracy: float | None = None,
    probes: int | None = None,
    method: str = "auto",
    progress: Callable[[int], None] | None = None,
) -> tuple[EvidenceValue, CGResult]:
    """ln Z, and the posterior's mean. `Problem.log_evidence` describes the options."""
    check_request(seed, accuracy, probes)
    posterior.require_gaussian("ln Z needs")
    if method not in METHODS:
        raise InputError(f"the method must be one of {METHODS}, not {method!r}")
    system = posterior.system
    if method == "path" and not isinstance(system, HarmonicSystem):
        raise InputError('the method "path" needs harmonic unknowns, and these are pixels; use "lanczos"')
    posterior.groups.require_same((seed, accuracy, probes, method), "seed and options of the evidence")
    surface = Surface(posterior, None if progress is None else lambda: progress(surface.applications))
    system.require_noise_part("log_determinant", "ln Z")
    if probes is None and accuracy is None:
        probes = PROBES_IF_LARGE if system.space.whole_size >= LARGE else DEFAULT_PROBES
    determinant = log_determinant_of(surface, method, seed, None if accuracy is None else 2 * accuracy, probes)
    # The exponent is off by the square of the solve's error, which this keeps far below the determinant's.
    tol = float(np.clip(0.1 * determinant.error**0.5, 1e-4, 0.1))
    mean = posterior.mean(tol, progress=lambda _: surface.tick())
    noise = sum(o.noise.log_determinant + o.noise.count * np.log(2 * np.pi) for o in system.observations)
    value = -(_exponent(system, mean.x) + determinant.value - _prior_normalisation(system, surface.basis) + noise)
    error = np.hypot(determinant.error, system.prior.log_determinant_error) + mean.error**2

    def gradient() -> tuple[dict[str, Any], dict[str, Any]]:
        return _gradient(surface, mean, seed, determinant.probes)

    counts = {"probes": determinant.probes, "applications": surface.applications}
    return EvidenceValue(value=float(value / 2), error=float(error / 2), _gradient=gradient, **counts), mean


def _exponent(system: System, x: np.ndarray) -> float:
    """Eq. 9's coupling is a mean where the prior holds a mode. Where it does not, it stays as the factor exp(−sᵀΛt)."""
    space, white = system.space, system.prior.root.apply(x) - white_mean(system)
    total = sum(chi_squared(system, x, range(len(system.observations)))) + space.dot(white, white)
    total += sum(term.energy(x) for term in system.terms)
    if (coupled := coupled_mean(system)) is not None:
        total += 2 * space.dot(x, system.coupling + system.prior.operator.apply(coupled))
    return total


def _prior_normalisation(system: System, basis: Basis) -> float:
    """ln pdet S + n₀ ln 2π."""
    if isinstance(system, HarmonicSystem):
        free = system.modes.multiplicity @ system.prior.free.sum(axis=1)
        return float(system.prior.log_determinant + free * np.log(2 * np.pi))
    assert isinstance(system, PixelSystem) and isinstance(basis, PixelBasis)
    total = system.prior.log_determinant + (system.dimension - basis.rank.sum()) * np.log(2 * np.pi)
    # Without the dipoles Q, the determinant gains the factor det(QᵀS⁺Q).
    geometry, eigenvalues = system.geometry, system.prior.laplacian.eigenvalues
    synthesis = geometry.synthesis(geometry.lmax)
    inverse_root = PerDegree(np.append(0, geometry.pixel_area**0.5 / eigenvalues[1:]), synthesis.domain) @ synthesis.T
    for index in {index for index, _ in basis.lost}:
        dipoles = np.linalg.qr(np.column_stack([pattern for own, pattern in basis.lost if own == index])).Q
        images = inverse_root @ dipoles
        total += np.linalg.slogdet(images.T @ images / system.prior.theta[index])[1]
    return float(total)


def _gradient(surface: Surface, mean: CGResult, seed: int, count: int) -> tuple[dict[str, Any], dict[str, Any]]:
    basis, components = surface.basis, surface.posterior.components
    terms = [Term("level", c.name, fields) for c in components for fields in field_sets(c, basis)]
    if not terms:
        return {}, {}
    surface.starts["data"] = mean.x
    columns, score = directions(terms, basis, surface.bands), surface.score(surface.origin, probed_fields(terms, basis))
    # A first guess at the error is the statistical one over the root of the count. Without a mask it is far too large.
    scale = np.sqrt(np.diag(surface.fisher(score, columns)) / count) + 1e-12
    while True:
        gauge = Gauge(lambda cells: cells @ columns / 2, lambda _, scale=scale: 0.03 * scale)  # type: ignore[misc]
        traces = np.array([probe.trace @ columns / 2 for probe in surface.probes(score, seed, count, gauge)])
        errors = np.maximum(traces.std(axis=0, ddof=1) / count**0.5, 1e-9 * np.abs(traces).max(axis=0) + 1e-12)
        if (errors > 0.4 * scale).all():
            break
        scale = np.minimum(scale, errors)
    values = traces.mean(axis=0) - score.misfit(gauge) @ columns / 2
    surface.starts.clear()
    found: tuple[dict[str, Any], dict[str, Any]] = {}, {}
    for term, *numbers in zip(terms, values.tolist(), errors.tolist(), strict=True):
        (component,) = (c for c in components if c.name == term.owner)
        for table, number in zip(found, numbers, strict=True):
            enter(table, component, basis, term.targets[0], number)
    return found
