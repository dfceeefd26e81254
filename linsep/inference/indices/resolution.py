"""The bands on one grid with one beam, which a fit pixel by pixel needs.

Bands that already share both are used as they are. Otherwise each is smoothed to the widest beam and sampled on
pixels up to half as wide as that beam.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...operators.geometry import ARCMIN, Geometry
from ...operators.templates import MarginalisedNoise
from ...system import Observation
from ..pyramid import Pyramid
from .grids import Grid, grid_of, halvings
from .offsets import Nuisance

NEGLIGIBLE = 1e-4  # the common beam ends where it falls below this
MOST_HIDDEN = 0.3  # a pixel is dropped from a band if hidden pixels hold more of its kernel than this
NARROWEST = 2.0  # pixels of the coarsest band: a narrower beam would not die out before that band's last multipole
PIXELS_PER_BEAM = 2


@dataclass(frozen=True)
class CommonBands:
    """Arrays are (Stokes, pixels, bands).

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


class CommonResolution:
    """Chooses the grid and the beam of the fit. `fwhm` asks for a beam at least that wide, in arcmin."""

    def __init__(self, observations: Sequence[Observation], fwhm: float | None, stokes: str = "I") -> None:
        for band in observations:
            if band.geometry.is_rotated:
                raise band.band.error("index fits need maps in one coordinate system; rotate this one first")
            grid_of(band.geometry)
        self._observations = observations
        self._stokes = stokes
        self._geometry = geometry = min((band.geometry for band in observations), key=lambda grid: grid.lmax)
        self.grid = native = grid_of(geometry)
        ends = [np.shape(band.band.beam)[-1] - 1 for band in observations if band.band.beam is not None]
        lmax = min([geometry.lmax, *ends])
        self._ell = ell = geometry.modes(lmax).ell
        self._beams = [_beams_by_stokes(band, lmax, stokes) for band in observations]
        same_grid = all(band.geometry.shape == geometry.shape for band in observations)
        every_beam = [beam for beams in self._beams for beam in beams.values()]
        widest = np.maximum(np.min(every_beam, axis=0), 0)
        natural = _half_width(widest, ell)
        by_stokes = ([beams[name] for beams in self._beams if name in beams] for name in stokes)
        alike = same_grid and all(np.allclose(beams, beams[0], rtol=0, atol=1e-6) for beams in by_stokes)
        self._needed = not alike or (fwhm or 0) > max(natural, native.pixel_size)
        if self._needed:
            for band, beams in zip(observations, self._beams, strict=True):
                _check_large_scales(band, beams.values())
            width = max(natural, fwhm or 0, NARROWEST * native.pixel_size)
            self.grid = native.coarser(max(1, int(width / PIXELS_PER_BEAM / native.pixel_size + 0.1)))
            # Even the widest band is smoothed by a pixel of the fit, or sampling it would alias its white noise.
            extra = max(self.grid.pixel_size, np.sqrt(width**2 - natural**2))
            target = widest * geometry.gaussian(extra, lmax)
            self._lmax = int(np.ceil(ell[target > NEGLIGIBLE * target.max()].max()))
            # The widest band's own filter has not died out by then, and a sharp end would ring around every hole.
            self._target = target * np.sin(np.pi * np.clip(1 - ell / (self._lmax + 1), 0, 0.5)) ** 2
            self._sampling = self.grid.interpolation(native)

    def bands(self, vectors: Mapping[str, np.ndarray] | None = None) -> CommonBands:
        """The bands' own data, or other `vectors` by band name."""
        data, weight = np.zeros((2, len(self._stokes), self.grid.size, len(self._observations)))
        overcount = 1.0
        templates = []
        for number, band in enumerate(self._observations):
            maps, weights = _whole_maps(band, band.data() if vectors is None else vectors[band.name])
            on_grid = np.zeros((len(maps), len(self._stokes), self.grid.size))
            for group in ("I", "QU"):
                if group not in self._stokes or group not in band.stokes:
                    continue
                source, goal = (slice(s.index(group), s.index(group) + len(group)) for s in (band.stokes, self._stokes))
                values, inverse_variance = maps[:, source], weights[source]
                if not inverse_variance.any():
                    continue
                if self._needed:
                    values, inverse_variance, repeats = self._smoothed(number, group, values, inverse_variance)
                    overcount = max(overcount, repeats)
                on_grid[:, goal] = values.reshape(len(maps), len(group), -1)
                weight[goal, :, number] = np.sqrt(inverse_variance).reshape(len(group), -1)
            data[:, :, number] = on_grid[0]
            templates.append(list(on_grid[1:].copy()))
        weight /= np.sqrt(overcount)
        fwhm = _half_width(self._target, self._ell) if self._needed else None
        return CommonBands(self.grid, data, weight, self._nuisance(templates), fwhm, overcount)

    def _smoothed(
        self, number: int, stokes: str, maps: np.ndarray, inverse_variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """One band's I, or its Q and U, and their weight on the grid of the fit; and how often that grid counts them.

        `maps` is (data and templates, Stokes, *shape), and `inverse_variance` is (Stokes, *shape).
        """
        source = self._observations[number].geometry
        modes = self._geometry.modes(self._lmax)
        target = self._target[: modes.degrees]
        beams = np.array([self._beams[number][name][: modes.degrees] for name in stokes])
        transfers = np.divide(target, beams, out=np.zeros_like(beams), where=target > 0)
        transfer = transfers.mean(axis=0)

        def filtered(coefficients: np.ndarray, tables: np.ndarray, geometry: Geometry, stokes: str) -> np.ndarray:
            vector = geometry.synthesis(self._lmax, stokes).apply(tables[:, modes.degree].ravel() * coefficients)
            return np.array([geometry.to_map(row) for row in vector.reshape(len(stokes), -1)])

        def sampled(coefficients: np.ndarray, tables: np.ndarray, stokes: str) -> np.ndarray:
            return np.array(
                [self._sampling @ row.ravel() for row in filtered(coefficients, tables, self._geometry, stokes)]
            )

        def averaged(vector: np.ndarray, table: np.ndarray) -> np.ndarray:
            coefficients = source.pixel_area * source.synthesis(self._lmax).apply_adjoint(vector)
            return sampled(coefficients, table[None] / table[0], "I")[0]

        # Holes are filled before smoothing, so that what leaks from them is the error of the filling and not the sky.
        seen = np.all(inverse_variance > 0, axis=0)
        pyramid = Pyramid(source.shape, len(halvings(grid_of(source))), seen)
        filled = (np.concatenate([source.extend(pyramid.fill(row)) for row in rows]) for rows in maps)
        coefficients = [source.analyse(vector, self._lmax, stokes) for vector in filled]

        # The noise variance is averaged under the squared kernel, which for a Gaussian is √2 times narrower.
        gain = np.sum(modes.multiplicity * transfer**2) / source.pixels.whole_size
        noise = []
        for weights in inverse_variance:
            variance = np.divide(1, weights, out=np.zeros(seen.shape), where=seen)
            least = variance[seen].min()
            variance[~seen] = np.median(variance[seen])
            noise.append(gain * (least + np.maximum(averaged(source.extend(variance - least), transfer**0.5), 0)))

        # The filling is wrong by about as much as the smoothing changes the observed pixels nearby.
        hidden = np.abs(averaged(1 - source.to_vector(seen * 1.0), transfer))
        blurred = filtered(coefficients[0], transfers / transfer[0], source, stokes)
        contrast = np.abs(averaged(source.to_vector(seen * np.mean((maps[0] - blurred) ** 2, axis=0)), transfer))
        leak = (hidden * transfer[0]) ** 2 * contrast / (1 - np.minimum(hidden, MOST_HIDDEN))

        repeats = transfer[0] ** 2 * self.grid.size / seen.size / gain
        smoothed = np.array([sampled(values, transfers, stokes) for values in coefficients])
        return smoothed, (hidden < MOST_HIDDEN) / (np.array(noise) + leak), repeats

    def _nuisance(self, templates: list[list[np.ndarray]]) -> Nuisance | None:
        """Smoothing leaves a monopole and a dipole what they are, so they are drawn on the grid of the fit."""
        counts = np.array([len(o.template_names) - len(t) for o, t in zip(self._observations, templates, strict=True)])
        counts *= "I" in self._stokes
        levels: list[np.ndarray] = []
        if counts.any():
            draw = self.grid.geometry.zero_levels(dipole=True)
            levels = [draw.apply(unit)[None] for unit in np.eye(draw.domain.size)[: counts.max()]]
        by_band = [levels[:count] + own for count, own in zip(counts, templates, strict=True)]
        sizes = np.array([len(own) for own in by_band])
        maps = [values for own in by_band for values in own]
        has_intensity = np.array(["I" in band.stokes for band in self._observations])
        shared = np.arange(counts[has_intensity].min() if counts.any() else 0)
        shared_levels = np.where(has_intensity, shared[:, None] + np.cumsum(sizes) - sizes, -1)
        return Nuisance(maps, np.repeat(np.arange(len(sizes)), sizes), shared_levels) if maps else None


def _beams_by_stokes(band: Observation, lmax: int, stokes: str) -> dict[str, np.ndarray]:
    """The beam of T under "I", of E under "Q" and of B under "U". Those of E and B are continued below l = 2."""
    beams = dict(zip(band.stokes, band.transfer(lmax).T.copy(), strict=True))
    for name in set(beams) - {"I"}:
        beams[name][:2] = beams[name][2]
    return {name: beam for name, beam in beams.items() if name in stokes}


def _check_large_scales(band: Observation, beams: Iterable[np.ndarray]) -> None:
    for beam in beams:
        if beam[0] <= beam.max() / 2:
            raise band.band.error(
                f"its beam is {beam[0]:.3g} at l = 0, and bands can only be brought to a common resolution if "
                "their beams keep the large scales; if the lowest l were left blank, set them to 1"
            )


def _whole_maps(band: Observation, data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`data` and then the band's templates, as (map, Stokes, *shape), and its weights, as (Stokes, *shape)."""
    noise = band.noise
    vectors = [data]
    if isinstance(noise, MarginalisedNoise):
        # This first guess at the offsets only has to be the same whatever offsets the band came with.
        vectors = [noise.remove(vectors[0]), *noise.templates.fixed[: len(band.band.templates)]]
    weights = band.own_noise.weights
    if band.correlated:
        weights = np.divide(1, band.total_variance(), out=np.zeros(weights.shape), where=weights > 0)
    rows = np.array([*vectors, weights.ravel()]).reshape(len(vectors) + 1, len(band.stokes), -1)
    maps = np.array([[band.geometry.to_map(row) for row in stack] for stack in rows])
    return maps[:-1], maps[-1]


def _half_width(transfer: np.ndarray, ell: np.ndarray) -> float:
    """The FWHM in arcmin of the Gaussian that falls to a half where `transfer` does, or to as little as it ends at."""
    relative = np.maximum.accumulate(transfer[::-1])[::-1] / transfer.max()
    where = int(np.argmax(relative < 0.5)) if relative.min() < 0.5 else len(ell) - 1
    fall = -np.log(np.clip(relative[where], 0.25, 1))
    return float(4 * np.sqrt(np.log(2) * fall) / max(ell[where], 1) / ARCMIN)
