"""Maps and spectra of any size, made small, so that a report never holds a full-resolution map."""

from dataclasses import dataclass
from typing import Self

import numpy as np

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
        ell, modes = space.ell, space.multiplicity
        if solution.problem.bands[0].pixel_size is not None:
            _, ring = np.unique(np.floor(8 * np.log2(np.maximum(ell, 0.5))), return_inverse=True)
            modes = np.bincount(ring)
            ell = np.bincount(ring, ell) / modes
            rows = [None if cl is None else (np.bincount(ring, cl[0]) / modes)[None] for cl in rows]
        assert rows[0] is not None
        return cls(ell, modes, rows[0], rows[1])


def preview(values: np.ndarray, *, patch: bool) -> np.ndarray:
    """One map, averaged down to a size fit for drawing. It is NaN where nothing was observed."""
    import healpy

    if patch:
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


def mollweide(values: np.ndarray, width: int) -> np.ndarray:
    """An image of a RING map in the astronomers' orientation, NaN outside the ellipse."""
    import healpy

    nside = healpy.npix2nside(values.size)
    image = healpy.projector.MollweideProj(xsize=width).projmap(values, lambda x, y, z: healpy.vec2pix(nside, x, y, z))
    return np.where(np.isfinite(image), image, np.nan)


def _mean(values: np.ndarray, axes: tuple[int, ...] = (1,)) -> np.ndarray:
    seen = np.abs(values) < 1e30  # neither NaN nor UNSEEN
    counts = seen.sum(axes)
    return np.where(seen, values, 0).sum(axes, dtype=float) / np.where(counts > 0, counts, np.nan)
