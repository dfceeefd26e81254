"""The preconditioner for harmonic unknowns: a pseudo-inverse, and the prior between windows where bands are masked.

    M = G + Σ_terms Z [ Yᵀ ν Y − 1 + Yᵀ W Y F Yᵀ W Y ] Zᵀ,    Z = G L

docs/preconditioner.md derives it.
"""

from collections.abc import Sequence

import numpy as np

from ...operators.base import BlockDiagonal, Operator
from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...system import HarmonicSystem
from .channels import NO_SIGNAL, Channel, find_channels
from .conditioning import conditioned
from .coverage import Coverage, Region, View, finest_grid, mean_depth
from .gaps import choose_gaps
from .grids import grid_for, synthesis, weigh
from .uniform import UniformModel
from .windows import WINDOWED_SIGNAL, Masked, Windows

WEIGHTED_SIGNAL = 0.1  # weaker modes do not feel uneven noise, and G alone serves them
GAP_SIGNAL = 2.0  # a channel that a gap leaves weaker than this needs no correction there
# The variance, in units of the noise, that a hidden pixel gains besides the windowed prior. It grows as the root of
# the signal-to-noise at lmax, where that is above one.
WHITE = 2.0
SINGLE_PRECISION_SIGNAL = 1e13  # past this total signal-to-noise, single precision's rounding leaks into the data


def harmonic_preconditioner(system: HarmonicSystem, coverage: Coverage, *, masks: bool = True) -> Operator:
    """M. Without `masks` it is the pseudo-inverse alone, as if the hidden pixels had typical weight."""
    model = UniformModel(system, coverage)
    kinds = [views for stokes in ("I", "QU") if (views := coverage.of_kind(stokes))]
    builder = _Builder(model, coverage, masks)
    table = model.posterior.copy()
    table[:2] += model.unpinned
    terms = [builder.term(kinds, table)]
    terms += [builder.term([lost], None) for lost in (choose_gaps(model, coverage) if masks else ())]
    coverage.resample.release()
    total: Operator = PerDegree(table, system.space)
    for term in filter(None, terms):
        total = term + total
    return conditioned(total, system.space, model.costly, system.prior.live) if model.revived.any() else total


class _Builder:
    def __init__(self, model: UniformModel, coverage: Coverage, masks: bool) -> None:
        self.model, self.coverage, self.resample, self.masks = model, coverage, coverage.resample, masks

    def term(self, groups: Sequence[frozenset[View]], table: np.ndarray | None) -> Operator | None:
        """The correction for the loss of these groups of views, each where all of its views are hidden.

        Given the `table` of G, the term is also the pseudo-inverse, and takes the part that this replaces out of G.
        """
        model, weighted = self.model, table is not None
        covariance = model.without(frozenset().union(*groups))
        least, end = (WEIGHTED_SIGNAL, WEIGHTED_SIGNAL) if weighted else (GAP_SIGNAL, WINDOWED_SIGNAL)
        channels = [
            channel
            for views in groups
            for channel in find_channels(model, self.coverage.in_order(views), covariance)
            if channel.signal.max() > least
        ]
        if not channels:
            return None
        regions = {id(c): self.coverage.region(frozenset(c.views)) if self.masks else None for c in channels}
        windowed = [c for c in channels if regions[id(c)] is not None and c.signal.max() > WINDOWED_SIGNAL]
        count = len(windowed)
        channels = windowed + [c for c in channels if not any(c is other for other in windowed)]
        finest = [finest_grid(channel.views) for channel in channels]
        ends = [
            min(max(c.reach(end), int(2 * model.lowest_ell)), g.lmax) for c, g in zip(channels, finest, strict=True)
        ]
        grids = [grid_for(grid, lmax) for grid, lmax in zip(finest, ends, strict=True)]
        noise = [self._noise(c, grid, regions[id(c)], weighted) for c, grid in zip(channels, grids, strict=True)]
        loading = np.concatenate(
            [c.loading * (model.ell <= lmax)[:, None, None] for c, lmax in zip(channels, ends, strict=True)], axis=2
        )
        gain = model.posterior @ loading
        if table is not None:
            table -= gain @ gain.mT
        stokes = [channel.stokes for channel in channels]
        parts = []
        if windowed:
            masked = [Masked(c, grid, regions[id(c)]) for c, grid in zip(windowed, grids, strict=False)]
            hidden = np.concatenate([c.loading for c in windowed], axis=2)
            windows = Windows(masked, hidden.mT @ covariance @ hidden, model.lowest_ell, self.resample)
            parts.append(windows.covariance + weigh(grids[:count], stokes[:count], noise[:count]))
        if len(channels) > count:
            parts.append(weigh(grids[count:], stokes[count:], noise[count:]))
        transform = synthesis(grids, ends, stokes, [None if weighted else variance > 0 for variance in noise])
        middle = transform.T @ BlockDiagonal(parts) @ transform
        strength = max((model.multiplicity @ c.signal for c in windowed), default=0)
        dtype = np.float32 if strength < SINGLE_PRECISION_SIGNAL else np.float64
        to_channels = PerDegree(gain.mT, model.system.space, middle.domain, dtype)
        return to_channels.T @ middle @ to_channels

    def _noise(self, channel: Channel, grid: Geometry, region: Region | None, weighted: bool) -> np.ndarray:
        """ν times the pixel area."""
        depth = mean_depth(channel.views, channel.shares(self.model.multiplicity), grid, self.resample)
        noise = weighted / depth
        if region is not None:
            # What a hole adds spills onto the pixels around it, so it must be less where those are deep.
            hidden, coarse = self.resample(region.clearance > 0, region.grid, grid), grid.halved.halved
            weight, seen = (self.resample(x, grid, coarse) + 0.02 for x in (depth * (1 - hidden), 1 - hidden))
            around = self.resample(np.minimum(seen / weight, 3), coarse, grid)
            white = WHITE * max(channel.signal[channel.signal > NO_SIGNAL][-1], 1) ** 0.5
            noise += hidden * (np.float32(weighted + white) * around - noise)
        noise *= grid.pixel_area
        return noise
