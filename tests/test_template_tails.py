"""A fitted template's amplitude does not rest on the sky past lmax, which is red and the same in every band."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from numpy.polynomial.legendre import legval
from numpy.testing import assert_allclose

import linsep as ls
from linsep.simulate import draw_sky

NSIDE = 8
DIRECTIONS = np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2)))
ELL = np.arange(46)
CMB = 5000 / (ELL + 1.0) ** 2
FWHM = 2.5 * hp.nside2resol(NSIDE, arcmin=True)
BEAM = hp.gauss_beam(np.radians(FWHM / 60), ELL[-1])
VARIANCE = 0.1
BANDS = 4
COSINES, PAIRS = np.unique((DIRECTIONS.T @ DIRECTIONS).round(12), return_inverse=True)


def covariance(cl):
    return legval(COSINES, (2 * ELL + 1) * cl * BEAM**2 / (4 * np.pi))[PAIRS].reshape(DIRECTIONS.shape[1], -1)


def foreground():
    noise = np.random.default_rng(0).normal(size=DIRECTIONS.shape[1])
    return 3 + covariance((ELL + 1.0) ** -1) @ noise * hp.nside2resol(NSIDE)


def source():
    return covariance(np.ones(ELL.size))[100]


def problem(template, mask, cl=CMB):
    options = {"variance": VARIANCE, "fwhm": FWHM, "pixel_window": False, "mask": mask, "templates": {"t": template}}
    bands = [
        ls.Band(frequency=30.0 + band, name=str(band), data=(2 + band) * template, **options) for band in range(BANDS)
    ]
    return ls.Problem(bands, [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl), lmax=10)])


def real_error(problem):
    """Of the first band's amplitude, which is wᵀd, over all skies of the whole spectrum and all noise."""
    system = problem.system
    noise = system.observations[0].noise
    alone = noise.plain @ (noise.templates @ noise.covariance[0])
    sky = problem.posterior.solve(system.back_project_band(0, alone), 1e-4).x
    weights = np.array([-(o.noise @ m) for o, m in zip(system.observations, system.predict(sky), strict=True)])
    weights[0] += alone
    common = weights.sum(axis=0)
    return np.sqrt(common @ covariance(CMB) @ common + VARIANCE * np.sum(weights**2))


@pytest.mark.parametrize(("template", "cut"), [(foreground, 0.25), (foreground, -1), (source, 0.25)])
def test_a_template_in_every_band_has_an_honest_error(template, cut):
    fitted = problem(template(), np.abs(DIRECTIONS[2]) > cut)
    solution = fitted.solve(1e-3)
    error = real_error(fitted)
    assert solution.amplitudes["0"] == {"t": pytest.approx(2, abs=0.01 * error)}
    assert 0.8 < error / solution.amplitude_errors["0"]["t"] < 1.15


def test_the_tails_follow_the_prior_and_are_no_free_amplitudes():
    limited = problem(foreground(), None, CMB[:11])
    longer = limited.with_components(problem(foreground(), None).components)
    again = longer.with_components(limited.components)
    noises = [each.observations[0].noise for each in (limited, longer, again)]
    assert [len(noise.gram) for noise in noises] == [1, 2, 1]
    assert len({noise.count for noise in noises}) == 1
    assert_allclose(noises[2].gram, noises[0].gram)


@pytest.mark.parametrize(
    ("shape", "where", "lmax", "columns"),
    [((3, 768), {"fwhm": FWHM}, 10, 2), ((16, 16), {"fwhm": 400.0, "pixel_size": 200.0}, 25, 1)],
    ids=["polarised", "patch"],
)
def test_other_maps_recover_an_amplitude_within_its_error(shape, where, lmax, columns):
    template = np.random.default_rng(0).normal(size=shape)
    cl = np.outer([1, 0.3, 0.1, 0], CMB) if shape[0] == 3 else CMB
    bands = [ls.Band(frequency=f, data=np.zeros(shape), variance=VARIANCE, **where) for f in (30.0, 40.0)]
    sky = draw_sky(bands, [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl), lmax=lmax)], seed=0)
    bands = [replace(band, data=band.data + 2 * template, templates={"t": template}) for band in sky.bands]
    solution = ls.Problem(bands, sky.components).solve()
    assert len(solution.system.observations[0].noise.gram) == 1 + columns
    for name, amplitudes in solution.amplitudes.items():
        assert amplitudes == {"t": pytest.approx(2, abs=3 * solution.amplitude_errors[name]["t"])}
