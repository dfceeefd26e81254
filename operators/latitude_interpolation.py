"""Legendre sums on rings, interpolated from those on fewer, evenly spaced *nodes*.

Each sum is a Fourier series in θ that ends at lmax, so lmax samples from pole to pole fix it. HEALPix has twice as many
rings at lmax = 2 nside. From nodes a little closer than that limit, a sinc under a Kaiser window gives every ring to
single precision. Both sums of `legendre` are even about the equator, and have the parity of m about the pole.
"""

from typing import NamedTuple

import numpy as np

from .kernels import kernel
from .lanes import LANES, ROW, load_pair, store, zeros_like
from .legendre import BLOCK, is_own
from .recycling import aligned_empty

LEAST_OVERSAMPLING = 1.2  # more nodes would cost more steps of the recurrence than their narrower window saves
KAISER = 13.5  # the window's β, which leaves an error of 3e-7
STRIP = 2 * LANES  # goals that are summed together. More would share more sources whose weight is zero.
STRIPS = ROW // 2  # in a block


class Links(NamedTuple):
    """A banded matrix from blocks of sources to strips of goals.

    Attributes:
        edges: The links of strip s are those from `edges[s]` to `edges[s + 1]`.
        links: Rows (source block, its first lane that counts, the lane after its last, the first row of `weights`).
        weights: (parity of m, row, register, lane): what one source adds to each goal of the strip.
    """

    edges: np.ndarray
    links: np.ndarray
    weights: np.ndarray


class Blocks(NamedTuple):
    """The sums of the blocks from `start` to `stop`.

    Attributes:
        values: (map, place, order, 4, register, lane). A block's place is its number, modulo the number of places.
        tops: (map, block): the highest order that is held, or −1.
    """

    values: np.ndarray
    tops: np.ndarray
    start: int
    stop: int

    def in_strips(self) -> "Blocks":
        """With the axis of registers split into (strip, register). That never copies."""
        return self._replace(values=self.values.reshape(*self.values.shape[:4], STRIPS, 2, LANES))


class Nodes:
    """Whole blocks of nodes from the pole to the equator, for sums to `lmax` on rings at `theta` (block, ring).

    Attributes:
        first, last: For each block of rings, the first and the last node that it needs.
        serves: (block of rings, block of nodes): whether the one needs the other.
    """

    def __init__(self, theta: np.ndarray, lmax: int) -> None:
        self._count = BLOCK * int(np.ceil(LEAST_OVERSAMPLING * lmax / 2 / BLOCK))
        spacing = np.pi / 2 / self._count
        self.theta = ((np.arange(self._count) + 0.5) * spacing).reshape(-1, BLOCK)
        self._half_width = int(np.ceil(KAISER / (np.pi - lmax * spacing)))
        self._position = theta / spacing - 0.5
        self._below = np.floor(self._position).astype(int)
        self.first = np.maximum(self._below.min(axis=1) + 1 - self._half_width, 0)
        self.last = np.minimum(self._below.max(axis=1) + self._half_width, self._count - 1)
        blocks = np.arange(len(self.theta))
        self.serves = (self.first[:, None] // BLOCK <= blocks) & (blocks <= self.last[:, None] // BLOCK)

    def needed_by(self, rings: range) -> range:
        """The blocks of nodes for these blocks of rings."""
        return range(self.first[rings[0]] // BLOCK, self.last[rings[-1]] // BLOCK + 1)

    def matrices(self) -> tuple[Links, Links]:
        """The interpolation from the nodes to the rings, and its transpose."""
        tiles = {}
        for rings in range(len(self.serves)):
            weights = self._weights(rings)
            for nodes in np.flatnonzero(self.serves[rings]).tolist():
                tiles[rings, nodes] = weights[:, nodes * BLOCK : (nodes + 1) * BLOCK].copy()
        transposed = {(nodes, rings): tile.mT for (rings, nodes), tile in tiles.items()}
        return _links(tiles, len(self.serves)), _links(transposed, len(self.theta))

    def _weights(self, block: int) -> np.ndarray:
        """(parity of m, node, ring). Nodes beyond the pole or the equator are folded onto their mirror images."""
        nodes = self._below[block] + np.arange(1 - self._half_width, self._half_width + 1)[:, None]
        distance = self._position[block] - nodes
        window = np.i0(KAISER * np.sqrt(1 - (distance / self._half_width) ** 2)) / np.i0(KAISER)
        values = np.sinc(distance) * window
        pole_crossings, folded = np.divmod(nodes, 2 * self._count)
        folded = np.minimum(folded, 2 * self._count - 1 - folded)
        weights = np.zeros((2, self._count, BLOCK), np.float32)
        for parity, own in enumerate(weights):
            np.add.at(own, (folded, np.arange(BLOCK)), values * (-1.0) ** (parity * pole_crossings))
        return weights


def _links(tiles: dict[tuple[int, int], np.ndarray], goals: int) -> Links:
    """From the tiles (parity, source, goal) of each pair (goal block, source block), without their empty rows."""
    strips = {
        (goal * STRIPS + strip, source): part
        for (goal, source), tile in tiles.items()
        for strip, part in enumerate(np.split(tile, STRIPS, axis=2))
    }
    links = []
    rows = []
    counts = np.zeros(goals * STRIPS, np.int64)
    row = 0
    for (goal, source), part in sorted(strips.items()):
        used = np.flatnonzero(part.any(axis=(0, 2)))
        if used.size:
            links.append((source, used[0], used[-1] + 1, row))
            rows.append(part[:, used[0] : used[-1] + 1])
            counts[goal] += 1
            row += rows[-1].shape[1]
    weights = aligned_empty((2, row, 2, LANES))
    np.concatenate(rows, axis=1, out=weights.reshape(2, row, STRIP))
    return Links(np.append(0, np.cumsum(counts)), np.array(links, np.int64), weights)


@kernel
def interpolate(
    matrix: Links, orders: np.ndarray, source: Blocks, goal: Blocks, first_new: int, thread: int, threads: int
) -> None:
    """`matrix` times the `source`. It is added to the `goal`'s blocks before `first_new`, and replaces the others.

    The goal's values must be `in_strips`.
    """
    given, found, links, weights = source.values, goal.values, matrix.links, matrix.weights
    for order in range(len(orders)):
        if not is_own(order, thread, threads):
            continue
        m = orders[order]
        parity = m % 2
        for strip in range(goal.start * STRIPS, goal.stop * STRIPS):
            block, half = divmod(strip, STRIPS)
            place = block % found.shape[1]
            for i in range(len(found)):
                if m > goal.tops[i, block]:
                    continue
                if block >= first_new:
                    even_real = even_imaginary = odd_real = odd_imaginary = zeros_like(load_pair(weights, (0, 0)))
                else:
                    even_real = load_pair(found, (i, place, order, 0, half))
                    even_imaginary = load_pair(found, (i, place, order, 1, half))
                    odd_real = load_pair(found, (i, place, order, 2, half))
                    odd_imaginary = load_pair(found, (i, place, order, 3, half))
                for link in range(matrix.edges[strip], matrix.edges[strip + 1]):
                    other, first = links[link, 0], links[link, 1]
                    if not source.start <= other < source.stop or m > source.tops[i, other]:
                        continue
                    origin, first_row = other % given.shape[1], links[link, 3] - first
                    for k in range(first, links[link, 2]):
                        row = load_pair(weights, (parity, first_row + k))
                        register, lane = np.uint64(k) // np.uint64(LANES), np.uint64(k) % np.uint64(LANES)
                        even_real = row * given[i, origin, order, 0, register, lane] + even_real
                        even_imaginary = row * given[i, origin, order, 1, register, lane] + even_imaginary
                        odd_real = row * given[i, origin, order, 2, register, lane] + odd_real
                        odd_imaginary = row * given[i, origin, order, 3, register, lane] + odd_imaginary
                store(found, (i, place, order, 0, half), even_real)
                store(found, (i, place, order, 1, half), even_imaginary)
                store(found, (i, place, order, 2, half), odd_real)
                store(found, (i, place, order, 3, half), odd_imaginary)
