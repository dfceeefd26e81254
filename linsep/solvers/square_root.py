"""The square root of a matrix times a vector, for a noise model that brings no root of its own."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from ..operators.base import Diagonal, Operator
from .lockstep import run_alone
from .recurrence import Recurrence

# The root converges sooner than the solve, so this fall in rᵀr leaves it an error below a thousandth.
REDUCTION = 1e-6
MOST_STEPS = 200


def times_square_root(matrix: Operator, vector: np.ndarray) -> np.ndarray:
    """B^½ v for a symmetric, positive semidefinite B. Lanczos runs twice, so that it need not store its vectors."""
    # B^½ v = B^(−½) Bv, and Bv has no share in the null space of B.
    image = matrix.apply(vector)
    *_, run = _lanczos(matrix, image)
    values, vectors = scipy.linalg.eigh_tridiagonal(*run.tridiagonal())
    weights = run.first_energy**0.5 * vectors @ (vectors[0] / np.sqrt(np.abs(values)))
    total = np.zeros_like(vector)
    for weight, state in zip(weights, _lanczos(matrix, image), strict=False):
        total += (-1) ** state.steps * weight / state.energy**0.5 * state.r
    return total


def _lanczos(matrix: Operator, vector: np.ndarray) -> Iterator[Recurrence]:
    """The state of CG at the start and after each step. Its residuals are the Lanczos vectors, in alternating signs."""
    run = Recurrence(Diagonal(matrix.domain), np.zeros_like(vector), vector.copy())
    run_alone(run.turn())
    yield run
    while run.energy > REDUCTION * run.first_energy and run.steps < MOST_STEPS:
        run_alone(run.step(matrix))
        yield run
