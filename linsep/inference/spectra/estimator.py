"""The estimator for one set of bands, priors and bins. Its set-up serves any number of data sets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np

from ...posterior import Posterior
from ...solvers.sampling import check_request
from . import exact, unresolved
from .binning import Layout, requested
from .checks import check_separable, with_guards
from .decoupling import band_powers
from .fields import Fields
from .model import SkyModel
from .moments import Moments
from .probes import MEAN_ACCURACY, Prober, shared
from .result import BandPowers

# Without `probes`, the solves that may be spent are this many unknowns' worth, within these limits.
WORK = 3e7
FEWEST_SOLVES = 56
MOST_SOLVES = 400
PILOT_PAIRS = 2  # of simulations of the sky past lmax. Further ones may take half as many solves as the probes.

# A solve's error in z, in units of its noise, is at most the tolerance over the root of the share that is determined.
# A probe's z has about one such unit per mode. With these, band powers stayed within 0.005 σ of the converged ones.
RELATIVE_ERROR = 0.005
LARGEST_ERROR = 1.0
DATA_SHARE = 0.3  # of the probes' tolerance, for the data themselves


class SpectrumEstimator:
    """Quadratic maximum-likelihood band powers, weighted by the priors of `posterior`.

    Args:
        edges: By component, the multipoles at which its bins begin, and the one after the last.
        probes: About the most solves to spend on the set-up. Without it, a small problem is done exactly.
        progress: Called with the work done and the most that may be needed.
    """

    def __init__(
        self,
        posterior: Posterior,
        edges: Mapping[str, Any],
        seed: int = 0,
        probes: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> None:
        check_request(seed, None, probes)
        numbers, binnings = requested(posterior, edges)
        self.posterior = posterior
        self.edges = dict(edges)
        self.fields = Fields(posterior, numbers)
        self.model = SkyModel(self.fields)
        self.layout = Layout([with_guards(binning, self.model) for binning in binnings], len(self.fields.count))
        posterior.groups.require_same(([b.edges for b in self.layout.binnings], seed, probes), "bands of l and seed")
        self._seed = seed
        self._progress = progress
        self._probes = probes
        self._pilot: list[list[np.ndarray]] = []
        check_separable(self.layout, self.model, self.layout.binned(self.modelled.fisher))

    def under(self, posterior: Posterior) -> SpectrumEstimator:
        """The same request, with the priors of another posterior."""
        return SpectrumEstimator(posterior, self.edges, self._seed, self._probes, self._progress)

    def of(self, edges: Mapping[str, Any]) -> SpectrumEstimator:
        """Another request to the same posterior. It shares the solves that do not depend on the bins."""
        other = SpectrumEstimator(self.posterior, edges, self._seed, self._probes, self._progress)
        other._pilot = self._pilot
        return other

    @cached_property
    def modelled(self) -> Moments:
        """The moments of the model alone. They cost no solve, and are right to about a tenth."""
        layout = self.layout
        mean = layout.binned(layout.symmetry * layout.of_blocks(self.model.trace))
        return Moments.without_noise(mean, self.model.fisher(layout))

    @cached_property
    def tolerance(self) -> float:
        """For the solve of a data set, in posterior σ."""
        return DATA_SHARE * self._probe_tolerance

    @cached_property
    def _probe_tolerance(self) -> float:
        shares = [
            np.average(self.model.determined[span, row], weights=self.fields.count[span])
            for binning in self.layout.binnings
            for span in binning.spans[binning.wanted]
            for row in binning.fields.values()
        ]
        error = min(RELATIVE_ERROR * np.sqrt(len(self.fields) * self.fields.count.sum()), LARGEST_ERROR)
        return float(error * np.sqrt(min(shares)))

    @cached_property
    def rough(self) -> Moments:
        """The model's moments, with a first look at the sky past lmax."""
        return self._with_unresolved(self.modelled, PILOT_PAIRS)

    @cached_property
    def moments(self) -> Moments:
        """The set-up."""
        return self._with_unresolved(self._of_the_system(), max(self._limit // 4, PILOT_PAIRS))

    @property
    def _limit(self) -> int:
        return self._probes or int(np.clip(WORK / self.posterior.system.space.whole_size, FEWEST_SOLVES, MOST_SOLVES))

    def _with_unresolved(self, moments: Moments, most_pairs: int) -> Moments:
        if not unresolved.matters(self.fields):
            return moments
        groups = self.posterior.groups
        solved = partial(unresolved.solved_pairs, self.posterior, self._seed, tol=self._probe_tolerance)
        if not self._pilot:
            self._pilot += shared(groups, range(PILOT_PAIRS), solved)

        def powers(pairs: Iterable[list[np.ndarray]]) -> list[list[np.ndarray]]:
            return [[self._quadratic(mean) for mean in pair] for pair in pairs]

        samples = powers(self._pilot)
        variance = unresolved.relative_variance(moments, self.layout, np.array(samples))[self.layout.wanted]
        pairs = int(min(variance.max() / MEAN_ACCURACY**2, most_pairs))
        samples += shared(groups, range(PILOT_PAIRS, pairs), lambda numbers: powers(solved(numbers)))
        return unresolved.corrected(moments, self.layout, np.array(samples))

    def _of_the_system(self) -> Moments:
        """Exact where that is affordable, and otherwise from probes."""
        unknowns = self.posterior.system.space.whole_size
        is_small = self._probes is None and unknowns <= exact.MOST_UNKNOWNS
        expected = unknowns if is_small else self._limit
        progress = self._progress or (lambda done, total: None)
        counter = count(1)

        def each() -> None:
            done = next(counter)
            progress(done, max(done, expected))

        if is_small:
            moments = exact.exact_moments(self.fields, self.layout, exact.dense_inverse_covariance(self.fields, each))
            return self.posterior.groups.from_leader(moments)
        prober = Prober(self.fields, self.layout, self.model, self._seed, self._probe_tolerance, each)
        moments = prober.moments(self.modelled, self._limit)
        progress(moments.solves, moments.solves)
        return moments

    def estimate_many(self, right_hand_sides: Iterable[np.ndarray]) -> Iterator[BandPowers]:
        """The band powers of each data set, given as its b."""
        moments = self.moments
        results = self.posterior.solve_many(right_hand_sides, self.tolerance)
        return (self.band_powers(self.posterior.agreed(result).x, moments) for result in results)

    def _quadratic(self, mean: np.ndarray) -> np.ndarray:
        """q of the data that have this posterior mean."""
        z = self.fields.weighted(mean)
        return self.layout.binned(self.layout.products(self.fields, z, z)) / 2

    def band_powers(self, mean: np.ndarray, moments: Moments) -> BandPowers:
        """From the posterior `mean` of a data set."""
        return band_powers(self._quadratic(mean), moments, self.layout, self.model)
