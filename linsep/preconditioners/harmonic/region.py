"""The pixels that some exposures all miss, and what windows need to know of them."""

from typing import Any

import numpy as np

from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.kernels import kernel
from ...operators.threads import over_ranges
from . import tuning
from .clearance import clearance, octaves, smoothing_filter
from .grids import Resampler, pixel_width


class Region:
    """The `hidden` pixels of `grid`. `depth` is each pixel's weight over the typical one, and is used up.

    Attributes:
        is_even: Whether the depth around the region hardly varies.
        islands: What islands.py has found here, by the grid and the scale on which it looked.
    """

    def __init__(
        self, grid: Geometry, hidden: np.ndarray, depth: np.ndarray, lowest_ell: float, resample: Resampler
    ) -> None:
        self.grid = grid
        self.islands: dict[Any, Any] = {}
        self._resample = resample
        self._clearances = {grid.pixels: clearance(grid, hidden, depth, lowest_ell)}
        self._depth_grid = grid.halved.halved
        self._faint = np.flatnonzero(hidden & (depth > 0))
        self._faint_depth = depth[self._faint]
        depth[self._faint] = 0
        weight, seen = (resample(values, grid, self._depth_grid) for values in (depth, ~hidden))
        self._log_depth = _nearby_log_depth(self._depth_grid, weight, seen, lowest_ell)
        self.is_even = grid.pixels.max(np.abs(self._log_depth)) < np.log(tuning.EVEN)

    def clearance(self, grid: Geometry) -> np.ndarray:
        """The clearance in radians, on the region's grid or a coarser one. It is zero where there are data."""
        if grid.pixels not in self._clearances:
            finer = self.grid
            while finer.halved.pixel_area < grid.pixel_area and finer.halved is not finer:
                finer = finer.halved
            self._clearances[grid.pixels] = self._resample(self.clearance(finer), finer, grid)
        return self._clearances[grid.pixels]

    def hidden(self, grid: Geometry) -> np.ndarray:
        """The hidden share of each pixel of `grid`."""
        return self._resample(self.clearance(self.grid) > 0, self.grid, grid)

    def lost(self, grid: Geometry) -> np.ndarray:
        """`hidden`, less the weight that faint pixels still have."""
        lost = (self.clearance(self.grid) > 0).astype(np.float32)
        lost[self._faint] = np.maximum(1 - self._faint_depth, 0)
        return self._resample(lost, self.grid, grid)

    def room(self, grid: Geometry) -> np.ndarray:
        """`hidden`, but less in a hole of a pixel or two, where a field has less room than beside a straight rim."""
        room = np.minimum(self.clearance(self.grid) / (tuning.SMALLEST_HOLE * pixel_width(self.grid)), 1)
        return self._resample(np.square(room, out=room), self.grid, grid)

    def log_depth(self, grid: Geometry) -> np.ndarray:
        """The logarithm of the depth of the data near each pixel of `grid`."""
        return self._resample(self._log_depth, self._depth_grid, grid)

    def window(self, grid: Geometry, cell: float, profiles: np.ndarray) -> np.ndarray:
        """The map of a function of the clearance, which `RimModel.fade` gives for cells of this width."""
        profiles = np.maximum(profiles, tuning.LEAST_WINDOW)
        powers = np.log(profiles[-1] / profiles[0]) / np.log(tuning.DEEP)
        window = np.empty(grid.pixels.size, np.float32)
        arguments = (self.clearance(grid), self.log_depth(grid), cell, profiles[0].copy(), powers, window)
        over_ranges(_look_up, window.size, *arguments)
        return window


def _nearby_log_depth(grid: Geometry, weight: np.ndarray, seen: np.ndarray, lowest_ell: float) -> np.ndarray:
    """ln of the observed pixels' mean depth under a kernel r⁻³, in which the nearest rim counts most."""
    width = pixel_width(grid)
    lmax = min(int(tuning.RESOLVED / width), grid.lmax)
    ell = grid.modes(lmax).ell
    table = np.sum([smoothing_filter(ell, sigma, lmax) * width / sigma for sigma in octaves(width, lowest_ell)], axis=0)
    transform = grid.synthesis(lmax)
    smooth = transform @ PerDegree(grid.pixel_area * table, transform.domain) @ transform.T
    weight, seen = (np.maximum(values, 0) + tuning.TYPICAL_PULL for values in smooth.apply_many([weight, seen]))
    return np.log(np.clip(weight / seen, *tuning.DEPTH_RANGE), dtype=np.float32)


@kernel
def _look_up(
    distance: np.ndarray,
    log_depth: np.ndarray,
    cell: float,
    profile: np.ndarray,
    powers: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """profile × depth^power, both linear between the centres of the cells. Shallow data count as typical."""
    last = profile.size - 1
    for pixel in range(start, stop):
        place = min(max(distance[pixel] / cell - 0.5, 0.0), last)
        index = min(int(place), last - 1)
        share = place - index
        value = profile[index] + share * (profile[index + 1] - profile[index])
        power = powers[index] + share * (powers[index + 1] - powers[index])
        out[pixel] = min(value * np.exp(power * max(log_depth[pixel], 0.0)), 1.0)
