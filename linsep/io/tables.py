"""Columns of numbers from a text file or a FITS extension: beams, bandpasses and spectra all come this way."""

import re
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .files import FilePath, find_hdu, is_fits, list_hdus, naming, open_fits, read_bytes
from .text_tables import Column, read_text_table

MAX_BYTES = 50_000_000

_MULTIPOLE = ("l", "ell", "el", "ℓ", "multipole")
_UNCERTAINTY = re.compile(r"err|sigma|unc|std|flag")


@dataclass(frozen=True)
class Table:
    """Rows of `values` are the file's columns. Names and units are empty where the file gives none.

    `remarks` is the text above the numbers.
    """

    values: np.ndarray
    names: list[str]
    units: list[str]
    is_fits: bool
    remarks: str = ""

    @classmethod
    def of(cls, columns: list[Column], *, is_fits: bool, remarks: str = "") -> "Table":
        if len({values.size for _, _, values in columns}) != 1:
            raise InputError("it has no numeric columns, or they differ in length.")
        names, units, values = zip(*columns, strict=True)
        return cls(np.array(values), list(names), list(units), is_fits, remarks)

    @property
    def keys(self) -> list[str]:
        return [plain(name) for name in self.names]

    def find(self, *names: str) -> int | None:
        """The first of `names`, in their order, that a column has."""
        return next((self.keys.index(plain(name)) for name in names if plain(name) in self.keys), None)

    def position(self, column: str | int) -> int:
        """A column that the user chose, by name or by number from 0."""
        found = self.find(column) if isinstance(column, str) else column
        if found is None or not 0 <= found < len(self.values):
            raise InputError(f"there is no column {column!r}. It has {self.listing}.")
        return found

    def others(self, axis: int | None) -> list[int]:
        """The columns that may hold values: all but `axis` and those that are named as uncertainties or flags."""
        return [number for number, key in enumerate(self.keys) if number != axis and not _UNCERTAINTY.search(key)]

    def only(self, candidates: list[int], what: str) -> int:
        """The one column that may hold `what`. Among several, it is for the user to choose."""
        if not candidates:
            raise InputError(f"it has no column for {what}, only {self.listing}.")
        if len(candidates) > 1:
            raise InputError(
                f"several columns could be {what}. Choose with `column`, by name or by number from 0; "
                f"it has {self.listing}."
            )
        return candidates[0]

    @property
    def listing(self) -> str:
        return f"the columns {', '.join(self.names)}" if any(self.names) else f"{len(self.values)} unnamed columns"

    @property
    def multipole_column(self) -> int | None:
        """The column named l or else a first column of rising whole numbers."""
        found = self.find(*_MULTIPOLE)
        first = self.values[0]
        if found is None and len(self.values) > 1 and np.all(first == np.round(first)) and np.ptp(first) > 1:
            return 0
        return found

    def by_multipole(self, positions: list[int], first: int | None) -> tuple[int, np.ndarray]:
        """The first multipole, and the chosen columns at it and at every later one.

        `first` is for a table without a column of multipoles. FITS tables without one start at 0, as HEALPix's do.
        """
        values, column = self.values[positions], self.multipole_column
        if column is not None:
            order = np.argsort(self.values[column], kind="stable")
            ell, values = self.values[column, order], values[:, order]
            wrong = np.flatnonzero(ell != np.round(ell[0]) + np.arange(ell.size))
            if wrong.size:
                where = f"l = {ell[wrong[0]]:g}" + (f" follows l = {ell[wrong[0] - 1]:g}" if wrong[0] else " is first")
                raise InputError(f"it needs one row for every multipole, but {where}. Interpolate a binned table.")
            if first not in (None, ell[0]):
                raise InputError(f"`first_multipole` is {first}, but the file's own column starts at {ell[0]:g}.")
            first = int(ell[0])
        elif first is None:
            if not self.is_fits:
                raise InputError("it has no column of multipoles. Set `first_multipole` to the l of its first row.")
            first = 0
        if first not in (0, 1, 2):
            raise InputError(f"it starts at l = {first}, and must start at 0, 1 or 2.")
        return first, values


def plain(name: str) -> str:
    """A name without case or punctuation: "D_l" and "Dl" are the same, but "-dDl" keeps its sign."""
    return re.sub(r"[_\s{}$\\^*]", "", name).replace("²", "2").lower()


def read_table(path: FilePath, hdu: int | str | None = None) -> Table:
    with naming(path):
        if is_fits(path):
            return _read_fits(path, hdu)
        content = read_bytes(path, MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"a text table may hold at most {MAX_BYTES // 10**6} MB.")
        if b"\0" in content:
            raise InputError("it is neither FITS nor plain text. Save a text table as UTF-8.")
        columns, remarks = read_text_table(content.decode("utf-8-sig", errors="replace"))
        return Table.of(columns, is_fits=False, remarks=remarks)


def _read_fits(path: FilePath, hdu: int | str | None) -> Table:
    with open_fits(path) as hdus:
        filled = [one for one in hdus if one.header.get("NAXIS")] if hdu is None else [find_hdu(hdus, hdu)]
        if len(filled) != 1 or not filled[0].size:
            raise InputError(f"choose an extension that holds a table with `hdu`, out of {list_hdus(hdus)}.")
        (chosen,) = filled
        if chosen.size > MAX_BYTES or ("NSIDE" in chosen.header and "ORDERING" in chosen.header):
            raise InputError(f"it holds a map or more than {MAX_BYTES // 10**6} MB, not a short table.")
        shared_unit = str(chosen.header.get("BUNIT", ""))
        if chosen.is_image:
            values = np.atleast_2d(np.array(chosen.data, float).squeeze())
            if values.ndim > 2:
                raise InputError(f"an image of shape {values.shape} is not a table.")
            rows = values.T if len(values) > values.shape[1] else values
            return Table.of([("", shared_unit, row) for row in rows], is_fits=True)
        fields = [(column, chosen.data.field(number)) for number, column in enumerate(chosen.columns)]
        columns = [
            (column.name or "", column.unit or shared_unit, np.array(field, float).ravel())
            for column, field in fields
            if field.dtype.kind in "fiu"
        ]
        return Table.of(columns, is_fits=True)
