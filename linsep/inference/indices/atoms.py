"""The overcomplete dictionary of Eq. 26: single pixels, smooth bumps of every width, and the constant.

Level j has one atom per pixel of the grid halved j times: that pixel, interpolated bilinearly one halving at a time
back to the full grid. On a flat patch this makes quadratic B-splines. The atoms of each level sum to one.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import sparse

from .grids import Grid, halvings

BUMP_PEAK = 9 / 16


class Dictionary:
    """Ψ, applied as a cascade, so that all the levels together cost a third more than the first."""

    def __init__(self, grid: Grid) -> None:
        grids = halvings(grid)
        self._refinements = [fine.interpolation(coarse) for fine, coarse in pairwise(grids)]
        self._refinements.append(sparse.csr_array(np.ones((grids[-1].size, 1))))
        self._coarsenings = [refinement.T.tocsr() for refinement in self._refinements]
        edges = np.cumsum([0, *(level.size for level in grids), 1]).tolist()
        self.levels = [slice(start, stop) for start, stop in pairwise(edges)]
        self.size: int = edges[-1]

    @property
    def peaks(self) -> np.ndarray:
        """The height of each atom."""
        peaks = np.full(self.size, BUMP_PEAK)
        peaks[self.levels[0]] = peaks[-1] = 1
        return peaks

    def synthesize(self, coefficients: np.ndarray) -> np.ndarray:
        """Ψα."""
        total = coefficients[self.levels[-1]]
        for refinement, level in zip(self._refinements[::-1], self.levels[-2::-1], strict=True):
            total = refinement @ total
            total += coefficients[level]
        return total

    def analyze(self, values: np.ndarray) -> np.ndarray:
        """Ψᵀ `values`."""
        parts = [values]
        for coarsening in self._coarsenings:
            parts.append(coarsening @ parts[-1])
        return np.concatenate(parts)

    def squared_norms(self, weight: np.ndarray) -> np.ndarray:
        """Σ_p ψ_k(p)² weight(p), for every atom k."""
        gram, parts = sparse.diags_array(weight, format="csr"), [weight]
        for coarsening, refinement in zip(self._coarsenings, self._refinements, strict=True):
            gram = coarsening @ (gram @ refinement)
            parts.append(gram.diagonal())
        return np.concatenate(parts)

    def matrices(self) -> Iterator[sparse.csc_array]:
        """The atoms of each level in turn, as the columns of a matrix."""
        atoms = sparse.eye_array(self.levels[0].stop, format="csr")
        yield atoms.tocsc()
        for refinement in self._refinements:
            atoms = atoms @ refinement
            yield atoms.tocsc()
