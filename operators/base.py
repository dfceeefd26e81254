"""Linear operators that know their spaces, and the ways to combine them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from ..errors import InputError
from . import kernels
from .batches import apply_in_place, memory_batches
from .spaces import ProductSpace, Space
from .threads import side_by_side, thread_count

Linear = Callable[[np.ndarray], np.ndarray]

# Above this many entries one block keeps all threads busy, and running several at once only costs memory.
LARGEST_SIDE_BY_SIDE = 2_000_000


class Operator(LinearOperator):
    """A real SciPy LinearOperator from `domain` to `target`. `@`, `+`, `-`, scaling and `.T` give Operators again.

    A subclass defines `apply` and `apply_adjoint`. Each takes a flat, contiguous vector and returns a new one.
    If several vectors cost less together, it also defines `apply_many` and `apply_adjoint_many`.
    """

    def __init__(self, domain: Space, target: Space | None = None) -> None:
        self.domain = domain
        self.target = domain if target is None else target
        super().__init__(np.dtype(np.float64), (self.target.size, self.domain.size))

    def apply(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def apply_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`apply` for each of the vectors."""
        return [self.apply(x) for x in vectors]

    def apply_adjoint_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        """`apply_adjoint` for each of the vectors."""
        return [self.apply_adjoint(y) for y in vectors]

    @property
    def family(self) -> Hashable | None:
        """Operators of one family share work in `apply_together`. With None, each vector goes alone."""
        return None if type(self).apply_many is Operator.apply_many else id(self)

    def apply_together(self, operators: Sequence[Any], vectors: list[np.ndarray]) -> list[np.ndarray]:
        """Each of the `operators`, which are all of this one's family, applied to its own vector."""
        return self.apply_many(vectors)

    def stacked(self, blocks: Sequence[Operator]) -> Operator | None:
        """A faster form of the block diagonal of `blocks`, of which this is the first, if there is one."""
        return None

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
        if isinstance(other, Operator):
            return Sum(self, other)
        if isinstance(other, np.ndarray | LinearOperator) or scipy.sparse.issparse(other):
            return Sum(self, FromMatrix(other, self.domain, self.target))
        return NotImplemented

    def __radd__(self, other: Any) -> Any:
        return self.__add__(other)

    def __rsub__(self, other: Any) -> Any:
        return (-self).__add__(other)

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

    def apply_adjoint_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.apply_many(vectors)

    def _adjoint(self) -> Operator:
        return self


class FromFunctions(Operator):
    """An operator made of plain functions. Without `adjoint` it is taken to be symmetric."""

    def __init__(self, domain: Space, target: Space, forward: Linear, adjoint: Linear | None = None) -> None:
        super().__init__(domain, target)
        self._forward = forward
        self._backward = adjoint or forward

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._forward(x)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._backward(y)


class FromMatrix(Operator):
    """A real array, sparse matrix or LinearOperator, as an operator between these spaces."""

    def __init__(self, matrix: Any, domain: Space, target: Space | None = None) -> None:
        super().__init__(domain, target)
        if domain.ranks.size > 1:
            raise InputError(f"[{domain}] is shared among ranks, so a matrix cannot act on it; subclass Operator")
        if matrix.shape != self.shape:
            raise InputError(f"a matrix of shape {matrix.shape} does not fit [{domain}], which needs {self.shape}")
        if np.issubdtype(matrix.dtype, np.complexfloating):
            raise InputError("linsep's vectors are real, and so must a matrix be that acts on them")
        self.matrix = aslinearoperator(matrix)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.array(self.matrix.matvec(x), x.dtype)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return np.array(self.matrix.rmatvec(y), y.dtype)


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

    def apply_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.original.apply_adjoint_many(vectors)

    def apply_adjoint_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self.original.apply_many(vectors)

    @property
    def family(self) -> Hashable | None:
        return None if self.original.family is None else id(self)

    def _adjoint(self) -> Operator:
        return self.original


def apply_each(operators: Sequence[Operator], vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each operator applied to its own vector. Transforms on one grid share their work, also inside products."""
    results = list(vectors)
    apply_in_place(operators, results)
    return results


class Joint(Operator):
    """An operator that a subclass defines by its `family`, `apply_together` and `transposed`."""

    def transposed(self) -> Operator:
        raise NotImplementedError

    @cached_property
    def _transposed(self) -> Operator:
        return self.transposed()

    def _adjoint(self) -> Operator:
        return self._transposed

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.apply_together([self], [x])[0]

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._transposed.apply(y)

    def apply_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return apply_each([self] * len(vectors), vectors)

    def apply_adjoint_many(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._transposed.apply_many(vectors)


class Product(Joint):
    """Operators applied from right to left. Several products go in step, a factor at a time."""

    def __init__(self, *factors: Operator) -> None:
        for left, right in pairwise(factors):
            if left.domain != right.target:
                raise ValueError(f"cannot apply an operator on [{left.domain}] to one that gives [{right.target}]")
        super().__init__(factors[-1].domain, factors[0].target)
        self.factors: list[Operator] = [
            factor for side in factors for factor in (side.factors if isinstance(side, Product) else [side])
        ]
        self._widest = max(factor.target.whole_size // factor.target.ranks.size for factor in self.factors)

    @cached_property
    def family(self) -> Hashable | None:
        return Product if any(factor.family is not None for factor in self.factors) else None

    def apply_together(self, operators: Sequence[Product], vectors: list[np.ndarray]) -> list[np.ndarray]:
        results: list[np.ndarray] = []
        for batch in memory_batches([p._widest * x.itemsize for p, x in zip(operators, vectors, strict=True)]):
            current = vectors[batch]
            stages = zip_longest(*(product.factors[::-1] for product in operators[batch]))
            for stage, factors in enumerate(stages):
                apply_in_place(factors, current, overwrite=stage > 0)
            results += current
        return results

    def transposed(self) -> Operator:
        return Product(*(factor.T for factor in self.factors[::-1]))


class Sum(Joint):
    """The sum of two operators, in the precision of the first."""

    def __init__(self, first: Operator, second: Operator) -> None:
        if (first.domain, first.target) != (second.domain, second.target):
            raise ValueError(f"cannot add {first} and {second}: their spaces differ")
        super().__init__(first.domain, first.target)
        self.first = first
        self.second = second

    @cached_property
    def family(self) -> Hashable | None:
        return None if self.first.family is None and self.second.family is None else Sum

    def apply_together(self, operators: Sequence[Sum], vectors: list[np.ndarray]) -> list[np.ndarray]:
        totals = apply_each([operator.first for operator in operators], vectors)
        seconds = [operator.second for operator in operators]
        if len(seconds) == 1 or all(second.family is None for second in seconds):
            for second, total, x in zip(seconds, totals, vectors, strict=True):
                second.add_to(total, x)
        else:
            for total, term in zip(totals, apply_each(seconds, vectors), strict=True):
                kernels.combine(total, 1, term, 1)
        return totals

    def transposed(self) -> Operator:
        return Sum(self.first.T, self.second.T)


class BlockDiagonal(Joint):
    """One operator for each part of a product space.

    In single precision the blocks go in step, so that their transforms share work. Otherwise they take turns, and
    many small ones run side by side: set `concurrent` to False if a block calls code that may not be thread-safe.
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

    @cached_property
    def family(self) -> Hashable | None:
        return BlockDiagonal if any(block.family is not None for block in self.blocks) else None

    @cached_property
    def _in_step(self) -> Sequence[Operator]:
        stacked = self.blocks[0].stacked(self.blocks)
        return self.blocks if stacked is None else [stacked]

    def apply_together(self, operators: Sequence[BlockDiagonal], vectors: list[np.ndarray]) -> list[np.ndarray]:
        if self.family is None or vectors[0].dtype != np.float32:
            return [operator._in_turn(x) for operator, x in zip(operators, vectors, strict=True)]
        parts = []
        for operator, x in zip(operators, vectors, strict=True):
            parts += [x] if len(operator._in_step) == 1 else operator.domain.split(x)
        apply_in_place([block for operator in operators for block in operator._in_step], parts)
        results = []
        for operator in operators:
            count = len(operator._in_step)
            results.append(parts[0] if count == 1 else operator._joined(parts[:count]))
            del parts[:count]
        return results

    def consume(self, x: np.ndarray) -> np.ndarray:
        if self.domain.slices == self.target.slices and (self.family is None or x.dtype != np.float32):
            return self._in_turn(x, x)
        return self.apply(x)

    def transposed(self) -> Operator:
        return BlockDiagonal([block.T for block in self.blocks], concurrent=self._concurrent)

    def _joined(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        out = np.empty_like(parts[0], np.float32, shape=self.target.size)
        for view, part in zip(self.target.split(out), parts, strict=True):
            kernels.multiply(part, 1.0, view)
        return out

    def _in_turn(self, x: np.ndarray, out: Any = None) -> np.ndarray:
        if len(self.blocks) == 1:
            return self.blocks[0].apply(x)
        if out is None:
            out = np.empty_like(x, shape=self.target.size)

        def act(index: int) -> None:
            out[self.target.slices[index]] = self.blocks[index].apply(x[self.domain.slices[index]])

        if self._concurrent and len(self.blocks) >= 2 * thread_count():
            side_by_side([partial(act, index) for index in self._longest_first])
        else:
            for index in range(len(self.blocks)):
                act(index)
        return out
