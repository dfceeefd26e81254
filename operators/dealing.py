"""Several vectors through one operator, with whole vectors for each thread."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from .base import Operator, Symmetric
from .batches import BATCH_BYTES, even_batches
from .threads import side_by_side, thread_count


class Dealt(Symmetric):
    """A symmetric `operator` that is safe to run in several threads at once, and takes `size` bytes for each vector.

    Threads that share one vector must meet after every factor, and most factors of a preconditioner are too small to
    share at all. With vectors of their own they meet once. Any that are left over are shared as usual.
    """

    def __init__(self, operator: Operator, size: int) -> None:
        super().__init__(operator.domain)
        self._operator = operator
        self._size = size

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._operator.apply(x)

    def apply_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        threads = thread_count()
        each = min(len(vectors), BATCH_BYTES // self._size) // threads
        if each == 0 or threads == 1 or self.domain.ranks.size > 1:  # ranks must meet in the same order
            return self._operator.apply_many(vectors)
        dealt, rest = vectors[: each * threads], vectors[each * threads :]
        hands = [partial(self._operator.apply_many, dealt[hand]) for hand in even_batches(len(dealt), each)]
        return [*chain(*side_by_side(hands)), *(self.apply_many(rest) if rest else ())]
