"""The HEALPix grid, in RING order."""

from functools import cache, cached_property, partial
from math import isqrt
from typing import Any

import ducc0
import numpy as np

from .base import Linear
from .directions import CHUNK, OFF_CORNER
from .gauss_legendre import GaussLegendre
from .geometry import Geometry
from .halo import Halo
from .kernels import kernel
from .pixel_window import pixel_window
from .ranks import ALONE, Ranks
from .rotation import UNROTATED, Frame
from .sphere import Sphere
from .threads import over_ranges

LARGEST_NSIDE = 8192
LARGEST_DOUBLED = 2048
UNSEEN = -1.6375e30  # HEALPix's mark for a pixel with no value
ROUND_NSIDES = np.unique(np.outer([2, 3], 2 ** np.arange(1, 13)).clip(max=LARGEST_NSIDE))  # those that halve evenly


def nside_of(size: int) -> int | None:
    """The nside of a map of `size` pixels, or None if there is none."""
    nside = isqrt(size // 12)
    return nside if nside and 12 * nside**2 == size else None


def nside_for(lmax: int) -> int:
    """The first round nside that transforms `lmax` well, doubled if memory allows so that rims are sharp."""
    nside = int(ROUND_NSIDES[np.searchsorted(ROUND_NSIDES, min(lmax / 2.05, LARGEST_NSIDE))])
    return 2 * nside if 2 * nside <= LARGEST_DOUBLED else nside


@cache
def _base(nside: int) -> Any:
    """ducc0's object for the grid, which cannot be pickled."""
    return ducc0.healpix.Healpix_Base(nside, "RING")


def pixels_holding(nside: int, centres_nside: int, numbers: np.ndarray) -> np.ndarray:
    """The pixels of `nside` in which the centres of these pixels of another grid lie. Both are in RING order."""
    return _base(nside).ang2pix(_base(centres_nside).pix2ang(numbers) + OFF_CORNER)


class Healpix(Sphere):
    blank = UNSEEN

    def __init__(self, nside: int, ranks: Ranks = ALONE, frame: Frame = UNROTATED) -> None:
        self.nside = int(nside)
        rings = self.base.sht_info()
        label = f"HEALPix map of nside {nside}"
        super().__init__(label, rings["theta"], rings["nphi"], rings["phi0"], 3 * self.nside - 1, ranks, frame)

    @property
    def base(self) -> Any:
        return _base(self.nside)

    @property
    def resolved_lmax(self) -> int:
        return min(5 * self.nside // 2, self.lmax)

    @property
    def analysable_lmax(self) -> int:
        return 2 * self.nside

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        return pixel_window(self.nside, lmax, polarized=spin == 2)

    def quadrature(self) -> np.ndarray:
        return self.ring_quadrature(2 * self.nside)

    def nested_index(self) -> np.ndarray:
        """Where each of this rank's pixels lies in a NESTED map."""
        return self.base.ring2nest(self.pixels.indices())

    def quadrature_grid(self, degree: int) -> Geometry:
        return GaussLegendre(degree, self.ranks)

    def whole_sky(self, lmax: int) -> Geometry:
        return Healpix(nside_for(min(lmax, self.lmax)), self.ranks, self.sky_frame) if self.is_rotated else self

    def grid_of(self, shape: tuple[int, ...]) -> tuple[Geometry, tuple[int, ...]]:
        nside = nside_of(shape[-1]) if shape else None
        if nside is None:
            raise ValueError(f"an array of shape {shape} is no HEALPix map, which has 12 nside² pixels")
        is_own = nside == self.nside and not self.is_rotated
        return self if is_own else Healpix(nside, self.ranks, self.sky_frame), shape[:-1]

    @cached_property
    def halved(self) -> "Healpix":
        return self if self.nside <= 4 else Healpix((self.nside + 1) // 2, self.ranks, self.frame)

    def pixels_at(self, theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return self.base.ang2pix(np.column_stack([theta, phi]))

    def _aligned(self, other: Geometry) -> "Healpix | None":
        """`other`, if it is a HEALPix grid whose rings run along those of this one."""
        return other if isinstance(other, Healpix) and other.frame.suffix == self.frame.suffix else None

    def _halo(self, other: "Healpix") -> Halo:
        return Halo(self, 2 * max(self.pixel_area, other.pixel_area) ** 0.5, other)

    def values_at(self, x: np.ndarray, other: Geometry) -> np.ndarray:
        aligned = self._aligned(other)
        if aligned is None or aligned.nside == self.nside:
            return super().values_at(x, other)
        halo = self._halo(aligned)
        return halo.extend(x)[halo.locate(pixels_holding(self.nside, aligned.nside, aligned.pixels.indices()))]

    def resampler(self, other: Geometry) -> Linear:
        aligned = self._aligned(other)
        if aligned is None:
            return super().resampler(other)
        ratio = self.nside / aligned.nside
        offsets = [(0.5, 0.5)] if ratio <= 1 else [(x, y) for x in (0.25, 0.75) for y in (0.25, 0.75)]
        numbers = aligned.pixels.indices()
        sources = np.empty((len(offsets), numbers.size), np.int32)
        halo = self._halo(aligned)

        def locate(start: int, stop: int) -> None:
            for first in range(start, stop, CHUNK):
                part = slice(first, min(first + CHUNK, stop))
                place = aligned.base.pix2xyf(numbers[part])
                x, y = place[:, :2].T * ratio
                for row, (along_x, along_y) in zip(sources, np.multiply(offsets, ratio), strict=True):
                    place[:, 0], place[:, 1] = x + along_x, y + along_y
                    row[part] = halo.locate(self.base.xyf2pix(place))

        over_ranges(locate, numbers.size)
        return partial(_resample, halo, sources)

    def neighbours(self, x: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        halo = Halo(self, 3 * self.pixel_area**0.5)
        numbers = pixels if self.ranks.size == 1 else self.pixels.indices()[pixels]
        around = self.base.neighbors(numbers) if numbers.size else np.empty((0, 8), int)
        return halo.extend(x)[halo.locate(np.where(around < 0, numbers[:, None], around))]


def _resample(halo: Halo, sources: np.ndarray, x: np.ndarray) -> np.ndarray:
    out = np.empty(sources.shape[1], np.float32)
    over_ranges(_average, out.size, halo.extend(x), sources, out)
    return out


@kernel
def _average(x: np.ndarray, sources: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for pixel in range(start, stop):
        total = 0.0
        for row in range(len(sources)):
            total += x[sources[row, pixel]]
        out[pixel] = total / len(sources)
