"""A band's variance or noise model as the operator N⁻¹."""

import numpy as np

from ..model.band import NoiseModel
from ..operators.base import FromFunctions, Linear, Operator
from ..operators.noise import Noise, OperatorNoise, PixelNoise, StokesNoise, stokes_pairs
from .arrays import as_real, is_good
from .band_maps import BandMaps

_CHUNK = 1 << 18  # pixels whose blocks are inverted at once


def band_noise(maps: BandMaps, usable: np.ndarray) -> Noise:
    """N⁻¹ in µK_CMB, with no weight outside `usable` (Stokes, pixel) or where the variance is NaN, ∞ or UNSEEN."""
    band, count = maps.band, len(maps.band.stokes)
    if band.noise is not None:
        return _user_noise(maps, band.noise, usable)
    variance = maps.as_real(band.variance, "variance")
    if variance.shape in [(), (count,), (count, count)] and variance.shape != maps.geometry.shape:
        variance = variance.astype(np.float64)[..., None]
    else:
        variance = maps.read(band.variance, "variance", (count,), (count, count))
    # Weights keep the precision in which the variance came, which halves their memory for archive maps.
    dtype = np.float32 if variance.dtype.kind == "f" and variance.dtype.itemsize == 4 else np.float64
    if variance.ndim == 3 and count > 1:
        return _block_noise(maps, np.broadcast_to(variance, (count, *usable.shape)), usable, dtype)
    variance = variance.reshape(-1, variance.shape[-1]) if variance.ndim == 3 else variance
    seen = usable & is_good(variance)
    _refuse_variance_below_zero(maps, seen & (variance <= 0))
    weights = np.zeros(usable.shape, dtype)
    np.divide(maps.scale**-2, variance, out=weights, where=seen, casting="same_kind")
    return PixelNoise(maps.geometry.maps(band.stokes), weights)


def _refuse_variance_below_zero(maps: BandMaps, flags: np.ndarray) -> None:
    if count := maps.count(np.logical_or.reduce(flags)):
        raise maps.band.error(f"the variance is zero or negative in {count} observed pixels; mask them or correct it")


def _block_noise(maps: BandMaps, variance: np.ndarray, usable: np.ndarray, dtype: type) -> Noise:
    count, pairs = len(usable), stokes_pairs(len(usable))
    diagonal = np.einsum("iip->ip", variance)
    seen = usable & is_good(diagonal)
    for i, j in pairs[count:]:
        seen[[i, j]] &= (is_good(variance[i, j]) & is_good(variance[j, i])) | ~(seen[i] & seen[j])
    _refuse_variance_below_zero(maps, seen & (diagonal <= 0))
    inverse: np.ndarray = np.zeros((len(pairs), usable.shape[1]), dtype)
    lopsided, indefinite = np.zeros((2, usable.shape[1]), bool)
    identity = np.eye(count)[:, :, None]
    for start in range(0, usable.shape[1], _CHUNK):
        part = slice(start, start + _CHUNK)
        # Dropping a row and a column of the covariance marginalises over a Stokes parameter that was not observed.
        both = seen[:, None, part] & seen[None, :, part]
        blocks = np.where(both, variance[..., part], identity) * (maps.scale * maps.scale.T)[:, :, None]
        sigma = np.sqrt(np.einsum("iip->ip", blocks))
        correlation = blocks / sigma / sigma[:, None]
        lopsided[part] = (np.abs(correlation - correlation.transpose(1, 0, 2)) > 1e-5).any(axis=(0, 1))
        cofactors, determinant = _cofactors(correlation)
        indefinite[part] = (determinant <= 1e-12) | (np.abs(correlation - identity) >= 1).any(axis=(0, 1))
        for row, (i, j) in zip(inverse, pairs, strict=True):
            row[part] = both[i, j] * cofactors[i, j] / (np.maximum(determinant, 1e-12) * sigma[i] * sigma[j])
    for flags, fault in ((lopsided, "symmetric"), (indefinite, "positive definite")):
        if number := maps.count(flags):
            raise maps.band.error(f"the {count}×{count} noise block is not {fault} in {number} observed pixels")
    return StokesNoise(maps.geometry.maps(maps.band.stokes), inverse)


def _cofactors(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cofactors and determinants of blocks (n, n, pixel). LAPACK on one small block at a time is ten times slower."""
    if len(blocks) == 2:
        cofactors = np.array([[blocks[1, 1], -blocks[1, 0]], [-blocks[0, 1], blocks[0, 0]]])
    else:
        cofactors = np.array([np.cross(blocks[i - 2], blocks[i - 1], axis=0) for i in range(3)])
    return cofactors, (blocks[0] * cofactors[0]).sum(axis=0)


def _user_noise(maps: BandMaps, model: NoiseModel, usable: np.ndarray) -> Noise:
    band, space = maps.band, maps.geometry.maps(maps.band.stokes)
    if not (callable(getattr(model, "inverse", None)) and hasattr(model, "weights")):
        raise band.error("a noise model needs the method `inverse(maps)` and the attribute `weights`")
    given = as_real(model.weights, "noise model's weights", band.error)
    given = maps.read(given, "noise model's weights", (len(usable),)) if given.ndim else given
    if count := maps.count(usable & is_good(given) & (given < 0)):
        raise band.error(f"the noise model's weights are negative in {count} observed pixels")
    seen = usable & is_good(given) & (given > 0)
    to_model = seen / maps.scale

    def through(method: Linear, rows: np.ndarray) -> np.ndarray:
        result = maps.read_rows(method(maps.write(rows)), "noise model's result")
        return (np.where(seen, result, 0.0) * to_model).reshape(-1)

    def root() -> Operator:
        def no_adjoint(_: np.ndarray) -> np.ndarray:
            raise NotImplementedError("a noise model gives only the transpose of the root of N⁻¹")

        draw = model.inverse_root  # type: ignore[attr-defined]
        return FromFunctions(space, space, no_adjoint, lambda white: through(draw, white.reshape(seen.shape)))

    def log_determinant() -> float:
        change_of_unit = maps.count(seen) * np.log(maps.scale[0, 0] ** 2)
        return float(model.log_determinant + change_of_unit)  # type: ignore[attr-defined]

    return OperatorNoise(
        space,
        np.where(seen, given, 0.0) * to_model**2,
        FromFunctions(space, space, lambda x: through(model.inverse, x.reshape(seen.shape) * to_model)),
        root if hasattr(model, "inverse_root") else None,
        log_determinant if hasattr(model, "log_determinant") else None,
    )
