"""Linear operators that know their spaces, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from . import kernels
from .spaces import ProductSpace, Space
from .threads import side_by_side, thread_count

Linear = Callable[[np.ndarray], np.ndarray]

# Above this many entries one block keeps all threads busy, and running several at once only costs memory.
LARGEST_SIDE_BY_SIDE = 2_000_000


class Operator(LinearOperator):
    """A real SciPy LinearOperator from `domain` to `target`. `@`, `+`, `-`, scaling and `.T` give Operators again.

    A subclass defines `apply` and `apply_adjoint`. Each takes a flat, contiguous vector and returns a new one.
    """

    def __init__(self, domain: Space, target: Space | None = None) -> None:
        self.domain, self.target = domain, domain if target is None else target
        super().__init__(np.dtype(np.float64), (self.target.size, self.domain.size))

    def apply(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def consume(self, x: np.ndarray) -> np.ndarray:
        """Like `apply`, but free to overwrite `x`."""
        return self.apply(x)

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        """total ← total + self @ x."""
        kernels.combine(total, 1, self.apply(x), 1)

    def dense(self) -> np.ndarray:
        """The matrix, column by column. For small problems."""
        return np.column_stack([self.apply(column) for column in np.eye(self.domain.size)])

    def _matvec(self, x: np.ndarray) -> np.ndarray:
        return self.apply(_as_vector(x))

    def _rmatvec(self, y: np.ndarray) -> np.ndarray:
        return self.apply_adjoint(_as_vector(y))

    def _adjoint(self) -> Operator:
        return _Adjoint(self)

    def _transpose(self) -> Operator:
        return self._adjoint()

    def __mul__(self, other: Any) -> Any:
        if np.isscalar(other):
            return Product(Diagonal(self.target, other), self)
        return Product(self, other) if isinstance(other, Operator) else super().__mul__(other)

    def __rmul__(self, other: Any) -> Any:
        return self * other if np.isscalar(other) else super().__rmul__(other)

    def __add__(self, other: Any) -> Any:
        return Sum(self, other) if isinstance(other, Operator) else super().__add__(other)

    def __neg__(self) -> Operator:
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.domain} → {self.target}>"


def _as_vector(x: np.ndarray) -> np.ndarray:
    if np.iscomplexobj(x):
        raise TypeError("linsep's vectors are real; a geometry's `from_alm` converts complex alm")
    return np.ascontiguousarray(x, dtype=np.float64).reshape(-1)


class Symmetric(Operator):
    """An operator that is its own adjoint."""

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self.apply(y)

    def _adjoint(self) -> Operator:
        return self


class FromFunctions(Operator):
    """An operator made of plain functions. Without `adjoint` it is taken to be symmetric."""

    def __init__(self, domain: Space, target: Space, forward: Linear, adjoint: Linear | None = None) -> None:
        super().__init__(domain, target)
        self._forward, self._backward = forward, adjoint or forward

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._forward(x)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._backward(y)


class Diagonal(Symmetric):
    """Multiplication by one number, or by one number per entry."""

    def __init__(self, space: Space, values: Any = 1.0) -> None:
        super().__init__(space)
        self.values = values

    def apply(self, x: np.ndarray) -> np.ndarray:
        return kernels.multiply(x, self.values, np.empty_like(x))

    def consume(self, x: np.ndarray) -> np.ndarray:
        return kernels.multiply(x, self.values, x)


class _Adjoint(Operator):
    def __init__(self, original: Operator) -> None:
        super().__init__(original.target, original.domain)
        self.original = original

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.original.apply_adjoint(x)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self.original.apply(y)

    def _adjoint(self) -> Operator:
        return self.original


class Product(Operator):
    """Operators applied from right to left."""

    def __init__(self, left: Operator, right: Operator) -> None:
        if left.domain != right.target:
            raise ValueError(f"cannot apply an operator on [{left.domain}] to one that gives [{right.target}]")
        super().__init__(right.domain, left.target)
        self.factors: list[Operator] = [
            factor for side in (left, right) for factor in (side.factors if isinstance(side, Product) else [side])
        ]

    def apply(self, x: np.ndarray) -> np.ndarray:
        x = self.factors[-1].apply(x)
        for factor in self.factors[-2::-1]:
            x = factor.consume(x)
        return x

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        for factor in self.factors:
            y = factor.apply_adjoint(y)
        return y


class Sum(Operator):
    def __init__(self, first: Operator, second: Operator) -> None:
        if (first.domain, first.target) != (second.domain, second.target):
            raise ValueError(f"cannot add {first} and {second}: their spaces differ")
        super().__init__(first.domain, first.target)
        self.first, self.second = first, second

    def apply(self, x: np.ndarray) -> np.ndarray:
        total = self.first.apply(x)
        self.second.add_to(total, x)
        return total

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self.first.apply_adjoint(y) + self.second.apply_adjoint(y)


class BlockDiagonal(Operator):
    """One operator for each part of a product space. Many small blocks run side by side.

    Set `concurrent` to False if a block calls code that may not be thread-safe.
    """

    domain: ProductSpace
    target: ProductSpace

    def __init__(self, blocks: Sequence[Operator], *, concurrent: bool = True) -> None:
        super().__init__(ProductSpace(b.domain for b in blocks), ProductSpace(b.target for b in blocks))
        self.blocks = tuple(blocks)
        sizes = [max(block.shape) for block in blocks]
        self._longest_first = np.argsort(sizes, kind="stable")[::-1]
        # Ranks must meet in the same order, so shared blocks take turns.
        self._concurrent = concurrent and self.domain.ranks.size == 1 and max(sizes) <= LARGEST_SIDE_BY_SIDE

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._each([b.apply for b in self.blocks], self.domain, x, self.target)

    def consume(self, x: np.ndarray) -> np.ndarray:
        reusable = x if self.domain.slices == self.target.slices else None
        return self._each([b.apply for b in self.blocks], self.domain, x, self.target, reusable)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._each([b.apply_adjoint for b in self.blocks], self.target, y, self.domain)

    def _each(
        self, actions: list[Linear], source: ProductSpace, x: np.ndarray, goal: ProductSpace, out: Any = None
    ) -> np.ndarray:
        if len(actions) == 1:
            return actions[0](x)
        if out is None:
            out = np.empty(goal.size, x.dtype)

        def act(index: int) -> None:
            out[goal.slices[index]] = actions[index](x[source.slices[index]])

        if self._concurrent and len(actions) >= 2 * thread_count():
            side_by_side([partial(act, index) for index in self._longest_first])
        else:
            for index in range(len(actions)):
                act(index)
        return out
