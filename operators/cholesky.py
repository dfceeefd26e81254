"""The inverse of a small, dense matrix."""

import numpy as np
import scipy.linalg

from .base import Symmetric
from .spaces import Space


class CholeskyInverse(Symmetric):
    """(UᵀU)⁻¹, where U is the upper triangle of `factor`. Every rank holds all of it."""

    def __init__(self, space: Space, factor: np.ndarray) -> None:
        super().__init__(space)
        self._factor = factor

    def apply(self, x: np.ndarray) -> np.ndarray:
        space = self.domain
        return space.share(scipy.linalg.cho_solve((self._factor, False), space.gather(x), check_finite=False))
