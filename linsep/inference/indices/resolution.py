"""The bands' intensity on one grid with one beam, which a fit pixel by pixel needs.

Bands that already share both are used as they are. Otherwise each is smoothed to the widest beam and sampled on
pixels up to half as wide as that beam.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...operators.geometry import ARCMIN, Geometry
from ...operators.healpix import Healpix
from ...operators.patch import Patch
from ...operators.templates import MarginalisedNoise
from ...system import Observation
from ..pyramid import Pyramid
from .grids import Grid, PatchGrid, SphereGrid, halvings
from .offsets import Nuisance

NEGLIGIBLE = 1e-4  # the common beam ends where it falls below this
MOST_HIDDEN = 0.3  # a pixel is dropped from a band if hidden pixels hold more of its kernel than this
NARROWEST = 2.0  # pixels of the coarsest band: a narrower beam would not die out before that band's last multipole
PIXELS_PER_BEAM = 2


@dataclass(frozen=True)
class CommonBands:
    """Arrays are (pixels, bands).

    Attributes:
        weight: 1/σ, divided by √`overcount`.
        fwhm: The common beam in arcmin, or None if the bands were left as they are.
        overcount: Smoothing correlates the noise of neighbours, so a sum of χ² over pixels would count the same data
            up to this many times. One factor serves all bands: weights out of proportion would bias the indices.
    """

    grid: Grid
    data: np.ndarray
    weight: np.ndarray
    nuisance: Nuisance | None
    fwhm: float | None = None
    overcount: float = 1.0


def grid_of(geometry: Geometry) -> Grid:
    if isinstance(geometry, Patch):
        return PatchGrid(geometry.shape, geometry.pixel_size)
    return SphereGrid.of_size(geometry.shape[0])


class CommonResolution:
    """Chooses the grid and the beam of the fit. `fwhm` asks for a beam at least that wide, in arcmin."""

    def __init__(self, observations: Sequence[Observation], fwhm: float | None) -> None:
        self._observations = observations
        self._geometry = geometry = min((band.geometry for band in observations), key=lambda grid: grid.lmax)
        ends = [np.shape(band.band.beam)[-1] - 1 for band in observations if band.band.beam is not None]
        lmax = min([geometry.lmax, *ends])
        self._ell = ell = geometry.modes(lmax).ell
        self._beams = np.array([band.transfer(lmax)[:, 0] for band in observations])
        self.grid = native = grid_of(geometry)
        same_grid = all(band.geometry.shape == geometry.shape for band in observations)
        widest = np.maximum(self._beams.min(axis=0), 0)
        natural = _half_width(widest, ell)
        alike = same_grid and np.allclose(self._beams, self._beams[0], rtol=0, atol=1e-6)
        self._needed = not alike or (fwhm or 0) > max(natural, native.pixel_size)
        if self._needed:
            for band, beam in zip(observations, self._beams, strict=True):
                if beam[0] <= beam.max() / 2:
                    raise band.band.error(
                        f"its beam is {beam[0]:.3g} at l = 0, and bands can only be brought to a common resolution if "
                        "their beams keep the large scales; if the lowest l were left blank, set them to 1"
                    )
            width = max(natural, fwhm or 0, NARROWEST * native.pixel_size)
            self.grid = native.coarser(max(1, int(width / PIXELS_PER_BEAM / native.pixel_size + 0.1)))
            # Even the widest band is smoothed by a pixel of the fit, or sampling it would alias its white noise.
            extra = max(self.grid.pixel_size, np.sqrt(width**2 - natural**2))
            target = widest * geometry.gaussian(extra, lmax)
            self._lmax = int(np.ceil(ell[target > NEGLIGIBLE * target.max()].max()))
            # The widest band's own filter has not died out by then, and a sharp end would ring around every hole.
            self._target = target * np.sin(np.pi * np.clip(1 - ell / (self._lmax + 1), 0, 0.5)) ** 2
            self._sampling = self.grid.interpolation(native)

    def bands(self) -> CommonBands:
        data, weight = np.empty((2, self.grid.size, len(self._observations)))
        overcount, templates = 1.0, []
        for number, band in enumerate(self._observations):
            noise, vectors = band.noise, [band.data()]
            if isinstance(noise, MarginalisedNoise):
                # This first guess at the offsets only has to be the same whatever offsets the band came with.
                vectors = [noise.remove(vectors[0]), *noise.templates.fixed]
            inverse_variance = band.geometry.to_map(noise.weights[0]).astype(float)
            maps = [band.geometry.to_map(vector[: band.geometry.pixels.size]) for vector in vectors]
            if self._needed:
                maps, inverse_variance, repeats = self._smoothed(number, maps, inverse_variance)
                overcount = max(overcount, repeats)
            data[:, number], weight[:, number] = maps[0].ravel(), np.sqrt(inverse_variance).ravel()
            templates.append([values.ravel() for values in maps[1:]])
        weight /= np.sqrt(overcount)
        fwhm = _half_width(self._target, self._ell) if self._needed else None
        return CommonBands(self.grid, data, weight, self._nuisance(templates), fwhm, overcount)

    def _smoothed(
        self, number: int, maps: list[np.ndarray], inverse_variance: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray, float]:
        """One band's maps and their weight on the grid of the fit, and how often a sum over that grid counts them."""
        source, modes = self._observations[number].geometry, self._geometry.modes(self._lmax)
        target, beam = self._target[: modes.degrees], self._beams[number, : modes.degrees]
        transfer = np.divide(target, beam, out=np.zeros_like(target), where=target > 0)
        own_synthesis, synthesis = source.synthesis(self._lmax), self._geometry.synthesis(self._lmax)

        def sampled(coefficients: np.ndarray, table: np.ndarray) -> np.ndarray:
            return self._sampling @ self._geometry.to_map(synthesis.apply(table[modes.degree] * coefficients)).ravel()

        def extended(values: np.ndarray) -> np.ndarray:
            return source.to_vector(values, "symmetric") if isinstance(source, Patch) else source.to_vector(values)

        def averaged(vector: np.ndarray, table: np.ndarray) -> np.ndarray:
            return sampled(source.pixel_area * own_synthesis.apply_adjoint(vector), table / table[0])

        # Holes are filled before smoothing, so that what leaks from them is the error of the filling and not the sky.
        seen = inverse_variance > 0
        pyramid = Pyramid(source.shape, len(halvings(grid_of(source))), seen)
        coefficients = [source.analyse(extended(pyramid.fill(values)), self._lmax) for values in maps]

        # The noise variance is averaged under the squared kernel, which for a Gaussian is √2 times narrower.
        variance = np.divide(1, inverse_variance, out=np.zeros(seen.shape), where=seen)
        least, gain = variance[seen].min(), np.sum(modes.multiplicity * transfer**2) / source.pixels.whole_size
        variance[~seen] = np.median(variance[seen])
        noise = gain * (least + np.maximum(averaged(extended(variance - least), np.sqrt(transfer)), 0))

        # The filling is wrong by about as much as the smoothing changes the observed pixels nearby.
        hidden = np.abs(averaged(1 - source.to_vector(seen * 1.0), transfer))
        blurred = source.to_map(own_synthesis.apply((transfer / transfer[0])[modes.degree] * coefficients[0]))
        contrast = np.abs(averaged(source.to_vector(seen * (maps[0] - blurred) ** 2), transfer))
        leak = (hidden * transfer[0]) ** 2 * contrast / (1 - np.minimum(hidden, MOST_HIDDEN))

        repeats = transfer[0] ** 2 * self.grid.size / seen.size / gain
        return [sampled(values, transfer) for values in coefficients], (hidden < MOST_HIDDEN) / (noise + leak), repeats

    def _nuisance(self, templates: list[list[np.ndarray]]) -> Nuisance | None:
        """Smoothing leaves a monopole and a dipole what they are, so they are drawn on the grid of the fit."""
        counts = [len(band.template_names) - len(own) for band, own in zip(self._observations, templates, strict=True)]
        levels: list[np.ndarray] = []
        if any(counts):
            grid = self.grid
            geometry = Healpix(grid.nside) if isinstance(grid, SphereGrid) else Patch(grid.shape, grid.pixel_size)
            draw = geometry.zero_levels(dipole=True)
            levels = [draw.apply(unit) for unit in np.eye(draw.domain.size)[: max(counts)]]
        by_band = [levels[:count] + own for count, own in zip(counts, templates, strict=True)]
        maps = [values for own in by_band for values in own]
        bands = np.repeat(np.arange(len(by_band)), [len(own) for own in by_band])
        return Nuisance(maps, bands, levels[: min(counts)]) if maps else None


def _half_width(transfer: np.ndarray, ell: np.ndarray) -> float:
    """The FWHM in arcmin of the Gaussian that falls to a half where `transfer` does, or to as little as it ends at."""
    relative = np.maximum.accumulate(transfer[::-1])[::-1] / transfer.max()
    where = int(np.argmax(relative < 0.5)) if relative.min() < 0.5 else len(ell) - 1
    fall = -np.log(np.clip(relative[where], 0.25, 1))
    return float(4 * np.sqrt(np.log(2) * fall) / max(ell[where], 1) / ARCMIN)
