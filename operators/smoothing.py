"""The filter G of Eq. 10, the Laplacian L = I − G, and the precision B − H = θLᵀL of Eq. 17, on pixels.

B − H is θLᵀL only if G is symmetric. That fixes the edge rule on a patch and the quadrature on the sphere.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from .base import Operator, Symmetric
from .coarsening import reflected, stand_in
from .geometry import Geometry
from .harmonic import PerDegree
from .kernels import combine, kernel
from .patch import Patch
from .pixel_precision import PixelPrecision
from .threads import over_ranges

TAPS = np.array([1, 4, 6, 4, 1]) / 16
LARGEST_DENSE = 768  # pixels up to which a determinant on the sphere is computed outright
# Per pixel, a bound on what the closed form misses of ln pdet L on the sphere. Measured at nside 8 to 16.
ALIASING_ERROR = 1.2e-5
# The stand-in's square equals LᵀL on smooth maps, and is 16 times it on the roughest. This share splits the difference.
STAND_IN_SHARE = 0.4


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


class SquaredLaplacian:
    """LᵀL, as the `MapPrecision` of a Laplacian prior."""

    diagonal = 1.0  # B of Eq. 17

    def __init__(self, laplacian: Laplacian) -> None:
        self.laplacian = self.root = laplacian
        self.operator = laplacian @ laplacian
        # From theory: the lowest eigenvalues fall as the fourth power of the size, so no threshold could find it.
        self.rank = laplacian.domain.size - 1

    @property
    def log_determinant(self) -> tuple[float, float]:
        """Its error is not zero only on the sphere above nside 8."""
        value, error = self.laplacian.log_determinant
        return 2 * value, 2 * error

    @property
    def root_spectrum(self) -> np.ndarray:
        return self.laplacian.eigenvalues

    def stand_in(self) -> sparse.csr_array:
        near = stand_in(self.laplacian.geometry)
        return sparse.csr_array(STAND_IN_SHARE * (near.T @ near))


class LaplacianPrecision(PixelPrecision):
    """S = B − H = ⊕ θ_j LᵀL for a stack of maps."""

    def __init__(self, laplacian: Laplacian, theta: np.ndarray) -> None:
        super().__init__([SquaredLaplacian(laplacian)] * len(theta), theta)
        self._laplacian = laplacian

    def sparse(self) -> sparse.csr_array:
        """S on a patch."""
        laplacian = self._laplacian.sparse()
        return sparse.kron(sparse.diags_array(self.theta), laplacian @ laplacian, format="csr")
