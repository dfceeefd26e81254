"""The HEALPix grid, in RING order."""

from math import isqrt

import ducc0
import numpy as np

from .pixel_window import pixel_window
from .ranks import ALONE, Ranks
from .sphere import Sphere

LARGEST_NSIDE = 8192


def nside_of(size: int) -> int | None:
    """The nside of a map of `size` pixels, or None if there is none."""
    nside = isqrt(size // 12)
    return nside if nside and 12 * nside**2 == size else None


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
