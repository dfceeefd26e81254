"""Maps with further maps laid over them, each with a gain in every pixel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import kernels
from .base import BlockDiagonal, Operator
from .spaces import ProductSpace, Space


class Layer(NamedTuple):
    """What gives further maps, the `part` of the first maps that they are added to, and their flat `gain`."""

    to_maps: Operator
    part: slice
    gain: np.ndarray


def overlay(first: Operator, layers: Sequence[Layer]) -> Operator:
    """[first, gain₁ · layer₁, …] side by side. The transforms among them share their work."""
    if not layers:
        return first
    stack = BlockDiagonal([first, *(layer.to_maps for layer in layers)], concurrent=False)
    return _AddLayers(stack.target, first.target, layers) @ stack


class _AddLayers(Operator):
    def __init__(self, stack: ProductSpace, maps: Space, layers: Sequence[Layer]) -> None:
        super().__init__(stack, maps)
        self._layers = list(zip(stack.slices[1:], layers, strict=True))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.consume(x.copy())

    def consume(self, x: np.ndarray) -> np.ndarray:
        for own, layer in self._layers:
            kernels.combine(x[layer.part], 1, kernels.multiply(x[own], layer.gain, x[own]), 1)
        return x[: self.target.size]

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        stack = np.empty_like(y, shape=self.domain.size)
        stack[: y.size] = y
        for own, layer in self._layers:
            kernels.multiply(y[layer.part], layer.gain, stack[own])
        return stack
