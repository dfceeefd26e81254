"""Users' own terms, checked and placed among a system's unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.term import Term
from ..operators.base import FromFunctions, FromMatrix, Operator
from ..operators.check import check_operator
from ..operators.spaces import ProductSpace, Space
from .arrays import as_real
from .unknowns import Unknowns

ROOT_MISMATCH = 1e-5  # the relative difference between RᵀR and Q that passes for rounding


@dataclass(frozen=True, eq=False)
class PlacedTerm:
    """Q, R and q of the `given` term, on all the unknowns."""

    given: Term
    matrix: Operator
    root: Operator | None
    rhs: np.ndarray | None

    def energy(self, x: np.ndarray) -> float:
        """What it adds to −2 ln p."""
        space = self.matrix.domain
        linear = 0.0 if self.rhs is None else space.dot(self.rhs, x)
        return space.dot(x, self.matrix.apply(x)) - 2 * linear - 2 * self.given.log_normalisation


def place_term(term: Term, unknowns: Unknowns, restriction: Operator) -> PlacedTerm:
    """`restriction` zeroes the entries that are not solved for."""
    try:
        select = _selection(unknowns, term.components) @ restriction
        matrix, root = _checked_matrices(term, select.target)
    except (InputError, KeyError) as cause:
        raise term.error(cause.args[0]) from None
    rhs = None
    if term.rhs is not None:
        rhs = np.ascontiguousarray(as_real(term.rhs, "`rhs`", term.error), np.float64)
        if rhs.shape != (select.target.size,) or not np.isfinite(rhs).all():
            raise term.error(f"its `rhs` must hold {select.target.size} finite numbers; it has shape {rhs.shape}")
        rhs = select.apply_adjoint(rhs)
    return PlacedTerm(term, select.T @ matrix @ select, None if root is None else root @ select, rhs)


def _selection(unknowns: Unknowns, components: Sequence[str] | str | None) -> Operator:
    """From all the unknowns to those of some components."""
    space = unknowns.space
    chosen = unknowns.fields_of(components)
    target = ProductSpace(space.parts[index] for index in chosen)

    def select(x: np.ndarray) -> np.ndarray:
        return np.concatenate([x[space.slices[index]] for index in chosen])

    def embed(y: np.ndarray) -> np.ndarray:
        x = space.zeros()
        for index, part in zip(chosen, target.split(y), strict=True):
            x[space.slices[index]] += part
        return x

    return FromFunctions(space, target, select, embed)


def _checked_matrices(term: Term, space: Space) -> tuple[Operator, Operator | None]:
    root = None
    if term.root is not None:
        root = as_operator_on(term.root, "its root", space)
        check_operator(root, name="its root")
        if term.matrix is None:
            return root.T @ root, root
    matrix = as_operator_on(term.matrix, "its matrix", space, space)
    check_operator(matrix, name="its matrix", positive=True)
    if root is not None:
        x = space.normal(np.random.default_rng(0))
        product = matrix.apply(x)
        miss = product - root.apply_adjoint(root.apply(x))
        if space.dot(miss, miss) > ROOT_MISMATCH**2 * space.dot(product, product):
            raise InputError("its root R and its matrix Q do not obey RᵀR = Q")
    return matrix, root


def as_operator_on(matrix: Any, what: str, domain: Space, target: Space | None = None) -> Operator:
    """A user's matrix as an operator on `domain`. Without a `target` it may have any number of rows."""
    shape: tuple[int, ...] = getattr(matrix, "shape", ())
    if len(shape) != 2:
        raise InputError(f"{what} must be an array, a sparse matrix or a LinearOperator, not {type(matrix).__name__}")
    target = target or (matrix.target if isinstance(matrix, Operator) else Space("rows", shape[0]))
    if shape != (target.size, domain.size):
        raise InputError(f"{what} has shape {shape}, but acts on [{domain}], which has {domain.size} entries")
    if isinstance(matrix, Operator) and (matrix.domain, matrix.target) == (domain, target):
        return matrix
    return FromMatrix(matrix, domain, target)
