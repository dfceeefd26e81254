"""Harmonic coefficients as real vectors, and operators that act on each multipole alone."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .base import Operator
from .kernels import kernel
from .ranks import ALONE, Ranks
from .spaces import Space, leaves
from .threads import over_ranges


class HarmonicSpace(Space):
    """The coefficients of one scalar field. Under a spectrum C_l, every entry has variance C_l.

    Entries are grouped by *degree*, an index into `ell`; a *table* is an array with one row per degree.
    On the sphere the degree is l, and the entries run in healpy's order: a_l0, then √2 (Re a_lm, Im a_lm) for each
    m > 0. Ranks take the orders m in turn. On a flat patch each mode is a degree of its own, sorted by l = |k|,
    which is the same layout with m = 0 alone.
    """

    def __init__(self, label: str, ell: np.ndarray, highest_order: int, ranks: Ranks = ALONE) -> None:
        self.ell = ell
        self.degrees = len(ell)
        every = np.arange(highest_order + 1)
        lengths = (self.degrees - every) * np.where(every == 0, 1, 2)
        mine = slice(ranks.rank, None, ranks.size)
        runs = np.column_stack([np.cumsum(lengths) - lengths, lengths])[mine]
        super().__init__(label, lengths.sum(), runs, ranks)
        self.orders = every[mine].copy()
        self.starts = np.cumsum(lengths[mine]) - lengths[mine]
        self.multiplicity = 2 * np.minimum(np.arange(self.degrees), highest_order) + 1

    @cached_property
    def degree(self) -> np.ndarray:
        """The degree of each entry on this rank."""
        runs = [np.arange(m, self.degrees, dtype=np.int32).repeat(2 if m else 1) for m in self.orders]
        return np.concatenate([np.empty(0, np.int32), *runs])

    def sum_by_degree(self, x: np.ndarray) -> np.ndarray:
        return self.ranks.sum(np.bincount(self.degree, x, self.degrees))

    def spectrum(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        """The power of `a`, or its cross power with `b`, per degree."""
        return self.sum_by_degree(a * (a if b is None else b)) / self.multiplicity


class Runs(NamedTuple):
    """A `PerDegree` as its loops read it. A *run* holds the entries of one field and one order m.

    Attributes:
        table: (goal, source, degree).
        ends: (goal, source): the degree from which the table is zero, so that no work goes into dead multipoles.
        orders: Those of this rank.
        schedule: The orders' indices, long and short runs in turn, so that equal ranges are equal work.
        source_starts, goal_starts: (field, index of the order): where each run starts in its vector.
        goal_degrees: How many degrees each goal has.
    """

    table: np.ndarray
    ends: np.ndarray
    orders: np.ndarray
    schedule: np.ndarray
    source_starts: np.ndarray
    goal_starts: np.ndarray
    goal_degrees: np.ndarray


class PerDegree(Operator):
    """One small matrix per degree, between stacks of harmonic fields: mixing, beams, C⁻¹ and the like.

    `blocks` is (degrees, target fields, domain fields); a one-dimensional table is a filter on every field alike.
    The fields may end at different degrees, and so may `blocks`. Results have the precision of the input,
    or `dtype` if that is given, and then the adjoint's are in double precision. The sums themselves
    are always formed in double precision.
    """

    def __init__(self, blocks: np.ndarray, domain: Space, target: Space | None = None, dtype: Any = None) -> None:
        super().__init__(domain, target)
        sources, goals = _harmonic_fields(self.domain), _harmonic_fields(self.target)
        if blocks.ndim == 1:
            blocks = blocks[:, None, None] * np.eye(len(sources))
        if blocks.shape[1:] != (len(goals), len(sources)):
            raise ValueError(f"blocks of shape {blocks.shape} do not map [{self.domain}] to [{self.target}]")
        self.blocks = blocks
        self._dtype = dtype
        self._adjoint_dtype = None if dtype is None else np.float64
        orders = max((field.orders for field in (*sources, *goals)), key=len)
        table = np.ascontiguousarray(blocks.transpose(1, 2, 0), dtype=np.float64)
        source_starts, source_degrees = _layout(sources, len(orders))
        goal_starts, goal_degrees = _layout(goals, len(orders))
        last = np.max((table != 0) * np.arange(1, len(blocks) + 1), axis=2, initial=0)
        ends = np.minimum(last, np.minimum.outer(goal_degrees, source_degrees))
        turn = np.arange(len(orders))
        schedule = np.where(turn % 2, len(turn) - 1 - turn // 2, turn // 2)
        self._runs = Runs(table, ends, orders, schedule, source_starts, goal_starts, goal_degrees)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._run(x, np.empty_like(x, self._dtype, shape=self.target.size), False)

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        self._run(x, total, True)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._transposed.apply(y)

    def _adjoint(self) -> Operator:
        return self._transposed

    @cached_property
    def _transposed(self) -> "PerDegree":
        transposed = PerDegree(self.blocks.mT, self.target, self.domain, self._adjoint_dtype)
        transposed._adjoint_dtype = self._dtype
        return transposed

    def _run(self, x: np.ndarray, out: np.ndarray, accumulate: bool) -> np.ndarray:
        if x.size != self.domain.size:
            raise ValueError(f"a vector of {x.size} entries is not in [{self.domain}]")
        over_ranges(_multiply_runs, len(self._runs.orders), *self._runs, x, out, accumulate, work=x.size + out.size)
        return out


def _layout(fields: list[HarmonicSpace], orders: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the runs of a stack of fields start, and how many degrees each field has."""
    starts = np.zeros((len(fields), orders), np.int64)
    offset = 0
    for row, field in zip(starts, fields, strict=True):
        row[: len(field.starts)] = offset + field.starts
        offset += field.size
    return starts, np.array([field.degrees for field in fields], np.int64)


def _harmonic_fields(space: Space) -> list[HarmonicSpace]:
    fields = [leaf for leaf in leaves(space) if isinstance(leaf, HarmonicSpace)]
    if len(fields) != len(leaves(space)):
        raise ValueError(f"[{space}] is not a stack of harmonic fields")
    return fields


@kernel
def _multiply_runs(
    table: np.ndarray,
    ends: np.ndarray,
    orders: np.ndarray,
    schedule: np.ndarray,
    source_starts: np.ndarray,
    goal_starts: np.ndarray,
    goal_degrees: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    accumulate: bool,
    start: int,
    stop: int,
) -> None:
    """One order m at a time, whose runs stay in cache, so that memory is read and written once."""
    scratch = np.empty(2 * goal_degrees.max())
    for run in schedule[start:stop]:
        m = orders[run]
        width = 2 if m else 1
        for i in range(table.shape[0]):
            total = scratch[: max(width * (goal_degrees[i] - m), 0)]
            total[:] = 0.0
            for j in range(table.shape[1]):
                factor, source = table[i, j, m : ends[i, j]], x[source_starts[j, run] :]
                if m:
                    for k in range(factor.size):
                        total[2 * k] += factor[k] * source[2 * k]
                        total[2 * k + 1] += factor[k] * source[2 * k + 1]
                else:
                    for k in range(factor.size):
                        total[k] += factor[k] * source[k]
            goal = out[goal_starts[i, run] :]
            if accumulate:
                for k in range(total.size):
                    goal[k] += total[k]
            else:
                for k in range(total.size):
                    goal[k] = total[k]
