"""Coordinate systems on the sphere, and the rotation of harmonic coefficients between them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np

from .base import Joint, Operator
from .batches import memory_batches
from .exact_transform import resized, to_complex, to_real
from .harmonic import HarmonicSpace
from .spaces import ProductSpace
from .threads import thread_count


@dataclass(frozen=True)
class Frame:
    """The coordinates of a grid (`own`) and those of the sky's modes: "G", "E" or "C", or None if unknown."""

    own: str | None = None
    sky: str | None = None

    @property
    def is_rotated(self) -> bool:
        return None not in (self.own, self.sky) and self.own != self.sky

    @cached_property
    def matrix(self) -> np.ndarray:
        """What takes a direction in the sky's coordinates to the grid's."""
        if not self.is_rotated:
            return np.eye(3)
        import healpy  # it takes a second to load, and most problems never need it

        # healpy's matrices are orthogonal only to 1e-9 or so, and an adjoint must be exact.
        left, _, right = np.linalg.svd(healpy.Rotator(coord=[self.sky, self.own]).mat)
        return left @ right

    @property
    def suffix(self) -> str:
        """For the label of a grid, since a rotated one has other pixels on the sky."""
        return f" in coordinates {self.own} of a sky in {self.sky}" if self.is_rotated else ""


UNROTATED = Frame()


class Rotation(Joint):
    """From `count` fields in the sky's coordinates of `frame` to its own. E and B rotate as scalars do.

    It takes time in proportion to lmax³, much of which all the fields of a batch share. It mixes the orders, so each
    rank rotates the whole fields.
    """

    def __init__(self, frame: Frame, modes: HarmonicSpace, count: int) -> None:
        super().__init__(ProductSpace([modes] * count))
        self.frame = frame
        self.modes = modes
        self.count = count

    @property
    def family(self) -> Hashable:
        return Rotation, self.frame

    def transposed(self) -> Operator:
        return Rotation(Frame(self.frame.sky, self.frame.own), self.modes, self.count)

    def apply_together(self, operators: Sequence["Rotation"], vectors: list[np.ndarray]) -> list[np.ndarray]:
        results = [np.empty_like(x) for x in vectors]
        fields = [
            (rotation.modes, given, rotated)
            for rotation, x, result in zip(operators, vectors, results, strict=True)
            for given, rotated in zip(np.split(x, rotation.count), np.split(result, rotation.count), strict=True)
        ]
        widest = max(modes.whole_size for modes, _, _ in fields)
        for batch in memory_batches([widest * vectors[0].itemsize] * len(fields)):
            self._rotate(fields[batch])
        return results

    def _rotate(self, fields: list[tuple[HarmonicSpace, np.ndarray, np.ndarray]]) -> None:
        """Each (modes, given, rotated). Shorter fields are padded to the longest."""
        degrees = max(modes.degrees for modes, _, _ in fields)
        alm = np.array(
            [resized(to_complex(modes.gather(x)[None], modes.degrees)[0], degrees - 1) for modes, x, _ in fields]
        )
        ducc0.sht.rotate_alm(alm, degrees - 1, *self._angles(), nthreads=thread_count(), out=alm)
        for row, (modes, _, rotated) in zip(alm, fields, strict=True):
            whole = np.empty((1, modes.whole_size), rotated.dtype)
            rotated[:] = modes.share(to_real(resized(row, modes.degrees - 1)[None], modes.degrees, whole)[0])

    def _angles(self) -> tuple[float, float, float]:
        """(ψ, θ, φ) of the matrix as R_z(φ) R_y(θ) R_z(ψ)."""
        matrix = self.frame.matrix
        psi = np.arctan2(matrix[2, 1], -matrix[2, 0])
        return float(psi), float(np.arccos(matrix[2, 2])), float(np.arctan2(matrix[1, 2], matrix[0, 2]))
