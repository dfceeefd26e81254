"""The processes that share a vector. This is the one module that sends MPI messages.

Every operation starts with a roll call, at which each rank says what it is about to do. One that has failed hands its
error to the others instead. So an error inside `Ranks.together` is raised on all ranks, and ranks that are out of step,
or wait for one that has exited, raise an error too.
"""

from __future__ import annotations

import atexit
import os
import pickle
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any

import numpy as np

LONGEST_MESSAGE = 1 << 30  # bytes; MPI before version 4 counts in 32 bits
LARGEST_COLLECTED = 1 << 12  # entries; longer arrays are reduced a stretch per rank
SPIN = 5e-3  # seconds for which a waiting rank polls without napping: a core that has slept is slow to wake
PATIENCE = 20.0  # seconds for which a rank that has failed waits to tell the others
STEPS = ("fail", "exit", "wait", "split", "collect", "exchange", "deal", "broadcast")


@dataclass(frozen=True, eq=False)
class Ranks:
    """An mpi4py communicator, or a lone process if `comm` is None. Every method is collective."""

    comm: Any = None
    size: int = 1
    rank: int = 0
    _splits: dict[int, tuple[Ranks, Ranks]] = field(default_factory=dict, repr=False)

    @staticmethod
    def of(comm: Any) -> Ranks:
        """The ranks of a user's communicator. They talk on a duplicate, made once, and never meet its own messages."""
        if comm is None or comm.size == 1:
            return ALONE
        if comm.Get_attr(_attribute()) is None:
            _abort_on_uncaught_errors()
            ranks = _adopt(comm.Dup())
            comm.Set_attr(_attribute(), ranks)
            _job.on_node = max(_job.on_node, ranks.collect(platform.node()).count(platform.node()))
        return comm.Get_attr(_attribute())

    def __reduce__(self) -> str:
        """A lone process is the one `ALONE`, wherever it is unpickled."""
        if self.size > 1:
            raise TypeError("what is spread over MPI ranks cannot be pickled; take its maps or alm instead")
        return "ALONE"

    def split(self, count: int) -> tuple[Ranks, Ranks]:
        """For `count` equal groups of neighbouring ranks: this rank's group, and its counterparts in all the groups."""
        if count in (1, self.size):
            return (self, ALONE) if count == 1 else (ALONE, self)
        if count not in self._splits:
            self.meet("split")
            group, place = divmod(self.rank, self.size // count)
            self._splits[count] = _adopt(self.comm.Split(group)), _adopt(self.comm.Split(place))
        return self._splits[count]

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error that any rank raises in this block is raised on every rank."""
        try:
            yield
        except Exception as error:
            if self.size > 1 and not (self.all_know(error) or _job.aborting):
                self._announce(error)
            raise
        self.meet()

    def all_know(self, error: BaseException | None) -> bool:
        """Whether every rank is raising this error, or the one that led to it. It sends no message."""
        return error is not None and (self in getattr(error, "known_to", ()) or self.all_know(error.__context__))

    def meet(self, step: str = "wait") -> None:
        """Wait until the other ranks have come to the same one of `STEPS`."""
        if self.size == 1:
            return
        request, _, counts = self._answer(step)
        _wait([request])
        if counts[STEPS.index(step)] == self.size:
            return
        if counts[STEPS.index("fail")] and not counts[STEPS.index("exit")]:
            rank, error = next(item for item in enumerate(self.comm.allgather(None)) if item[1] is not None)
            error.add_note(f"This error arose on rank {rank} of {self.size}.")
            error.from_other_rank = True
            error.known_to = [self]
            raise error
        abort_at_exit(1)
        steps = ", ".join(f"{count} at {name!r}" for name, count in zip(STEPS, counts, strict=True) if count)
        raise RuntimeError(
            f"the MPI ranks are out of step ({steps}). Every rank must make the same calls in the same order, "
            "including those that only read a result, such as solution.map()"
        )

    def _announce(self, error: Exception) -> None:
        call = request, _, counts = self._answer("fail")
        if _wait([request], PATIENCE) and not counts[STEPS.index("exit")]:
            self.comm.allgather(_portable(error))
            vars(error).setdefault("known_to", []).append(self)
        else:
            _job.unanswered.append(call)
            abort_at_exit(1)

    def _answer(self, step: str) -> tuple[Any, np.ndarray, np.ndarray]:
        """Start a roll call. The request needs both arrays, of which the second will count the ranks at each step."""
        own, counts = np.zeros((2, len(STEPS)), np.int32)
        own[STEPS.index(step)] = 1
        return self.comm.Iallreduce(own, counts), own, counts

    def collect(self, value: Any) -> list[Any]:
        """Every rank's small `value`, on every rank."""
        self.meet("collect")
        return [value] if self.size == 1 else self.comm.allgather(value)

    def sum(self, value: Any) -> Any:
        """Adding in rank order gives all ranks the same bits, so that they all take the same branches."""
        return self._reduce(np.add, value)

    def max(self, value: Any) -> Any:
        return self._reduce(np.maximum, value)

    def _reduce(self, operation: np.ufunc, value: Any) -> Any:
        if self.size == 1 or np.size(value) <= LARGEST_COLLECTED:
            return reduce(operation, self.collect(value))
        result = np.empty(value.shape, value.dtype)
        given, stretches = (np.array_split(array.ravel(), self.size) for array in (value, result))
        terms = np.empty((self.size, stretches[self.rank].size), value.dtype)
        self.exchange(given, list(terms))
        self.exchange([reduce(operation, terms)] * self.size, stretches)
        return result

    def exchange(self, outgoing: Sequence[np.ndarray | None], incoming: Sequence[np.ndarray | None]) -> None:
        """Send `outgoing[r]` to rank r, and fill `incoming[r]` from it. Arrays are contiguous; None is no message."""
        if (own := incoming[self.rank]) is not None:
            own[...] = outgoing[self.rank]
        # Each rank starts with its neighbour, so that they do not all write to the same one at once.
        others = [(self.rank + step) % self.size for step in range(1, self.size)]
        receiving = [(piece, rank) for rank in others for piece in _messages(incoming[rank])]
        sending = [(piece, rank) for rank in others for piece in _messages(outgoing[rank])]
        self.meet("exchange")
        _wait([self.comm.Irecv(*item) for item in receiving] + [self.comm.Isend(*item) for item in sending])

    def send(self, values: np.ndarray | None, source: int, out: np.ndarray, goal: int) -> None:
        """Copy `values` of rank `source` into `out` of rank `goal`."""
        self.exchange(
            [values if (self.rank, rank) == (source, goal) else None for rank in range(self.size)],
            [out if (rank, self.rank) == (source, goal) else None for rank in range(self.size)],
        )

    def deal(self, outgoing: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`exchange` for one-dimensional arrays of one type, whose lengths the receivers do not know."""
        if self.size == 1:
            return list(outgoing)
        sent = np.array([piece.size for piece in outgoing], np.int64)
        received = np.empty_like(sent)
        self.meet("deal")
        self.comm.Alltoall(sent, received)
        incoming = [np.empty(length, outgoing[0].dtype) for length in received]
        self.exchange([np.ascontiguousarray(piece) for piece in outgoing], incoming)
        return incoming

    def broadcast(self, value: Any, root: int = 0) -> Any:
        """The `value` of rank `root`, on every rank. It may hold arrays of any size."""
        if self.size == 1:
            return value
        buffers: list[pickle.PickleBuffer] = []
        text = pickle.dumps(value if self.rank == root else None, 5, buffer_callback=buffers.append)
        parts = [np.frombuffer(text, np.uint8), *(np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers)]
        lengths = self.collect([part.size for part in parts])[root]
        if self.rank != root:
            parts = [np.empty(length, np.uint8) for length in lengths]
        self.meet("broadcast")
        _wait([self.comm.Ibcast(piece, root) for part in parts for piece in _messages(part)])
        return value if self.rank == root else pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:]])


ALONE = Ranks()


@dataclass
class _Job:
    """This process's part in the whole job. MPI may still write to the buffers of `unanswered` roll calls."""

    memberships: list[Ranks] = field(default_factory=list)
    unanswered: list[Any] = field(default_factory=list)
    aborting: bool = False
    on_node: int = 1

    def leave(self) -> None:
        """Answer one last roll call, so that a rank that still expects this one raises an error."""
        from mpi4py import MPI

        if not (self.aborting or MPI.Is_finalized()):
            calls = [ranks._answer("exit") for ranks in self.memberships]
            _wait([call[0] for call in calls])


_job = _Job()


def ranks_on_node() -> int:
    """How many ranks of the communicators met so far, whatever their groups, share this one's memory."""
    return _job.on_node


def _adopt(comm: Any) -> Ranks:
    comm.Set_attr(_attribute(), Ranks(comm, comm.size, comm.rank))
    if not _job.memberships:
        atexit.register(_job.leave)
    _job.memberships.append(comm.Get_attr(_attribute()))
    return _job.memberships[-1]


def _messages(array: np.ndarray | None) -> list[np.ndarray]:
    if array is None or array.size == 0:
        return []
    if not array.flags.c_contiguous:
        raise ValueError("only contiguous arrays can be exchanged")
    raw = array.reshape(-1).view(np.uint8)
    return [raw[start : start + LONGEST_MESSAGE] for start in range(0, raw.size, LONGEST_MESSAGE)]


def _wait(requests: list[Any], patience: float = np.inf) -> bool:
    """MPI's own wait spins at full load and ignores signals. This one naps for a fiftieth of the time waited."""
    began = time.perf_counter()
    while requests and not type(requests[0]).Testall(requests):
        waited = time.perf_counter() - began
        if waited > patience:
            return False
        if waited > SPIN:
            time.sleep(min(waited / 50, 2e-3))
        else:
            os.sched_yield()
    return True


def _portable(error: Exception) -> Exception:
    """The error without whatever it holds, which may be large or may not pickle."""
    try:
        return pickle.loads(pickle.dumps(type(error)(*error.args)))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


@cache
def _attribute() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval()


def abort_at_exit(status: int) -> None:
    """Make this process end the whole job when it exits, where it would wait for the others in MPI_Finalize."""
    if "mpi4py.MPI" in sys.modules:
        from mpi4py.run import set_abort_status

        _job.aborting = True
        set_abort_status(status)


@cache
def _abort_on_uncaught_errors() -> None:
    """Once linsep works on several ranks, one that dies of an error must not leave the others waiting for ever."""
    report = sys.excepthook

    def hook(*error: Any) -> None:
        report(*error)
        abort_at_exit(1)

    sys.excepthook = hook
