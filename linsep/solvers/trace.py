"""Traces by random probes, and solves that run only until the numbers wanted of them have settled."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..operators import kernels
from .cg import ConjugateGradient, as_operator
from .lockstep import Task, run_alone
from .recurrence import Recurrence
from .requests import DEFAULT_MAXITER
from .sampling import Estimate, average, check_request, generator
from .stop_rule import likely_squared_error

# A plateau can look settled, so a solve must also bound ‖e‖²_K by this share of what it has gained,
SHARE_LEFT = 0.1
NEGLIGIBLE_SHARE = 1e-12  # or by this share of xᵀKx, which is for a start that was right already.


def settle(
    solver: ConjugateGradient,
    rhs: np.ndarray,
    measure: Callable[[np.ndarray], Any],
    tolerance: Callable[[Any], Any],
    start: np.ndarray | None = None,
    each: Callable[[], None] | None = None,
    harmless: float = 0.0,
) -> Task[tuple[np.ndarray, float]]:
    """A task: iterate until `measure(x)` has stayed within `tolerance(measure(x))` over the last third of the steps.

    A sum over many modes settles long before the worst linear statistic does, on which `solver.solve` stops.
    It gives x, and the largest change over that stretch as a share of the tolerance. `each` is called with every
    application of K. `harmless` is a ‖e‖²_K too small to matter to the measure: without it, the better the start,
    the less there is to gain and the further a solve must go.
    """
    space = solver.space
    tick = each or (lambda: None)
    run = Recurrence(solver.preconditioner, space.zeros(), rhs.copy())
    energy = 0.0
    if start is not None:
        image = yield solver.matrix, start
        tick()
        if (curvature := space.dot(start, image)) > 0:
            length = space.dot(start, rhs) / curvature  # the best multiple, so that no start is worse than none
            kernels.combine(run.x, 1, start, length)
            kernels.combine(run.r, 1, image, -length)
            energy = length**2 * curvature
        del image
    yield from run.turn()
    history = [measure(run.x)]
    while run.energy > 0:
        if not (yield from solver.guarded_step(run, rhs)):
            exact = ConjugateGradient(solver.matrix, solver.preconditioner, expected_lowest=solver.expected_lowest)
            return (yield from settle(exact, rhs, measure, tolerance, run.x, each, harmless))
        tick()
        history.append(measure(run.x))
        left = likely_squared_error(run, solver.expected_lowest)
        if left <= NEGLIGIBLE_SHARE**2 * (energy + run.gained):
            break
        stretch = np.array(history[-1 - max(2, run.steps // 3) :])
        change = float(np.max(np.abs(stretch - history[-1]) / tolerance(history[-1]), initial=0))
        enough = max(SHARE_LEFT * run.gained, NEGLIGIBLE_SHARE * energy, harmless)
        if run.steps >= 2 and change <= 1 and left <= enough:
            return run.x, change
        if run.steps >= DEFAULT_MAXITER:
            raise ConvergenceError(f"a solve has not settled in {run.steps:,} iterations")
    return run.x, 0.0


def probe_inverse(
    solver: ConjugateGradient, vector: np.ndarray, bias: float, each: Callable[[], None] | None = None
) -> tuple[float, float]:
    """vᵀK⁻¹v, and an estimate of its bias, which is at most `bias`. CG misses it by only the square of its error."""
    dot = solver.space.dot
    x, change = run_alone(settle(solver, vector, lambda x: dot(vector, x), lambda _: bias, each=each))
    return dot(vector, x), change * bias


def trace(
    matrix: Any,
    control: Any = None,
    control_trace: float = 0.0,
    *,
    seed: int = 0,
    accuracy: float | None = None,
    probes: int | None = None,
) -> Estimate:
    """The trace of an array, sparse matrix, LinearOperator or Operator, from probes with entries ±1.

    Args:
        control: A similar matrix whose trace, `control_trace`, is known. Only the difference is then left to chance.
        accuracy, probes: As in `log_determinant`.
    """
    operator = as_operator(matrix)
    space = operator.domain
    return _hutchinson(
        lambda signs, _: (space.dot(signs, operator.apply(signs)), 0.0),
        space,
        (control, control_trace),
        (seed, accuracy, probes),
    )


def inverse_trace(
    matrix: Any,
    control: Any = None,
    control_trace: float = 0.0,
    *,
    root: Any = None,
    preconditioner: Any = None,
    seed: int = 0,
    accuracy: float | None = None,
    probes: int | None = None,
) -> Estimate:
    """tr(U K⁻¹Uᵀ) for a symmetric positive definite `matrix` K and a square `root` U, by default the identity.

    `control` resembles U K⁻¹Uᵀ. The other arguments are as in `trace`.
    """
    solver = ConjugateGradient(matrix, preconditioner)
    space = solver.space
    transpose = None if root is None else as_operator(root.T, space)
    return _hutchinson(
        lambda signs, bias: probe_inverse(solver, signs if transpose is None else transpose.apply(signs), bias),
        space,
        (control, control_trace),
        (seed, accuracy, probes),
    )


def _hutchinson(
    form: Callable[[np.ndarray, float], tuple[float, float]],
    space: Any,
    control: tuple[Any, float],
    request: tuple[int, float | None, int | None],
) -> Estimate:
    check_request(*request)
    seed, accuracy, probes = request
    similar = None if control[0] is None else as_operator(control[0], space)

    def one(number: int, bias: float) -> tuple[float, float]:
        signs = space.signs(generator(seed, number))
        value, left = form(signs, bias)
        return value if similar is None else value + control[1] - space.dot(signs, similar.apply(signs)), left

    def sample(numbers: range, bias: float) -> tuple[list[float], float]:
        runs = [one(number, bias) for number in numbers]
        return [value for value, _ in runs], max(left for _, left in runs)

    return average(sample, space.whole_size, accuracy, probes)
