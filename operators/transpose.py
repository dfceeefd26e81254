"""The one exchange in a spherical transform that ranks share."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from .ranks import Ranks

SHORTEST_MESSAGE = 50_000  # coefficients
MOST_BATCHES = 8

RingWork = Callable[[np.ndarray, slice], object]


def batch_count(coefficients: int, ranks: int) -> int:
    """For a rank that holds so many `coefficients`. Rings go in batches, so that it never holds all of them twice."""
    return min(max(coefficients // ranks // SHORTEST_MESSAGE, 1), MOST_BATCHES)


class Transpose:
    """Moves Legendre coefficients (map, ring, order) between being shared by order and being shared by ring.

    Ranks take the `orders` in turn. Shared by order, the rings are sorted by owner, and rank r has `ring_counts[r]`.

    Attributes:
        shape: (ring, order) of this rank's orders on all rings. Rows are padded to an odd length, because the
            Legendre transform walks down the columns, and rows a power of two apart evict each other from the cache.
    """

    def __init__(self, ranks: Ranks, ring_counts: Sequence[int], orders: int) -> None:
        self._ranks = ranks
        self._orders = orders
        self._order_counts = [len(range(rank, orders, ranks.size)) for rank in range(ranks.size)]
        self.shape = (sum(ring_counts), self._order_counts[ranks.rank] | 1)
        firsts = [0, *accumulate(ring_counts)][:-1]
        self._first = firsts[ranks.rank]
        batches = batch_count(max(ring_counts) * orders, ranks.size)
        self._batches = [
            [
                slice(first + count * batch // batches, first + count * (batch + 1) // batches)
                for first, count in zip(firsts, ring_counts, strict=True)
            ]
            for batch in range(batches)
        ]

    def to_rings(self, leg: np.ndarray, use: RingWork) -> None:
        """From this rank's orders on all rings, call `use(all orders, rings)` for slices of this rank's rings."""
        ranks = self._ranks
        if ranks.size == 1:
            use(leg[..., : self._orders], slice(None))
            return
        for batch in self._batches:
            own, joined, incoming = self._buffers(batch, leg)
            for goal, source in zip(joined, leg, strict=True):
                outgoing = [source[rings] for rings in batch]
                ranks.exchange(outgoing, incoming)
                for rank, piece in enumerate(incoming):
                    padded = outgoing[rank] if piece is None else piece
                    goal[:, rank :: ranks.size] = padded[:, : self._order_counts[rank]]
            if joined.size:
                use(joined, own)

    def from_rings(self, leg: np.ndarray, make: RingWork) -> None:
        """The reverse: `make(all orders, rings)` fills its array, and this fills `leg`."""
        ranks = self._ranks
        if ranks.size == 1:
            make(leg[..., : self._orders], slice(None))
            return
        for batch in self._batches:
            own, joined, outgoing = self._buffers(batch, leg)
            if joined.size:
                make(joined, own)
            for goal, source in zip(leg, joined, strict=True):
                incoming = [goal[rings] for rings in batch]
                for rank, piece in enumerate(outgoing):
                    padded = incoming[rank] if piece is None else piece
                    padded[:, : self._order_counts[rank]] = source[:, rank :: ranks.size]
                ranks.exchange(outgoing, [None if rank == ranks.rank else into for rank, into in enumerate(incoming)])

    def _buffers(self, batch: list[slice], leg: np.ndarray) -> tuple[slice, np.ndarray, list[np.ndarray | None]]:
        """This rank's rings in the batch, room for all orders on them, and room for each other rank's orders."""
        own = self._ranks.rank
        start, count = batch[own].start - self._first, batch[own].stop - batch[own].start
        pieces = [
            None if rank == own else np.empty((count, orders | 1), leg.dtype)
            for rank, orders in enumerate(self._order_counts)
        ]
        return slice(start, start + count), np.empty((len(leg), count, self._orders), leg.dtype), pieces
