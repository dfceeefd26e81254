"""The stationary iteration x ← x + M (b − K x).

With M = (F + B)⁻¹ it is s ← (F + B)⁻¹ (b + H s), the nearest form of Eq. 19 whose fixed point is Eq. 17.
"""

from collections.abc import Callable

import numpy as np

from ..errors import ConvergenceError, InputError
from ..operators import kernels
from ..operators.base import Operator
from .cg import DEFAULT_MAXITER, CGResult, ConjugateGradient, Progress

MEASURED_TO = 0.1  # the relative error of a measuring solve, which adds at most 0.5% to the result


class Relaxation:
    """Solves `referee`'s system by repeating `step`, which converges if the eigenvalues of MK lie between 0 and 2.

    The size of a step says little about the error, since the slowest modes hardly move. So the error ‖e‖²_K = rᵀK⁻¹r
    is measured by a short solve with `referee`: at every fourfold count, and before stopping. In between it is scaled
    with rᵀMr. The referee never changes the iterate.
    """

    def __init__(self, step: Operator, referee: ConjugateGradient) -> None:
        self.step, self.referee = step, referee

    def solve(
        self,
        rhs: np.ndarray,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> CGResult:
        """Iterate until ‖x − x*‖_K ≤ `tol`.

        Raises:
            ConvergenceError: With the last `CGResult` in its `last`.
        """
        limit, space = DEFAULT_MAXITER if maxiter is None else maxiter, self.referee.space
        if limit < 0:
            raise InputError(f"maxiter cannot be negative; got {maxiter}")
        x = space.zeros() if start is None else start.copy()
        history: list[float] = []
        ratio, due = 0.0, 0
        for iteration in range(limit + 1):
            r = rhs - self.referee.matrix.apply(x)
            change = self.step.apply(r)
            size = abs(space.dot(r, change)) ** 0.5
            error = ratio * size
            if error <= tol or iteration in (due, limit):
                error = self._measure(r, tol, CGResult(x, iteration, np.inf, np.array([*history, np.inf]), False))
                ratio, due = error / size if size else 0.0, max(4 * iteration, 4)
            history.append(error)
            if progress is not None:
                progress(Progress(iteration, error, tol, x))
            if error <= tol:
                return CGResult(x, iteration, error, np.array(history), True)
            if iteration < limit:
                kernels.combine(x, 1, change, 1)
        raise ConvergenceError(
            f"no convergence in {limit} iterations: the error is {error:.3g}, not {tol:.3g}. Relaxation is very slow "
            'in wide holes and under strong priors; method="cg" is not',
            CGResult(x, limit, error, np.array(history), False),
        )

    def _measure(self, r: np.ndarray, tol: float, unmeasured: CGResult) -> float:
        """CG leaves a remainder that is K-orthogonal to what it found, so their squares add."""
        try:
            found = self.referee.solve(r, MEASURED_TO * tol, relative=MEASURED_TO)
        except ConvergenceError as failure:
            failure.last = unmeasured
            raise
        return float(np.sqrt(abs(self.referee.space.dot(r, found.x)) + found.error**2))
