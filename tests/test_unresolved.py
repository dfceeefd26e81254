"""Power past lmax counts as noise, and the default lmax follows from the signal-to-noise and the grid."""

import pickle
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from dense import Dense, ragged_mask, red_spectrum, sphere_sky
from numpy.testing import assert_allclose

import linsep as ls
from linsep.simulate import draw_sky

NSIDE = 16
PIXELS = 12 * NSIDE**2
FWHM = 1.5 * hp.nside2resol(NSIDE, arcmin=True)
LONG = red_spectrum(200, 5000.0, -2.0)


def band(variance=0.1, **options):
    options = {"fwhm": FWHM, "pixel_window": False, "data": np.zeros(PIXELS)} | options
    return ls.Band(frequency=100.0, variance=variance, **options)


def sky(cl, **options):
    return ls.Component("sky", [1.0], ls.HarmonicPrior(cl), **options)


def tail(cl, lmax, beam):
    ell = np.arange(len(cl))
    return ((2 * ell + 1) * cl * beam**2)[lmax + 1 :].sum() / (4 * np.pi)


def test_the_solve_is_that_of_the_dense_system_with_the_tail_in_its_variance():
    bands, (cmb, dust) = sphere_sky()
    longer = replace(dust, prior=ls.HarmonicPrior(red_spectrum(14, 600.0, -3.0), theta=2.0))
    noisier = [
        replace(b, variance=b.variance + f**2 * tail(red_spectrum(14, 300.0, -3.0), 10, b.beam))
        for b, f in zip(bands, dust.sed, strict=True)
    ]
    assert Dense(noisier, [cmb, dust]).error(ls.Problem(bands, [cmb, longer]).solve(1e-3)) < 1e-3


def test_polarised_blocks_gain_the_tail_on_their_diagonal():
    blocks = np.array([[1, 0.2, 0], [0.2, 2, 0.5], [0, 0.5, 3]])
    mask = np.ones((3, PIXELS), bool)
    mask[0, :100] = mask[1, 50:150] = False
    polarised = band(blocks, data=np.zeros((3, PIXELS)), mask=mask)
    (observation,) = ls.Problem([polarised], [sky(np.outer([1, 0.3, 0.1, 0], LONG), lmax=20)]).observations
    beams = hp.gauss_beam(np.radians(FWHM / 60), 200, pol=True).T
    expected = [tail(LONG, 20, beams[0]), *[0.2 * tail(LONG, 20, beams[1])] * 2]
    assert_allclose(observation.unresolved, expected)
    noisier = replace(polarised, variance=blocks + np.diag(expected))
    (reference,) = ls.Problem([noisier], [sky(LONG[:21])]).observations
    x = np.random.default_rng(0).normal(size=3 * PIXELS)
    assert_allclose(observation.noise @ x, reference.noise @ x, atol=1e-12)


def test_a_beam_that_ends_at_lmax_goes_on_as_a_gaussian():
    table = band(fwhm=None, beam=hp.gauss_beam(np.radians(FWHM / 60), 30))
    found, expected = (ls.Problem([b], [sky(LONG, lmax=30)]).observations[0].unresolved for b in (table, band()))
    assert_allclose(found, expected)


@pytest.mark.parametrize("cl", [LONG[:48], LONG[:30], LONG * (np.arange(201) < 48)], ids=["grid", "short", "zeros"])
def test_a_spectrum_that_ends_on_the_grid_keeps_its_lmax_and_adds_nothing(cl):
    problem = ls.Problem([band(1e5)], [sky(cl)])
    assert problem.lmax == {"sky": min(len(cl) - 1, 47)}
    assert problem.observations[0].noise is problem.observations[0].own_noise


def test_the_default_lmax_follows_the_grid_or_the_signal_to_noise():
    deep = ls.Problem([band()], [sky(LONG)])
    assert deep.lmax == {"sky": 38}
    assert ls.Problem([band(10.0)], [sky(LONG)]).lmax == {"sky": 40}
    assert "resolve" in deep.system.lmax_reasons["sky"]

    shallow = ls.Problem([band(1e4)], [sky(LONG)])
    signal = LONG * hp.gauss_beam(np.radians(FWHM / 60), 200) ** 2 / (1e4 * 4 * np.pi / PIXELS)
    assert shallow.lmax == {"sky": np.flatnonzero(signal > 0.01).max()}
    assert "signal-to-noise" in pickle.loads(pickle.dumps(shallow)).system.lmax_reasons["sky"]
    assert shallow.with_priors({"sky": ls.HarmonicPrior(10 * LONG)}).lmax == shallow.lmax

    known = sky(1e-9 * LONG, mean=np.ones(PIXELS))
    assert ls.Problem([band(1e4, data=np.ones(PIXELS))], [known]).lmax == {"sky": 40}


def test_the_tail_follows_a_new_prior_and_not_the_noise_scale():
    problem = ls.Problem([band(offsets=True)], [sky(LONG)])
    before = problem.observations[0].unresolved
    assert_allclose(problem.with_priors({"sky": ls.HarmonicPrior(LONG, 4.0)}).observations[0].unresolved, before / 4)
    (scaled,) = problem.with_components(problem.components, {"100 GHz": 50.0}).observations
    assert_allclose(1 / scaled.noise.weights, 5 + before[0])
    (ended,) = problem.with_priors({"sky": ls.HarmonicPrior(LONG[:39])}).observations
    assert_allclose(ended.noise.weights, 10)


def test_a_power_law_goes_on_past_its_lmax():
    for prior in (ls.PowerLawPrior(100.0, -2.0), ls.WhitePrior(100.0)):
        problem = ls.Problem([band()], [ls.Component("sky", [1.0], prior)])
        expected = tail(100 * prior.shape(200), problem.lmax["sky"], hp.gauss_beam(np.radians(FWHM / 60), 200))
        assert_allclose(problem.observations[0].unresolved, expected, rtol=2e-3)


@pytest.mark.parametrize(
    "where", [{}, {"data": np.zeros((48, 48)), "pixel_size": 200.0, "fwhm": 150.0}], ids=["sphere", "patch"]
)
def test_a_simulation_holds_the_tail_that_a_problem_expects(where):
    model = draw_sky([band(1e-6, **where)], [sky(LONG, lmax=30)], seed=2)
    system = ls.Problem(model.bands, model.components).system
    (observation,) = system.observations
    left = observation.data() - next(iter(system.predict(system.from_alm(model.truth))))
    assert left[observation.seen[0]].var() == pytest.approx(observation.unresolved[0], rel=0.1)


def test_a_degraded_map_converges_with_honest_errors():
    mask = ragged_mask(NSIDE, np.random.default_rng(0))
    model = draw_sky([band(mask=mask)], [sky(LONG)], seed=0)
    draws = ls.Problem(model.bands, model.components).sample(4)
    real = (draws.mean.map("sky", fwhm=2 * FWHM) - model.map("sky", fwhm=2 * FWHM))[mask].std()
    stated = np.sqrt(np.mean(draws.error_map("sky", fwhm=2 * FWHM)[mask] ** 2))
    assert model.lmax == {"sky": 38}
    assert draws.mean.iterations <= 30
    assert 0.6 < real / stated < 1.3


def test_a_noise_model_is_left_as_it_is_with_a_warning(caplog):
    class Plain:
        weights = 1.0

        def inverse(self, maps):
            return maps

    (observation,) = ls.Problem([band(None, noise=Plain())], [sky(LONG)]).observations
    assert not observation.unresolved.any()
    assert "cannot be added to a noise model" in caplog.text
