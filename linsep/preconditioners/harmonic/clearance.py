"""How far each hidden pixel is from the data, in the sense that matters to a random field.

The *crowding* V(x) is the integral of |x − y|⁻⁴ over the observed pixels y. The *clearance* is the distance from a
straight rim at which V is the same. In a round hole that is half the conformal radius, and the variance of any
power-law field, given the data, depends on the shape of a round hole through this length alone.
"""

from collections.abc import Iterator

import numpy as np
import scipy.fft

from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.threads import over_ranges
from . import tuning
from .grids import grid_for, pixel_width


def clearance(grid: Geometry, hidden: np.ndarray, depth: np.ndarray, lowest_ell: float) -> np.ndarray:
    """The clearance in radians, with zero outside `hidden`.

    `depth` is each pixel's weight over the typical one, and `lowest_ell` gives the size of the sky or the patch.
    """
    width, seen = pixel_width(grid), ~hidden
    density = depth**tuning.DEPTH_POWER_FAR
    density[hidden] = tuning.FAINT_SHARE * depth[hidden] ** tuning.DEPTH_POWER_FAINT
    crowding = _far_crowding(grid, density, lowest_ell)
    del density
    distances, straight = _straight_rim(width, lowest_ell)
    near_rim = np.flatnonzero(hidden & (crowding > 0.01))
    crowding[near_rim] += grid.neighbours(seen * depth**tuning.DEPTH_POWER_NEAR, near_rim) @ np.tile(
        np.float32(tuning.NEIGHBOURS), 4
    )
    straight[0] += tuning.NEIGHBOURS[0] + 2 * tuning.NEIGHBOURS[1]
    # V^−½ is nearly proportional to the distance, also where a hole is smaller than a pixel's distance from a rim.
    roots = np.maximum.accumulate(np.append(0, straight**-0.5))
    inside = np.flatnonzero(hidden)
    result = np.zeros(hidden.size, np.float32)
    result[inside] = look_up(np.maximum(crowding[inside], 1e-12) ** -0.5, roots, np.append(0, distances))
    return result


def look_up(x: np.ndarray, knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`numpy.interp` of a whole map, threaded and in single precision."""
    out = np.empty(x.size, np.float32)

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, 1 << 16):
            part = slice(first, min(first + (1 << 16), stop))
            out[part] = np.interp(x[part], knots, values)

    over_ranges(fill, x.size)
    return out


def _octaves(width: float, lowest_ell: float) -> Iterator[tuple[float, float]]:
    """The σ of each Gaussian in radians, and its weight."""
    sigma = tuning.NARROWEST
    while sigma == tuning.NARROWEST or sigma * width * lowest_ell < 1.5:
        yield sigma * width, sigma**-2
        sigma *= 2


def _gaussian(ell: np.ndarray, sigma: float, lmax: float) -> np.ndarray:
    """Lowered so that it ends at `lmax` without a step."""
    edge = np.exp(-0.5 * (lmax * sigma) ** 2)
    return np.maximum(np.exp(-0.5 * (ell * sigma) ** 2) - edge, 0) / (1 - edge)


def _saturate(x: np.ndarray) -> np.ndarray:
    """Between octaves, sparse data are promoted: a lone pixel pins a red field far beyond its own area."""
    x = np.maximum(x - tuning.RINGING, 0)
    return np.where(x < 1, x * (1 + tuning.SATURATION) / (1 + tuning.SATURATION * x), x)


def _far_crowding(grid: Geometry, seen: np.ndarray, lowest_ell: float) -> np.ndarray:
    width, finest = pixel_width(grid), grid
    top = min(int(tuning.RESOLVED / width), grid.lmax)
    transform = finest.synthesis(top)
    total = np.zeros(transform.domain.size, np.float32)
    modes, space = transform.apply_adjoint(seen) * np.float32(grid.pixel_area), transform.domain
    for sigma, weight in _octaves(width, lowest_ell):
        lmax = min(max(int(4.5 / sigma), int(4 * lowest_ell)), top)
        smooth = PerDegree(_gaussian(finest.modes(lmax).ell, sigma, lmax), space, finest.modes(lmax))
        smoothed = smooth.apply(modes)
        PerDegree(np.full(len(smooth.blocks), weight), smooth.target, transform.domain).add_to(total, smoothed)
        if sigma > tuning.NARROWEST * width:
            grid = grid_for(grid, lmax)
            own = grid.synthesis(lmax)
            modes, space = own.apply_adjoint(_saturate(own.apply(smoothed))) * np.float32(grid.pixel_area), own.domain
    return transform.apply(total)


def _straight_rim(width: float, lowest_ell: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances from a straight rim, and `_far_crowding` there."""
    size = scipy.fft.next_fast_len(int(8 / (width * lowest_ell)) + 8, real=True)
    rim, ell = size // 4, np.pi * np.arange(size) / (size * width)
    modes, total = scipy.fft.dct(np.arange(size) < rim), np.zeros(size)
    for sigma, weight in _octaves(width, lowest_ell):
        smoothed = modes * _gaussian(ell, sigma, min(4.5 / sigma, tuning.RESOLVED / width))
        total += weight * smoothed
        if sigma > tuning.NARROWEST * width:
            modes = scipy.fft.dct(_saturate(scipy.fft.idct(smoothed)))
    picks = np.unique(np.geomspace(1, size - rim, 200).astype(int)) - 1
    return (picks + 0.5) * width, np.maximum(scipy.fft.idct(total)[rim + picks], 1e-12)
