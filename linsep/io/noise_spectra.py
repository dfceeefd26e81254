"""A band's noise spectrum, from the forms that `read_band` and the run file take."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.noise import Knee, NoiseSpectrum, NoiseTable, Smoothed
from .files import FilePath, naming
from .sections import is_word
from .sources import check_keys
from .tables import read_table

_SHARING = ("shared", "correlation")


def read_noise_spectrum(
    path: FilePath, *, column: str | int | None = None, first_multipole: int | None = None, hdu: int | str | None = None
) -> np.ndarray:
    """n_l from l = 0: the noise power over that of white noise. A table from l = 1 or 2 is held level below."""
    table = read_table(path, hdu)
    with naming(path):
        candidates = table.others(table.multipole_column)
        position = table.only(candidates, "the noise spectrum") if column is None else table.position(column)
        first, values = table.by_multipole([position], first_multipole)
    return np.pad(values[0], (first, 0), mode="edge")


def band_noise_spectrum(given: Any) -> Any:
    """`given` as `Band` takes it. Files are read, dicts become objects, and "white" is None."""
    if isinstance(given, list | tuple) and any(isinstance(entry, str | PathLike | Mapping) for entry in given):
        return tuple(map(band_noise_spectrum, given))
    if is_word(given, "white"):
        return None
    if isinstance(given, str | PathLike):
        given = {"file": given}
    if not isinstance(given, Mapping):
        return given
    sharing = {key: given[key] for key in _SHARING if key in given}
    shape = {key: value for key, value in given.items() if key not in _SHARING}
    if "file" in shape:
        check_keys(shape, read_noise_spectrum)
        return NoiseTable(read_noise_spectrum(shape.pop("file"), **shape), **sharing)
    if shape.keys() == {"knee", "slope"}:
        return Knee(shape["knee"], shape["slope"], **sharing)
    if shape.keys() == {"smoothed"}:
        return Smoothed(shape["smoothed"], **sharing)
    raise InputError(f"`noise_spectrum` needs `knee` and `slope`, or `smoothed`, or `file`, not {list(shape)}.")


def knee_settings(spectrum: NoiseSpectrum | None) -> dict[str, float]:
    """The run file's keys for what the evidence may have fitted of a spectrum."""
    return {"knee": float(spectrum.ell), "slope": float(spectrum.slope)} if isinstance(spectrum, Knee) else {}
