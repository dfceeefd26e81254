"""Indices that are constant over regions: the whole map, patches or single pixels (Brandt et al. 1994)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from .likelihood import Estimate, Expansion, Likelihood, diagonal, invert

MAX_STEPS = 200
TOLERANCE = 1e-4  # a region is done when χ² can fall by no more than this: its indices are then within 0.01σ
DETECTION = 5.0  # in σ


def region_sums(labels: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Sum `values`, whose first axis is the pixel, over each of `count` regions."""
    members = sparse.coo_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), (count, len(labels)))
    return (members @ values.reshape(len(values), -1)).reshape(count, *values.shape[1:])


def fit_regions(
    likelihood: Likelihood,
    start: np.ndarray,
    labels: np.ndarray,
    progress: Callable[[int, int], object] | None = None,
    *,
    tethered: bool = False,
) -> Estimate:
    """Minimise Σχ² over each region by Levenberg-Marquardt, within the bounds. Its indices shift together from `start`.

    Summing χ², unlike fitting the region's mean spectrum, also works where the emission has zero mean.
    A `tethered` fit has a Gaussian prior, centred on `start` and as wide as the expected spread.
    """
    count = int(labels.max()) + 1
    low, high = likelihood.bounds
    mean_start = region_sums(labels, start, count) / np.maximum(np.bincount(labels, minlength=count), 1)[:, None]
    pattern = start - mean_start[labels]
    precision = tethered / likelihood.spread**2

    def totals(regions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        place = np.full(count, -1)
        place[regions] = np.arange(len(regions))
        pixels = np.flatnonzero(place[labels] >= 0)
        members = place[labels[pixels]]
        trial_map[pixels] = pattern[pixels] + values[members]
        local = likelihood.expand(trial_map, pixels)
        chi2, score, information = (
            region_sums(members, part, len(regions)) for part in (local.chi2, local.score, local.information)
        )
        shift = values - mean_start[regions]
        return chi2 + shift**2 @ precision, score - shift * precision, information + np.diag(precision)

    trial_map = start.copy()
    active = np.arange(count)
    beta = np.clip(mean_start, low, high)
    damping = np.full(count, 1e-3)
    chi2, score, information = totals(active, beta)
    for iteration in range(MAX_STEPS + 1):
        # An index that is pushed against its bound stays there, and the others move without it.
        free = ~(((beta[active] <= low) & (score[active] < 0)) | ((beta[active] >= high) & (score[active] > 0)))
        push = score[active] * free
        curvature = information[active] * free[:, :, None] * free[:, None, :]
        diagonal(curvature)[...] *= 1 + damping[active, None]
        step = np.einsum("rik,rk->ri", invert(curvature), push)
        moving = np.einsum("ri,ri->r", step, push) > TOLERANCE
        active, step = active[moving], step[moving]
        if progress:
            progress(count - len(active), count)
        if not len(active) or iteration == MAX_STEPS:
            break
        trial = np.clip(beta[active] + step, low, high)
        trial_chi2, trial_score, trial_information = totals(active, trial)
        step = trial - beta[active]
        expected = 2 * np.einsum("ri,ri->r", step, score[active])
        expected -= np.einsum("ri,rik,rk->r", step, information[active], step)
        gain = chi2[active] - trial_chi2
        better = gain > 0
        damping[active] = np.maximum(damping[active] * np.where(gain > 0.25 * np.abs(expected), 0.3, 6), 1e-9)
        kept = active[better]
        beta[kept], chi2[kept] = trial[better], trial_chi2[better]
        score[kept], information[kept] = trial_score[better], trial_information[better]

    error = np.minimum(formal_error(information), high - low)
    return Estimate(np.clip(pattern + beta[labels], low, high), iteration, not len(active), error[labels])


def formal_error(information: np.ndarray) -> np.ndarray:
    """The σ of each index with the others free, from a stack of information matrices."""
    return np.sqrt(diagonal(invert(information)))


def unconstrained(likelihood: Likelihood, local: Expansion, labels: np.ndarray) -> np.ndarray:
    """Where the data say less of an index than its expected spread does, over the pixel's whole region.

    The information grows with the square of the fitted amplitude, which noise alone makes positive. So the
    component must also be detected in the region.
    """
    count = int(labels.max()) + 1
    informative = likelihood.spare_bands > 0
    amplitudes = np.bincount(labels, np.count_nonzero(likelihood.spare_by_stokes, axis=0), count)[:, None]
    significance = local.amplitude**2 / np.where(local.variance > 0, local.variance, np.inf)
    detected = region_sums(labels, significance.sum(axis=0), count) > amplitudes + DETECTION * np.sqrt(2 * amplitudes)
    precise = formal_error(region_sums(labels, local.information, count)) < likelihood.spread
    return ~((detected & precise)[labels] & informative[:, None])
