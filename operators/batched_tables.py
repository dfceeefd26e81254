"""What the batched transform keeps for a grid: its ring pairs in SIMD lanes, and where each recurrence starts."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from .lane_fft import is_fast
from .lanes import LANES, ROW
from .legendre import BLOCK, Recurrence, fill_tables
from .legendre_tables import log2_first
from .recycling import aligned_empty
from .ring_fourier import Groups
from .rings import Rings
from .threads import side_by_side, thread_count

SPARE_MULTIPOLES = 32  # the recurrence is tabled this much further than asked, so that it is seldom made again
# Within a block, sin^m θ differs by up to exp(lmax × the block's extent in θ), and double precision must span that.
WIDEST_RANGE = 550
# Below this many entries of work, waking threads costs more than it saves. A kernel does about one in a nanosecond.
SMALLEST_SHARED = 100_000

_in_use: WeakValueDictionary[Any, "GridTables"] = WeakValueDictionary()
_lock = threading.Lock()


def on_every_thread(kernel: Callable[..., None], *arguments: Any, work: int) -> None:
    """Call `kernel(*arguments, thread, threads)`, for a kernel whose threads take the orders in turn."""
    threads = min(thread_count(), max(work // SMALLEST_SHARED, 1))
    side_by_side([partial(kernel, *arguments, thread, threads) for thread in range(threads)])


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
        self._recurrence: tuple[int, Recurrence] | None = None
        count = int(grid.pair.max()) + 1
        self.blocks = -(-count // (BLOCK * ranks.size)) * ranks.size
        ring = np.zeros(self.blocks * BLOCK, np.int64)  # one of each pair; the padding repeats the last
        ring[grid.pair] = np.arange(len(grid.pair))
        ring[count:] = ring[count - 1]
        self._sine = np.sin(grid.theta[ring])
        self._cosine = np.abs(np.cos(grid.theta[ring]))
        self.own_pairs = np.argsort(grid.owners(np.arange(len(ring))), kind="stable").reshape(ranks.size, -1, LANES)

        own = self.own_pairs[ranks.rank]
        circles = grid.nphi[ring[own]]
        cosecant = 1 / np.maximum(self._sine[own], 1e-3)  # nearer the pole, spin 2 is left to the exact transform
        constants = np.stack(
            [
                np.ones(own.shape),
                self._cosine[own],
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

    def recurrence(self, lmax: int) -> Recurrence:
        """The table to `lmax` or beyond."""
        with _lock:
            if self._recurrence is None or self._recurrence[0] < lmax:
                self._recurrence = None  # to free its memory first
                self._recurrence = lmax + SPARE_MULTIPOLES, self._tabulate(lmax + SPARE_MULTIPOLES)
            return self._recurrence[1]

    def _tabulate(self, lmax: int) -> Recurrence:
        orders = np.arange(self._ranks.rank, lmax + 1, self._ranks.size)
        starts = np.append(0, np.cumsum((lmax - orders) // 2 + 1))
        squares = (self._cosine**2).reshape(self.blocks, ROW, LANES)
        table = Recurrence(
            orders=orders,
            starts=starts,
            steps=np.empty((starts[-1], 2)),
            single_steps=np.empty((starts[-1], 2), np.float32),
            factors=np.empty((starts[-1], 3), np.float32),
            squares=squares,
            remainders=(squares - squares.astype(np.float32)).astype(np.float32),
            turns=np.empty((self.blocks, len(orders), 2), np.int64),
            seeds=aligned_empty((self.blocks, len(orders), 2, ROW, LANES), np.float64),
        )
        log2_sine = np.log2(np.maximum(self._sine, 1e-100)).reshape(self.blocks, BLOCK)
        if len(orders):
            on_every_thread(fill_tables, table, log2_sine, log2_first(lmax), work=table.seeds.size)
        return table
