"""Fisher scoring in the variances themselves.

The data's covariance is linear in them, so a step is a quadratic estimator: it is unbiased from any start, and a start
that is wrong by 100 costs a step or two. At high signal-to-noise it is MacKay's update, θ ← γ/q. At low
signal-to-noise, where that crawls, it subtracts the noise bias at once.
"""

from collections.abc import Mapping

import numpy as np
import scipy.optimize

from ...operators.small_matrices import scaled_inverse

FLOOR_INFORMATION = 1e-3  # a variance is as good as zero at 1/30 of its own error, and stops there
LARGEST_FALL, LARGEST_RISE = np.log(50), np.log(1e4)  # in one step
LARGEST_TILT = 1.0
FURTHEST_TILT = 3.0  # in all. A sky that asks for more is no power law, and the solves would grind to a halt.
SLOPE_WAITS_ABOVE = np.log(3)  # a slope is left alone while its level moves by more than this
SLOPE_SPREAD = 2.0  # a Gaussian prior on the change in a slope, which matters only if the component is not seen
RIDGE = 1e-9


def covariance(information: np.ndarray) -> np.ndarray:
    """The inverse, which is huge but finite along directions that the data do not measure."""
    return scaled_inverse(information, RIDGE)


class Scoring:
    """Climbs in `count` parameters. Each is the logarithm of a variance, but for the slopes.

    Attributes:
        values: The change in each parameter so far.
        slopes: The index of each slope, with that of the level that it tilts.
    """

    def __init__(self, count: int, slopes: Mapping[int, int] | None = None) -> None:
        self.values, self.slopes = np.zeros(count), dict(slopes or {})
        self._is_slope = np.isin(np.arange(count), list(self.slopes))
        self._last, self._reach, self._turn = np.zeros(count), np.full(count, np.inf), np.eye(count)

    def regularised(self, information: np.ndarray) -> np.ndarray:
        return information + np.diag(self._is_slope / SLOPE_SPREAD**2 + 1e-200)

    def propose(self, gradient: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, float]:
        """The next change, for `take`, and how many standard errors away the maximum seems to be."""
        # Each slope turns about the multipole at which its level is best known, so that the two do not interfere.
        turn = self._turn = np.eye(len(gradient))
        for slope, level in self.slopes.items():
            turn[level, slope] = -information[level, slope] / max(information[level, level], 1e-200)
        gradient = turn.T @ (gradient - self._is_slope * self.values / SLOPE_SPREAD**2)
        information = turn.T @ self.regularised(information) @ turn
        floor = np.clip(np.log(FLOOR_INFORMATION / np.diag(information)) / 2, -LARGEST_FALL, 0)
        low = np.where(self._is_slope, np.maximum(-LARGEST_TILT, -FURTHEST_TILT - self.values), np.expm1(floor))
        # The distance takes no limit on a rise, or a variance that starts far too low would seem to have arrived.
        high = np.where(self._is_slope, np.minimum(LARGEST_TILT, FURTHEST_TILT - self.values), np.inf)
        relative = _bounded_maximum(gradient, information, low, high)
        in_errors = np.abs(relative) / np.sqrt(np.diag(covariance(information)))
        distance = max(in_errors.max(), np.sqrt(abs(relative @ information @ relative) / len(relative)))
        waiting = [s for s, level in self.slopes.items() if abs(np.log1p(relative[level])) > SLOPE_WAITS_ABOVE]
        high = np.minimum(high, np.expm1(LARGEST_RISE))
        if waiting or (relative > high).any():
            low[waiting], high[waiting] = -1e-12, 1e-12
            relative = _bounded_maximum(gradient, information, low, high)
        change = np.log1p(relative, out=relative.copy(), where=~self._is_slope)
        for slope, level in self.slopes.items():
            change[slope] /= max(1, 1 + relative[level])
        return change, float(distance)

    def take(self, change: np.ndarray, errors: np.ndarray) -> None:
        """Move. A parameter that swings back by more than half of its last step is reined in."""
        swings = (change * self._last < -0.5 * self._last**2) & (np.abs(self._last) > np.minimum(0.05 * errors, 0.05))
        self._reach = np.where(swings, np.abs(self._last) / 2, self._reach * 2)
        self._last = np.clip(change, -self._reach, self._reach)
        self.values = self.values + self._turn @ self._last


def _bounded_maximum(gradient: np.ndarray, information: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The maximum of gᵀδ − ½ δᵀIδ in a box."""
    norm = np.sqrt(np.diag(information))
    root = np.linalg.cholesky(information / np.outer(norm, norm) + RIDGE * np.eye(len(norm)))
    target = np.linalg.solve(root, gradient / norm)
    found = scipy.optimize.lsq_linear(root.T, target, (low * norm, high * norm), method="bvls").x
    return np.clip(found / norm, low, high)
