"""Small skies whose model is right, or wrong in one known way."""

from dataclasses import replace

import healpy as hp
import numpy as np

import linsep as ls
from linsep.simulate import draw_sky

FREQUENCIES = (30.0, 44.0, 70.0, 100.0, 143.0, 217.0)
FAULTS = (
    *("beam", "calibration", "noise level", "overstated noise", "smoothed noise", "1/f in one band"),
    *("1/f in every band", "sources", "Gaussian component", "Galactic component", "lmax"),
)
RMS = 2.0
SYNCHROTRON = ls.sed.PowerLaw(beta=-3.0, pivot=30.0)


def field(rng, cl, nside, fwhm=0.0):
    size = hp.Alm.getsize(len(cl) - 1)
    alm = hp.almxfl(rng.normal(size=size) + 1j * rng.normal(size=size), np.sqrt(cl / 2))
    return hp.alm2map(alm, nside, fwhm=np.radians(fwhm / 60))


def faulty_sky(fault, nside=16, seed=0):
    """Six masked bands of uneven depth with a CMB and dust. Returns the bands as a user would state them."""
    rng = np.random.default_rng(seed)
    x, _, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    ell = np.maximum(np.arange(2 * nside + 1), 2.0)
    every = np.maximum(np.arange(3 * nside), 2.0)
    fwhm = 2.5 * hp.nside2resol(nside, arcmin=True)
    rms = RMS * (1 + 0.3 * x)
    stated = {"data": 0 * z, "variance": rms**2, "mask": abs(z) > 0.2, "fwhm": fwhm, "pixel_window": False}
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(6000 / ell**2)),
        ls.Component("dust", ls.sed.Dust(beta=1.55, temperature=19.6, pivot=353.0), ls.HarmonicPrior(900 / ell**2.7)),
    ]
    bands = [ls.Band(frequency=frequency, name=f"{frequency:g}", **stated) for frequency in FREQUENCIES]
    true = list(bands)
    if fault == "beam":
        true[3] = replace(bands[3], fwhm=1.15 * fwhm)
    if fault == "noise level":
        true[3] = replace(bands[3], variance=2 * rms**2)
    if fault in ("overstated noise", "smoothed noise"):
        true = [replace(band, variance=rms**2 / (4 if fault == "overstated noise" else 1e6)) for band in bands]
    maps = [np.where(stated["mask"], band.data, 0) for band in draw_sky(true, components, seed).bands]
    if fault == "calibration":
        maps[3] *= 1.03
    if fault == "smoothed noise":
        noises = [field(rng, np.ones(3 * nside), nside, fwhm) for _ in maps]
        maps = [values + rms * noise / noise.std() for values, noise in zip(maps, noises, strict=True)]
    for index in {"1/f in one band": [3], "1/f in every band": range(len(maps))}.get(fault, []):
        maps[index] += rms * field(rng, hp.nside2pixarea(nside) * (every / nside) ** -2, nside)
    emission = np.zeros(z.size)
    if fault == "sources":
        emission[rng.choice(z.size, z.size // 300)] = 300 * rng.pareto(2.5, z.size // 300) + 100
        emission = hp.smoothing(emission, np.radians(fwhm / 60), iter=0)
    if fault in ("Gaussian component", "Galactic component"):
        emission = field(rng, 300 / ell**2.7, nside, fwhm)
        emission = emission if fault == "Gaussian component" else (60 + 3 * emission) * np.exp(-6 * abs(z))
    if fault == "lmax":
        components = [
            replace(component, prior=ls.HarmonicPrior(component.prior.cl[:nside])) for component in components
        ]
    seen = [values + SYNCHROTRON.response(nu) * emission for values, nu in zip(maps, FREQUENCIES, strict=True)]
    return [replace(band, data=values) for band, values in zip(bands, seen, strict=True)], components
