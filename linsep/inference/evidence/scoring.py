"""Fisher scoring in the variances themselves.

The data's covariance is linear in them, so a step is a quadratic estimator: it is unbiased from any start, and a start
that is wrong by 100 costs a step or two. At high signal-to-noise it is MacKay's update, θ ← γ/q. At low
signal-to-noise, where that crawls, it subtracts the noise bias at once.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy.optimize

from ...operators.small_matrices import scaled_inverse

FLOOR_INFORMATION = 1e-3  # a variance is as good as zero at 1/30 of its own error, and stops there
LARGEST_FALL = np.log(50)  # of a variance, in one step
LARGEST_RISE = np.log(1e4)
SHAPE_WAITS_ABOVE = np.log(3)  # a slope or an SED is left alone while its level moves by more than this
RIDGE = 1e-9
# The gradients of the last few steps correct the Fisher matrix, if no variance moved by more than this in them,
SECANTS = 4
LONGEST_SECANT = 0.5
LARGEST_CORRECTION = 5.0  # and by at most this factor.
SHORTEST_SECANT = 0.15  # standard errors; over less, the change in the gradient is the solves' own error


@dataclass(frozen=True)
class Freedom:
    """How a parameter may move.

    Attributes:
        is_variance: Whether it is the logarithm of a variance.
        low, high: The range of its value.
        stride: The longest step, unless it is a variance.
        spread: The width of a Gaussian prior on its value, which matters only if the data say nothing.
    """

    is_variance: bool = True
    low: float = -np.inf
    high: float = np.inf
    stride: float = np.inf
    spread: float = np.inf


def covariance(information: np.ndarray) -> np.ndarray:
    """The inverse, which is huge but finite along directions that the data do not measure."""
    return scaled_inverse(information, RIDGE)


class Scoring:
    """Climbs from some `values`.

    Args:
        levels: For each parameter that shapes a component, such as a slope, the index of that component's level.
    """

    def __init__(self, freedoms: Sequence[Freedom], levels: Mapping[int, int], values: np.ndarray) -> None:
        self.values = values
        self.is_variance = np.array([freedom.is_variance for freedom in freedoms])
        self._levels = levels
        self._low = np.array([freedom.low for freedom in freedoms])
        self._high = np.array([freedom.high for freedom in freedoms])
        self._stride = np.array([freedom.stride for freedom in freedoms])
        self._precision = np.array([freedom.spread**-2.0 for freedom in freedoms])
        self._last = np.zeros(len(values))
        self._reach = np.full(len(values), np.inf)
        self._turn = np.eye(len(values))

    def regularised(self, information: np.ndarray) -> np.ndarray:
        return information + np.diag(self._precision + 1e-200)

    def log_prior(self, values: np.ndarray) -> float:
        return float(-self._precision @ values**2 / 2)

    def propose(
        self, gradient: np.ndarray, information: np.ndarray, held: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """The next change, for `take`, and how many standard errors away the maximum seems. The `held` do not move."""
        # Each slope turns about the multipole at which its level is best known, so that the two do not interfere.
        turn = self._turn = np.eye(len(gradient))
        for shape, level in self._levels.items():
            turn[level, shape] = -information[level, shape] / max(information[level, level], 1e-200)
        gradient = turn.T @ (gradient - self._precision * self.values)
        information = turn.T @ self.regularised(information) @ turn
        floor = np.clip(np.log(FLOOR_INFORMATION / np.diag(information)) / 2, -LARGEST_FALL, 0)
        low = np.where(self.is_variance, np.expm1(floor), self._low - self.values)
        high = np.where(self.is_variance, np.expm1(self._high - self.values), self._high - self.values)
        is_held = np.zeros(len(low), bool) if held is None else held.copy()
        # The distance takes no limit on a step, or a variance that starts far too low would seem to have arrived.
        relative = _bounded_maximum(gradient, information, low, high, is_held)
        in_errors = np.abs(relative) / np.sqrt(np.diag(covariance(information)))
        distance = max(in_errors.max(), np.sqrt(abs(relative @ information @ relative) / len(relative)))
        waiting = [i for i, level in self._levels.items() if abs(np.log1p(relative[level])) > SHAPE_WAITS_ABOVE]
        longest = np.where(self.is_variance, np.expm1(LARGEST_RISE), self._stride)
        if waiting or (np.abs(relative) > longest).any():
            is_held[waiting] = True
            relative = _bounded_maximum(gradient, information, low.clip(-longest), high.clip(None, longest), is_held)
        change = np.log1p(relative, out=relative.copy(), where=self.is_variance)
        for shape, level in self._levels.items():
            change[shape] /= max(1, 1 + relative[level])
        return change, float(distance)

    def after(self, change: np.ndarray) -> np.ndarray:
        """The values that a proposed change would give."""
        return self.values + self._turn @ change

    def take(self, change: np.ndarray, errors: np.ndarray) -> None:
        """Move. A parameter that swings back by more than half of its last step is reined in."""
        swings = (change * self._last < -0.5 * self._last**2) & (np.abs(self._last) > np.minimum(0.05 * errors, 0.05))
        self._reach = np.where(swings, np.abs(self._last) / 2, self._reach * 2)
        self._last = np.clip(change, -self._reach, self._reach)
        self.values = self.after(self._last)


class Secants:
    """Where the model does not fit the sky, ln Z is not curved as the Fisher matrix says, and scoring would crawl.

    So that matrix gets the updates of BFGS. Gradients are compared only if they have the same `sampling` of probes.
    """

    def __init__(self, is_variance: np.ndarray) -> None:
        self._is_variance = is_variance
        self._visited: list[tuple[np.ndarray, np.ndarray, Hashable]] = []

    def remember(self, values: np.ndarray, gradient: np.ndarray, sampling: Hashable) -> None:
        self._visited = [*self._visited[1 - SECANTS :], (values, gradient, sampling)]

    def curvature(self, fisher: np.ndarray, values: np.ndarray, gradient: np.ndarray, sampling: Hashable) -> np.ndarray:
        """The curvature of ln Z in the variances, at `values` where it has this `gradient`."""
        matrix = fisher
        for before, after in pairwise([*self._visited, (values, gradient, sampling)]):
            step = after[0] - before[0]
            is_known = np.diag(fisher) > 1  # the others' long steps hardly change the gradient
            if before[2] != after[2] or np.abs(step[self._is_variance & is_known]).max(initial=0) > LONGEST_SECANT:
                continue
            # Both are taken to the variances at `values`, in which the data's covariance is linear.
            scales = [np.where(self._is_variance, np.exp(own[0] - values), 1) for own in (before, after)]
            step = np.where(self._is_variance, scales[1] - scales[0], step)
            fall = before[1] / scales[0] - after[1] / scales[1]
            expected = matrix @ step
            if (length := step @ expected) < SHORTEST_SECANT**2:
                continue
            ratio = step @ fall / length
            bounded = np.clip(ratio, 1 / LARGEST_CORRECTION, LARGEST_CORRECTION)
            if ratio != bounded:  # Powell's damping
                fall = expected + (fall - expected) * (bounded - 1) / (ratio - 1)
            matrix = matrix - np.outer(expected, expected) / length + np.outer(fall, fall) / (bounded * length)
        return matrix


def _bounded_maximum(
    gradient: np.ndarray, information: np.ndarray, low: np.ndarray, high: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """The maximum of gᵀδ − ½ δᵀIδ in a box, with δ zero where `held`."""
    step = np.zeros(len(gradient))
    free = np.flatnonzero(~held & (low < high))
    if free.size:
        norm = np.sqrt(np.diag(information))[free]
        root = np.linalg.cholesky(information[np.ix_(free, free)] / np.outer(norm, norm) + RIDGE * np.eye(len(free)))
        target = np.linalg.solve(root, gradient[free] / norm)
        found = scipy.optimize.lsq_linear(root.T, target, (low[free] * norm, high[free] * norm), method="bvls").x
        step[free] = np.clip(found / norm, low[free], high[free])
    return step
