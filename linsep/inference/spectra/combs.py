"""Which bins share a probe of the Fisher matrix, and the running sums of those probes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ...operators.small_matrices import scaled_inverse
from .binning import Binning, Layout
from .model import SkyModel

# Bins share a probe if they are this many multipoles apart, over the root of the observed share of the sky. Halfway
# between them a window has fallen to about a thousandth of its peak, and the model supplies what lies beyond.
SEPARATION = 30
GUARD_WEIGHT = 0.1  # a guard's noise reaches the wanted bins only through its weak coupling to them


@dataclass(frozen=True)
class Comb:
    """Bins of one component that are probed together."""

    binning: Binning
    bins: list[int]

    def territories(self, multipoles: int) -> Iterator[tuple[int, np.ndarray]]:
        """Each bin, and which multipoles are nearer to it than to the others."""
        edges = self.binning.edges
        borders = [(edges[lower + 1] + edges[upper]) / 2 for lower, upper in pairwise(self.bins)]
        nearest = np.searchsorted(borders, np.arange(multipoles), "right")
        return ((number, nearest == place) for place, number in enumerate(self.bins))

    def noise(self, layout: Layout, variance: np.ndarray) -> float:
        """The `variance` per band power of its worst bin. A few probes show that better in the mean of its spectra."""
        binning = self.binning
        by_bin = np.mean([variance[layout.places[binning.component.name, xy]] for xy in binning.spectra], axis=0)
        weights = np.full(binning.size, GUARD_WEIGHT)
        weights[binning.wanted] = 1
        return float((weights * by_bin)[self.bins].max())


def combs_of(binning: Binning, model: SkyModel) -> list[Comb]:
    gap = SEPARATION / np.sqrt(model.area.sum() * model.solid_angle / (4 * np.pi))
    combs: list[Comb] = []
    for number, span in enumerate(binning.spans):
        if room := [comb for comb in combs if binning.edges[comb.bins[-1] + 1] + gap <= span.start]:
            room[0].bins.append(number)
        else:
            combs.append(Comb(binning, [number]))
    return combs


class Tally:
    """The rows (band power, spectrum, multipole) of the Fisher matrix, from probes of both H and the model.

    What the probes get wrong of the `modelled` rows, they get wrong of the true ones too, in proportion.
    """

    def __init__(self, layout: Layout, modelled: np.ndarray) -> None:
        self._layout = layout
        self._modelled = modelled
        self._sums = np.zeros((2, *modelled.shape))
        self._binned: list[list[np.ndarray]] = [[] for _ in modelled]

    def add(self, sample: Mapping[int, np.ndarray]) -> None:
        """By band power, one probe's row by H and by the model."""
        for place, rows in sample.items():
            self._sums[:, place] += rows
            self._binned[place].append(self._layout.binned(rows))

    def trust(self) -> np.ndarray:
        """For each band power, the true diagonal over the model's. With it a variance cannot come out negative."""
        found, modelled = (np.diag(matrix) for matrix in self._layout.binned(self._sums))
        return self._layout.ratios(found, modelled)

    def rows(self) -> np.ndarray:
        found, modelled = self._sums / np.array([len(own) for own in self._binned])[:, None, None]
        return found + self.trust()[:, None, None] * (self._modelled - modelled)

    def scatter(self) -> list[np.ndarray]:
        """For each band power, deviations (probe, band power) whose squares add up to the variance of its row."""
        samples = (np.array([1, -trust]) @ np.array(own) for own, trust in zip(self._binned, self.trust(), strict=True))
        return [(own - own.mean(axis=0)) / np.sqrt(len(own) * (len(own) - 1)) for own in samples]

    def relative_variance(self) -> np.ndarray:
        """For each band power, the variance of its whole row in units of the errors."""
        variance = np.abs(np.diag(scaled_inverse(self._layout.binned(self.rows()))))
        return np.array([np.sum(scatter**2 @ variance) for scatter in self.scatter()]) * variance
