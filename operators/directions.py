"""Maps taken between any two grids on the sphere, by looking up the directions of pixels."""

from collections.abc import Sequence
from itertools import product
from typing import Protocol

import numpy as np

from .rings import Rings
from .rotation import Frame
from .threads import over_ranges

CHUNK = 1 << 16  # pixels whose directions are worked out at a time, so that they stay in cache
OFF_CORNER = (
    1e-9,
    2.7e-9,
)  # radians in θ and φ. On a corner of a polar cap, ducc0 and healpy return a far pixel or −1.


class Placed(Protocol):
    """What a look-up needs of the grid that holds the map."""

    frame: Frame

    @property
    def ring_edges(self) -> np.ndarray: ...

    def pixels_at(self, theta: np.ndarray, phi: np.ndarray) -> np.ndarray: ...


def look_up(
    whole: np.ndarray, source: Placed, goal: Rings, frame: Frame, offsets: Sequence[float], outside: float
) -> np.ndarray:
    """This rank's pixels of `goal`, which lies in `frame`, from a `whole` map of `source` with `outside` beyond it.

    With several `offsets` from each centre, in radians along both axes, it is the mean of a square of samples.
    Pixels whose samples all lie outside may be zero instead.
    """
    out = np.zeros(goal.pixels.size, whole.dtype if len(offsets) == 1 else np.float32)
    matrix = source.frame.matrix @ frame.matrix.T
    is_rotated = not np.allclose(matrix, np.eye(3), rtol=0, atol=1e-12)
    north, south = (0, np.pi) if is_rotated else source.ring_edges[[0, -1]] + np.array([min(offsets), max(offsets)])

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, CHUNK):
            last = min(first + CHUNK, stop)
            highest, lowest = goal.angles(np.array([first, last - 1]))[0]
            if lowest < north or highest > south:
                continue
            centre_theta, centre_phi = goal.angles(np.arange(first, last))
            cosecant = 1 / np.maximum(np.sin(centre_theta), 1e-12)
            for down, along in product(offsets, offsets):
                theta = np.clip(centre_theta + (down + OFF_CORNER[0]), 0, np.pi)
                phi = centre_phi + along * cosecant + OFF_CORNER[1]
                holders = source.pixels_at(*(_rotated(matrix, theta, phi) if is_rotated else (theta, phi)))
                out[first:last] += np.where(holders >= 0, whole[holders], whole.dtype.type(outside))

    over_ranges(fill, goal.pixels.size)
    return out if len(offsets) == 1 else np.divide(out, len(offsets) ** 2, out=out)


def unit_vectors(theta: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    sine = np.sin(theta)
    return sine * np.cos(phi), sine * np.sin(phi), np.cos(theta)


def _rotated(matrix: np.ndarray, theta: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    direction = unit_vectors(theta, phi)
    x, y, z = (row[0] * direction[0] + row[1] * direction[1] + row[2] * direction[2] for row in matrix)
    return np.arccos(np.clip(z, -1, 1)), np.arctan2(y, x)
