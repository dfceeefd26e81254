"""The pixels of other ranks that a stencil or a change of grid reads."""

import numpy as np

from .rings import Rings
from .spaces import take_runs


class Halo:
    """This rank's pixels of `grid`, and those of other ranks within `reach` radians of its rings of `centre`.

    `centre` is by default `grid` itself. Making a halo is collective, and so is `extend`.
    """

    def __init__(self, grid: Rings, reach: float, centre: Rings | None = None) -> None:
        ranks = grid.ranks
        centre = centre or grid
        own = centre.theta[centre.rings]
        near = np.searchsorted(own, grid.theta + reach, "right") > np.searchsorted(own, grid.theta - reach)
        foreign = near & (grid.owner != ranks.rank)
        wanted = [np.flatnonzero(foreign & (grid.owner == rank)) for rank in range(ranks.size)]
        runs = np.column_stack([grid.ring_starts, grid.ring_lengths[grid.rings]])
        self._ranks = ranks
        self._sent = [runs[np.searchsorted(grid.rings, rings)] for rings in ranks.deal(wanted)]
        self._ends = np.cumsum([grid.ring_lengths[rings].sum() for rings in (grid.rings, *wanted)])

        held = np.concatenate([grid.rings, *wanted])
        self._ring_ends = np.cumsum(grid.ring_lengths)
        self._is_held = np.isin(np.arange(len(grid.theta)), held)
        self._shift = np.zeros(len(grid.theta), np.int64)
        self._shift[held] = np.cumsum(grid.ring_lengths[held]) - self._ring_ends[held]

    def extend(self, x: np.ndarray) -> np.ndarray:
        """This rank's share of a map, followed by the rings of the others."""
        if self._ranks.size == 1:
            return x
        extended = np.empty(self._ends[-1], x.dtype)
        own, *incoming = np.split(extended, self._ends[:-1])
        own[:] = x
        self._ranks.exchange([take_runs(x, runs) for runs in self._sent], incoming)
        return extended

    def locate(self, numbers: np.ndarray) -> np.ndarray:
        """Where the pixels with these numbers in the whole map lie in an extended one."""
        if self._ranks.size == 1:
            return numbers
        rings = np.searchsorted(self._ring_ends, numbers, "right")
        if not self._is_held[rings].all():
            raise IndexError("a pixel lies beyond the reach of the halo")
        return numbers + self._shift[rings]
