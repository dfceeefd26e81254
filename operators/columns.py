"""Matrices of a few columns. Their amplitudes are a short vector, of which every rank holds a whole copy."""

import numpy as np

from . import kernels
from .base import Operator
from .kernels import Vectors
from .spaces import Space


class Columns(Operator):
    """The matrix whose `columns` are given vectors of `space`, in either precision."""

    def __init__(self, space: Space, columns: Vectors) -> None:
        super().__init__(Space("amplitudes", len(columns)), space)
        self.columns = columns

    def apply(self, x: np.ndarray) -> np.ndarray:
        total = np.zeros_like(x, np.float64, shape=self.target.size)
        self.add_to(total, x)
        return total

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        kernels.add_columns(total, self.columns, x)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self.target.ranks.sum(kernels.project(y, self.columns))


class UnitColumns(Operator):
    """The matrix whose columns are unit vectors of `space`. Each rank names its own `entries`; rank 0's come first."""

    def __init__(self, space: Space, entries: np.ndarray) -> None:
        counts = space.ranks.collect(entries.size)
        first = sum(counts[: space.ranks.rank])
        super().__init__(Space("amplitudes", sum(counts)), space)
        self.entries = entries
        self._own = slice(first, first + entries.size)

    def apply(self, x: np.ndarray) -> np.ndarray:
        vector = np.zeros_like(x, np.float64, shape=self.target.size)
        vector[self.entries] = x[self._own]
        return vector

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        amplitudes = np.zeros_like(y, np.float64, shape=self.domain.size)
        amplitudes[self._own] = y[self.entries]
        return self.target.ranks.sum(amplitudes)
