"""A band's maps as the vectors that the system works on, and back."""

import numpy as np

from ..operators import kernels
from ..operators.geometry import Geometry
from .arrays import is_good
from .band_maps import BandMaps


def observed_vector(maps: BandMaps, rows: np.ndarray, weights: np.ndarray, what: str) -> np.ndarray:
    """`rows` (Stokes, pixel) in the band's own unit as a vector in µK_CMB, with zero where the `weights` are."""
    holes = kernels.entrywise(lambda values, weight: (weight > 0) & ~is_good(values), bool, rows, weights)
    if count := maps.count(holes):
        raise maps.band.error(f"the {what} has {count} NaN, infinite or UNSEEN values outside the band's mask")
    return kernels.entrywise(_scaled, np.float64, rows, weights, maps.scale).reshape(-1)


def _scaled(values: np.ndarray, weights: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.where(weights > 0, values, 0) * scale


def whole_maps(geometry: Geometry, rows: np.ndarray, root: int | None = None) -> np.ndarray:
    """One map or a stack of them, from this rank's pixels. Given a `root`, the other ranks get empty ones."""
    maps = [geometry.to_map(row, root) for row in rows]
    return maps[0] if len(maps) == 1 else np.array(maps)
