"""The verdict passes right models, and names the cause of a wrong one."""

from dataclasses import replace

import numpy as np
import pytest
from faulty_skies import SYNCHROTRON, faulty_sky, field

import linsep as ls
from linsep.model.noise import Knee, Smoothed
from linsep.system.residuals import band_fits


def verdict_on(bands, components):
    return ls.Problem(bands, components).solve().verdict


@pytest.mark.parametrize(
    ("fault", "level", "cause", "words"),
    [
        (None, "good", None, "is expected"),
        ("beam", "bad", "beam", "of 100 is a copy of the sky's small scales, so its beam is wider"),
        ("calibration", "bad", "calibration", "100 is brighter"),
        ("noise level", "bad", "noise level", "excess of 100"),
        ("overstated noise", "caution", "noise level", "too low"),
        ("smoothed noise", "bad", "correlated noise", "smoothed"),
        ("1/f in one band", "bad", "correlated noise", "excess of 100"),
        ("1/f in every band", "bad", "correlated noise", "1/f"),
        ("sources", "bad", "sources", "excess of 30"),
        ("Gaussian component", "bad", "missing component", "share one pattern"),
        ("Galactic component", "bad", "missing component", "part of the sky"),
        ("lmax", "bad", "lmax", "above l = 15"),
    ],
)
def test_the_cause_is_named(fault, level, cause, words):
    verdict = verdict_on(*faulty_sky(fault))
    assert (verdict.level, verdict.cause) == (level, cause)
    assert words in verdict.detail


@pytest.mark.parametrize("fault", ["smoothed noise", "1/f in every band"])
def test_correlated_noise_that_is_stated_fits(fault):
    bands, components = faulty_sky(fault)
    spectrum = Smoothed(bands[0].fwhm) if fault == "smoothed noise" else Knee(16, -2)
    solution = ls.Problem([replace(band, noise_spectrum=spectrum) for band in bands], components).solve()
    assert solution.verdict.level == "good"
    expected = band_fits(solution.system, solution.x)[0].chi_squared
    assert solution.verdict.bands["30"].chi_squared == pytest.approx(expected)


def test_stated_correlated_noise_does_not_hide_a_missing_component():
    bands, components = faulty_sky("smoothed noise")
    extra = field(np.random.default_rng(5), 300 / np.maximum(np.arange(8.0), 2) ** 2.7, 16)
    stated = [replace(band, noise_spectrum=Smoothed(band.fwhm)) for band in bands]
    stated = [replace(band, data=band.data + SYNCHROTRON.response(band.frequency) * extra) for band in stated]
    verdict = verdict_on(stated, components)
    assert (verdict.level, verdict.cause) == ("bad", "missing component")


def test_a_sky_that_goes_on_past_the_grid_fits():
    cl = 6000 / np.maximum(np.arange(129.0), 2) ** 2
    data = field(np.random.default_rng(1), cl, 16, fwhm=330.0)
    band = ls.Band(frequency=100.0, data=data, variance=0.01, fwhm=330.0, pixel_window=False)
    verdict = verdict_on([band], [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl))])
    assert verdict.bands["100 GHz"].ratio > 1.3
    assert verdict.level == "good"


def test_the_expected_chi_squared_is_that_of_the_dense_posterior():
    bands, components = faulty_sky(None, nside=8)
    solution = ls.Problem([replace(band, offsets=True) for band in bands[2:]], components).solve()
    system = solution.system
    response, weight = system.response.dense(), system.noise_inverse.dense()
    leverage = np.einsum("ij,ji->i", weight @ response, np.linalg.pinv(system.matrix.dense()) @ response.T)
    fits = solution.verdict.bands
    for (name, fit), own in zip(fits.items(), np.split(leverage, 4), strict=True):
        assert fit.chi_squared == pytest.approx(solution.chi_squared[name].value)
        assert abs(fit.expected - (fit.count - own.sum())) < 3 * np.sqrt(2 * fit.expected / 4)


def test_a_model_that_matches_any_data_is_not_said_to_fit():
    data = np.random.default_rng(0).normal(size=(2, 12, 12))
    bands = [ls.Band(frequency=nu, data=d, variance=1.0, pixel_size=5.0) for nu, d in zip((90, 150), data, strict=True)]
    components = [ls.Component("cmb", ls.sed.CMB()), ls.Component("other", np.array([1.0, 3.0]))]
    assert verdict_on(bands, components).headline == "χ² cannot test this model."


def test_without_gaussian_draws_chi_squared_is_held_against_the_number_of_data():
    bands, (cmb, dust) = faulty_sky("noise level", nside=8)
    verdict = verdict_on(bands, [cmb, replace(dust, prior=ls.EntropyPrior(dust.prior.cl))])
    assert [name for name, fit in verdict.bands.items() if fit.level == "bad"] == ["100"]
