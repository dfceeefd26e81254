"""A band's noise spectrum, split into white noise and a field that only this band sees.

The sub-block of an N⁻¹ is not the inverse of N's sub-block, so no closed form of N⁻¹ survives a mask. Solving for the
correlated part along with the sky is exact under any mask and any depth.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..model.band import Band
from ..model.noise import NoiseSpectrum, pixel_variance
from ..operators.geometry import FIELDS, Geometry
from ..operators.noise import Noise
from .band_noise import effective_area

# A field ends where its power falls below this share of the white level. What follows is added to that level.
FAINTEST_POWER = 0.03
FEWEST_MODES = 5000  # but so many cost next to nothing
# A field that is this much above the white level where the grid stops resolving ends there, since CG would crawl.
STRONGEST_UNRESOLVED = 10.0
EVEN_WITHIN = 1e-6  # depths that differ by less than this share are equal but for rounding


@dataclass(frozen=True, eq=False)
class CorrelatedNoise:
    """The part of a band's noise in I, or in Q and U, that lies above the white level.

    Attributes:
        stokes: "I" or "QU".
        rows: Where these lie among the band's Stokes parameters.
        white: The white level that solves assume, as a factor on the band's stated variance.
        total: The variance per pixel of the whole noise, as a factor on the stated one.
        floor_is_real: Whether the data hold that much white noise. Smoothed noise holds far less.
        power: The table (degree, field) of the field's C_l up to `lmax`, in µK_CMB² at the typical depth.
        stated: The table (degree, field) of the whole n_l as it was stated, up to the grid's last multipole.
        modulation: (Stokes, pixel): the depth over the typical one, and zero where unobserved. None if it needs no
            transform of its own.
        unevenness: The variance of the modulation over the observed pixels, weighted as the data are.
    """

    stokes: str
    rows: slice
    spectrum: NoiseSpectrum
    lmax: int
    white: float
    total: float
    floor_is_real: bool
    power: np.ndarray
    stated: np.ndarray
    modulation: np.ndarray | None
    unevenness: float

    def scaled(self, factor: float) -> "CorrelatedNoise":
        return replace(self, power=self.power * factor)


def split_noise(band: Band, grid: Geometry, stated: Noise) -> tuple[Noise, tuple[CorrelatedNoise, ...]]:
    """The white part of a band's noise and the rest, from the N⁻¹ that its variance alone would give."""
    if not (spectra := band.noise_spectra):
        return stated, ()
    variances = stated.variances()
    levels = np.ones(len(band.stokes))
    parts = []
    for stokes, spectrum in spectra.items():
        first = band.stokes.index(stokes)
        rows = slice(first, first + len(stokes))
        if stated.domain.any(variances[rows]):
            parts.append(_correlated_part(band, grid, stokes, rows, spectrum, variances[rows]))
            levels[rows] = parts[-1].white
    return stated.scaled_by_stokes(levels), tuple(part for part in parts if part.power.any())


def stated_table(band: Band, grid: Geometry, stokes: str, spectrum: NoiseSpectrum) -> np.ndarray:
    """The table (degree, field) of n_l."""
    table = np.column_stack([spectrum.table(grid, kind, band.has_pixel_window) for kind in FIELDS[stokes]])
    if not (np.isfinite(table) & (table >= 0)).all():
        raise band.error(f"its noise spectrum, {spectrum!r}, is negative or not finite")
    return table


def white_level(table: np.ndarray, grid: Geometry, spectrum: NoiseSpectrum) -> float:
    """The true white level for a `table` (degree, field) of n_l. Q and U have one between them."""
    return min(spectrum.white_level(column, grid) for column in table.T)


def excess_over(table: np.ndarray, white: float, stokes: str) -> np.ndarray:
    """What a table (degree, field) of n_l holds above the level `white`."""
    excess = np.maximum(table - white, 0)
    excess[: 0 if stokes == "I" else 2] = 0  # spin-2 fields start at l = 2
    return excess


def _correlated_part(
    band: Band, grid: Geometry, stokes: str, rows: slice, spectrum: NoiseSpectrum, variances: np.ndarray
) -> CorrelatedNoise:
    stated = stated_table(band, grid, stokes, spectrum)
    floor = min(spectrum.floor(column, grid) for column in stated.T)
    level = white_level(stated, grid, spectrum)
    total = level + pixel_variance(excess_over(stated, level, stokes).mean(axis=1), grid)
    excess = excess_over(stated, floor, stokes)
    lmax = _field_lmax(excess.max(axis=1) / floor, grid)
    kept = grid.modes(lmax).degrees
    white = floor + pixel_variance(excess.mean(axis=1), grid) - pixel_variance(excess[:kept].mean(axis=1), grid)

    depths = variances * effective_area(band, spectrum, grid)  # squared, in µK² sr
    seen = depths[depths > 0]
    typical = grid.pixels.count(seen) / grid.pixels.sum(1 / seen)
    is_even = grid.pixels.max(seen) <= grid.pixels.min(seen) * (1 + EVEN_WITHIN)
    # Even noise goes through the sky's own transform, unless a filter follows that.
    modulation = None if is_even and band.filter is None else np.sqrt(depths / typical).astype(variances.dtype)
    unevenness = max(1 - (grid.pixels.sum(seen**-0.5) / grid.pixels.count(seen)) ** 2 * typical, 0.0)
    white_power = typical * grid.pixel_area / spectrum.effective_area(grid.pixel_area, band.has_pixel_window)
    power = excess[:kept] * white_power
    return CorrelatedNoise(
        stokes, rows, spectrum, lmax, white, total, floor <= level, power, stated, modulation, unevenness
    )


def _field_lmax(strength: np.ndarray, grid: Geometry) -> int:
    """Where a field ends whose power per degree is `strength` times the white level."""
    modes = grid.modes(grid.lmax)
    is_cheap = np.cumsum(modes.multiplicity) <= FEWEST_MODES
    matters = (strength > FAINTEST_POWER) | (is_cheap & (strength > 0))
    unresolved = modes.ell > grid.resolved_lmax
    if strength[unresolved].max(initial=0) > STRONGEST_UNRESOLVED:
        matters &= ~unresolved
    return int(np.ceil(modes.ell[matters].max(initial=0)))
