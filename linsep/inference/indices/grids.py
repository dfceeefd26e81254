"""What the index fits need to know of a pixelisation: a coarser one, interpolation, and patches of a given size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...errors import InputError
from ...operators.geometry import ARCMIN, Geometry
from ...operators.healpix import Healpix, pixels_holding
from ...operators.patch import Patch


@dataclass(frozen=True)
class PatchGrid:
    """A rectangle of pixels, in C order. `pixel_size` is in arcmin."""

    shape: tuple[int, ...]
    pixel_size: float

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def geometry(self) -> Geometry:
        return Patch(self.shape, self.pixel_size)

    @property
    def is_coarsest(self) -> bool:
        return max(self.shape) <= 2

    def coarser(self, factor: float) -> PatchGrid:
        """The same rectangle, with pixels about `factor` times as wide."""
        shape = tuple(max(1, round(side / factor)) for side in self.shape)
        return PatchGrid(shape, self.pixel_size * max(self.shape) / max(shape))

    def interpolation(self, source: Grid) -> sparse.csr_array:
        """The bilinear map from values on `source` to values at this grid's pixel centres."""
        rows, columns = map(_linear_interpolation, self.shape, source.shape)
        return sparse.csr_array(sparse.kron(rows, columns, format="csr"))

    def cells(self, coarse: Grid) -> np.ndarray:
        """For each pixel, the pixel of `coarse` that holds its centre."""
        rows, columns = ((2 * np.arange(n) + 1) * m // (2 * n) for n, m in zip(self.shape, coarse.shape, strict=True))
        return (rows[:, None] * coarse.shape[1] + columns).ravel()


@dataclass(frozen=True)
class SphereGrid:
    """HEALPix in RING order, at any whole nside."""

    nside: int

    @classmethod
    def of_size(cls, size: int) -> SphereGrid:
        return cls(round((size / 12) ** 0.5))

    @property
    def size(self) -> int:
        return 12 * self.nside**2

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.size,)

    @property
    def pixel_size(self) -> float:
        return float(np.sqrt(4 * np.pi / self.size) / ARCMIN)

    @property
    def geometry(self) -> Geometry:
        return Healpix(self.nside)

    @property
    def is_coarsest(self) -> bool:
        return self.nside == 1

    def coarser(self, factor: float) -> SphereGrid:
        """The sphere with pixels about `factor` times as wide."""
        return SphereGrid(max(1, round(self.nside / factor)))

    def interpolation(self, source: Grid) -> sparse.csr_array:
        """The bilinear map from values on `source` to values at this grid's pixel centres."""
        import healpy

        centres = healpy.pix2ang(self.nside, np.arange(self.size))
        corners, weights = healpy.get_interp_weights(self.of_size(source.size).nside, *centres)
        starts = np.arange(0, corners.size + 1, 4, dtype=np.int32)
        weights[weights < 1e-12] = 0  # rounding leaves some slightly negative
        entries = weights.T.ravel(), corners.T.astype(np.int32).ravel(), starts
        matrix = sparse.csr_array(entries, (self.size, source.size))
        matrix.eliminate_zeros()
        return matrix

    def cells(self, coarse: Grid) -> np.ndarray:
        """For each pixel, the pixel of `coarse` that holds its centre."""
        return pixels_holding(self.of_size(coarse.size).nside, self.nside, np.arange(self.size))


Grid = PatchGrid | SphereGrid


def grid_of(geometry: Geometry) -> Grid:
    """The one place where the index fits ask what kind of map they have."""
    if isinstance(geometry, Patch):
        return PatchGrid(geometry.shape, geometry.pixel_size)
    if isinstance(geometry, Healpix):
        return SphereGrid(geometry.nside)
    raise InputError(
        f"indices are fitted on HEALPix maps and flat patches, not on a {geometry}; fit them on HEALPix copies of the "
        "bands, and give the result to the SED"
    )


def patch_labels(grid: Grid, degrees: float) -> np.ndarray:
    """Number the pixels by the patch, about `degrees` across, in which they lie."""
    return grid.cells(grid.coarser(max(1.0, 60 * degrees / grid.pixel_size)))


def resample(values: np.ndarray | float, grid: Grid) -> np.ndarray:
    """A number or a map of the same sky, on `grid`: averaged if the map is finer, interpolated if it is coarser."""
    values = np.asarray(values, float)
    if values.ndim == 0:
        return np.full(grid.size, values)
    if values.shape == grid.shape:
        return values.ravel()
    source = SphereGrid.of_size(values.size) if values.ndim == 1 else PatchGrid(values.shape, np.nan)
    if source.size < 4 * grid.size:
        return grid.interpolation(source) @ values.ravel()
    cells = source.cells(grid)
    return np.bincount(cells, values.ravel()) / np.bincount(cells)


def halvings(grid: Grid) -> list[Grid]:
    """`grid`, and each grid of pixels twice as wide as the last, down to a handful of pixels."""
    grids = [grid]
    while not grids[-1].is_coarsest:
        grids.append(grids[-1].coarser(2))
    return grids


def _linear_interpolation(size: int, source_size: int) -> sparse.csr_array:
    """Along one axis. Beyond the outermost centres the value is held, which is reflection at the edge."""
    position = np.clip((np.arange(size) + 0.5) * source_size / size - 0.5, 0, source_size - 1)
    left = position.astype(np.int32)
    fraction = position - left
    rows = np.tile(np.arange(size, dtype=np.int32), 2)
    columns = np.concatenate([left, np.minimum(left + 1, source_size - 1)])
    matrix = sparse.csr_array((np.concatenate([1 - fraction, fraction]), (rows, columns)), (size, source_size))
    matrix.eliminate_zeros()
    return matrix
