"""Pixel values as maps, alm and spectra."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ..harmonic.unknowns import output_grid
from ..unknowns import Unknowns

LEAST_COVERAGE = 0.5  # a smoothed or regridded map has a value where this much of its kernel is on determined pixels


@dataclass(frozen=True, eq=False)
class PixelUnknowns(Unknowns):
    """`determined` flags the (field, pixel) that the data and the priors give a value."""

    kind: ClassVar[str] = "pixels"

    determined: np.ndarray

    @property
    def undetermined(self) -> int:
        return int(np.count_nonzero(self.geometry.to_map(self.determined.sum(axis=0)) < len(self.fields)))

    def _determined(self, x: np.ndarray, component: str) -> tuple[np.ndarray, np.ndarray]:
        """The component's pixels, with zero where they are undetermined, and the flags of the others."""
        (index,) = self.indices(component)
        known = self.determined[index]
        return np.where(known, x[self.space.slices[index]], 0.0), known

    def _coefficients(self, x: np.ndarray, component: str) -> np.ndarray:
        return self.geometry.analyse(self._determined(x, component)[0], self.geometry.lmax)

    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        """Undetermined pixels count as zero."""
        return self.geometry.to_alm(self._coefficients(x, component), self.geometry.lmax)

    def spectrum(self, x: np.ndarray, component: str) -> np.ndarray:
        return self.geometry.modes(self.geometry.lmax).spectrum(self._coefficients(x, component))

    def map(
        self, x: np.ndarray, component: str, nside: int | Geometry | None = None, fwhm: float | None = None
    ) -> np.ndarray:
        own = self.geometry
        grid = output_grid(own, nside, fwhm)
        values, known = self._determined(x, component)
        if grid is not own or fwhm:
            synthesis = grid.synthesis(own.lmax)
            resample = synthesis @ PerDegree(own.gaussian(fwhm or 0.0, own.lmax), synthesis.domain)
            values = resample.apply(own.analyse(values, own.lmax))
            if known.all():
                return grid.to_map(values)
            # An average over the determined pixels alone, so that the zeros in the others do not leak in.
            coverage = resample.apply(own.analyse(known.astype(np.float64), own.lmax))
            known = (coverage >= LEAST_COVERAGE) & (known if grid is own else True)
            values /= np.maximum(coverage, LEAST_COVERAGE)
        return grid.to_map(np.where(known, values, grid.blank))
