"""Small seeded problems, and their dense matrices built from healpy and SciPy alone."""

from functools import cache

import healpy as hp
import numpy as np
import scipy.fft
import scipy.linalg

import linsep as ls


def degrees(lmax):
    """The l of each real coordinate: m = 0 first, then (Re, Im) pairs in healpy's order."""
    ell = hp.Alm.getlm(lmax)[0]
    return np.concatenate([ell[: lmax + 1], ell[lmax + 1 :].repeat(2)])


def to_alm(x, lmax):
    return np.concatenate([x[: lmax + 1], (x[lmax + 1 :: 2] + 1j * x[lmax + 2 :: 2]) / np.sqrt(2)])


def to_real(alm):
    lmax = hp.Alm.getlmax(len(alm))
    return np.concatenate([alm[: lmax + 1].real, np.sqrt(2) * np.ascontiguousarray(alm[lmax + 1 :]).view(float)])


@cache
def synthesis(nside, lmax, kind="T"):
    """healpy's alm2map as a matrix: (npix, modes) for T, and (2 npix, modes) from E or B to Q and U."""
    columns = []
    for unit in np.eye((lmax + 1) ** 2):
        alm = to_alm(unit, lmax)
        if kind == "T":
            columns.append(hp.alm2map(alm, nside, lmax=lmax))
        else:
            columns.append(hp.alm2map([alm * (kind == k) for k in "TEB"], nside, lmax=lmax)[1:].ravel())
    return np.array(columns).T


def dct_basis(shape, pixel_size):
    """The patch's modes as columns, scaled so that their coefficients have variance C_l, and the l of each."""
    side = np.radians(pixel_size / 60)
    basis = np.kron(*(scipy.fft.idct(np.eye(n), norm="ortho", axis=0) for n in shape)) / side
    return basis, np.hypot.outer(*(np.pi * np.arange(n) / n for n in shape)).ravel() / side


def ragged_mask(nside, rng, width=0.25):
    x, _, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    return (np.abs(z - 0.15 * x) > width) & (rng.random(z.size) > 0.03)


def red_spectrum(lmax, amplitude=100.0, slope=-2.5):
    return amplitude * np.maximum(np.arange(lmax + 1.0), 1) ** slope


def sphere_sky(seed=0, masked=True, noise=1.0):
    """Bands and components with uneven noise, unequal nside, beams and lmax, and data drawn from the model."""
    rng = np.random.default_rng(seed)
    components = [
        ls.Component("cmb", sed=[1.0, 1.0, 1.0], prior=ls.HarmonicPrior(red_spectrum(14)), lmax=14),
        ls.Component("dust", sed=[0.1, 0.6, 3.0], prior=ls.HarmonicPrior(red_spectrum(10, 300.0, -3.0)), lmax=10),
    ]
    truth = [rng.normal(size=(c.lmax + 1) ** 2) * np.sqrt(c.prior.cl[degrees(c.lmax)]) for c in components]
    bands = []
    for index, (frequency, nside, fwhm) in enumerate([(70.0, 4, 900.0), (143.0, 8, 500.0), (353.0, 8, 300.0)]):
        beam = hp.gauss_beam(np.radians(fwhm / 60), 14)
        sky = sum(
            c.sed[index] * synthesis(nside, c.lmax) @ (beam[degrees(c.lmax)] * x)
            for c, x in zip(components, truth, strict=True)
        )
        variance = noise * rng.uniform(0.3, 3, sky.size)
        data = sky + np.sqrt(variance) * rng.normal(size=sky.size)
        mask = ragged_mask(nside, rng) if masked else np.ones(sky.size, bool)
        bands.append(
            ls.Band(frequency=frequency, data=data, variance=variance, mask=mask, beam=beam, pixel_window=False)
        )
    return bands, components


class Dense:
    """Eq. 5 for intensity bands on the sphere, whose beams are b_l and whose SEDs are columns."""

    def __init__(self, bands, components):
        self.names = [c.name for c in components]
        self.response = np.block(
            [
                [c.sed[index] * synthesis(hp.get_nside(b.data), c.lmax) * b.beam[degrees(c.lmax)] for c in components]
                for index, b in enumerate(bands)
            ]
        )
        self.weights = np.concatenate([b.mask / b.variance for b in bands])
        self.data = np.concatenate([b.data for b in bands])
        with np.errstate(divide="ignore"):
            self.precision = np.concatenate([c.prior.theta / c.prior.cl[degrees(c.lmax)] for c in components])
        self.live = np.isfinite(self.precision)
        self.response[:, ~self.live] = 0
        self.matrix = self.response.T @ (self.weights[:, None] * self.response)
        self.matrix += np.diag(np.where(self.live, self.precision, 1))
        self.rhs = self.response.T @ (self.weights * self.data)

    def vector(self, solution):
        return np.concatenate([to_real(solution.alm[name]) for name in self.names])

    def error(self, solution, rhs=None):
        return distance(self.matrix, self.rhs if rhs is None else rhs, self.vector(solution))


def distance(matrix, rhs, x):
    """‖x − x*‖_K."""
    miss = x - scipy.linalg.solve(matrix, rhs, assume_a="pos")
    return np.sqrt(miss @ matrix @ miss)
