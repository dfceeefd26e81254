"""The kinds of value in a run file, and the base of its tables."""

import difflib
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from ..errors import InputError


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def form(value: Any) -> str:
    """Which branch of a union a value takes. The brackets keep these tags out of messages."""
    if isinstance(value, list):
        return "<list>"
    is_quoted_number = isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", value)
    return "<other>" if isinstance(value, str | dict | BaseModel) and not is_quoted_number else "<number>"


def spelt(change: Callable[[str], str]) -> BeforeValidator:
    """Accept a choice in any letter case."""
    return BeforeValidator(lambda value: change(value) if isinstance(value, str) else value)


def is_word(entry: Any, word: str) -> bool:
    """Whether a keyword stands in place of a file's name."""
    return isinstance(entry, str) and entry.lower() == word


def one_or_list(value: Any) -> str:
    return "<list>" if isinstance(value, list) else "<one>"


Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0, lt=2**63)]
Count = Annotated[Whole, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
LOWER = spelt(str.lower)
UPPER = spelt(str.upper)
OneNumber = Annotated[Number, Tag("<number>")]
NumberList = Annotated[list[Number], Tag("<list>")]
Label = Annotated[
    Annotated[Text, Tag("<name>")] | Annotated[Whole, Tag("<number>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<number>"),
]
Columns = Annotated[
    Annotated[Label, Tag("<one>")] | Annotated[list[Label], Tag("<list>")],
    Discriminator(one_or_list),
]


class Section(BaseModel):
    """A table of the run file. An unknown key is refused with its nearest match."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    heading: ClassVar[str | None] = None
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key in table:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {cls._advice(key)}")
        for group in cls.exclusive:
            given = [f"`{key}`" for key in group if key in table]
            if len(given) > 1:
                raise ValueError(f"give only one of {' and '.join(given)}")
        return table

    @classmethod
    def _advice(cls, key: str) -> str:
        if key[:1].isdigit():
            return 'A name with a dot in it needs quotes, as in [bands."28.4"].'
        homes = [table.heading for table in _sections(Section) if table.heading and key in table.model_fields]
        if homes:
            return f"It belongs {' or '.join(map(str, homes))}."
        return nearest(key, cls.model_fields) or f"The keys here are {', '.join(cls.model_fields)}."

    def changed(self, options: dict[str, Any]) -> Self:
        """This table with the command line's options, where they are not None, in place of its own."""
        try:
            return self.model_validate(
                self.given() | {key: value for key, value in options.items() if value is not None}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"--{first['loc'][0]} {first['msg'].replace('Input should', 'must')}.") from None

    def given(self, *leave_out: str) -> dict[str, Any]:
        """The keys that the file sets."""
        return {key: value for key, value in self if key in self.model_fields_set and key not in leave_out}


def nearest(word: str, known: Iterable[str]) -> str:
    """A question that offers the closest of the `known` words, or nothing if none is close."""
    by_lower = {entry.lower(): entry for entry in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]!r}?" if close else ""


def _sections(parent: type[Section]) -> list[type[Section]]:
    return [section for child in parent.__subclasses__() for section in (child, *_sections(child))]
