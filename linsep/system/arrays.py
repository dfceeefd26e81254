"""Users' arrays, in whatever form they come, as clean ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.quantities import carries_unit
from ..operators.geometry import Geometry

Refusal = Callable[[str], InputError]

UNSEEN = -1.6375e30
BEAM_FLOOR = 1e-3  # a beam has ended once it is below this


def as_real(values: Any, what: str, refuse: Refusal) -> np.ndarray:
    """A real array, with NaN where a masked array is masked. It may be the caller's own: do not write to it."""
    if carries_unit(values):
        raise refuse(f"the {what} must be plain numbers, not a quantity; convert it and pass .value")
    try:
        array = np.ma.asanyarray(values)
    except ValueError:
        raise refuse(f"the rows of the {what} differ in length") from None
    if array.dtype.kind not in "biuf":
        raise refuse(f"the {what} must hold real numbers, not {array.dtype}")
    return np.where(array.mask, np.nan, array.data) if np.ma.is_masked(array) else np.asarray(array.data)


def is_good(values: np.ndarray) -> np.ndarray:
    """False for NaN, ±∞ and HEALPix's UNSEEN, even if that was scaled along with a change of unit."""
    return (values > np.float64(-1e20)) & (values < np.inf)


def as_table(values: Any, what: str, refuse: Refusal, *, infinite: bool = False) -> np.ndarray:
    """Rows of values from l = 0, as a two-dimensional array."""
    table = np.atleast_2d(as_real(values, what, refuse).astype(np.float64))
    if table.ndim != 2 or np.ndim(values) == 0 or table.size == 0:
        raise refuse(f"the {what} must hold one value for each l from 0, not an array of shape {np.shape(values)}")
    bad = np.isnan(table) if infinite else ~np.isfinite(table)
    if bad.any():
        raise refuse(f"the {what} is {table[bad][0]} at l = {np.nonzero(bad)[1][0]}")
    return table


def beam_table(beam: Any, fwhm: float | None, kinds: str, geometry: Geometry, lmax: int, refuse: Refusal) -> np.ndarray:
    """The table (degree, field) of a beam given as b_l, by its FWHM or not at all. `kinds` is "T", "EB" or "TEB"."""
    if beam is None:
        return np.column_stack([geometry.gaussian(fwhm or 0.0, lmax, 0 if kind == "T" else 2) for kind in kinds])
    rows = as_table(beam, "beam", refuse)
    if len(rows) > 3:
        raise refuse(
            f"a beam has one row, the rows (T, P) or the rows (T, E, B); got shape {rows.shape}. "
            "Of healpy's gauss_beam(pol=True), pass .T[:3]"
        )
    rows = rows[[min("TEB".index(kind), len(rows) - 1) for kind in kinds]]
    last = np.abs(rows[:, -1]).max()
    if rows.shape[1] <= lmax and last > BEAM_FLOOR:
        raise refuse(
            f"the beam ends at l = {rows.shape[1] - 1}, where it is still {last:.3g}, but is needed to l = {lmax}; "
            "give a longer beam or lower the components' lmax"
        )
    return geometry.sample(rows, lmax).T
