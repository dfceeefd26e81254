"""Scalar transforms of several maps on one grid at once, in single precision.

The grid is taken a *slab* of ring pairs at a time, so that the Legendre sums of whole maps are never in memory. Within
a slab, threads and ranks split the Legendre sums by order and the FFTs by ring, and ranks exchange the sums between.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .batched_tables import Footprint, GridTables
from .kernels import kernel
from .lane_fft import fft_plan
from .lanes import LANES, ROW
from .legendre import BLOCK, Terms, convert_terms
from .recycling import recycled
from .ring_fourier import Pixels, fourier_group, room_needed
from .rings import Rings
from .slab_sums import slab_sums
from .threads import on_every_thread, over_ranges, side_by_side, thread_count

SLAB = 256  # ring pairs per rank, unless the threads need more
GROUPS_PER_THREAD = 2
# The lengths of chirped FFTs: within 25% of any need, and few enough that their plans are kept.
CHIRP_SIZES = np.unique(np.outer([4, 5, 6, 9, 15], 2 ** np.arange(20)))
CHIRP_COST = 2.5  # of a chirped FFT over a plain one of the same length


class Channel(NamedTuple):
    """One field's real coordinates `x` to `lmax`, and its map. Both are contiguous and in single precision."""

    x: np.ndarray
    map: np.ndarray
    lmax: int
    footprint: Footprint
    is_spin2: bool


def transform_together(grid: Rings, channels: Sequence[Channel], *, adjoint: bool) -> None:
    """Write the rings in each channel's footprint from its field, or for the `adjoint` write the field."""
    batch = _Batch(grid, channels, adjoint)
    if adjoint:
        batch.run_slabs()
    batch.convert()
    if not adjoint:
        batch.run_slabs()


class _Batch:
    def __init__(self, grid: Rings, channels: Sequence[Channel], adjoint: bool) -> None:
        self._ranks = grid.ranks
        self._channels = channels
        self._adjoint = adjoint
        self._tables = GridTables.of(grid)
        lmax = np.array([channel.lmax for channel in channels])
        self._plan = self._tables.plans.for_batch(int(lmax.max()), len(channels))
        block_tops, starts, tops, reach = map(np.array, zip(*(channel.footprint for channel in channels), strict=True))
        counts = np.maximum((lmax[:, None] - self._plan.recurrence.orders) // 2 + 1, 0)
        self._term_edges = np.append(0, np.cumsum(counts.sum(axis=1)))
        values = recycled((self._term_edges[-1], 4))
        if adjoint:
            over_ranges(lambda start, stop: values[start:stop].fill(0), len(values), work=values.size)
        self._terms = Terms(values, np.cumsum(counts).reshape(counts.shape) - counts, lmax, block_tops)
        addresses = np.array([channel.map.ctypes.data for channel in channels], np.intp)
        self._pixels = Pixels(addresses, starts, tops, reach, np.array([channel.is_spin2 for channel in channels]))

        tops = tops.max(axis=0)
        longest = self._tables.groups.lengths.max(axis=1)
        chirped = CHIRP_SIZES[np.searchsorted(CHIRP_SIZES, longest + 2 * tops)]
        circles = self._tables.circles
        self._is_chirped = (circles == 0) | (circles > CHIRP_COST * chirped)
        self._sizes = np.where(self._is_chirped, chirped, circles)
        self._room = room_needed(int(self._sizes.max()), int(tops.max()), int(longest.max()))
        self._is_touched = reach.max(axis=0) >= 0

    def convert(self) -> None:
        """From the fields to the terms, or back."""

        def share(thread: int, threads: int) -> None:
            for channel, (start, stop) in zip(self._channels, pairwise(self._term_edges), strict=True):
                values = self._terms.values[start:stop]
                convert_terms(self._plan.recurrence, channel.x, channel.lmax, values, self._adjoint, thread, threads)

        on_every_thread(share, work=self._terms.values.size)

    def run_slabs(self) -> None:
        ranks, maps = self._ranks, len(self._channels)
        threads = thread_count()
        # Every rank must cut the same slabs.
        pairs = max(SLAB, LANES * GROUPS_PER_THREAD * int(ranks.max(threads)))
        blocks = min(-(-pairs // BLOCK) * ranks.size, self._tables.blocks)
        most_orders = int(self._terms.tops.max()) // ranks.size + 1
        storage = recycled((maps * blocks * most_orders * 4 * BLOCK,))
        self._rooms = [recycled((self._room, 2, LANES)) for _ in range(threads)]
        every = range(self._tables.blocks)
        slabs = [every[first : first + blocks] for first in every[::blocks]]
        sums = slab_sums(self._plan, self._terms, slabs, self._adjoint)
        for slab in slabs:
            top = int(self._terms.tops[:, slab.start : slab.stop].max())
            if top < 0:
                continue
            orders = len(range(ranks.rank, top + 1, ranks.size))
            shape = (maps, blocks * ROW, orders, 2, 2, LANES)
            leg = storage[: math.prod(shape)].reshape(shape)
            by_block = leg.reshape(maps, blocks, ROW, orders, 4, LANES).transpose(0, 1, 3, 4, 2, 5)
            groups = range(slab.start * ROW // ranks.size, slab.stop * ROW // ranks.size)
            if self._adjoint:
                by_ring = leg if ranks.size == 1 else self._room_by_ring(groups, top)
                self._fourier(by_ring, groups)
                self._exchange(leg, by_ring, slab, groups)
                sums.run(by_block, slab)
            else:
                if ranks.size > 1:
                    leg[:] = 0  # a rank's group takes its lanes from blocks that end at different orders
                sums.run(by_block, slab)
                by_ring = leg if ranks.size == 1 else self._room_by_ring(groups, top)
                self._exchange(leg, by_ring, slab, groups)
                self._fourier(by_ring, groups)
        sums.finish()

    def _room_by_ring(self, groups: range, top: int) -> np.ndarray:
        return recycled((len(self._channels), len(groups), top + 1, 2, 2, LANES))

    def _fourier(self, leg: np.ndarray, groups: range) -> None:
        waiting: Iterator[int] = iter([group for group in reversed(groups) if self._is_touched[group]])

        def share(thread: int, _: int) -> None:
            for group in waiting:
                plan, is_chirped = fft_plan(int(self._sizes[group])), bool(self._is_chirped[group])
                sums = (leg, group - groups.start)
                room = self._rooms[thread]
                fourier_group(self._tables.groups, self._pixels, group, *sums, plan, is_chirped, room, self._adjoint)

        on_every_thread(share, work=leg.size)

    def _exchange(self, by_order: np.ndarray, by_ring: np.ndarray, slab: range, groups: range) -> None:
        """Between this rank's orders on the whole slab and all orders on its own groups."""
        ranks = self._ranks
        if ranks.size == 1:
            return
        lanes = self._tables.own_pairs[:, groups.start : groups.stop] - slab.start * BLOCK
        dealt = np.empty((ranks.size, len(by_order), len(groups), *by_order.shape[2:]), np.float32)
        interleaved = [by_ring[:, :, rank :: ranks.size] for rank in range(ranks.size)]
        deal = [partial(_deal_lanes, by_order, lanes[rank], dealt[rank], self._adjoint) for rank in range(ranks.size)]
        if self._adjoint:
            ranks.exchange([np.ascontiguousarray(part) for part in interleaved], list(dealt))
            side_by_side(deal)
        else:
            side_by_side(deal)
            incoming = [np.empty(part.shape, np.float32) for part in interleaved]
            ranks.exchange(list(dealt), incoming)
            for part, piece in zip(interleaved, incoming, strict=True):
                part[:] = piece


@kernel
def _deal_lanes(leg: np.ndarray, pairs: np.ndarray, dealt: np.ndarray, back: bool) -> None:
    """Copy the `pairs` (group, lane) of a slab into groups of their own, or `back`."""
    stride = leg.shape[2] * 4 * LANES
    offsets = np.empty(LANES, np.uint64)
    for i in range(len(leg)):
        slab = leg[i].reshape(-1)
        for group in range(len(pairs)):
            own = dealt[i, group].reshape(-1)
            for lane in range(LANES):
                offsets[lane] = pairs[group, lane] // LANES * stride + pairs[group, lane] % LANES
            for start in range(0, stride, LANES):
                for lane in range(LANES):
                    if back:
                        slab[offsets[lane] + np.uint64(start)] = own[np.uint64(start + lane)]
                    else:
                        own[np.uint64(start + lane)] = slab[offsets[lane] + np.uint64(start)]
