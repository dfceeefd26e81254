"""Eq. 17 and least squares with pixel unknowns, against dense matrices."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import scipy.fft
from dense_pixels import PATCH, SPHERE, DensePixels, pixel_sky, with_varying_dust, zero_levels

import linsep as ls
from linsep.system import HarmonicSystem, PixelSystem

shapes = pytest.mark.parametrize("shape", [PATCH, SPHERE])
LAPLACIAN, MIXED, FLAT = (0.5, 2.0, 1.0), (None, 2.0, 0.0), (None, None, None)
priors = pytest.mark.parametrize("thetas", [LAPLACIAN, MIXED, FLAT], ids=["laplacian", "mixed", "flat"])


def has_value(values):
    return np.nan_to_num(values, nan=hp.UNSEEN) > -1e20


@shapes
@priors
@pytest.mark.parametrize("varying", [False, True])
def test_agrees_with_a_dense_solve(shape, thetas, varying):
    bands, components = pixel_sky(shape, thetas)
    components = with_varying_dust(components, shape) if varying else components
    solution = ls.Problem(bands, components).solve(tol=1e-3)
    assert isinstance(solution.system, PixelSystem)
    assert DensePixels(bands, components).error(solution) <= max(solution.error, 1e-5) <= 1e-3


def test_anything_that_depends_on_l_makes_the_unknowns_harmonic():
    bands, components = pixel_sky(SPHERE, masked=False)
    coarse = replace(bands[0], data=np.ones(48), variance=1.0, mask=None)
    for first_band, first in [
        (replace(bands[0], fwhm=600.0), components[0]),
        (replace(bands[0], pixel_window=True), components[0]),
        (coarse, components[0]),
        (bands[0], replace(components[0], lmax=5)),
        (bands[0], replace(components[0], prior=ls.HarmonicPrior(np.ones(12)))),
    ]:
        assert isinstance(ls.Problem([first_band, *bands[1:]], [first, *components[1:]]).system, HarmonicSystem)


@shapes
def test_flat_priors_give_least_squares_and_mark_what_is_undetermined(shape):
    bands, components = pixel_sky(shape, FLAT)
    solution = ls.Problem(bands, components).solve()
    seen, mixing = np.array([b.mask for b in bands]), np.array([c.sed for c in components]).T
    maps = np.array([solution.map(c.name) for c in components])
    assert solution.iterations == 1
    assert solution.undetermined == np.count_nonzero(seen.sum(axis=0) < 3) > 0
    np.testing.assert_array_equal(solution.system.rank, np.minimum(seen.sum(axis=0), 3))
    for pixel in np.ndindex(shape):
        root = np.sqrt([b.mask[pixel] / b.variance[pixel] for b in bands])
        fit, _, rank, _ = np.linalg.lstsq(root[:, None] * mixing, root * [b.data[pixel] for b in bands])
        blank = np.nan if shape == PATCH else hp.UNSEEN
        np.testing.assert_allclose(maps[:, *pixel], fit if rank == 3 else blank, rtol=1e-6, atol=1e-6)


def test_a_component_stays_determined_where_only_the_others_are_not():
    mask = np.arange(48) < 30
    bands = [ls.Band(frequency=f, data=np.full(48, f), variance=1.0, mask=mask | (f == 10)) for f in (10.0, 30.0)]
    solution = ls.Problem(bands, [ls.Component("a", [1, 1]), ls.Component("b", [0, 2])]).solve()
    np.testing.assert_allclose(solution.map("a"), 10)
    np.testing.assert_allclose(solution.map("b"), np.where(mask, 10, hp.UNSEEN))
    assert solution.undetermined == 18


@shapes
def test_a_prior_mean(shape):
    bands, components = pixel_sky(shape)
    components[1] = replace(components[1], mean=np.random.default_rng(1).normal(0, 5, shape))
    assert DensePixels(bands, components).error(ls.Problem(bands, components).solve(tol=1e-3)) < 1e-3
    with pytest.raises(ls.InputError, match=r"'dust'.*mean.*NaN"):
        ls.Problem(bands, [components[0], replace(components[1], mean=np.full(shape, np.nan))])


@shapes
@priors
@pytest.mark.parametrize("offsets", [True, "monopole"])
def test_offsets_take_the_components_own_zero_levels(shape, thetas, offsets):
    bands, components = pixel_sky(shape, thetas, offsets=offsets)
    levels = zero_levels(shape)[:, : 1 if offsets == "monopole" else 4]
    problem = ls.Problem(bands, components)
    solution = problem.solve(tol=1e-3)
    known = [has_value(solution.map(c.name)).ravel() for c in components]
    fixed = np.kron(np.eye(3), levels) * np.concatenate(known)[:, None]
    np.testing.assert_allclose(solution.x @ fixed, 0, atol=1e-6)
    assert DensePixels(bands, components).error(solution, fixed) < 1e-3

    shifts = np.random.default_rng(2).normal(0, 1000, (len(bands), levels.shape[1])) @ levels.T
    shifted = problem.solve(tol=1e-3, data=[b.data + s.reshape(shape) for b, s in zip(bands, shifts, strict=True)])
    np.testing.assert_allclose(shifted.map("cmb"), solution.map("cmb"), atol=0.02)
    assert solution.iterations <= ls.Problem(*pixel_sky(shape, thetas)).solve(tol=1e-3).iterations + 3


@shapes
@priors
def test_offsets_in_some_bands_and_a_template(shape, thetas):
    bands, components = pixel_sky(shape, thetas)
    template = np.random.default_rng(3).normal(size=shape)
    bands[0], bands[4] = replace(bands[0], offsets=True), replace(bands[4], offsets=True, templates={"zodi": template})
    problem = ls.Problem(bands, components)
    assert problem.system.absorbed.lost_count == 0
    assert DensePixels(bands, components).error(problem.solve(tol=1e-3)) < 1e-3


@pytest.mark.parametrize("thetas", [LAPLACIAN, FLAT])
def test_a_varying_sed_keeps_its_zero_levels(thetas):
    bands, components = pixel_sky(SPHERE, thetas, offsets=True)
    components = with_varying_dust(components, SPHERE)
    solution = ls.Problem(bands, components).solve(tol=1e-3)
    fixed = np.kron(np.eye(3)[:, [0, 2]], zero_levels(SPHERE)) * solution.system.flat.determined.reshape(-1, 1)
    assert solution.system.absorbed.lost_count == 8
    assert DensePixels(bands, components).error(solution, fixed) < 1e-3


def test_a_template_in_every_band_is_left_out_of_flat_components(caplog):
    template = np.random.default_rng(3).normal(size=PATCH)
    bands, components = pixel_sky(PATCH, FLAT, masked=False, templates={"zodi": template})
    solution = ls.Problem(bands, components).solve(tol=1e-3)
    assert "3 combination(s)" in caplog.text
    assert DensePixels(bands, components).error(solution) < 1e-3
    assert abs(np.vdot(solution.map("dust"), template)) < 1e-6
    assert np.isfinite(solution.amplitude_errors["30 GHz"]["zodi"])


def test_a_scaled_single_precision_variance_loses_no_digits_of_a_bright_sky():
    rng = np.random.default_rng(0)
    data, variance = 1e8 * rng.normal(size=192), rng.uniform(1, 2, 192).astype(np.float32)
    band = ls.Band(frequency=100, data=data, variance=variance, noise_scale=1.7)
    assert np.abs(ls.Problem([band], [ls.Component("sky", [1.0])]).solve().map("sky") - data).max() < 1e-4


def test_a_users_noise_model():
    bands, components = pixel_sky(SPHERE, MIXED, masked=False)
    index = np.arange(SPHERE[0])
    weight = np.linalg.inv(0.7 ** np.abs(index[:, None] - index))

    class Stripes:
        weights = np.diag(weight)

        def inverse(self, maps):
            return weight @ maps

    bands[2] = replace(bands[2], variance=None, noise=Stripes())
    assert DensePixels(bands, components, weight).error(ls.Problem(bands, components).solve(tol=1e-3)) < 1e-3


@pytest.mark.parametrize("offsets", [False, True])
def test_draws_have_the_posterior_covariance(offsets):
    bands, components = pixel_sky((6, 7), MIXED, offsets=offsets)
    problem, count = ls.Problem(bands, components), 60
    draws = problem.sample(count, seed=1, tol=0.01)
    deviations = np.array([draw.x - draws.mean.x for draw in draws])
    dense, dof = DensePixels(bands, components), count * problem.system.dimension
    assert problem.system.dimension == np.linalg.matrix_rank(dense.matrix, rtol=1e-11) - 2 * offsets
    assert abs(np.sum(deviations @ dense.matrix * deviations) - dof) < 4 * np.sqrt(2 * dof)
    errors = problem.sample(2).error_map("cmb")
    np.testing.assert_array_equal(np.isnan(errors), np.isnan(draws.mean.map("cmb")))


def test_results_on_the_sphere():
    alm = np.zeros(hp.Alm.getsize(23), complex)
    alm[[2, 26]] = 30, 20 + 10j
    band = ls.Band(frequency=100.0, data=hp.alm2map(alm, 8), variance=1.0)
    problem = ls.Problem([band], [ls.Component("a", [1])])
    solution = problem.solve()
    np.testing.assert_allclose(solution.alm["a"], alm, atol=0.05)
    np.testing.assert_allclose(solution.spectrum("a"), hp.alm2cl(alm), atol=0.05)
    smoothed = hp.alm2map(hp.almxfl(alm, hp.gauss_beam(np.radians(20), 23)), 16)
    np.testing.assert_allclose(solution.map("a", nside=16, fwhm=1200), smoothed, atol=0.01)
    np.testing.assert_allclose(problem.system.from_alm(solution.alm), band.data, atol=0.1)


def test_results_on_a_patch():
    bands, components = pixel_sky(PATCH)
    solution = ls.Problem(bands, components).solve()
    expected = np.radians(10 / 60) * scipy.fft.dctn(solution.map("dust"), norm="ortho")
    np.testing.assert_allclose(solution.alm["dust"], expected, atol=1e-12)
    assert ls.Problem(bands, components, padding=3).solve().map("dust", fwhm=20).shape == PATCH


@shapes
def test_smoothing_does_not_leak_undetermined_pixels(shape):
    band = pixel_sky(shape)[0][0]
    solution = ls.Problem([replace(band, data=np.full(shape, 7.0))], [ls.Component("a", [1])]).solve()
    smoothed = solution.map("a", fwhm=25 if shape == PATCH else 1500)
    known = has_value(smoothed)
    assert known.sum() > band.mask.sum() / 2 and not (known & ~band.mask).any()
    np.testing.assert_allclose(smoothed[known], 7.0)


@pytest.mark.parametrize(
    ("thetas", "message"),
    [(FLAT, "no prior holds 'cmb', 'dust', 'synchrotron'"), (LAPLACIAN, "constant"), (MIXED, "constant of 'dust'")],
)
def test_too_few_bands_are_refused(thetas, message):
    bands, components = pixel_sky(PATCH, thetas)
    with pytest.raises(ls.InputError, match=message):
        ls.Problem(bands[:2], [replace(c, sed=c.sed[:2]) for c in components])


def test_other_bad_input():
    bands, components = pixel_sky(SPHERE)
    with pytest.raises(ls.InputError, match=r"'30 GHz'.*check the units"):
        ls.Problem([replace(bands[0], data=bands[0].data * 1e-6), *bands[1:]], components)
    polarised = ls.Band(frequency=100.0, data=np.ones((3, 48)), variance=1.0)
    with pytest.raises(ls.InputError, match=r"polarised.*intensity alone"):
        ls.Problem([polarised], [ls.Component("a", [1], ls.LaplacianPrior(1.0))])
    with pytest.raises(ls.InputError, match="negative"):
        ls.LaplacianPrior(-1.0)
