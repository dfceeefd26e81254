"""Where a grid runs the Legendre recurrence for each lmax, on its rings or on fewer nodes, and its tables."""

import threading
from dataclasses import dataclass

import numpy as np

from .lanes import LANES, ROW
from .latitude_interpolation import Links, Nodes
from .legendre import Recurrence, fill_tables
from .legendre_tables import log2_first
from .ranks import Ranks
from .recycling import aligned_empty
from .threads import on_every_thread

SPARE_MULTIPOLES = 32  # the recurrence is tabled this much further than asked, so that it is seldom made again
MOST_UNUSED = 1.25  # nodes serve a lower lmax than their own up to this factor, and then it gets fewer
# The time of a step, over that of one node in one map's interpolation:
SUM_COST = 0.75  # for each map's sums,
RECURRENCE_COST = 0.9  # and for the recurrence, which the maps share


@dataclass(frozen=True)
class Interpolation:
    nodes: Nodes
    to_rings: Links
    to_nodes: Links


@dataclass(frozen=True)
class LegendrePlan:
    """The `recurrence` up to `lmax` is that of the nodes if there is an `interpolation`, and else that of the rings."""

    lmax: int
    recurrence: Recurrence
    interpolation: Interpolation | None


class LegendrePlans:
    """The plans for pairs of rings at `theta` (block, ring) from the pole, which are made when first needed."""

    def __init__(self, theta: np.ndarray, ranks: Ranks) -> None:
        self._theta = theta
        self._ranks = ranks
        self._chosen: dict[tuple[int, int], LegendrePlan] = {}
        self._lock = threading.Lock()

    def for_batch(self, lmax: int, maps: int) -> LegendrePlan:
        with self._lock:
            if (lmax, maps) not in self._chosen:
                plan = self._choose(lmax, self._cheaper_nodes(lmax + SPARE_MULTIPOLES, maps))
                self._chosen[lmax, maps] = plan
            return self._chosen[lmax, maps]

    def _choose(self, lmax: int, nodes: Nodes | None) -> LegendrePlan:
        """A plan that there is, or a new one. That replaces those of its kind that it can stand in for."""
        reach = lmax + SPARE_MULTIPOLES
        unused = np.inf if nodes is None else MOST_UNUSED
        alike = {
            key: plan.lmax for key, plan in self._chosen.items() if (plan.interpolation is None) == (nodes is None)
        }
        if serving := [key for key, end in alike.items() if lmax <= end <= unused * reach]:
            return self._chosen[min(serving, key=alike.__getitem__)]
        for key, end in alike.items():
            if reach / unused < end < reach:
                del self._chosen[key]  # which frees its memory first
        if nodes is None:
            return LegendrePlan(reach, _tabulate(self._theta, reach, self._ranks), None)
        return LegendrePlan(reach, _tabulate(nodes.theta, reach, self._ranks), Interpolation(nodes, *nodes.matrices()))

    def _cheaper_nodes(self, lmax: int, maps: int) -> Nodes | None:
        """A block has lmax sin θ orders, each of which takes lmax / 4 steps on average."""
        nodes = Nodes(self._theta, lmax)
        ring_orders = np.sin(self._theta[:, -1])
        node_orders = np.sin(nodes.theta[nodes.serves.any(axis=0), -1])
        saved = (SUM_COST + RECURRENCE_COST / maps) * lmax / 4 * (ring_orders.sum() - node_orders.sum())
        return nodes if saved > ring_orders @ (nodes.last + 1 - nodes.first) else None


def _tabulate(theta: np.ndarray, lmax: int, ranks: Ranks) -> Recurrence:
    orders = np.arange(ranks.rank, lmax + 1, ranks.size)
    starts = np.append(0, np.cumsum((lmax - orders) // 2 + 1))
    squares = (np.cos(theta) ** 2).reshape(-1, ROW, LANES)
    table = Recurrence(
        orders=orders,
        starts=starts,
        steps=np.empty((starts[-1], 2)),
        single_steps=np.empty((starts[-1], 2), np.float32),
        factors=np.empty((starts[-1], 3), np.float32),
        squares=squares,
        remainders=(squares - squares.astype(np.float32)).astype(np.float32),
        turns=np.empty((len(theta), len(orders), 2), np.int64),
        seeds=aligned_empty((len(theta), len(orders), 2, ROW, LANES), np.float64),
    )
    log2_sine = np.log2(np.maximum(np.sin(theta), 1e-100))
    if len(orders):
        on_every_thread(fill_tables, table, log2_sine, log2_first(lmax), work=table.seeds.size)
    return table
