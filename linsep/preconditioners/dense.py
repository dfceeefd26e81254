"""The exact inverse of a small K."""

import numpy as np
import scipy.linalg

from ..errors import ConvergenceError
from ..operators.base import Diagonal, Operator
from ..operators.cholesky import CholeskyInverse
from ..system import System

# Added to the unit diagonal, each in turn until K factorises. CG mends the few modes that lie below it.
RIDGES = (1e-15, 1e-13, 1e-11, 1e-8)


def dense_inverse(system: System, matrix: np.ndarray | None = None) -> Operator:
    """K⁻¹ on what is solved for. `matrix` is K, if the caller has a faster way to it, and is overwritten."""
    space = system.space
    if matrix is None:
        matrix = np.empty((space.whole_size, space.whole_size))
        for index, row in enumerate(matrix):
            row[:] = space.gather(system.matrix.apply(1.0 * (space.indices() == index)))
    diagonal = matrix.diagonal().copy()
    scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros_like(diagonal), where=diagonal > 0)
    matrix *= scale
    matrix *= scale[:, None]
    outer = system.restriction @ Diagonal(space, space.share(scale))
    return outer @ CholeskyInverse(space, _factorised(matrix)[0]) @ outer.T


def _factorised(unit: np.ndarray) -> tuple[np.ndarray, bool]:
    for ridge in RIDGES:
        np.fill_diagonal(unit, 1 + ridge)
        try:
            return scipy.linalg.cho_factor(unit, check_finite=False)
        except np.linalg.LinAlgError:
            continue
    raise ConvergenceError("the matrix is not positive definite: its Cholesky factorisation fails")
