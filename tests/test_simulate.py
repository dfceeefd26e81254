from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

import linsep as ls
from linsep.model.lcdm import lcdm
from linsep.model.units import cmb_per_rj
from linsep.simulate import CASES, draw_sky, observe, planck_like, planck_like_mask

DUST = ls.sed.Dust(beta=1.55, temperature=19.6, pivot=353.0)


def truth_chi_squared(sky):
    """Per band, the χ² per datum of the true sky under the solver's own model."""
    system = ls.Problem(sky.bands, sky.components).system
    models = system.predict(system.from_alm(sky.truth))
    for observation, model in zip(system.observations, models, strict=True):
        residual = observation.data() - model
        yield residual @ observation.noise.apply(residual) / observation.noise.count, observation.noise.count


@pytest.mark.parametrize(
    "options",
    [*({"case": case} for case in CASES), {"polarized": True}, {"polarized": True, "stokes_covariance": True}],
    ids=str,
)
def test_the_truth_leaves_only_noise(options):
    for reduced, count in truth_chi_squared(planck_like(32, **options)):
        assert abs(reduced - 1) < 4 * np.sqrt(2 / count)


def test_maps_match_healpy_in_the_bands_own_form():
    band = ls.Band(frequency=100, data=np.zeros((3, 768)), variance=1, fwhm=600, pixel_window=False)
    odd = replace(band, unit="mK_RJ", nest=True, convention="IAU")
    components = [ls.Component("dust", DUST, ls.HarmonicPrior(lcdm(16, polarized=True)))]
    sky = observe([band, odd], components, noise=False)
    beam = hp.gauss_beam(np.radians(10), 16, pol=True).T
    smooth = hp.alm2map([hp.almxfl(alm, b) for alm, b in zip(sky.truth["dust"], beam, strict=False)], 8)
    np.testing.assert_allclose(sky.map("dust", fwhm=600), smooth, atol=1e-9)
    np.testing.assert_allclose(sky.bands[0].data, DUST.response(100) * smooth, atol=1e-9)
    converted = hp.reorder(sky.bands[0].data, r2n=True) * [[1], [1], [-1]] / (1e3 * cmb_per_rj(100))
    np.testing.assert_allclose(sky.bands[1].data, converted, atol=1e-12)
    again = observe([band], components, alm=sky.truth, noise=False, seed=1)
    np.testing.assert_allclose(again.bands[0].data, sky.bands[0].data, atol=1e-9)


def test_draws_have_the_priors_spectra():
    cl = np.outer([4, 1, 0.25, 1.5], np.arange(96) >= 2)
    band = ls.Band(frequency=100, data=np.zeros((3, 12 * 32**2)), variance=1)
    sky = draw_sky([band], [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl))])
    found = np.average(hp.alm2cl(sky.truth["cmb"])[:4, 2:], axis=1, weights=2 * np.arange(2, 96) + 1)
    np.testing.assert_allclose(found, cl[:, -1], rtol=0.06)


def test_flat_patch():
    band = ls.Band(frequency=100, data=np.zeros((40, 48)), variance=np.full((40, 48), 4.0), fwhm=12, pixel_size=5)
    sky = draw_sky([band], [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(lcdm(3000)))])
    assert sky.map("cmb").shape == (40, 48) and 40 < sky.map("cmb").std() < 150
    ((reduced, _),) = truth_chi_squared(sky)
    assert reduced == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("grid", [{"data": np.zeros(768)}, {"data": np.zeros((24, 32)), "pixel_size": 400}])
def test_an_index_map_multiplies_pixel_by_pixel(grid):
    sed = replace(DUST, beta=np.linspace(1.4, 1.7, 768).reshape(grid["data"].shape))
    band = ls.Band(frequency=100, variance=1, **grid)
    sky = observe([band, replace(band, fwhm=1500)], [ls.Component("dust", sed, ls.HarmonicPrior(lcdm(8)))], noise=False)
    np.testing.assert_allclose(sky.bands[0].data, sed.response(100) * sky.map("dust"))
    assert 0.3 < sky.bands[1].data.std() / sky.bands[0].data.std() < 0.95


def test_single_precision_only_where_it_keeps_the_noise():
    bands = [ls.Band(frequency=100, data=np.zeros(192), variance=variance) for variance in (1, 1e-10)]
    sky = draw_sky(bands, [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(lcdm(8)))], compact=True)
    assert [band.data.dtype for band in sky.bands] == [np.float32, np.float64]


def test_planck_like_has_plancks_depth_and_follows_its_seed():
    (band,) = planck_like(16, "single").bands
    assert np.sqrt(band.variance.mean()) == pytest.approx(33.0 / hp.nside2resol(2048, arcmin=True))
    np.testing.assert_array_equal(band.data, planck_like(16, "single").bands[0].data)
    assert not np.allclose(band.data, planck_like(16, "single", seed=1).bands[0].data)


def test_masks():
    fine, coarse = planck_like_mask(128), planck_like_mask(32)
    assert fine.mean() == pytest.approx(0.67, abs=0.01)
    assert np.mean((hp.ud_grade(fine * 1.0, 32) >= 0.5) != coarse) < 0.01
    north = np.arange(48) < 20
    bands = planck_like(8, "partial", mask=north).bands
    np.testing.assert_array_equal(bands[0].mask, hp.ud_grade(north, 4))
    assert bands[-1].mask is None
    assert [band.mask.mean() for band in planck_like(12).bands] == pytest.approx([0.68] * 9, abs=0.05)


def test_refusals():
    band = ls.Band(frequency=100, data=np.zeros(48), variance=1)
    with pytest.raises(ls.InputError, match="'free': it has no prior"):
        draw_sky([band], [ls.Component("free", [1.0])])
    with pytest.raises(ls.InputError, match="fullsky"):
        planck_like(16, "everything")
    with pytest.raises(ls.InputError, match="even nside"):
        planck_like(16384)
