"""Users' arrays, in whatever form they come, as clean ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band_checks import UNSEEN as UNSEEN
from ..model.quantities import carries_unit

Refusal = Callable[[str], InputError]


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
