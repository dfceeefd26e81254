"""The stationary iteration x ← x + M (b − K x).

With M = (F + B)⁻¹ it is s ← (F + B)⁻¹ (b + H s), the nearest form of Eq. 19 whose fixed point is Eq. 17.
"""

from collections.abc import Callable

import numpy as np

from ..errors import ConvergenceError
from ..operators import kernels
from ..operators.base import Operator
from .cg import CGResult, ConjugateGradient, Progress
from .requests import iteration_limit

MEASURED_TO = 0.1  # the relative error of a measuring solve, which adds at most 0.5% to the result


class Relaxation:
    """Solves `judge`'s system by repeating `step`, which converges if the eigenvalues of MK lie between 0 and 2.

    The size of a step says little about the error, since the slowest modes hardly move. So the error ‖e‖²_K = rᵀK⁻¹r
    is measured by a short solve with `judge`: at every fourfold count, and before stopping. In between it is scaled
    with rᵀMr. The judge never changes the iterate.
    """

    def __init__(self, step: Operator, judge: ConjugateGradient) -> None:
        self.step = step
        self.judge = judge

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
        limit = iteration_limit(maxiter)
        space = self.judge.space
        x = space.zeros() if start is None else start.copy()
        history: list[float] = []
        ratio = 0.0
        due = 0
        for iteration in range(limit + 1):
            r = rhs - self.judge.matrix.apply(x)
            change = self.step.apply(r)
            size = abs(space.dot(r, change)) ** 0.5
            error = ratio * size
            if error <= tol or iteration in (due, limit):
                try:
                    error = measured_error(self.judge, r, tol)
                except ConvergenceError as failure:
                    failure.last = CGResult(x, iteration, np.inf, np.array([*history, np.inf]), False)
                    raise
                ratio = error / size if size else 0.0
                due = max(4 * iteration, 4)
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


def measured_error(solver: ConjugateGradient, r: np.ndarray, tol: float) -> float:
    """‖x − x*‖_K for the iterate whose residual is `r`, from above, and to a tenth of `tol` or half a percent."""
    found = solver.solve(r, MEASURED_TO * tol, relative=MEASURED_TO)
    # CG leaves a remainder that is K-orthogonal to what it found, so their squares add.
    return float(np.sqrt(abs(solver.space.dot(r, found.x)) + found.error**2))
