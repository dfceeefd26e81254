"""Error bars on the amplitudes of offsets and fitted templates."""

import numpy as np

from ..operators.templates import MarginalisedNoise
from ..posterior import Posterior

# CG misses vᵀK⁻¹v by the square of its relative error, so this leaves 2% in a variance and 1% in an error bar.
RELATIVE_ERROR = 0.14


def amplitude_errors(posterior: Posterior) -> dict[str, dict[str, float]]:
    """With Γ = TᵀN⁻¹T, the amplitudes are Γ⁻¹TᵀN⁻¹(d − As), of covariance Γ⁻¹ + VᵀK⁻¹V where V = AᵀN⁻¹TΓ⁻¹."""
    system = posterior.system
    amplitudes = [
        (band, observation.noise, row, name)
        for band, observation in enumerate(system.observations)
        if isinstance(observation.noise, MarginalisedNoise)
        for row, name in enumerate(observation.template_names)
    ]
    errors: dict[str, dict[str, float]] = {}
    for batch in posterior.batches(amplitudes):
        # Each column of V is in units of its amplitude's error for known components.
        columns = []
        for band, noise, row, _ in batch:
            pattern = noise.templates.apply(noise.covariance[row] / np.sqrt(noise.covariance[row, row]))
            columns.append(system.back_project_band(band, noise.plain.apply(pattern)))
        results = posterior.solver.solve_many(columns, RELATIVE_ERROR, relative=RELATIVE_ERROR)
        for (band, noise, row, name), column, result in zip(batch, columns, results, strict=True):
            variance = noise.covariance[row, row] * (1 + system.space.dot(column, result.x))
            errors.setdefault(system.observations[band].name, {})[name] = float(np.sqrt(variance))
    return errors
