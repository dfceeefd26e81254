"""Passage between a band's arrays, as its owner holds them, and vectors of this rank's pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.band_checks import MASK_THRESHOLD
from ..model.units import microkelvin_per_unit
from ..operators.geometry import Geometry
from ..operators.healpix import Healpix
from .arrays import as_real
from .shares import MapShare, own_pixels


@dataclass(frozen=True, eq=False)
class BandMaps:
    band: Band
    geometry: Geometry

    @cached_property
    def scale(self) -> np.ndarray:
        """What turns each row of the data into µK_CMB in the COSMO convention, as a column."""
        band = self.band
        try:
            factor = microkelvin_per_unit(band.unit, band.frequency, band.bandpass, band.mjysr_per_kelvin)
        except InputError as cause:
            raise band.error(str(cause)) from None
        return np.array([[-factor if (s, band.convention) == ("U", "IAU") else factor] for s in band.stokes])

    def as_real(self, values: Any, what: str) -> Any:
        """A real array, or a share of one, whose `shape` is that of the whole."""
        return values if isinstance(values, MapShare) else as_real(values, what, self.band.error)

    def read(self, values: Any, what: str, *leading: tuple[int, ...]) -> np.ndarray:
        """This rank's pixels in RING order, in the caller's unit and precision.

        `values` is one map, or a stack of maps with one of the `leading` shapes.
        """
        array = self.as_real(values, what)
        allowed = [(*rows, *self.geometry.shape) for rows in ((), *leading)]
        if array.shape not in allowed:
            raise self.band.error(f"the {what} has shape {array.shape}, not {' or '.join(map(str, allowed))}")
        if isinstance(array, MapShare):
            return array.values
        return own_pixels(self.band, self.geometry, values if hasattr(values, "wcs") else array, what)

    def read_rows(self, values: Any, what: str, *, or_intensity: bool = False) -> np.ndarray:
        """`read` for an array with one row per Stokes parameter, or with `or_intensity` for one map of I alone."""
        count = len(self.band.stokes)
        rows = self.read(values, what, (count,))
        if rows.ndim == 1 and count == 3 and or_intensity:
            return np.pad(rows[None], ((0, 2), (0, 0)))
        if rows.ndim == 1 and count > 1:
            raise self.band.error(f"the {what} needs a row for each of {self.band.stokes}")
        return np.atleast_2d(rows)

    def write(self, rows: np.ndarray) -> np.ndarray:
        """The inverse of `read_rows`: whole maps in the band's own shape and ordering."""
        maps = np.array([self.geometry.to_map(row) for row in rows])
        if self.band.nest:
            maps = maps[:, cast(Healpix, self.geometry).base.nest2ring(np.arange(maps.shape[1]))]
        return maps.reshape(self.band.shape)

    def unmasked(self) -> np.ndarray:
        """(Stokes, pixel): what the band's mask keeps. A patch's margin is never kept."""
        count = len(self.band.stokes)
        if self.band.mask is None:
            kept = self.geometry.to_vector(np.broadcast_to(True, self.geometry.shape))
        else:
            mask = self.read(self.band.mask, "mask", (count,), *([(2,)] if count == 3 else []))
            kept = mask if mask.dtype == bool else mask >= MASK_THRESHOLD
            if kept.ndim == 2 and len(kept) < count:
                kept = kept[[0, 1, 1]]
        return np.broadcast_to(kept, (count, self.geometry.pixels.size))

    def count(self, flags: np.ndarray) -> int:
        """How many are set, on all ranks together."""
        return self.geometry.pixels.count(flags)
