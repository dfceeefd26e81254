"""A band's noise, from any of the forms that archives use, as a variance in µK_CMB²."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.units import Unit, is_stated, parse_unit, unsquared
from .files import naming
from .maps import is_iau
from .sources import Source

_INVERSE = re.compile(r"^\s*1\s*/|(?<!sr)(?<!sr\^)-2")


def read_variance(
    data: Source,
    stokes: str,
    given: dict[str, Any],
    sigma0: np.ndarray | None,
    unit: Unit,
    to_microkelvin: Callable[[Unit], float],
) -> np.ndarray:
    """The variance, in a shape that `Band` takes. It is infinite where there are no hits.

    Args:
        given: variance, rms, inverse_variance and hits. If all are None, the data's own file supplies the noise.
        sigma0: The rms of one hit in µK_CMB, a number or one per Stokes parameter.
        unit: That of the data.
    """
    form, value = _choose(data, given, sigma0)
    source = data.companion(value)
    if source is None:
        values = _from_array(value, form)
    else:
        with naming(source.file):
            source = _with_columns(source, stokes, form, data)
            if form != "hits":
                unit = _noise_unit(source, form, data, unit)
            values = _from_file(source, stokes, form, data)
    is_block = values.ndim == 3 and data.info.nside is not None

    if form == "rms":
        if is_block:
            raise InputError("an rms has no off-diagonal terms. Give the full block as `variance`.")
        values *= np.abs(values)  # a negative rms stays negative, and is refused if the pixel is observed
    elif form != "variance":
        with np.errstate(divide="ignore"):
            values = _invert_blocks(values) if is_block else np.reciprocal(values, out=values)
    if form != "hits":
        values *= to_microkelvin(unit) ** 2
        return values
    assert sigma0 is not None
    if sigma0.ndim == 0:
        values *= sigma0**2
        return values
    scale = np.outer(sigma0, sigma0) if is_block else sigma0**2
    return values * (scale if values.size <= 3 else scale[..., None]).astype(values.dtype)


def _choose(data: Source, given: dict[str, Any], sigma0: np.ndarray | None) -> tuple[str, Any]:
    chosen = [(form, value) for form, value in given.items() if value is not None]
    if len(chosen) > 1:
        raise InputError(f"the noise is given twice, as `{chosen[0][0]}` and `{chosen[1][0]}`. Keep one.")
    if not chosen:
        if data.info.noise is None:
            raise InputError(
                f"{data.file} has no noise column of a known name. Give the noise per pixel as `variance`, `rms`, "
                "`inverse_variance`, or `hits` with `sigma0`: a number, a column or another file."
            )
        form, column = data.info.noise
        chosen = [(form, {} if form == "variance" else column)]
    if chosen[0][0] == "hits" and sigma0 is None:
        raise InputError("hit counts need `sigma0`, the rms of one hit in the map's unit. Or give `variance` or `rms`.")
    return chosen[0]


def _from_array(value: Any, form: str) -> np.ndarray:
    if getattr(value, "unit", None) is not None:
        raise InputError(f"`{form}` must be plain numbers in the map's unit, not a quantity in {value.unit}.")
    values = np.ma.asarray(value)
    if values.dtype.kind not in "fiu":
        raise InputError(f"`{form}` must be numbers, a column or a file, not {value!r}.")
    floats = np.ma.filled(values.astype(np.result_type(values, np.float32) if values.ndim else float), np.nan)
    return np.where(floats < -1e30, np.nan, floats)  # UNSEEN would not survive the arithmetic


def _with_columns(source: Source, stokes: str, form: str, data: Source) -> Source:
    """Choose the columns, where the user has not: Planck's covariances, a hit count, or the Stokes parameters."""
    info = source.info
    covariances = [f"{a}{b}_COV" for a, b in combinations_with_replacement(stokes, 2)]
    has_covariances = form == "variance" and all(map(info.has, covariances))
    chosen = [] if source.column is None else [info.columns[i].upper() for i in info.select(source.column)]
    if has_covariances and chosen in ([], covariances[:1]):  # the first covariance stands for the set
        return replace(source, column=covariances)
    if chosen == ["II_COV"] and stokes != "I":
        raise InputError(f"II_COV is the noise of I alone. For {stokes}, give the columns {', '.join(covariances)}.")
    if chosen:
        return source
    if form == "hits" and (name := next(filter(info.has, ("N_OBS", "HITS")), None)):
        return replace(source, column=name)
    if (source.file, info.hdu) == (data.file, data.info.hdu):
        raise InputError(f"name the columns that hold the `{form}` of {stokes}, out of {', '.join(info.columns)}.")
    if len(info.columns) == 1:
        return replace(source, column=0)
    pairs = [name[:2] for name in covariances]
    if all(map(info.has, pairs)):
        return replace(source, column=pairs)
    if len(stokes) > 1 and len(info.columns) > 3:  # healpy names three columns I, Q and U whatever they hold
        raise InputError(f"choose from {', '.join(info.columns)} with `column`, in the order {', '.join(pairs)}.")
    return replace(source, column=info.select(None, stokes))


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
    if source.info.shape != data.info.shape:
        raise InputError(f"the noise has shape {source.info.shape}, but the map has {data.info.shape}.")
    values = source.read_stokes(stokes, as_noise=True)
    if form == "hits" and not (values > 1).any() and ((values == 1) | (values == 0)).all():
        raise InputError("the hit count holds only 0 and 1, so it is a mask. Give the noise as `variance` or `rms`.")
    count = len(stokes)
    if values.shape == data.info.shape or len(values) == count:
        return values
    pairs = list(combinations_with_replacement(range(count), 2))
    if (count, len(values)) == (3, 4):  # WMAP: I is independent of Q and U
        pairs = [pair for pair in pairs if pair not in ((0, 1), (0, 2))]
    if len(values) != len(pairs):
        raise InputError(f"the noise of {stokes} cannot be {len(values)} columns.")
    flip = is_iau(source.convention or source.info.convention or data.convention or data.info.convention)
    block = np.zeros((count, count, values.shape[1]), values.dtype)
    for (i, j), row in zip(pairs, values, strict=True):
        block[i, j] = block[j, i] = -row if flip and i < j == count - 1 else row
    return block


def _invert_blocks(weights: np.ndarray) -> np.ndarray:
    """Invert (n, n, npix) in place. A singular block leaves its pixel unobserved."""
    step = 1 << 18
    for start in range(0, weights.shape[2], step):
        blocks = np.moveaxis(weights[:, :, start : start + step], 2, 0)
        exact = np.nan_to_num(blocks.astype(float), posinf=0, neginf=0)
        regular = np.linalg.det(exact) != 0
        blocks[regular] = np.linalg.inv(exact[regular])
        blocks[~regular] = np.diag(np.full(len(weights), np.inf))
    return weights
