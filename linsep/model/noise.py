"""Noise that is not white: a spectrum on top of a band's variance, or an operator of the user's own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..operators.geometry import ARCMIN, Geometry
from .band_checks import WIDEST_BEAM
from .quantities import carries_unit, in_unit

# Smoothed noise has next to no power at the pixel scale, so its N⁻¹ would trust the model there without limit. It is
# given a white floor of this share of its variance. A tenth takes twice the iterations and gains no accuracy.
SMOOTHED_FLOOR = 1 / 3
SMOOTHED_BELOW = 0.01  # a table that falls below this share of its typical level is one of smoothed noise
WHITE_WITHIN = 2.0  # a table whose least value is from 1 to this is taken to level off at 1


class NoiseModel(Protocol):
    """Noise that is not independent between pixels. Maps have the shape, ordering and unit of the band's data.

    Two further members are optional, and a method that needs a missing one refuses: `inverse_root(white)`, which
    turns a map of unit white noise into one with covariance N⁻¹ (for draws), and `log_determinant`, the number
    ln det N over the observed pixels (for the evidence).
    """

    @property
    def weights(self) -> ArrayLike:
        """About the diagonal of N⁻¹, and zero where nothing was observed. Only its zeros affect the answer."""

    def inverse(self, maps: np.ndarray) -> np.ndarray:
        """Return N⁻¹ `maps`. It must be linear, symmetric and positive semidefinite."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NoiseSpectrum:
    """The noise is √variance times an isotropic field with n_l times the power of unit white noise.

    For a spectrum of your own, write a frozen dataclass that derives from this one and defines `shape`. The field is
    split into a white level and the *correlated part* above it.

    Attributes:
        shared: Any name. The correlated parts of all bands that give the same name are correlated with each other.
        correlation: Their correlation coefficient. Two bands that state different ones get the geometric mean.
    """

    shared: str | None = None
    correlation: float = 1.0

    def shape(self, ell: np.ndarray) -> np.ndarray:
        """n_l at the multipoles `ell`, which are positive but need not be whole."""
        raise NotImplementedError(f"the noise spectrum {type(self).__name__} must define `shape`")

    def table(self, grid: Geometry, kind: str, pixel_window: bool) -> np.ndarray:
        """n_l for each degree of `grid` in the field `kind` ("T", "E" or "B"). l = 0 takes the next mode's value."""
        ell = grid.modes(grid.lmax).ell
        return self.shape(np.maximum(ell, ell[min(1, len(ell) - 1)] or 1.0))

    def white_level(self, table: np.ndarray, grid: Geometry) -> float:
        """The level of the white part, for the `table` of n_l. It also holds past the grid's last multipole."""
        measured = grid.modes(grid.lmax).ell >= min(2, grid.lmax)
        least = float(table[measured].min())
        return 1.0 if 1 <= least < WHITE_WITHIN else least

    def floor(self, table: np.ndarray, grid: Geometry) -> float:
        """The white level that solves assume. It is above the true one only for smoothed noise."""
        white = self.white_level(table, grid)
        typical = min(pixel_variance(table, grid), 1.0)
        return white if white >= SMOOTHED_BELOW * typical else SMOOTHED_FLOOR * typical

    def effective_area(self, area: Any, pixel_window: bool) -> Any:
        """The steradians over which a pixel of this `area` averages the noise: variance = depth² / that."""
        return area

    @property
    def last_multipole(self) -> float:
        """As far as it is stated."""
        return np.inf

    def check(self, refuse: Callable[[str], InputError]) -> None:
        """Called by the band, which names itself in `refuse`."""
        if self.shared is not None and not (isinstance(self.shared, str) and self.shared):
            raise refuse(f"`shared` names the group of bands that share their noise; it cannot be {self.shared!r}")
        if not (isinstance(self.correlation, Real) and 0 <= self.correlation <= 1):
            raise refuse(f"the `correlation` of shared noise must be from 0 to 1, not {self.correlation!r}")
        if self.shared is None and self.correlation != 1:
            raise refuse("its noise spectrum has a `correlation`, but no `shared` name says with which bands")


@dataclass(frozen=True)
class Knee(NoiseSpectrum):
    """1/f noise: n_l = 1 + (l/`ell`)^`slope`. The band's `variance` is the white level.

    Attributes:
        ell: The multipole at which the red part equals the white one.
        slope: Negative, such as −2.5.
    """

    ell: float
    slope: float

    def shape(self, ell: np.ndarray) -> np.ndarray:
        return 1 + (ell / self.ell) ** self.slope

    def white_level(self, table: np.ndarray, grid: Geometry) -> float:
        return 1.0

    def tilted(self, level: float, slope: float = 0.0, pivot: float = 1.0) -> "Knee":
        """The knee whose red part is exp(`level`) (l/`pivot`)^`slope` times this one's."""
        tilted = self.slope + slope
        log_ell = (self.slope * np.log(self.ell) + slope * np.log(pivot) - level) / tilted
        return replace(self, ell=float(np.exp(log_ell)), slope=float(tilted))

    def check(self, refuse: Callable[[str], InputError]) -> None:
        super().check(refuse)
        if not (isinstance(self.ell, Real) and 0 < self.ell < 1e6):
            raise refuse(f"the knee of its noise must be a positive multipole, not {self.ell!r}")
        if not (isinstance(self.slope, Real) and -8 <= self.slope < 0):
            raise refuse(f"the slope of 1/f noise is negative, and −8 at the steepest; got {self.slope!r}")


@dataclass(frozen=True)
class Smoothed(NoiseSpectrum):
    """White noise that was smoothed with the sky, and averaged over pixels if the band has a pixel window.

    The band's `variance` is the map's true variance per pixel, and its `depth` that before the smoothing.

    Attributes:
        fwhm: Of the Gaussian that the map was smoothed with, in arcmin.
    """

    fwhm: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "fwhm", in_unit(self.fwhm, "arcmin", "the `fwhm` of smoothed noise"))

    def _width(self, area: Any, pixel_window: bool) -> Any:
        """σ² of the kernel. A square pixel adds a twelfth of its area."""
        return (self.fwhm * ARCMIN) ** 2 / (8 * np.log(2)) + pixel_window * area / 12

    def effective_area(self, area: Any, pixel_window: bool) -> Any:
        return np.maximum(4 * np.pi * self._width(area, pixel_window), area)

    def table(self, grid: Geometry, kind: str, pixel_window: bool) -> np.ndarray:
        fwhm = np.sqrt(8 * np.log(2) * self._width(grid.pixel_area, pixel_window)) / ARCMIN
        peak = self.effective_area(grid.pixel_area, pixel_window) / grid.pixel_area
        return peak * grid.gaussian(fwhm, grid.lmax, 2 * (kind != "T")) ** 2

    def white_level(self, table: np.ndarray, grid: Geometry) -> float:
        """What the grid does not resolve is aliased. This level makes the variance of max(n_l, level) equal to one."""
        peak = max(float(table.max()), 1.0)
        return peak * float(np.exp(1 - peak))

    def floor(self, table: np.ndarray, grid: Geometry) -> float:
        return max(self.white_level(table, grid), SMOOTHED_FLOOR)

    def check(self, refuse: Callable[[str], InputError]) -> None:
        super().check(refuse)
        if not (isinstance(self.fwhm, Real) and 0 <= self.fwhm <= WIDEST_BEAM):
            raise refuse(f"the `fwhm` of smoothed noise must be from 0 to {WIDEST_BEAM:g} arcmin, not {self.fwhm!r}")


@dataclass(frozen=True, eq=False, repr=False)
class NoiseTable(NoiseSpectrum):
    """Any spectrum, as the factor on the power of white noise of the band's `variance`.

    Attributes:
        values: n_l from l = 0, at least as far as the components go; the last value holds from there on.
            Polarised data take one row, the rows (T, P) or the rows (T, E, B).
    """

    values: ArrayLike

    @property
    def _rows(self) -> np.ndarray:
        return np.atleast_2d(np.asarray(self.values, np.float64))

    @property
    def last_multipole(self) -> float:
        return self._rows.shape[1] - 1

    def table(self, grid: Geometry, kind: str, pixel_window: bool) -> np.ndarray:
        rows = self._rows
        row = rows[min("TEB".index(kind), len(rows) - 1)]
        return np.interp(grid.modes(grid.lmax).ell, np.arange(len(row)), row)

    def check(self, refuse: Callable[[str], InputError]) -> None:
        super().check(refuse)
        expected = "Knee(ell, slope), Smoothed(fwhm), or n_l from l = 0 as one row, the rows (T, P) or (T, E, B)"
        if carries_unit(self.values):
            raise refuse("a noise spectrum is a factor on the variance, and has no unit")
        try:
            values = np.asarray(self.values)
        except ValueError:
            raise refuse("the rows of its noise spectrum differ in length") from None
        if values.dtype.kind not in "iuf":
            raise refuse(f"its noise spectrum must be {expected}; got {self.values!r:.80}")
        rows = self._rows
        if rows.ndim != 2 or not 1 <= len(rows) <= 3 or values.ndim == 0:
            raise refuse(f"its noise spectrum has shape {values.shape}, but must be {expected}")
        if rows.shape[1] < 3:
            raise refuse(f"its noise spectrum is too short, with {rows.shape[1]} values; it must be {expected}")
        for bad, fault in ((~np.isfinite(rows), "not finite"), (rows < 0, "negative")):
            if bad.any():
                raise refuse(f"its noise spectrum is {fault} at l = {np.nonzero(bad)[1].min()}")
        if not rows[:, 2:].any(axis=1).all():
            raise refuse("its noise spectrum is zero; white noise has n_l = 1")

    def __repr__(self) -> str:
        return f"NoiseTable(values of shape {np.shape(self.values)})"


def pixel_variance(table: np.ndarray, grid: Geometry) -> float:
    """The variance per pixel of a field with the `table` of n_l on the degrees of `grid`, from l = 0."""
    pixels = grid.pixels.whole_size if grid.is_flat else 4 * np.pi / grid.pixel_area
    return float(grid.modes(grid.lmax).multiplicity[: len(table)] @ table / pixels)


def noise_spectra(given: Any, refuse: Callable[[str], InputError]) -> dict[str, NoiseSpectrum]:
    """A band's `noise_spectrum` as checked objects, under "I" and "QU". White noise has no entry."""
    is_list = isinstance(given, list | tuple)
    if is_list and any(entry is None or isinstance(entry, NoiseSpectrum) for entry in given):
        if len(given) != 2:
            raise refuse(f"several noise spectra must be a pair (intensity, polarisation); got {len(given)}")
        pair = given
    else:
        pair = given, given
    spectra = {
        stokes: entry if isinstance(entry, NoiseSpectrum) else NoiseTable(entry)
        for stokes, entry in zip(("I", "QU"), pair, strict=True)
        if entry is not None
    }
    for spectrum in spectra.values():
        spectrum.check(refuse)
    return spectra
