"""Which bands see which pixels, and how deeply. Nothing here depends on the priors or on the scale of the noise."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...operators.geometry import Geometry
from ...system import Observation
from .clearance import clearance
from .grids import Resampler, pixel_width

FAINT = 0.15  # a pixel below this share of its band's geometric mean weight counts as hidden
MOST_GAPS = 64


class View:
    """The intensity ("I") or the polarisation ("QU") of one band.

    Attributes:
        rows: Where it lies among the band's Stokes parameters.
        hidden: This rank's pixels that are masked or faint.
        typical: The weight that the preconditioner takes for the whole sky, over the band's mean weight.
    """

    def __init__(self, band: int, observation: Observation, stokes: str) -> None:
        self.band, self.stokes, self.grid = band, stokes, observation.geometry
        self.rows = slice(0, 1) if stokes == "I" else slice(-2, None)
        self._observation, ranks = observation, self.grid.pixels.ranks
        self._mean = float(observation.mean_weight[self.rows].mean()) * self.grid.pixel_area or 1.0
        weights = self._weights()
        seen = weights[weights > 0]
        logarithm = ranks.sum(np.log(seen).sum(dtype=np.float64)) / max(ranks.sum(seen.size), 1)
        floor = np.float32(FAINT * np.exp(logarithm))
        self.hidden, seen = weights < floor, seen[seen >= floor]
        total, inverse = (ranks.sum(values.sum(dtype=np.float64)) for values in (seen, 1 / seen))
        self.typical = float(np.sqrt(total / inverse)) if total else 0.0
        self.hides_any = bool(ranks.max(self.hidden.any()))

    def _weights(self) -> np.ndarray:
        rows = self._observation.noise.weights[self.rows]
        weights = np.empty(rows.shape[1], np.float32)
        return np.divide(rows[0] if len(rows) == 1 else rows.mean(axis=0), self._mean, out=weights, casting="same_kind")

    def depth(self, *, filled: bool) -> np.ndarray:
        """The weight of each pixel over the typical one. If `filled`, it is one in the hidden pixels."""
        weights = self._weights()
        weights /= self.typical
        if filled:
            weights[self.hidden] = 1
        return weights


@dataclass(frozen=True)
class Gap:
    """A part of the sky that the views `lost` miss and the other views of their kind see.

    Attributes:
        area: In steradians.
        width: That of the widest pixel which fits in it, in radians.
    """

    lost: frozenset[View]
    area: float
    width: float


@dataclass(frozen=True)
class Region:
    """The pixels that some views all miss, as their `clearance`, which is zero elsewhere."""

    grid: Geometry
    clearance: np.ndarray


class Coverage:
    """The views of a set of bands. It keeps the regions that it has been asked for."""

    def __init__(self, observations: Sequence[Observation], lowest_ell: float) -> None:
        views = [
            View(band, observation, stokes)
            for band, observation in enumerate(observations)
            for stokes in ("I", "QU")
            if stokes in observation.stokes
        ]
        self.views = [view for view in views if view.typical]
        self._lowest_ell = lowest_ell
        self._regions: dict[frozenset[View], Region | None] = {}
        self.resample = Resampler()

    def in_order(self, views: Iterable[View]) -> list[View]:
        return sorted(views, key=self.views.index)

    def of_kind(self, stokes: str) -> frozenset[View]:
        return frozenset(view for view in self.views if view.stokes == stokes)

    @cached_property
    def gaps(self) -> list[Gap]:
        """The largest parts of the sky that some views miss and others of the same kind see."""
        found = [gap for stokes in ("I", "QU") for gap in _census(self.in_order(self.of_kind(stokes)), self.resample)]
        return sorted(found, key=lambda gap: -gap.area)[:MOST_GAPS]

    def region(self, lost: frozenset[View]) -> Region | None:
        """Where all of `lost` are hidden, if anywhere."""
        if lost not in self._regions:
            self._regions[lost] = self._find_region(self.in_order(lost))
        return self._regions[lost]

    def _find_region(self, views: list[View]) -> Region | None:
        if not all(view.hides_any for view in views):
            return None
        grid, resample = finest_grid(views), self.resample
        finest = [view for view in views if view.grid.pixel_area == grid.pixel_area]
        hidden = finest[0].hidden.copy()
        for view in finest[1:]:
            hidden &= view.hidden
        # A coarser band's pixel that straddles the rim says nothing about where the rim is.
        for coarse in dict.fromkeys(view.grid for view in views if view not in finest):
            seen = ~np.all([view.hidden for view in views if view.grid is coarse], axis=0)
            seen &= resample(hidden, grid, coarse) == 1
            if grid.pixels.ranks.max(seen.any()):
                hidden &= resample(seen, coarse, grid) == 0
        if not grid.pixels.ranks.max(hidden.any()):
            return None
        depth = np.zeros(hidden.size, np.float32)
        for view in finest:
            depth += view.depth(filled=False)
        depth /= len(finest)
        return Region(grid, clearance(grid, hidden, depth, self._lowest_ell))


def finest_grid(views: Iterable[View]) -> Geometry:
    return min((view.grid for view in views), key=pixel_width)


def mean_depth(views: Sequence[View], shares: np.ndarray, grid: Geometry, resample: Resampler) -> np.ndarray:
    """The mean of the views' depths on `grid`, weighted by their `shares`."""
    sums: dict[Geometry, np.ndarray] = {}
    for view, share in zip(views, shares, strict=True):
        if share:
            depth = view.depth(filled=True)
            depth *= share
            sums[view.grid] = np.add(depth, sums.get(view.grid, 0), out=depth)
    return sum((resample(depth, own, grid) for own, depth in sums.items()), np.zeros(1, np.float32))


def _census(views: list[View], resample: Resampler) -> list[Gap]:
    """Count the sets of hidden views on ever coarser grids, in the pixels that no view's rim crosses."""
    if len(views) < 2 or not any(view.hides_any for view in views):
        return []
    grid = finest_grid(views).halved
    ranks = grid.pixels.ranks
    gaps: dict[frozenset[View], Gap] = {}
    hidden = [resample(view.hidden, view.grid, grid) for view in views]
    while True:
        clean, some, every = np.ones(grid.pixels.size, bool), False, True
        for share in hidden:
            clean &= (share == 0) | (share == 1)
            some, every = some | (share == 1), every & (share == 1)
        mixed = np.flatnonzero(clean & some & np.logical_not(every))
        packed = np.ascontiguousarray(np.packbits([share[mixed] == 1 for share in hidden], axis=0).T)
        codes, counts = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_counts=True)
        areas: dict[bytes, float] = {}
        for part in ranks.collect(dict(zip(codes.tolist(), counts.tolist(), strict=True))):
            for code, count in part.items():
                areas[code] = areas.get(code, 0) + count
        for code in sorted(areas):
            flags = np.unpackbits(np.frombuffer(code, np.uint8))
            lost = frozenset(view for view, flag in zip(views, flags, strict=False) if flag)
            area = gaps[lost].area if lost in gaps else areas[code] * grid.pixel_area
            gaps[lost] = Gap(lost, area, pixel_width(grid))
        if not areas or grid.halved is grid:
            return list(gaps.values())
        hidden, grid = [resample(share, grid, grid.halved) for share in hidden], grid.halved
