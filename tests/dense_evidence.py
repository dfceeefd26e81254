"""Small skies for the evidence, and their ln Z as a dense Gaussian in the space of the data."""

from dataclasses import replace

import healpy as hp
import numpy as np
import scipy.fft
import scipy.linalg

import linsep as ls
from linsep.simulate import draw_sky

COLUMNS = {"cmb": [1.0, 1.0, 1.0], "dust": [0.1, 0.6, 3.0]}
FREQUENCIES = (70.0, 143.0, 353.0)
PATCH = (12, 14)


def red(lmax, amplitude, slope=-2.0):
    return amplitude * np.maximum(np.arange(lmax + 1.0), 1) ** slope


def blank_bands(shape, rng, masked=True, stokes=(), **options):
    """Three bands with uneven noise, under a mask with a wide strip and scattered holes."""
    if len(shape) == 2:
        y, x = np.indices(shape) / np.array(shape)[:, None, None]
        mask, options = np.abs(y - 0.4 - 0.2 * x) > 0.12, {"pixel_size": 60.0, **options}
    else:
        x, _, z = hp.pix2vec(hp.npix2nside(shape[0]), np.arange(shape[0]))
        mask = np.abs(z - 0.15 * x) > 0.2
    mask = (mask & (rng.random(shape) > 0.03)) | (not masked)
    blank = np.zeros((*stokes, *shape))
    return [
        ls.Band(frequency=frequency, data=blank, variance=rng.uniform(0.4, 2.5, blank.shape), mask=mask, **options)
        for frequency in FREQUENCIES
    ]


def components_with(*priors, **options):
    return [ls.Component(name, COLUMNS[name], prior, **options) for name, prior in zip(COLUMNS, priors, strict=False)]


def small_problem(case, seed=0):
    """Each case is drawn from its priors. `CASES` names them."""
    rng = np.random.default_rng(seed)
    harmonic = components_with(ls.HarmonicPrior(red(9, 3.0)), ls.HarmonicPrior(red(7, 2.0, -2.5), theta=2.0))
    smooth = components_with(ls.LaplacianPrior(0.5), ls.LaplacianPrior(4.0))
    shape, options, components, fitted = (192,), {"fwhm": 600.0}, harmonic, None
    if case == "deep sphere":
        components = components_with(ls.HarmonicPrior(red(9, 3e4)), ls.HarmonicPrior(red(7, 1e3, -2.5)))
    elif case == "offsets":
        options |= {"offsets": True, "templates": {"stripes": np.cos(np.arange(192) / 3)}}
    elif case == "free modes":
        components = [replace(c, lmax=8) for c in smooth]
        fitted = [replace(harmonic[0], prior=ls.HarmonicPrior(np.append([np.inf] * 2, red(9, 3.0)[2:]))), components[1]]
    elif case == "templates":
        first, second = (rng.normal(size=(55, 2)) @ [1, 1j] / 2 for _ in range(2))
        components = [
            replace(harmonic[0], template=ls.Template(alm=first, correlation=0.7), mean=rng.normal(size=192)),
            replace(harmonic[1], template=ls.Template(alm=second, coupling=-4.0)),
        ]
    elif case == "polarised":
        spectra = np.outer([3.0, 1.0, 0.4, 1.2], red(6, 1.0, -1.5))
        components, options = components_with(ls.HarmonicPrior(spectra, (1.0, 2.0, 0.5))), {"stokes": (3,)}
    elif case == "patch":
        shape, options = PATCH, {"fwhm": 90.0}
        components = components_with(ls.HarmonicPrior(red(260, 2.0)), ls.HarmonicPrior(red(150, 0.5)))
    elif case.startswith("pixel"):
        shape, options, components = (192,) if "sphere" in case else PATCH, {"offsets": "offsets" in case}, smooth
        if "flat" in case:
            fitted = [replace(smooth[0], prior=None), smooth[1]]
    bands = draw_sky(blank_bands(shape, rng, **options), components, rng).bands
    return ls.Problem(bands, fitted or components, padding=2 if case == "patch" else None)


CASES = ["sphere", "deep sphere", "offsets", "free modes", "templates", "polarised", "patch"]
CASES += ["pixel patch", "pixel sphere", "pixel patch, flat", "pixel patch, offsets", "pixel sphere, offsets"]


def laplacian_sky(size, signal_to_noise, seed, masked=False):
    """Three components drawn from Laplacian priors with 1/(θ (F⁻¹)_jj) = `signal_to_noise`, in seven bands."""
    rng = np.random.default_rng(seed)
    frequencies = np.array([30.0, 44, 70, 100, 143, 217, 353])
    sigmas = np.array([150, 162, 210, 77, 33, 47, 154]) / 37.5
    seds = {
        "cmb": ls.sed.CMB(),
        "dust": ls.sed.Dust(beta=1.55, temperature=20.0, pivot=353.0),
        "synchrotron": ls.sed.PowerLaw(beta=-3.0, pivot=30.0),
    }
    mixing = np.array([[sed.response(frequency) for sed in seds.values()] for frequency in frequencies])
    theta = 1 / (signal_to_noise * np.diag(np.linalg.inv(mixing.T / sigmas**2 @ mixing)))
    laplacian = 1 - np.outer(*[np.cos(np.pi * np.arange(size) / (2 * size)) ** 4] * 2)
    laplacian[0, 0] = 1
    modes = rng.normal(size=(3, size, size)) / laplacian / np.sqrt(theta)[:, None, None]
    maps = np.tensordot(mixing, scipy.fft.idctn(modes, axes=(1, 2), norm="ortho"), 1)
    y, x = np.indices((size, size)) / size
    mask = np.abs(y - 0.5 - 0.05 * np.sin(9 * x)) > 0.12 if masked else None
    bands = [
        ls.Band(frequency=nu, data=rng.normal(sky, sigma), variance=sigma**2, mask=mask, pixel_size=37.5)
        for nu, sky, sigma in zip(frequencies, maps, sigmas, strict=True)
    ]
    return bands, [ls.Component(name, seds[name], ls.LaplacianPrior(t)) for name, t in zip(seds, theta, strict=True)]


class DenseEvidence:
    """d = A s + T a + n, where a and the free modes have unit flat priors. It never forms K."""

    def __init__(self, problem):
        self.problem, system = problem, problem.system
        seen = np.concatenate([observation.seen.ravel() for observation in system.observations])
        self.band = np.concatenate([np.full(o.seen.sum(), i) for i, o in enumerate(system.observations)])
        self.data = np.concatenate([observation.data() for observation in system.observations])[seen]
        noises = [observation.noise for observation in system.observations]
        self.variance = 1 / np.concatenate([noise.weights.ravel() for noise in noises])[seen]
        maps = [n.templates.dense() if hasattr(n, "templates") else np.zeros((n.shape[0], 0)) for n in noises]
        self.templates = scipy.linalg.block_diag(*maps)[seen]
        self.basis = scipy.linalg.orth(np.column_stack([system.restrict(x) for x in np.eye(system.space.size)]), 1e-9)
        self.response = system.response.dense()[seen] @ self.basis

    def moments(self, components=None, noise=1.0):
        """The mean and covariance of the data, and the columns whose amplitudes are free."""
        system = self.problem.with_components(components or self.problem.components).system
        values, vectors = np.linalg.eigh(self.basis.T @ system.prior.operator.dense() @ self.basis)
        held = values > 1e-11 * values.max()
        covariance = vectors[:, held] / values[held] @ vectors[:, held].T
        mean = np.zeros(len(values)) if system.mean is None else self.basis.T @ system.mean
        if system.coupling is not None:
            mean -= covariance @ self.basis.T @ system.coupling
        variance = self.variance * np.broadcast_to(noise, len(system.observations))[self.band]
        free = np.hstack([self.response @ vectors[:, ~held], self.templates])
        return self.response @ mean, self.response @ covariance @ self.response.T + np.diag(variance), free

    def value(self, components=None, noise=1.0):
        mean, covariance, free = self.moments(components, noise)
        lower = np.linalg.cholesky(covariance)
        white = scipy.linalg.solve_triangular(lower, np.column_stack([free, self.data - mean]), lower=True)
        *pivots, left = np.abs(np.diag(np.linalg.qr(white, mode="r")))
        volume = np.log(np.diag(lower)).sum() + np.log(pivots).sum()
        return -(left**2) / 2 - volume - (len(mean) - len(pivots)) / 2 * np.log(2 * np.pi)

    def gradient(self, step=1e-4):
        """∂ ln Z / ∂ ln θ, in the order of `thetas`."""
        moves = step * np.eye(len(thetas(self.problem.components)))
        return np.array([self.value(self.moved(m)) - self.value(self.moved(-m)) for m in moves]) / (2 * step)

    def moved(self, changes):
        """The components with each θ multiplied by exp(change)."""
        values = iter(thetas(self.problem.components) * np.exp(changes))

        def prior(old):
            return replace(old, theta=tuple(next(values) for _ in old.theta) if np.ndim(old.theta) else next(values))

        return [c if c.prior is None else replace(c, prior=prior(c.prior)) for c in self.problem.components]


def thetas(components):
    return np.hstack([component.prior.theta for component in components if component.prior is not None])


def flat(by_component):
    return np.hstack(list(by_component.values()))
