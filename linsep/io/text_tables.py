"""Text tables, read by astropy. What is left to do here is to find where the numbers start, and their heading."""

import csv
import re
from typing import Any

import numpy as np

from ..errors import InputError

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)([ed][-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_COMMENT = re.compile(r"^\s*[%!\\].*|#(?![A-Z/0]+[!?]|N/A).*")  # but a spreadsheet's #REF! is a damaged cell
_NAME_AND_UNIT = re.compile(r"(?:\d+:)?(.*?)\s*(?:[\[(]([^\])]*)[\])])?")  # CLASS numbers its names, as in 2:TT

Column = tuple[str, str, np.ndarray]
"""A name, a unit and the values."""


def read_text_table(text: str) -> tuple[list[Column], str]:
    """The numeric columns, and whatever the file says above them."""
    lines = text.replace("−", "-").splitlines()
    rows = {number: row for number, line in enumerate(lines, 1) if (row := _COMMENT.sub("", line)).strip(" \t,;")}
    last = next(reversed(rows.values()), "")
    start = next((number for number, row in rows.items() if _starts_numbers(row, last)), None)
    if start is None:
        raise InputError("it holds no rows of numbers.")
    above = lines[: start - 1]
    if text.startswith("# %ECSV"):
        columns = _declared_columns(_read(lines, format="ecsv"))
    elif above and above[-1].startswith("|"):
        columns = _declared_columns(_read(lines, format="ipac"))
    else:
        columns = _plain_columns({number: row for number, row in rows.items() if number >= start}, above)
    return columns, "\n".join(above)


def _read(lines: list[str], **options: Any) -> Any:
    from astropy.io import ascii

    try:
        return ascii.read(lines, guess=False, fast_reader=False, **options)  # the fast reader takes 0,99 for 99
    except (ValueError, KeyError, IndexError, TypeError) as error:
        raise InputError(f"it is not a table that astropy can read: {str(error).splitlines()[0]}") from None


def _declared_columns(table: Any) -> list[Column]:
    numeric = [column for column in table.itercols() if column.dtype.kind in "fiu" and column.ndim == 1]
    return [(column.name, str(column.unit or ""), np.ma.filled(column.astype(float), np.nan)) for column in numeric]


def _starts_numbers(row: str, last_row: str) -> bool:
    """A title may start with a number, as in "143 GHz beam". A damaged first row must not pass for one."""
    words, last_words = (re.findall(r'[^\s,;|"]+', text) for text in (row, last_row))
    if not words:
        return False
    if _NUMBER.fullmatch(words[0]):
        return sum(not _NUMBER.fullmatch(word) for word in words) < 2 or len(words) == len(last_words)
    rest = words[1 - len(last_words) :] if len(words) >= len(last_words) > 1 else []
    is_label = re.search(r"[:=]", row)  # as in "FWHM = 7.22"
    return bool(rest) and not is_label and all(_NUMBER.fullmatch(word) and "." in word for word in rest)


def _plain_columns(rows: dict[int, str], above: list[str]) -> list[Column]:
    """`rows` are by line number. Columns of flags or remarks are left out, and so is the index that pandas writes."""
    start, first = next(iter(rows.items()))
    delimiter = _delimiter(first)
    cells = _split([row.replace("\t", " ").rstrip(" ,;|") for row in rows.values()], delimiter)
    count = len(cells[0])
    for number, found in zip(rows, cells, strict=False):
        if len(found) != count:
            raise InputError(
                f"line {number} has {len(found)} values, but line {start} has {count}. "
                "Fill in every cell, write numbers without commas, and start notes with #."
            )
    if len(cells) != len(rows):
        raise InputError("a quotation mark is not closed.")
    heading = _heading(above, count)
    if delimiter == "," and heading is None and not any("." in row for row in rows.values()):
        raise InputError(
            f"line {start}: the comma in {first[:40]!r} may be a decimal one. Write decimals with a point."
        )
    columns = []
    for position, column in enumerate(zip(*cells, strict=True)):
        name, unit = heading[position] if heading else ("", "")
        is_index = heading is not None and position == 0 and name in ("", "Unnamed: 0")
        if not is_index and any(map(_NUMBER.match, column)):
            columns.append((name, unit, np.array(list(map(_number, column, rows)))))
    return columns


def _delimiter(row: str) -> str:
    """Commas separate columns unless two numbers have only blanks between them."""
    has_commas = "," in row and not re.search(r"[\d.]\s+[-+.\d]", row)
    return next((mark for mark in ";|" if mark in row), "," if has_commas else " ")


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    from astropy.io import ascii

    splitter = ascii.DefaultSplitter()
    splitter.delimiter = delimiter
    try:
        return list(splitter(lines))
    except csv.Error as error:
        raise InputError(f"it is not a table: {error}.") from None


def _number(cell: str, line: int) -> float:
    if not _NUMBER.fullmatch(cell):
        remedy = " Write decimals with a point, and no thousands separator." if "," in cell else " Start notes with #."
        raise InputError(f"line {line}: {cell.lstrip('#')[:40]!r} is not a number.{remedy}")
    return float(cell.lower().replace("d", "e"))


def _heading(above: list[str], count: int) -> list[tuple[str, str]] | None:
    """Names and units from the nearest line with an entry for each column, as in "# frequency [GHz] transmission"."""
    for line in reversed(above):
        text = re.sub(r'^\s*[#%!\\|]+\s*|"', "", line).rstrip(",;| \t")
        for cells in (re.split(r"[,;|\t]", text), re.findall(r"[^\s\[(]+(?:\s*[\[(][^\])]*[\])]\S*)?", text)):
            if len(cells) == count and any(character.isalpha() for character in text):
                matches = [_NAME_AND_UNIT.fullmatch(cell.strip()) for cell in cells]
                return [(match[1] or match[0], match[2] or "") for match in matches if match]
    return None
