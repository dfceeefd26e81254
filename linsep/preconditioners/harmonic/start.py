"""A first guess: the whole-sky Wiener filter of maps whose holes have been filled.

From zero, CG must first find a signal that can be a million times the noise. This guess is off by about one
standard deviation per mode, which saves a quarter of the iterations for the price of one.
"""

from collections.abc import Iterable

import numpy as np

from ...operators.base import Operator
from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.kernels import entrywise
from ...operators.small_matrices import scaled_inverse
from ...system import HarmonicSystem, Observation
from .coverage import Coverage, Exposure
from .grids import Resampler
from .uniform import typical_response


def filled_start(system: HarmonicSystem, coverage: Coverage, data: Iterable[np.ndarray]) -> np.ndarray:
    """`data` holds one vector per band, and they are taken one at a time."""
    cleaned = (o.noise.remove(vector) for o, vector in zip(system.observations, data, strict=True))
    b = back_project_filled(system, coverage, enumerate(cleaned))
    coverage.resample.release()
    if system.mean is not None:
        system.prior.operator.add_to(b, system.mean)
    return whole_sky_inverse(system, coverage).apply(b)


def whole_sky_inverse(system: HarmonicSystem, coverage: Coverage) -> Operator:
    """K⁻¹ if every band had its typical weight everywhere. It is zero on dead modes."""
    response = typical_response(system, coverage)
    return PerDegree(scaled_inverse(system.prior.blocks + response.mT @ response), system.space)


def back_project_filled(
    system: HarmonicSystem, coverage: Coverage, data: Iterable[tuple[int, np.ndarray]], *, fill: bool = True
) -> np.ndarray:
    """AᵀN⁻¹d with the typical weight everywhere, for pairs of a band's index and its vector. Holes are filled first."""
    stacked = system.band_space.zeros()
    for band, vector in data:
        observation = system.observations[band]
        grid, lmax = observation.geometry, system.band_lmax[band]
        rows = vector.reshape(len(observation.stokes), -1)
        maps = np.zeros(rows.shape, np.float32)
        for exposure in (exposure for exposure in coverage.exposures if exposure.band == band):
            weights = exposure.typical * observation.mean_weight[exposure.rows].mean() * grid.quadrature()
            for row, filled in zip(rows[exposure.rows], maps[exposure.rows], strict=True):
                values = _filled(row, observation, exposure, coverage.resample) if fill else row
                filled[:] = entrywise(np.multiply, np.float32, values, weights)
        stacked[system.band_space.slices[band]] = observation.synthesis(lmax).apply_adjoint(maps.reshape(-1))
    return system.mixing.apply_adjoint(stacked)


def _filled(values: np.ndarray, observation: Observation, exposure: Exposure, resample: Resampler) -> np.ndarray:
    """One of the exposure's maps with the mean of the nearest data in its hidden pixels."""
    if not exposure.hides_any:
        return values
    grid = observation.geometry
    if exposure.grid is grid:
        hidden = exposure.hidden
        known = entrywise(np.where, np.float32, hidden, 0, values)
        around = _surroundings(known, ~hidden, grid, resample)
    else:  # a CAR or rotated band, whose exposure lies on another grid
        hidden = observation.noise.weights[exposure.rows].min(axis=0) == 0
        known = entrywise(np.where, np.float32, hidden, 0, values)
        coarse = exposure.grid.halved
        sums, seen = (resample(x, grid, coarse) for x in (known, ~hidden))
        around = coarse.values_at(_means(sums, seen, coarse, resample), grid)
    return entrywise(np.where, np.float32, hidden, around, known)


def _surroundings(values: np.ndarray, seen: np.ndarray, grid: Geometry, resample: Resampler) -> np.ndarray | float:
    """For each pixel, the mean of the data in the smallest coarser pixel that has any. `values` is zero elsewhere."""
    coarse = grid.halved
    if coarse is grid:
        return grid.pixels.sum(values) / grid.pixels.sum(seen)
    values, seen = resample(values, grid, coarse), resample(seen, grid, coarse)
    return resample(_means(values, seen, coarse, resample), coarse, grid)


def _means(values: np.ndarray, seen: np.ndarray, grid: Geometry, resample: Resampler) -> np.ndarray:
    """`values` over the share that is `seen`, or where that is zero, the mean of the surroundings."""
    mean = np.empty_like(values)
    mean[:] = _surroundings(values, seen, grid, resample)
    return np.divide(values, seen, out=mean, where=seen > 0)
