"""Beams and bandpasses from tables."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.bandpass import Bandpass, Convention
from .files import FilePath, naming
from .tables import Table, read_table

logger = logging.getLogger(__name__)

_BEAM = ("T", "TEMPERATURE", "BL", "B_ell", "BEAM", "BT", "B")
_SQUARED_BEAM = ("WL", "W_ell", "BL2", "B2", "B_ell2", "BEAM2", "TT_2_TT")
_NAMED_AS_SQUARE = re.compile(r"(\^|\*\*)\{?2|²|squared?|^w_?(l|ell)", re.IGNORECASE)
_FREQUENCY = (
    "WAVENUMBER",
    "FREQUENCY",
    "FREQ",
    "NU",
    "bandpass_frequency",
    "GHz",
    "freq_GHz",
    "frequency_GHz",
    "nu_GHz",
)
_TRANSMISSION = ("TRANSMISSION", "bandpass_weight", "WEIGHT", "RESPONSE", "TAU")


def read_beam(
    path: FilePath,
    *,
    polarized: bool = False,
    column: str | int | None = None,
    first_multipole: int | None = None,
    hdu: int | str | None = None,
) -> np.ndarray:
    """The amplitude b_l from l = 0, never renormalised. A table that starts at l = 1 or 2 is held level below.

    With `polarized`, a table that has beams for E and B gives the rows T, E and B. `column` is a name or a number
    from 0, and `first_multipole` is the l of the first row of a table that has no column for it.
    """
    table = read_table(path, hdu)
    with naming(path):
        positions = [_beam_column(table) if column is None else table.position(column)]
        gradient, curl = table.find("E", "GRADIENT"), table.find("B", "CURL")
        if polarized and column is None and gradient is not None and curl is not None:
            positions += [gradient, curl]
        if first_multipole is None and table.multipole_column is None and table.values[positions[0], 0] == 1:
            first_multipole = 0  # only the monopole passes a beam unchanged
        first, beam = table.by_multipole(positions, first_multipole)
        if not np.isfinite(beam).all():
            raise InputError(f"the beam is not finite at l = {first + np.argmin(np.isfinite(beam).all(axis=0))}.")
        if column is None and not _starts_near_one(beam[0]):
            raise InputError(
                f"a beam starts near 1, but this one starts at {beam[0, 0]:g}. If that is meant, choose it with "
                f"`column`; the file has {table.listing}."
            )
    if abs(beam[0, 0] - 1) > 1e-3:
        logger.info("%s: the beam starts at %.4f, and is used without rescaling", path, beam[0, 0])
    beam = np.pad(beam, ((0, 0), (first, 0)), mode="edge")
    return beam[0] if len(beam) == 1 else beam


def _beam_column(table: Table) -> int:
    found = table.find(*_BEAM)
    if found is not None:
        return found
    others = table.others(table.multipole_column)
    near_one = [number for number in others if _starts_near_one(table.values[number])]
    position = table.only(near_one or others[:1], "the beam")
    if position == table.find(*_SQUARED_BEAM) or _NAMED_AS_SQUARE.search(table.names[position]):
        raise InputError(f"its column {table.names[position]} is a squared beam. Give its square root, b_l.")
    return position


def _starts_near_one(beam: np.ndarray) -> bool:
    return bool(0.5 < beam[0] < 2)


def read_bandpass(
    path: FilePath,
    convention: Convention | None = None,
    *,
    unit: str | None = None,
    column: str | int | Sequence[str | int] | None = None,
    hdu: int | str | None = None,
) -> Bandpass:
    """Read transmission against frequency. Several columns are detectors, which are averaged.

    Args:
        convention: Whether the transmission multiplies "intensity" or "rayleigh-jeans" temperature. It is required.
        unit: That of the frequencies, such as "GHz" or "1/cm". The default is the table's own, or else GHz.
        column: That of the transmission, by name or number from 0. WMAP's archived files need none: both of their
            detectors are read.
    """
    table = read_table(path, hdu)
    with naming(path):
        if convention is None:
            raise InputError(
                "a bandpass file does not say what its transmission multiplies. Set its convention "
                '(`bandpass_convention` in a band) to "intensity" (Planck HFI, and tables made for PySM) or '
                '"rayleigh-jeans" (Planck LFI and WMAP as archived).'
            )
        if len(table.values) < 2:
            raise InputError("a bandpass needs two columns, frequency and transmission.")
        axis, frequencies = frequency_axis(table, unit, "unit")
        positions = _transmission_columns(table, axis, column, Path(path))
        if any(table.units[position].lower() == "db" for position in positions):
            raise InputError("its transmission is in dB. Give it as a ratio of powers.")
        return Bandpass.mean([Bandpass(frequencies, table.values[position], convention) for position in positions])


def _transmission_columns(table: Table, axis: int, column: Any, file: Path) -> list[int]:
    if column is not None:
        return [table.position(one) for one in (column if isinstance(column, list | tuple) else [column])]
    if (named := table.find(*_TRANSMISSION)) is not None:
        return [named]
    others = table.others(axis)
    if len(others) == 2 and "wmap" in f"{file.name} {table.remarks}".lower():
        return others
    return [table.only(others, "the transmission (a list of columns is averaged)")]


def frequency_axis(table: Table, unit: str | None, option: str) -> tuple[int, np.ndarray]:
    """The column of frequencies, and its values in GHz. `unit`, which users set as `option`, replaces the table's."""
    from astropy import units

    axis = table.find(*_FREQUENCY)
    if axis is None:
        axis = int(table.find(*_TRANSMISSION) == 0)
    in_name = re.search(r"[kMGT]?Hz$", table.names[axis])
    unit = str(unit or table.units[axis] or (in_name[0] if in_name else ""))
    if not unit and table.keys[axis] == "wavenumber":
        raise InputError(f'WAVENUMBER is in GHz for Planck LFI but 1/cm for HFI. Set `{option}` to "GHz" or "1/cm".')
    try:
        scale = units.Unit("GHz" if not unit or unit.lower() == "ghz" else unit.replace("CM", "cm"))
        return axis, scale.to("GHz", table.values[axis], equivalencies=units.spectral())
    except ValueError:
        raise InputError(f'{unit!r} is not a unit of frequency. Set `{option}`, such as "GHz" or "1/cm".') from None
