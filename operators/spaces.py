"""Vector spaces. A vector is a flat, real array that holds this rank's share of the entries."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from . import kernels
from .ranks import ALONE, Ranks
from .threads import over_ranges

LARGEST_DRAWN_WHOLE = 1 << 16
STREAM_PER_ENTRY = 1009  # random words set aside for each entry; a normal deviate takes 1.02 on average


class Space:
    """Real vectors of one meaning, with the plain inner product, so that every adjoint is a transpose.

    Attributes:
        label: The meaning. Spaces with equal labels and sizes are equal.
        size: The entries on this rank.
        whole_size: The entries on all ranks together.
        runs: Rows (start, length): the stretches of the whole vector that this rank holds, in order.
            The whole vector is cut into the same runs on any number of ranks.
    """

    def __init__(self, label: str, whole_size: int, runs: np.ndarray | None = None, ranks: Ranks = ALONE) -> None:
        self.label = label
        self.whole_size = int(whole_size)
        self.ranks = ranks
        self.runs = np.array([[0, whole_size]]) if runs is None else runs.reshape(-1, 2)
        self.size = int(self.runs[:, 1].sum())

    def zeros(self) -> np.ndarray:
        return np.zeros(self.size)

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        """The inner product of two vectors, summed in double precision."""
        return float(self.ranks.sum(kernels.dot(a, b)))

    def dots(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """The inner product of each pair of vectors. The ranks meet once for all of them."""
        return self.ranks.sum(np.array([kernels.dot(a, b) for a, b in pairs]))

    # The reductions below take any values that belong to this rank's entries: a vector, a selection from one, or
    # several stacked. Every rank must call them, and every rank gets the same result.

    def sum(self, values: np.ndarray, axis: int | None = None) -> Any:
        """The sum in double precision: a float, or an array if it runs along one `axis` only."""
        total = self.ranks.sum(values.sum(axis=axis, dtype=np.float64))
        return float(total) if axis is None else total

    def count(self, values: np.ndarray, axis: int | None = None) -> Any:
        """How many values are true or not zero: an int, or an array if they are counted along one `axis` only."""
        total = self.ranks.sum(np.count_nonzero(values, axis=axis))
        return int(total) if axis is None else total

    def any(self, values: np.ndarray | bool) -> bool:
        """Whether any value is true or not zero."""
        return bool(self.ranks.max(np.any(values)))

    def max(self, values: np.ndarray | float) -> float:
        """The largest value, or −∞ if there is none."""
        return float(self.ranks.max(float(np.max(values)) if np.size(values) else -np.inf))

    def min(self, values: np.ndarray | float) -> float:
        """The smallest value, or ∞ if there is none."""
        return -float(self.ranks.max(-float(np.min(values)) if np.size(values) else -np.inf))

    def normal(self, rng: np.random.Generator) -> np.ndarray:
        """Unit white noise. It depends on the generator and not on the number of ranks."""
        return self._random(rng, np.random.Generator.standard_normal)

    def signs(self, rng: np.random.Generator) -> np.ndarray:
        """Entries ±1. They depend on the generator and not on the number of ranks."""
        x = self._random(rng, np.random.Generator.random)
        x -= 0.5
        return np.copysign(1.0, x, out=x)

    def _random(self, rng: np.random.Generator, draw: Callable[..., np.ndarray]) -> np.ndarray:
        """Each run reads its own stretch of one stream, so no rank or thread draws more than it holds."""
        if self.whole_size <= LARGEST_DRAWN_WHOLE:
            return self.share(draw(rng, self.whole_size))
        seed = rng.integers(1 << 63, size=2)
        x = np.empty(self.size)
        ends = np.cumsum(self.runs[:, 1])

        def fill(first: int, last: int) -> None:
            bits = np.random.PCG64(seed)
            origin = bits.state
            stream = np.random.Generator(bits)
            for (start, length), end in zip(self.runs[first:last].tolist(), ends[first:last], strict=True):
                bits.state = origin
                bits.advance(start * STREAM_PER_ENTRY)
                draw(stream, out=x[end - length : end])

        over_ranges(fill, len(self.runs), work=self.size)
        return x

    def share(self, whole: np.ndarray) -> np.ndarray:
        """This rank's part of a whole vector, along the last axis."""
        return whole if self.ranks.size == 1 else take_runs(whole, self.runs)

    def scatter(self, whole: np.ndarray | None, out: np.ndarray, root: int = 0) -> None:
        """Fill `out` with this rank's part of a whole vector that only `root` has."""
        for goal, runs in enumerate(self._every_rank_runs):
            self.ranks.send(None if whole is None else take_runs(whole, runs), root, out, goal)

    @cached_property
    def _every_rank_runs(self) -> list[np.ndarray]:
        return self.ranks.collect(self.runs)

    def indices(self) -> np.ndarray:
        """Where each of this rank's entries lies in the whole vector."""
        starts, lengths = self.runs.T
        return np.arange(self.size) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)

    def gather(self, x: np.ndarray, root: int | None = None) -> np.ndarray:
        """The whole vector, on every rank. Given a `root`, only that rank gets it, and the others an empty array."""
        ranks = self.ranks
        if ranks.size == 1:
            return x
        wanted = root in (None, ranks.rank)
        x = np.ascontiguousarray(x)
        whole = np.empty(self.whole_size if wanted else 0, x.dtype)
        for source, runs in enumerate(self._every_rank_runs):
            if root is None:
                piece = ranks.broadcast(x, source)
            else:
                piece = np.empty(runs[:, 1].sum() if wanted else 0, x.dtype)
                ranks.send(x, source, piece, root)
            if wanted:
                put_runs(piece, whole, runs)
        return whole

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and (self.label, self.size) == (other.label, other.size)

    def __hash__(self) -> int:
        return hash((self.label, self.size))

    def __repr__(self) -> str:
        return self.label


class ProductSpace(Space):
    """Several spaces end to end. A product of one space equals that space."""

    def __init__(self, parts: Iterable[Space]) -> None:
        self.parts = tuple(parts)
        offsets = np.cumsum([0, *(part.whole_size for part in self.parts)])
        runs = np.concatenate([part.runs + np.array([at, 0]) for part, at in zip(self.parts, offsets, strict=False)])
        super().__init__(" ⊕ ".join(part.label for part in self.parts), offsets[-1], runs, self.parts[0].ranks)
        self.slices = [slice(*ends) for ends in pairwise(np.cumsum([0, *(part.size for part in self.parts)]))]

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        """Views of the parts of `x`."""
        return [x[part] for part in self.slices]

    def normal(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([part.normal(rng) for part in self.parts])

    def signs(self, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([part.signs(rng) for part in self.parts])


def put_runs(piece: np.ndarray, whole: np.ndarray, runs: np.ndarray) -> None:
    """The inverse of `take_runs` for a vector."""
    for (start, length), end in zip(runs.tolist(), np.cumsum(runs[:, 1]).tolist(), strict=True):
        whole[start : start + length] = piece[end - length : end]


def take_runs(whole: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """The stretches (start, length) of the last axis, end to end."""
    return np.concatenate([whole[..., :0], *(whole[..., i : i + n] for i, n in runs.tolist())], axis=-1)


def leaves(space: Space) -> Sequence[Space]:
    """The spaces that are not products, in the order in which a vector holds them."""
    return [leaf for part in space.parts for leaf in leaves(part)] if isinstance(space, ProductSpace) else [space]
