"""The one exchange in a spherical transform that ranks share."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from .ranks import Ranks


class Transpose:
    """Moves Legendre coefficients (map, ring, order) between being shared by order and being shared by ring.

    Ranks take the `orders` in turn. Shared by order, the rings are sorted by owner, and rank r has `ring_counts[r]`.

    Attributes:
        order_shape, ring_shape: (ring, order) on this rank, in either state.
    """

    def __init__(self, ranks: Ranks, ring_counts: Sequence[int], orders: int) -> None:
        self._ranks = ranks
        self._rings = [slice(*ends) for ends in pairwise([0, *accumulate(ring_counts)])]
        self._order_counts = [len(range(rank, orders, ranks.size)) for rank in range(ranks.size)]
        self.order_shape = (sum(ring_counts), self._order_counts[ranks.rank])
        self.ring_shape = (ring_counts[ranks.rank], orders)

    def by_ring(self, leg: np.ndarray) -> np.ndarray:
        """From this rank's orders on all rings to all orders on this rank's rings."""
        ranks = self._ranks
        if ranks.size == 1:
            return leg
        out, incoming = np.empty((len(leg), *self.ring_shape), leg.dtype), self._buffers(leg.dtype)
        for goal, source in zip(out, leg, strict=True):
            outgoing = [source[rings] for rings in self._rings]
            ranks.exchange(outgoing, incoming)
            for rank, piece in enumerate(incoming):
                goal[:, rank :: ranks.size] = outgoing[rank] if piece is None else piece
        return out

    def by_order(self, leg: np.ndarray) -> np.ndarray:
        """The inverse of `by_ring`."""
        ranks = self._ranks
        if ranks.size == 1:
            return leg
        out, outgoing = np.empty((len(leg), *self.order_shape), leg.dtype), self._buffers(leg.dtype)
        for goal, source in zip(out, leg, strict=True):
            incoming = [goal[rings] for rings in self._rings]
            for rank, piece in enumerate(outgoing):
                (incoming[rank] if piece is None else piece)[:] = source[:, rank :: ranks.size]
            ranks.exchange(outgoing, [None if rank == ranks.rank else piece for rank, piece in enumerate(incoming)])
        return out

    def _buffers(self, dtype: np.dtype) -> list[np.ndarray | None]:
        """Room for each other rank's orders on this rank's rings."""
        rings, own = self.ring_shape[0], self._ranks.rank
        return [None if rank == own else np.empty((rings, n), dtype) for rank, n in enumerate(self._order_counts)]
