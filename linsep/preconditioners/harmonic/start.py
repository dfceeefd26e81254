"""A first guess: the whole-sky Wiener filter of maps whose holes have been filled.

From zero, CG must first find a signal that can be a million times the noise. This guess is off by about one
standard deviation per mode, which saves a quarter of the iterations for the price of one.
"""

from collections.abc import Iterable

import numpy as np

from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.templates import MarginalisedNoise
from ...system import HarmonicSystem
from .coverage import Coverage
from .grids import Resampler
from .uniform import UniformModel


def filled_start(system: HarmonicSystem, coverage: Coverage, data: Iterable[np.ndarray]) -> np.ndarray:
    """`data` holds one vector per band, and they are taken one at a time."""
    pairs = zip((observation.noise for observation in system.observations), data, strict=True)
    cleaned = (noise.remove(vector) if isinstance(noise, MarginalisedNoise) else vector for noise, vector in pairs)
    b = back_project_filled(system, coverage, enumerate(cleaned))
    coverage.resample.release()
    if system.mean is not None:
        system.prior.operator.add_to(b, system.mean)
    return system.restrict(PerDegree(UniformModel(system, coverage).posterior, system.space).apply(b))


def back_project_filled(
    system: HarmonicSystem, coverage: Coverage, data: Iterable[tuple[int, np.ndarray]], *, fill: bool = True
) -> np.ndarray:
    """AᵀN⁻¹d with the typical weight everywhere, for pairs of a band's index and its vector. Holes are filled first."""
    stacked = system.band_space.zeros()
    for band, vector in data:
        observation = system.observations[band]
        grid, stokes = observation.geometry, observation.stokes
        rows = vector.reshape(len(stokes), -1)
        maps = np.zeros(rows.shape, np.float32)
        for exposure in (exposure for exposure in coverage.exposures if exposure.band == band):
            weight = exposure.typical * observation.mean_weight[exposure.rows].mean()
            for row, filled in zip(rows[exposure.rows], maps[exposure.rows], strict=True):
                np.multiply(row, weight, out=filled, where=~exposure.hidden if fill else True, casting="same_kind")
                if fill and exposure.hides_any:
                    np.copyto(
                        filled, _surroundings(filled, ~exposure.hidden, grid, coverage.resample), where=exposure.hidden
                    )
        maps *= grid.quadrature()
        transform = grid.synthesis(system.band_lmax[band], stokes)
        stacked[system.band_space.slices[band]] = transform.apply_adjoint(maps.reshape(-1))
    return system.mixing.apply_adjoint(stacked)


def _surroundings(values: np.ndarray, seen: np.ndarray, grid: Geometry, resample: Resampler) -> np.ndarray | float:
    """For each pixel, the mean of the data in the smallest coarser pixel that has any. `values` is zero elsewhere."""
    coarse = grid.halved
    if coarse is grid:
        return grid.pixels.sum(values) / grid.pixels.sum(seen)
    values, seen = resample(values, grid, coarse), resample(seen, grid, coarse)
    mean = np.empty_like(values)
    mean[:] = _surroundings(values, seen, coarse, resample)
    return resample(np.divide(values, seen, out=mean, where=seen > 0), coarse, grid)
