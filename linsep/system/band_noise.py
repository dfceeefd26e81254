"""A band's variance, depth or noise model as the operator N⁻¹."""

from collections.abc import Callable

import numpy as np

from ..model.band import Band
from ..model.noise import NoiseModel, NoiseSpectrum
from ..operators import kernels
from ..operators.geometry import ARCMIN, Geometry
from ..operators.noise import Noise, OperatorNoise, PixelNoise, StokesNoise, chunks, cofactors, stokes_pairs
from .arrays import as_real, is_good
from .band_maps import BandMaps


def band_noise(band: Band, maps: BandMaps, usable: np.ndarray) -> Noise:
    """N⁻¹ in µK_CMB, as if it had no `noise_spectrum` and no `noise_scale`.

    There is no weight outside `usable` (Stokes, pixel), or where the variance is NaN, ∞ or UNSEEN.
    """
    if band.noise is not None:
        return _user_noise(maps, band.noise, usable)
    variance = stated_variance(band, maps)
    # Weights keep the precision in which the variance came, which halves their memory for archive maps.
    dtype = np.float32 if variance.dtype.kind == "f" and variance.dtype.itemsize == 4 else np.float64
    if variance.ndim == 3:
        return _block_noise(maps, np.broadcast_to(variance, (len(usable), *usable.shape)), usable, dtype)
    _refuse_below_zero(maps, kernels.entrywise(_is_below_zero, bool, usable, variance))
    weights = kernels.entrywise(_weight, dtype, usable, variance, maps.scale**-2)
    return PixelNoise(maps.geometry.maps(band.stokes), weights)


def _is_below_zero(usable: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return usable & is_good(variance) & (variance <= 0)


def _weight(usable: np.ndarray, variance: np.ndarray, unit: np.ndarray) -> np.ndarray:
    return unit / np.where(usable & is_good(variance), variance, np.inf)


def stated_variance(band: Band, maps: BandMaps) -> np.ndarray:
    """In the band's own unit squared. It broadcasts to (Stokes, pixel), or for full blocks to (n, n, pixel)."""
    count = len(band.stokes)
    if band.depth is None:
        variance = _per_pixel(maps, band.variance, "variance", (count,), (count, count))
        return variance[0] if variance.ndim == 3 and count == 1 else variance
    depth = np.atleast_2d(_per_pixel(maps, band.depth, "depth", (count,)))
    depth = np.broadcast_to(depth, (count, depth.shape[1]))
    spectra = band.noise_spectra
    rows = []
    for stokes, row, scale in zip(band.stokes, depth, maps.scale[:, 0], strict=True):
        area = effective_area(band, spectra.get("I" if stokes == "I" else "QU"), maps.geometry)
        rms = np.where(is_good(row), row, np.nan) * ARCMIN / abs(scale)
        rows.append(rms * np.abs(rms) / area)  # a negative depth stays negative, to be refused
    return np.array(rows)


def effective_area(band: Band, spectrum: NoiseSpectrum | None, grid: Geometry) -> np.ndarray | float:
    """Depth squared over variance, in steradians: a number, or one for each pixel."""
    return grid.areas if spectrum is None else spectrum.effective_area(grid.areas, band.has_pixel_window)


def _per_pixel(maps: BandMaps, values: object, what: str, *leading: tuple[int, ...]) -> np.ndarray:
    """Maps with one of the `leading` shapes, or numbers of such a shape with one pixel standing for all."""
    array = maps.as_real(values, what)
    if array.shape in [(), *leading] and array.shape != maps.geometry.shape:
        return array.astype(np.float64)[..., None]
    return maps.read(values, what, *leading)


def _refuse_below_zero(maps: BandMaps, flags: np.ndarray) -> None:
    if count := maps.count(np.logical_or.reduce(flags)):
        what = "variance" if maps.band.depth is None else "depth"
        raise maps.band.error(f"the {what} is zero or negative in {count} observed pixels; mask them or correct it")


def _block_noise(maps: BandMaps, variance: np.ndarray, usable: np.ndarray, dtype: type) -> Noise:
    count, pixels = usable.shape
    pairs = stokes_pairs(count)
    diagonal = np.einsum("iip->ip", variance)
    seen = usable & is_good(diagonal)
    for i, j in pairs[count:]:
        seen[[i, j]] &= (is_good(variance[i, j]) & is_good(variance[j, i])) | ~(seen[i] & seen[j])
    _refuse_below_zero(maps, seen & (diagonal <= 0))
    inverse: np.ndarray = np.zeros((len(pairs), pixels), dtype)
    lopsided = np.zeros(pixels, bool)
    indefinite = np.zeros(pixels, bool)
    identity = np.eye(count)[:, :, None]
    for part in chunks(pixels):
        # Dropping a row and a column of the covariance marginalises over a Stokes parameter that was not observed.
        both = seen[:, None, part] & seen[None, :, part]
        blocks = np.where(both, variance[..., part], identity) * (maps.scale * maps.scale.T)[:, :, None]
        sigma = np.sqrt(np.einsum("iip->ip", blocks))
        correlation = blocks / sigma / sigma[:, None]
        lopsided[part] = (np.abs(correlation - correlation.transpose(1, 0, 2)) > 1e-5).any(axis=(0, 1))
        minors, determinant = cofactors(correlation)
        indefinite[part] = (determinant <= 1e-12) | (np.abs(correlation - identity) >= 1).any(axis=(0, 1))
        for row, (i, j) in zip(inverse, pairs, strict=True):
            row[part] = both[i, j] * minors[i, j] / (np.maximum(determinant, 1e-12) * sigma[i] * sigma[j])
    for flags, fault in ((lopsided, "symmetric"), (indefinite, "positive definite")):
        if number := maps.count(flags):
            raise maps.band.error(f"the {count}×{count} noise block is not {fault} in {number} observed pixels")
    return StokesNoise(maps.geometry.maps(maps.band.stokes), inverse)


def _user_noise(maps: BandMaps, model: NoiseModel, usable: np.ndarray) -> Noise:
    band = maps.band
    if not (callable(getattr(model, "inverse", None)) and hasattr(model, "weights")):
        raise band.error("a noise model needs the method `inverse(maps)` and the attribute `weights`")
    given = as_real(model.weights, "noise model's weights", band.error)
    given = maps.read(given, "noise model's weights", (len(usable),)) if given.ndim else given
    if count := maps.count(usable & is_good(given) & (given < 0)):
        raise band.error(f"the noise model's weights are negative in {count} observed pixels")
    seen = usable & is_good(given) & (given > 0)
    to_model = seen / maps.scale

    def through(method: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        result = maps.read_rows(method(maps.write(rows)), "noise model's result")
        return (np.where(seen, result, 0.0) * to_model).reshape(-1)

    def inverse(x: np.ndarray) -> np.ndarray:
        return through(model.inverse, x.reshape(seen.shape) * to_model)

    def colour(white: np.ndarray) -> np.ndarray:
        return through(model.inverse_root, white.reshape(seen.shape))  # type: ignore[attr-defined]

    def log_determinant() -> float:
        change_of_unit = maps.count(seen) * np.log(maps.scale[0, 0] ** 2)
        return float(model.log_determinant + change_of_unit)  # type: ignore[attr-defined]

    weights = np.where(seen, given, 0.0) * to_model**2
    return OperatorNoise(maps.geometry.maps(band.stokes), weights, inverse, colour, log_determinant)
