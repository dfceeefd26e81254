"""Error bars on the amplitudes of offsets and fitted templates."""

import numpy as np

from ..operators.templates import MarginalisedNoise
from ..solvers.cg import ConjugateGradient
from ..system import System

# CG misses vᵀK⁻¹v by the square of its relative error, so this leaves 2% in a variance and 1% in an error bar.
RELATIVE_ERROR = 0.14


def amplitude_errors(system: System, solver: ConjugateGradient) -> dict[str, dict[str, float]]:
    """With Γ = TᵀN⁻¹T, the amplitudes are Γ⁻¹TᵀN⁻¹(d − As), of covariance Γ⁻¹ + VᵀK⁻¹V where V = AᵀN⁻¹TΓ⁻¹."""
    errors: dict[str, dict[str, float]] = {}
    for index, observation in enumerate(system.observations):
        noise = observation.noise
        if not isinstance(noise, MarginalisedNoise):
            continue
        errors[observation.name] = {}
        for row, name in enumerate(observation.template_names):
            weighted = noise.plain.apply(noise.templates.apply(noise.covariance[row]))
            v, known = system.back_project_band(index, weighted), noise.covariance[row, row]
            x = solver.solve(v, RELATIVE_ERROR * np.sqrt(known), relative=RELATIVE_ERROR).x
            errors[observation.name][name] = float(np.sqrt(known + system.space.dot(v, x)))
    return errors
