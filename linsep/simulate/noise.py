"""Draw each band's noise."""

from dataclasses import dataclass, field

import numpy as np

from ..model.noise import NoiseSpectrum
from ..operators.harmonic import PerDegree
from ..operators.noise import chunks
from ..system.arrays import as_real, is_good
from ..system.band_maps import BandMaps
from ..system.band_noise import effective_area, stated_variance
from ..system.correlated_noise import excess_over, stated_table, white_level


@dataclass
class NoiseMaker:
    """It remembers what bands with a `shared` noise spectrum have in common, up to the multipole `lmax`."""

    rng: np.random.Generator
    lmax: int
    _common: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    def add_to(self, data: np.ndarray, maps: BandMaps) -> float:
        """Add noise to a band's `data` in place, with NaN where the variance is unusable. Returns its least rms."""
        band = maps.band
        if band.noise is not None:
            raise band.error("a noise model cannot be simulated; pass noise=False and add its noise yourself")
        rows = data.reshape(len(band.stokes), -1)
        variance = _variance(maps, rows.shape)
        white_rms, correlated = self._split(maps)
        quietest = np.inf
        for pixels in chunks(rows.shape[1]):
            part = variance[..., pixels].astype(np.float64)
            diagonal = np.einsum("iip->ip", part) if part.ndim == 3 else part
            usable = is_good(diagonal) & (diagonal > 0)
            sigma = np.sqrt(np.where(usable, diagonal, np.nan))
            unit = self.rng.standard_normal(sigma.shape)
            if part.ndim == 3:
                unit = _between_stokes(unit, np.nan_to_num(part / sigma / sigma[:, None]))
            if correlated is not None:
                unit = white_rms * unit + correlated[:, pixels]
            rows[:, pixels] += sigma * unit * band.noise_scale**0.5
            quietest = min(quietest, sigma.min(initial=np.inf, where=usable))
        return quietest * band.noise_scale**0.5

    def _split(self, maps: BandMaps) -> tuple[np.ndarray, np.ndarray | None]:
        """For unit variance: the white rms as a column, and the correlated part (Stokes, pixel) in the data's order."""
        band = maps.band
        grid = maps.geometry
        white_rms = np.ones((len(band.stokes), 1))
        if not band.noise_spectra:
            return white_rms, None
        correlated = np.zeros((len(band.stokes), grid.pixels.size))
        for stokes, spectrum in band.noise_spectra.items():
            first = band.stokes.index(stokes)
            rows = slice(first, first + len(stokes))
            table = stated_table(band, grid, stokes, spectrum)
            level = white_level(table, grid, spectrum)
            white_rms[rows] = level**0.5
            rms = np.sqrt(excess_over(table, level, stokes) * grid.pixel_area)
            transform = grid.synthesis(grid.lmax, stokes)
            colour = PerDegree(rms[:, :, None] * np.eye(len(stokes)), grid.fields(self.lmax, stokes), transform.domain)
            pixels = transform.apply(colour.apply(self._white_modes(colour, stokes, spectrum)))
            typical_area = spectrum.effective_area(grid.pixel_area, band.has_pixel_window)
            depth = np.sqrt(effective_area(band, spectrum, grid) / typical_area)
            correlated[rows] = pixels.reshape(len(stokes), -1) * depth
        return white_rms, maps.write(correlated * np.sign(maps.scale)).reshape(len(band.stokes), -1)

    def _white_modes(self, colour: PerDegree, stokes: str, spectrum: NoiseSpectrum) -> np.ndarray:
        own = colour.domain.normal(self.rng)
        if spectrum.shared is None:
            return own
        if (key := (spectrum.shared, stokes)) not in self._common:
            self._common[key] = colour.domain.normal(self.rng)
        return spectrum.correlation**0.5 * self._common[key] + (1 - spectrum.correlation) ** 0.5 * own


def offset_maps(maps: BandMaps, rng: np.random.Generator | None) -> np.ndarray:
    """The band's `offset_mean` as its data would hold it, with a draw from `offset_rms` if there is an `rng`."""
    band = maps.band
    rows = np.zeros((len(band.stokes), maps.geometry.pixels.size))
    rows[0] = band.offset_mean
    if band.offset_rms is not None and rng is not None and "I" in band.stokes:
        levels = maps.geometry.zero_levels(dipole=band.offsets != "monopole")
        rms = np.repeat(np.broadcast_to(band.offset_rms, 2), [1, levels.domain.size - 1])
        rows[0] += levels.apply(rms * rng.standard_normal(len(rms)))
    return maps.write(rows)


def _variance(maps: BandMaps, shape: tuple[int, ...]) -> np.ndarray:
    """As (Stokes, pixel) of this `shape`, or as blocks (n, n, pixel), in the data's own unit and order."""
    band = maps.band
    count = shape[0]
    if band.depth is not None:
        rows = np.broadcast_to(stated_variance(band, maps), (count, maps.geometry.pixels.size))
        return maps.write(rows).reshape(shape)
    variance = as_real(band.variance, "variance", band.error)
    map_shape = maps.geometry.shape
    leading = variance.shape[: -len(map_shape)] if variance.shape[-len(map_shape) :] == map_shape else variance.shape
    if leading not in [(), (count,), (count, count)]:
        raise band.error(f"the variance has shape {variance.shape}, which does not fit data of shape {band.shape}")
    return np.broadcast_to(variance.reshape(*leading, -1), (count,) * (len(leading) == 2) + shape)


def _between_stokes(white: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """L ξ, with L the Cholesky factor of each pixel's block. Under a mask a block may be anything, and gives NaN."""
    lower = np.zeros_like(correlation)
    with np.errstate(all="ignore"):
        for j in range(len(white)):
            lower[j, j] = np.sqrt(1 - (lower[j, :j] ** 2).sum(axis=0))
            for i in range(j + 1, len(white)):
                lower[i, j] = (correlation[i, j] - (lower[i, :j] * lower[j, :j]).sum(axis=0)) / lower[j, j]
        return np.einsum("ijp,jp->ip", lower, white)
