"""The recurrence of the normalised Legendre functions λ_lm, for the batched transform.

Step k of order m holds P_k = λ_l+1 / (s_k cos θ), with l = m + 2k. The scales s_k make its recurrence

    P_k+1 = (A_k cos²θ + B_k) P_k − P_k−1,

which is even in cos θ and advances two multipoles for two products. Since cos θ λ_l = ε_l+1 λ_l+1 + ε_l λ_l−1,

    Σ a_l λ_l = Σ_k s_k (ε_l+1 a_l + ε_l+2 a_l+2) P_k  +  cos θ Σ_k s_k a_l+1 P_k:

an even and an odd part, which serve a ring and its mirror image alike. The scheme is Ishioka's.
"""

import math

import numpy as np

from .kernels import kernel
from .threads import over_ranges


@kernel
def epsilon(ell: float, m: float) -> float:
    """ε_l of order m, which is zero unless l > m."""
    return math.sqrt((ell * ell - m * m) / (4.0 * ell * ell - 1.0)) if ell > m else 0.0


@kernel
def spin2_factors(ell: float, m: float, below: float, at: float, above: float, beyond: float) -> tuple[float, ...]:
    """What E_lm or B_lm adds to the scalar fields sin²θ Q and sin²θ U at the multipoles l − 2 to l + 2.

    The last four arguments are ε at l − 1 to l + 2. The even shifts take (E, B) to (Q, U), the odd ones (iB, −iE).
    """
    norm = -2.0 / math.sqrt((ell - 1.0) * ell * (ell + 1.0) * (ell + 2.0)) if ell >= 2 else 0.0
    half = ell * (ell - 1.0) / 2.0
    return (
        norm * (half + 2.0 * ell + 1.0) * at * below,
        norm * m * (ell + 2.0) * at,
        norm * (m * m - ell - half + half * (above * above + at * at) + (2.0 * ell + 1.0) * at * at),
        -norm * m * (ell - 1.0) * above,
        norm * half * above * beyond,
    )


@kernel
def fill_recurrence(m: float, rows: np.ndarray) -> None:
    """Fill `rows` (step, 5) with A, B, s ε_l+1, s ε_l+2 and s of one order."""
    scale, previous = 1.0, 1.0
    at, above = 0.0, epsilon(m + 1.0, m)
    for k in range(len(rows)):
        beyond, last = epsilon(m + 2.0 * k + 2.0, m), epsilon(m + 2.0 * k + 3.0, m)
        following = previous * at * above / (beyond * last) if k else 1.0
        slope = scale / (following * beyond * last)
        rows[k, 0] = slope
        rows[k, 1] = -slope * (above * above + beyond * beyond)
        rows[k, 2] = scale * above
        rows[k, 3] = scale * beyond
        rows[k, 4] = scale
        previous, scale = scale, following
        at, above = beyond, last


def recurrence(lmax: int, steps: int) -> np.ndarray:
    """The table (m, step, 5) of `fill_recurrence` for every order up to `lmax`."""
    table = np.empty((lmax + 1, steps, 5))

    def fill(start: int, stop: int) -> None:
        for m in range(start, stop):
            fill_recurrence(float(m), table[m])

    over_ranges(fill, lmax + 1, work=table.size)
    return table


def log2_first(lmax: int) -> np.ndarray:
    """For each order, the logarithm c_m in P_0 = (−1)^m 2^c_m sin^m θ."""
    m = np.arange(lmax + 1.0)
    return 0.5 * np.cumsum(np.log2(np.append(1 / (4 * np.pi), 1 + 0.5 / m[1:]))) + 0.5 * np.log2(2 * m + 3)
