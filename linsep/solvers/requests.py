"""The checks of a tolerance, a limit and a seed, which every iterative method shares."""

import numpy as np

from ..errors import InputError

DEFAULT_MAXITER = 10_000


def check_tolerance(tol: float, unit: str = "posterior σ") -> None:
    if not 0 < tol < np.inf:
        raise InputError(f"the tolerance must be a positive number of {unit}, not {tol}")


def iteration_limit(maxiter: int | None) -> int:
    if maxiter is not None and maxiter < 0:
        raise InputError(f"maxiter cannot be negative; got {maxiter}")
    return DEFAULT_MAXITER if maxiter is None else maxiter


def check_seed(seed: int) -> None:
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
