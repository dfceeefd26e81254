"""A correction for the modes that bands' fitted templates, and a patch's gradients, absorb.

Fitting maps T turns K₀ into K = K₀ − VΓ⁻¹Vᵀ, with V = AᵀN⁻¹T and Γ = TᵀN⁻¹T. By Woodbury,

    K⁻¹ = K₀⁻¹ + E Σ⁻¹ Eᵀ,        E = K₀⁻¹V,        Σ = Γ − VᵀE.

E a is the sky that best mimics T a. Where it does so well, Σ is far below Γ, and MK has a lone low eigenvalue that
hides a whole σ of error from the stop rule. An inexact E, with residual R = V − K₀E, gives Σ + RᵀK₀⁻¹R in place of Σ.
So E is refined until that excess is a small part of the whole in every direction. If a few steps do not achieve that,
M is not vouched for, and the solver probes it.
"""

import logging
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import scipy.linalg

from ...operators.base import Operator
from ...operators.columns import Columns
from ...operators.spaces import Space
from ...operators.templates import MarginalisedNoise, TemplateMaps
from ...solvers.lockstep import Task, run_together
from ...solvers.recurrence import Recurrence
from ...system import Field, HarmonicSystem, Observation
from ..base import Preconditioner
from .coverage import Coverage
from .start import back_project_filled, whole_sky_inverse

log = logging.getLogger("linsep")

EXCESS = 0.5  # the share of Σ that the bound on the excess may reach
MOST_ROUNDS = 3  # of refinement; the benchmark problems need one or two
MOST_STEPS = 25  # of CG in a round, which is about one solve
# Shares Σ/Γ of an amplitude's precision:
WEAK = 0.5  # below this its mode is corrected,
UNMEASURED = 1e-12  # and below this it is lost in rounding.

# The last Eᵀ of each set of bands. For a prior that has moved a little, it needs next to no refinement.
_earlier: WeakKeyDictionary[Coverage, tuple[tuple[Field, ...], np.ndarray]] = WeakKeyDictionary()


def without_templates(system: HarmonicSystem) -> HarmonicSystem:
    """The system of K₀, whose bands fit only offsets that are whole degrees. It is `system` if that fits no more."""
    observations = tuple(map(_whole_degrees_only, system.observations))
    return system if observations == system.observations else replace(system, observations=observations)


def _whole_degrees_only(observation: Observation) -> Observation:
    noise = observation.noise
    if not isinstance(noise, MarginalisedNoise):
        return observation
    if not observation.fits_degree(0):
        return replace(observation, noise=noise.plain, template_names=())
    levels = TemplateMaps(noise.domain, observation.geometry.zero_levels(observation.fits_degree(1)), [])
    if (names := observation.template_names[: levels.level_count]) == observation.template_names:
        return observation
    return replace(observation, noise=MarginalisedNoise(noise.plain, levels), template_names=names)


def with_templates(
    system: HarmonicSystem, plain: HarmonicSystem, simpler: Preconditioner, coverage: Coverage
) -> Preconditioner:
    """The preconditioner of `system`, given the `simpler` one of `plain`. It keeps one vector per weak mode."""
    space = system.space
    lowest = simpler.expected_lowest
    skies, residuals, gamma, sigma = _first_guess(system, plain, coverage)
    mixed = np.eye(len(skies))  # which amplitudes each row of `skies` belongs to
    for rounds in range(MOST_ROUNDS + 1):
        gains, basis = scipy.linalg.eigh(gamma, sigma)  # in this basis Σ = 1 and Γ is diagonal
        skies, residuals, mixed = (basis.T @ rows for rows in (skies, residuals, mixed))
        bound = np.array([_dots(space, residuals, z) for z in simpler.operator.apply_many(list(residuals))]) / lowest
        excess, basis = np.linalg.eigh((bound + bound.T) / 2)
        if excess[-1] <= EXCESS or rounds == MOST_ROUNDS:
            break
        skies, residuals, mixed = (basis.T @ rows for rows in (skies, residuals, mixed))
        rough = np.flatnonzero(excess > EXCESS)
        runs = [Recurrence(simpler.operator, space.zeros(), residuals[index].copy()) for index in rough]
        run_together([_refine(plain.matrix, run, lowest) for run in runs])
        gamma = basis.T * gains @ basis
        sigma = np.eye(len(gains))
        for index, run in zip(rough, runs, strict=True):
            skies[index] += run.x
            residuals[index] = run.r
            lowest = min(lowest, run.lowest_eigenvalue())
            sigma[index] = sigma[:, index] = sigma[index] - _dots(space, residuals, run.x)
            sigma[index, index] = 1 - run.gained
        values, vectors = np.linalg.eigh(sigma)  # rounding can leave it indefinite where the mimicry is exact
        sigma = vectors * np.maximum(values, UNMEASURED / 10) @ vectors.T
    if rounds:
        _earlier[coverage] = system.fields, np.linalg.inv(mixed) @ skies
    if lost := np.count_nonzero(gains > 1 / UNMEASURED):
        log.warning("%d combination(s) of the bands' offsets and templates look exactly like free components", lost)
    modes = Columns(space, list(skies[(gains > 1 / WEAK) & (gains <= 1 / UNMEASURED)]))
    return replace(
        simpler,
        operator=simpler.operator + modes @ modes.T if modes.columns else simpler.operator,
        expected_lowest=lowest,
        vouched=simpler.vouched and excess[-1] <= EXCESS,
        may_be_replaced=True,
    )


def _first_guess(system: HarmonicSystem, plain: HarmonicSystem, coverage: Coverage) -> tuple[np.ndarray, ...]:
    """The rows of Eᵀ and Rᵀ, then Γ and Σ, for the whole-sky Wiener filter of each map."""
    space = system.space
    uniform = plain.uniform
    columns = []
    blocks = []
    for band, (observation, simpler) in enumerate(zip(system.observations, plain.observations, strict=True)):
        noise = observation.noise
        first = len(simpler.template_names)
        if observation is not simpler and isinstance(noise, MarginalisedNoise):
            columns += [(band, noise.templates, unit) for unit in np.eye(len(noise.gram))[first:]]
            blocks.append(np.linalg.inv(noise.covariance[first:, first:]))
    fields, earlier = _earlier.get(coverage, ((), ()))
    if fields == system.fields and len(earlier) == len(columns):
        skies = np.array([system.restrict(sky) for sky in earlier])
    else:
        skies = np.empty((len(columns), space.size))
        posterior = whole_sky_inverse(uniform, coverage)
        for sky, (band, templates, unit) in zip(skies, columns, strict=True):
            is_level = unit[: templates.level_count].any()  # which is known in the holes too
            b = back_project_filled(uniform, coverage, [(band, templates.apply(unit))], fill=not is_level)
            sky[:] = system.restrict(posterior.apply(b))
        coverage.resample.release()
    residuals = np.empty_like(skies)
    taken = []
    for sky, residual, (band, templates, unit) in zip(skies, residuals, columns, strict=True):
        v = plain.back_project_band(band, plain.observations[band].noise.apply(templates.apply(unit)))
        residual[:] = v - plain.matrix.apply(sky)
        taken.append(_dots(space, skies, v + residual))
    gamma = scipy.linalg.block_diag(*blocks)
    return skies, residuals, gamma, (1 + UNMEASURED / 10) * gamma - (np.array(taken) + np.transpose(taken)) / 2


def _refine(matrix: Operator, run: Recurrence, lowest: float) -> Task[None]:
    """CG on K₀ in a direction with Σ = 1. The run's gain is what it takes from Σ."""
    yield from run.turn()
    while run.steps < MOST_STEPS and run.energy > 0:
        if run.energy <= 0.5 * EXCESS * min(lowest, run.lowest_eigenvalue()) * (1 - run.gained):
            return
        yield from run.step(matrix)


def _dots(space: Space, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    return space.dots((row, x) for row in rows)
