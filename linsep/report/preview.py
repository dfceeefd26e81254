"""Maps and spectra of any size, made small, so that a report never holds a full-resolution map."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from ..model.band import STOKES_BY_ROWS
from ..operators.geometry import Geometry
from ..operators.healpix import pixels_holding
from ..solution import Solution

NSIDE = 128
PATCH_SIDE = 512
_CHUNK = 1 << 21  # fine pixels gathered at once


@dataclass(frozen=True)
class Power:
    """A component's power and its prior's, as the row TT or the rows TT, EE and BB, and each entry's modes."""

    ell: np.ndarray
    modes: np.ndarray
    solution: np.ndarray
    prior: np.ndarray | None

    @classmethod
    def of(cls, solution: Solution, name: str) -> Self:
        """On a patch, where every mode has an l of its own, the power is averaged in rings."""
        space = solution.system.geometry.modes(solution.problem.lmax[name])
        prior = solution.prior_spectrum(name)
        rows = [None if cl is None else np.atleast_2d(cl)[:3] for cl in (solution.spectrum(name), prior)]
        ell = space.ell
        modes = space.multiplicity
        if solution.system.geometry.is_flat:
            _, ring = np.unique(np.floor(8 * np.log2(np.maximum(ell, 0.5))), return_inverse=True)
            modes = np.bincount(ring)
            ell = np.bincount(ring, ell) / modes
            rows = [None if cl is None else (np.bincount(ring, cl[0]) / modes)[None] for cl in rows]
        assert rows[0] is not None
        return cls(ell, modes, rows[0], rows[1])


def preview(values: np.ndarray) -> np.ndarray:
    """One HEALPix map or image, averaged down to a size fit for drawing. It is NaN where nothing was observed."""
    import healpy

    if values.ndim == 2:
        factor = -(-max(values.shape) // PATCH_SIDE)
        padded = np.pad(values.astype(float), [(0, -side % factor) for side in values.shape], constant_values=np.nan)
        return _mean(padded.reshape(padded.shape[0] // factor, factor, -1, factor), (1, 3))
    nside = healpy.npix2nside(values.size)
    if nside <= NSIDE:
        return _mean(values[:, None], (1,))
    if not healpy.isnsideok(nside, nest=True):
        return _mean(values[pixels_holding(nside, NSIDE, np.arange(12 * NSIDE**2)), None], (1,))
    children = (nside // NSIDE) ** 2
    parts = [
        _mean(values[healpy.nest2ring(nside, np.arange(start, min(start + _CHUNK, values.size)))].reshape(-1, children))
        for start in range(0, values.size, _CHUNK)
    ]
    return healpy.reorder(np.concatenate(parts), n2r=True)


def stokes_maps(values: np.ndarray, grid: Geometry) -> dict[str, np.ndarray]:
    """One map or a stack of them, by Stokes parameter. A CAR image is turned north up and east to the left."""
    rows = values.reshape(-1, *grid.shape)
    if layout := getattr(grid, "layout", None):
        rows = rows[:, :: int(np.sign(layout.latitude_step)), :: -int(np.sign(layout.circle))]
    return dict(zip(STOKES_BY_ROWS[len(rows)], rows, strict=True))


def in_cells(values: np.ndarray, count: int) -> np.ndarray:
    """A preview whose observed pixels hold their mean over one of about `count` cells of the observed area."""
    import healpy

    seen = np.isfinite(values)
    side = max(round(np.sqrt(seen.sum() / count)), 1)
    if values.ndim == 2:
        rows, columns = np.indices(values.shape) // side
        cell = rows * values.shape[1] + columns
    else:
        nside = healpy.npix2nside(values.size)
        cell = pixels_holding(max(nside // side, 1), nside, np.arange(values.size))
    means = np.bincount(cell[seen], values[seen]) / np.maximum(np.bincount(cell[seen]), 1)
    averaged = np.full(values.shape, np.nan)
    averaged[seen] = means[cell[seen]]
    return averaged


def mollweide(values: np.ndarray, width: int, outside: float) -> np.ndarray:
    """An image, from the bottom row up, of a RING map along the first axis, in the astronomers' orientation."""
    pixels = _mollweide_pixels(len(values), width)
    image = values[pixels]
    image[pixels < 0] = outside
    return image


@cache
def _mollweide_pixels(size: int, width: int) -> np.ndarray:
    import healpy

    locate = partial(healpy.vec2pix, healpy.npix2nside(size))
    numbers = healpy.projector.MollweideProj(xsize=width).projmap(np.arange(size), locate)
    return np.where(np.isfinite(numbers), numbers, -1).astype(int)


def _mean(values: np.ndarray, axes: tuple[int, ...] = (1,)) -> np.ndarray:
    seen = np.abs(values) < 1e30  # neither NaN nor UNSEEN
    counts = seen.sum(axes)
    return np.where(seen, values, 0).sum(axes, dtype=float) / np.where(counts > 0, counts, np.nan)
