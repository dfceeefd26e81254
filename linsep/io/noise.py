"""A band's noise, from any of the forms that archives use, as a variance in µK_CMB²."""

import logging
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.quantities import refuse_unit
from ..model.units import Unit, is_stated, parse_unit, unsquared
from .band_grid import BandGrid
from .files import naming
from .maps import is_iau
from .noise_columns import WEIGHTS, column_pairs, invert_blocks, stokes_block, with_noise_columns
from .regrade import regrade_like
from .sources import Source

logger = logging.getLogger(__name__)

_INVERSE = re.compile(r"^\s*1\s*/|(?<!sr)(?<!sr\^)-2")


def read_variance(
    grid: BandGrid,
    stokes: str,
    form: str,
    value: Any,
    sigma0: np.ndarray | None,
    unit: Unit,
    to_microkelvin: Callable[[Unit], float],
) -> np.ndarray:
    """The variance, in a shape that `Band` takes. It is infinite where there are no hits.

    Args:
        form, value: What `choose_noise` gives.
        sigma0: The rms of one hit in µK_CMB, a number or one per Stokes parameter.
        unit: That of the data.
    """
    data = grid.data
    if form == "hits" and sigma0 is None:
        raise InputError("hit counts need `sigma0`, the rms of one hit in the map's unit. Or give `variance` or `rms`.")
    source = data.companion(value)
    if source is None:
        values = _as_variance(_from_array(value, form), form, data)
    else:
        grid.check_aligned(source)
        with naming(source.file):
            source = with_noise_columns(source, stokes, form, data)
            if form != "hits":
                unit = _noise_unit(source, form, data, unit)
            values = _from_file(source, stokes, form, data)
        if grid.layout and form == "inverse_variance" and stokes == "IQU" and values.shape == data.info.shape:
            logger.info("%s is the weight of I; Q and U get half of it, as in ACT's maps", source.file)
            values = np.stack([values, 2 * values, 2 * values])
    if form != "hits":
        values *= to_microkelvin(unit) ** 2
        return values
    assert sigma0 is not None
    if sigma0.ndim == 0:
        values *= sigma0**2
        return values
    scale = np.outer(sigma0, sigma0) if _is_block(values, data) else sigma0**2
    pixel_axes = () if values.size <= 3 else (1,) * len(data.info.shape)
    return values * scale.reshape(*scale.shape, *pixel_axes).astype(values.dtype)


def choose_noise(data: Source, given: dict[str, Any]) -> tuple[str, Any]:
    """The one form of noise that is given, or else that the data's file holds, and its value."""
    chosen = [(form, value) for form, value in given.items() if value is not None]
    if len(chosen) > 1:
        raise InputError(f"the noise is given twice, as `{chosen[0][0]}` and `{chosen[1][0]}`. Keep one.")
    if not chosen:
        if data.info.noise is None:
            raise InputError(
                f"{data.file} has no noise column of a known name. Give the noise per pixel as `variance`, `rms`, "
                "`inverse_variance`, or `hits` with `sigma0` (a number, a column or another file), or a `depth`."
            )
        form, column = data.info.noise
        chosen = [(form, {} if form == "variance" else column)]
    return chosen[0]


def _from_array(value: Any, form: str) -> np.ndarray:
    refuse_unit(value, f"`{form}`", "the map's unit")
    values = np.ma.asarray(value)
    if values.dtype.kind not in "fiu":
        raise InputError(f"`{form}` must be numbers, a column or a file, not {value!r}.")
    floats = np.ma.filled(values.astype(np.result_type(values, np.float32) if values.ndim else float), np.nan)
    return np.where(floats < -1e30, np.nan, floats)  # UNSEEN would not survive the arithmetic


def _noise_unit(source: Source, form: str, data: Source, data_unit: Unit) -> Unit:
    """A unit that the user states for the data also corrects noise that the same file labels alike."""
    assert source.column is not None
    written = source.unit or source.info.units[source.info.select(source.column)[0]]
    if not is_stated(written):
        return data_unit
    if form == "rms" and unsquared(written) != written.strip("() "):
        raise InputError(f"its unit, {written!r}, is not that of an rms. Give it as a variance, or state its `unit`.")
    if form == "variance" and _INVERSE.search(written):
        raise InputError(f"its unit, {written!r}, is that of a weight. Give it as `inverse_variance`.")
    is_corrected = data.unit is not None and source.unit is None and source.file == data.file
    if is_corrected and _alike(unsquared(written), data.info.unit):
        return data_unit
    return parse_unit(unsquared(written), bare=data_unit.kind)


def _alike(first: str, second: str) -> bool:
    try:
        return first == second or parse_unit(first, "K_CMB") == parse_unit(second, "K_CMB")
    except InputError:
        return False


def _from_file(source: Source, stokes: str, form: str, data: Source) -> np.ndarray:
    """The variance of `stokes`, marginalised over any other Stokes parameter that the columns hold."""
    can_regrade = form == "hits" and source.info.nside and data.info.nside
    if source.info.shape != data.info.shape and not can_regrade:
        raise InputError(
            f"the noise has shape {source.info.shape}, but the map has {data.info.shape}. "
            "Only hit counts are regraded: the variance of a larger pixel depends on how the map was degraded."
        )
    rows = source.read_stokes(stokes, as_noise=True)
    if form == "hits" and not (rows > 1).any() and ((rows == 1) | (rows == 0)).all():
        raise InputError("the hit count holds only 0 and 1, so it is a mask. Give the noise as `variance` or `rms`.")
    pairs = column_pairs(source, stokes, form)
    if pairs is None:
        return _as_variance(rows, form, data)
    if all(pair[0] == pair[1] for pair in pairs):
        kept = [pairs.index(2 * parameter) for parameter in stokes]
        return _as_variance(rows[kept if len(stokes) > 1 else kept[0]], form, data)
    convention = source.convention or source.info.convention or data.convention or data.info.convention
    block, held = stokes_block(rows, pairs, is_iau(convention))
    covariance = _as_variance(block, form, data)
    if held == stokes:
        return covariance
    wanted = slice(1, None) if stokes == "QU" else 0
    return covariance[wanted, wanted].copy()


def _as_variance(values: np.ndarray, form: str, data: Source) -> np.ndarray:
    """The variance that `values` stand for, up to its unit. They are overwritten."""
    if form == "hits" and data.info.nside is not None:
        values = regrade_like(np.nan_to_num(values, copy=False), data.info.nside, add=True)
    if form == "rms":
        if _is_block(values, data):
            raise InputError("an rms has no off-diagonal terms. Give the full block as `variance`.")
        values *= np.abs(values)  # a negative rms stays negative, and is refused if the pixel is observed
    elif form in WEIGHTS:
        if values.shape in [(2, 2), (3, 3)] and values.shape != data.info.shape:
            return invert_blocks(values)
        with np.errstate(divide="ignore"):
            return invert_blocks(values) if _is_block(values, data) else np.reciprocal(values, out=values)
    return values


def _is_block(values: np.ndarray, data: Source) -> bool:
    return values.ndim == 2 + len(data.info.shape)
