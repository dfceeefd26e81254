"""Angular power spectra in tables."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..model.radiation import T_CMB
from ..model.units import Unit, amplitude_per_unit, is_stated, parse_unit, unsquared
from .files import FilePath, naming
from .tables import Table, plain, read_table

_HEALPIX_NAMES = {"TT": ["TEMPERATURE"], "EE": ["GRADIENT"], "BB": ["CURL"], "TE": ["TG", "G-T", "GT"]}
_PREFIXES = {"dl": ("dl", "dell"), "cl": ("cl", "cell")}
_SQUARED_UNIT = re.compile(
    r"(?<![A-Za-zµμ])((?:n|u|µ|μ|mu ?|micro ?|m)?K(?:_?(?:CMB|RJ))?)[\])]?(?:(?:\^|\*\*)\{?2|2|²)(?!\d)(_?(?:CMB|RJ))?"
)
_CLASS_QUANTITY = "[l(l+1)/2pi] C_l"


def read_spectrum(
    path: FilePath,
    *,
    polarized: bool = False,
    quantity: str | None = None,
    column: str | int | Sequence[str | int] | None = None,
    first_multipole: int | None = None,
    unit: str | None = None,
    hdu: int | str | None = None,
    pivot: float | None = None,
) -> np.ndarray:
    """C_l in µK² from l = 0. Multipoles below the table's first are zero, which fixes those modes at zero.

    Args:
        polarized: Return the rows TT, EE, BB and TE, whatever their order in the file.
        quantity: "Cl", or "Dl" for l(l+1)C_l/2π. It is needed unless the table's layout or names settle it.
        column: A name or a number from 0, or four of them for TT, EE, BB and TE.
        first_multipole: The l of the first row of a table that has no column for it.
        unit: Such as "K^2". The default is the table's own, or else µK².
        pivot: A foreground's pivot in GHz, at which a table in K_CMB or MJy/sr is converted to µK_RJ².
    """
    table = read_table(path, hdu)
    with naming(path):
        positions = _positions(table, column, polarized)
        start = table.values[positions[0], :3]
        if first_multipole is None and table.multipole_column is None and list(start != 0) == [False, False, True]:
            first_multipole = 0  # no monopole and no dipole
        first, values = table.by_multipole(positions, first_multipole)
        if np.isnan(values).any():
            raise InputError(f"the spectrum is not a number at l = {first + np.argmax(np.isnan(values).any(axis=0))}.")
        spectra = np.pad(values, ((0, 0), (first, 0)))
        if quantity is None:
            quantity = _stated_quantity(table, positions[0])
        if plain(quantity) not in _PREFIXES:
            raise InputError(f'`quantity` must be "Cl" or "Dl", not {quantity!r}.')
        if plain(quantity) == "dl":
            ell = np.arange(1, spectra.shape[1])
            spectra[:, 0] = 0
            spectra[:, 1:] *= 2 * np.pi / (ell * (ell + 1))
        stated = [_stated_unit(table, position, unit) for position in positions]
        for row, found in zip(spectra, stated, strict=True):
            row *= _amplitude_per_unit(found or stated[0], pivot) ** 2
    return spectra[0] if len(spectra) == 1 else spectra


def write_spectrum(path: FilePath, cl: np.ndarray) -> None:
    """Write C_l from l = 0, as one row or the rows TT, EE, BB and TE, under headings that say what it is."""
    rows = np.atleast_2d(cl)
    heading = " ".join(["l", *(f"Cl_{pair}" for pair in list(_HEALPIX_NAMES)[: len(rows)])])
    np.savetxt(path, np.vstack([np.arange(rows.shape[1]), rows]).T, "%.12g", header=heading)


def _positions(table: Table, column: str | int | Sequence[str | int] | None, polarized: bool) -> list[int]:
    if column is not None:
        chosen = [column] if isinstance(column, str | int) else list(column)
        if len(chosen) != 4 and (polarized or len(chosen) != 1):
            raise InputError(f"`column` must be one column or, if polarised, four for TT, EE, BB, TE; not {column}.")
        return [table.position(one) for one in chosen]
    found = [_named(table, pair) for pair in _HEALPIX_NAMES]
    if polarized:
        if None in found:
            raise InputError(
                f"TT, EE, BB and TE come in several orders, and it has {table.listing}. List those four with `column`."
            )
        return [position for position in found if position is not None]
    if found[0] is not None:
        return [found[0]]
    others = table.others(table.multipole_column)
    if len(others) > 1 and any(position is not None for position in found):
        raise InputError(f"no column is named TT. Choose one with `column`; it has {table.listing}.")
    if (named := table.find(*_PREFIXES["dl"], *_PREFIXES["cl"])) is not None:
        return [named]
    sizes = np.abs(table.values[others[:4]]).sum(axis=1)
    if not any(table.names) and len(sizes) == 4 and sizes[0] > 10 * sizes[1:].max():
        return others[:1]  # a CMB table with no heading: TT comes first, and dwarfs the three that follow
    return [table.only(others, "the spectrum")]


def _stated_unit(table: Table, position: int, given: str | None) -> Unit | None:
    """The unit whose square a column is in: the user's, the column's own, or the one in the text above the table."""
    written = str(given or table.units[position])
    if is_stated(written):
        return parse_unit(unsquared(written), bare="K_RJ")
    if "dimensionless" in table.remarks.lower():  # as CLASS writes, meaning (ΔT/T)²
        return Unit("K_CMB", T_CMB)
    mentioned = {parse_unit("".join(parts), bare="K_RJ") for parts in _SQUARED_UNIT.findall(table.remarks)}
    if len(mentioned) > 1:
        raise InputError('the text above the table mentions several units. Set `unit`, such as "uK^2" or "K^2".')
    return mentioned.pop() if mentioned else None


def _amplitude_per_unit(unit: Unit | None, pivot: float | None) -> float:
    if unit is None:
        return 1.0
    if pivot is not None:
        return amplitude_per_unit(unit, pivot)
    if unit.kind == "MJy/sr":
        raise InputError("it is in units of intensity, but a spectrum is in the square of µK_CMB or µK_RJ.")
    return 1e6 * unit.scale


def _named(table: Table, pair: str) -> int | None:
    prefixed = [prefix + pair for prefixes in _PREFIXES.values() for prefix in prefixes]
    return table.find(pair, *_HEALPIX_NAMES[pair], *prefixed)


def _stated_quantity(table: Table, position: int) -> str:
    key = table.keys[position]
    for quantity, prefixes in _PREFIXES.items():
        if key.removesuffix(key[-2:] if key[-2:].upper() in _HEALPIX_NAMES else "") in prefixes:
            return quantity
    if _CLASS_QUANTITY in table.remarks:
        return "dl"
    if table.is_fits and table.multipole_column is None and table.find("TEMPERATURE") is not None:
        return "cl"
    # CAMB and Planck write D_l under these headings, but people also copy them onto C_l. The CMB's D_l is level
    # over the first multipoles, where its C_l falls steeply, so the heading counts only if the numbers agree.
    if table.multipole_column is not None and {"tt", "ee", "te"} <= set(table.keys):
        tt = table.by_multipole([table.position("TT")], None)[1][0, 2:30]
        if tt.size > 3 and tt[-1] > 0.6 * tt[0]:
            return "dl"
    raise InputError('it does not say whether it holds C_l or D_l = l(l+1)C_l/2π. Set `quantity` to "Cl" or "Dl".')
