"""The mean of q and the Fisher matrix: the model's exact values, plus what random probes find of H − H̃.

A probe of the mean covers every bin at once. A probe of the Fisher matrix holds one field in a few bins that lie far
apart, so that H of it shows how each of them spreads over the multipoles: that is its window.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, tee

import numpy as np

from ...operators.groups import Groups
from ...operators.small_matrices import scaled_inverse
from ...solvers.sampling import generator
from .binning import Binning, Layout, dl_to_cl
from .combs import Comb, Tally, combs_of
from .fields import Fields
from .model import SkyModel
from .moments import Moments

MEAN_PROBE = 11  # labels of the random streams
FISHER_PROBE = 12

# Probes are added until they move no band power by more than this share of its error,
MEAN_ACCURACY = 0.05
FISHER_ACCURACY = 0.02  # and until each variance is known to this share,
FEWEST_MEAN_PROBES = 16  # but not on the evidence of fewer than these.
FEWEST_FISHER_PROBES = 2


def shared(groups: Groups, tasks: Sequence, work: Callable[[Sequence], Iterable]) -> list:
    """The result of each task. The groups of ranks take them in turn, and each gives all of its own to `work`."""
    count = groups.across.size
    parts = groups.map(lambda first: list(work(tasks[first::count])), range(count))
    return [parts[number % count][number // count] for number in range(len(tasks))]


@dataclass(frozen=True)
class Prober:
    """Measures the `Moments` by solves to the tolerance `tol`, and calls `each` after every one."""

    fields: Fields
    layout: Layout
    model: SkyModel
    seed: int
    tol: float
    each: Callable[[], None]

    def _responses(self, stacks: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each stack with H of it."""
        given, kept = tee(stacks)
        for response, stack in zip(self.fields.apply_inverse_covariance(given, self.tol), kept, strict=True):
            self.each()
            yield stack, response

    def _columns(self, binning: Binning, patterns: Iterable[np.ndarray]) -> Iterator[dict[int, tuple]]:
        """For each stack of `patterns`, `_responses` to each of the component's rows of it alone, by row."""
        rows = list(binning.fields.values())
        alone = np.eye(len(self.fields))[rows, :, None]
        responses = self._responses(pattern * only for pattern in patterns for only in alone)
        while columns := list(islice(responses, len(rows))):
            yield dict(zip(rows, columns, strict=True))

    def _products(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.layout.products(self.fields, first, second)

    def moments(self, modelled: Moments, limit: int) -> Moments:
        """With about `limit` solves at most, of which the Fisher matrix may take half, or what it cannot do without."""
        tally, spent = self._fisher(modelled.fisher, limit // 2)
        fisher = tally.rows()
        inverse = scaled_inverse(self.layout.binned(fisher))
        trust = np.sqrt(tally.trust())
        most = max(limit - spent, FEWEST_MEAN_PROBES)
        samples: list[np.ndarray] = []
        count = FEWEST_MEAN_PROBES
        while len(samples) < count:
            pairs = shared(self.fields.posterior.groups, range(len(samples), count), self._mean_samples)
            samples += [found + trust * (modelled.mean - of_model) for found, of_model in pairs]
            variance = np.var(np.array(samples) @ inverse.T, axis=0, ddof=1) / np.abs(np.diag(inverse))
            count = int(min(most, np.ceil(variance[self.layout.wanted].max() / MEAN_ACCURACY**2)))
        covariance = np.atleast_2d(np.cov(samples, rowvar=False)) / len(samples)
        return Moments(np.mean(samples, axis=0), covariance, fisher, tally.scatter(), spent + len(samples))

    def _mean_samples(self, numbers: Sequence[int]) -> Iterator[np.ndarray]:
        """½ ξᵀD P H D⁻¹ξ for signs ξ, and the same of H̃. The scale D keeps a loud mode from drowning a quiet one."""
        fields = self.fields
        scale = np.zeros(self.model.scale.shape)
        for binning in self.layout.binnings:
            binned = slice(binning.edges[0], binning.edges[-1]), list(binning.fields.values())
            scale[binned] = self.model.scale[binned]
        scale = scale[fields.multipole].T
        inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)

        def probe(number: int) -> np.ndarray:
            rng = generator(self.seed, number, MEAN_PROBE)
            return inverse * [fields.modes.signs(rng) for _ in scale]

        for stack, response in self._responses(map(probe, numbers)):
            products = [self._products(scale**2 * stack, image) for image in (response, self.model.apply(stack))]
            yield self.layout.binned(np.array(products)) / 2

    def _fisher(self, modelled: np.ndarray, limit: int) -> tuple[Tally, int]:
        """The probes of the Fisher matrix, and the solves spent. Each round probes again the combs that need it."""
        layout = self.layout
        combs = [comb for binning in layout.binnings for comb in combs_of(binning, self.model)]
        tally = Tally(layout, modelled)
        counts = np.zeros(len(combs), int)
        costs = np.array([len(comb.binning.fields) for comb in combs])
        wanted = np.full(len(combs), FEWEST_FISHER_PROBES)
        while (wanted > counts).any():
            for binning in layout.binnings:
                own = [number for number, comb in enumerate(combs) if comb.binning is binning]
                tasks = [(number, probe) for number in own for probe in range(counts[number], wanted[number])]
                for sample in shared(self.fields.posterior.groups, tasks, partial(self._fisher_samples, combs)):
                    tally.add(sample)
            counts = wanted
            noise = tally.relative_variance()
            needed = counts * np.array([comb.noise(layout, noise) for comb in combs]) / FISHER_ACCURACY**2
            more = np.clip(np.ceil(needed) - counts, 0, 3 * counts)
            affordable = min(1, max(limit - costs @ counts, 0) / max(costs @ more, 1))
            wanted = counts + (more * affordable).astype(int)
        return tally, int(costs @ counts)

    def _fisher_samples(self, combs: list[Comb], tasks: Sequence[tuple[int, int]]) -> Iterator[dict[int, np.ndarray]]:
        """For each (comb, probe) of one component, the rows of that comb's band powers, by H and by H̃."""
        if not tasks:
            return
        fields = self.fields
        layout = self.layout
        binning = combs[tasks[0][0]].binning
        root_shape = np.sqrt(dl_to_cl(layout.multipoles))
        # Each bin and field enters with a response of about one per mode.
        sizes = np.array(
            [np.sqrt(np.mean((root_shape[s, None] * self.model.scale[s]) ** 2, axis=0)) for s in binning.spans]
        )
        gains = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)

        def pattern(task: tuple[int, int]) -> np.ndarray:
            table = np.zeros(self.model.scale.shape)
            for number in combs[task[0]].bins:
                table[binning.spans[number]] = root_shape[binning.spans[number], None] * gains[number]
            return table[fields.multipole].T * fields.modes.signs(generator(self.seed, *task, FISHER_PROBE))

        for (comb, _), columns in zip(tasks, self._columns(binning, map(pattern, tasks)), strict=True):
            modelled = {row: self.model.apply(stack) for row, (stack, _) in columns.items()}
            found = {}
            for xy, (f, g) in binning.spectra.items():
                both = np.array(
                    [self._products(columns[f][1], columns[g][1]), self._products(modelled[f], modelled[g])]
                )
                for number, nearest in combs[comb].territories(layout.multipoles):
                    weight = sizes[number, f] * sizes[number, g] * (0.5 if f == g else 1)
                    found[layout.places[binning.component.name, xy][number]] = weight * both * nearest
            yield found
