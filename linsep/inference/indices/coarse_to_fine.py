"""Indices refined level by level down the pyramid (Eq. 23 to 28).

At each level, the emission that the index so far fails to predict is smoothed, and fitted in each pixel as
w = amplitude × δβ. That is Eq. 27 linearised, so no logarithm is taken. The L1 prior on w makes a soft threshold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..pyramid import Pyramid
from .grids import Grid, halvings
from .likelihood import Estimate, Expansion, Likelihood, Projection, diagonal, invert, shrink

THRESHOLD = 2.0  # in σ of w
FAINT = 3.0  # the index stops moving where its amplitude falls below about this many σ
CANCELLING = 0.3  # or below this much of its rms under the kernel, as where positive and negative emission meet


def descend(
    likelihood: Likelihood, start: np.ndarray, grid: Grid, progress: Callable[[int, int], object] | None = None
) -> Estimate:
    top = max(len(halvings(grid)) - 2, 0)
    informative = likelihood.spare_bands > 0
    seen = (likelihood.weight > 0).T & informative
    by_mask = {mask.tobytes(): Pyramid(grid.shape, top, mask.reshape(grid.shape)) for mask in (informative, *seen)}
    whole, by_band = by_mask[informative.tobytes()], [by_mask[mask.tobytes()] for mask in seen]
    noise = np.divide(1, likelihood.weight.T, out=np.zeros(seen.shape), where=seen).reshape(-1, *grid.shape)

    # The last level comes twice, because a bright pixel's χ² is not quadratic over one step.
    beta, levels = start, [*range(top, -1, -1), 0]
    for done, level in enumerate(levels, start=1):
        # Smoothing the residuals rather than the data lets each band have its own mask: the CMB is already out.
        amplitude, residual = _fit(likelihood, beta, grid)
        data = [band.smooth(r * rms, level) for band, r, rms in zip(by_band, residual, noise, strict=True)]
        variance = _by_pixel([band.covariance(rms**2, level, level) for band, rms in zip(by_band, noise, strict=True)])
        weight = np.power(variance, -0.5, out=np.zeros_like(variance), where=variance > 0)
        smoothed = replace(likelihood, data=_by_pixel(data), weight=weight)
        mean, mean_square = (_by_pixel([whole.smooth(a**power, level) for a in amplitude]) for power in (1, 2))
        step = _step(smoothed.expand(beta), mean, np.maximum(mean_square - mean**2, 0))
        beta = np.clip(beta + step * (smoothed.spare_bands >= len(likelihood.indices))[:, None], *likelihood.bounds)
        if progress:
            progress(done, len(levels))
    return Estimate(beta, len(levels))


def _step(local: Expansion, mean: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """δβ from the fit of the smoothed residuals, and the mean and the variance of the amplitude under the kernel."""
    covariance = invert(local.gram)
    unpredicted = np.einsum("pik,pk->pi", covariance, local.pull)
    threshold = THRESHOLD * np.sqrt(diagonal(covariance))
    # Well above the noise, shrinking is all bias, so the threshold fades out between two and four times itself.
    unpredicted = shrink(unpredicted, np.clip(2 * threshold - np.abs(unpredicted) / 2, 0, threshold))
    emission = mean + local.amplitude
    doubt = FAINT**2 * local.variance + CANCELLING**2 * contrast
    return unpredicted * emission / np.maximum(emission**2 + doubt, np.finfo(float).tiny)


def _fit(likelihood: Likelihood, beta: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Maps of the fitted components' amplitudes, and of each band's whitened residual."""
    amplitude, residual = np.empty(beta.T.shape), np.empty(likelihood.data.T.shape)

    def store(part: slice, fit: Projection) -> None:
        amplitude[:, part], residual[:, part] = fit.amplitude[:, -len(amplitude) :].T, fit.residual.T

    likelihood.visit(beta, store)
    return amplitude.reshape(-1, *grid.shape), residual.reshape(-1, *grid.shape)


def _by_pixel(maps: list[np.ndarray]) -> np.ndarray:
    """The maps as columns, with zero where the kernel reached nothing."""
    return np.nan_to_num(np.stack([values.ravel() for values in maps], axis=1), copy=False)
