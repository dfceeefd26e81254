"""Beams, as users give them, as tables."""

from typing import Any

import numpy as np

from ..model.band import Band
from ..operators.geometry import FIELDS, Geometry, gaussian_beam
from .arrays import Refusal, as_table

BEAM_FLOOR = 1e-3  # a beam has ended once it is below this


def beam_table(beam: Any, fwhm: float | None, kinds: str, geometry: Geometry, lmax: int, refuse: Refusal) -> np.ndarray:
    """The table (degree, field) of a beam given as b_l, by its FWHM or not at all. `kinds` is "T", "EB" or "TEB"."""
    if beam is None:
        return np.column_stack([geometry.gaussian(fwhm or 0.0, lmax, 0 if kind == "T" else 2) for kind in kinds])
    rows = beam_rows(beam, kinds, refuse)
    last = np.abs(rows[:, -1]).max()
    if rows.shape[1] <= lmax and last > BEAM_FLOOR:
        raise refuse(
            f"the beam ends at l = {rows.shape[1] - 1}, where it is still {last:.3g}, but is needed to l = {lmax}; "
            "give a longer beam or lower the components' lmax"
        )
    return geometry.sample(rows, lmax).T


def beam_rows(beam: Any, kinds: str, refuse: Refusal) -> np.ndarray:
    """b_l from l = 0, with one row for each of the `kinds`."""
    rows = as_table(beam, "beam", refuse)
    if len(rows) > 3:
        raise refuse(
            f"a beam has one row, the rows (T, P) or the rows (T, E, B); got shape {rows.shape}. "
            "Of healpy's gauss_beam(pol=True), pass .T[:3]"
        )
    return rows[[min("TEB".index(kind), len(rows) - 1) for kind in kinds]]


def continued_beam(rows: np.ndarray, lmax: int) -> np.ndarray:
    """`rows` of b_l up to `lmax`. One that ends early goes on as the Gaussian through its peak and its last value."""
    end = rows.shape[1] - 1
    if lmax <= end:
        return rows[:, : lmax + 1]
    peak = np.abs(rows).max(axis=1, keepdims=True)
    last = np.abs(rows[:, -1:])
    fall = np.divide(last, peak, out=np.zeros_like(last), where=last > BEAM_FLOOR)
    ell = np.arange(end + 1.0, lmax + 1)
    return np.hstack([rows, peak * fall ** (ell * (ell + 1) / max(end * (end + 1), 1))])


def isotropic_transfer(band: Band, grid: Geometry, lmax: int) -> np.ndarray:
    """About the band's beam times its pixel window, as rows T, E or B from l = 0, however far its `beam` was given."""
    ell = np.arange(lmax + 1.0)
    kinds = FIELDS[band.stokes]
    if band.beam is None:
        rows = np.array([gaussian_beam(band.fwhm or 0, ell, spin=2 * (kind != "T")) for kind in kinds])
    else:
        rows = continued_beam(beam_rows(band.beam, kinds, band.error), lmax)
    # A square pixel's kernel has a variance of a twelfth of its area.
    return rows * np.exp(-(ell**2) * grid.pixel_area / 24) if band.has_pixel_window else rows
