"""The Legendre half of a batched transform, for one slab of rings after another from the pole to the equator."""

import numpy as np

from .lanes import LANES, ROW
from .latitude_interpolation import Blocks, Links, interpolate
from .legendre import TILE, Terms, legendre_sums
from .legendre_plans import Interpolation, LegendrePlan
from .recycling import recycled
from .threads import on_every_thread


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
        self._recur(leg, slab)

    def finish(self) -> None:
        """Call it after the last slab."""

    def _recur(self, leg: np.ndarray, blocks: range) -> None:
        def share(thread: int, threads: int) -> None:
            tile = recycled((TILE, ROW, LANES))
            span = blocks.start, blocks.stop
            legendre_sums(self._recurrence, self._terms, leg, *span, tile, self._adjoint, thread, threads)

        if blocks and leg.size:
            on_every_thread(share, work=len(self._terms.values) * len(blocks) * 2)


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
            self._recur(self._sums, range(held.start, min(held.stop, needed.start)))
            self._interpolate(self._interpolation.to_nodes, rings, nodes, first_new=held.stop)
        else:
            self._recur(self._sums, range(max(held.stop, needed.start), needed.stop))
            self._interpolate(self._interpolation.to_rings, nodes, rings, first_new=slab.start)

    def finish(self) -> None:
        if self._adjoint:
            self._recur(self._sums, self._held)

    def _interpolate(self, matrix: Links, source: Blocks, goal: Blocks, first_new: int) -> None:
        if self._sums.size:
            arguments = matrix, self._orders, source, goal.in_strips(), first_new
            on_every_thread(interpolate, *arguments, work=goal.values.size)
