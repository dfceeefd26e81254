"""χ² of each pixel as a function of its indices, with the amplitudes at their best values.

Marginalising the amplitudes instead would add ½ ln det F, which biases the index of a faint component.
An *index* is any fitted parameter of an SED, a temperature included, and β is the array (pixels, indices) of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from ...operators.threads import over_ranges
from . import kernels

Result = TypeVar("Result")

CHUNK = 4096  # pixels whose projections stay in the cache
ROUNDING = 1e-9  # in an index that is the sum of a start and a shift


@dataclass(frozen=True)
class Index:
    """One fitted index: what is assumed of it, and the factor by which it multiplies its component's column."""

    column: int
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
    """½χ²(β + δ) ≈ ½ chi2 − score·δ + ½ δ·information·δ in each pixel (Gauss-Newton).

    The arrays other than `chi2` are (Stokes, pixels, indices), and `gram` has the indices twice.
    """

    chi2: np.ndarray
    amplitude: np.ndarray  # of the component that each index belongs to
    variance: np.ndarray
    overlap: np.ndarray  # slope · residual
    gram: np.ndarray  # slope · slope

    @property
    def score(self) -> np.ndarray:
        return np.einsum("spi,spi->pi", self.amplitude, self.overlap)

    @property
    def information(self) -> np.ndarray:
        return np.einsum("spik,spi,spk->pik", self.gram, self.amplitude, self.amplitude)


@dataclass(frozen=True)
class Likelihood:
    """Bands that share a beam and a grid, with noise independent between pixels and between Stokes parameters.

    Attributes:
        data: (Stokes, pixels, bands), in µK_CMB, and finite everywhere.
        weight: 1/σ of `data`, and zero where a band saw nothing.
        columns: The mixing matrix, (Stokes, 1 or pixels, components, bands).
    """

    data: np.ndarray
    weight: np.ndarray
    columns: np.ndarray
    indices: tuple[Index, ...]

    @property
    def size(self) -> int:
        return self.data.shape[1]

    @property
    def components(self) -> int:
        return self.columns.shape[2]

    @property
    def fitted_columns(self) -> np.ndarray:
        """The component of each index."""
        return np.array([index.column for index in self.indices])

    @property
    def bounds(self) -> np.ndarray:
        """The rows (lower, upper)."""
        return np.array([index.bounds for index in self.indices]).T

    @property
    def spread(self) -> np.ndarray:
        return np.array([index.spread for index in self.indices])

    @cached_property
    def spare_by_stokes(self) -> np.ndarray:
        """(Stokes, pixels): how many observed bands are left once the amplitudes are fitted."""
        amplitudes = self.columns.any(axis=(1, 3)).sum(axis=1)
        return np.maximum(np.count_nonzero(self.weight, axis=2) - amplitudes[:, None], 0)

    @cached_property
    def spare_bands(self) -> np.ndarray:
        """The degrees of freedom of each pixel's χ²."""
        return self.spare_by_stokes.sum(axis=0)

    @cached_property
    def spectra(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices as the kernels take them: tables, spans and owners."""
        return np.stack([index.table for index in self.indices]), self.bounds.T.copy(), self.fitted_columns

    def visit(
        self,
        stokes: int,
        beta: np.ndarray,
        use: Callable[[slice, Projection], Result],
        pixels: np.ndarray | None = None,
        omitted: int = -1,
    ) -> list[Result]:
        """Fit `pixels` a chunk at a time, on several threads, and hand each chunk's slice of them and fit to `use`."""
        chosen = np.arange(self.size) if pixels is None else pixels
        model = self.data[stokes], self.weight[stokes], self.columns[stokes], *self.spectra, np.ascontiguousarray(beta)
        components, bands = self.columns.shape[2:]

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
        # With no band to spare, residual and slope are rounding errors.
        informative = (self.spare_by_stokes if pixels is None else self.spare_by_stokes[:, pixels]) > 0
        shape = *informative.shape, len(self.indices)
        chi2 = np.zeros(informative.shape[1])
        gram = np.empty((*shape, len(self.indices)))
        amplitude, variance, overlap = np.empty((3, *shape))

        def store(stokes: int, part: slice, fit: Projection) -> None:
            chi2[part] += np.einsum("pb,pb->p", fit.residual, fit.residual)
            amplitude[stokes, part] = fit.amplitude[:, self.fitted_columns] * informative[stokes, part, None]
            variance[stokes, part] = fit.variance[:, self.fitted_columns]
            overlap[stokes, part] = np.einsum("pib,pb->pi", fit.slope, fit.residual)
            gram[stokes, part] = np.einsum("pib,pkb->pik", fit.slope, fit.slope)

        for stokes in range(len(self.data)):
            self.visit(stokes, beta, partial(store, stokes), pixels)
        return Expansion(chi2, amplitude, variance, overlap, gram)

    def beyond_bounds(self, beta: np.ndarray) -> np.ndarray:
        return beta - np.clip(beta, *self.bounds)

    def at_bounds(self, beta: np.ndarray) -> np.ndarray:
        """(2, pixels, indices): where `beta` has reached the lower bound, and where the upper."""
        low, high = self.bounds
        return np.array([beta <= low + ROUNDING, beta >= high - ROUNDING])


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
    """What a method returns. Maps are (pixels, indices). `at_bounds` is given where `beta` does not show it."""

    beta: np.ndarray
    iterations: int
    converged: bool = True
    error: np.ndarray | None = None
    r_hat: np.ndarray | None = None
    acceptance: float | None = None
    at_bounds: np.ndarray | None = None
