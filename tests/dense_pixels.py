"""Eq. 17 as dense matrices built from SciPy and healpy alone, and small skies to try it on."""

from dataclasses import replace
from functools import cache

import healpy as hp
import numpy as np
import scipy.linalg
import scipy.ndimage
from dense import degrees, ragged_mask, synthesis

import linsep as ls

PATCH, SPHERE = (11, 17), (192,)
COLUMNS = {"cmb": [1, 1, 1, 1, 1], "dust": [0.05, 0.1, 0.3, 1.2, 9], "synchrotron": [4, 1.1, 0.2, 0.05, 0.01]}
FREQUENCIES = (30.0, 44.0, 100.0, 217.0, 353.0)


@cache
def dense_filter(shape):
    if len(shape) == 2:
        taps = np.array([1, 4, 6, 4, 1]) / 16
        return np.kron(*(scipy.ndimage.convolve1d(np.eye(n), taps, axis=0, mode="reflect") for n in shape))
    nside, area = hp.npix2nside(shape[0]), 4 * np.pi / shape[0]
    basis, ell = synthesis(nside, 3 * nside - 1), degrees(3 * nside - 1)
    return area * basis * np.exp(-ell * (ell + 1) * area / 2) @ basis.T


def dense_laplacian(shape):
    return np.diag(dense_filter(shape).sum(axis=1)) - dense_filter(shape)


def zero_levels(shape):
    """The monopole and the dipoles, or gradients, as columns."""
    if len(shape) == 2:
        slopes = [(axis - axis.mean()).ravel() for axis in np.indices(shape)[::-1]]
    else:
        slopes = hp.pix2vec(hp.npix2nside(shape[0]), np.arange(shape[0]))
    return np.column_stack([np.ones(np.prod(shape)), *slopes])


def pixel_sky(shape, thetas=(0.5, 2.0, 1.0), seed=0, masked=True, **band_options):
    """Five bands with uneven noise. The masks share a large hole, and each has small ones of its own."""
    rng = np.random.default_rng(seed)
    components = [
        ls.Component(name, sed=column, prior=None if theta is None else ls.LaplacianPrior(theta))
        for (name, column), theta in zip(COLUMNS.items(), thetas, strict=False)
    ]
    truth = [scipy.ndimage.gaussian_filter(rng.normal(2, 10, shape), 1.0) for _ in components]
    if len(shape) == 2:
        y, x = np.indices(shape) / np.array(shape)[:, None, None]
        common = np.abs(y - 0.4 - 0.2 * x) > 0.17
    else:
        common = ragged_mask(hp.npix2nside(shape[0]), rng)
    bands = []
    for index, frequency in enumerate(FREQUENCIES):
        variance = rng.uniform(0.3, 3, shape)
        data = sum(c.sed[index] * s for c, s in zip(components, truth, strict=True))
        bands.append(
            ls.Band(
                frequency=frequency,
                data=data + np.sqrt(variance) * rng.normal(size=shape),
                variance=variance,
                mask=(common & (rng.random(shape) > 0.2)) | (not masked),
                pixel_size=10.0 if len(shape) == 2 else None,
                **band_options,
            )
        )
    return bands, components


def with_varying_dust(components, shape, seed=0):
    beta = 1.55 + 0.1 * np.random.default_rng(seed).normal(size=shape)
    sed = ls.sed.Dust(beta=beta, temperature=20.0, pivot=353.0)
    return [replace(c, sed=sed) if c.name == "dust" else c for c in components]


class DensePixels:
    """K and b, with each band's offsets and templates projected out of its weights."""

    def __init__(self, bands, components, inverse_noise=None):
        shape = bands[0].shape
        self.names, size = [c.name for c in components], np.prod(shape)

        def response(component, index):
            sed = component.sed
            value = sed.response(bands[index].frequency) if isinstance(sed, ls.sed.SED) else sed[index]
            return np.diag(np.broadcast_to(value, shape).ravel())

        laplacian = dense_laplacian(shape)
        self.precision = np.kron(np.diag([getattr(c.prior, "theta", 0) for c in components]), laplacian @ laplacian)
        mean = np.concatenate([np.zeros(size) if c.mean is None else np.ravel(c.mean) for c in components])
        self.matrix, self.rhs = self.precision.copy(), self.precision @ mean
        for index, band in enumerate(bands):
            weight = np.diag((band.mask / band.variance).ravel()) if band.noise is None else inverse_noise
            levels = zero_levels(shape)[:, : {False: 0, "monopole": 1, True: 4}[band.offsets]]
            fixed = np.column_stack([levels, *map(np.ravel, band.templates.values())])
            weight = weight - weight @ fixed @ np.linalg.solve(fixed.T @ weight @ fixed, fixed.T @ weight)
            mixing = np.hstack([response(component, index) for component in components])
            self.matrix += mixing.T @ weight @ mixing
            self.rhs += mixing.T @ weight @ np.ravel(band.data)

    def covariance(self, fixed=None):
        """The posterior covariance, among the maps that are orthogonal to the columns `fixed`."""
        basis = np.eye(len(self.rhs)) if fixed is None else scipy.linalg.null_space(fixed.T)
        return basis @ np.linalg.pinv(basis.T @ self.matrix @ basis, rtol=1e-13, hermitian=True) @ basis.T

    def error(self, solution, fixed=None):
        """‖x − x*‖_K."""
        miss = solution.x - self.covariance(fixed) @ self.rhs
        return np.sqrt(abs(miss @ self.matrix @ miss))
