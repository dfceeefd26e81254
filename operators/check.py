"""A test of what solvers assume of an operator, on a few random vectors."""

from typing import Any

import numpy as np
import scipy.linalg

from ..errors import InputError
from .base import FromMatrix, Operator
from .spaces import Space

LANCZOS_STEPS = 20  # finds a lone negative eigenvalue unless it is far smaller than the largest


def check_operator(
    operator: Any,
    *,
    name: str | None = None,
    symmetric: bool = False,
    positive: bool = False,
    tolerance: float = 1e-5,
    seed: int = 0,
) -> None:
    """Raise InputError unless `operator` is linear, has a true adjoint, and leaves its input alone.

    Args:
        operator: An Operator, or an array, sparse matrix or SciPy LinearOperator.
        name: What the error calls it.
        symmetric: Also require that it equals its transpose.
        positive: Also require that it is symmetric and has no negative eigenvalue. The test takes 20 products,
            and can miss a negative eigenvalue that is small beside the largest.
        tolerance: The relative error that passes for rounding. The default lets single precision through.
        seed: Of the random vectors.
    """
    name = name or repr(operator)
    if not isinstance(operator, Operator):
        shape: tuple[int, ...] = getattr(operator, "shape", ())
        if len(shape) != 2:
            raise InputError(f"{name} is neither an operator nor a matrix")
        operator = FromMatrix(operator, Space("columns", shape[1]), Space("rows", shape[0]))
    domain = operator.domain
    target = operator.target
    rng = np.random.default_rng(seed)

    def forward(x: np.ndarray) -> np.ndarray:
        return _checked_call(operator.apply, x, target, name)

    x, other = domain.normal(rng), domain.normal(rng)
    image, other_image = forward(x), forward(other)
    miss = forward(2 * x - 3 * other) - (2 * image - 3 * other_image)
    if _norm(target, miss) > tolerance * (2 * _norm(target, image) + 3 * _norm(target, other_image)):
        raise InputError(f"{name} is not linear: A(2x − 3y) differs from 2Ax − 3Ay")

    if symmetric or positive:
        if domain.whole_size != target.whole_size:
            raise InputError(f"{name} is not symmetric: it has {target.whole_size} rows, {domain.whole_size} columns")
        if _differ(domain, other, image, domain, x, other_image, tolerance):
            raise InputError(f"{name} is not symmetric: yᵀAx differs from xᵀAy")

    y = target.normal(rng)
    try:
        back = _checked_call(operator.apply_adjoint, y, domain, f"the adjoint of {name}")
    except NotImplementedError:
        if not (symmetric or positive):
            raise InputError(f"{name} has no adjoint") from None
    else:
        if _differ(target, y, image, domain, x, back, tolerance):
            raise InputError(f"{name} has a wrong adjoint: yᵀ(Ax) differs from (Aᵀy)ᵀx")

    if positive:
        lowest, highest = _extreme_eigenvalues(forward, domain, x)
        if lowest < -tolerance * abs(highest):
            raise InputError(f"{name} is not positive: it has an eigenvalue of {lowest:.3g} or below")


def _checked_call(function: Any, x: np.ndarray, target: Space, name: str) -> np.ndarray:
    given = x.copy()
    result = np.asarray(function(given))
    faults = {
        f"returns shape {result.shape}, not {(target.size,)}": result.shape != (target.size,),
        "returns complex values": np.iscomplexobj(result),
        "returns NaN or infinite values": not np.isfinite(result).all(),
        "changes its input": not np.array_equal(given, x),
        "returns its input; it must return a new array": np.shares_memory(result, given),
    }
    for fault, found in zip(faults, target.ranks.max(np.array(list(faults.values()))), strict=True):
        if found:
            raise InputError(f"{name} {fault}")
    return result.astype(np.float64)


def _norm(space: Space, x: np.ndarray) -> float:
    return float(space.dot(x, x) ** 0.5)


def _differ(
    left: Space, y: np.ndarray, image: np.ndarray, right: Space, x: np.ndarray, back: np.ndarray, tolerance: float
) -> bool:
    """Whether y·image and x·back differ. With white x and y, each is about as large as the norm of its other factor."""
    return abs(left.dot(y, image) - right.dot(x, back)) > tolerance * (_norm(left, image) + _norm(right, back))


def _extreme_eigenvalues(forward: Any, space: Space, start: np.ndarray) -> tuple[float, float]:
    """The lowest and highest Ritz values of a short Lanczos run. They lie within the spectrum."""
    current = start / _norm(space, start)
    previous = space.zeros()
    diagonal: list[float] = []
    beside = [0.0]
    for _ in range(min(LANCZOS_STEPS, space.whole_size)):
        residual = forward(current) - beside[-1] * previous
        diagonal.append(space.dot(current, residual))
        residual -= diagonal[-1] * current
        beside.append(_norm(space, residual))
        if beside[-1] <= 1e-10 * np.abs(diagonal).max():
            break
        previous, current = current, residual / beside[-1]
    values = scipy.linalg.eigvalsh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
    return float(values[0]), float(values[-1])
