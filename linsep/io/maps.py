"""Pixels from FITS files: HEALPix tables, which come back in RING order, and images."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import ducc0
import numpy as np

from ..errors import InputError
from ..model.band_checks import MASK_THRESHOLD, UNSEEN, check_mask
from .files import FilePath, local_file, naming, open_fits
from .header import Columns, MapInfo, describe
from .regrade import CHUNK, nested_indices, regrade

__all__ = ["MapInfo", "describe", "read_map", "read_mask", "regrade"]


def read_map(
    path: FilePath,
    column: Columns | None = None,
    *,
    stokes: str | None = None,
    hdu: int | str | None = None,
    ordering: str | None = None,
    convention: str | None = None,
) -> np.ndarray:
    """One map, or a row per map if there are several, in the file's unit and precision, with NaN in bad pixels.

    Args:
        column: Names in any letter case, or numbers from 0 (a pixel index does not count).
        stokes: "I", "QU" or "IQU". Without `column`, these are found by name. U comes back in the COSMO convention.
        hdu: The extension, by default the first that holds data.
        ordering: "RING" or "NESTED", in place of the header's.
        convention: "COSMO" or "IAU", in place of the header's.
    """
    info = describe(path, hdu)
    with naming(path):
        if stokes not in (None, "I", "QU", "IQU"):
            raise InputError(f'`stokes` must be "I", "QU" or "IQU", not {stokes!r}.')
        positions = [0] if column is None and stokes is None and len(info.columns) == 1 else None
        positions = positions or info.select(column, stokes or "I")
        if stokes and len(positions) != len(stokes):
            raise InputError(f"Stokes {stokes} needs {len(stokes)} columns, not {len(positions)}.")
        flip = "U" in (stokes or "") and is_iau(convention or info.convention)
        if info.nside is None:
            maps = _read_image(path, info, positions)
        else:
            maps = _read_table(path, info, positions, _is_nested(ordering or info.ordering, info.nside))
    if flip:
        maps[-1] *= -1
    return maps[0] if len(maps) == 1 else maps


def read_mask(
    path: FilePath,
    nside: int | None = None,
    threshold: float = MASK_THRESHOLD,
    *,
    column: str | int | None = None,
    hdu: int | str | None = None,
    ordering: str | None = None,
) -> np.ndarray:
    """A read-only boolean map: true where the mask, averaged onto `nside`, is at least `threshold`."""
    file = local_file(path).resolve()
    if not isinstance(column, str | int | None):
        raise InputError(f"{path}: a mask is one column, not {column}.")
    status = file.stat()
    return _cached_mask(file, (status.st_mtime_ns, status.st_size), nside, threshold, column, hdu, ordering)


@lru_cache(maxsize=4)  # most bands of a run share one mask, at one or two resolutions
def _cached_mask(
    file: Path,
    version: tuple[int, int],
    nside: int | None,
    threshold: float,
    column: str | int | None,
    hdu: int | str | None,
    ordering: str | None,
) -> np.ndarray:
    info = describe(file, hdu)
    with naming(file):
        if column is None and (example := mask_column_to_suggest(info)):
            raise InputError(
                f"it holds {', '.join(info.columns)}. Name the mask's `column` beside its `file`, as in "
                f'mask = {{ file = "{file.name}", column = "{example}" }}.'
            )
        values = read_map(file, column, hdu=hdu, ordering=ordering)
        seen = observed(values, nside if values.ndim == 1 else None, threshold)
    seen.flags.writeable = False
    return seen


def mask_column_to_suggest(info: MapInfo) -> str | None:
    """None unless the user must choose among several masks. Planck's run from 20% to 99%, so the middle is safest."""
    return info.columns[(len(info.columns) - 1) // 2] if len(info.columns) > 1 and "I" not in info.stokes else None


def observed(mask: np.ndarray, nside: int | None, threshold: float) -> np.ndarray:
    """Where a binary or apodised RING mask, averaged onto `nside`, is at least `threshold`."""
    if not 0 < threshold <= 1:
        raise InputError(f"a mask's threshold must be above 0 and at most 1, not {threshold}.")
    if mask.dtype != bool:
        check_mask(mask, None)
        mask = np.fmax(mask, 0)  # unlike maximum, this turns NaN into 0
        np.minimum(mask, 1, out=mask)
    averaged = mask if nside is None else regrade(mask, nside)
    if threshold == MASK_THRESHOLD and averaged.dtype != bool:
        check_mask(averaged, "choose how much to keep with `mask_threshold`, such as 0.5")
    return averaged >= threshold


def is_iau(convention: str | None) -> bool:
    """HEALPix's own convention, COSMO, holds where none is stated."""
    name = (convention or "COSMO").upper()
    if name not in ("COSMO", "IAU"):
        raise InputError(f'the polarisation convention is {convention!r}. Set `convention` to "COSMO" or "IAU".')
    return name == "IAU"


def _is_nested(ordering: str | None, nside: int) -> bool:
    name = (ordering or "").upper()
    if name not in ("RING", "NESTED", "NEST"):
        found = f"ORDERING is {ordering!r}" if ordering else "the header has no ORDERING"
        raise InputError(
            f'{found}. Set `ordering` to "RING" or "NESTED". For any file but a band\'s own it goes in a table, as in '
            'mask = { file = "mask.fits", ordering = "RING" }.'
        )
    if name != "RING" and nside & (nside - 1):
        raise InputError(f"NESTED order needs an nside that is a power of two, not {nside}.")
    return name != "RING"


def _read_image(path: FilePath, info: MapInfo, positions: list[int]) -> np.ndarray:
    with open_fits(path) as hdus:
        planes = hdus[info.hdu].data.reshape(-1, *info.shape)
        maps: np.ndarray = np.empty((len(positions), *info.shape), _precision(planes))
        for plane, position in zip(maps, positions, strict=True):
            plane[:] = _as_floats(planes[position]).reshape(info.shape)
        return maps


def _read_table(path: FilePath, info: MapInfo, positions: list[int], nested: bool) -> np.ndarray:
    assert info.nside is not None
    with open_fits(path) as hdus:
        table = hdus[info.hdu]
        fields = [position + info.partial for position in positions]
        pixels = _pixel_index(table.data.field(0), info.nside, nested) if info.partial else None
        size = info.shape[0] if pixels is None else pixels.size
        maps = np.empty((len(fields), *info.shape), np.result_type(*(_precision(table.data.field(f)) for f in fields)))
        for row, field, position in zip(maps, fields, positions, strict=True):
            values = _as_floats(table.data.field(field), table.header.get("BAD_DATA"), table.columns[field].null)
            if values.size != size:
                raise InputError(f"column {info.columns[position]} holds {values.size} values, not {size}.")
            if pixels is not None:
                row[:] = np.nan
                row[pixels] = values
            elif nested:
                for part, source in nested_indices(info.nside, CHUNK):
                    row[part] = values[source]
            else:
                row[:] = values
        for column in table.columns:
            del column.array  # or astropy copies every column into memory as the file closes
        return maps


def _pixel_index(column: np.ndarray, nside: int, nested: bool) -> np.ndarray:
    pixels = column.astype(np.int64).ravel()
    if not pixels.size or pixels.min() < 0 or pixels.max() >= 12 * nside**2:
        raise InputError(f"its pixel index is empty or leaves the range of NSIDE {nside}, 0 to {12 * nside**2 - 1}.")
    if not np.diff(np.sort(pixels)).all():
        raise InputError("its pixel index lists a pixel twice.")
    return ducc0.healpix.Healpix_Base(nside, "RING").nest2ring(pixels) if nested else pixels


def _precision(values: np.ndarray) -> type:
    if values.dtype.kind not in "fiub":
        raise InputError("the chosen column does not hold real numbers.")
    return np.float64 if values.dtype.itemsize == 8 else np.float32


def _as_floats(stored: np.ndarray, *bad_values: Any) -> np.ndarray:
    """A flat copy in native byte order, with NaN for HEALPix's UNSEEN and for the header's own bad values."""
    values: np.ndarray = np.array(stored, _precision(stored), order="C").ravel()
    for bad in {UNSEEN, *(value for value in bad_values if isinstance(value, int | float))}:
        margin = 1e-6 * abs(bad)  # they are often rounded to float32
        values[(values >= bad - margin) & (values <= bad + margin)] = np.nan
    return values
