"""A correction for the modes that bands' templates absorb.

Where a template looks like a component, the data hardly fix the component's share of that shape. These weak modes lie
near the Wiener filters E of the templates, and E (EᵀKE)⁻¹ Eᵀ restores them.
"""

import numpy as np

from ..operators import kernels
from ..operators.base import FromFunctions, Operator
from ..operators.harmonic import PerDegree
from ..operators.templates import MarginalisedNoise
from .coverage import Coverage
from .start import back_project_filled
from .uniform import UniformModel

WEAK = 0.3  # a mode is corrected if the templates leave less than this share of its precision
INDEPENDENT = 1e-6


def template_correction(model: UniformModel, coverage: Coverage) -> Operator | None:
    """It costs one application of K per template, and keeps one vector per weak mode."""
    system, space = model.system, model.system.space
    templates = [
        (band, template)
        for band, observation in enumerate(system.observations)
        if isinstance(observation.noise, MarginalisedNoise)
        for template in observation.noise.templates.fixed
    ]
    if not templates:
        return None
    posterior = PerDegree(model.posterior, space)
    filters: list[np.ndarray] = []
    unabsorbed, absorbed = np.zeros((2, len(templates), len(templates)))
    for index, template in enumerate(templates):
        b = back_project_filled(system, coverage, [template])
        filters.append(system.restrict(posterior.apply(b)))
        for gram, image in ((unabsorbed, b), (absorbed, system.matrix.apply(filters[-1]))):
            gram[index, : index + 1] = gram[: index + 1, index] = [space.dot(other, image) for other in filters]
    # Equal templates in several bands have nearly dependent filters, so the Ritz problem is solved in their range.
    norms = np.sqrt(np.maximum(np.diag(unabsorbed), np.finfo(float).tiny))
    values, vectors = np.linalg.eigh(unabsorbed / norms / norms[:, None])
    basis = vectors[:, values > INDEPENDENT] / np.sqrt(values[values > INDEPENDENT]) / norms[:, None]
    shares, vectors = np.linalg.eigh(basis.T @ absorbed @ basis)
    weak = (shares > 0) & (shares < WEAK)
    modes = [_combination(filters, weights) for weights in (basis @ vectors[:, weak] / np.sqrt(shares[weak])).T]
    if not modes:
        return None
    return FromFunctions(space, space, lambda r: _combination(modes, np.array([space.dot(m, r) for m in modes])))


def _combination(vectors: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    total = np.zeros_like(vectors[0])
    for vector, weight in zip(vectors, weights, strict=True):
        kernels.combine(total, 1, vector, weight)
    return total
