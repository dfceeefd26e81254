"""Indices refined level by level down the pyramid (Eq. 23 to 28).

At each level, the emission that the index so far fails to predict is smoothed, and fitted in each pixel as
w = amplitude × δβ. That is Eq. 27 linearised, so no logarithm is taken. The L1 prior on w makes a soft threshold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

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
    informative = likelihood.spare_by_stokes > 0
    seen = (likelihood.weight > 0) & informative[:, :, None]
    noise = np.divide(1, likelihood.weight, out=np.zeros(seen.shape), where=seen)
    pyramids: dict[bytes, Pyramid] = {}

    def per_map(
        values: np.ndarray, masks: np.ndarray, operation: Callable[..., np.ndarray], *levels: int
    ) -> np.ndarray:
        """A method of `Pyramid` on each map of (Stokes, pixels, maps). It is zero beyond the kernel's reach."""
        result = np.empty(values.shape)
        for stokes, number in np.ndindex(len(values), values.shape[2]):
            mask = np.broadcast_to(masks, values.shape)[stokes, :, number].reshape(grid.shape)
            if mask.tobytes() not in pyramids:
                pyramids[mask.tobytes()] = Pyramid(grid.shape, top, mask)
            own = values[stokes, :, number].reshape(grid.shape)
            result[stokes, :, number] = operation(pyramids[mask.tobytes()], own, *levels).ravel()
        return np.nan_to_num(result, copy=False)

    # The last level comes twice, because a bright pixel's χ² is not quadratic over one step.
    levels = [*range(top, -1, -1), 0]
    beta = start
    for done, level in enumerate(levels, start=1):
        # Smoothing the residuals rather than the data lets each band have its own mask: the CMB is already out.
        amplitude, residual = _fit(likelihood, beta)
        variance = per_map(noise**2, seen, Pyramid.covariance, level, level)
        weight = np.power(variance, -0.5, out=np.zeros_like(variance), where=variance > 0)
        smoothed = replace(likelihood, data=per_map(residual * noise, seen, Pyramid.smooth, level), weight=weight)
        mean, mean_square = (per_map(amplitude**n, informative[:, :, None], Pyramid.smooth, level) for n in (1, 2))
        usable = smoothed.spare_by_stokes >= len(likelihood.indices)
        step = _step(smoothed.expand(beta), mean, np.maximum(mean_square - mean**2, 0), usable)
        beta = np.clip(beta + step, *likelihood.bounds)
        if progress:
            progress(done, len(levels))
    return Estimate(beta, len(levels))


def _step(local: Expansion, mean: np.ndarray, contrast: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """δβ from the fit of the smoothed residuals, and the mean and the variance of the amplitude under the kernel."""
    covariance = invert(local.gram)
    unpredicted = np.einsum("spik,spk->spi", covariance, local.overlap)
    variance = np.abs(diagonal(covariance))
    threshold = THRESHOLD * np.sqrt(variance)
    # Well above the noise, shrinking is all bias, so the threshold fades out between two and four times itself.
    unpredicted = shrink(unpredicted, np.clip(2 * threshold - np.abs(unpredicted) / 2, 0, threshold))
    emission = mean + local.amplitude
    doubt = FAINT**2 * local.variance + CANCELLING**2 * contrast
    # The least-squares δβ over the Stokes parameters.
    weight = usable[:, :, None] / variance
    total = np.sum(weight * (emission**2 + doubt), axis=0)
    return np.sum(weight * unpredicted * emission, axis=0) / np.maximum(total, np.finfo(float).tiny)


def _fit(likelihood: Likelihood, beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The amplitude that each index belongs to, and each band's whitened residual, as (Stokes, pixels, maps)."""
    amplitude = np.empty((len(likelihood.data), *beta.shape))
    residual = np.empty(likelihood.data.shape)

    def store(stokes: int, part: slice, fit: Projection) -> None:
        amplitude[stokes, part] = fit.amplitude[:, likelihood.fitted_columns]
        residual[stokes, part] = fit.residual

    for stokes in range(len(residual)):
        likelihood.visit(stokes, beta, partial(store, stokes))
    return amplitude, residual
