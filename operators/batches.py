"""How several operators, each with its own vector, are sorted into batches that share work."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

# The most that the vectors of one batch may take between two factors of a product, on each rank.
# It holds six maps of nside 2048 in single precision; larger batches gain little.
BATCH_BYTES = 1_250_000_000


def memory_batches(sizes: Sequence[int]) -> list[slice]:
    """Batches of consecutive items that take so many bytes each. Every rank must pass the same sizes."""
    fitting = max(BATCH_BYTES // max(*sizes, 1), 1)
    return even_batches(len(sizes), fitting)


def even_batches(count: int, most: int) -> list[slice]:
    """`count` items in as few batches of at most `most` as can be, all of about one size."""
    batches = -(-count // most)
    return [slice(count * batch // batches, count * (batch + 1) // batches) for batch in range(batches)]


def apply_in_place(operators: Sequence[Any], vectors: list[np.ndarray], *, overwrite: bool = False) -> None:
    """Replace each vector in the list by its operator's result. An operator of None leaves its vector.

    With `overwrite`, the arrays themselves may be used up.
    """
    families: dict[Hashable, list[int]] = {}
    for index, operator in enumerate(operators):
        if operator is not None:
            key = index if operator.family is None else (operator.family, vectors[index].dtype)
            families.setdefault(key, []).append(index)
    for members in families.values():
        first = operators[members[0]]
        if len(members) == 1:
            vectors[members[0]] = (first.consume if overwrite else first.apply)(vectors[members[0]])
            continue
        results = first.apply_together([operators[index] for index in members], [vectors[index] for index in members])
        for index in reversed(members):
            vectors[index] = results.pop()
