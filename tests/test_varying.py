"""SEDs that vary over the sky, against dense matrices built with healpy and SciPy."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from dense import dct_basis, degrees, distance, ragged_mask, red_spectrum, synthesis, to_real

import linsep as ls
from linsep.operators.gauss_legendre import GaussLegendre
from linsep.simulate import observe, planck_like

FREQUENCIES = (100.0, 217.0, 353.0)
LMAX = 8


def beta_at(nside):
    x, y, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    return 1.55 + 0.1 * z + 0.15 * x * y


def dust(beta, **more):
    return ls.sed.Dust(**{"beta": beta, "temperature": 19.6, "pivot": 353.0} | more)


def components_with(sed, cl=None, **more):
    cl = red_spectrum(LMAX) if cl is None else cl
    return [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl)),
        ls.Component("dust", sed, ls.HarmonicPrior(cl), **more),
    ]


def sphere_bands(rows=(), **more):
    rng, options = np.random.default_rng(0), {"fwhm": 900.0, "pixel_window": False} | more
    return [
        ls.Band(
            frequency=frequency,
            data=5 * rng.normal(size=(*rows, 12 * nside**2)),
            variance=rng.uniform(0.3, 3, (*rows, 12 * nside**2)),
            mask=ragged_mask(nside, rng),
            **options,
        )
        for frequency, nside in zip(FREQUENCIES, (4, 8, 8), strict=True)
    ]


def observed_by_healpy(alm, responses, band):
    """T, E and B times the responses of I, Q and U on a fine grid, then smoothed and sampled."""
    product = hp.map2alm(hp.alm2map(alm, 32) * responses, lmax=63, iter=8)
    return hp.alm2map(hp.smoothalm(product, np.radians(band.fwhm / 60)), hp.npix2nside(band.shape[-1]))


def test_gauss_legendre_inverts_synthesis():
    grid = GaussLegendre(2 * 11)
    y = grid.synthesis(11).dense()
    np.testing.assert_allclose(y.T @ (grid.areas[:, None] * y), np.eye(144), atol=1e-13)


def test_the_response_with_beams_and_polarisation_matches_healpy():
    bandpass = ls.Bandpass.top_hat(217.0, 60.0)
    bands = [replace(b, bandpass=bandpass if b.frequency == 217 else None) for b in sphere_bands((3,))]
    cl = np.outer([1, 0.5, 0.2, 0.1], red_spectrum(LMAX))

    def seds(nside):
        return dust(beta_at(nside)), dust(1.6, temperature=20 * beta_at(nside) / 1.55)

    intensity, polarized = seds(16)
    component = ls.Component("dust", intensity, ls.HarmonicPrior(cl), polarized_sed=polarized)
    system = ls.Problem(bands, [component]).system
    rng = np.random.default_rng(1)
    x = system.restrict(system.space.normal(rng))
    for band, observation, found in zip(bands, system.observations, system.predict(x), strict=True):
        i, p = (sed.response(band.frequency, band.bandpass) for sed in seds(32))
        expected = observed_by_healpy(system.alm(x, "dust"), np.array([i, p, p]), band)
        miss = (found.reshape(3, -1) - expected)[observation.seen]
        assert np.abs(miss).max() < 1e-6 * expected.std()
    x, y = system.space.normal(rng), system.response.target.normal(rng)
    assert y @ system.response.apply(x) == pytest.approx(x @ system.response.apply_adjoint(y), rel=1e-12)


@pytest.mark.parametrize("offsets", [False, True])
def test_without_beams_the_product_is_taken_in_each_pixel(offsets):
    bands = sphere_bands(fwhm=None, offsets=offsets)[1:]
    sed = dust(np.random.default_rng(2).normal(1.55, 0.1, 768))
    cl = np.append(np.inf, red_spectrum(LMAX)[1:])
    solution = ls.Problem(bands, components_with(sed, cl)[1:]).solve(1e-3)
    matrix, rhs = np.diag(1 / cl[degrees(LMAX)]), 0
    for band in bands:
        response, weights = (
            sed.response(band.frequency)[:, None] * synthesis(8, LMAX),
            np.diag(band.mask / band.variance),
        )
        if offsets:
            levels = weights @ synthesis(8, 1)
            weights -= levels @ np.linalg.solve(synthesis(8, 1).T @ levels, levels.T)
        matrix, rhs = matrix + response.T @ weights @ response, rhs + response.T @ weights @ band.data
    assert distance(matrix, rhs, to_real(solution.alm["dust"])) < 1e-3


def test_a_patch_matches_dense_algebra_and_reflects_into_its_margin():
    rng, shape = np.random.default_rng(3), (8, 10)
    bands = [
        ls.Band(frequency=f, data=rng.normal(size=shape), variance=0.01, pixel_size=60.0, fwhm=90.0, pixel_window=False)
        for f in FREQUENCIES
    ]
    beta, cl = rng.normal(1.55, 0.1, shape), np.full(121, 1e-3)
    solution = ls.Problem(bands, components_with(dust(beta), cl), padding=1).solve(1e-3)
    basis, ell = dct_basis((10, 12), 60.0)
    beam = np.exp(-0.5 * (ell * np.radians(1.5)) ** 2 / (8 * np.log(2)))
    smooth = ((basis * beam) @ np.linalg.inv(basis))[np.pad(np.ones(shape, bool), 1).ravel()]
    kept, sed = basis[:, ell <= 120], dust(np.pad(beta, 1, "symmetric"))
    response = np.vstack([smooth @ np.hstack([kept, sed.response(f).reshape(-1, 1) * kept]) for f in FREQUENCIES])
    matrix = response.T @ response / 0.01 + np.eye(response.shape[1]) / 1e-3
    rhs = response.T @ np.concatenate([band.data.ravel() for band in bands]) / 0.01
    x = np.concatenate([solution.alm[name].ravel()[ell <= 120] for name in ("cmb", "dust")])
    assert distance(matrix, rhs, x) < 1e-3


@pytest.mark.parametrize("ripple", [0, 1e-9])
def test_a_constant_map_gives_the_answer_of_the_number(ripple):
    bands = sphere_bands()
    scalar = ls.Problem(bands, components_with(dust(1.55))).solve()
    mapped = ls.Problem(bands, components_with(dust(1.55 + ripple * beta_at(2)))).solve()
    miss = mapped.x - scalar.x
    assert miss @ scalar.system.matrix.apply(miss) < 0.2**2


@pytest.mark.parametrize(
    ("end", "beta", "warns"), [(LMAX, beta_at(4), True), (40, beta_at(4), False), (LMAX, 1.5, False)]
)
def test_a_beam_table_that_the_product_outruns_is_named(end, beta, warns, caplog):
    ls.Problem(sphere_bands(fwhm=None, beam=hp.gauss_beam(0.1, end))[:1], components_with(dust(beta)))
    assert ("tables of '100 GHz' end before" in caplog.text) == warns


def test_a_simulated_sky_is_the_solvers_model():
    components = components_with(dust(beta_at(4)))
    sky = observe(sphere_bands(), components, noise=False)
    system = ls.Problem(sky.bands, components).system
    for observation, model in zip(system.observations, system.predict(system.from_alm(sky.truth)), strict=True):
        np.testing.assert_allclose(model * observation.seen[0], observation.data(), atol=1e-9)


def test_a_varying_index_costs_at_most_twice_the_iterations():
    sky = planck_like(16)
    *others, constant = sky.components
    beta = 1.55 + 0.1 * (beta_at(16) - 1.55) / beta_at(16).std()
    varying = observe(sky.bands, [*others, replace(constant, sed=dust(beta))], alm=sky.truth)
    first, second = (ls.Problem(s.bands, s.components).solve().iterations for s in (sky, varying))
    assert second <= 2 * first


def test_the_evidence_matches_a_gaussian_in_the_data():
    sed, bands = dust(np.random.default_rng(2).normal(1.55, 0.3, 192)), sphere_bands(fwhm=None)[:1]
    (band,), cl = bands, red_spectrum(LMAX)
    response = (sed.response(band.frequency)[:, None] * synthesis(4, LMAX))[band.mask]
    covariance = (response * 1e3 * cl[degrees(LMAX)]) @ response.T + np.diag(band.variance[band.mask])
    found = ls.Problem(bands, components_with(sed, 1e3 * cl)[1:]).log_evidence()
    expected = scipy.stats.multivariate_normal(cov=covariance).logpdf(band.data[band.mask])
    assert found.value == pytest.approx(expected, abs=3 * found.error) and found.error < 2


def test_draws_have_the_posterior_covariance():
    problem = ls.Problem(sphere_bands(), components_with(dust(beta_at(4)), red_spectrum(4)))
    draws = problem.sample(8, seed=1)
    root = scipy.linalg.cholesky(problem.system.matrix.dense())
    white = np.array([root @ (draw.x - draws.mean.x) for draw in draws])
    assert white.var() == pytest.approx(1, abs=3 * np.sqrt(2 / white.size))


@pytest.mark.parametrize("beta", [np.full(100, 1.5), np.full((12, 4), 1.5)])
def test_a_map_of_the_wrong_shape_is_refused(beta):
    with pytest.raises(ls.InputError, match=r"'dust'.*HEALPix"):
        ls.Problem(sphere_bands(), components_with(dust(beta)))
    patch = [ls.Band(frequency=f, data=np.ones((6, 6)), variance=1.0, pixel_size=60.0) for f in FREQUENCIES]
    with pytest.raises(ls.InputError, match=r"'dust'.*patch has shape \(6, 6\)"):
        ls.Problem(patch, components_with(dust(beta)))
