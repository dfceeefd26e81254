"""The preconditioner for pixel unknowns: (F + B)⁻¹ in each pixel, plus a multigrid cycle where the data are weak."""

from typing import Any

import numpy as np

from ...operators.base import Operator, Symmetric
from ...operators.coarsening import interpolations, stand_in
from ...operators.per_pixel import Elimination, PerPixel
from ...operators.smoothing import SquaredLaplacian
from ...operators.spaces import Space
from ...system.pixel.system import PixelSystem
from ..base import Preconditioner
from .aggregation import AggregationMultigrid
from .multigrid import WEAK, SplineMultigrid, weakest

LOWEST_WITH_MULTIGRID = 0.05  # measured on many masks and θ, the spectrum of MK starts between 0.02 and 0.6
LOWEST_WITH_AGGREGATION = 0.3  # only a start, since the solver probes this M
LEAST_ACCURACY = 1e-4  # assumed of the correction for templates where its own bound says nothing
LARGEST_CACHED = 2**20  # pixels; a larger grid's sparse matrices are cheaper to rebuild than to keep
COARSEST = 12  # pixels in the smallest HEALPix grid, which has no coarser one

Cycle = SplineMultigrid | AggregationMultigrid


def pixel_blocks(system: PixelSystem) -> PerPixel:
    """(F + B)⁻¹ in each pixel, and zero on the entries that are not live."""
    live = system.flat.live
    count = len(system.fields)
    if not system.prior.held.any():
        return PerPixel(system.flat.inverse, system.geometry.pixels)
    blocks = system.information * (live[:, None] & live[None, :])
    for index, diagonal in enumerate(system.prior.diagonal):
        blocks[index, index] *= 1 + 1e-14  # keeps a pivot positive where θ is lost in the rounding of F
        blocks[index, index] += diagonal
    return PerPixel(Elimination.of(blocks, np.ones(count, bool), 0.0).inverse, system.geometry.pixels)


def with_offsets(system: PixelSystem, plain: Operator) -> Operator:
    """An approximate inverse of K, from one that ignores the bands' offsets and templates."""
    if system.absorbed is None:
        return plain
    projector = system.absorbed.projector
    return projector @ (plain + system.absorbed.correction) @ projector.T


def pixel_preconditioner(system: PixelSystem, multigrid: bool, cache: dict[Any, Any]) -> Preconditioner:
    """The blocks and, with `multigrid`, the cycle."""
    prior = system.prior
    all_laplacian = all(isinstance(prior.parts[index], SquaredLaplacian) for index in np.flatnonzero(prior.held))
    plain, lowest = _with_splines(system, multigrid, cache) if all_laplacian else with_aggregation(system, multigrid)
    absorbed = system.absorbed
    if absorbed is not None and system.prior.held.any():
        lowest *= max(absorbed.accuracy(system.least_squares()), LEAST_ACCURACY)
    return Preconditioner(
        with_offsets(system, plain),
        lowest,
        vouched=all_laplacian and not system.calls_users_code,
        projector=absorbed.projector if absorbed is not None and absorbed.lost_count else None,
        may_be_replaced=multigrid,
    )


def with_aggregation(system: PixelSystem, multigrid: bool = True) -> tuple[Operator, float]:
    """Like `_with_splines`, for any priors."""
    if not multigrid:
        return pixel_blocks(system), LOWEST_WITH_AGGREGATION
    prior = system.prior
    held = np.flatnonzero(prior.held)
    scale = prior.theta[held] ** -0.5
    data = system.flat.complement * np.outer(scale, scale)[:, :, None]
    smooth = system.geometry.zero_levels(dipole=True).dense()
    cycle = AggregationMultigrid(data, [prior.parts[index].stand_in() for index in held], smooth)
    return _with_cycle(system, cycle, scale), LOWEST_WITH_AGGREGATION


def _with_cycle(system: PixelSystem, cycle: Cycle, scale: np.ndarray) -> Operator:
    return pixel_blocks(system) + _InHoles(system, cycle, scale) if cycle.pixels.size else pixel_blocks(system)


def _with_splines(system: PixelSystem, multigrid: bool, cache: dict[Any, Any]) -> tuple[Operator, float]:
    """M for the system without offsets and templates, and the lowest eigenvalue of MK to expect."""
    held = system.prior.held
    geometry = system.geometry
    if not held.any():
        return pixel_blocks(system), 1.0
    scale = system.prior.theta[held] ** -0.5
    data = system.flat.complement * np.outer(scale, scale)[:, :, None]
    # In a hole, the slowest mode is held by the prior of the largest scale, or else by the mean of the data.
    slowest = system.prior.parts[np.argmax(held)].root_spectrum[1:].min(initial=1) ** 2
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
    return _with_cycle(system, cycle, scale), max(least / (1 + least), LOWEST_WITH_MULTIGRID)


class _InHoles(Symmetric):
    """The cycle on the components that have priors, with the flat ones following so as to keep the fit to the data."""

    def __init__(self, system: PixelSystem, cycle: Cycle, scale: np.ndarray) -> None:
        super().__init__(system.space)
        self._cycle = cycle
        self._shape = (len(system.fields), system.geometry.pixels.size)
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
