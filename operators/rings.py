"""The layout of a grid of iso-latitude rings, and how ranks share it."""

from functools import cache
from typing import Any

import numpy as np

from .harmonic import HarmonicSpace
from .ranks import ALONE, Ranks
from .spaces import Space

GOLDEN_RATIO = (1 + 5**0.5) / 2
MIRROR_TOLERANCE = 1e-12  # radians


@cache
def _modes(lmax: int, ranks: Ranks) -> HarmonicSpace:
    return HarmonicSpace(f"alm to l = {lmax}", np.arange(lmax + 1.0), lmax, ranks)


class Rings:
    """Rings from north to south. Each holds `ring_lengths` of the `nphi` pixels of a circle, eastward from `phi0`.

    A ring and its mirror image, if the grid has that, are a pair, and must be alike. Ranks take the pairs in turn,
    because the Legendre transform does a pair for the price of one ring. Where a round starts follows no period, or
    some rank would get more of the lengths with large prime factors. The label must tell one layout from any other.
    `pairs_per_turn` must divide 16, so that every rank has an equal share of each slab of the batched transform.

    Attributes:
        pair: The pair of each ring, counted from the pole.
        owner: The rank that holds each ring.
        rings: Those that this rank holds.
        ring_starts: Where each of those starts among this rank's pixels.
        tables: What the transforms keep for this grid. It is not pickled.
    """

    def __init__(
        self,
        label: str,
        theta: np.ndarray,
        nphi: np.ndarray,
        phi0: np.ndarray,
        ranks: Ranks = ALONE,
        ring_lengths: np.ndarray | None = None,
        pairs_per_turn: int = 1,
    ) -> None:
        self.theta = theta
        self.nphi = nphi.astype(np.int64)
        self.phi0 = phi0
        self.ranks = ranks
        self.ring_lengths = self.nphi if ring_lengths is None else ring_lengths.astype(np.int64)
        self.pairs_per_turn = pairs_per_turn
        self.pair = _pairs(theta)
        self.owner = self.owners(self.pair)
        self.rings = np.flatnonzero(self.owner == ranks.rank)
        lengths = self.ring_lengths[self.rings]
        self.ring_starts = np.cumsum(lengths) - lengths
        runs = np.column_stack([(np.cumsum(self.ring_lengths) - self.ring_lengths)[self.rings], lengths])
        self.pixels = Space(label, self.ring_lengths.sum(), runs, ranks)
        self.tables: Any = None

    def owners(self, pairs: np.ndarray) -> np.ndarray:
        """The rank that holds each of these pairs."""
        count = self.ranks.size
        turns = pairs // self.pairs_per_turn
        return (turns + (turns // count * GOLDEN_RATIO * count).astype(int)) % count

    def modes(self, lmax: int) -> HarmonicSpace:
        return _modes(int(lmax), self.ranks)

    def per_pixel(self, per_ring: np.ndarray) -> np.ndarray:
        """This rank's pixels of the map that has one value on each of all the rings."""
        return np.repeat(per_ring[self.rings], self.ring_lengths[self.rings])

    def angles(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """θ and φ at the centres of some of this rank's pixels."""
        own = np.searchsorted(self.ring_starts, entries, "right") - 1
        ring = self.rings[own]
        return self.theta[ring], self.phi0[ring] + (entries - self.ring_starts[own]) * (2 * np.pi) / self.nphi[ring]

    def rings_with(self, flags: np.ndarray) -> np.ndarray:
        """For each of all the rings, whether one of these maps is set anywhere on it."""
        found = np.zeros(len(self.theta), bool)
        if self.pixels.size:
            found[self.rings] = np.logical_or.reduceat(np.atleast_2d(flags), self.ring_starts, axis=1).any(axis=0)
        return self.ranks.max(found)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"tables": None}


def _pairs(theta: np.ndarray) -> np.ndarray:
    from_pole = np.minimum(theta, np.pi - theta)
    order = np.argsort(from_pole, kind="stable")
    pair = np.empty(len(theta), np.int64)
    pair[order] = np.cumsum(np.diff(from_pole[order], prepend=-1) > MIRROR_TOLERANCE) - 1
    return pair
