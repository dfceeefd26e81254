"""The HEALPix grid, in RING order."""

from functools import cached_property
from math import isqrt

import ducc0
import numpy as np

from .base import Linear
from .geometry import Geometry
from .halo import Halo
from .kernels import kernel
from .pixel_window import pixel_window
from .ranks import ALONE, Ranks
from .sphere import Sphere
from .threads import over_ranges

LARGEST_NSIDE = 8192
CHUNK = 1 << 16  # pixels whose numbers are worked out at a time, so that they stay in cache
OFF_CORNER = (1e-9, 2.7e-9)  # radians in θ and φ


def nside_of(size: int) -> int | None:
    """The nside of a map of `size` pixels, or None if there is none."""
    nside = isqrt(size // 12)
    return nside if nside and 12 * nside**2 == size else None


def pixels_holding(nside: int, centres_nside: int, numbers: np.ndarray) -> np.ndarray:
    """The pixels of `nside` in which the centres of these pixels of another grid lie. Both are in RING order.

    The centres are moved a little: on a corner at the edge of a polar cap, ducc0 and healpy return a far pixel or −1.
    """
    grid, centres = (ducc0.healpix.Healpix_Base(n, "RING") for n in (nside, centres_nside))
    return grid.ang2pix(centres.pix2ang(numbers) + OFF_CORNER)


class Healpix(Sphere):
    def __init__(self, nside: int, ranks: Ranks = ALONE) -> None:
        self.nside = int(nside)
        self.base = ducc0.healpix.Healpix_Base(self.nside, "RING")
        rings = self.base.sht_info()
        label = f"HEALPix map of nside {nside}"
        super().__init__(label, rings["theta"], rings["nphi"], rings["phi0"], 3 * self.nside - 1, ranks)

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        return pixel_window(self.nside, lmax, polarized=spin == 2)

    def nested_index(self) -> np.ndarray:
        """Where each of this rank's pixels lies in a NESTED map."""
        return self.base.ring2nest(self.pixels.indices())

    @cached_property
    def halved(self) -> "Healpix":
        return self if self.nside <= 4 else Healpix((self.nside + 1) // 2, self.ranks)

    def resampler(self, other: Geometry) -> Linear:
        assert isinstance(other, Healpix)
        offsets = [(0.5, 0.5)] if other.nside >= self.nside else [(x, y) for x in (0.25, 0.75) for y in (0.25, 0.75)]
        numbers = other.pixels.indices()
        sources = np.empty((len(offsets), numbers.size), np.int32)
        halo = Halo(self, 2 * max(self.pixel_area, other.pixel_area) ** 0.5, other)

        def locate(start: int, stop: int) -> None:
            for first in range(start, stop, CHUNK):
                part = slice(first, min(first + CHUNK, stop))
                place = other.base.pix2xyf(numbers[part])
                x, y = place[:, :2].T * (self.nside / other.nside)
                for row, (along_x, along_y) in zip(
                    sources, np.multiply(offsets, self.nside / other.nside), strict=True
                ):
                    place[:, 0], place[:, 1] = x + along_x, y + along_y
                    row[part] = halo.locate(self.base.xyf2pix(place))

        over_ranges(locate, numbers.size)

        def resample(x: np.ndarray) -> np.ndarray:
            out = np.empty(sources.shape[1], np.float32)
            over_ranges(_average, out.size, halo.extend(x), sources, out)
            return out

        return resample

    def neighbours(self, x: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        halo = Halo(self, 3 * self.pixel_area**0.5)
        numbers = pixels if self.ranks.size == 1 else self.pixels.indices()[pixels]
        around = self.base.neighbors(numbers) if numbers.size else np.empty((0, 8), int)
        return halo.extend(x)[halo.locate(np.where(around < 0, numbers[:, None], around))]

    def quadrature(self) -> np.ndarray:
        return self.ring_quadrature(2 * self.nside)


@kernel
def _average(x: np.ndarray, sources: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for pixel in range(start, stop):
        total = 0.0
        for row in range(len(sources)):
            total += x[sources[row, pixel]]
        out[pixel] = total / len(sources)
