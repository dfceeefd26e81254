"""Beams and bandpasses from tables."""

import logging

import numpy as np

from ..errors import InputError
from ..model.bandpass import Bandpass, Convention
from .files import FilePath, naming
from .tables import Table, read_table

logger = logging.getLogger(__name__)

_BEAM = ("T", "TEMPERATURE", "BL", "B_ell", "BEAM", "BT", "B")
_SQUARED_BEAM = ("WL", "W_ell", "BL2", "B2", "TT_2_TT")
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
        if column is None and not 0.5 < beam[0, 0] < 2:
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
    others = [number for number in range(len(table.values)) if number != table.multipole_column]
    if not others:
        raise InputError("it holds multipoles but no beam.")
    if table.find(*_SQUARED_BEAM) == others[0]:
        raise InputError(f"its column {table.names[others[0]]} is a squared beam. Give its square root, b_l.")
    return others[0]


def read_bandpass(
    path: FilePath,
    convention: Convention | None = None,
    *,
    unit: str | None = None,
    column: str | int | None = None,
    hdu: int | str | None = None,
) -> Bandpass:
    """Read transmission against frequency.

    Args:
        convention: Whether the transmission multiplies "intensity" or "rayleigh-jeans" temperature. It is required.
        unit: That of the frequencies, such as "GHz" or "1/cm". The default is the table's own, or else GHz.
        column: That of the transmission, by name or number from 0.
    """
    from astropy import units

    table = read_table(path, hdu)
    with naming(path):
        if convention is None:
            raise InputError(
                'a bandpass file does not say what its transmission multiplies. Set its convention to "intensity" '
                '(Planck HFI, and tables made for PySM) or "rayleigh-jeans" (Planck LFI and WMAP as archived).'
            )
        if len(table.values) < 2:
            raise InputError("a bandpass needs two columns, frequency and transmission.")
        weight = table.find(*_TRANSMISSION) if column is None else table.position(column)
        axis = table.find(*_FREQUENCY)
        axis = int(weight == 0) if axis is None else axis
        if weight is None:
            if len(table.values) > 3:  # a third is an uncertainty; more are separate detectors or bands
                raise InputError(f"choose the transmission with `column`. It has {table.listing}.")
            weight = int(axis == 0)
        unit = unit or table.units[axis]
        if not unit and table.keys[axis] == "wavenumber":
            raise InputError('WAVENUMBER is in GHz for Planck LFI but 1/cm for HFI. Set `unit` to "GHz" or "1/cm".')
        try:
            scale = units.Unit("GHz" if not unit or unit.lower() == "ghz" else unit.replace("CM", "cm"))
            frequencies = scale.to("GHz", table.values[axis], equivalencies=units.spectral())
        except ValueError:
            raise InputError(f'{unit!r} is not a unit of frequency. Set `unit`, such as "GHz" or "1/cm".') from None
        return Bandpass(frequencies, table.values[weight], convention)
