"""A correction for the modes that bands' fitted templates, and a patch's gradients, absorb.

Fitting maps T turns K₀ into K = K₀ − VΓ⁻¹Vᵀ, with V = AᵀN⁻¹T and Γ = TᵀN⁻¹T. By Woodbury,

    K⁻¹ = K₀⁻¹ + E Σ⁻¹ Eᵀ,        E = K₀⁻¹V,        Σ = Γ − VᵀE.

E a is the sky that best mimics T a. Where it does so well, Σ is far below Γ, and MK has a lone low eigenvalue that
hides a whole σ of error from the stop rule. An inexact E, with residual R = V − K₀E, gives Σ + RᵀK₀⁻¹R in place of Σ.
So E is refined until that excess is a small part of the whole in every direction.
"""

import logging
from dataclasses import replace

import numpy as np
import scipy.linalg

from ...errors import ConvergenceError
from ...operators import kernels
from ...operators.base import FromFunctions, Operator
from ...operators.harmonic import PerDegree
from ...operators.spaces import Space
from ...operators.templates import MarginalisedNoise, TemplateMaps
from ...solvers.cg import DEFAULT_MAXITER, ConjugateGradient
from ...system import HarmonicSystem, Observation
from .coverage import Coverage
from .start import back_project_filled
from .uniform import UniformModel

log = logging.getLogger("linsep")

EXCESS = 0.5  # the share of Σ that the bound on the excess may reach
# Shares Σ/Γ of an amplitude's precision:
WEAK = 0.5  # below this its mode is corrected,
UNMEASURED = 1e-12  # and below this it is lost in rounding.


def without_templates(system: HarmonicSystem) -> HarmonicSystem:
    """The system of K₀, whose bands fit only offsets that are whole degrees. It is `system` if that fits no more."""
    observations = tuple(map(_whole_degrees_only, system.observations))
    return system if observations == system.observations else replace(system, observations=observations)


def _whole_degrees_only(observation: Observation) -> Observation:
    noise = observation.noise
    if not isinstance(noise, MarginalisedNoise):
        return observation
    if not noise.templates.level_count:
        return replace(observation, noise=noise.plain, template_names=())
    levels = TemplateMaps(noise.domain, observation.geometry.zero_levels(observation.fits_degree(1)), [])
    if (names := observation.template_names[: levels.level_count]) == observation.template_names:
        return observation
    return replace(observation, noise=MarginalisedNoise(noise.plain, levels), template_names=names)


def with_templates(
    system: HarmonicSystem, plain: HarmonicSystem, solver: ConjugateGradient, coverage: Coverage
) -> Operator:
    """The preconditioner of `system`, given the `solver` of `plain`. It keeps one vector per weak mode."""
    space = system.space
    skies, residuals, gamma, sigma = _first_guess(system, plain, coverage)
    while True:
        gains, basis = scipy.linalg.eigh(gamma, sigma)  # in this basis Σ = 1 and Γ is diagonal
        skies = basis.T @ skies
        residuals = basis.T @ residuals
        bound = np.array([_dots(space, residuals, solver.preconditioner.apply(r)) for r in residuals]) / solver.lowest
        excess, basis = np.linalg.eigh(bound + bound.T)
        if excess[-1] <= 2 * EXCESS:
            break
        skies = basis.T @ skies
        residuals = basis.T @ residuals
        gamma, sigma = basis.T * gains @ basis, np.eye(len(gains))
        for index in np.flatnonzero(excess > 2 * EXCESS):
            step, left = _refine(solver, residuals[index])
            skies[index] += step
            sigma[index] = sigma[:, index] = sigma[index] - _dots(space, residuals, step)
            sigma[index, index] = left
    if lost := np.count_nonzero(gains > 1 / UNMEASURED):
        log.warning("%d combination(s) of the bands' offsets and templates look exactly like free components", lost)
    modes = skies[(gains > 1 / WEAK) & (gains <= 1 / UNMEASURED)]

    def correction(r: np.ndarray) -> np.ndarray:
        total = space.zeros()
        for mode, weight in zip(modes, _dots(space, modes, r), strict=True):
            kernels.combine(total, 1, mode, weight)
        return total

    return solver.preconditioner + FromFunctions(space, space, correction) if len(modes) else solver.preconditioner


def _first_guess(system: HarmonicSystem, plain: HarmonicSystem, coverage: Coverage) -> tuple[np.ndarray, ...]:
    """The rows of Eᵀ and Rᵀ, then Γ and Σ, for the whole-sky Wiener filter of each map."""
    space, uniform = system.space, plain.uniform
    columns, blocks = [], []
    for band, (observation, simpler) in enumerate(zip(system.observations, plain.observations, strict=True)):
        noise, first = observation.noise, len(simpler.template_names)
        if observation is not simpler and isinstance(noise, MarginalisedNoise):
            columns += [(band, noise.templates, unit) for unit in np.eye(len(noise.gram))[first:]]
            blocks.append(np.linalg.inv(noise.covariance[first:, first:]))
    skies, residuals = np.empty((len(columns), space.size)), np.empty((len(columns), space.size))
    posterior = PerDegree(UniformModel(uniform, coverage).posterior, space)
    for sky, (band, templates, unit) in zip(skies, columns, strict=True):
        is_level = unit[: templates.level_count].any()  # which is known in the holes too
        b = back_project_filled(uniform, coverage, [(band, templates.apply(unit))], fill=not is_level)
        sky[:] = system.restrict(posterior.apply(b))
    coverage.resample.release()
    taken = []
    for sky, residual, (band, templates, unit) in zip(skies, residuals, columns, strict=True):
        v = plain.back_project_band(band, plain.observations[band].noise.apply(templates.apply(unit)))
        residual[:] = v - plain.matrix.apply(sky)
        taken.append(_dots(space, skies, v + residual))
    gamma = scipy.linalg.block_diag(*blocks)
    return skies, residuals, gamma, (1 + UNMEASURED / 10) * gamma - (np.array(taken) + np.transpose(taken)) / 2


def _refine(solver: ConjugateGradient, residual: np.ndarray) -> tuple[np.ndarray, float]:
    """CG on K₀ in a direction with Σ = 1. It updates `residual`, and gives the step in E and what is left of Σ."""
    left, previous = 1.0, 0.0
    for state in solver.iterate(solver.space.zeros(), residual):
        if state.lengths:
            left -= state.lengths[-1] * previous
            solver.lowest = min(solver.lowest, state.lowest_eigenvalue())
        previous = state.rz
        if state.rz <= 0.5 * EXCESS * solver.lowest * left:
            break
        if len(state.lengths) == DEFAULT_MAXITER:
            raise ConvergenceError(f"the set-up for the fitted templates did not converge in {DEFAULT_MAXITER} steps")
    return state.x, left


def _dots(space: Space, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
    return space.ranks.sum(np.array([kernels.dot(row, x) for row in rows]))
