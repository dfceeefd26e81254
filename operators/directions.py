"""Maps taken between any two grids on the sphere, by looking up the directions of pixels."""

from collections.abc import Iterator
from itertools import product
from typing import Protocol

import numpy as np

from .rings import Rings
from .rotation import Frame
from .threads import over_ranges

CHUNK = 1 << 16  # pixels whose directions are worked out at a time, so that they stay in cache
MOST_SAMPLES = 4  # along each side of a pixel that is averaged over
OFF_CORNER = (
    1e-9,
    2.7e-9,
)  # radians in θ and φ. On a corner of a polar cap, ducc0 and healpy return a far pixel or −1.


class Placed(Protocol):
    """What a look-up needs of the grid that holds the map."""

    frame: Frame

    def pixels_at(self, theta: np.ndarray, phi: np.ndarray) -> np.ndarray: ...


def look_up(whole: np.ndarray, source: Placed, goal: Rings, frame: Frame, samples: int = 1) -> np.ndarray:
    """This rank's pixels of `goal`, which lies in `frame`, from a `whole` map. They are zero where `source` has none.

    With several `samples` along each side of a pixel, the result is their mean in single precision.
    """
    out = np.zeros(goal.pixels.size, whole.dtype if samples == 1 else np.float32)
    matrix = source.frame.matrix @ frame.matrix.T
    is_rotated = not np.allclose(matrix, np.eye(3), rtol=0, atol=1e-12)
    offsets = (np.arange(samples) + 0.5) / samples - 0.5
    heights = np.gradient(goal.theta) if len(goal.theta) > 1 else np.zeros(1)

    def fill(start: int, stop: int) -> None:
        for pixels, ring, column in _chunks(goal, start, stop):
            for down, along in product(offsets, offsets):
                theta = np.clip(goal.theta[ring] + down * heights[ring] + OFF_CORNER[0], 0, np.pi)
                phi = goal.phi0[ring] + (column + along) * (2 * np.pi) / goal.nphi[ring] + OFF_CORNER[1]
                holders = (
                    source.pixels_at(*_rotated(matrix, theta, phi)) if is_rotated else source.pixels_at(theta, phi)
                )
                out[pixels] += np.where(holders >= 0, whole[holders], whole.dtype.type(0))

    over_ranges(fill, goal.pixels.size)
    return out if samples == 1 else out / np.float32(samples**2)


def _chunks(grid: Rings, start: int, stop: int) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
    """Stretches of this rank's pixels, with the ring of each pixel and its place on that."""
    for first in range(start, stop, CHUNK):
        pixels = np.arange(first, min(first + CHUNK, stop))
        own_ring = np.searchsorted(grid.ring_starts, pixels, "right") - 1
        yield slice(first, first + len(pixels)), grid.rings[own_ring], pixels - grid.ring_starts[own_ring]


def _rotated(matrix: np.ndarray, theta: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sine = np.sin(theta)
    direction = (sine * np.cos(phi), sine * np.sin(phi), np.cos(theta))
    x, y, z = (row[0] * direction[0] + row[1] * direction[1] + row[2] * direction[2] for row in matrix)
    return np.arccos(np.clip(z, -1, 1)), np.arctan2(y, x)
