"""The processes that share a vector. This is the one module that sends MPI messages."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Ranks:
    """An mpi4py communicator, or a lone process if `comm` is None. Every method is collective."""

    comm: Any = None

    @property
    def size(self) -> int:
        return 1 if self.comm is None else self.comm.size

    @property
    def rank(self) -> int:
        return 0 if self.comm is None else self.comm.rank

    def collect(self, value: Any) -> list[Any]:
        """Every rank's small `value`, on every rank."""
        return [value] if self.size == 1 else self.comm.allgather(value)

    def sum(self, value: Any) -> Any:
        """Adding in rank order gives all ranks the same bits, so that they all take the same branches."""
        return reduce(np.add, self.collect(value))

    def max(self, value: Any) -> Any:
        return reduce(np.maximum, self.collect(value))

    def exchange(self, outgoing: np.ndarray, sent: list[int], received: list[int]) -> np.ndarray:
        """Send consecutive pieces of `outgoing`, of lengths `sent`, to the ranks in turn; return what arrives."""
        incoming = np.empty(sum(received), outgoing.dtype)
        self.comm.Alltoallv([outgoing, sent], [incoming, received])
        return incoming

    def concatenate(self, piece: np.ndarray) -> list[np.ndarray]:
        """Every rank's one-dimensional `piece`, on every rank, without pickling."""
        lengths = self.collect(piece.size)
        whole = np.empty(sum(lengths), piece.dtype)
        self.comm.Allgatherv(np.ascontiguousarray(piece), [whole, lengths])
        return np.split(whole, np.cumsum(lengths)[:-1])


ALONE = Ranks()
