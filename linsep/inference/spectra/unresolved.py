"""What the sky past lmax does to the band powers.

The system counts that sky as white noise in each band. That is good enough to weigh the data by, but it is not what
they hold: the sky is the same in every band, and only its aliased part reaches low l. So pairs of simulations measure
how much more q it gives than the white noise would.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...posterior import Posterior
from ...solvers.sampling import generator
from ...system.harmonic.tail import observed_tails
from .binning import Layout
from .fields import Fields
from .moments import Moments

TAIL_DRAW = 13  # the label of the random stream
NEGLIGIBLE = 0.02  # in σ of a band power
LEAST_POWER = 0.01  # the share of the modelled power that a bin keeps, whatever the simulations' noise


def matters(fields: Fields) -> bool:
    """Whether a band power could move noticeably, even one over all the modes and ruled by the noise."""
    share = max(observation.unresolved_share for observation in fields.system.observations)
    return bool(share * np.sqrt(fields.count.sum()) > NEGLIGIBLE)


def solved_pairs(posterior: Posterior, seed: int, numbers: Sequence[int], tol: float) -> Iterator[list[np.ndarray]]:
    """For each number, the posterior means of data that hold only the true tail, and only its white stand-in."""
    system = posterior.system
    bands = system.observations

    def right_hand_sides() -> Iterator[np.ndarray]:
        for number in numbers:
            rng = generator(seed, number, TAIL_DRAW)
            white = (np.repeat(b.unresolved**0.5, b.geometry.pixels.size) * b.noise.domain.normal(rng) for b in bands)
            for maps in (observed_tails(system, posterior.components, rng), white):
                yield system.back_project(band.noise.apply(own) for band, own in zip(bands, maps, strict=True))

    means = (result.x for result in posterior.solve_many(right_hand_sides(), tol))
    return ([true, white] for true, white in zip(means, means, strict=True))


def corrected(moments: Moments, layout: Layout, samples: np.ndarray) -> Moments:
    """`samples` is (pair, 2, band power): q of each of `solved_pairs`."""
    excess = samples[:, 0] - samples[:, 1]
    mean = moments.mean + excess.mean(axis=0)
    return replace(
        moments,
        mean=mean,
        mean_covariance=moments.mean_covariance + np.atleast_2d(np.cov(excess, rowvar=False)) / len(excess),
        error_scale=layout.ratios(np.maximum(mean, LEAST_POWER * moments.mean), moments.mean),
        solves=moments.solves + 2 * len(samples),
    )


def relative_variance(moments: Moments, layout: Layout, samples: np.ndarray) -> np.ndarray:
    """The variance of one pair over that of each band power. The scatter of a q is in proportion to its mean."""
    true, white = (layout.ratios(own, moments.mean) for own in samples.mean(axis=0))
    return (true**2 + white**2) / np.maximum(1 + true - white, LEAST_POWER) ** 2
