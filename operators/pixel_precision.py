"""The precision of priors on pixels: one matrix Q for each map, times its θ."""

from collections.abc import Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from .base import BlockDiagonal, Operator, Symmetric
from .precision import Factored
from .spaces import ProductSpace


class MapPrecision(Factored, Protocol):
    """What a prior on pixels says of one map at θ = 1: its `operator` is Q."""

    @property
    def log_determinant(self) -> tuple[float, float]:
        """ln of the product of the non-zero eigenvalues of Q, and a bound on its error."""

    @property
    def diagonal(self) -> np.ndarray | float:
        """About the diagonal of Q."""

    @property
    def root_spectrum(self) -> np.ndarray:
        """About the eigenvalue of U at each degree of `geometry.modes(geometry.lmax)`."""

    def stand_in(self) -> sparse.csr_array:
        """A sparse matrix that is close to Q, for multigrid."""


class PixelPrecision:
    """S = ⊕ θ_j Q_j for a stack of maps. θ_j = 0 leaves a map free.

    Attributes:
        held: Which maps have a prior.
    """

    def __init__(self, parts: Sequence[MapPrecision], theta: np.ndarray) -> None:
        self.parts = tuple(parts)
        self.theta = np.asarray(theta, dtype=np.float64)
        self.held = self.theta > 0
        self.space = ProductSpace(part.operator.domain for part in self.parts)

    @property
    def _held_parts(self) -> list[tuple[MapPrecision, float]]:
        return [(part, theta) for part, theta in zip(self.parts, self.theta, strict=True) if theta]

    @cached_property
    def operator(self) -> Operator:
        pairs = zip(self.parts, self.theta, strict=True)
        return BlockDiagonal([part.operator * theta if theta else _Zero(part.operator.domain) for part, theta in pairs])

    @cached_property
    def root(self) -> Operator:
        pairs = zip(self.parts, np.sqrt(self.theta), strict=True)
        return BlockDiagonal([part.root * root if root else _Zero(part.operator.domain) for part, root in pairs])

    @property
    def diagonal(self) -> np.ndarray:
        """About that of S, as (map, pixel). The last axis has length one if all pixels are alike."""
        rows = (np.atleast_1d(theta * part.diagonal) for part, theta in zip(self.parts, self.theta, strict=True))
        return np.array(np.broadcast_arrays(*rows))

    @property
    def root_spectrum(self) -> np.ndarray:
        """The table (degree, map) of about the eigenvalues of the root."""
        return np.column_stack([part.root_spectrum for part in self.parts]) * np.sqrt(self.theta)

    @property
    def ranks_by_map(self) -> np.ndarray:
        return np.array([part.rank if held else 0 for part, held in zip(self.parts, self.held, strict=True)])

    @property
    def rank(self) -> int:
        return int(self.ranks_by_map.sum())

    @property
    def log_determinant(self) -> float:
        return float(sum(part.rank * np.log(theta) + part.log_determinant[0] for part, theta in self._held_parts))

    @property
    def log_determinant_error(self) -> float:
        """It does not depend on θ."""
        return float(sum(part.log_determinant[1] for part, _ in self._held_parts))

    def scaled(self, theta: np.ndarray) -> "PixelPrecision":
        """The prior with each θ_j multiplied by a positive factor."""
        return PixelPrecision(self.parts, self.theta * np.reshape(theta, -1))


class _Zero(Symmetric):
    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.zeros_like(x)
