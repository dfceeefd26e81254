"""The SEDs that a run file knows by name, and a tabulated SED from a file."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..errors import InputError
from ..model import sed
from ..model.units import is_stated, microkelvin_per_unit, parse_unit
from .files import FilePath, naming
from .instrument import frequency_axis
from .sections import nearest
from .tables import read_table


class NamedSED(NamedTuple):
    """An SED's class, its keys with their defaults (None if required), and whether it is polarised by default."""

    make: Callable[..., sed.SED]
    defaults: Mapping[str, Any]
    polarized: bool = True


def read_sed(
    path: FilePath,
    pivot: float,
    *,
    unit: str | None = None,
    frequency_unit: str | None = None,
    column: str | int | None = None,
    hdu: int | str | None = None,
) -> sed.Tabulated:
    """An SED from a table of frequency and brightness.

    Args:
        pivot: Where the amplitude is defined, in GHz.
        unit: That of the brightness, which tells temperature from intensity: "K_RJ", "K_CMB" or "Jy/sr". The default
            is the table's own.
        frequency_unit: The default is the table's own, or else GHz.
        column: That of the brightness, by name or number from 0.
    """
    table = read_table(path, hdu)
    with naming(path):
        axis, frequencies = frequency_axis(table, frequency_unit, "frequency_unit")
        position = table.only(table.others(axis), "the brightness") if column is None else table.position(column)
        unit = unit or table.units[position]
        if not is_stated(unit):
            raise InputError(
                'it does not say whether it holds temperature or intensity. Set `unit`: "K_RJ" or "Jy/sr".'
            )
        found = parse_unit(unit)
        to_temperature = [microkelvin_per_unit(found, nu) / microkelvin_per_unit("uK_RJ", nu) for nu in frequencies]
        return sed.Tabulated(frequencies, table.values[position] * to_temperature, pivot=pivot)


def _tabulated(table: dict[str, Any], pivot: float) -> sed.Tabulated:
    return read_sed(table["file"], pivot, **{key: value for key, value in table.items() if key != "file"})


def _co(ratios: list[tuple[float, float]]) -> sed.CO:
    return sed.CO(dict(ratios))


def _dust_correlated(ratio: float, **spinning: Any) -> sed.Sum:
    return sed.Sum(sed.SpinningDust(**spinning), sed.Dust(**_DUST), ratio)


_DUST = {"beta": 1.55, "temperature": 19.6, "pivot": 353.0}
_SPINNING_DUST = {"peak": 22.0, "width": 0.5, "pivot": 30.0}
# This ties about half of the thermal dust to the spinning dust. On simulations of WMAP's bands, a fitted ratio gave
# the same errors of the CMB and understated them more.
_THERMAL_PER_SPINNING = 1.0

SEDS = {
    "cmb": NamedSED(sed.CMB, {}),
    "synchrotron": NamedSED(sed.PowerLaw, {"beta": -3.0, "pivot": 30.0}),
    "curved-synchrotron": NamedSED(sed.CurvedPowerLaw, {"beta": -3.1, "curvature": 0.0, "pivot": 30.0}),
    "free-free": NamedSED(sed.FreeFree, {"beta": -2.14, "pivot": 30.0}, polarized=False),
    "spinning-dust": NamedSED(sed.SpinningDust, _SPINNING_DUST, polarized=False),
    "dust-correlated": NamedSED(_dust_correlated, _SPINNING_DUST | {"ratio": _THERMAL_PER_SPINNING}, polarized=False),
    "dust": NamedSED(sed.Dust, _DUST),
    "co": NamedSED(_co, {"ratios": list(sed.CO().ratios.items())}, polarized=False),
    "thermal-sz": NamedSED(sed.ThermalSZ, {}, polarized=False),
    "sources": NamedSED(sed.RadioSources, {"beta": -2.1, "pivot": 30.0}, polarized=False),
    "power-law": NamedSED(sed.PowerLaw, {"beta": None, "pivot": None}),
    "table": NamedSED(_tabulated, {"table": None, "pivot": None}),
}
_OTHER_NAMES = {"ame": "spinning-dust", "sz": "thermal-sz", "tsz": "thermal-sz", "radiosources": "sources"}


def sed_called(name: str) -> str | None:
    """The key of `SEDS` that `name` spells, whatever its letter case, spaces and hyphens."""
    spellings = {key.replace("-", ""): key for key in SEDS} | _OTHER_NAMES
    return spellings.get(re.sub(r"[\s_-]", "", name.lower()))


def sed_of_component(name: str) -> str:
    """The SED that a component is named after."""
    if (known := sed_called(name)) is None:
        raise InputError(
            f"`sed` is missing, and the name is not that of an SED. {nearest(name, SEDS)} "
            f"Set it to one of {', '.join(SEDS)}, or to a list with one number for each band."
        )
    return known


def make_sed(kind: str, given: Mapping[str, Any]) -> sed.SED:
    """The SED called `kind`, with the `given` keys in place of its defaults."""
    make, defaults, _ = SEDS[kind]
    for key in given.keys() - defaults.keys():
        raise InputError(f"the SED {kind!r} has no `{key}`")
    for key in defaults.keys() - given.keys():
        if defaults[key] is None:
            raise InputError(f"the SED {kind!r} needs `{key}`")
    return make(**{**defaults, **given})


def sed_settings(emission: Any) -> dict[str, Any]:
    """The run file's keys for the present values of an SED's parameters, or of a plain column. Maps are left out."""
    if not isinstance(emission, sed.SED):
        return {"sed": [float(value) for value in emission]}
    if isinstance(emission, sed.CO):
        return {"ratios": [list(pair) for pair in emission.ratios.items()]}
    return {name: found.value for name, found in emission.parameters.items() if isinstance(found.value, float)}
