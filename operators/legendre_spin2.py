"""Spin 2 through scalar transforms: sin²θ Q and sin²θ U have the coefficients of E and B within two multipoles."""

import numpy as np

from .kernels import kernel
from .lanes import inner
from .legendre_tables import epsilon, spin2_factors

REACH = 2  # the scalar fields end this many multipoles after E and B

Pair = tuple[np.ndarray, np.ndarray]


@kernel
def convert_spin2(
    orders: np.ndarray, lmax: int, fields: Pair, scalars: Pair, adjoint: bool, thread: int, threads: int
) -> None:
    """Add the `fields` E and B to the `scalars` of Q and U, or the adjoint. All are in real coordinates.

    `orders` are this rank's, up to `lmax` + `REACH`.
    """
    size = lmax + 1 + 4 * REACH
    epsilons = np.empty(size)
    factors = np.zeros((5, size), np.float32)
    bands = np.empty((5, 2 * size), np.float32)
    given, turned = np.empty(2 * size, np.float32), np.empty(2 * size, np.float32)
    margin = np.uint64(2 * REACH)
    field_start = scalar_start = 0
    for order, m in enumerate(orders):
        if m > lmax:
            break
        width = 2 if m else 1
        degrees = lmax + 1 - m
        if order % threads == thread:
            _fill_factors(m, degrees, epsilons, factors)
            sources, goals = (scalars, fields) if adjoint else (fields, scalars)
            source_start, goal_start = (scalar_start, field_start) if adjoint else (field_start, scalar_start)
            source_count, goal_count = (degrees + REACH, degrees) if adjoint else (degrees, degrees + REACH)
            # bands[shift] multiplies the source at the goal's multipole + shift − 2, for both parts of a coefficient.
            for shift in range(5):
                band = bands[shift]
                factor = factors[shift, REACH:] if adjoint else factors[4 - shift, shift:]
                for i in range(goal_count):
                    band[2 * i] = band[2 * i + 1] = factor[i]
            for row in range(2):
                own, other = sources[row][source_start:], sources[1 - row][source_start:]
                goal = goals[row][goal_start:]
                for i in range(2 * (degrees + 3 * REACH)):
                    given[i] = turned[i] = 0
                inner, inner_turned = given[margin:], turned[margin:]
                if m:
                    # The odd shifts add iB to Q and −iE to U, which is a symmetric matrix on the real parts.
                    sign = np.float32(1 - 2 * row)
                    for i in range(source_count):
                        inner[2 * i], inner[2 * i + 1] = own[2 * i], own[2 * i + 1]
                        inner_turned[2 * i], inner_turned[2 * i + 1] = -sign * other[2 * i + 1], sign * other[2 * i]
                else:
                    for i in range(source_count):
                        inner[2 * i] = own[i]
                for i in range(width * goal_count):
                    at = i if m else 2 * i
                    even = bands[0, at] * given[at] + bands[2, at] * given[at + 4] + bands[4, at] * given[at + 8]
                    goal[i] += even + bands[1, at] * turned[at + 2] + bands[3, at] * turned[at + 6]
        field_start += width * degrees
        scalar_start += width * (degrees + REACH)


@inner
def _fill_factors(m: int, degrees: int, epsilons: np.ndarray, factors: np.ndarray) -> None:
    """`spin2_factors` of each multipole from m on, as columns, with zeros before and after them."""
    for i in range(degrees + 3):
        epsilons[i] = epsilon(m + i - 1.0, float(m))
    for i in range(degrees):
        found = spin2_factors(float(m + i), float(m), epsilons[i], epsilons[i + 1], epsilons[i + 2], epsilons[i + 3])
        at = i + REACH
        factors[0, at], factors[1, at], factors[2, at], factors[3, at], factors[4, at] = found
    for shift in range(5):
        for i in range(degrees + REACH, degrees + 4 * REACH):
            factors[shift, i] = 0
