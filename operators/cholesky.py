"""The inverse of a small, dense matrix."""

from functools import cached_property

import numpy as np
import scipy.linalg

from .base import Operator, Symmetric
from .columns import Columns
from .spaces import Space


class CholeskyInverse(Symmetric):
    """(UᵀU)⁻¹, where U is the upper triangle of `factor`. Every rank holds all of it."""

    def __init__(self, space: Space, factor: np.ndarray) -> None:
        super().__init__(space)
        self._factor = factor

    def apply(self, x: np.ndarray) -> np.ndarray:
        if not isinstance(x, np.ndarray):
            inverse, transposed = self._triangles
            return inverse.apply(transposed.apply(x))
        space = self.domain
        return space.share(scipy.linalg.cho_solve((self._factor, False), space.gather(x), check_finite=False))

    @cached_property
    def _triangles(self) -> tuple[Operator, Operator]:
        """U⁻¹ and U⁻ᵀ. A GPU multiplies by them, since substitution goes an entry at a time."""
        inverse = scipy.linalg.solve_triangular(self._factor, np.eye(len(self._factor)), check_finite=False)
        return Columns(self.domain, inverse.T), Columns(self.domain, inverse)
