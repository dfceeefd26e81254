"""One small matrix in each pixel, between stacks of maps. Blocks are (row, column, pixel)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .base import Operator
from .kernels import kernel
from .spaces import ProductSpace, Space
from .threads import over_ranges

_RUN = 1024  # pixels whose maps stay in cache together


class PerPixel(Operator):
    """Mixing, F and the like. If the last axis of `blocks` has length one, all pixels share a matrix."""

    def __init__(self, blocks: np.ndarray, pixels: Space) -> None:
        super().__init__(ProductSpace([pixels] * blocks.shape[1]), ProductSpace([pixels] * blocks.shape[0]))
        self.blocks, self._pixels = np.ascontiguousarray(blocks), pixels.size

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._run(x, np.zeros(self.target.size), False)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._run(y, np.zeros(self.domain.size), True)

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        self._run(x, total, False)

    def _run(self, x: np.ndarray, out: np.ndarray, transposed: bool) -> np.ndarray:
        source = x.reshape(self.blocks.shape[0 if transposed else 1], self._pixels)
        goal = out.reshape(self.blocks.shape[1 if transposed else 0], self._pixels)
        over_ranges(_add_products, self._pixels, self.blocks, transposed, source, goal, work=x.size + out.size)
        return out


@kernel
def _add_products(blocks: np.ndarray, transposed: bool, x: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    for first in range(start, stop, _RUN):
        last = min(first + _RUN, stop)
        for i in range(len(out)):
            goal = out[i, first:last]
            for j in range(len(x)):
                entry, source = blocks[j, i] if transposed else blocks[i, j], x[j, first:last]
                if entry.size == 1:
                    for p in range(goal.size):
                        goal[p] += entry[0] * source[p]
                else:
                    factor = entry[first:last]
                    for p in range(goal.size):
                        goal[p] += factor[p] * source[p]


def weighted_gram(columns: np.ndarray, weights: list[np.ndarray]) -> np.ndarray:
    """The blocks of AᵀWA, for A as (row, column, pixel or 1) and one map of weights per row."""
    count = columns.shape[1]
    gram = np.zeros((count, count, len(weights[0])))
    for row, weight in zip(columns, weights, strict=True):
        for i, j in zip(*np.triu_indices(count), strict=True):
            gram[i, j] += row[i] * row[j] * weight
    for i, j in zip(*np.triu_indices(count, 1), strict=True):
        gram[j, i] = gram[i, j]
    return gram


@dataclass(frozen=True, eq=False)
class Elimination:
    """Semidefinite blocks F after Gaussian elimination of the `chosen` unknowns f from the rest, r.

    Where F_ff is singular, pivoting keeps a largest independent set of them *live*, and the others are held at zero.

    Attributes:
        blocks: F_ff⁻¹ in (f, f), F_ff⁻¹F_fr in (f, r) and (r, f), and the Schur complement in (r, r).
        live: (unknown, pixel). The rest are always live.
        determined: (unknown, pixel): the live unknowns whose value does not depend on that choice of pivots.
    """

    blocks: np.ndarray
    chosen: np.ndarray
    live: np.ndarray
    determined: np.ndarray

    @classmethod
    def of(cls, blocks: np.ndarray, chosen: np.ndarray, threshold: float) -> "Elimination":
        """This overwrites `blocks`. A pivot counts as zero below `threshold` times its original diagonal entry."""
        live, determined = np.ones((2, *blocks.shape[1:]), bool)
        if chosen.any():
            over_ranges(_sweep, blocks.shape[2], blocks, chosen, threshold, live, determined, work=blocks.size)
        return cls(blocks, chosen, live, determined)

    @cached_property
    def inverse(self) -> np.ndarray:
        """F_ff⁻¹, with zeros around it."""
        return self.blocks if self.chosen.all() else self.blocks * np.outer(self.chosen, self.chosen)[:, :, None]

    @property
    def complement(self) -> np.ndarray:
        """What is known of the rest when nothing is assumed of the chosen."""
        return self.blocks[np.ix_(~self.chosen, ~self.chosen)] if self.chosen.any() else self.blocks

    @property
    def extension(self) -> np.ndarray:
        """The blocks (unknown, rest) that give the chosen unknowns their best values to go with the rest."""
        blocks = -self.blocks[:, ~self.chosen]
        blocks[~self.chosen] = np.eye(blocks.shape[1])[:, :, None]
        return blocks


@kernel
def _sweep(
    blocks: np.ndarray,
    chosen: np.ndarray,
    threshold: float,
    live: np.ndarray,
    determined: np.ndarray,
    start: int,
    stop: int,
) -> None:
    n = len(blocks)
    a, diagonal, waiting = np.empty((n, n)), np.empty(n), np.empty(n, np.bool_)
    for p in range(start, stop):
        for i in range(n):
            diagonal[i], waiting[i] = blocks[i, i, p], chosen[i]
            for j in range(n):
                a[i, j] = blocks[i, j, p]
        for _ in range(n):
            k, best = -1, threshold
            for i in range(n):
                if waiting[i] and a[i, i] > best * diagonal[i]:
                    k, best = i, a[i, i] / diagonal[i]
            if k < 0:
                break
            waiting[k], reciprocal = False, 1 / a[k, k]
            for i in range(n):
                for j in range(n):
                    if i != k and j != k:
                        a[i, j] -= a[i, k] * a[k, j] * reciprocal
            for i in range(n):
                a[i, k] = a[k, i] = a[i, k] * reciprocal
            a[k, k] = -reciprocal
        for i in range(n):
            live[i, p] = determined[i, p] = not waiting[i]
            for j in range(n):
                # The column of an unknown that is not live holds a null vector.
                if chosen[i] and waiting[j] and a[i, j] ** 2 * diagonal[i] > threshold * diagonal[j]:
                    determined[i, p] = False
                value = -a[i, j] if chosen[i] and chosen[j] else a[i, j]
                blocks[i, j, p] = 0.0 if waiting[i] or waiting[j] else value
