"""One unbroken run of conjugate gradients, which is also a run of Lanczos on the preconditioned matrix MK."""

import numpy as np
import scipy.linalg

from ..errors import ConvergenceError
from ..operators import kernels
from ..operators.base import Operator
from .lockstep import Task


class Recurrence:
    """The iterate `x` and its residual `r`, which are updated in place. Call `turn` once, then `step` at will.

    Attributes:
        energy: rᵀMr.
        first_energy: Its value at the start.
        confirmed_energy: Its value when `r` was last computed afresh from `x`.
        least_energy: φ rᵀMr, the least that rᵀMr is anywhere in the Krylov space. Over the lowest eigenvalue of MK
            it bounds ‖x − x*‖²_K.
        gained: By how much ‖x − x*‖²_K has fallen since the start.
        lengths, weights: The step lengths a_k and the direction weights b_k.
    """

    def __init__(self, preconditioner: Operator, x: np.ndarray, r: np.ndarray) -> None:
        self.x = x
        self.r = r
        self.energy = self.first_energy = self.confirmed_energy = self.least_energy = np.inf
        self.gained = 0.0
        self.lengths: list[float] = []
        self.weights: list[float] = []
        self._preconditioner = preconditioner
        self._space = preconditioner.domain

    @property
    def steps(self) -> int:
        return len(self.lengths)

    def step(self, matrix: Operator) -> Task[None]:
        yield from self.advance(matrix)
        yield from self.turn()

    def advance(self, matrix: Operator) -> Task[None]:
        """Move to the minimum of the error along the direction."""
        image = yield matrix, self._direction
        curvature = self._space.dot(self._direction, image)
        if not 0 < curvature < np.inf:
            raise ConvergenceError(
                f"the matrix is not positive definite in double precision: a direction has pᵀKp = {curvature:g}. "
                "In a separation, that is a mode which neither the data nor a prior determine; give it a prior"
            )
        length = self.energy / curvature
        kernels.combine(self.x, 1, self._direction, length)
        kernels.combine(self.r, 1, image, -length)
        self.lengths.append(length)
        self.gained += length * self.energy

    def turn(self) -> Task[None]:
        """Find the next direction from the residual."""
        z = yield self._preconditioner, self.r
        energy = self._space.dot(self.r, z)
        if not 0 <= energy < np.inf:
            raise ConvergenceError(f"the preconditioner is not positive definite, or NaN arose: rᵀMr = {energy:g}")
        if self.lengths:
            self.weights.append(energy / self.energy)
            self.least_energy *= energy / (energy + self.least_energy)
            kernels.combine(self._direction, self.weights[-1], z, 1)
        else:
            self.first_energy = self.confirmed_energy = self.least_energy = energy
            self._direction: np.ndarray = z
        self.energy = energy

    def tridiagonal(self) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal and the off-diagonal of the Lanczos matrix."""
        lengths = np.array(self.lengths)
        weights = np.array(self.weights[: self.steps - 1])
        return 1 / lengths + np.append(0, weights / lengths[:-1]), np.sqrt(weights) / lengths[:-1]

    def lowest_eigenvalue(self) -> float:
        """That of the Lanczos matrix, which approaches that of MK from above. It is ∞ before the first step."""
        if not self.lengths:
            return np.inf
        # Bisection to full relative accuracy, which the default tolerance lacks when the spectrum is wide.
        values = scipy.linalg.eigvalsh_tridiagonal(*self.tridiagonal(), "i", (0, 0), tol=np.finfo(float).tiny)
        return max(float(values[0]), np.finfo(float).eps ** 2)
