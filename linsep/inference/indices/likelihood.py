"""χ² of each pixel as a function of its indices, with the amplitudes at their best values.

Marginalising the amplitudes instead would add ½ ln det F, which biases the index of a faint component.
Arrays have the pixel as their first axis: β is (pixels, indices) and data are (pixels, bands).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ...operators.threads import over_ranges
from . import kernels

Result = TypeVar("Result")

CHUNK = 4096  # pixels whose projections stay in the cache


@dataclass(frozen=True)
class Index:
    """One fitted index: what is assumed of it, and its spectrum relative to the likelihood's column."""

    name: str
    bounds: tuple[float, float]
    spread: float
    table: np.ndarray


@dataclass(frozen=True)
class Projection:
    """The least-squares fit of some pixels. Vectors are whitened, and have the band as their last axis."""

    basis: np.ndarray  # orthonormal, one row per component
    slope: np.ndarray  # ∂column/∂β, orthogonal to the basis, one row per index
    residual: np.ndarray
    amplitude: np.ndarray
    variance: np.ndarray  # of the amplitudes


@dataclass(frozen=True)
class Expansion:
    """½χ²(β + δ) ≈ ½ chi2 − score·δ + ½ δ·information·δ in each pixel (Gauss-Newton)."""

    chi2: np.ndarray
    amplitude: np.ndarray  # of the components whose index is fitted
    variance: np.ndarray
    pull: np.ndarray  # slope · residual
    gram: np.ndarray  # slope · slope

    @property
    def score(self) -> np.ndarray:
        return self.amplitude * self.pull

    @property
    def information(self) -> np.ndarray:
        return self.gram * self.amplitude[:, :, None] * self.amplitude[:, None, :]


@dataclass(frozen=True)
class Likelihood:
    """Bands that share a beam and a grid, with noise independent between pixels.

    Attributes:
        data: In µK_CMB, and finite everywhere.
        weight: 1/σ, and zero where a band saw nothing.
        columns: The mixing matrix, (1 or pixels, components, bands). The components in `indices` come last.
    """

    data: np.ndarray
    weight: np.ndarray
    columns: np.ndarray
    indices: tuple[Index, ...]

    @property
    def size(self) -> int:
        return len(self.data)

    @property
    def bounds(self) -> np.ndarray:
        """The rows (lower, upper)."""
        return np.array([index.bounds for index in self.indices]).T

    @property
    def spread(self) -> np.ndarray:
        return np.array([index.spread for index in self.indices])

    @cached_property
    def spare_bands(self) -> np.ndarray:
        """In each pixel, how many observed bands are left once the amplitudes are fitted."""
        return np.maximum(np.count_nonzero(self.weight, axis=1) - self.columns.shape[1], 0)

    @cached_property
    def _spectra(self) -> tuple[np.ndarray, np.ndarray]:
        return np.stack([index.table for index in self.indices]), self.bounds.T.copy()

    def visit(
        self,
        beta: np.ndarray,
        use: Callable[[slice, Projection], Result],
        pixels: np.ndarray | None = None,
        omitted: int = -1,
    ) -> list[Result]:
        """Fit `pixels` a chunk at a time, on several threads, and hand each chunk's slice of them and fit to `use`."""
        chosen = np.arange(self.size) if pixels is None else pixels
        model = self.data, self.weight, self.columns, *self._spectra, np.ascontiguousarray(beta)
        _, components, bands = self.columns.shape

        def fit(chunk: int) -> Result:
            part = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            count = len(chosen[part])
            vectors = np.empty((count, components + len(self.indices) + 1, bands))
            amplitude, variance = np.empty((2, count, components))
            kernels.project(*model, chosen[part], omitted, vectors, amplitude, variance)
            basis, slope, residual = vectors[:, :components], vectors[:, components:-1], vectors[:, -1]
            return use(part, Projection(basis, slope, residual, amplitude, variance))

        ranges = over_ranges(
            lambda start, stop: [fit(chunk) for chunk in range(start, stop)],
            -(-len(chosen) // CHUNK),
            work=len(chosen) * components * bands,
        )
        return [result for results in ranges for result in results]

    def expand(self, beta: np.ndarray, pixels: np.ndarray | None = None) -> Expansion:
        """χ² and its derivatives in `pixels`, or everywhere. `beta` covers every pixel."""
        count, fitted = self.size if pixels is None else len(pixels), len(self.indices)
        chi2, gram = np.empty(count), np.empty((count, fitted, fitted))
        amplitude, variance, pull = np.empty((3, count, fitted))
        # With no band to spare, residual and slope are rounding errors.
        informative = self.spare_bands > 0 if pixels is None else self.spare_bands[pixels] > 0

        def store(part: slice, fit: Projection) -> None:
            chi2[part] = np.einsum("pb,pb->p", fit.residual, fit.residual)
            amplitude[part] = fit.amplitude[:, -fitted:] * informative[part, None]
            variance[part] = fit.variance[:, -fitted:]
            pull[part] = np.einsum("pib,pb->pi", fit.slope, fit.residual)
            gram[part] = np.einsum("pib,pkb->pik", fit.slope, fit.slope)

        self.visit(beta, store, pixels)
        return Expansion(chi2, amplitude, variance, pull, gram)

    def beyond_bounds(self, beta: np.ndarray) -> np.ndarray:
        return beta - np.clip(beta, *self.bounds)


def diagonal(blocks: np.ndarray) -> np.ndarray:
    """A writable view of the diagonals of a stack of matrices."""
    return np.einsum("...ii->...i", blocks)


def invert(information: np.ndarray) -> np.ndarray:
    """Covariances from a stack of information matrices. Where one is singular, the variance comes out huge."""
    regular = information.copy()
    diagonal(regular)[...] = diagonal(regular) * (1 + 1e-12) + 1e-30
    return np.linalg.inv(regular)


def shrink(values: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """The soft threshold, which is what an L1 prior does to a Gaussian estimate."""
    return values - np.clip(values, -threshold, threshold)


@dataclass(frozen=True)
class Estimate:
    """What a method returns. Maps are (pixels, indices)."""

    beta: np.ndarray
    iterations: int
    converged: bool = True
    error: np.ndarray | None = None
    r_hat: np.ndarray | None = None
    acceptance: float | None = None
