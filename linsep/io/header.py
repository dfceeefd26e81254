"""What a FITS header says about the map under it. No pixel is read here."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band_checks import Placement, coordinate_system
from ..operators.car_layout import CarLayout
from ..operators.healpix import LARGEST_NSIDE
from .files import FilePath, find_hdu, list_hdus, open_fits
from .wcs import image_geometry

Columns = str | int | Sequence[str | int]

_STOKES_COLUMNS = {
    "I": ("I_STOKES", "TEMPERATURE", "T", "I", "SIGNAL", "INTENSITY", "BESTFIT"),
    "Q": ("Q_STOKES", "Q_POLARISATION", "Q_POLARIZATION", "Q"),
    "U": ("U_STOKES", "U_POLARISATION", "U_POLARIZATION", "U"),
}
_NOISE_COLUMNS = (("variance", "II_COV"), ("variance", "QQ_COV"), ("rms", "SERROR"), ("hits", "N_OBS"))
_PLANES = {
    (2,): ("Q", "U"),
    (3,): ("I", "Q", "U"),
    (6,): ("II", "IQ", "IU", "QQ", "QU", "UU"),
    (2, 2): ("QQ", "QU", "UQ", "UU"),
    (3, 3): ("II", "IQ", "IU", "QI", "QQ", "QU", "UI", "UQ", "UU"),
}
_ARCMIN_PER = {"deg": 60.0, "arcmin": 1.0, "arcsec": 1 / 60, "rad": 10800 / math.pi}


@dataclass(frozen=True, eq=False)
class MapInfo:
    """A HEALPix table, an image or a cube. Whatever its header leaves out is None.

    Attributes:
        hdu: The number of the extension.
        extensions: The names of the file's other images, which may hold a patch's noise or mask.
        columns: The names of the maps, without a partial sky's pixel index. A cube's planes are named by their count.
        units: One per column, as written.
        nside: None for an image.
        shape: That of one whole map.
        pixel_size: The side of an image's pixel in arcmin, if it is square.
        placement: Where an image lies on the sky.
        distortion: The rms fractional error of lengths if an image is taken as flat.
        layout: That of a CAR image that can be solved on the sphere. For any other, `layout_fault` says why not.
        fwhm: The Gaussian beam in arcmin, from FWHM or BMAJ. It is NaN if the card is there but not understood.
        pixel_window: The PIXWIN card that linsep writes.
        coordinates: "G", "E" or "C".
        convention: The sign convention of U.
        frequency: The FREQ keyword, in GHz.
        partial: Whether the table lists its pixels by index.
    """

    hdu: int
    extensions: tuple[str, ...]
    columns: tuple[str, ...]
    units: tuple[str, ...]
    nside: int | None
    shape: tuple[int, ...]
    ordering: str | None
    coordinates: str | None
    convention: str | None
    frequency: float | None
    telescope: str | None
    partial: bool
    fwhm: float | None
    pixel_window: bool | None
    pixel_size: float | None = None
    placement: Placement | None = None
    distortion: float = 0.0
    layout: CarLayout | None = None
    layout_fault: str = "its header has no celestial WCS"

    @property
    def stokes(self) -> str:
        """Which of I, Q and U can be found by name. A lone column of any other name counts as I."""
        return "".join(s for s in "IQU" if self._stokes_index(s) is not None)

    @property
    def unit(self) -> str:
        """The unit of the first Stokes parameter, or else of the first column, as written."""
        return self.units[self.select(None, self.stokes[0])[0] if self.stokes else 0]

    @property
    def noise(self) -> tuple[str, str] | None:
        """The kind of noise and the name of its column, if the table has one of a known name."""
        return next(((kind, name) for kind, name in _NOISE_COLUMNS if self._index([name]) is not None), None)

    def has(self, name: str) -> bool:
        """Whether `name` is that of a column, or of another image in the file."""
        return self._index([name]) is not None or self.has_extension(name)

    def has_extension(self, name: str) -> bool:
        return _plain(name) in map(_plain, self.extensions)

    def select(self, column: Columns | None, stokes: str = "I") -> list[int]:
        """The positions in `columns` of those chosen by name or number, or else of the Stokes parameters."""
        listing = f"Its columns are {', '.join(self.columns)}"
        if column is None:
            found = [self._stokes_index(s) for s in stokes]
            if None in found:
                missing = stokes[found.index(None)]
                raise InputError(f"no column is named as Stokes {missing}. {listing}: choose with `column`.")
        else:
            chosen = [column] if isinstance(column, str | int | np.integer) else list(column)
            found = [self._position(one) for one in chosen]
            if not found or None in found:
                raise InputError(f"there is no column {chosen[found.index(None)] if found else chosen!r}. {listing}.")
        return [index for index in found if index is not None]

    def _position(self, column: str | int) -> int | None:
        if isinstance(column, str):
            return self._index([column])
        return column if 0 <= column < len(self.columns) else None

    def _stokes_index(self, parameter: str) -> int | None:
        index = self._index(_STOKES_COLUMNS[parameter])
        if index is None and parameter == "I" and len(self.columns) == 1:
            return 0 if self._index(_STOKES_COLUMNS["Q"] + _STOKES_COLUMNS["U"]) is None else None
        return index

    def _index(self, names: Iterable[str]) -> int | None:
        plain = [_plain(column) for column in self.columns]
        return next((plain.index(_plain(name)) for name in names if _plain(name) in plain), None)


def describe(path: FilePath, hdu: int | str | None = None) -> MapInfo:
    """Describe the map in extension `hdu`, by default the first that holds data."""
    with open_fits(path) as hdus:
        chosen = next((one for one in hdus if one.header.get("NAXIS")), None) if hdu is None else find_hdu(hdus, hdu)
        if chosen is None or not chosen.header.get("NAXIS"):
            raise InputError(f"it holds no map, or is truncated. Its extensions are {list_hdus(hdus)}.")
        header = {key.upper(): value for one in (hdus[0], chosen) for key, value in one.header.items()}
        frame = _text(header, "COORDSYS") or _text(header, "SKYCOORD") or str(header.get("CTYPE1", "")).split("-")[0]
        return MapInfo(
            hdu=hdus.index(chosen),
            ordering=_text(header, "ORDERING"),
            coordinates=coordinate_system(frame),
            convention=_text(header, "POLCCONV") or _text(header, "POL_CONV") or _cube_convention(header),
            frequency=_frequency(chosen.header if "FREQ" in chosen.header else hdus[0].header),
            fwhm=_fwhm(chosen.header if {"FWHM", "BMAJ"} & set(chosen.header) else hdus[0].header),
            pixel_window=header["PIXWIN"] if isinstance(header.get("PIXWIN"), bool) else None,
            telescope=_text(header, "TELESCOP"),
            **(_image_layout(chosen, hdus) if chosen.is_image else _table_layout(chosen, header)),
        )


def _table_layout(table: Any, header: dict[str, Any]) -> dict[str, Any]:
    columns = list(table.columns)
    partial = _text(header, "INDXSCHM") == "EXPLICIT" or _plain(columns[0].name or "") == "PIXEL"
    length = header["NAXIS2"] * getattr(columns[0].format, "repeat", 1)
    nside = _nside(header.get("NSIDE"), length, partial)
    if len(columns) == partial:
        raise InputError("the table has a pixel index but no map.")
    return {
        "extensions": (),
        "columns": tuple(column.name or str(number) for number, column in enumerate(columns[partial:])),
        "units": tuple(column.unit or str(header.get("BUNIT", "")) for column in columns[partial:]),
        "nside": nside,
        "shape": (12 * nside**2,),
        "partial": partial,
    }


def _nside(stated: Any, length: int, partial: bool) -> int:
    if stated is None:
        stated = math.isqrt(length // 12)
        if partial or 12 * stated**2 != length or not length:
            raise InputError(f"it is not a HEALPix map: it has no NSIDE, and {length} values in a column.")
    if not re.fullmatch(r"[1-9]\d*(\.0*)?", str(stated).strip()):
        raise InputError(f"NSIDE is {stated!r}, which is not a positive whole number.")
    nside = int(float(stated))
    if nside > LARGEST_NSIDE:
        raise InputError(f"NSIDE is {nside}, above linsep's limit of {LARGEST_NSIDE}. Degrade the map first.")
    if not partial and length != 12 * nside**2:
        raise InputError(
            f"NSIDE {nside} needs {12 * nside**2} pixels, but the table holds {length} and has no pixel index. "
            "The file is truncated or its header is wrong."
        )
    return nside


def _image_layout(image: Any, hdus: Any) -> dict[str, Any]:
    shape = image.shape
    planes = tuple(length for length in shape[:-2] if length != 1)
    if len(shape) < 2 or (planes and planes not in _PLANES):
        raise InputError(f"an image of shape {shape} is no map. Save one 2-D image, an I/Q/U cube or a HEALPix table.")
    columns = _PLANES[planes] if planes else (image.name or "IMAGE",)
    if math.prod(shape[-2:]) > 12 * LARGEST_NSIDE**2:
        raise InputError(f"an image of shape {shape} is above linsep's limit of {12 * LARGEST_NSIDE**2} pixels.")
    return {
        "extensions": tuple(other.name for other in hdus if other.is_image and other.name and other is not image),
        "columns": columns,
        "units": (str(image.header.get("BUNIT", "")),) * len(columns),
        "nside": None,
        "shape": shape[-2:],
        "partial": False,
        **image_geometry(image.header, shape),
    }


def _cube_convention(header: dict[str, Any]) -> str | None:
    """The FITS standard's own STOKES axis follows the IAU."""
    return "IAU" if "STOKES" in (_text(header, "CTYPE3"), _text(header, "CTYPE4")) else None


def _frequency(header: Any) -> float | None:
    """FREQ has no standard unit. A bare number counts only within the range where it can hardly be MHz or Hz."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*(GHz)?", str(header.get("FREQ")).strip(), re.IGNORECASE)
    if match is None or (not match[2] and re.search(r"(?i)(?<!G)Hz", header.comments["FREQ"])):
        return None
    return float(match[1]) if 0 < float(match[1]) < (math.inf if match[2] else 1000) else None


def _fwhm(header: Any) -> float | None:
    """FWHM has no standard unit, so its value or its comment must name one. BMAJ and BMIN are in degrees."""
    if isinstance(major := header.get("BMAJ"), int | float) and "FWHM" not in header:
        minor = header.get("BMIN", major)
        return 60 * major if isinstance(minor, int | float) and math.isclose(major, minor, rel_tol=0.02) else math.nan
    if header.get("FWHM") in (None, ""):
        return None
    number = re.match(r"\d*\.?\d+(e[-+]?\d+)?", str(header["FWHM"]).strip(), re.IGNORECASE)
    if number and float(number[0]) == 0:
        return 0.0
    said = f"{header['FWHM']} {header.comments['FWHM']}".lower().replace("arc ", "arc").replace("arc-", "arc")
    units = [factor for unit, factor in _ARCMIN_PER.items() if re.search(rf"(?<![a-z]){unit}", said)]
    return float(number[0]) * units[0] if number and len(units) == 1 else math.nan


def _text(header: dict[str, Any], keyword: str) -> str | None:
    return str(header.get(keyword) or "").strip().upper() or None


def _plain(name: str) -> str:
    return re.sub(r"[-_\s]", "", name).upper()
