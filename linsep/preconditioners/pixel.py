"""The preconditioner for pixel unknowns."""

from typing import Any

import numpy as np

from ..operators.base import Operator
from ..operators.per_pixel import Elimination, PerPixel
from ..solvers.cg import CGResult, ConjugateGradient
from ..system.pixel import PixelSystem


def pixel_blocks(system: PixelSystem) -> PerPixel:
    """(F + B)⁻¹ in each pixel, and zero on the entries that are not live."""
    live, count = system.flat.live, len(system.fields)
    if not system.prior.held.any():
        return PerPixel(system.flat.inverse, system.geometry.pixels)
    blocks = system.information * (live[:, None] & live[None, :])
    for index, theta in enumerate(system.prior.theta):
        blocks[index, index] *= 1 + 1e-14  # keeps a pivot positive where θ is lost in the rounding of F
        blocks[index, index] += theta
    return PerPixel(Elimination.of(blocks, np.ones(count, bool), 0.0).inverse, system.geometry.pixels)


def with_offsets(system: PixelSystem, plain: Operator) -> Operator:
    """An approximate inverse of K, from one that ignores the bands' offsets and templates."""
    if system.absorbed is None:
        return plain
    projector = system.absorbed.projector
    return projector @ (plain + system.absorbed.correction) @ projector.T


class _Projected(ConjugateGradient):
    """CG among the vectors that `projector` leaves. What it cannot solve is kept out of the residual."""

    def __init__(self, matrix: Operator, preconditioner: Operator, projector: Operator, lowest: float) -> None:
        super().__init__(projector.T @ matrix, preconditioner, expected_lowest=lowest)
        self._projector = projector

    def solve(self, rhs: np.ndarray, *arguments: Any, **options: Any) -> CGResult:
        return super().solve(self._projector.apply_adjoint(rhs), *arguments, **options)


def pixel_solver(system: PixelSystem, kind: str = "auto", cache: dict[Any, Any] | None = None) -> ConjugateGradient:
    preconditioner, lowest = with_offsets(system, pixel_blocks(system)), 1e-4
    if system.absorbed is not None and system.absorbed.lost_count:
        return _Projected(system.matrix, preconditioner, system.absorbed.projector, lowest)
    return ConjugateGradient(system.matrix, preconditioner, expected_lowest=lowest)
