"""What the batched transform keeps for a grid: its ring pairs in SIMD lanes, and their Legendre plans."""

import threading
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from .lane_fft import is_fast
from .lanes import LANES
from .legendre import BLOCK
from .legendre_plans import LegendrePlans
from .ring_fourier import Groups
from .rings import Rings

# Within a block, sin^m θ differs by up to exp(lmax × the block's extent in θ), and double precision must span that.
WIDEST_RANGE = 550

_in_use: WeakValueDictionary[Any, "GridTables"] = WeakValueDictionary()
_lock = threading.Lock()


def highest_order(lmax: int, sine: np.ndarray) -> np.ndarray:
    """Past m = l sin θ, λ_lm falls like an Airy function. By this order it is below 1e-8 of its peak."""
    return np.minimum(lmax * sine + 6 + 9 * np.cbrt(lmax * sine / 2), lmax).astype(np.int64)


def suits_batches(grid: Rings, lmax: int) -> bool:
    """Whether the recurrence can start on a whole block at once."""
    from_pole = np.zeros(grid.pair.max() + 1)
    from_pole[grid.pair] = np.minimum(grid.theta, np.pi - grid.theta)
    ends = np.minimum(np.arange(BLOCK - 1, len(from_pole) + BLOCK - 1, BLOCK), len(from_pole) - 1)
    return bool(lmax * (from_pole[ends] - from_pole[::BLOCK]).max() < WIDEST_RANGE)


class Footprint(NamedTuple):
    """The rings and orders that one map needs. The rows are those of `legendre.Terms` and `ring_fourier.Pixels`."""

    block_tops: np.ndarray
    starts: np.ndarray
    tops: np.ndarray
    reach: np.ndarray


class GridTables:
    """Pairs are counted from the pole, and padded to whole blocks for every rank.

    Attributes:
        own_pairs: (rank, group, lane): the pairs whose pixels each rank holds.
        circles: For each of this rank's groups, the length of its rings' FFT, or zero if it must be chirped.
    """

    def __init__(self, grid: Rings) -> None:
        ranks = grid.ranks
        self._ranks = ranks
        self._pair = grid.pair
        self._own_rings = grid.rings
        self._ring_starts = grid.ring_starts
        self._is_south = (grid.theta > np.pi / 2).astype(int)
        count = int(grid.pair.max()) + 1
        self.blocks = -(-count // (BLOCK * ranks.size)) * ranks.size
        ring = np.zeros(self.blocks * BLOCK, np.int64)  # one of each pair; the padding repeats the last
        ring[grid.pair] = np.arange(len(grid.pair))
        ring[count:] = ring[count - 1]
        from_pole = np.minimum(grid.theta, np.pi - grid.theta)[ring]
        self.plans = LegendrePlans(from_pole.reshape(-1, BLOCK), ranks)
        self._sine = np.sin(from_pole)
        self.own_pairs = np.argsort(grid.owners(np.arange(len(ring))), kind="stable").reshape(ranks.size, -1, LANES)

        own = self.own_pairs[ranks.rank]
        circles = grid.nphi[ring[own]]
        cosecant = 1 / np.maximum(self._sine[own], 1e-3)  # nearer the pole, spin 2 is left to the exact transform
        constants = np.stack(
            [
                np.ones(own.shape),
                np.cos(from_pole[own]),
                cosecant**2,
                np.exp(1j * grid.phi0[ring[own]]),
                np.exp(1j * np.pi / circles),
            ],
            axis=1,
        )
        self.groups = Groups(np.stack([constants.real, constants.imag], axis=2), grid.ring_lengths[ring[own]])
        self.circles = np.array([row[0] if row.min() == row.max() and is_fast(row[0]) else 0 for row in circles])

    @staticmethod
    def of(grid: Rings) -> "GridTables":
        """Equal grids share their tables, for as long as one of them lives."""
        with _lock:
            if grid.tables is None:
                key = (grid.pixels.label, grid.ranks.size, grid.ranks.rank)
                grid.tables = _in_use[key] = _in_use.get(key) or GridTables(grid)
        return grid.tables

    def footprint(self, lmax: int, active: np.ndarray) -> Footprint:
        """For a map to `lmax` on the `active` rings."""
        pair_tops = np.full(len(self._sine), -1)
        pair_tops[self._pair[active]] = highest_order(lmax, self._sine[self._pair[active]])
        block_tops = pair_tops.reshape(-1, BLOCK).max(axis=1)
        starts = np.full((len(self._sine), 2), -1)
        held = active[self._own_rings]
        rings = self._own_rings[held]
        starts[self._pair[rings], self._is_south[rings]] = self._ring_starts[held]
        own = self.own_pairs[self._ranks.rank]
        return Footprint(block_tops, starts[own].mT, pair_tops[own].max(axis=1), block_tops[own // BLOCK].max(axis=1))
