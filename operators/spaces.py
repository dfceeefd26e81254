"""Vector spaces. A vector is a flat, real array that holds this rank's share of the entries."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from . import kernels
from .ranks import ALONE, Ranks


class Space:
    """Real vectors of one meaning, with the plain inner product, so that every adjoint is a transpose.

    Attributes:
        label: The meaning. Spaces with equal labels and sizes are equal.
        size: The entries on this rank.
        whole_size: The entries on all ranks together.
        runs: Rows (start, length): the stretches of the whole vector that this rank holds, in order.
    """

    def __init__(self, label: str, whole_size: int, runs: np.ndarray | None = None, ranks: Ranks = ALONE) -> None:
        self.label, self.whole_size, self.ranks = label, int(whole_size), ranks
        self.runs = np.array([[0, whole_size]]) if runs is None else runs.reshape(-1, 2)
        self.size = int(self.runs[:, 1].sum())

    def zeros(self) -> np.ndarray:
        return np.zeros(self.size)

    def dot(self, a: np.ndarray, b: np.ndarray) -> float:
        return float(self.ranks.sum(kernels.dot(a, b)))

    def normal(self, rng: np.random.Generator) -> np.ndarray:
        """Unit white noise. It depends on the generator and not on the number of ranks."""
        return self.share(rng.standard_normal(self.whole_size))

    def signs(self, rng: np.random.Generator) -> np.ndarray:
        """Entries ±1. They depend on the generator and not on the number of ranks."""
        return self.share(rng.integers(2, size=self.whole_size, dtype=np.int8)) * 2.0 - 1.0

    def share(self, whole: np.ndarray) -> np.ndarray:
        """This rank's part of a whole vector, along the last axis."""
        if self.ranks.size == 1:
            return whole
        return np.concatenate([whole[..., :0], *(whole[..., i : i + n] for i, n in self.runs)], axis=-1)

    def gather(self, x: np.ndarray) -> np.ndarray:
        """The whole vector, on every rank."""
        if self.ranks.size == 1:
            return x
        whole = np.empty(self.whole_size, x.dtype)
        for runs, piece in zip(self.ranks.collect(self.runs), self.ranks.concatenate(x), strict=True):
            for (start, length), end in zip(runs, np.cumsum(runs[:, 1]), strict=True):
                whole[start : start + length] = piece[end - length : end]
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


def leaves(space: Space) -> Sequence[Space]:
    """The spaces that are not products, in the order in which a vector holds them."""
    return [leaf for part in space.parts for leaf in leaves(part)] if isinstance(space, ProductSpace) else [space]
