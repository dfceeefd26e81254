"""Independent work, such as draws, probes and simulations, spread over groups of ranks."""

from __future__ import annotations

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np

from ..errors import InputError
from . import threads
from .ranks import ALONE, Ranks

Item = TypeVar("Item")
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

MISSING_MPI = (
    "pip install 'linsep[mpi]' for mpi4py. It also needs an MPI library: your cluster's, "
    "or on a single machine pip install mpich"
)

_apart: set[Ranks] = set()  # ranks whose groups are now at work on different items


def collective(method: Method) -> Method:
    """Make a method of an object with `groups` raise an error of any rank on all of them."""

    @wraps(method)
    def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
        with self.groups.together():
            return method(self, *arguments, **options)

    return cast(Method, guarded)


class Groups:
    """The ranks of `comm` in `count` equal groups. Each group holds a whole problem, spread over its own ranks.

    Without a communicator there is one group of one process, so the same code serves with and without MPI.
    Every method is collective. Work that is spread within other spread work stays with the group that has it.

    Attributes:
        world: All the ranks.
        within: The ranks of this rank's group.
    """

    def __init__(self, comm: Any = None, count: int = 1) -> None:
        if not (comm is None or hasattr(comm, "Iallreduce")):
            raise InputError(
                f"`comm` must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}; {MISSING_MPI}"
            )
        self.world = Ranks.of(comm)
        if self.world in _apart:
            raise InputError("these ranks are at work in groups; pass the group's own communicator, `groups.comm`")
        self.require_same(count, "number of groups")
        size = self.world.size
        if not (isinstance(count, int | np.integer) and count >= 1 and size % count == 0):
            divisors = [n for n in range(1, size + 1) if size % n == 0]
            raise InputError(f"{size} rank(s) do not make {count!r} equal groups; `groups` can be one of {divisors}")
        self.within, self._across = self.world.split(count)
        _share_cores(self.world)

    def singly(self) -> Groups:
        """Each rank as a group of its own, for problems that are not spread. It sends no message."""
        groups = object.__new__(Groups)
        groups.world = self.world
        groups.within = ALONE
        groups._across = self.within if self.world in _apart else self.world
        return groups

    @property
    def across(self) -> Ranks:
        """One rank from each group. All of them hold the same share of their group's vectors."""
        return ALONE if self._across in _apart else self._across

    @property
    def comm(self) -> Any:
        """The communicator of this rank's group, or None if it is alone."""
        return self.within.comm

    @property
    def leads(self) -> bool:
        """True on the one rank that should write what all of them have computed."""
        return self.within.rank == 0 and self.across.rank == 0

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error that any rank raises in this block is raised on every rank of every group."""
        with self.across.together(), self.within.together():
            yield

    def require_same(self, value: Any, what: str) -> None:
        """Refuse if the ranks were given different values."""
        values = (self.within if self.world in _apart else self.world).collect(value)
        for rank, other in enumerate(values):
            if other != values[0]:
                raise InputError(f"all ranks need the same {what}, but rank 0 has {values[0]} and rank {rank} {other}")

    def from_leader(self, value: Result) -> Result:
        """The leading rank's `value`. Ranks that repeat a computation may round differently, and must not diverge."""
        return self.across.broadcast(self.within.broadcast(value))

    def mine(self, count: int) -> range:
        """Which of `count` items fall to this group. It sends no message."""
        return range(self.across.rank, count, self.across.size)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`[function(item) for item in items]` on every rank, with each item done by one group.

        A list of the same length is always dealt out in the same way, so `function` may keep state by position.
        It must draw its random numbers from the item alone. Its result must pickle, and may hold shares of vectors.
        """
        items = list(items)
        return list(self._round(function, items))

    def stream(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, but one item per group at a time, for results too large to keep."""
        items = list(items)
        step = self.across.size
        for start in range(0, len(items), step):
            yield from self._round(function, items[start : start + step])

    def _round(self, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
        across = self.across
        mine = self.mine(len(items))
        marks = {across, self.world} - _apart if across.size > 1 else set()
        with self.together():
            _apart.update(marks)
            try:
                results = {index: function(items[index]) for index in mine}
            finally:
                _apart.difference_update(marks)
        for index in range(len(items)):
            yield across.broadcast(results.pop(index, None), index % across.size)


@cache
def _share_cores(ranks: Ranks) -> None:
    """Unless the user has chosen a number of threads, ranks that may run on the same cores divide them."""
    if ranks.size == 1:
        return
    cores = threads.usable_cores()
    node = platform.node()
    rivals = sum(other == node and bool(cores & theirs) for other, theirs in ranks.collect((node, cores)))
    if threads.thread_count() == len(cores) and threads.threads_from_environment() is None:
        threads.set_threads(max(1, len(cores) // rivals))
