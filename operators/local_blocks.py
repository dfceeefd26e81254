"""Dense matrices on a few small, perhaps overlapping, sets of a vector's entries."""

from collections.abc import Callable

import numpy as np

from .base import Symmetric
from .columns import UnitColumns
from .spaces import Space


def collect(space: Space, rows: np.ndarray) -> np.ndarray:
    """Every rank's `rows`, one after another, on every rank. `LocalBlocks` numbers the entries in this order."""
    return np.concatenate(space.ranks.collect(rows))


class LocalBlocks(Symmetric):
    """Σ_b E_b A_b E_bᵀ, where E_b holds unit vectors and A_b is symmetric. The ranks take the blocks in turn.

    Args:
        entries: Those of this rank that some block holds.
        members: (block, member): each block's places among the `entries` of all ranks. Short ones are filled up with
            any valid place.
        blocks: Gives A_b for some blocks b, as (block, member, member), with zeros for the places that only fill up.
    """

    def __init__(
        self, space: Space, entries: np.ndarray, members: np.ndarray, blocks: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        super().__init__(space)
        own = np.arange(space.ranks.rank, len(members), space.ranks.size)
        self._units = UnitColumns(space, entries)
        first = sum(space.ranks.collect(entries.size)[: space.ranks.rank])
        self._own = slice(first, first + entries.size)
        self._members = members[own]
        self._blocks = blocks(own).astype(np.float32, copy=False)

    def apply(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x)
        self.add_to(total, x)
        return total

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        values = self._units.apply_adjoint(x)
        images = np.matmul(self._blocks, values[self._members].astype(np.float32)[:, :, None])
        sums = np.bincount(self._members.reshape(-1), images.reshape(-1), values.size)
        total[self._units.entries] += self.domain.ranks.sum(sums)[self._own]
