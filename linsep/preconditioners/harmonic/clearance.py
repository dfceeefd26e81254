"""How far each hidden pixel is from the data, in the sense that matters to a random field.

The *crowding* V(x) is the integral of |x − y|⁻⁴ over the observed pixels y. The *clearance* is the distance from a
straight rim at which V is the same. In a round hole that is half the conformal radius, and the variance of any
power-law field, given the data, depends on the shape of a round hole through this length alone.
"""

import numpy as np
import scipy.fft

from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.kernels import entrywise
from . import tuning
from .grids import grid_for, pixel_width

LEAST_CROWDING = 1e-12  # far from all data the sum is lost in rounding
AT_RIM = 0.01  # a pixel that is crowded less has no observed neighbour
LINE = 8  # the length of the line across a straight rim, times the lowest multipole
KNOTS = 200  # in the table of the distance against the crowding


def clearance(grid: Geometry, hidden: np.ndarray, depth: np.ndarray, lowest_ell: float) -> np.ndarray:
    """The clearance in radians, with zero outside `hidden`.

    `depth` is each pixel's weight over the typical one, and `lowest_ell` gives the size of the sky or the patch.
    """
    width = pixel_width(grid)
    seen = ~hidden
    company = smoothed(grid, seen.astype(np.float32), tuning.LONE_SCALE * width)
    density = entrywise(_density, np.float32, hidden, depth, company)
    del company
    crowding = _far_crowding(grid, density, lowest_ell)
    del density
    distances, straight = _straight_rim(width, lowest_ell)
    near_rim = np.flatnonzero(hidden & (crowding > AT_RIM))
    edge, corner = tuning.NEIGHBOURS
    around = grid.neighbours(seen * depth**tuning.DEPTH_POWER_NEAR, near_rim)
    crowding[near_rim] += around @ np.array([edge, corner] * 4, np.float32)
    straight[0] += edge + 2 * corner
    # V^−½ is nearly proportional to the distance, also where a hole is smaller than a pixel's distance from a rim.
    roots = np.maximum.accumulate(np.append(0, straight**-0.5))
    distances = np.append(0, distances)
    result = np.zeros(hidden.size, np.float32)
    result[hidden] = entrywise(
        lambda values: np.interp(np.maximum(values, LEAST_CROWDING) ** -0.5, roots, distances),
        np.float32,
        crowding[hidden],
    )
    return result


def smoothed(grid: Geometry, values: np.ndarray, sigma: float) -> np.ndarray:
    """A map under a Gaussian of `sigma` radians."""
    lmax = min(int(tuning.GAUSSIAN_END / sigma), grid.lmax)
    transform = grid.synthesis(lmax)
    table = grid.pixel_area * smoothing_filter(grid.modes(lmax).ell, sigma, lmax)
    return (transform @ PerDegree(table, transform.domain) @ transform.T).apply(values)


def _density(hidden: np.ndarray, depth: np.ndarray, company: np.ndarray) -> np.ndarray:
    """How much each pixel crowds. One with little `company`, the observed share around it, pins more than its area."""
    promotion = tuning.LONE / np.clip(company, tuning.RINGING, tuning.LONE)
    faint = tuning.FAINT_SHARE * depth**tuning.DEPTH_POWER_FAINT
    return np.where(hidden, faint, promotion * depth**tuning.DEPTH_POWER_FAR)


def octaves(width: float, lowest_ell: float) -> list[float]:
    """The σ of Gaussians an octave apart in radians, from the pixels' `width` to the size of the sky."""
    sigmas = [tuning.NARROWEST * width]
    while 2 * sigmas[-1] * lowest_ell < tuning.WIDEST:
        sigmas.append(2 * sigmas[-1])
    return sigmas


def smoothing_filter(ell: np.ndarray, sigma: float, lmax: float) -> np.ndarray:
    """A Gaussian, lowered so that it ends at `lmax` without a step."""
    edge = np.exp(-0.5 * (lmax * sigma) ** 2)
    return np.maximum(np.exp(-0.5 * (ell * sigma) ** 2) - edge, 0) / (1 - edge)


def _saturate(x: np.ndarray) -> np.ndarray:
    """Between octaves, sparse data are promoted: a lone pixel pins a red field far beyond its own area."""
    x = np.maximum(x - tuning.RINGING, 0)
    return np.where(x < 1, x * (1 + tuning.SATURATION) / (1 + tuning.SATURATION * x), x)


def _far_crowding(grid: Geometry, seen: np.ndarray, lowest_ell: float) -> np.ndarray:
    """The sum of the octaves, each of which smooths the one before on the coarsest grid that will do."""
    width = pixel_width(grid)
    finest = grid
    top = min(int(tuning.RESOLVED / width), grid.lmax)
    transform = finest.synthesis(top)
    total = np.zeros(transform.domain.size, np.float32)
    space = transform.domain
    modes = transform.apply_adjoint(seen) * np.float32(grid.pixel_area)
    for sigma in octaves(width, lowest_ell):
        weight = (width / sigma) ** 2
        lmax = min(max(int(tuning.GAUSSIAN_END / sigma), int(tuning.LEAST_OCTAVE_LMAX * lowest_ell)), top)
        smooth = PerDegree(smoothing_filter(finest.modes(lmax).ell, sigma, lmax), space, finest.modes(lmax))
        octave = smooth.apply(modes)
        PerDegree(np.full(len(smooth.blocks), weight), smooth.target, transform.domain).add_to(total, octave)
        if sigma > tuning.NARROWEST * width:
            grid = grid_for(grid, lmax)
            own = grid.synthesis(lmax)
            space = own.domain
            modes = own.apply_adjoint(_saturate(own.apply(octave))) * np.float32(grid.pixel_area)
    return transform.apply(total)


def _straight_rim(width: float, lowest_ell: float) -> tuple[np.ndarray, np.ndarray]:
    """Distances from a straight rim, and `_far_crowding` there."""
    size = scipy.fft.next_fast_len(int(LINE / (width * lowest_ell)) + LINE, real=True)
    rim = size // 4
    ell = np.pi * np.arange(size) / (size * width)
    modes = scipy.fft.dct(np.arange(size) < rim)
    total = np.zeros(size)
    for sigma in octaves(width, lowest_ell):
        weight = (width / sigma) ** 2
        octave = modes * smoothing_filter(ell, sigma, min(tuning.GAUSSIAN_END / sigma, tuning.RESOLVED / width))
        total += weight * octave
        if sigma > tuning.NARROWEST * width:
            modes = scipy.fft.dct(_saturate(scipy.fft.idct(octave)))
    picks = np.unique(np.geomspace(1, size - rim, KNOTS).astype(int)) - 1
    return (picks + 0.5) * width, np.maximum(scipy.fft.idct(total)[rim + picks], LEAST_CROWDING)
