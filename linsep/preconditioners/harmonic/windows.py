"""The covariance of channels inside a mask, as the prior between nested windows.

The prior is split into levels of l, and the waves of level j fade towards the rim as W_j. Each level applies only the
ratio w_j = W_j / W_j−1, which is smooth enough for a coarse grid, and leaves the rest to the finer ones:

    F_j = w_j (c_j + F_j+1) w_j
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...operators.base import BlockDiagonal, Diagonal, Operator
from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.spaces import ProductSpace
from . import tuning
from .channels import Channel
from .clearance import look_up
from .coverage import Region, finest_grid
from .grids import Resampler, grid_for, pixel_width, synthesis, weigh
from .rim import RimModel


@dataclass(frozen=True)
class Placed:
    """A channel up to `lmax`, on the `grid` that it needs, and the region that hides it, if any."""

    channel: Channel
    lmax: int
    grid: Geometry
    region: Region | None


def place(channel: Channel, lmax: int, region: Region | None, lowest_ell: float) -> Placed:
    """Put a channel on the coarsest grid that resolves `lmax`."""
    finest = finest_grid(channel.exposures)
    lmax = min(max(lmax, int(2 * lowest_ell)), finest.lmax)
    return Placed(channel, lmax, grid_for(finest, lmax), region)


def windowed_covariance(
    items: Sequence[Placed], signal: np.ndarray, lowest_ell: float, resample: Resampler
) -> Operator:
    """W Y F Yᵀ W on the maps of these channels, from the table `signal` of their covariance."""
    return _Windows(items, signal, lowest_ell, resample).covariance


class _Windows:
    def __init__(self, masked: Sequence[Placed], signal: np.ndarray, lowest_ell: float, resample: Resampler) -> None:
        self._masked, self._resample = masked, resample
        self.lmax = [max(m.channel.reach(tuning.WINDOWED_SIGNAL), int(2 * lowest_ell)) for m in masked]
        self._levels = [tuning.TOP * max(self.lmax)]
        while self._levels[-1] > tuning.LAST_LEVEL * lowest_ell:
            self._levels.append(self._levels[-1] / tuning.RATIO)
        self._least_lmax = int(tuning.LEAST_LEVEL_LMAX * lowest_ell)
        self._rims = [RimModel(m.channel, pixel_width(m.region.grid)) for m in masked]
        self._first = [int(np.argmin(np.abs(np.log(np.divide(self._levels, tuning.TOP * lmax))))) for lmax in self.lmax]
        self._clearances: dict[tuple[int, str], np.ndarray] = {}
        grids = [m.grid for m in masked]
        stokes = [m.channel.stokes for m in masked]
        outer = [self._outer_window(index) for index in range(len(masked))]
        window = weigh(grids, stokes, outer)
        transform = synthesis(grids, self.lmax, stokes, [own > 0 for own in outer])
        self.covariance = window @ transform @ self._nest(signal) @ transform.T @ window
        self._clearances.clear()

    def _wavenumber(self, index: int, level: int) -> float:
        return tuning.SHIFT * min(self._levels[level], tuning.TOP * self.lmax[index])

    def _clearance(self, region: Region, grid: Geometry) -> np.ndarray:
        key, finer = (id(region), grid.pixels.label), region.grid
        if key not in self._clearances:
            while finer.halved.pixel_area < grid.pixel_area and finer.halved is not finer:
                finer = finer.halved
            source = region.clearance if finer is region.grid else self._clearance(region, finer)
            self._clearances[key] = self._resample(source, finer, grid)
        return self._clearances[key]

    def _outer_window(self, index: int) -> np.ndarray:
        masked, rim, wavenumber = self._masked[index], self._rims[index], self._wavenumber(index, self._first[index])
        region, distances = masked.region, rim.distances(wavenumber)
        window = look_up(self._clearance(region, masked.grid), distances, _rising(rim.fade(wavenumber, distances)))
        # In a hole of a pixel or two, the field has less room than beside any straight rim.
        room = np.minimum(region.clearance * (1 / (tuning.SMALLEST_HOLE * pixel_width(region.grid))), 1)
        window *= self._resample(np.square(room, out=room), region.grid, masked.grid)
        window *= masked.grid.quadrature()
        return window

    def _ratio(self, index: int, level: int, lmax: int) -> Operator:
        masked, rim = self._masked[index], self._rims[index]
        grid, stokes = grid_for(masked.grid, lmax), masked.channel.stokes
        if level <= self._first[index]:
            return Diagonal(grid.fields(lmax, stokes))
        distances = rim.distances(self._levels[level])
        own, finer = (rim.fade(self._wavenumber(index, j), distances) for j in (level, level - 1))
        ratio = _rising(np.minimum(own / (finer + 1e-6), 1))
        window = look_up(self._clearance(masked.region, grid), distances, ratio)
        window *= grid.quadrature()
        transform = grid.synthesis(lmax, stokes)
        return transform.T @ Diagonal(transform.target, np.tile(window, len(stokes))) @ transform

    def _nest(self, signal: np.ndarray) -> Operator:
        ell, masked = self._masked[0].channel.ell, self._masked
        below = [np.ones(len(ell)), *(_below(ell, k * tuning.RATIO**0.5) for k in self._levels[1:]), np.zeros(len(ell))]
        inner: Operator | None = None
        for level, (upper, lower) in reversed(list(enumerate(pairwise(below)))):
            end = max(int(tuning.HEADROOM * self._levels[level]), self._least_lmax)
            grids = [grid_for(m.grid, tuning.TRIM * end) for m in masked]
            limits = [end if level == 0 else min(end, int(tuning.RESOLVED / pixel_width(grid))) for grid in grids]
            ends = [min(lmax, limit) for lmax, limit in zip(self.lmax, limits, strict=True)]
            space = ProductSpace(m.grid.fields(n, m.channel.stokes) for m, n in zip(masked, ends, strict=True))
            degrees = masked[0].grid.modes(max(ends)).degrees
            total: Operator = PerDegree(signal[:degrees] * (upper - lower)[:degrees, None, None], space)
            if inner is not None:
                cut = PerDegree(np.ones(degrees), space, inner.domain)
                total = total + cut.T @ inner @ cut
            if level:
                ratios = BlockDiagonal([self._ratio(index, level, lmax) for index, lmax in enumerate(ends)])
                total = ratios @ total @ ratios
            inner = total
        assert inner is not None
        return inner


def _rising(values: np.ndarray) -> np.ndarray:
    return np.minimum.accumulate(values[::-1])[::-1]


def _below(ell: np.ndarray, border: float) -> np.ndarray:
    """A smooth step from one to zero around the multipole `border`."""
    position = np.log(np.maximum(ell / border, 1e-9)) / np.log(tuning.BLEND)
    return 0.5 - 0.5 * np.sin(np.pi / 2 * np.clip(position, -1, 1))
