"""Columns of numbers from a text file or a FITS extension: beams, bandpasses and spectra all come this way."""

import re
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .files import FilePath, find_hdu, is_fits, list_hdus, naming, open_fits, read_bytes

MAX_BYTES = 50_000_000

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([ed][-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_LABEL = re.compile(r"[:=]")  # as in "FWHM = 7.22"
_SPREADSHEET_ERROR = re.compile(r"#(?=(VALUE|REF|NUM|DIV/0)!|N/A|NAME\?)")  # not the start of a comment
_COMMENT = "#%!\\"
_MULTIPOLE = ("l", "ell", "el", "ℓ", "multipole")


@dataclass(frozen=True)
class Table:
    """Rows of `values` are the file's columns. Names and units are empty where the file gives none."""

    values: np.ndarray
    names: list[str]
    units: list[str]
    is_fits: bool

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
    return re.sub(r"[_\s{}$\\^]", "", name).lower()


def read_table(path: FilePath, hdu: int | str | None = None) -> Table:
    with naming(path):
        if is_fits(path):
            return _read_fits(path, hdu)
        content = read_bytes(path, MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"a text table may hold at most {MAX_BYTES // 10**6} MB.")
        if b"\0" in content:
            raise InputError("it is neither FITS nor plain text. Save a text table as UTF-8.")
        text = content.decode("utf-8-sig", errors="replace").replace("−", "-")
        return _read_text(_SPREADSHEET_ERROR.sub("", text).splitlines())


def _read_fits(path: FilePath, hdu: int | str | None) -> Table:
    with open_fits(path) as hdus:
        filled = [one for one in hdus if one.header.get("NAXIS")] if hdu is None else [find_hdu(hdus, hdu)]
        if len(filled) != 1 or not filled[0].size:
            raise InputError(f"choose an extension that holds a table with `hdu`, out of {list_hdus(hdus)}.")
        (chosen,) = filled
        if chosen.size > MAX_BYTES or ("NSIDE" in chosen.header and "ORDERING" in chosen.header):
            raise InputError(f"it holds a map or more than {MAX_BYTES // 10**6} MB, not a short table.")
        if chosen.is_image:
            values = np.atleast_2d(np.array(chosen.data, float).squeeze())
            if values.ndim > 2:
                raise InputError(f"an image of shape {values.shape} is not a table.")
            values = values.T if len(values) > values.shape[1] else values
            return Table(values, [""] * len(values), [chosen.header.get("BUNIT", "")] * len(values), True)
        fields = [(column, chosen.data.field(number)) for number, column in enumerate(chosen.columns)]
        numeric = [(column, np.array(field, float).ravel()) for column, field in fields if field.dtype.kind in "fiu"]
        if len({field.size for _, field in numeric}) != 1:
            raise InputError("it has no numeric columns, or they differ in length.")
        names, units = [column.name or "" for column, _ in numeric], [column.unit or "" for column, _ in numeric]
        return Table(np.array([field for _, field in numeric]), names, units, True)


def _read_text(lines: list[str]) -> Table:
    """Rows of numbers under any titles and comments. The nearest line above with a word per column names them."""
    filled = [(n, text) for n, line in enumerate(lines, 1) if (text := line.partition("#")[0].strip(" \t,;"))]
    filled = [(number, text) for number, text in filled if text[0] not in _COMMENT]
    start = next((number for number, text in filled if _is_first_row(text, filled[-1][1])), None)
    if start is None:
        raise InputError("it holds no rows of numbers.")
    separator = next((mark for mark in ";|\t" if mark in lines[start - 1].partition("#")[0].strip()), None)
    rows = [(number, _split(text, separator)) for number, text in filled if number >= start]
    count = len(rows[0][1])
    for number, fields in rows:
        if len(fields) != count:
            raise InputError(
                f"line {number} has {len(fields)} values, but line {start} has {count}. "
                "Fill in every cell, write numbers without commas, and start notes with #."
            )
    # A column of flags or remarks is left out.
    numeric = [i for i in range(count) if any(_NUMBER.match(fields[i]) for _, fields in rows)]
    values = [[_number(fields[i], number) for i in numeric] for number, fields in rows]
    names, units = _heading(lines[: start - 1], count)
    return Table(np.array(values).T, [names[i] for i in numeric], [units[i] for i in numeric], False)


def _is_first_row(line: str, last_row: str) -> bool:
    """A title may start with a number, as in "143 GHz beam". A damaged first row must not pass for one."""
    words, last_words = ([word for word in re.split(r'[\s,;|"]+', text) if word] for text in (line, last_row))
    if not words or not _NUMBER.fullmatch(words[0]):
        rest = words[1 - len(last_words) :] if len(words) >= len(last_words) > 1 else []
        return bool(rest) and all(_NUMBER.fullmatch(word) and "." in word for word in rest) and not _LABEL.search(line)
    return sum(not _NUMBER.fullmatch(word) for word in words) < 2 or len(words) == len(last_words)


def _number(field: str, line: int) -> float:
    if not _NUMBER.fullmatch(field):
        remedy = " Write decimals with a point, and no thousands separator." if "," in field else " Start notes with #."
        raise InputError(f"line {line}: {field[:40]!r} is not a number.{remedy}")
    return float(field.lower().replace("d", "e"))


def _split(line: str, separator: str | None) -> list[str]:
    """Without a `separator`, commas separate unless two numbers have only blanks between them."""
    line = line.replace('"', "").strip().strip(",;|\t ")
    if separator is None and not re.search(r"[\d.]\s+[-+.\d]", line) and "," in line:
        separator = ","
    return [field.strip() for field in line.split(None if separator == "\t" else separator)] if line else []


def _heading(lines: list[str], count: int) -> tuple[list[str], list[str]]:
    """Names and units, from IPAC's rows between bars or from a line such as "# frequency [GHz] transmission"."""
    barred = [[cell.strip() for cell in line.strip()[1:-1].split("|")] for line in lines if line.startswith("|")]
    if barred and len(barred[0]) == count:
        return barred[0], barred[2] if len(barred) > 2 and len(barred[2]) == count else [""] * count
    for line in reversed(lines):
        text = line.strip().lstrip(_COMMENT).replace('"', "").strip(",; \t")
        for cells in (re.split(r"[,;|\t]", text), re.findall(r"[^\s\[(]+(?:\s*[\[(][^\])]*[\])]\S*)?", text)):
            if len(cells) == count and any(character.isalpha() for character in text):
                named = [re.fullmatch(r"(.+?)\s*[\[(]([^\])]*)[\])]|(.*)", cell.strip()) for cell in cells]
                return [m[1] or m[3] for m in named if m], [m[2] or "" for m in named if m]
    return [""] * count, [""] * count
