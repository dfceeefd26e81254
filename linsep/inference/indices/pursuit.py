"""The most probable indices under the basis-pursuit prior (Eq. 26, 31).

With β = start + Ψα, minimise   E = ½ Σ_p χ²_p(β) + Σ_k λ_k |α_k| + ½ Σ_p (distance beyond the bounds / WALL)²
by Gauss-Newton steps, each of which is a lasso, solved by FISTA.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...operators.threads import side_by_side
from .atoms import Dictionary
from .kernels import WALL
from .likelihood import Estimate, Expansion, Likelihood, diagonal, shrink
from .regions import fit_regions

log = logging.getLogger("linsep")

THRESHOLD = 2.0  # an atom enters when the data ask for it at this many σ
CAP = 0.2  # λ is at most this over the mean |α| of its level, which thresholding has made too small
MAX_STEPS = 100
USUAL_STEPS = 8
LASSO_STEPS = 60
HALVINGS = 12
TOLERANCE = 0.1  # the rms of the last step, in units of a single pixel's σ
SPREAD_TOLERANCE = 0.02  # and in units of the expected spread


@dataclass(frozen=True)
class Pursuit:
    """The minimum of E. Arrays other than the estimate's are (atoms, indices)."""

    estimate: Estimate
    coefficients: np.ndarray
    penalty: np.ndarray  # λ
    curvature: np.ndarray  # ∂²(½χ²)/∂α²


def pursue(
    likelihood: Likelihood,
    start: np.ndarray,
    dictionary: Dictionary,
    progress: Callable[[int, int], object] | None = None,
) -> Pursuit:
    """Minimise E from α = 0, with every level free from the first step."""
    # Where the sky is bright, χ² is a narrow curved valley. Each pixel alone finds its floor in a few steps.
    beta = fit_regions(likelihood, start, np.arange(likelihood.size), tethered=True).beta
    local = likelihood.expand(beta)
    curvature = np.stack([dictionary.squared_norms(weight) for weight in diagonal(local.information).T], axis=1)
    # Where the emission is faint the first term vanishes, and the second keeps the index within its expected spread.
    floor = dictionary.peaks[:, None] / likelihood.spread
    penalty = np.maximum(THRESHOLD * np.sqrt(curvature), floor)
    penalty[-1] = floor[-1]  # the constant answers to the data, unless there are next to none
    coefficients = _lasso(likelihood, local, beta, start, dictionary, np.zeros_like(penalty), penalty)
    # Where it is bright the first term would outgrow any belief about the sky, and bias β by 2σ for nothing.
    for level in dictionary.levels[:-1]:
        informed = curvature[level] > floor[level] ** 2
        typical = np.sum(np.abs(coefficients[level]) * informed, axis=0) / np.maximum(informed.sum(axis=0), 1)
        penalty[level] = np.maximum(penalty[level] / np.maximum(penalty[level] * typical / CAP, 1), floor[level])

    def evaluate(alpha: np.ndarray) -> tuple[np.ndarray, Expansion, float]:
        beta = start + dictionary.synthesize(alpha)
        local = likelihood.expand(beta)
        walls = np.sum((likelihood.beyond_bounds(beta) / WALL) ** 2)
        return beta, local, float(0.5 * (local.chi2.sum() + walls) + np.sum(penalty * np.abs(alpha)))

    beta, local, energy = evaluate(coefficients)
    informative = likelihood.spare_bands > 0
    for iteration in range(2, MAX_STEPS + 1):
        step = _lasso(likelihood, local, beta, start, dictionary, coefficients, penalty) - coefficients
        before = beta
        for _ in range(HALVINGS):
            trial = evaluate(coefficients + step)
            if trial[2] < energy:
                coefficients, (beta, local, energy) = coefficients + step, trial
                break
            step /= 2
        change = beta - before
        in_sigma = np.sqrt(np.einsum("pi,pik,pk->", change, local.information, change) / informative.sum())
        in_spread = np.sqrt(np.mean((change[informative] / likelihood.spread) ** 2))
        log.debug("basis pursuit, step %d: E = %.6g, change %.3g σ", iteration, energy, in_sigma)
        converged = bool(in_sigma < TOLERANCE and in_spread < SPREAD_TOLERANCE)
        if progress:
            progress(iteration, iteration if converged else max(iteration + 1, USUAL_STEPS))
        if converged:
            break
    return Pursuit(Estimate(np.clip(beta, *likelihood.bounds), iteration, converged), coefficients, penalty, curvature)


def _lasso(
    likelihood: Likelihood,
    local: Expansion,
    beta: np.ndarray,
    start: np.ndarray,
    dictionary: Dictionary,
    origin: np.ndarray,
    penalty: np.ndarray,
) -> np.ndarray:
    """Approach the minimum of E with χ² replaced by its expansion about `beta`, from the coefficients `origin`."""
    beyond = likelihood.beyond_bounds(beta)
    score, information = local.score - beyond / WALL**2, local.information
    diagonal(information)[...] += (beyond != 0) / WALL**2
    score += np.einsum("pik,pk->pi", information, beta - start)
    # Index by index from here on, so that each has contiguous arrays and a thread of its own.
    rate = (1 / _curvature_bound(information, dictionary, likelihood.spread)).T.copy()
    score, information, threshold = score.T.copy(), information.T.copy(), rate * penalty.T
    current, ahead = list(origin.T.copy()), list(origin.T.copy())

    def advance(i: int, maps: list[np.ndarray], inertia: float) -> np.ndarray:
        force = dictionary.analyze(
            score[i] - sum(row * values for row, values in zip(information[i], maps, strict=True))
        )
        previous, current[i] = current[i], shrink(ahead[i] + rate[i] * force, threshold[i])
        ahead[i] = current[i] + inertia * (current[i] - previous)
        return dictionary.synthesize(ahead[i])

    maps = list(map(dictionary.synthesize, ahead))
    for step in range(LASSO_STEPS):
        maps = side_by_side([partial(advance, i, maps, step / (step + 3)) for i in range(len(maps))])
    return np.stack(current, axis=1)


def _curvature_bound(information: np.ndarray, dictionary: Dictionary, spread: np.ndarray) -> np.ndarray:
    """A diagonal D ⪰ Ψᵀ I Ψ, which makes 1/D a safe step for each atom.

    In each pixel the atoms are positive and sum to the number of levels n, so (Σ ψ_k α_k)² ≤ n Σ ψ_k α_k².
    """
    root = np.sqrt(diagonal(information))
    inverse_root = np.divide(1, root, out=np.zeros_like(root), where=root > 0)
    per_pixel = root * np.einsum("pik,pk->pi", np.abs(information), inverse_root)
    return len(dictionary.levels) * dictionary.analyze(per_pixel) + 1e-2 / spread**2
