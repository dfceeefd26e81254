"""ln det K by preconditioned stochastic Lanczos quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ConvergenceError
from ..operators.base import Diagonal
from .cg import ConjugateGradient, as_operator
from .lockstep import Task
from .recurrence import Recurrence
from .sampling import Estimate, average, check_request, generator, sampler_of

MOST_STEPS = 50_000
# Eigenvalues that Lanczos has not yet told from zero are taken to lie this many e-folds below where it puts them.
# Double precision has room for 36, so the worst bias is six times the estimate: about one standard error.
UNRESOLVED_DEPTH = 6.0


@dataclass(frozen=True)
class Reference:
    """A matrix P near K whose determinant is known, given as P⁻¹ and as a `root` R with P = RRᵀ.

    Where both are zero, that part of the space is left out of the determinant.
    """

    inverse: Any
    root: Any
    log_determinant: float


def log_quadrature(state: Recurrence) -> float:
    """(ln T)₁₁ for the Lanczos matrix T, from ln λ = ∫ [1/(1 + t) − 1/(λ + t)] dt, in time linear in the steps."""
    diagonal, off = state.tridiagonal()
    step = 0.5  # the trapezoid rule in ln t errs by exp(−2π²/step)
    centre = diagonal[0]
    shifts = centre * np.exp(np.arange(-72, 36 + np.log(diagonal.max() / centre), step))
    pivot = diagonal[-1] + shifts
    for entry, coupling in zip(diagonal[-2::-1], off[::-1] ** 2, strict=True):
        pivot = entry + shifts - coupling / pivot
    return float(np.log(centre) + step * np.sum(shifts / (centre + shifts) - shifts / pivot))


def probe_logarithm(
    solver: ConjugateGradient, vector: np.ndarray, bias: float, each: Callable[[], None] = lambda: None
) -> Task[tuple[float, float]]:
    """A task that gives ωᵀ ln(R⁻¹KR⁻ᵀ) ω for `vector` = Rω, and an estimate of its bias, which is at most `bias`.

    A short run is too high, and the value can stand still while it is, so the run does not end on the change in the
    value. It ends on the least residual of the Krylov space, φ rᵀMr, which bounds the weight of all the eigenvalues
    that Lanczos has yet to find below its lowest node.
    """
    r = vector.copy()
    run = Recurrence(solver.preconditioner, np.zeros_like(r), r)
    yield from run.turn()
    if run.energy == 0:
        return 0.0, 0.0
    while run.steps < MOST_STEPS:
        yield from run.step(solver.matrix)
        each()
        if (left := UNRESOLVED_DEPTH * run.least_energy) <= bias:
            return run.first_energy * log_quadrature(run), left
    raise ConvergenceError(
        f"the log-determinant has not settled in {MOST_STEPS:,} Lanczos steps: its bias may be {left:.3g}, "
        f"not {bias:.3g}; the matrix is singular or needs a closer reference"
    )


def log_determinant(
    matrix: Any,
    reference: Reference | None = None,
    *,
    seed: int = 0,
    accuracy: float | None = None,
    probes: int | None = None,
) -> Estimate:
    """ln det of a symmetric positive definite array, sparse matrix, LinearOperator or Operator.

    Args:
        reference: The closer it is, the fewer the steps and the smaller the scatter.
        accuracy: The standard error that is wanted. Probes are added until it is reached.
        probes: How many to take, 32 by default; with `accuracy`, the most to take.
    """
    check_request(seed, accuracy, probes)
    solver = ConjugateGradient(matrix, None if reference is None else reference.inverse)
    space = solver.space
    known = 0.0 if reference is None else reference.log_determinant
    root = Diagonal(space) if reference is None else as_operator(reference.root, space)

    def probe(number: int, bias: float) -> Task[tuple[float, float]]:
        value, left = yield from probe_logarithm(solver, root.apply(space.signs(generator(seed, number))), bias)
        return known + value, left

    return average(sampler_of(probe, space), space.whole_size, accuracy, probes)
