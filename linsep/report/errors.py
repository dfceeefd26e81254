"""A component's error, from a few posterior draws less the mean: its rms, and a coarse map of it."""

from typing import Any

import numpy as np

from ..solution import Solution
from .preview import in_cells, preview, stokes_maps

_CELLS = 150  # of the map, for each draw: one draw says nothing of single pixels


class ErrorEstimate:
    """The squares of deviations, averaged on the observed pixels of the finest grid. Every method is collective.

    Args:
        fwhm: The beam of the map whose error this is, in arcmin.
    """

    def __init__(self, solution: Solution, name: str, fwhm: float | None) -> None:
        self.name = name
        self.count = 0
        self._unknowns = solution.unknowns
        self._fwhm = fwhm
        self._squares: Any = 0.0
        finest = [seen for seen in solution.system.observations if seen.geometry is solution.system.geometry]
        self._band = max(finest, key=lambda seen: (len(seen.stokes), seen.sky_fraction))

    def add(self, deviation: np.ndarray) -> None:
        """`deviation` is a vector of the unknowns."""
        values = self._unknowns.map_share(deviation, self.name, None, self._fwhm)
        self._squares = self._squares + np.where(values > -1e20, values, np.nan).astype(np.float32) ** 2
        self.count += 1

    def result(self) -> dict[str, tuple[float, np.ndarray]]:
        """On the first rank, by Stokes parameter: the rms, and a preview of the local rms."""
        grid = self._unknowns.geometry
        variances = self._unknowns.join(self._squares / self.count, None, root=0)
        blanks = self._band.as_map(self._band.noise.domain.zeros(), root=0)
        if variances.size == 0:
            return {}
        masks = stokes_maps(blanks, grid)
        found = {}
        for parameter, variance in stokes_maps(variances, grid).items():
            observed = np.where(masks.get(parameter, next(iter(masks.values()))) == 0, variance, np.nan)
            if np.nansum(observed) > 0:
                local = in_cells(preview(observed), _CELLS * self.count)
                found[parameter] = (float(np.nanmean(observed, dtype=float)) ** 0.5, np.sqrt(local))
        return found
