"""What a solution leaves of each band's data. Correlated noise counts as noise, although it was solved for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .base import System

Data = Sequence[Any] | None  # one map per band as users hold it, or None for the bands' own


@dataclass(frozen=True)
class BandFit:
    """A band's χ² over `count` data, and the `amplitudes` of its offsets and templates by name."""

    chi_squared: float
    count: int
    amplitudes: dict[str, float]


def residual(system: System, x: np.ndarray, band: int, data: Data = None) -> np.ndarray:
    """The band's data less the sky in `x` and less its fitted offsets and templates, as a vector in µK_CMB."""
    (white,) = _less_prediction(system, x, [band], data)
    left = system.observations[band].noise.remove(white)
    if system.observations[band].correlated:
        (correlated,) = system.predict(x - system.sky(x), [band])
        left += correlated
    return left


def band_fits(system: System, x: np.ndarray, data: Data = None) -> list[BandFit]:
    """One for each band. At the solution, χ² is rᵀN⁻¹r for the `residual` r and the covariance N of all its noise."""
    whites = _less_prediction(system, x, range(len(system.observations)), data)
    fits = []
    for observation, white, correlated in zip(system.observations, whites, system.noise_chi_squared(x), strict=True):
        noise = observation.noise
        names = observation.template_names
        amplitudes = dict(zip(names, noise.amplitudes(white)[: len(names)].tolist(), strict=True))
        if observation.offset_mean and "monopole" in amplitudes:
            amplitudes["monopole"] += observation.offset_mean
        fits.append(BandFit(noise.chi_squared(white) + float(correlated), noise.count, amplitudes))
    return fits


def _less_prediction(system: System, x: np.ndarray, bands: Sequence[int], data: Data) -> Iterator[np.ndarray]:
    for band, model in zip(bands, system.predict(x, bands), strict=True):
        vector = system.observations[band].data(None if data is None else data[band])
        yield np.subtract(vector, model, out=vector)
