"""Band powers that hold even if the priors were far from the sky.

Any prior of an estimated component gives unbiased band powers, but their errors are those of a sky that has its
spectra. So where the data contradict it, it is moved towards a smoothed estimate. A wrong prior of another component
would bias them. So where the data contradict that, its band powers are estimated too, and marginalised.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError
from ...posterior import Posterior
from .estimator import SpectrumEstimator
from .result import BandPowers

log = logging.getLogger("linsep")

SIGNIFICANCE = 5.0  # in σ
FEWEST_MODES = 200  # neighbouring bins are pooled until they hold this many, so that the new prior is smooth
# The share by which a prior may misstate the total power. Against the model, which is itself off by about a tenth,
ROUGH_TOLERANCE = 0.3
TOLERANCE = 0.15  # and against the probes.
ROUGH_ROUNDS = 4  # each costs one solve


def estimate_spectra(
    posterior: Posterior,
    edges: Mapping[str, Any],
    seed: int = 0,
    probes: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> BandPowers:
    """The band powers of the bands' own data. `SpectrumEstimator` describes the arguments."""
    estimator = SpectrumEstimator(posterior, edges, seed, probes, progress)
    estimator, mean = _roughly_weighted(estimator, posterior.mean(estimator.tolerance).x)
    for name, own in _contradicted_others(estimator, mean).items():
        try:
            joint = estimator.of({**estimator.edges, name: own})
        except InputError as cause:
            log.warning("the data contradict the prior of %r, which may bias the band powers, and %s", name, cause)
        else:
            log.info("the data contradict the prior of %r, so its band powers are marginalised", name)
            estimator, mean = _roughly_weighted(joint, joint.posterior.mean(joint.tolerance, start=mean).x)
    powers = estimator.band_powers(mean, estimator.moments)
    if (factors := _factors(estimator, powers, TOLERANCE)) is not None:
        estimator, mean = _reweighted(estimator, mean, factors)
        powers = estimator.band_powers(mean, estimator.moments)
    return powers.only(list(edges))


def _roughly_weighted(estimator: SpectrumEstimator, mean: np.ndarray) -> tuple[SpectrumEstimator, np.ndarray]:
    """The estimator and the posterior mean, once the model finds no more fault with the priors."""
    for _ in range(ROUGH_ROUNDS):
        if (factors := _rough_factors(estimator, mean)) is None:
            break
        estimator, mean = _reweighted(estimator, mean, factors)
    return estimator, mean


def _reweighted(
    estimator: SpectrumEstimator, mean: np.ndarray, factors: np.ndarray
) -> tuple[SpectrumEstimator, np.ndarray]:
    log.info("the data contradict the priors of %s, so the estimate is weighted anew", list(estimator.edges))
    system = estimator.fields.system
    posterior = estimator.posterior.with_system(replace(system, prior=system.prior.scaled(1 / factors)))
    estimator = estimator.under(posterior)
    return estimator, posterior.mean(estimator.tolerance, start=mean).x


def _contradicted_others(estimator: SpectrumEstimator, mean: np.ndarray) -> dict[str, list[int]]:
    """The other components whose priors the data contradict, with the bins in which that shows."""
    bins = max((binning.wanted_edges for binning in estimator.layout.binnings), key=len)
    found = {}
    for component in estimator.posterior.components:
        if component.name not in estimator.edges:
            # Bins that a component does not reach, or in which it cannot be measured, cannot bias the others.
            for end in range(len(bins), 1, -1):
                with suppress(InputError):
                    alone = estimator.of({component.name: bins[:end]})
                    if _rough_factors(alone, mean) is not None:
                        found[component.name] = list(bins[:end])
                    break
    return found


def _rough_factors(estimator: SpectrumEstimator, mean: np.ndarray) -> np.ndarray | None:
    return _factors(estimator, estimator.band_powers(mean, estimator.rough), ROUGH_TOLERANCE)


def _factors(estimator: SpectrumEstimator, powers: BandPowers, tolerated: float) -> np.ndarray | None:
    """The table (degree, field) by which to multiply the priors' variances, or None if they will do."""
    system = estimator.fields.system
    factors = np.ones((system.modes.degrees, len(system.fields)))
    for binning in estimator.layout.binnings:
        name = binning.component.name
        expected = powers.predict(name, {})
        for kind, row in binning.fields.items():
            xy = 2 * kind
            ratios = _ratios(
                powers.dl[name][xy], powers.error[name][xy], expected[xy], powers.total[name][kind], tolerated
            )
            if ratios is not None:
                smooth = np.interp(system.modes.ell, powers.ell[name], np.log(ratios))
                factors[:, estimator.fields.numbers[row]] = np.exp(smooth)
    return None if np.all(factors == 1) else factors


def _ratios(
    found: np.ndarray, error: np.ndarray, prior: np.ndarray, total: np.ndarray, tolerated: float
) -> np.ndarray | None:
    """For each bin the pooled estimate over the prior, or None if no pool, nor all bins together, contradict it."""
    modes = 2 * (total / error) ** 2
    distance = np.abs(np.subtract.outer(*[np.arange(len(found))] * 2))
    reach = [next((n for n in range(len(row)) if modes[row <= n].sum() >= FEWEST_MODES), len(row)) for row in distance]
    pools = np.vstack([distance <= np.array(reach)[:, None], np.ones(len(found), bool)])

    # The error grows with the total power, so a sky that is brighter than the prior is less significant than it looks.
    excess = pools @ (modes * (found - prior) / total) / (pools @ modes)
    significance = np.abs(excess) * np.sqrt(pools @ modes / 2) / np.maximum(1 + excess, 1) ** 0.5
    if not np.any((significance > SIGNIFICANCE) & (np.abs(np.log(np.maximum(1 + excess, 1e-3))) > np.log1p(tolerated))):
        return None
    information = pools[:-1] @ (prior / error) ** 2
    ratios = pools[:-1] @ (found * prior / error**2) / information
    return np.maximum(ratios, np.minimum(information**-0.5, 1))
