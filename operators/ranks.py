"""The processes that share a vector. This is the one module that sends MPI messages.

Every operation starts with a roll call, at which a rank that has failed hands its error to the others in place of its
data. So an error inside `Ranks.together` is raised on all ranks, and none waits for ever.
"""

from __future__ import annotations

import os
import pickle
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
PATIENCE = 20.0  # seconds for which a rank that has failed waits to tell the others
# How Open MPI, MPICH's family and Slurm's srun give a task its number and the number of tasks.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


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
            comm.Set_attr(_attribute(), _adopt(comm.Dup()))
        return comm.Get_attr(_attribute())

    def split(self, count: int) -> tuple[Ranks, Ranks]:
        """For `count` equal groups of neighbouring ranks: this rank's group, and its counterparts in all the groups."""
        if count in (1, self.size):
            return (self, ALONE) if count == 1 else (ALONE, self)
        if count not in self._splits:
            self.meet()
            group, place = divmod(self.rank, self.size // count)
            self._splits[count] = _adopt(self.comm.Split(group)), _adopt(self.comm.Split(place))
        return self._splits[count]

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error that any rank raises in this block is raised on every rank."""
        try:
            yield
        except Exception as error:
            if self.size > 1 and not (self.all_know(error) or _abandoned):
                self._roll_call(error)
            raise
        self.meet()

    def all_know(self, error: BaseException | None) -> bool:
        """Whether every rank is raising this error, or the one that led to it. It sends no message."""
        return error is not None and (self in getattr(error, "_known_to", ()) or self.all_know(error.__context__))

    def meet(self) -> None:
        """Wait for the other ranks."""
        if self.size > 1:
            self._roll_call(None)

    def _roll_call(self, own: Exception | None) -> None:
        failed, failures = np.array([own is not None], np.int32), np.zeros(1, np.int32)
        if not _wait([self.comm.Iallreduce(failed, failures)], np.inf if own is None else PATIENCE):
            abort_at_exit(1)
            _abandoned.append((failed, failures))
        elif failures[0]:
            errors = self.comm.allgather(None if own is None else _portable(own))
            first = next(rank for rank, error in enumerate(errors) if error is not None)
            error = errors[first] if own is None else own
            vars(error).setdefault("_known_to", []).append(self)
            if own is None:
                error.add_note(f"This error arose on rank {first} of {self.size}.")
                error.from_other_rank = True
                raise error

    def collect(self, value: Any) -> list[Any]:
        """Every rank's small `value`, on every rank."""
        self.meet()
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
        self.meet()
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
        self.meet()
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
        parts = [np.frombuffer(part, np.uint8) for part in (text, *(buffer.raw() for buffer in buffers))]
        lengths = self.collect([part.size for part in parts])[root]
        if self.rank != root:
            parts = [np.empty(length, np.uint8) for length in lengths]
        self.meet()
        _wait([self.comm.Ibcast(piece, root) for part in parts for piece in _messages(part)])
        return value if self.rank == root else pickle.loads(parts[0].data, buffers=[part.data for part in parts[1:]])


ALONE = Ranks()
_abandoned: list[Any] = []  # the buffers of roll calls that nobody answered, to which MPI may still write


def _adopt(comm: Any) -> Ranks:
    comm.Set_attr(_attribute(), Ranks(comm, comm.size, comm.rank))
    return comm.Get_attr(_attribute())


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
        if waited > 1e-3:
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


def launched_as() -> tuple[int, int]:
    """This process's number and the number of processes, as the launcher states them. It needs no MPI."""
    for names in LAUNCHERS:
        number, count = (os.environ.get(name, "") for name in names)
        if number.isdigit() and count.isdigit():
            return int(number), int(count)
    return 0, 1


def abort_at_exit(status: int) -> None:
    """Make this process end the whole job when it exits, where it would wait for the others in MPI_Finalize."""
    if "mpi4py.MPI" in sys.modules:
        from mpi4py.run import set_abort_status

        set_abort_status(status)


@cache
def _abort_on_uncaught_errors() -> None:
    report = sys.excepthook

    def hook(*error: Any) -> None:
        report(*error)
        abort_at_exit(1)

    sys.excepthook = hook


if launched_as()[1] > 1:  # a rank can fail before it has made its first Problem
    _abort_on_uncaught_errors()
