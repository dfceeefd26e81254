"""Multigrid for F + LᵀL, on the smooth modes that the data leave to the prior.

Components are scaled so that every θ is one. They then share one sparse matrix per level and differ only in the small
block F of each node, so partial masks, faint components and varying SEDs need no special care. The basis functions
are splines on ever coarser grids, and a level keeps only those that the data do not pin down.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ...operators.kernels import kernel
from ...operators.per_pixel import Elimination

WEAK = 0.5  # where the mean F is above this in every direction, the blocks (F + B)⁻¹ need no help
PINNED = 3.0  # further down, a node is dropped once its data outweigh its prior by this factor
DIRECT = 2000  # a level with no more unknowns than this is factorised
SWEEPS = 2


def shifted_inverse(blocks: np.ndarray, shift: np.ndarray | float) -> np.ndarray:
    """(F + shift·I)⁻¹ for semidefinite blocks (row, column, node)."""
    shifted, rounding = blocks.copy(), 1e-14 * np.einsum("iip->p", blocks)
    for index in range(len(blocks)):
        shifted[index, index] += shift + rounding
    return Elimination.of(shifted, np.ones(len(blocks), bool), 0.0).inverse


def weakest(blocks: np.ndarray, floor: np.ndarray | float) -> np.ndarray:
    """In each node, a lower bound on the least eigenvalue of F + floor·I. It is tight if that one stands alone."""
    inverse = shifted_inverse(blocks, floor)
    return np.einsum("ijp,ijp->p", inverse, inverse) ** -0.5


def _lumped(blocks: np.ndarray, shares: sparse.csr_array) -> np.ndarray:
    """Hand each node's block to the coarse nodes, in the given shares."""
    coarse = np.empty((*blocks.shape[:2], shares.shape[1]))
    for i, j in zip(*np.triu_indices(len(blocks)), strict=True):
        coarse[i, j] = coarse[j, i] = blocks[i, j] @ shares
    return coarse


@dataclass(eq=False)
class _Level:
    """The matrix `stiffness` ⊗ I + `data`, on vectors (node, component). `step` interpolates from the level below."""

    stiffness: sparse.csr_array
    data: np.ndarray
    step: sparse.csr_array | None = None

    @property
    def is_small(self) -> bool:
        return self.data[0].size <= DIRECT

    @cached_property
    def _arrays(self) -> tuple[Any, ...]:
        q, blocks = self.stiffness, (self.data, shifted_inverse(self.data, self.stiffness.diagonal()))
        by_node = (np.ascontiguousarray(np.moveaxis(entry, 2, 0)) for entry in blocks)
        # Unsigned indices need no test for wrapping, and a tuple's length is known when the loop is compiled.
        return q.indptr.astype(np.uint64), q.indices.astype(np.uint32), q.data, *by_node, (0,) * len(self.data)

    def relax(self, x: np.ndarray, b: np.ndarray, backward: bool) -> None:
        for _ in range(SWEEPS):
            _sweep(*self._arrays, x, b, backward, None)

    def residual(self, x: np.ndarray, b: np.ndarray) -> np.ndarray:
        out = np.empty_like(b)
        _sweep(*self._arrays, x, b, False, out)
        return out

    @cached_property
    def factors(self) -> Any:
        nodes = np.arange(self.data.shape[2] + 1)
        blocks = sparse.bsr_array((np.moveaxis(self.data, 2, 0), nodes[:-1], nodes))
        matrix = sparse.csc_array(sparse.kron(self.stiffness, np.eye(len(self.data))) + blocks)
        matrix += sparse.diags_array(1e-13 * matrix.diagonal())  # splines cut down to a small hole can coincide
        return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


class SplineMultigrid:
    """One W-cycle, which starts at half the resolution, since the pixels' own blocks deal with all that is finer.

    Args:
        data: F in each pixel, as (component, component, pixel).
        stand_in: A sparse matrix that is close to L on smooth maps.
        interpolations: From each coarser grid to the one before, starting with the one onto the pixels.

    Attributes:
        pixels: The pixels on which the cycle acts. There may be none.
    """

    def __init__(
        self, data: np.ndarray, stand_in: sparse.csr_array, interpolations: Iterable[sparse.csr_array]
    ) -> None:
        remaining = iter(interpolations)
        step = next(remaining)
        # Squared shares, as on the diagonal of PᵀFP, let a spline reach closer to the rim of a mask than plain ones.
        shares = step.power(2)
        shares.data /= shares.sum(axis=1).repeat(np.diff(shares.indptr))
        data = _lumped(data, shares)
        kept = np.flatnonzero(weakest(data, 1e-3) < WEAK * shares.sum(axis=0))
        del shares
        step = step[:, kept]
        self.pixels, rough = np.flatnonzero(np.diff(step.indptr)), stand_in @ step
        self._step = step[self.pixels]
        self._levels = [_Level((rough.T @ rough).tocsr(), data[:, :, kept])]
        while kept.size and not self._levels[-1].is_small and (whole := next(remaining, None)) is not None:
            kept = self._coarsen(whole[kept])

    def _coarsen(self, step: sparse.csr_array) -> np.ndarray:
        """Add a level, and return which nodes of its grid it keeps."""
        fine, touched = self._levels[-1], np.unique(step.indices)
        step = step[:, touched]
        # These shares bound PᵀFP from above, so no coarse correction overshoots and the W-cycle stays positive.
        size = abs(step)
        data = _lumped(fine.data, sparse.diags_array(size.sum(axis=1)) @ size)
        stiffness = (step.T @ (fine.stiffness @ step)).tocsr()
        diagonal = stiffness.diagonal()
        kept = np.flatnonzero(weakest(data, 1e-3 * diagonal) < PINNED * diagonal)
        if kept.size:
            fine.step = step[:, kept]
            self._levels.append(_Level(stiffness[kept][:, kept], data[:, :, kept]))
        return touched[kept]

    def apply(self, r: np.ndarray) -> np.ndarray:
        """On vectors (pixel, component), over `pixels`."""
        b = self._step.T @ r
        return self._step @ self._cycle(0, np.zeros_like(b), b)

    def _cycle(self, depth: int, x: np.ndarray, b: np.ndarray) -> np.ndarray:
        level = self._levels[depth]
        if level.is_small:
            return level.factors.solve(b.reshape(-1)).reshape(b.shape)
        level.relax(x, b, backward=False)
        if level.step is not None:
            residual = level.step.T @ level.residual(x, b)
            correction = np.zeros_like(residual)
            for _ in range(1 if self._levels[depth + 1].is_small else 2):
                correction = self._cycle(depth + 1, correction, residual)
            x += level.step @ correction
        level.relax(x, b, backward=True)
        return x


@kernel
def _sweep(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    data: np.ndarray,
    inverse: np.ndarray,
    components: tuple[int, ...],
    x: np.ndarray,
    b: np.ndarray,
    backward: bool,
    residual: np.ndarray | None,
) -> None:
    """One sweep of block Gauss-Seidel on `x` or, given an array for it, only the residual."""
    n, flat = len(components), x.reshape(-1)
    r = np.empty(n)
    for turn in range(len(x)):
        p = len(x) - 1 - turn if backward else turn
        for i in range(n):
            total = b[p, i]
            for j in range(n):
                total -= data[p, i, j] * x[p, j]
            r[i] = total
        for k in range(starts[p], starts[p + 1]):
            value, first = values[k], columns[k] * n
            for i in range(n):
                r[i] -= value * flat[np.uint64(first + i)]
        for i in range(n):
            if residual is not None:
                residual[p, i] = r[i]
            else:
                for j in range(n):
                    x[p, i] += inverse[p, i, j] * r[j]
