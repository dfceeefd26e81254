"""Where the pixels of a plate carrée (CAR) image lie, as its WCS says."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError

FRAMES = {("RA", "DEC"): "C", ("GLON", "GLAT"): "G", ("ELON", "ELAT"): "E"}
# Headers round their steps. One is taken for a whole fraction of the circle if it is this close, as a share of itself
# and, summed over the circle, in pixels. Grids that agree within the second are the same.
STEP_ROUNDING = 1e-6
PLACE_ROUNDING = 0.02
REPROJECT = "reproject it onto a plain CAR grid, such as one from pixell's `enmap.fullsky_geometry`, or onto HEALPix"


@dataclass(frozen=True)
class CarLayout:
    """Rows of equal latitude and columns of equal longitude, in degrees. Either step may be negative.

    Attributes:
        shape: (rows, columns).
        equator_row: The row, counted from 0, that would lie on the equator. It need not be whole, nor in the image.
        latitude_step: From one row to the next.
        first_longitude: Of column 0.
        circle: The columns that would make 360°, negative if the longitude falls along a row.
        coordinates: "C", "G" or "E".
    """

    shape: tuple[int, int]
    equator_row: float
    latitude_step: float
    first_longitude: float
    circle: int
    coordinates: str

    @classmethod
    def of(cls, wcs: Any, shape: tuple[int, ...]) -> "CarLayout":
        """From an astropy WCS and the `shape` of an image or a cube. An InputError says what to do with other grids."""
        if not hasattr(getattr(wcs, "wcs", None), "crpix"):
            raise InputError(f"`wcs` must be an astropy WCS, such as an enmap's `.wcs`, not {type(wcs).__name__}")
        if len(shape) < 2 or 0 in shape:
            raise InputError(f"an array of shape {shape} is no CAR image, which has rows and columns")
        rows, columns = (int(length) for length in shape[-2:])
        coordinates = _coordinates(wcs)
        longitude_step, latitude_step = _steps(wcs)
        circle = _whole_steps(360, longitude_step)
        if circle is None:
            raise InputError(f"its step of {abs(longitude_step) * 60:.7g}′ does not divide 360°; {REPROJECT}")
        if columns > abs(circle):
            raise InputError(f"its {columns} columns go round more than once; keep the first {abs(circle)}")
        if from_pole_to_pole := _whole_steps(180, latitude_step):
            latitude_step = 180 / from_pole_to_pole
        column, row = (float(place) - 1 for place in wcs.wcs.crpix[:2])
        first_longitude = (float(wcs.wcs.crval[0]) - column * 360 / circle) % 360
        if max(abs(row), abs(rows - 1 - row)) > 90 / abs(latitude_step) + PLACE_ROUNDING:
            raise InputError("some of its rows lie beyond a pole; cut them off")
        return cls((rows, columns), row, latitude_step, first_longitude, circle, coordinates)

    @property
    def latitudes(self) -> np.ndarray:
        """Of each row."""
        return np.clip((np.arange(self.shape[0]) - self.equator_row) * self.latitude_step, -90, 90)

    @property
    def longitude_step(self) -> float:
        return 360 / self.circle

    def matches(self, other: "CarLayout") -> bool:
        """Whether the two have the same pixels in the same order."""
        if (self.shape, self.circle, self.coordinates) != (other.shape, other.circle, other.coordinates):
            return False
        along = ((self.first_longitude - other.first_longitude + 180) % 360 - 180) / self.longitude_step
        across = (self.latitudes - other.latitudes) / self.latitude_step
        return bool(max(abs(along), np.abs(across).max()) < PLACE_ROUNDING)

    def cards(self) -> dict[str, Any]:
        """The FITS header cards of the first two axes. The reference pixel is central, as wcslib needs."""
        names = next(names for names, frame in FRAMES.items() if frame == self.coordinates)
        middle = (self.shape[1] - 1) / 2
        return {
            "CTYPE1": f"{names[0]:-<5}CAR",
            "CTYPE2": f"{names[1]:-<5}CAR",
            "CUNIT1": "deg",
            "CUNIT2": "deg",
            "CRVAL1": (self.first_longitude + middle * self.longitude_step + 180) % 360 - 180,
            "CRVAL2": 0.0,
            "CRPIX1": middle + 1,
            "CRPIX2": self.equator_row + 1,
            "CDELT1": self.longitude_step,
            "CDELT2": self.latitude_step,
        } | ({"RADESYS": "ICRS"} if self.coordinates == "C" else {})

    def wcs(self) -> Any:
        """As an astropy WCS."""
        from astropy.wcs import WCS  # it is slow to load, and a solve needs none

        return WCS(self.cards())

    def __str__(self) -> str:
        latitudes = self.latitudes
        return (
            f"{self.shape[0]} × {self.shape[1]} CAR map from ({self.first_longitude:.12g}°, {latitudes[0]:.12g}°) "
            f"in steps of ({60 * self.longitude_step:.12g}′, {60 * self.latitude_step:.12g}′)"
        )


def _coordinates(wcs: Any) -> str:
    kinds = [str(kind) for kind in wcs.wcs.ctype][:2]
    names = tuple(kind[:4].rstrip("-") for kind in kinds)
    if names[::-1] in FRAMES:
        raise InputError("its first axis is the latitude; transpose the image and swap the axes of its WCS")
    if names not in FRAMES:
        raise InputError(f"its axes {kinds} are not equatorial, Galactic or ecliptic coordinates; {REPROJECT}")
    if any(kind[5:] != "CAR" for kind in kinds) or wcs.has_distortion:
        raise InputError(f"its projection is {kinds[0][5:] or 'missing'}, and not plain CAR; {REPROJECT}")
    wcs.wcs.set()
    if FRAMES[names] != "G" and (wcs.wcs.radesys.startswith("FK4") or abs(wcs.wcs.equinox - 2000) > 1e-3):
        raise InputError(f"its coordinates are {wcs.wcs.radesys} of {wcs.wcs.equinox:g}, and not J2000; {REPROJECT}")
    return FRAMES[names]


def _steps(wcs: Any) -> tuple[float, float]:
    """In longitude and latitude, once it is sure that rows are circles of latitude."""
    matrix = wcs.wcs.get_cdelt()[:2, None] * wcs.wcs.get_pc()[:2, :2]
    steps = np.diag(matrix)
    if np.abs(matrix - np.diag(steps)).max() > 1e-9 * np.abs(matrix).max() or not steps.all():
        raise InputError(f"its WCS is rotated, so its rows are not circles of latitude; {REPROJECT}")
    if abs(wcs.wcs.crval[1]) > 1e-9 or abs(wcs.wcs.latpole - 90) > 1e-9:
        raise InputError(
            f"its CAR projection is oblique (CRVAL2 = {wcs.wcs.crval[1]:g}, LATPOLE = {wcs.wcs.latpole:g}), so its "
            f"rows are not circles of latitude; {REPROJECT}"
        )
    return float(steps[0]), float(steps[1])


def _whole_steps(span: float, step: float) -> int | None:
    count = span / step
    is_whole = abs(count - round(count)) <= min(STEP_ROUNDING * abs(count), PLACE_ROUNDING)
    return round(count) if is_whole else None
