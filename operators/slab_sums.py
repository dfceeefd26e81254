"""The Legendre half of a batched transform, for one slab of rings after another from the pole to the equator."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .lanes import LANES, ROW
from .latitude_interpolation import Blocks, interpolate
from .legendre import TILE, Terms, legendre_sums
from .legendre_plans import Interpolation, LegendrePlan
from .recycling import recycled
from .threads import on_every_thread, side_by_side, thread_count

SHARE_BYTES = 1 << 19  # of the nodes' sums, which leaves room in a core's own cache for the rings'
MOST_SHARES = 32  # each costs a call of both kernels


def slab_sums(plan: LegendrePlan, terms: Terms, slabs: list[range], adjoint: bool) -> "SlabSums":
    if plan.interpolation is None:
        return SlabSums(plan, terms, adjoint)
    return _InterpolatedSums(plan, plan.interpolation, terms, slabs, adjoint)


class SlabSums:
    """From the `terms` to the sums on the rings, by the recurrence on those rings. The `adjoint` adds to the terms."""

    def __init__(self, plan: LegendrePlan, terms: Terms, adjoint: bool) -> None:
        self._recurrence = plan.recurrence
        self._terms = terms
        self._adjoint = adjoint

    def run(self, leg: np.ndarray, slab: range) -> None:
        """Fill `leg`, in the form of `Blocks.values`, for the blocks of the next `slab`. The adjoint reads it."""
        if leg.size:
            on_every_thread(self._recur, leg, slab, work=len(self._terms.values) * len(slab) * 2)

    def finish(self) -> None:
        """Call it after the last slab."""

    def _recur(self, leg: np.ndarray, blocks: range, share: int, shares: int) -> None:
        tile = recycled((TILE, ROW, LANES))
        legendre_sums(self._recurrence, self._terms, leg, blocks.start, blocks.stop, tile, self._adjoint, share, shares)


class _InterpolatedSums(SlabSums):
    """The recurrence runs on the nodes. Only those that the present slab needs are held, and each is done once."""

    def __init__(
        self, plan: LegendrePlan, interpolation: Interpolation, terms: Terms, slabs: list[range], adjoint: bool
    ) -> None:
        nodes = interpolation.nodes
        tops = np.where(nodes.serves, terms.tops[:, :, None], -1).max(axis=1)
        super().__init__(plan, terms._replace(tops=tops), adjoint)
        self._interpolation = interpolation
        self._ring_tops = terms.tops
        self._orders = plan.recurrence.orders[plan.recurrence.orders <= tops.max()]
        places = max(len(nodes.needed_by(slab)) for slab in slabs)
        # With a spare order the array is strided, as the rings' is, and so the kernels are compiled only once.
        self._sums = recycled((len(tops), places, len(self._orders) + 1, 4, ROW, LANES))[:, :, :-1]
        self._held = range(0)

    def run(self, leg: np.ndarray, slab: range) -> None:
        held = self._held
        needed = self._held = self._interpolation.nodes.needed_by(slab)
        nodes = Blocks(self._sums, self._terms.tops, needed.start, needed.stop)
        rings = Blocks(leg, self._ring_tops, slab.start, slab.stop)
        if self._adjoint:
            finished = range(held.start, min(held.stop, needed.start))
            self._in_turn(
                partial(self._recur, self._sums, finished),
                partial(interpolate, self._interpolation.to_nodes, self._orders, rings, nodes.in_strips(), held.stop),
            )
        else:
            new = range(max(held.stop, needed.start), needed.stop)
            self._in_turn(
                partial(self._recur, self._sums, new),
                partial(interpolate, self._interpolation.to_rings, self._orders, nodes, rings.in_strips(), slab.start),
            )

    def finish(self) -> None:
        if self._adjoint:
            self._in_turn(partial(self._recur, self._sums, self._held))

    def _in_turn(self, *stages: Callable[[int, int], None]) -> None:
        """All the stages on one share of the orders before the next, so that the nodes' sums stay in the cache."""
        shares = max(thread_count(), min(self._sums.nbytes // SHARE_BYTES, MOST_SHARES))

        def run_share(share: int) -> None:
            for stage in stages:
                stage(share, shares)

        if self._sums.size:
            side_by_side([partial(run_share, share) for share in range(shares)])
