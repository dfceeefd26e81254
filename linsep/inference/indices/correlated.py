"""What noise that is correlated between pixels does to indices that are pooled over many of them.

The fits weigh each pixel by its own variance. Their errors would then count correlated noise as averaging down, so the
scatter that simulated noise gives the indices is measured, and the errors are raised to match.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from ...operators.harmonic import PerDegree
from ...solvers.sampling import generator
from ...system import HarmonicSystem, System
from .likelihood import Likelihood, diagonal, invert
from .regions import region_sums

DRAWS = 40  # they fix a single region's error to 11%, and that of many regions far better
NOISE_DRAW = 21  # the label of the random stream


def noise_draws(system: System, seed: int) -> Iterator[dict[str, np.ndarray]]:
    """Each draw holds, by the band's name, a vector of its white and correlated noise."""
    assert isinstance(system, HarmonicSystem)
    prior = system.prior
    covariance = PerDegree(np.where(np.isfinite(prior.covariance), prior.covariance, 0), system.space)
    for number in range(DRAWS):
        rng = generator(seed, number, NOISE_DRAW)
        fields = covariance.apply(prior.root.apply_adjoint(system.space.normal(rng)))
        draw = {}
        for band, correlated in zip(system.observations, system.predict(fields - system.sky(fields)), strict=True):
            white = np.sqrt(band.own_noise.variances()).ravel() * band.noise.domain.normal(rng)
            draw[band.name] = white + correlated * band.seen.ravel()
        yield draw


def error_growth(
    likelihood: Likelihood, beta: np.ndarray, labels: np.ndarray, noises: Iterable[np.ndarray]
) -> np.ndarray:
    """For each index, the rms scatter that the `noises` give it, over its formal error. It is at least 1."""
    count = int(labels.max()) + 1
    local = likelihood.expand(beta)
    information = region_sums(labels, local.information, count)
    observed = diagonal(information).all(axis=1)
    covariance = invert(information[observed])
    squares = []
    for noise in noises:
        overlap = replace(likelihood, data=noise).expand(beta).overlap
        score = region_sums(labels, replace(local, overlap=overlap).score, count)[observed]
        squares.append(np.einsum("rik,rk->ri", covariance, score) ** 2 / np.abs(diagonal(covariance)))
    return np.sqrt(np.maximum(np.mean(squares, axis=(0, 1)), 1))
