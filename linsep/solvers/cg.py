"""Preconditioned conjugate gradients that stop on the error itself, in the norm of the matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import aslinearoperator

from ..errors import ConvergenceError, InputError
from ..operators import kernels
from ..operators.base import Diagonal, FromFunctions, Operator
from ..operators.spaces import Space

DEFAULT_MAXITER = 10_000
# Lanczos approaches the lowest eigenvalue from above, so the bound divides its estimate by a safety factor:
SAFETY = 3.0
SAFETY_UNINFORMED = 1e4  # if the caller knows nothing of the spectrum, which may hide a lone low eigenvalue
SAFETY_WHILE_FALLING = 10.0  # a further factor while the estimate still falls
# Until some solve has cut rᵀMr this far, the factor lies between the first two.
TRIED_AT = 1e-7
REFRESH_AT = 1e-6  # steps with a sketch of K take the true residual whenever rᵀMr has fallen by this factor
MISLED_AT = 4.0  # and if rᵀMr then jumps by this one, the run ends, because its directions are no longer conjugate


@dataclass(frozen=True)
class Progress:
    """The state after an iteration. `x` is the solver's own array, and changes with the next one."""

    iteration: int
    error: float
    tol: float
    x: np.ndarray = field(repr=False)


@dataclass(frozen=True)
class CGResult:
    """`error` estimates ‖x − x*‖_K from above, and `history` holds it for the start and for every iteration."""

    x: np.ndarray = field(repr=False)
    iterations: int
    error: float
    history: np.ndarray = field(repr=False)
    converged: bool


@dataclass
class Recurrence:
    """The state of one unbroken run of CG, which is also a run of Lanczos on the preconditioned matrix.

    Attributes:
        rz: rᵀMr for the current residual `r`.
        lengths: The step lengths a_k.
        weights: The direction weights b_k.
    """

    x: np.ndarray
    r: np.ndarray
    rz: float
    lengths: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)

    def tridiagonal(self) -> tuple[np.ndarray, np.ndarray]:
        """The diagonal and the off-diagonal of the Lanczos matrix."""
        a, b = np.array(self.lengths), np.array(self.weights[:-1])
        return 1 / a + np.append(0, b / a[:-1]), np.sqrt(b) / a[:-1]

    def lowest_eigenvalue(self) -> float:
        # Bisection to full relative accuracy, which the default tolerance lacks when the spectrum is wide.
        values = scipy.linalg.eigvalsh_tridiagonal(*self.tridiagonal(), "i", (0, 0), tol=np.finfo(float).tiny)
        return max(float(values[0]), np.finfo(float).eps ** 2)


def as_operator(matrix: Any, space: Space | None = None) -> Operator:
    """A symmetric array, sparse matrix or SciPy LinearOperator as an Operator. Given `space`, a function will do."""
    if isinstance(matrix, Operator):
        return matrix
    if space is None or hasattr(matrix, "shape"):
        matrix = aslinearoperator(matrix)
        space = space or Space("vectors", matrix.shape[0])
        if matrix.shape != (space.size, space.size) or np.issubdtype(matrix.dtype, np.complexfloating):
            raise InputError(f"expected a real {space.size} × {space.size} matrix, not {matrix.dtype} {matrix.shape}")
    return FromFunctions(space, space, lambda x: np.array(matrix(x), dtype=np.float64).reshape(-1))


class ConjugateGradient:
    """Solves K x = b for any number of right-hand sides, with K and its preconditioner M symmetric and positive.

    The error obeys ‖e‖²_K ≤ φ rᵀMr / λ, where λ is the lowest eigenvalue of MK and φ ≤ 1 follows from the direction
    weights. Lanczos estimates λ, and the lowest estimate stays with this object, because a later, warm start has a
    residual that hardly shows the slow modes.

    Attributes:
        lowest: The lowest eigenvalue of MK seen so far. It starts at `expected_lowest`, for callers who know more.
        best_reduction: The furthest that any solve has cut rᵀMr, which says how well `lowest` has been probed.
        sketch: A cheaper matrix within about 1e-4 of K, which `solve` uses for its steps. Residuals come from K
            itself now and then and at the end, so the result does not depend on it. If it misleads, it is dropped.
    """

    def __init__(
        self,
        matrix: Any,
        preconditioner: Any = None,
        *,
        expected_lowest: float = np.inf,
        sketch: Operator | None = None,
    ) -> None:
        self.matrix, self.sketch = as_operator(matrix), sketch
        self.space = self.matrix.domain
        self.preconditioner = (
            Diagonal(self.space) if preconditioner is None else as_operator(preconditioner, self.space)
        )
        self.lowest, self.best_reduction = expected_lowest, 1.0
        self._safety = SAFETY if expected_lowest < np.inf else SAFETY_UNINFORMED

    def iterate(self, x: np.ndarray, r: np.ndarray, rhs: np.ndarray | None = None) -> Iterator[Recurrence]:
        """Yield the state at the start and after each step. `x` and its residual `r` are updated in place.

        Only if `rhs` is given may the steps use the sketch, and the run then ends early if that misleads it.
        """
        matrix = self.matrix if rhs is None or self.sketch is None else self.sketch
        direction = self.preconditioner.apply(r)
        state = Recurrence(x, r, self._energy(r, direction))
        yield state
        refreshed = state.rz
        while state.rz > 0:
            image = matrix.apply(direction)
            curvature = self.space.dot(direction, image)
            if not 0 < curvature < np.inf:
                raise ConvergenceError(f"the matrix is not positive definite: a direction has pᵀKp = {curvature:g}")
            length = state.rz / curvature
            kernels.combine(x, 1, direction, length)
            kernels.combine(r, 1, image, -length)
            del image
            refresh = matrix is not self.matrix and state.rz < REFRESH_AT * refreshed
            if refresh and rhs is not None:
                r[:], refreshed = self._residual(rhs, x), state.rz
            z = self.preconditioner.apply(r)
            previous, state.rz = state.rz, self._energy(r, z)
            if refresh and state.rz > MISLED_AT * previous:
                self.sketch = None
                return
            state.lengths.append(length)
            state.weights.append(state.rz / previous)
            kernels.combine(direction, state.weights[-1], z, 1)
            del z
            yield state

    def _energy(self, r: np.ndarray, z: np.ndarray) -> float:
        rz = self.space.dot(r, z)
        if not 0 <= rz < np.inf:
            raise ConvergenceError(f"the preconditioner is not positive definite, or NaN arose: rᵀMr = {rz:g}")
        return rz

    def solve(
        self,
        rhs: np.ndarray,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
        relative: float = 0.0,
    ) -> CGResult:
        """Iterate until ‖x − x*‖_K ≤ max(`tol`, `relative` ‖x* − start‖_K), and confirm that with the true residual.

        Raises:
            ConvergenceError: With the last `CGResult` in its `last`.
        """
        if not (0 < tol < np.inf or (tol == 0 and relative > 0)):
            raise InputError(f"the tolerance must be a positive number, not {tol}")
        limit = DEFAULT_MAXITER if maxiter is None else maxiter
        if limit < 0:
            raise InputError(f"maxiter cannot be negative; got {maxiter}")
        rhs = self._vector(rhs, "the right-hand side")
        x = self.space.zeros() if start is None else self._vector(start, "the start").copy()
        r = rhs.copy() if start is None else self._residual(rhs, x)
        history: list[float] = []
        gained, confirmed = 0.0, np.inf
        try:
            while True:
                del history[-1:]  # a restart estimates the same iterate again
                for error, eigenvalue, fall in self._errors(x, r, rhs):  # noqa: B007
                    history.append(error)
                    gained += fall
                    goal = max(tol, relative * gained**0.5)
                    if progress is not None:
                        progress(Progress(len(history) - 1, error, goal, x))
                    if error <= goal:
                        break
                    if len(history) > limit:
                        raise ConvergenceError(
                            f"no convergence in {limit} iterations: the error is about {error:.3g}, not {goal:.3g}"
                        )
                # Rounding makes the updated residual drift from the true one, and the drift has an error of its own.
                drift, r = r, self._residual(rhs, x)
                kernels.combine(drift, -1, r, 1)
                hidden = (abs(self.space.dot(drift, self.preconditioner.apply(drift))) / eigenvalue) ** 0.5
                history[-1] += hidden
                if history[-1] <= goal:
                    return CGResult(x, len(history) - 1, history[-1], np.array(history), True)
                if hidden > goal and self.sketch is not None:
                    self.sketch = None
                elif history[-1] > 0.9 * confirmed:
                    raise ConvergenceError(
                        f"rounding stops the error at about {history[-1]:.3g}, above the tolerance of {goal:.3g}"
                    )
                confirmed = history[-1]
        except ConvergenceError as failure:
            history = history or [np.inf]
            failure.last = CGResult(x, len(history) - 1, history[-1], np.array(history), False)
            raise

    def _errors(self, x: np.ndarray, r: np.ndarray, rhs: np.ndarray) -> Iterator[tuple[float, float, float]]:
        """Iterate, and yield the error bound, the eigenvalue that it assumes, and the last step's fall in ‖e‖²_K."""
        lowest: list[float] = []
        first = previous = phi = 1.0
        for state in self.iterate(x, r, rhs):
            steps, fall = len(state.lengths), 0.0
            if steps == 0:
                first = state.rz
            else:
                fall, phi = state.lengths[-1] * previous, phi / (phi + state.weights[-1])
                self.lowest = min(self.lowest, state.lowest_eigenvalue())
                self.best_reduction = min(self.best_reduction, state.rz / first)
            previous = state.rz
            lowest.append(self.lowest)
            safety = float(np.clip(self.best_reduction / TRIED_AT, self._safety, SAFETY_UNINFORMED))
            if self.lowest < 0.85 * lowest[max(steps - max(2, steps // 8), 0)]:
                safety *= SAFETY_WHILE_FALLING
            eigenvalue = self.lowest / safety
            unknown = self.lowest == np.inf and state.rz > 0
            yield np.inf if unknown else (phi * state.rz / eigenvalue) ** 0.5, eigenvalue, fall

    def _residual(self, rhs: np.ndarray, x: np.ndarray) -> np.ndarray:
        r = self.matrix.apply(x)
        kernels.combine(r, -1, rhs, 1)
        return r

    def _vector(self, values: np.ndarray, what: str) -> np.ndarray:
        if np.iscomplexobj(values) or np.shape(values) != (self.space.size,):
            raise InputError(f"{what} must be a real vector of {self.space.size} entries, not {np.shape(values)}")
        vector = np.ascontiguousarray(values, dtype=np.float64)
        if not np.isfinite(self.space.dot(vector, vector)):
            raise InputError(f"{what} holds NaN or infinite values")
        return vector


def cg(
    matrix: Any,
    rhs: np.ndarray,
    tol: float = 0.1,
    maxiter: int | None = None,
    *,
    preconditioner: Any = None,
    **options: Any,
) -> CGResult:
    """Solve once with any symmetric positive definite `matrix`. `ConjugateGradient.solve` lists the options."""
    return ConjugateGradient(matrix, preconditioner).solve(rhs, tol, maxiter, **options)
