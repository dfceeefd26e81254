"""Preconditioned conjugate gradients that stop on the error itself, in the norm of the matrix."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from ..errors import ConvergenceError, InputError
from ..operators import kernels
from ..operators.base import Diagonal, FromFunctions, Operator
from ..operators.spaces import Space
from .lockstep import Task, run_alone, run_together
from .recurrence import Recurrence
from .requests import check_tolerance, iteration_limit
from .results import CGResult, Progress
from .stop_rule import ErrorBound, Spectrum, probe_spectrum

# Steps with the cheap matrix, which is within about 1e-4 of K:
REFRESH_AT = 1e-6  # take the true residual whenever rᵀMr has fallen by this factor,
MISLED_AT = 4.0  # and end the run if rᵀMr then jumps by this one, because its directions are no longer conjugate.
USUAL_DRIFT = 2e-5  # The error that it adds, over √(rᵀMr) at the last true residual, on the benchmark skies.
DRIFT_SHARE = 0.25  # Up to this share of the tolerance, a few more steps cost less than a true residual.
CHEAP_LOWEST = 1e-3  # A probe with it cannot be believed below this eigenvalue.
STALLED = 0.9  # a restart that leaves this share of the error has met the limit of rounding


@dataclass(frozen=True)
class Probe:
    """How to search MK for weak modes, once, before any result is called converged.

    Attributes:
        vector: Gives a random vector whose covariance is about M⁻¹ or more.
        exact_inverse: Gives K⁻¹, if that is affordable. It takes the place of an M that needs over `most_steps`.
    """

    vector: Callable[[], np.ndarray]
    most_steps: int
    exact_inverse: Callable[[], Operator] | None = None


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

    Args:
        matrix: K, as an array, a sparse matrix or a LinearOperator.
        preconditioner: M, in the same forms or as a function. The default is the identity.
        expected_lowest: A low estimate of the lowest eigenvalue of MK. With one, solves stop sooner.
        cheap_matrix: An operator within about 1e-4 of K, for the steps. Residuals come from K itself now and then and
            at the end, so the result does not depend on it. A solve that it misleads goes on without it.
        probe: For an M that may leave a few modes far weaker than `expected_lowest`.
    """

    def __init__(
        self,
        matrix: Any,
        preconditioner: Any = None,
        *,
        expected_lowest: float = np.inf,
        cheap_matrix: Operator | None = None,
        probe: Probe | None = None,
    ) -> None:
        self.matrix = as_operator(matrix)
        self.space = self.matrix.domain
        self.preconditioner = (
            Diagonal(self.space) if preconditioner is None else as_operator(preconditioner, self.space)
        )
        self.expected_lowest = expected_lowest
        self.cheap_matrix = cheap_matrix
        self._probe = probe
        self._probed_lowest: float | None = None

    def solve(
        self,
        rhs: np.ndarray,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
        relative: float = 0.0,
        known: Spectrum | None = None,
    ) -> CGResult:
        """Iterate until ‖x − x*‖_K ≤ max(`tol`, `relative` ‖x* − start‖_K), and confirm that with the true residual.

        Args:
            maxiter: The most iterations; 10,000 by default.
            start: The first iterate; zero by default.
            progress: Called at the start and after every iteration.
            known: The `spectrum` of an earlier result of this solver. A warm start hardly shows the slow modes.

        Raises:
            ConvergenceError: With the last `CGResult` in its `last`.
        """
        return self.solve_many([rhs], tol, maxiter, starts=[start], progress=progress, relative=relative, known=known)[
            0
        ]

    def solve_many(
        self,
        rhs: Sequence[np.ndarray],
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        starts: Sequence[np.ndarray | None] | None = None,
        progress: Callable[[Progress], None] | None = None,
        relative: float = 0.0,
        known: Spectrum | None = None,
    ) -> list[CGResult]:
        """`solve` for several right-hand sides in step, each with its own stop. All of them are in memory at once."""
        if not (tol == 0 and relative > 0):
            check_tolerance(tol)
        request = _Request(tol, relative, iteration_limit(maxiter), progress, known or Spectrum())
        solves = [_Solve(self, request, b, start) for b, start in zip(rhs, starts or [None] * len(rhs), strict=True)]
        tasks: list[Task[Any]] = [solve.run() for solve in solves]
        if self._probe is not None and self._probed_lowest is None:
            if self._probe.exact_inverse is None:
                tasks.append(self._run_probe(self._probe))
            else:  # it may change M, so it goes first
                run_alone(self._run_probe(self._probe))
        return run_together(tasks)[: len(solves)]

    def _run_probe(self, probe: Probe) -> Task[None]:
        def search(matrix: Operator) -> Task[tuple[float, bool]]:
            r = probe.vector()
            return probe_spectrum(matrix, Recurrence(self.preconditioner, np.zeros_like(r), r), probe.most_steps)

        lowest, settled = yield from search(self.cheap_matrix or self.matrix)
        if self.cheap_matrix is not None and lowest < CHEAP_LOWEST:
            lowest, settled = yield from search(self.matrix)
        if not settled and probe.exact_inverse is not None:
            self.preconditioner = probe.exact_inverse()
            self.expected_lowest = 1.0
            lowest, _ = yield from search(self.matrix)
        self._probed_lowest = lowest

    def probed_lowest(self) -> Task[float | None]:
        """The lowest eigenvalue that the probe found, once it has ended, or None if there is no probe."""
        if self._probe is not None and self._probed_lowest is None:
            yield None
        return self._probed_lowest

    def residual(self, rhs: np.ndarray, x: np.ndarray) -> Task[np.ndarray]:
        r = yield self.matrix, x
        kernels.combine(r, -1, rhs, 1)
        return r

    def likely_drift(self, run: Recurrence) -> float:
        """About the error that the cheap matrix has added since the last true residual. The next one measures it."""
        return 0.0 if self.cheap_matrix is None or not run.steps else USUAL_DRIFT * run.confirmed_energy**0.5

    def guarded_step(self, run: Recurrence, rhs: np.ndarray, harmless: float = 0.0) -> Task[bool]:
        """A step with the cheap matrix, if there is one. It gives False if that has misled the run, which must end.

        A `likely_drift` that is `harmless` is left in the residual.
        """
        if self.cheap_matrix is None:
            yield from run.step(self.matrix)
            return True
        yield from run.advance(self.cheap_matrix)
        before = run.energy
        due = before < REFRESH_AT * run.confirmed_energy and self.likely_drift(run) > harmless
        if due:
            run.r[:] = yield from self.residual(rhs, run.x)
            run.confirmed_energy = before
        yield from run.turn()
        return not (due and run.energy > MISLED_AT * before)


@dataclass(frozen=True)
class _Request:
    tol: float
    relative: float
    limit: int
    progress: Callable[[Progress], None] | None
    known: Spectrum


class _Solve:
    """One right-hand side: runs of CG, until the true residual confirms that the last has reached the goal."""

    def __init__(self, solver: ConjugateGradient, request: _Request, rhs: np.ndarray, start: np.ndarray | None) -> None:
        self._solver = solver
        self._request = request
        self._rhs = _checked_vector(solver.space, rhs, "the right-hand side")
        self._is_warm = start is not None
        self._x = (
            np.zeros_like(self._rhs) if start is None else _checked_vector(solver.space, start, "the start").copy()
        )
        self._history: list[float] = []
        self._gained = 0.0
        self._goal = request.tol
        self._is_misled = False

    def run(self) -> Task[CGResult]:
        hint = self._solver.expected_lowest
        self._bound = ErrorBound(Spectrum(hint).with_knowledge_of(self._request.known), informed=hint < np.inf)
        try:
            r = yield from self._converge()
            if hint == np.inf:
                yield from self._refuse_blind_preconditioner(r)
        except ConvergenceError as failure:
            failure.last = self._result(converged=False)
            raise
        return self._result(converged=True)

    def _result(self, converged: bool) -> CGResult:
        history = np.array(self._history or [np.inf])
        return CGResult(self._x, len(history) - 1, float(history[-1]), history, converged, self._bound.spectrum)

    def _converge(self) -> Task[np.ndarray]:
        solver, history = self._solver, self._history
        r = (yield from solver.residual(self._rhs, self._x)) if self._is_warm else self._rhs.copy()
        before = np.inf
        while True:
            gained = yield from self._descend(Recurrence(solver.preconditioner, self._x, r))
            self._gained += gained
            # Rounding makes the updated residual drift from the true one, and the drift has an error of its own.
            drift = r
            r = yield from solver.residual(self._rhs, self._x)
            kernels.combine(drift, -1, r, 1)
            energy = abs(solver.space.dot(drift, (yield solver.preconditioner, drift)))
            del drift
            rounding = (energy / self._bound.eigenvalue) ** 0.5
            if before < np.inf and gained > 0:
                # That puts all of it into the weakest mode. A restart has measured the error of the last drift.
                rounding = min(rounding, 2 * gained**0.5)
            history[-1] += rounding
            if history[-1] <= self._goal:
                return r
            if rounding > self._goal and solver.cheap_matrix is not None and not self._is_misled:
                self._is_misled = True
            elif history[-1] > STALLED * before:
                raise ConvergenceError(
                    f"rounding stops the error at about {history[-1]:.3g}, above the tolerance of {self._goal:.3g}"
                )
            before = history[-1]

    def _descend(self, run: Recurrence) -> Task[float]:
        """Step until the bound meets the goal or the cheap matrix misleads, and give the fall in ‖x − x*‖²_K."""
        solver, request, history = self._solver, self._request, self._history
        del history[-1:]  # a restart estimates the same iterate again
        yield from run.turn()
        while True:
            self._goal = max(request.tol, request.relative * (self._gained + run.gained) ** 0.5)
            harmless = DRIFT_SHARE * self._goal
            aim = self._goal - min(solver.likely_drift(run), harmless)
            error = self._bound(run)
            if error <= self._goal and (lowest := (yield from solver.probed_lowest())) is not None:
                self._bound.learn(lowest)
                error = self._bound(run)
            history.append(error)
            if request.progress is not None:
                request.progress(Progress(len(history) - 1, error, self._goal, self._x, self._bound.spectrum))
            if error <= aim or (error <= self._goal and len(history) > request.limit):
                return run.gained
            if len(history) > request.limit:
                raise ConvergenceError(
                    f"no convergence in {request.limit} iterations: "
                    f"the error is about {error:.3g}, not {self._goal:.3g}"
                )
            if self._is_misled:
                yield from run.step(solver.matrix)
            elif not (yield from solver.guarded_step(run, self._rhs, harmless)):
                self._is_misled = True
                history[-1] = np.inf
                return run.gained

    def _refuse_blind_preconditioner(self, r: np.ndarray) -> Task[None]:
        """The bound rests on rᵀMr, which a singular M keeps small. Whatever M is, ‖x − x*‖_K ≥ rᵀr / ‖r‖_K."""
        space = self._solver.space
        length, curvature = space.dots([(r, r), (r, (yield self._solver.matrix, r))])
        if curvature > 0 and (least := length / curvature**0.5) > self._goal:
            self._history[-1] = least
            raise ConvergenceError(
                f"the preconditioner is not positive definite: it is blind to an error of at least {least:.3g}"
            )


def _checked_vector(space: Space, values: np.ndarray, what: str) -> np.ndarray:
    if np.iscomplexobj(values) or np.shape(values) != (space.size,):
        raise InputError(f"{what} must be a real vector of {space.size} entries, not {np.shape(values)}")
    vector = np.ascontiguousarray(values, dtype=np.float64)
    if not np.isfinite(space.dot(vector, vector)):
        raise InputError(f"{what} holds NaN or infinite values")
    return vector


def cg(
    matrix: Any,
    rhs: np.ndarray,
    tol: float = 0.1,
    maxiter: int | None = None,
    *,
    preconditioner: Any = None,
    start: np.ndarray | None = None,
    progress: Callable[[Progress], None] | None = None,
    relative: float = 0.0,
) -> CGResult:
    """Solve `matrix` x = `rhs` once, for any symmetric positive definite matrix.

    The arguments and the result are those of `ConjugateGradient` and its `solve`.
    """
    solver = ConjugateGradient(matrix, preconditioner)
    return solver.solve(rhs, tol, maxiter, start=start, progress=progress, relative=relative)
