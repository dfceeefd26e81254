"""Harmonic coefficients as maps, alm and spectra."""

import numpy as np

from ...errors import InputError
from ...operators.geometry import FIELDS, Geometry
from ...operators.harmonic import PerDegree
from ..band_vectors import whole_maps
from ..grids import requested_grid
from ..unknowns import Unknowns


class HarmonicUnknowns(Unknowns):
    kind = "harmonic"

    def _stack(self, x: np.ndarray, component: str) -> tuple[list[np.ndarray], int]:
        """The rows T, or T, E and B, with zeros for the T of a component that is only polarised."""
        indices = self.indices(component)
        parts = {self.fields[i].kind: x[self.space.slices[i]] for i in indices}
        lmax = self.fields[indices[0]].lmax
        return [parts.get(kind, self.geometry.modes(lmax).zeros()) for kind in ("TEB" if "E" in parts else "T")], lmax

    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        alm = [self.geometry.to_alm(row, lmax) for row in rows]
        return alm[0] if len(alm) == 1 else np.array(alm)

    def map(
        self, x: np.ndarray, component: str, nside: int | Geometry | None = None, fwhm: float | None = None
    ) -> np.ndarray:
        return self.join(self.map_share(x, component, nside, fwhm), nside)

    def map_share(
        self,
        x: np.ndarray,
        component: str,
        nside: int | Geometry | None,
        fwhm: float | None,
        pixel_window: bool = False,
    ) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        stokes = "IQU" if len(rows) == 3 else "I"
        grid = output_grid(self.geometry, nside, fwhm)
        transform = (grid.windowed_synthesis if pixel_window else grid.synthesis)(lmax, stokes)
        if fwhm or pixel_window:
            spins = [2 * (kind != "T") for kind in FIELDS[stokes]]
            beams = np.column_stack([grid.gaussian(fwhm or 0, lmax, spin) for spin in spins])
            if pixel_window:
                beams *= np.column_stack([grid.pixel_window(lmax, spin) for spin in spins])
            transform = transform @ PerDegree(beams[:, :, None] * np.eye(len(rows)), transform.domain)
        return transform.apply(np.concatenate(rows)).reshape(len(rows), grid.pixels.size)

    def join(self, share: np.ndarray, nside: int | Geometry | None, root: int | None = None) -> np.ndarray:
        return whole_maps(output_grid(self.geometry, nside, None), share, root)

    def spectrum(self, x: np.ndarray, component: str) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        modes = self.geometry.modes(lmax)
        if len(rows) == 1:
            return modes.spectrum(rows[0])
        return np.array([*(modes.spectrum(row) for row in rows), modes.spectrum(rows[0], rows[1])])


def output_grid(geometry: Geometry, nside: int | Geometry | None, fwhm: float | None) -> Geometry:
    """The grid on which a map was asked for: by its nside, or as `requested_grid` gave it."""
    if fwhm is not None and not 0 <= fwhm < np.inf:
        raise InputError(f"`fwhm` must be zero or a positive number of arcmin, not {fwhm}")
    return nside if isinstance(nside, Geometry) else requested_grid(geometry, nside)
