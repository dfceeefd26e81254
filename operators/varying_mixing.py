"""A mixing matrix that changes from pixel to pixel, between harmonic fields."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from .base import LARGEST_SIDE_BY_SIDE, Operator
from .kernels import kernel
from .spaces import Space
from .threads import over_ranges, side_by_side, thread_count


class Port(NamedTuple):
    """A `part` of a vector, and the operator that turns it into one map, or into Q and U."""

    part: slice
    to_maps: Operator


class VaryingMixing(Operator):
    """Σ Y_outᵀ diag(gain) Y_in over the pairs in `gains`, at the price of one transform for each port.

    `gains[outlet, inlet]` is a map on the grid that the two ports share, and holds any quadrature weights.
    The parts of the outlets must not overlap; those of the inlets may.
    """

    def __init__(
        self,
        domain: Space,
        target: Space,
        inlets: Sequence[Port],
        outlets: Sequence[Port],
        gains: Mapping[tuple[int, int], np.ndarray],
    ) -> None:
        super().__init__(domain, target)
        self._inlets = inlets
        self._outlets = outlets
        self._gains = gains
        largest = max(port.to_maps.target.size for port in outlets)
        self._concurrent = domain.ranks.size == 1 and largest <= LARGEST_SIDE_BY_SIDE

    def apply(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros(self.target.size)
        self.add_to(total, x)
        return total

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        maps = [port.to_maps.apply(x[port.part]) for port in self._inlets]

        def emit(outlet: int) -> None:
            port = self._outlets[outlet]
            mixed = port.to_maps.target.zeros()
            for inlet, gain in self._links(outlet):
                _add_product(mixed, gain, maps[inlet])
            total[port.part] += port.to_maps.apply_adjoint(mixed)

        for batch in self._batches():
            side_by_side([partial(emit, outlet) for outlet in batch])

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        maps = [port.to_maps.target.zeros() for port in self._inlets]
        for batch in self._batches():
            ports = [self._outlets[outlet] for outlet in batch]
            seen = side_by_side([partial(port.to_maps.apply, y[port.part]) for port in ports])
            for outlet, values in zip(batch, seen, strict=True):
                for inlet, gain in self._links(outlet):
                    _add_product(maps[inlet], gain, values)
        total = np.zeros(self.domain.size)
        for port, values in zip(self._inlets, maps, strict=True):
            total[port.part] += port.to_maps.apply_adjoint(values)
        return total

    def _links(self, outlet: int) -> list[tuple[int, np.ndarray]]:
        return [(inlet, gain) for (goal, inlet), gain in self._gains.items() if goal == outlet]

    def _batches(self) -> list[range]:
        """Small transforms run side by side. Large ones take turns, so that one of their maps exists at a time."""
        count = len(self._outlets)
        step = count if self._concurrent and count >= 2 * thread_count() else 1
        return [range(first, first + step) for first in range(0, count, step)]


def _add_product(total: np.ndarray, gain: np.ndarray, values: np.ndarray) -> None:
    """total += gain × values, where `gain` is one map and the others may hold several."""
    if gain.size:
        for goal, source in zip(total.reshape(-1, gain.size), values.reshape(-1, gain.size), strict=True):
            over_ranges(_accumulate, gain.size, goal, gain, source)


@kernel
def _accumulate(total: np.ndarray, gain: np.ndarray, values: np.ndarray, start: int, stop: int) -> None:
    for pixel in range(start, stop):
        total[pixel] += gain[pixel] * values[pixel]
