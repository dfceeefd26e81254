"""N⁻¹ for one band."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from .base import Diagonal, FromFunctions, Linear, Operator, Symmetric
from .kernels import kernel
from .spaces import ProductSpace
from .threads import over_ranges


class MissingNoisePart(LookupError):
    """A noise model lacks an optional part."""


class Noise(Symmetric):
    """N⁻¹ on a band's maps. It is zero on pixels that were not observed.

    Attributes:
        weights: (Stokes, pixel): the diagonal of N⁻¹, or about that.
    """

    domain: ProductSpace

    def __init__(self, maps: ProductSpace, weights: np.ndarray) -> None:
        super().__init__(maps)
        self.weights = weights

    @property
    def root(self) -> Operator:
        """A matrix U with UᵀU = N⁻¹."""
        raise MissingNoisePart("inverse_root")

    @property
    def log_determinant(self) -> float:
        """ln det N over the observed data."""
        raise MissingNoisePart("log_determinant")

    @cached_property
    def count(self) -> int:
        """The number of independent data, which is the rank of N⁻¹."""
        return int(self.domain.ranks.sum(np.count_nonzero(self.weights)))

    def scaled(self, factor: float) -> "Noise":
        """The noise whose covariance is `factor` times this one's."""
        return _ScaledNoise(self, factor)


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
        # Pixel unknowns build K from the weights and b from the operator, so the two must round alike.
        return PixelNoise(self.domain, self.weights / self.weights.dtype.type(factor))

    @property
    def root(self) -> Operator:
        return Diagonal(self.domain, np.sqrt(self.weights.reshape(-1)))

    @cached_property
    def log_determinant(self) -> float:
        return -float(self.domain.ranks.sum(np.log(self.weights[self.weights > 0], dtype=np.float64).sum()))


class StokesNoise(Noise):
    """Noise that is independent between pixels, with a 2×2 or 3×3 block in each.

    `inverse` holds the upper triangle of each inverse block: first the diagonal, then the rest row by row.
    """

    def __init__(self, maps: ProductSpace, inverse: np.ndarray) -> None:
        super().__init__(maps, inverse[: len(maps.parts)])
        self._inverse, self._pairs = inverse, stokes_pairs(len(maps.parts))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.consume(x.copy())

    def consume(self, x: np.ndarray) -> np.ndarray:
        rows = x.reshape(self.weights.shape)
        over_ranges(_multiply_blocks, rows[0].size, self._inverse, rows)
        return x

    def _cholesky(self) -> np.ndarray:
        """The lower factor of each inverse block, with a one on the diagonal where nothing was observed."""
        count, pixels = self.weights.shape
        blocks = np.zeros((pixels, count, count))
        for (i, j), entry in zip(self._pairs, self._inverse, strict=True):
            blocks[:, i, j] = blocks[:, j, i] = entry + (entry == 0) * (i == j)
        return np.linalg.cholesky(blocks)

    @property
    def root(self) -> Operator:
        lower = self._cholesky() * (self.weights.T > 0)[:, :, None]

        def product(subscripts: str) -> Linear:
            return lambda x: np.einsum(subscripts, lower, x.reshape(self.weights.shape)).reshape(-1)

        return FromFunctions(self.domain, self.domain, product("pji,jp->ip"), product("pij,jp->ip"))

    @cached_property
    def log_determinant(self) -> float:
        return -2 * float(self.domain.ranks.sum(np.log(np.einsum("pii->pi", self._cholesky())).sum()))


def stokes_pairs(count: int) -> list[tuple[int, int]]:
    """The entries of a symmetric block, in the order in which `StokesNoise` holds them."""
    return sorted(combinations_with_replacement(range(count), 2), key=lambda pair: pair[0] != pair[1])


@kernel
def _multiply_blocks(w: np.ndarray, x: np.ndarray, start: int, stop: int) -> None:
    if len(x) == 2:
        for p in range(start, stop):
            q, u = x[0, p], x[1, p]
            x[0, p], x[1, p] = w[0, p] * q + w[2, p] * u, w[2, p] * q + w[1, p] * u
    else:
        for p in range(start, stop):
            i, q, u = x[0, p], x[1, p], x[2, p]
            x[0, p] = w[0, p] * i + w[3, p] * q + w[4, p] * u
            x[1, p] = w[3, p] * i + w[1, p] * q + w[5, p] * u
            x[2, p] = w[4, p] * i + w[5, p] * q + w[2, p] * u


class OperatorNoise(Noise):
    """Any N⁻¹, given as an operator, with whichever of the optional parts are known."""

    def __init__(
        self,
        maps: ProductSpace,
        weights: np.ndarray,
        inverse: Operator,
        root: Callable[[], Operator] | None = None,
        log_determinant: Callable[[], float] | None = None,
    ) -> None:
        super().__init__(maps, weights)
        self._inverse, self._root, self._log_determinant = inverse, root, log_determinant

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._inverse.apply(x)

    @property
    def root(self) -> Operator:
        return super().root if self._root is None else self._root()

    @property
    def log_determinant(self) -> float:
        return super().log_determinant if self._log_determinant is None else self._log_determinant()


class _ScaledNoise(OperatorNoise):
    def __init__(self, noise: Noise, factor: float) -> None:
        super().__init__(
            noise.domain,
            noise.weights / noise.weights.dtype.type(factor),
            noise * (1 / factor),
            lambda: noise.root * factor**-0.5,
            lambda: noise.log_determinant + noise.count * np.log(factor),
        )
        self.count = noise.count
