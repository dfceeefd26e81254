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
from .coverage import finest_grid
from .grids import grid_for, pixel_width, synthesis, weigh
from .region import Region
from .rim import RimModel


@dataclass(frozen=True)
class Placed:
    """A channel up to `lmax`, on the `grid` that it needs."""

    channel: Channel
    lmax: int
    grid: Geometry


@dataclass(frozen=True)
class Hidden:
    """A channel on its `grid`, and the region that hides it."""

    channel: Channel
    grid: Geometry
    region: Region


def place(channel: Channel, lmax: int, lowest_ell: float) -> Placed:
    """Put a channel on the coarsest grid that resolves `lmax`."""
    finest = finest_grid(channel.exposures)
    lmax = min(max(lmax, int(tuning.LEAST_LMAX * lowest_ell)), finest.lmax)
    return Placed(channel, lmax, grid_for(finest, lmax))


def windowed_covariance(hidden: Sequence[Hidden], signal: np.ndarray, lowest_ell: float) -> Operator:
    """W Y F Yᵀ W on the maps of these channels, from the table `signal` of their covariance."""
    ends = [max(item.channel.reach(tuning.WINDOWED_SIGNAL), int(tuning.LEAST_LMAX * lowest_ell)) for item in hidden]
    levels = [tuning.TOP * max(ends)]
    while levels[-1] > tuning.LAST_LEVEL * lowest_ell:
        levels.append(levels[-1] / tuning.RATIO)
    windows = [_ChannelWindows(item, lmax, levels, lowest_ell) for item, lmax in zip(hidden, ends, strict=True)]
    grids = [item.grid for item in hidden]
    stokes = [item.channel.stokes for item in hidden]
    first = [own.first_window() for own in windows]
    window = weigh(grids, stokes, first)
    transform = synthesis(grids, ends, stokes, [values > 0 for values in first])
    return window @ transform @ _nested(windows, levels, signal) @ transform.T @ window


class _ChannelWindows:
    """One channel's windows at the multipoles `levels`. Its first is at the level nearest to its own `lmax`."""

    def __init__(self, hidden: Hidden, lmax: int, levels: list[float], lowest_ell: float) -> None:
        self.hidden = hidden
        self._lmax = lmax
        self._levels = levels
        self._least_lmax = int(tuning.LEAST_LEVEL_LMAX * lowest_ell)
        self._rim = RimModel(hidden.channel, pixel_width(hidden.region.grid), hidden.region.is_even)
        self._first = int(np.argmin(np.abs(np.log(np.divide(levels, tuning.TOP * lmax)))))

    def lmax_at(self, level: int) -> int:
        """Where the channel ends in this level."""
        if level == 0:
            return self._lmax
        wanted = max(int(tuning.HEADROOM * self._levels[level]), self._least_lmax)
        grid = grid_for(self.hidden.grid, tuning.TRIM * wanted)
        return min(self._lmax, wanted, int(tuning.RESOLVED / pixel_width(grid)))

    def fields_at(self, level: int) -> ProductSpace:
        return self.hidden.grid.fields(self.lmax_at(level), self.hidden.channel.stokes)

    def first_window(self) -> np.ndarray:
        """W on the channel's own grid, times the quadrature weights."""
        region, grid = self.hidden.region, self.hidden.grid
        wavenumber = self._wavenumber(self._first)
        cell = self._rim.cell(wavenumber)
        window = region.window(grid, cell, _rising(self._rim.fade(wavenumber, cell)))
        window *= region.room(grid)
        window *= grid.quadrature()
        return window

    def ratio(self, level: int) -> Operator:
        """Yᵀ w Y for this level."""
        if level <= self._first:
            return Diagonal(self.fields_at(level))
        stokes, lmax = self.hidden.channel.stokes, self.lmax_at(level)
        grid = grid_for(self.hidden.grid, lmax)
        cell = self._rim.cell(self._levels[level])
        own, finer = (self._rim.fade(self._wavenumber(j), cell) for j in (level, level - 1))
        window = self.hidden.region.window(grid, cell, _rising(np.minimum(own / (finer + tuning.LEAST_WINDOW), 1)))
        window *= grid.quadrature()
        transform = grid.synthesis(lmax, stokes)
        return transform.T @ weigh([grid], [stokes], [window]) @ transform

    def _wavenumber(self, level: int) -> float:
        return tuning.SHIFT * min(self._levels[level], tuning.TOP * self._lmax)


def _nested(windows: Sequence[_ChannelWindows], levels: list[float], signal: np.ndarray) -> Operator:
    """F, from the coarsest level up."""
    ell = windows[0].hidden.channel.ell
    below = [np.ones(len(ell)), *(_below(ell, k * tuning.RATIO**0.5) for k in levels[1:]), np.zeros(len(ell))]
    inner: Operator | None = None
    for level, (upper, lower) in reversed(list(enumerate(pairwise(below)))):
        space = ProductSpace(own.fields_at(level) for own in windows)
        degrees = np.searchsorted(ell, max(own.lmax_at(level) for own in windows), "right")
        total: Operator = PerDegree(signal[:degrees] * (upper - lower)[:degrees, None, None], space)
        if inner is not None:
            cut = PerDegree(np.ones(degrees), space, inner.domain)
            total = total + cut.T @ inner @ cut
        if level:
            ratios = BlockDiagonal([own.ratio(level) for own in windows])
            total = ratios @ total @ ratios
        inner = total
    assert inner is not None
    return inner


def _rising(rows: np.ndarray) -> np.ndarray:
    """The largest profiles under these that never fall."""
    return np.minimum.accumulate(rows[:, ::-1], axis=1)[:, ::-1]


def _below(ell: np.ndarray, border: float) -> np.ndarray:
    """A smooth step from one to zero around the multipole `border`."""
    position = np.log(np.clip(ell / border, 1 / tuning.BLEND, tuning.BLEND)) / np.log(tuning.BLEND)
    return 0.5 - 0.5 * np.sin(np.pi / 2 * position)
