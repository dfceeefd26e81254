"""The grid that a band's file is read on, and its masks and templates, which are brought onto that grid."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..model.quantities import in_unit, refuse_unit
from ..operators.car import Car
from ..operators.car_layout import CarLayout
from ..operators.geometry import ARCMIN
from ..operators.healpix import Healpix
from ..operators.memory import require_memory
from ..operators.rotation import Frame
from .header import MapInfo
from .maps import observed, read_mask
from .regrade import regrade_like
from .sources import Source

# The rms error of lengths at which an image no longer counts as flat, and the side at which a gnomonic one reaches it.
_MOST_DISTORTION = 0.015
_WIDEST_FLAT = 15.0  # degrees
_BYTES_PER_VALUE = 12  # in single precision: the map, its variance, and a copy while either is converted


def lies_on_sphere(info: MapInfo) -> bool:
    """Whether a map is solved on the sphere unless the user says otherwise. A small CAR image is a flat patch."""
    if info.layout is None:
        return info.nside is not None
    is_small = info.pixel_size is not None and max(info.shape) * info.pixel_size < 60 * _WIDEST_FLAT
    return not (is_small and len(info.columns) == 1 and info.distortion <= _MOST_DISTORTION)


@dataclass(frozen=True)
class BandGrid:
    """A band's file, taken as a HEALPix map, as a CAR map with a `layout`, or as a flat patch with a `pixel_size`."""

    data: Source
    layout: CarLayout | None = None
    pixel_size: float | None = None

    @classmethod
    def of(cls, data: Source, stokes: str, flat: bool | None, pixel_size: float | None) -> "BandGrid":
        """`flat` and `pixel_size` (arcmin) are the user's choices, or None."""
        info = data.info
        needed = _BYTES_PER_VALUE * len(stokes) * math.prod(info.shape)
        require_memory(needed, "reading it", "cut it out or degrade it first")
        if info.nside is not None:
            if flat or pixel_size is not None:
                raise InputError("`pixel_size` and `flat` are for images, but this is a HEALPix map.")
            return cls(data)
        if flat is None:
            flat = pixel_size is not None or data.ignore_wcs or not lies_on_sphere(info)
        if not flat:
            if pixel_size is not None:
                raise InputError("`pixel_size` is for flat patches, but `flat` is false.")
            if info.layout is None:
                raise InputError(f"it cannot be solved on the sphere: {info.layout_fault}.")
            return cls(data, layout=info.layout)
        _check_flat(data, stokes)
        if pixel_size is None and info.pixel_size is None:
            raise InputError(
                "the header gives no pixel size (CDELT or CD), or its pixels are not square. "
                "Set `pixel_size` in arcmin."
            )
        return cls(data, pixel_size=info.pixel_size if pixel_size is None else pixel_size)

    @property
    def band_fields(self) -> dict[str, Any]:
        """What tells a `Band` of this grid."""
        if self.layout is not None:
            return {"wcs": self.layout.wcs()}
        return {"pixel_size": self.pixel_size, "placement": self.data.placement}

    @property
    def pixel_area(self) -> float | np.ndarray:
        """In steradians: a number, or a column with one for each row of a CAR map."""
        if self.layout is not None:
            at_equator = np.radians(self.layout.latitude_step) * np.radians(self.layout.longitude_step)
            return np.abs(at_equator * np.cos(np.radians(self.layout.latitudes)))[:, None]
        if self.pixel_size is not None:
            return (self.pixel_size * ARCMIN) ** 2
        return 4 * np.pi / self.data.info.shape[0]

    def masks(self, stokes: str, mask: Any, polarization_mask: Any, threshold: float) -> np.ndarray | None:
        """`Band.mask` from the options of `read_band`."""
        if polarization_mask is None or stokes == "I":
            return None if mask is None else self._mask(mask, threshold)
        polarization = self._mask(polarization_mask, threshold)
        if stokes == "QU":
            return polarization
        return np.stack([np.ones_like(polarization) if mask is None else self._mask(mask, threshold), polarization])

    def template(self, given: Any, stokes: str) -> ArrayLike:
        """A template on this grid, in its own unit."""
        refuse_unit(given, "a template", "the unit that its amplitude is to refer to")
        source = self.data.companion(given)
        values = given if source is None else source.read_stokes(stokes)
        if source is not None and self._must_reproject(source):
            return self._reprojected(values, source, stokes)
        if self.data.info.nside is None or not isinstance(values, np.ndarray):
            return values
        return regrade_like(np.ma.filled(values, np.nan), self.data.info.nside)

    def check_aligned(self, other: Source) -> None:
        """Refuse a file that is to be matched pixel for pixel, but whose header puts it elsewhere."""
        data = self.data
        if other.frame and data.frame and other.frame != data.frame:
            raise InputError(
                f"the map is in {data.frame} coordinates but {other.file} is in {other.frame}. "
                "Rotate one, or set `coordinates` if a header is wrong."
            )
        if self.pixel_size and data.placement and other.placement:
            data.placement.check_matches(other.placement, self.pixel_size, f"the map and {other.file}")
        if self.layout and other.placement and not (other.info.layout and other.info.layout.matches(self.layout)):
            raise InputError(f"by its WCS, {other.file} does not have the map's pixels, a {self.layout}.")

    def _mask(self, given: Any, threshold: float) -> np.ndarray:
        info = self.data.info
        source = self.data.companion(given)
        if source is None:
            values = np.atleast_1d(np.ma.filled(np.ma.asarray(in_unit(given, "", "a mask")), 0))
            if values.ndim == len(info.shape) + 1 and self.pixel_size is None:
                return np.stack([self._mask(row, threshold) for row in values])
            seen = observed(values, info.nside, threshold)
        elif self._must_reproject(source):
            values = np.clip(np.nan_to_num(source.read()), 0, 1)
            seen = observed(self._reprojected(values, source, "I"), None, threshold)
        else:
            choice: dict[str, Any] = {"column": source.column, "hdu": source.hdu, "ordering": source.ordering}
            seen = read_mask(source.file, info.nside, threshold, **choice)
        if seen.shape != info.shape:
            raise InputError(f"the mask has shape {seen.shape}, but the map has {info.shape}.")
        return seen

    def _must_reproject(self, other: Source) -> bool:
        """Whether `other` lies on the sphere in other pixels, one grid or both being CAR. If not, it must align."""
        layout = None if other.ignore_wcs else other.info.layout
        if self.layout is not None:
            differs = other.info.nside is not None or (layout is not None and not layout.matches(self.layout))
        else:
            differs = self.pixel_size is None and layout is not None
        if not differs:
            self.check_aligned(other)
        return differs

    def _reprojected(self, values: np.ndarray, other: Source, stokes: str) -> np.ndarray:
        """The mean of the map `values` over each of this grid's pixels, and zero where it has none."""
        if stokes != "I":
            raise InputError(f"{other.file} is on another grid, and only intensity is reprojected.")
        for source in (self.data, other):
            if source.frame is None:
                raise InputError(
                    f"{source.file} must be placed on the sky, but names no coordinates. Set `coordinates`."
                )
        own, given = (_sphere(source, self.data.frame) for source in (self.data, other))
        return own.to_map(given.resampler(own)(given.to_vector(values)))


def _sphere(source: Source, sky: str | None) -> Healpix | Car:
    if source.info.layout is not None:
        return Car(source.info.layout, sky=sky)
    assert source.info.nside is not None
    return Healpix(source.info.nside, frame=Frame(source.frame, sky))


def _check_flat(data: Source, stokes: str) -> None:
    info = data.info
    remedy = "Leave out `flat` and `pixel_size`" if info.layout else f"Nor is it a CAR map: {info.layout_fault}"
    if stokes != "I":
        raise InputError(f"a flat patch holds intensity only. {remedy}.")
    if info.distortion > _MOST_DISTORTION and not data.ignore_wcs:
        size = "without limit" if math.isinf(info.distortion) else f"by {info.distortion:.1%} rms"
        raise InputError(
            f"the image is not flat: by its WCS, its pixels depart from equal squares {size}, which would bias the "
            f"result. {remedy}. If the WCS is wrong, set `ignore_wcs`."
        )
