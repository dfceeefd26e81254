"""Maps on coarser and coarser grids."""

from collections.abc import Sequence

import numpy as np

from ...operators.base import BlockDiagonal, Diagonal, Linear, Operator
from ...operators.geometry import Geometry
from ...operators.spaces import ProductSpace, Space
from . import tuning

ALMOST_ONE = 0.999  # pixel areas closer than this differ by rounding


def pixel_width(grid: Geometry) -> float:
    return float(grid.pixel_area**0.5)


def grid_for(grid: Geometry, lmax: float) -> Geometry:
    """The coarsest of `grid` and its halvings that resolves `lmax`."""
    while grid.halved is not grid and lmax * pixel_width(grid.halved) <= tuning.RESOLVED:
        grid = grid.halved
    return grid


def synthesis(
    grids: Sequence[Geometry], lmax: Sequence[int], stokes: Sequence[str], needed: Sequence[np.ndarray | None]
) -> Operator:
    """Y for several fields, each on its own grid."""
    fields = zip(grids, lmax, stokes, needed, strict=True)
    return BlockDiagonal([grid.synthesis(end, kind, flags) for grid, end, kind, flags in fields])


def weigh(grids: Sequence[Geometry], stokes: Sequence[str], weights: Sequence[np.ndarray]) -> Operator:
    """The product of several fields' maps with one map of weights each, which Q and U share."""
    space = ProductSpace(grid.maps(kind) for grid, kind in zip(grids, stokes, strict=True))
    return Diagonal(space, np.concatenate([own for own, kind in zip(weights, stokes, strict=True) for _ in kind]))


class Resampler:
    """Takes maps from one grid to another, in single precision. It keeps the pixel numbers that it has worked out."""

    def __init__(self) -> None:
        self._steps: dict[tuple[Space, Space], Linear] = {}

    def __call__(self, x: np.ndarray, source: Geometry, target: Geometry) -> np.ndarray:
        while source.pixels != target.pixels:
            halved = source.halved
            is_between = source.pixel_area < halved.pixel_area < ALMOST_ONE * target.pixel_area
            step = halved if is_between else target
            key = source.pixels, step.pixels
            if key not in self._steps:
                self._steps[key] = source.resampler(step)
            x = self._steps[key](x)
            source = step
        return x.astype(np.float32, copy=False)

    def release(self) -> None:
        """Free the memory that large grids hold."""
        for key in list(self._steps):
            if max(space.whole_size for space in key) > tuning.LARGEST_KEPT:
                del self._steps[key]
