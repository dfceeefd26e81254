"""The most probable indices under the basis-pursuit prior (Eq. 26, 31).

With β = start + Ψα, minimise

    E = ½ Σ_p χ²_p(β clipped to the bounds) + Σ_k λ_k |α_k| + ½ Σ_p (distance beyond the bounds / WALL)²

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
NEGLIGIBLE = 0.01  # in one pixel's energy
RELAXATION = 0.7  # of a pixel's damping, per step
TOLERANCE = 0.1  # the rms of the last step, in units of a single pixel's σ
SPREAD_TOLERANCE = 0.02  # and in units of the expected spread


@dataclass(frozen=True)
class Pursuit:
    """The minimum of E. Arrays other than the estimate's are (atoms, indices)."""

    estimate: Estimate
    coefficients: np.ndarray
    penalty: np.ndarray  # λ
    curvature: np.ndarray  # ∂²(½χ²)/∂α²


@dataclass(frozen=True)
class _Point:
    """A map of the indices, with each pixel's share of E apart from the prior."""

    beta: np.ndarray
    local: Expansion
    energy: np.ndarray

    @classmethod
    def at(cls, likelihood: Likelihood, beta: np.ndarray) -> _Point:
        local = likelihood.expand(beta)
        return cls(beta, local, 0.5 * (local.chi2 + np.sum((likelihood.beyond_bounds(beta) / WALL) ** 2, axis=1)))

    def model(self, likelihood: Likelihood, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(s, I) such that a step δ changes each pixel's energy by about −s·δ + ½ δ·Iδ."""
        beyond = likelihood.beyond_bounds(self.beta)
        score = self.local.score
        information = self.local.information
        # Past a bound χ² is flat. Data that push outwards have no say there; data that pull back count from the bound.
        free = score * beyond <= 0
        own = diagonal(information) + (beyond != 0) / WALL**2 + damping[:, None] / likelihood.spread**2
        information *= free[:, :, None] * free[:, None, :]
        score = score * free - np.einsum("pik,pk->pi", information, beyond) - beyond / WALL**2
        diagonal(information)[...] = own
        return score, information


def pursue(
    likelihood: Likelihood,
    start: np.ndarray,
    dictionary: Dictionary,
    progress: Callable[[int, int], object] | None = None,
) -> Pursuit:
    """Minimise E from α = 0, with every level free from the first step."""
    coefficients, penalty, curvature = _first_step(likelihood, start, dictionary)
    point = _Point.at(likelihood, start + dictionary.synthesize(coefficients))
    damping = np.zeros(likelihood.size)
    informative = likelihood.spare_bands > 0
    for iteration in range(2, MAX_STEPS + 1):
        score, information = point.model(likelihood, damping)
        proposal = _lasso(score, information, point.beta - start, dictionary, coefficients, penalty, likelihood.spread)
        trial = _Point.at(likelihood, start + dictionary.synthesize(proposal))
        step = trial.beta - point.beta
        in_sigma = np.einsum("pi,pik,pk->p", step, point.local.information, step)
        in_spread = np.sum((step / likelihood.spread) ** 2, axis=1)

        # A few bright pixels that the model fits badly would make any one step length tiny. So each pixel whose
        # energy was underestimated is made stiff enough to have predicted it, and the others keep their pace.
        quadratic = 0.5 * np.einsum("pi,pik,pk->p", step, information, step)
        excess = trial.energy - point.energy + np.einsum("pi,pi->p", score, step) - quadratic
        wrong = excess > NEGLIGIBLE + quadratic / 2
        damping[wrong] += 4 * excess[wrong] / np.maximum(in_spread[wrong], 1e-20)
        damping[~wrong] *= RELAXATION

        fall = np.sum(point.energy - trial.energy) + np.sum(penalty * (np.abs(coefficients) - np.abs(proposal)))
        if fall > 0:
            coefficients, point = proposal, trial
        elif not wrong.any():
            damping += 1 + damping
        sigmas, spreads = (np.sqrt(np.mean(squares[informative])) for squares in (in_sigma, in_spread))
        log.debug("basis pursuit, step %d: E falls by %.4g, β moves by %.3g σ", iteration, fall, sigmas)
        # Where χ² is far above its expected value, the errors are larger than the noise says.
        misfit = max(1.0, np.sqrt(point.local.chi2.sum() / likelihood.spare_bands.sum()))
        converged = bool(sigmas < TOLERANCE * misfit and spreads < SPREAD_TOLERANCE * misfit)
        if progress:
            progress(iteration, iteration if converged else max(iteration + 1, USUAL_STEPS))
        if converged:
            break
    estimate = Estimate(np.clip(point.beta, *likelihood.bounds), iteration, converged)
    return Pursuit(estimate, coefficients, penalty, curvature)


def _first_step(
    likelihood: Likelihood, start: np.ndarray, dictionary: Dictionary
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rough coefficients, λ, and the information on each coefficient."""
    # Where the sky is bright, χ² is a narrow curved valley. Each pixel alone finds its floor in a few steps.
    beta = fit_regions(likelihood, start, np.arange(likelihood.size), tethered=True).beta
    local = likelihood.expand(beta)
    curvature = np.stack([dictionary.squared_norms(weight) for weight in diagonal(local.information).T], axis=1)
    # Where the emission is faint the first term vanishes, and the second keeps the index within its expected spread.
    floor = dictionary.peaks[:, None] / likelihood.spread
    penalty = np.maximum(THRESHOLD * np.sqrt(curvature), floor)
    penalty[-1] = floor[-1]  # the constant answers to the data, unless there are next to none
    score = local.score * ~likelihood.at_bounds(beta).any(axis=0)
    origin = np.zeros_like(penalty)
    coefficients = _lasso(score, local.information, beta - start, dictionary, origin, penalty, likelihood.spread)
    # Where it is bright the first term would outgrow any belief about the sky, and bias β by 2σ for nothing.
    for level in dictionary.levels[:-1]:
        informed = curvature[level] > floor[level] ** 2
        typical = np.sum(np.abs(coefficients[level]) * informed, axis=0) / np.maximum(informed.sum(axis=0), 1)
        penalty[level] = np.maximum(penalty[level] / np.maximum(penalty[level] * typical / CAP, 1), floor[level])
    return coefficients, penalty, curvature


def _lasso(
    score: np.ndarray,
    information: np.ndarray,
    centre: np.ndarray,
    dictionary: Dictionary,
    origin: np.ndarray,
    penalty: np.ndarray,
    spread: np.ndarray,
) -> np.ndarray:
    """Approach the minimum of −score·δ + ½ δ·information·δ + Σ λ|α|, where δ = Ψα − centre, from α = `origin`."""
    score = score + np.einsum("pik,pk->pi", information, centre)
    # Index by index from here on, so that each has contiguous arrays and a thread of its own.
    rate = (1 / _curvature_bound(information, dictionary, spread)).T.copy()
    score = score.T.copy()
    information = information.T.copy()
    threshold = rate * penalty.T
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
