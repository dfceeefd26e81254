"""The filter G of Eq. 10, the Laplacian L = I − G, and the precision B − H = θLᵀL of Eq. 17, on pixels.

B − H is θLᵀL only if G is symmetric. That fixes the edge rule on a patch and the quadrature on the sphere.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from .base import BlockDiagonal, Operator, Symmetric
from .geometry import Geometry
from .harmonic import PerDegree
from .kernels import combine, kernel
from .patch import Patch
from .spaces import ProductSpace
from .threads import over_ranges

TAPS = np.array([1, 4, 6, 4, 1]) / 16
LARGEST_DENSE = 768  # pixels up to which a determinant on the sphere is computed outright
# Per pixel, a bound on what the closed form misses of ln pdet L on the sphere. Measured at nside 8 to 16.
ALIASING_ERROR = 1.2e-5


def reflected(index: np.ndarray, size: int) -> np.ndarray:
    """Indices past either end, mirrored about the edge of the last pixel."""
    unfolded = index % (2 * size)
    return np.minimum(unfolded, 2 * size - 1 - unfolded)


def five_taps(size: int, spacing: int = 1) -> sparse.csr_array:
    """G along one axis. Half-sample reflection keeps it symmetric, and its rows summing to one."""
    rows = np.arange(size).repeat(len(TAPS))
    columns = reflected(rows + spacing * np.tile(np.arange(-2, 3), size), size)
    return sparse.csr_array((np.tile(TAPS, size), (rows, columns)), (size, size))


class FiveTapFilter(Symmetric):
    """G on a patch: the taps (1, 4, 6, 4, 1)/16 along each axis."""

    def __init__(self, patch: Patch) -> None:
        super().__init__(patch.pixels)
        self._grid = patch.grid
        self._rows, self._columns = (reflected(np.arange(-2, size + 2), size) for size in patch.grid)

    def apply(self, x: np.ndarray) -> np.ndarray:
        image, out = x.reshape(self._grid), np.empty(self._grid, x.dtype)
        over_ranges(_filter_rows, len(out), image, self._rows, self._columns, out, work=x.size)
        return out.reshape(-1)

    def sparse(self) -> sparse.csr_array:
        return sparse.kron(*map(five_taps, self._grid), format="csr")


@kernel
def _filter_rows(x: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    width = x.shape[1]
    line = np.empty(width + 4)
    for i in range(start, stop):
        a, b, c, d, e = x[rows[i]], x[rows[i + 1]], x[rows[i + 2]], x[rows[i + 3]], x[rows[i + 4]]
        for j in range(width):
            line[j + 2] = a[j] + e[j] + 4 * (b[j] + d[j]) + 6 * c[j]
        for j in (0, 1, width + 2, width + 3):
            line[j] = line[columns[j] + 2]
        for j in range(width):
            out[i, j] = (line[j] + line[j + 4] + 4 * (line[j + 1] + line[j + 3]) + 6 * line[j + 2]) / 256


def smoothing(geometry: Geometry) -> Operator:
    """G. On the sphere it is Ω Y b Yᵀ, for the Gaussian b_l whose kernel has the five taps' variance of one pixel²."""
    if isinstance(geometry, Patch):
        return FiveTapFilter(geometry)
    synthesis = geometry.synthesis(geometry.lmax)
    return (
        synthesis @ PerDegree(geometry.pixel_area * geometry.smoothing(geometry.lmax), synthesis.domain) @ synthesis.T
    )


class Laplacian(Symmetric):
    """L = diag(G·1) − G, whose null space is the constants. On a patch G·1 is 1; on the sphere it is up to 4% off.

    Attributes:
        filter: G.
    """

    def __init__(self, geometry: Geometry) -> None:
        super().__init__(geometry.pixels)
        self.geometry, self.filter = geometry, smoothing(geometry)

    @cached_property
    def row_sums(self) -> np.ndarray:
        return self.filter.apply(np.ones(self.domain.size))

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = self.filter.apply(x)
        combine(out, -1, x if isinstance(self.geometry, Patch) else self.row_sums * x, 1)
        return out

    def sparse(self) -> sparse.csr_array:
        if not isinstance(self.filter, FiveTapFilter):
            raise TypeError("on the sphere G is not sparse")
        return sparse.eye_array(self.domain.size, format="csr") - self.filter.sparse()

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """The table 1 − G per degree of `geometry.modes(geometry.lmax)`: exact on a patch, and nearly on the sphere."""
        return 1 - self.geometry.smoothing(self.geometry.lmax)

    @cached_property
    def log_determinant(self) -> tuple[float, float]:
        """ln of the product of the non-zero eigenvalues, and a bound on its error."""
        size, on_patch = self.domain.size, isinstance(self.geometry, Patch)
        if size <= LARGEST_DENSE and not on_patch:
            return float(np.linalg.slogdet(self.dense() + 1 / size)[1]), 0.0
        ideal = float(self.geometry.modes(self.geometry.lmax).multiplicity[1:] @ np.log(self.eigenvalues[1:]))
        return (ideal, 0.0) if on_patch else (ideal + float(np.log(self.row_sums).sum()), ALIASING_ERROR * size)


class LaplacianPrecision:
    """S = B − H = ⊕ θ_j LᵀL for a stack of maps. θ_j = 0 leaves a map free."""

    def __init__(self, laplacian: Laplacian, theta: np.ndarray) -> None:
        self.laplacian, self.theta = laplacian, np.asarray(theta, dtype=np.float64)
        self.space = ProductSpace([laplacian.domain] * len(self.theta))
        self.held = self.theta > 0
        self.diagonal = self.theta[:, None]  # B

    @cached_property
    def operator(self) -> Operator:
        return self._per_map(self.laplacian @ self.laplacian, self.theta)

    @cached_property
    def root(self) -> Operator:
        return self._per_map(self.laplacian, np.sqrt(self.theta))

    def _per_map(self, operator: Operator, factors: np.ndarray) -> Operator:
        return BlockDiagonal([_Multiple(operator, factor) for factor in factors])

    def sparse(self) -> sparse.csr_array:
        """S on a patch."""
        laplacian = self.laplacian.sparse()
        return sparse.kron(sparse.diags_array(self.theta), laplacian @ laplacian, format="csr")

    @property
    def rank(self) -> int:
        """From theory: the lowest eigenvalues fall as the fourth power of the size, so no threshold could find it."""
        return int(self.held.sum()) * (self.laplacian.domain.size - 1)

    @property
    def log_determinant(self) -> float:
        if not self.held.any():
            return 0.0
        per_map = (self.laplacian.domain.size - 1) * np.log(self.theta[self.held]) + 2 * self.laplacian.log_determinant[
            0
        ]
        return float(per_map.sum())

    @property
    def log_determinant_error(self) -> float:
        """It is not zero only on the sphere above nside 8, and it does not depend on θ."""
        return 2 * int(self.held.sum()) * self.laplacian.log_determinant[1] if self.held.any() else 0.0

    def scaled(self, theta: np.ndarray) -> "LaplacianPrecision":
        """The prior with each θ_j multiplied by a positive factor."""
        return LaplacianPrecision(self.laplacian, self.theta * np.reshape(theta, -1))


class _Multiple(Symmetric):
    """A symmetric operator times a number, at no cost if that is zero."""

    def __init__(self, operator: Operator, factor: float) -> None:
        super().__init__(operator.domain)
        self._operator, self._factor = operator, factor

    def apply(self, x: np.ndarray) -> np.ndarray:
        if not self._factor:
            return np.zeros_like(x)
        out = self._operator.apply(x)
        out *= self._factor
        return out
