"""Where one of a band's maps is kept: its data, its noise, a mask or a template."""

import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from ..errors import InputError
from .files import FilePath
from .header import Columns, MapInfo, coordinate_system, describe
from .maps import is_iau, read_map

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Columns of a FITS file. The last four fields, if given, replace what its header says."""

    file: FilePath
    column: Columns | None = None
    hdu: int | str | None = None
    ordering: str | None = None
    unit: str | None = None
    coordinates: str | None = None
    convention: str | None = None

    @cached_property
    def info(self) -> MapInfo:
        return describe(self.file, self.hdu)

    @property
    def frame(self) -> str | None:
        """The coordinate system as "G", "E" or "C", if it is known."""
        if self.coordinates is None:
            return self.info.coordinates
        if (frame := coordinate_system(self.coordinates)) is None:
            raise InputError(f'`coordinates` must be "G", "E" or "C", not {self.coordinates!r}.')
        return frame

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

    def warn_if_displaced(self, other: "Source") -> None:
        """Images are matched pixel for pixel, which is wrong if their headers put them in different places."""
        here, there, pixel_size = self.info.corners, other.info.corners, self.info.pixel_size
        if here is None or there is None or pixel_size is None:
            return
        offset = 60 * np.degrees(np.linalg.norm(here - there, axis=0).max()) / pixel_size
        if offset > 0.5:
            advice = "but is used pixel for pixel. Reproject them onto one grid"
            logger.warning("by its WCS, %s lies up to %.3g pixels from %s, %s", other.file, offset, self.file, advice)

    def companion(self, given: Any) -> Self | None:
        """The source that an option of this band refers to, or None if the option is a number or an array.

        Text names a column of this file if there is one so named, and otherwise another file.
        """
        if isinstance(given, str) and self.info.has(given):
            given = {"hdu": given} if self.info.nside is None else {"column": given}
        elif isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given):
            given = {"column": given}
        elif isinstance(given, str | PathLike):
            given = {"file": given}
        if not isinstance(given, Mapping):
            return None
        check_keys(given, type(self))
        other = type(self)(**given) if "file" in given else replace(replace(self, column=None, unit=None), **given)
        if other.frame and self.frame and other.frame != self.frame:
            raise InputError(
                f"the map is in {self.frame} coordinates but {other.file} is in {other.frame}. "
                "Rotate one, or set `coordinates` if a header is wrong."
            )
        self.warn_if_displaced(other)
        return other


def check_keys(options: Mapping[str, Any], reader: Callable[..., Any]) -> None:
    """Refuse a table of options with a key that `reader` does not take."""
    known = ["file", *list(inspect.signature(reader).parameters)[1:]]
    for key in options:
        if key not in known:
            raise InputError(f"{key!r} is not one of the keys {', '.join(known)}.")
