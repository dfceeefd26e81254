"""HEALPix maps at another nside, and in another order."""

from collections.abc import Iterator

import ducc0
import numpy as np

from ..errors import InputError
from ..operators.healpix import nside_of, pixels_holding
from ..operators.threads import thread_count

CHUNK = 1 << 20  # pixels handled at once


def regrade_like(maps: np.ndarray, nside: int, *, add: bool = False) -> np.ndarray:
    """`regrade` for any stack of maps. With `add` their sum is kept, as for counts, and not their mean.

    An array whose last axis is no HEALPix map is returned as it is, for its user to judge.
    """
    own = nside_of(maps.shape[-1]) if maps.ndim else None
    if own is None or own == nside:
        return maps
    rows = np.array([regrade(row, nside) for row in maps.reshape(-1, maps.shape[-1])])
    return rows.reshape(*maps.shape[:-1], -1) * ((own / nside) ** 2 if add else 1)


def regrade(values: np.ndarray, nside: int) -> np.ndarray:
    """A RING map at another nside: the mean of a pixel's children, or the value of its parent.

    healpy's ud_grade does the same, but with several copies of the finer map in memory.
    """
    own = nside_of(values.size)
    if own is None or values.ndim != 1:
        raise InputError(f"an array of shape {values.shape} is not a HEALPix map.")
    if own == nside:
        return values
    if own & (own - 1) or nside & (nside - 1):
        return _resampled(values, own, nside)
    grid = ducc0.healpix.Healpix_Base(own, "RING")
    children = max(own // nside, 1) ** 2
    result = np.empty(12 * nside**2, np.result_type(values, np.float32))
    for part, nested in nested_indices(nside, max(CHUNK // children, 1)):
        first = nested * own**2 // nside**2
        result[part] = values[grid.nest2ring(first[:, None] + np.arange(children))].mean(axis=1)
    return result


def _resampled(values: np.ndarray, own: int, nside: int) -> np.ndarray:
    """Grids whose pixels do not nest: the mean over the points of a grid that is fine enough for both."""
    fine = max(own, 2 * nside)
    sums, counts = np.zeros((2, 12 * nside**2))
    for start in range(0, 12 * fine**2, CHUNK):
        points = np.arange(start, min(start + CHUNK, 12 * fine**2))
        pixels = pixels_holding(nside, fine, points)
        np.add.at(sums, pixels, values[pixels_holding(own, fine, points)].astype(float))
        np.add.at(counts, pixels, 1.0)
    return sums / counts


def nested_indices(nside: int, step: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Runs of RING pixels, each with its NESTED indices."""
    grid = ducc0.healpix.Healpix_Base(nside, "RING")
    for start in range(0, grid.npix(), step):
        stop = min(start + step, grid.npix())
        yield slice(start, stop), grid.ring2nest(np.arange(start, stop), thread_count())
