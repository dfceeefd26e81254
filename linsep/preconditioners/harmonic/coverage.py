"""Which bands see which pixels, and how deeply. Nothing here depends on the priors or on the scale of the noise."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...operators.geometry import Geometry
from ...operators.local_blocks import collect
from ...system import Observation
from . import tuning
from .grids import Resampler, pixel_width
from .region import Region


class Exposure:
    """The intensity ("I") or the polarisation ("QU") of one band.

    Attributes:
        rows: Where it lies among the band's Stokes parameters.
        hidden: This rank's pixels that are masked or faint.
        typical: The weight that the preconditioner takes for the whole sky, over the band's mean weight.
    """

    def __init__(self, band: int, observation: Observation, stokes: str) -> None:
        self.band = band
        self.stokes = stokes
        self.grid = observation.geometry
        self.rows = slice(0, 1) if stokes == "I" else slice(-2, None)
        self._observation = observation
        pixels = self.grid.pixels
        self._mean = float(observation.mean_weight[self.rows].mean()) * self.grid.pixel_area or 1.0
        weights = self._weights()
        seen = weights[weights > 0]
        logarithm = pixels.sum(np.log(seen)) / max(pixels.count(seen), 1)
        floor = np.float32(tuning.FAINT * np.exp(logarithm))
        self.hidden = weights < floor
        seen = seen[seen >= floor]
        total = pixels.sum(seen)
        self.typical = float(np.sqrt(total / pixels.sum(1 / seen))) if total else 0.0
        self.hides_any = pixels.any(self.hidden)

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
    """A part of the sky that the exposures `lost` miss and the other exposures of their kind see.

    Attributes:
        area: In steradians.
        width: That of the widest pixel which fits in it, in radians.
    """

    lost: frozenset[Exposure]
    area: float
    width: float


class Coverage:
    """The exposures of a set of bands. It keeps the regions that it has been asked for.

    Attributes:
        grids: That of each band.
        modulations: What modulation.py has made of the bands' depths.
    """

    def __init__(self, observations: Sequence[Observation], lowest_ell: float) -> None:
        exposures = [
            Exposure(band, observation, stokes)
            for band, observation in enumerate(observations)
            for stokes in ("I", "QU")
            if stokes in observation.stokes
        ]
        self.exposures = [exposure for exposure in exposures if exposure.typical]
        self.lowest_ell = lowest_ell
        self.grids = [observation.geometry for observation in observations]
        self.modulations: dict[Hashable, np.ndarray] = {}
        self._regions: dict[frozenset[Exposure], Region | None] = {}
        self.resample = Resampler()

    def in_order(self, exposures: Iterable[Exposure]) -> list[Exposure]:
        return sorted(exposures, key=self.exposures.index)

    def of_kind(self, stokes: str) -> frozenset[Exposure]:
        return frozenset(exposure for exposure in self.exposures if exposure.stokes == stokes)

    @cached_property
    def gaps(self) -> list[Gap]:
        """The largest parts of the sky that some exposures miss and others of the same kind see."""
        found = [gap for stokes in ("I", "QU") for gap in _census(self.in_order(self.of_kind(stokes)), self.resample)]
        return sorted(found, key=lambda gap: -gap.area)[: tuning.MOST_GAPS]

    def region(self, lost: frozenset[Exposure]) -> Region | None:
        """Where all of `lost` are hidden, if anywhere."""
        if lost not in self._regions:
            self._regions[lost] = self._find_region(self.in_order(lost))
        return self._regions[lost]

    def _find_region(self, exposures: list[Exposure]) -> Region | None:
        if not all(exposure.hides_any for exposure in exposures):
            return None
        grid = finest_grid(exposures)
        resample = self.resample
        finest = [exposure for exposure in exposures if exposure.grid.pixel_area == grid.pixel_area]
        hidden = finest[0].hidden.copy()
        for exposure in finest[1:]:
            hidden &= exposure.hidden
        # A coarser band's pixel that straddles the rim says nothing about where the rim is.
        for coarse in dict.fromkeys(exposure.grid for exposure in exposures if exposure not in finest):
            seen = ~np.all([exposure.hidden for exposure in exposures if exposure.grid is coarse], axis=0)
            seen &= resample(hidden, grid, coarse) == 1
            if grid.pixels.any(seen):
                hidden &= resample(seen, coarse, grid) == 0
        if not grid.pixels.any(hidden):
            return None
        depth = np.zeros(hidden.size, np.float32)
        for exposure in finest:
            depth += exposure.depth(filled=False)
        depth /= len(finest)
        return Region(grid, hidden, depth, self.lowest_ell, resample)


def finest_grid(exposures: Iterable[Exposure]) -> Geometry:
    return min((exposure.grid for exposure in exposures), key=pixel_width)


def mean_depth(exposures: Sequence[Exposure], shares: np.ndarray, grid: Geometry, resample: Resampler) -> np.ndarray:
    """The mean of the exposures' depths on `grid`, weighted by their `shares`."""
    sums: dict[Geometry, np.ndarray] = {}
    for exposure, share in zip(exposures, shares, strict=True):
        if share:
            depth = exposure.depth(filled=True)
            depth *= share
            sums[exposure.grid] = np.add(depth, sums.get(exposure.grid, 0), out=depth)
    return sum((resample(depth, own, grid) for own, depth in sums.items()), np.zeros(1, np.float32))


def _census(exposures: list[Exposure], resample: Resampler) -> list[Gap]:
    """Count the sets of hidden exposures on ever coarser grids, in the pixels that no exposure's rim crosses."""
    if len(exposures) < 2 or not any(exposure.hides_any for exposure in exposures):
        return []
    grid = finest_grid(exposures).halved
    gaps: dict[frozenset[Exposure], Gap] = {}
    hidden = [resample(exposure.hidden, exposure.grid, grid) for exposure in exposures]
    while True:
        is_mixed = np.ones(grid.pixels.size, bool)
        missing = np.zeros(grid.pixels.size, np.int32)
        for share in hidden:
            is_mixed &= (share == 0) | (share == 1)
            missing += share == 1
        mixed = np.flatnonzero(is_mixed & (missing > 0) & (missing < len(hidden)))
        packed = np.ascontiguousarray(np.packbits([share[mixed] == 1 for share in hidden], axis=0).T)
        found = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_counts=True)
        areas: Counter[bytes] = Counter()
        for code, count in zip(*(collect(grid.pixels, own).tolist() for own in found), strict=True):
            areas[code] += count
        for code in sorted(areas):
            flags = np.unpackbits(np.frombuffer(code, np.uint8))
            lost = frozenset(exposure for exposure, flag in zip(exposures, flags, strict=False) if flag)
            area = gaps[lost].area if lost in gaps else areas[code] * grid.pixel_area
            gaps[lost] = Gap(lost, area, pixel_width(grid))
        if not areas or grid.halved is grid:
            return list(gaps.values())
        hidden = [resample(share, grid, grid.halved) for share in hidden]
        grid = grid.halved
