"""The precision S of a Gaussian prior."""

from functools import cached_property
from typing import Protocol

import numpy as np

from .base import Operator
from .harmonic import HarmonicSpace, PerDegree
from .spaces import ProductSpace


class Factored(Protocol):
    """A semidefinite matrix S with its root."""

    @property
    def operator(self) -> Operator:
        """S."""

    @property
    def root(self) -> Operator:
        """A square matrix U with UᵀU = S."""

    @property
    def rank(self) -> int: ...


class Precision(Factored, Protocol):
    """What solves, draws and the evidence need of a prior."""

    @property
    def log_determinant(self) -> float:
        """ln of the product of the non-zero eigenvalues of S."""

    @property
    def log_determinant_error(self) -> float: ...


class HarmonicPrecision:
    """C⁻¹ for a stack of harmonic fields, from the table (degree, field, field) of their covariance.

    A variance of ∞ frees a mode. A variance of zero makes it *dead*: it stays in the vectors, but S, A, b and the
    preconditioner are all zero on it, so CG never moves it from zero.

    Attributes:
        live, free, held: Tables (degree, field). A live mode is either free or held by the prior.
        variance: The table (degree, field) of the covariance's diagonal.
        blocks: The table of S.
    """

    log_determinant_error = 0.0

    def __init__(self, space: ProductSpace, covariance: np.ndarray) -> None:
        self.space = space
        self.covariance = covariance
        self.variance = variance = np.einsum("lii->li", covariance)
        self.live = variance > 0
        self.free = np.isinf(variance)
        self.held = self.live & ~self.free
        longest = max((part for part in space.parts if isinstance(part, HarmonicSpace)), key=lambda p: p.degrees)
        self.multiplicity = longest.multiplicity
        # The inverse root of the correlation matrix, so that fields in very different units lose no digits.
        both = self.held[:, :, None] & self.held[:, None, :]
        sigma = np.sqrt(np.where(self.held, variance, 1))
        correlation = np.where(both, covariance, np.eye(len(space.parts))) / sigma[:, :, None] / sigma[:, None, :]
        self._roots = both / sigma[:, None, :]
        self._log_determinants = -2 * np.log(sigma).sum(axis=1)
        if np.count_nonzero(correlation) == sigma.size:
            self._roots *= np.eye(len(space.parts))
        else:
            values, vectors = np.linalg.eigh(correlation)
            self._roots *= (vectors / np.sqrt(values)[:, None, :]) @ vectors.mT * (correlation != 0)
            self._log_determinants -= np.log(values).sum(axis=1)
        self.blocks = self._roots.mT @ self._roots

    @cached_property
    def operator(self) -> Operator:
        return PerDegree(self.blocks, self.space)

    @cached_property
    def root(self) -> Operator:
        return PerDegree(self._roots, self.space)

    @property
    def rank(self) -> int:
        return int(self.multiplicity @ self.held.sum(axis=1))

    @property
    def log_determinant(self) -> float:
        return float(self.multiplicity @ self._log_determinants)

    @property
    def held_variance(self) -> np.ndarray:
        """The table (degree, field) of the variance, with zero on free modes."""
        return np.where(self.held, self.variance, 0)

    @cached_property
    def restriction(self) -> Operator:
        """The projector that zeroes the dead modes."""
        return PerDegree(self.live[:, :, None] * np.eye(len(self.space.parts)), self.space)

    def restrict(self, x: np.ndarray) -> np.ndarray:
        return self.restriction.apply(x)

    def scaled(self, theta: np.ndarray) -> "HarmonicPrecision":
        """The prior with precision θ^½ S θ^½, for positive `theta` that broadcasts to (degree, field)."""
        factor = np.broadcast_to(theta, self.live.shape) ** -0.5
        return HarmonicPrecision(self.space, self.covariance * factor[:, :, None] * factor[:, None, :])
