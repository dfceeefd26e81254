"""Band powers whose errors hold even if the priors were far from the sky.

Any priors give unbiased band powers, but their errors are those of a sky that has the priors' spectra. So where the
data contradict a prior, it is moved towards a smoothed estimate and the estimate is made again.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ...posterior import Posterior
from .estimator import SpectrumEstimator
from .result import BandPowers

log = logging.getLogger("linsep")

SIGNIFICANCE = 5.0  # in σ
FEWEST_MODES = 200  # neighbouring bins are pooled until they hold this many, so that the new prior is smooth
# A prior is moved if it misstates errors by more than a share. Rounds that rest on the model cost one solve each.
ROUNDS = (*[("model", 0.6)] * 4, ("probes", 0.15))


def estimate_spectra(
    posterior: Posterior,
    edges: Mapping[str, Any],
    seed: int = 0,
    probes: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> BandPowers:
    """The band powers of the bands' own data. `SpectrumEstimator` describes the arguments."""
    estimator = SpectrumEstimator(posterior, edges, seed, probes, progress)
    mean = posterior.mean(estimator.tolerance).x
    for source, tolerated in ROUNDS:
        rough = estimator.band_powers(mean, estimator.modelled if source == "model" else estimator.moments)
        if (factors := _factors(estimator, rough, tolerated)) is not None:
            system = estimator.fields.system
            posterior = posterior.with_system(replace(system, prior=system.prior.scaled(1 / factors)))
            estimator = SpectrumEstimator(posterior, edges, seed, probes, progress)
            mean = posterior.mean(estimator.tolerance, start=mean).x
    return estimator.band_powers(mean, estimator.moments)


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
                log.info("the prior's %s of %r is far from the data's, so the estimate is weighted anew", xy, name)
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
