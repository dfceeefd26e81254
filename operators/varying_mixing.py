"""A mixing matrix that changes from pixel to pixel, between harmonic fields."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from . import kernels
from .base import LARGEST_SIDE_BY_SIDE, Operator, apply_each
from .batches import memory_batches
from .spaces import Space
from .threads import side_by_side, thread_count


class Port(NamedTuple):
    """A `part` of a vector, and the operator that turns it into one map, or into Q and U."""

    part: slice
    to_maps: Operator


class VaryingMixing(Operator):
    """Σ Y_outᵀ diag(gain) Y_in over the pairs in `gains`, at the price of one transform for each port.

    `gains[outlet, inlet]` is a map on the grid that the two ports share, and holds any quadrature weights.
    The parts of the outlets must not overlap; those of the inlets may. The transforms and the results have the
    precision `dtype`, and the results of the adjoint are double.
    """

    def __init__(
        self,
        domain: Space,
        target: Space,
        inlets: Sequence[Port],
        outlets: Sequence[Port],
        gains: Mapping[tuple[int, int], np.ndarray],
        dtype: Any = None,
    ) -> None:
        super().__init__(domain, target)
        self._inlets = inlets
        self._outlets = outlets
        self._gains = gains
        self._dtype = np.dtype(dtype or np.float64)
        self._from_inlets = [port.to_maps.T for port in inlets]
        self._from_outlets = [port.to_maps.T for port in outlets]

    def apply(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x, self._dtype, shape=self.target.size)
        self.add_to(total, x)
        return total

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        maps = self._each([port.to_maps for port in self._inlets], [x[port.part] for port in self._inlets])
        for batch in self._batches():
            mixed = {outlet: self._zeros(x, self._outlets[outlet]) for outlet in batch}
            for (outlet, inlet), gain in self._gains.items():
                if outlet in batch:
                    _add_product(mixed[outlet], gain, maps[inlet])
            parts = self._each([self._from_outlets[outlet] for outlet in batch], list(mixed.values()))
            for outlet, part in zip(batch, parts, strict=True):
                kernels.combine(total[self._outlets[outlet].part], 1, part, 1)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        maps = [self._zeros(y, port) for port in self._inlets]
        for batch in self._batches():
            ports = [self._outlets[outlet] for outlet in batch]
            seen = self._each([port.to_maps for port in ports], [y[port.part] for port in ports])
            for (outlet, inlet), gain in self._gains.items():
                if outlet in batch:
                    _add_product(maps[inlet], gain, seen[batch.index(outlet)])
        total = np.zeros_like(y, np.float64, shape=self.domain.size)
        for port, part in zip(self._inlets, self._each(self._from_inlets, maps), strict=True):
            kernels.combine(total[port.part], 1, part, 1)
        return total

    def _zeros(self, like: np.ndarray, port: Port) -> np.ndarray:
        return np.zeros_like(like, self._dtype, shape=port.to_maps.target.size)

    @property
    def _is_concurrent(self) -> bool:
        """Whether the transforms are small and many enough to run side by side, each on one thread."""
        largest = max(port.to_maps.target.size for port in self._outlets)
        is_alone = self.domain.ranks.size == 1
        return is_alone and largest <= LARGEST_SIDE_BY_SIDE and len(self._outlets) >= 2 * thread_count()

    def _each(self, operators: Sequence[Operator], vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        vectors = [vector.astype(self._dtype, copy=False) for vector in vectors]
        if self._dtype == np.float64 and self._is_concurrent and len(operators) >= thread_count():
            return side_by_side([partial(operator.apply, x) for operator, x in zip(operators, vectors, strict=True)])
        return apply_each(operators, vectors)

    def _batches(self) -> list[range]:
        """The outlets whose maps exist at one time. In single precision their transforms share work."""
        outlets = range(len(self._outlets))
        if self._dtype == np.float32:
            maps = [port.to_maps.target for port in self._outlets]
            return [outlets[batch] for batch in memory_batches([4 * m.whole_size // m.ranks.size for m in maps])]
        return [outlets] if self._is_concurrent else [outlets[index : index + 1] for index in outlets]


def _add_product(total: np.ndarray, gain: np.ndarray, values: np.ndarray) -> None:
    """total += gain × values, where `gain` is one map and the others may hold several."""
    for start in range(0, total.size, max(gain.size, 1)):
        part = slice(start, start + gain.size)
        kernels.combine(total[part], 1, kernels.multiply(values[part], gain, np.empty_like(values[part])), 1)
