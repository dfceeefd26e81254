"""Sparse matrices for multigrid: a stand-in for L, and smooth interpolation from grids of half the resolution.

Both are exact on linear functions. Under LᵀL a kink costs far more than any smooth mode, so nothing less will do.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from .geometry import Geometry
from .healpix import Healpix, pixels_holding
from .kernels import kernel
from .patch import Patch
from .threads import over_ranges

# Gaussian σ on the sphere, in pixels of the grid that is read:
INTERPOLATION_WIDTH = 0.45
STENCIL_WIDTH = 0.7


def reflected(index: np.ndarray, size: int) -> np.ndarray:
    """Indices past either end, mirrored about the edge of the last pixel."""
    unfolded = index % (2 * size)
    return np.minimum(unfolded, 2 * size - 1 - unfolded)


def stand_in(geometry: Geometry) -> sparse.csr_array:
    """−½∇² in pixel units, from each pixel's nearest neighbours. It equals L on smooth maps."""
    if isinstance(geometry, Patch):
        rows, columns = (_along_axis(np.arange(n), n, [-1, 0, 1], [-0.5, 1, -0.5]) for n in geometry.grid)
        return sparse.kronsum(columns, rows, format="csr")
    assert isinstance(geometry, Healpix)
    return _fitted(geometry, geometry, STENCIL_WIDTH, np.array([0.0, 0, 0, -1, 0, -1]))


def interpolations(geometry: Geometry) -> Iterator[sparse.csr_array]:
    """From each coarser grid to the one before it, starting with the one onto `geometry`."""
    if isinstance(geometry, Patch):
        shape = geometry.grid
        while max(shape) > 1:
            yield sparse.kron(*map(_quadratic_spline, shape), format="csr")
            shape = tuple((n + 1) // 2 for n in shape)
    while isinstance(geometry, Healpix) and geometry.nside > 1:
        coarse = Healpix((geometry.nside + 1) // 2)
        yield _fitted(geometry, coarse, INTERPOLATION_WIDTH, np.array([1.0, 0, 0]))
        geometry = coarse


def _along_axis(centres: np.ndarray, size: int, offsets: np.typing.ArrayLike, taps: list[float]) -> sparse.csr_array:
    rows = np.arange(len(centres), dtype=np.int32).repeat(len(taps))
    columns = reflected(centres[:, None] + offsets, size).astype(np.int32).reshape(-1)
    return sparse.csr_array((np.tile(taps, len(centres)), (rows, columns)), (len(centres), size))


def _quadratic_spline(size: int) -> sparse.csr_array:
    """Repeating this halving gives quadratic B-splines, which have a finite second derivative."""
    fine = np.arange(size)
    return _along_axis(fine // 2, (size + 1) // 2, np.outer(fine % 2 * 2 - 1, [0, 1]), [0.75, 0.25])


def _fitted(goal: Healpix, source: Healpix, width: float, moments: np.ndarray) -> sparse.csr_array:
    """For each pixel of `goal`, weights on the nine nearest of `source` with these sums of 1, x, y, x², xy, y²."""
    points, centres = (grid.base.pix2vec(np.arange(grid.pixels.size)) for grid in (goal, source))
    own = pixels_holding(source.nside, goal.nside, np.arange(len(points)))
    near = np.column_stack([own, source.base.neighbors(own)])
    weights = np.empty(near.shape)
    arguments = (points, centres, near, source.pixel_area**-0.5, width, moments, weights)
    over_ranges(_moving_least_squares, len(near), *arguments, work=near.size)
    index_type = sparse.get_index_dtype(maxval=near.size)
    columns = np.maximum(near, 0, dtype=index_type, casting="unsafe")
    starts = np.arange(len(near) + 1, dtype=index_type) * near.shape[1]
    matrix = sparse.csr_array((weights.reshape(-1), columns.reshape(-1), starts), (len(points), len(centres)))
    matrix.eliminate_zeros()
    return matrix


@kernel
def _moving_least_squares(
    points: np.ndarray,
    centres: np.ndarray,
    near: np.ndarray,
    scale: float,
    width: float,
    moments: np.ndarray,
    weights: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Each weight is a Gaussian of the distance times a polynomial, in the plane that touches the sphere there."""
    n = len(moments)
    powers, system = np.empty((near.shape[1], 6)), np.empty((n, n + 1))
    for p in range(start, stop):
        px, py, pz = points[p]
        per_sine = scale / np.hypot(px, py)
        system[:, :n], system[:, n] = 0.0, moments
        for k, q in enumerate(near[p]):
            x, y = (centres[q, 1] * px - centres[q, 0] * py) * per_sine, centres[q, 2] * per_sine
            y -= pz * (centres[q, 0] * px + centres[q, 1] * py + centres[q, 2] * pz) * per_sine
            powers[k] = 1.0, x, y, x * x, x * y, y * y
            # Eight pixels have only seven neighbours, and the missing one is numbered −1.
            weights[p, k] = np.exp(-0.5 * (x * x + y * y) / width**2) if q >= 0 else 0.0
            for i in range(n):
                for j in range(n):
                    system[i, j] += weights[p, k] * powers[k, i] * powers[k, j]
        for i in range(n):
            for row in range(n):
                if row != i:
                    factor = system[row, i] / system[i, i]
                    for j in range(i, n + 1):
                        system[row, j] -= factor * system[i, j]
        for k in range(near.shape[1]):
            polynomial = 0.0
            for i in range(n):
                polynomial += powers[k, i] * system[i, n] / system[i, i]
            weights[p, k] *= polynomial
