"""The preconditioner for pixel unknowns: (F + B)⁻¹ in each pixel, plus a multigrid cycle where the data are weak."""

from typing import Any

import numpy as np

from ...operators.base import Operator, Symmetric
from ...operators.coarsening import interpolations, stand_in
from ...operators.per_pixel import Elimination, PerPixel
from ...operators.spaces import Space
from ...solvers.cg import CGResult, ConjugateGradient
from ...system.pixel.system import PixelSystem
from .multigrid import WEAK, SplineMultigrid, weakest

LOWEST_WITH_MULTIGRID = 0.05  # measured on many masks and θ, the spectrum of MK starts between 0.02 and 0.6
LOWEST_WITH_NOISE_MODEL = 1e-9  # its weights bound nothing, for it may filter a few modes out
LEAST_ACCURACY = 1e-4  # assumed of the correction for templates where its own bound says nothing
LARGEST_CACHED = 2**20  # pixels; a larger grid's sparse matrices are cheaper to rebuild than to keep
COARSEST = 12  # pixels in the smallest HEALPix grid, which has no coarser one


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


def pixel_solver(system: PixelSystem, kind: str, cache: dict[Any, Any]) -> ConjugateGradient:
    """CG with the blocks and the cycle, or for `kind` "blocks" and "pseudo_inverse" with the blocks alone."""
    plain, lowest = _plain_inverse(system, kind in ("auto", "multigrid"), cache)
    absorbed = system.absorbed
    if absorbed is not None and system.prior.held.any():
        lowest *= max(absorbed.accuracy(system.least_squares()), LEAST_ACCURACY)
    if system.has_noise_model:
        lowest = min(lowest, LOWEST_WITH_NOISE_MODEL)
    if absorbed is not None and absorbed.lost_count:
        return _Projected(system.matrix, with_offsets(system, plain), absorbed.projector, lowest)
    return ConjugateGradient(system.matrix, with_offsets(system, plain), expected_lowest=lowest)


def _plain_inverse(system: PixelSystem, multigrid: bool, cache: dict[Any, Any]) -> tuple[Operator, float]:
    """M for the system without offsets and templates, and the lowest eigenvalue of MK to expect."""
    held, geometry = system.prior.held, system.geometry
    if not held.any():
        return pixel_blocks(system), 1.0
    scale = system.prior.theta[held] ** -0.5
    data = system.flat.complement * np.outer(scale, scale)[:, :, None]
    # In a hole, the slowest mode is held by the prior of the largest scale, or else by the mean of the data.
    slowest = system.prior.laplacian.eigenvalues[1:].min(initial=1) ** 2
    floor = min(slowest, weakest(data.mean(axis=2, keepdims=True), 0.0)[0]) / 4
    least = float(weakest(data, floor).min())
    if not multigrid or least >= WEAK or geometry.pixels.size <= COARSEST:
        return pixel_blocks(system), least / (1 + least)
    if (grids := cache.get(key := ("pixel grids", geometry))) is None:
        grids = stand_in(geometry), list(interpolations(geometry))
        if geometry.pixels.size <= LARGEST_CACHED:
            cache[key] = grids
    cycle = SplineMultigrid(data, *grids)
    del data, grids
    blocks = pixel_blocks(system)
    inverse = blocks + _InHoles(system, cycle, scale) if cycle.pixels.size else blocks
    return inverse, max(least / (1 + least), LOWEST_WITH_MULTIGRID)


class _InHoles(Symmetric):
    """The cycle on the Laplacian components, with the flat ones following so as to keep the fit to the data."""

    def __init__(self, system: PixelSystem, cycle: SplineMultigrid, scale: np.ndarray) -> None:
        super().__init__(system.space)
        self._cycle, self._shape = cycle, (len(system.fields), system.geometry.pixels.size)
        follow = np.eye(len(scale))[:, :, None] if system.prior.held.all() else system.flat.extension[..., cycle.pixels]
        self._unscale = PerPixel(follow * scale[:, None], Space("pixels of the cycle", cycle.pixels.size))

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros_like(x)
        self.add_to(out, x)
        return out

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        pixels = self._cycle.pixels
        r = self._unscale.apply_adjoint(x.reshape(self._shape).take(pixels, axis=1).reshape(-1))
        z = self._unscale.apply(self._cycle.apply(r.reshape(-1, pixels.size).T).T.reshape(-1))
        for goal, row in zip(total.reshape(self._shape), z.reshape(-1, pixels.size), strict=True):
            goal[pixels] += row
