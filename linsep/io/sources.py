"""Where one of a band's maps is kept: its data, its noise, a mask or a template."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from ..errors import InputError
from ..model.band_checks import Placement, checked_coordinates
from .files import FilePath
from .header import Columns, MapInfo, describe
from .maps import is_iau, read_map


@dataclass(frozen=True)
class Source:
    """Columns of a FITS file. `ordering` and the fields after it, if given, replace what its header says."""

    file: FilePath
    column: Columns | None = None
    hdu: int | str | None = None
    ordering: str | None = None
    unit: str | None = None
    coordinates: str | None = None
    convention: str | None = None
    ignore_wcs: bool = False

    @cached_property
    def info(self) -> MapInfo:
        return describe(self.file, self.hdu)

    @property
    def frame(self) -> str | None:
        """The coordinate system as "G", "E" or "C", if it is known."""
        return self.info.coordinates if self.coordinates is None else checked_coordinates(self.coordinates)

    def read(self, stokes: str | None = None) -> np.ndarray:
        return read_map(
            self.file, self.column, stokes=stokes, hdu=self.hdu, ordering=self.ordering, convention=self.convention
        )

    def read_stokes(self, stokes: str, as_noise: bool = False) -> np.ndarray:
        """A row per Stokes parameter, also from HEALPix's cut-sky layout, which has an extension for each."""
        if stokes == "I" or not self.is_cut_sky:
            return self.read(None if as_noise else stokes)
        rows = np.stack([replace(self, hdu=self.info.hdu + "IQU".index(s)).read() for s in stokes])
        if not as_noise and is_iau(self.convention or self.info.convention):
            rows[-1] *= -1
        return rows

    @property
    def is_cut_sky(self) -> bool:
        return self.info.partial and self.info.has("SIGNAL") and self.info.has("SERROR")

    @property
    def placement(self) -> Placement | None:
        return None if self.ignore_wcs else self.info.placement

    def companion(self, given: Any) -> Self | None:
        """The source that an option of this band refers to, or None if the option is a number or an array.

        Text names a column of this file if there is one so named, and otherwise another file.
        """
        if isinstance(given, str) and self.info.has(given):
            given = {"hdu": given} if self.info.has_extension(given) else {"column": given}
        elif isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given):
            given = {"column": given}
        elif isinstance(given, str | PathLike):
            given = {"file": given}
        if not isinstance(given, Mapping):
            return None
        check_keys(given, type(self))
        return type(self)(**given) if "file" in given else replace(replace(self, column=None, unit=None), **given)


def check_keys(options: Mapping[str, Any], reader: Callable[..., Any]) -> None:
    """Refuse a table of options with a key that `reader` does not take."""
    known = ["file", *list(inspect.signature(reader).parameters)[1:]]
    for key in options:
        if key not in known:
            raise InputError(f"{key!r} is not one of the keys {', '.join(known)}.")
