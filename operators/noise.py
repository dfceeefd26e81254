"""N⁻¹ for one band."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from . import kernels
from .base import Diagonal, Linear, Symmetric
from .spaces import ProductSpace

CHUNK = 1 << 18  # pixels whose blocks are inverted at once


class Noise(Symmetric):
    """N⁻¹ on a band's maps. It is zero on pixels that were not observed.

    Attributes:
        weights: (Stokes, pixel): the diagonal of N⁻¹, or about that.
    """

    domain: ProductSpace

    def __init__(self, maps: ProductSpace, weights: np.ndarray) -> None:
        super().__init__(maps)
        self.weights = weights

    def colour(self, white: np.ndarray) -> np.ndarray:
        """Uᵀ `white` for some U with UᵀU = N⁻¹. Its covariance is N⁻¹ for unit white noise."""
        raise NotImplementedError

    @property
    def log_determinant(self) -> float:
        """ln det N over the observed data."""
        raise NotImplementedError

    @cached_property
    def count(self) -> int:
        """The number of independent data, which is the rank of N⁻¹."""
        return self.domain.count(self.weights)

    def amplitudes(self, residual: np.ndarray) -> np.ndarray:
        """Those of the best fit to `residual` by the templates that this noise marginalises over, if any."""
        return np.zeros(0)

    def remove(self, x: np.ndarray) -> np.ndarray:
        """`x` less that fit. It is `x` itself if there are no templates."""
        return x

    def over(self, plain: "Noise") -> "Noise":
        """Other noise, marginalised over the same templates."""
        return plain

    def chi_squared(self, residual: np.ndarray) -> float:
        """rᵀN⁻¹r."""
        return self.domain.dot(residual, self.apply(residual))

    def scaled(self, factor: float) -> "Noise":
        """The noise whose covariance is `factor` times this one's."""
        return _ScaledNoise(self, factor)

    def variances(self) -> np.ndarray:
        """(Stokes, pixel): the diagonal of N, or about that, with zero where nothing was observed."""
        return np.divide(1, self.weights, out=np.zeros_like(self.weights), where=self.weights > 0)

    def scaled_by_stokes(self, factors: np.ndarray) -> "Noise":
        """`scaled` with one factor for each Stokes parameter. Only noise that is independent between pixels has it."""
        raise NotImplementedError

    def plus_white(self, variances: np.ndarray) -> "Noise":
        """N plus one variance for each Stokes parameter. Only noise that is independent between pixels has it."""
        raise NotImplementedError


class PixelNoise(Noise):
    """Noise that is independent between pixels and between Stokes parameters."""

    def __init__(self, maps: ProductSpace, weights: np.ndarray) -> None:
        super().__init__(maps, weights)
        self._diagonal = Diagonal(maps, weights.reshape(-1))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._diagonal.apply(x)

    def consume(self, x: np.ndarray) -> np.ndarray:
        return self._diagonal.consume(x)

    def scaled(self, factor: float) -> Noise:
        return self.scaled_by_stokes(np.full(len(self.weights), factor))

    def scaled_by_stokes(self, factors: np.ndarray) -> Noise:
        # Pixel unknowns build K from the weights and b from the operator, so the two must round alike.
        return PixelNoise(self.domain, self.weights / factors.astype(self.weights.dtype)[:, None])

    def plus_white(self, variances: np.ndarray) -> Noise:
        added = variances.astype(self.weights.dtype)[:, None]
        return PixelNoise(self.domain, self.weights / (1 + added * self.weights))

    def colour(self, white: np.ndarray) -> np.ndarray:
        return white * np.sqrt(self.weights.reshape(-1))

    @cached_property
    def log_determinant(self) -> float:
        return -self.domain.sum(np.log(self.weights[self.weights > 0], dtype=np.float64))


class StokesNoise(Noise):
    """Noise that is independent between pixels, with a 2×2 or 3×3 block in each.

    `inverse` holds the upper triangle of each inverse block: first the diagonal, then the rest row by row.
    """

    def __init__(self, maps: ProductSpace, inverse: np.ndarray) -> None:
        super().__init__(maps, inverse[: len(maps.parts)])
        self._inverse = inverse
        self._pairs = stokes_pairs(len(maps.parts))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.consume(x.copy())

    def consume(self, x: np.ndarray) -> np.ndarray:
        kernels.multiply_blocks(x.reshape(self.weights.shape), self._inverse)
        return x

    def _blocks(self, pixels: slice, unobserved: float) -> np.ndarray:
        """The inverse blocks (n, n, pixel), with `unobserved` on the diagonal in place of zero."""
        entries = self._inverse[:, pixels]
        blocks = np.empty((len(self.weights), len(self.weights), entries.shape[1]))
        for (i, j), entry in zip(self._pairs, entries, strict=True):
            blocks[i, j] = blocks[j, i] = np.where(entry == 0, unobserved, entry) if i == j else entry
        return blocks

    def variances(self) -> np.ndarray:
        variances = np.zeros_like(self.weights)
        for part in chunks(variances.shape[1]):
            minors, determinant = cofactors(self._blocks(part, 1.0))
            variances[:, part] = np.einsum("iip->ip", minors) / determinant * (self.weights[:, part] > 0)
        return variances

    def scaled(self, factor: float) -> Noise:
        return self.scaled_by_stokes(np.full(len(self.weights), factor))

    def scaled_by_stokes(self, factors: np.ndarray) -> Noise:
        by_entry = np.array([np.sqrt(factors[i] * factors[j]) for i, j in self._pairs], self._inverse.dtype)
        return StokesNoise(self.domain, self._inverse / by_entry[:, None])

    def plus_white(self, variances: np.ndarray) -> Noise:
        inverse = np.empty_like(self._inverse)
        for part in chunks(inverse.shape[1]):
            blocks = self._blocks(part, 0.0)
            for row, variance in enumerate(variances):  # by Sherman and Morrison, one Stokes parameter at a time
                blocks -= blocks[row] * blocks[row, :, None] * (variance / (1 + variance * blocks[row, row]))
            inverse[:, part] = [blocks[pair] for pair in self._pairs]
        return StokesNoise(self.domain, inverse)

    def _cholesky(self) -> np.ndarray:
        """The lower factor of each inverse block, with a one on the diagonal where nothing was observed."""
        return np.linalg.cholesky(self._blocks(slice(None), 1.0).transpose(2, 0, 1))

    def colour(self, white: np.ndarray) -> np.ndarray:
        coloured = np.einsum("pij,jp->ip", self._cholesky(), white.reshape(self.weights.shape))
        return (coloured * (self.weights > 0)).reshape(-1)

    @cached_property
    def log_determinant(self) -> float:
        return -2 * self.domain.sum(np.log(np.einsum("pii->pi", self._cholesky())))


def stokes_pairs(count: int) -> list[tuple[int, int]]:
    """The entries of a symmetric block, in the order in which `StokesNoise` holds them."""
    return sorted(combinations_with_replacement(range(count), 2), key=lambda pair: pair[0] != pair[1])


def chunks(pixels: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, pixels, CHUNK))


def cofactors(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cofactors and determinants of blocks (n, n, pixel). LAPACK on one small block at a time is ten times slower."""
    if len(blocks) == 2:
        minors = np.array([[blocks[1, 1], -blocks[1, 0]], [-blocks[0, 1], blocks[0, 0]]])
    else:
        minors = np.array([np.cross(blocks[i - 2], blocks[i - 1], axis=0) for i in range(3)])
    return minors, (blocks[0] * minors[0]).sum(axis=0)


class OperatorNoise(Noise):
    """Any N⁻¹, given by functions."""

    def __init__(
        self,
        maps: ProductSpace,
        weights: np.ndarray,
        inverse: Linear,
        colour: Linear,
        log_determinant: Callable[[], float],
    ) -> None:
        super().__init__(maps, weights)
        self._inverse = inverse
        self._colour = colour
        self._log_determinant = log_determinant

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._inverse(x)

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self._colour(white)

    @property
    def log_determinant(self) -> float:
        return self._log_determinant()


class _ScaledNoise(OperatorNoise):
    def __init__(self, noise: Noise, factor: float) -> None:
        super().__init__(
            noise.domain,
            noise.weights / noise.weights.dtype.type(factor),
            lambda x: noise.apply(x) / factor,
            lambda white: noise.colour(white) / factor**0.5,
            lambda: noise.log_determinant + noise.count * np.log(factor),
        )
        self.count = noise.count
