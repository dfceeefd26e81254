"""Traces by random probes, and solves that run only until the numbers wanted of them have settled."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..operators import kernels
from ..operators.base import Operator
from ..operators.spaces import Space
from .cg import ConjugateGradient, as_operator
from .lockstep import Task
from .recurrence import Recurrence
from .requests import DEFAULT_MAXITER
from .sampling import Estimate, Sampler, average, check_request, generator, sampler_of
from .stop_rule import likely_squared_error

LOOKED_BACK = 1 / 4  # the share of a solve's steps over which its measure must have been still
# A plateau can look settled, so a solve must also bound ‖e‖²_K by this share of what it has gained,
SHARE_LEFT = 0.1
NEGLIGIBLE_SHARE = 1e-12  # or by this share of xᵀKx, which is for a start that was right already.


@dataclass(frozen=True)
class Watch:
    """What is wanted of a solve: `measure(x)`, to within `tolerance` of that.

    Attributes:
        harmless: A ‖e‖²_K too small to matter to the measure. Without it, the better the start, the less there is to
            gain and the further a solve must go.
        spacing: For a costly measure, the factor by which the steps grow between one look at it and the next.
        is_rough: Whether the cheap matrix will do for the start's residual, as it does if the start is not bright.
        each: Called with every application of K.
    """

    measure: Callable[[np.ndarray], Any]
    tolerance: Callable[[Any], Any]
    harmless: float = 0.0
    spacing: float = 1.0
    most_steps: int = DEFAULT_MAXITER
    is_rough: bool = False
    each: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Settled:
    """The iterate `x`, its `measure`, and the last `change` in that over the tolerance: ∞ if it was cut short."""

    x: np.ndarray
    measure: Any
    change: float


def solve_until_settled(
    solver: ConjugateGradient, rhs: np.ndarray, watch: Watch, start: np.ndarray | None = None
) -> Task[Settled]:
    """A task that iterates until the watched measure has been still for a while.

    A sum over many modes settles long before the worst linear statistic does, on which `solver.solve` stops.
    """
    run = Recurrence(solver.preconditioner, np.zeros_like(rhs), rhs.copy())
    energy = 0.0
    if start is not None:
        matrix = solver.cheap_matrix if watch.is_rough and solver.cheap_matrix is not None else solver.matrix
        energy = yield from _begin_at(start, run, matrix)
        watch.each()
    del start
    yield from run.turn()
    history = {0: watch.measure(run.x)}
    change = 0.0
    while run.energy > 0:
        if not (yield from solver.guarded_step(run, rhs)):
            exact = ConjugateGradient(solver.matrix, solver.preconditioner, expected_lowest=solver.expected_lowest)
            return (yield from solve_until_settled(exact, rhs, watch, run.x))
        watch.each()
        left = likely_squared_error(run, solver.expected_lowest)
        if left <= NEGLIGIBLE_SHARE**2 * (energy + run.gained):
            change = 0.0
            break
        if run.steps >= watch.most_steps:
            change = np.inf
            break
        if watch.spacing > 1 and run.steps < max(watch.spacing * max(history), 2):
            continue
        now = history[run.steps] = watch.measure(run.x)
        since = max((step for step in history if step <= run.steps - max(2, LOOKED_BACK * run.steps)), default=0)
        stretch = np.array([value for step, value in history.items() if step >= since])
        change = float(np.max(np.abs(stretch - now) / watch.tolerance(now), initial=0))
        enough = max(SHARE_LEFT * run.gained, NEGLIGIBLE_SHARE * energy, watch.harmless)
        if run.steps >= 2 and change <= 1 and left <= enough:
            break
    return Settled(run.x, history[run.steps] if run.steps in history else watch.measure(run.x), change)


def _begin_at(start: np.ndarray, run: Recurrence, matrix: Operator) -> Task[float]:
    """Move a run from zero to the best multiple of `start`, so that no start is worse than none. It gives xᵀKx."""
    image = yield matrix, start
    curvature, overlap = matrix.domain.dots([(start, image), (start, run.r)])
    if curvature <= 0:
        return 0.0
    kernels.combine(run.x, 1, start, overlap / curvature)
    kernels.combine(run.r, 1, image, -overlap / curvature)
    return float(overlap**2 / curvature)


def probe_inverse(
    solver: ConjugateGradient, vector: np.ndarray, bias: float, each: Callable[[], None] = lambda: None
) -> Task[tuple[float, float]]:
    """A task that gives vᵀK⁻¹v and an estimate of its bias, which is at most `bias`."""
    found = yield from solve_until_settled(
        solver, vector, Watch(partial(solver.space.dot, vector), lambda _: bias, each=each)
    )
    if found.change == np.inf:
        raise ConvergenceError(f"a solve has not settled in {DEFAULT_MAXITER:,} iterations")
    return found.measure, found.change * bias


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
    check_request(seed, accuracy, probes)
    operator = as_operator(matrix)
    space = operator.domain

    def form(signs: np.ndarray, _: float) -> Task[tuple[float, float]]:
        return space.dot(signs, (yield operator, signs)), 0.0

    return average(_hutchinson(form, space, control, control_trace, seed), space.whole_size, accuracy, probes)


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
    check_request(seed, accuracy, probes)
    solver = ConjugateGradient(matrix, preconditioner)
    space = solver.space
    transpose = None if root is None else as_operator(root.T, space)

    def form(signs: np.ndarray, bias: float) -> Task[tuple[float, float]]:
        return probe_inverse(solver, signs if transpose is None else transpose.apply(signs), bias)

    return average(_hutchinson(form, space, control, control_trace, seed), space.whole_size, accuracy, probes)


def _hutchinson(
    form: Callable[[np.ndarray, float], Task[tuple[float, float]]],
    space: Space,
    control: Any,
    control_trace: float,
    seed: int,
) -> Sampler:
    similar = None if control is None else as_operator(control, space)

    def probe(number: int, bias: float) -> Task[tuple[float, float]]:
        signs = space.signs(generator(seed, number))
        value, left = yield from form(signs, bias)
        if similar is not None:
            value += control_trace - space.dot(signs, similar.apply(signs))
        return value, left

    return sampler_of(probe, space)
