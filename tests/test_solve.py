"""Eq. 5 through the front door, against dense solves."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from dense import Dense, dct_basis, degrees, distance, red_spectrum, sphere_sky, synthesis, to_alm, to_real
from numpy.testing import assert_allclose

import linsep as ls
from linsep.operators.patch import Patch


@pytest.mark.parametrize("noise", [10.0, 0.1, 1e-3])
def test_the_reported_error_is_honest(noise):
    for seed in range(12):
        bands, components = sphere_sky(seed, noise=noise)
        solution = ls.Problem(bands, components).solve()
        assert Dense(bands, components).error(solution) <= solution.error <= 0.1


@pytest.mark.parametrize("kind", ["auto", "pseudo_inverse", "blocks"])
def test_a_warm_start_that_is_wrong_only_deep_inside_the_mask(kind):
    nside, lmax = 8, 20
    z, ell = hp.pix2vec(nside, np.arange(768))[2], degrees(lmax)
    cl, y = red_spectrum(lmax), synthesis(nside, lmax)
    components = [ls.Component("cmb", [1.0], ls.HarmonicPrior(cl), lmax)]
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = y @ (np.sqrt(cl[ell]) * rng.normal(size=ell.size)) + 0.01 * rng.normal(size=768)
        band = ls.Band(frequency=100, data=data, variance=1e-4, mask=z < 0.4, beam=np.ones(21), pixel_window=False)
        dense = Dense([band], components)
        # The mode that the data see least, at half a posterior σ: its residual is tiny.
        hidden = np.linalg.eigh(dense.matrix * np.sqrt(np.outer(cl[ell], cl[ell])))[1][:, seed] * np.sqrt(cl[ell])
        start = np.linalg.solve(dense.matrix, dense.rhs) + 0.5 * hidden / np.sqrt(hidden @ dense.matrix @ hidden)
        problem = ls.Problem([band], components, preconditioner=kind)
        assert dense.error(problem.solve(start={"cmb": to_alm(start, lmax)})) <= 0.1


def test_a_tight_tolerance_and_the_results():
    bands, components = sphere_sky()
    solution, dense = ls.Problem(bands, components).solve(tol=1e-6), Dense(bands, components)
    assert dense.error(solution) <= 1e-6
    alm = solution.alm["dust"]
    assert_allclose(solution.map("dust"), hp.alm2map(alm, 8), atol=1e-9)
    assert_allclose(
        solution.map("dust", nside=4, fwhm=600), hp.alm2map(alm, 4, fwhm=np.radians(10), pol=False), atol=1e-9
    )
    assert_allclose(solution.spectrum("dust"), hp.alm2cl(alm))
    assert_allclose(solution.inverse_filtered("dust"), hp.almxfl(alm, 1 / components[1].prior.cl))
    assert_allclose(solution.prior_spectrum("dust"), components[1].prior.cl[:11])
    residual = (dense.data - dense.response @ dense.vector(solution))[192:960]
    assert_allclose(solution.residual("143 GHz"), np.where(bands[1].mask, residual, hp.UNSEEN), atol=1e-9)
    fit = solution.chi_squared["143 GHz"]
    assert (fit.value, fit.count) == (pytest.approx(dense.weights[192:960] @ residual**2), bands[1].mask.sum())
    assert "converged in" in repr(solution)


def test_zero_fixes_a_mode_and_infinity_frees_it():
    bands, (cmb, dust) = sphere_sky()
    fixed, freed = cmb.prior.cl.copy(), dust.prior.cl.copy()
    fixed[[0, 1, 7]], freed[:2] = 0, np.inf
    components = [replace(cmb, prior=ls.HarmonicPrior(fixed, theta=3)), replace(dust, prior=ls.HarmonicPrior(freed))]
    start = {"cmb": np.ones(120, complex)}
    solution = ls.Problem(bands, components).solve(start=start)
    assert Dense(bands, components).error(solution) <= 0.1
    assert not solution.spectrum("cmb")[[0, 1, 7]].any()


@pytest.mark.parametrize(("masked", "lmax"), [(False, 10), (True, 5)])
def test_a_flat_prior_beside_a_harmonic_one(masked, lmax):
    bands, (cmb, dust) = sphere_sky(masked=masked)
    solution = ls.Problem(bands, [cmb, replace(dust, prior=None, lmax=lmax)]).solve()
    freed = replace(dust, prior=ls.HarmonicPrior(np.full(11, np.inf)), lmax=lmax)
    assert Dense(bands, [cmb, freed]).error(solution) <= 0.1


def test_a_laplacian_prior_with_beams_is_harmonic():
    bands, (cmb, dust) = sphere_sky()
    solution = ls.Problem(bands, [cmb, replace(dust, prior=ls.LaplacianPrior(0.2))]).solve()
    area, ell = 4 * np.pi / 768, np.arange(11)
    with np.errstate(divide="ignore"):
        cl = area / (0.2 * (1 - np.exp(-ell * (ell + 1) * area / 2)) ** 2)
    assert Dense(bands, [cmb, replace(dust, prior=ls.HarmonicPrior(cl))]).error(solution) <= 0.1


def test_one_set_up_serves_other_data():
    bands, components = sphere_sky()
    problem, other = ls.Problem(bands, components), [band.data for band in sphere_sky(5)[0]]
    first, solver = problem.solve(0.01), problem.solver
    second = problem.solve(data=other)
    assert Dense([replace(b, data=d) for b, d in zip(bands, other, strict=True)], components).error(second) <= 0.1
    assert problem.solver is solver
    assert problem.solve(start=first).iterations == 0


def test_the_pixel_window_comes_with_a_beam_by_default():
    bands, components = sphere_sky()
    solution = ls.Problem([replace(band, pixel_window=None) for band in bands], components).solve()
    windows = [ls.operators.pixel_window.pixel_window(hp.get_nside(band.data), 14) for band in bands]
    assert (
        Dense([replace(b, beam=b.beam * w) for b, w in zip(bands, windows, strict=True)], components).error(solution)
        <= 0.1
    )


def test_a_wide_beam_ends_its_transforms_early_at_no_cost():
    bands, components = sphere_sky()
    bands[0] = replace(bands[0], beam=hp.gauss_beam(2.0, 14))
    problem = ls.Problem(bands, components)
    assert problem.system.band_lmax[0] < 10
    assert Dense(bands, components).error(problem.solve(tol=1e-6)) <= 1e-6


@pytest.mark.parametrize("laplacian", [False, True])
@pytest.mark.parametrize("padding", [0, 3])
def test_a_masked_oblong_patch(padding, laplacian):
    rng, shape, side = np.random.default_rng(0), (9, 14), np.radians(20 / 60)
    cl = 1e3 * np.maximum(np.arange(900.0), 30) ** -2.5
    mask, variance = rng.random(shape) > 0.1, rng.uniform(0.5, 2, shape)
    mask[3:6, 4:10] = False
    data, widths, column = 10 * rng.normal(size=(2, *shape)), [45.0, 25.0], [1.0, 2.0]
    bands = [
        ls.Band(
            frequency=100 + i,
            data=data[i],
            variance=variance,
            mask=mask,
            fwhm=widths[i],
            pixel_size=20,
            pixel_window=False,
        )
        for i in range(2)
    ]
    band_limited = cl[: Patch(shape, 20, padding).lmax + 1]  # power past the grid's end would count as noise
    prior = ls.LaplacianPrior(0.3) if laplacian else ls.HarmonicPrior(band_limited)
    problem = ls.Problem(bands, [ls.Component("sky", column, prior)], padding=padding)
    solution, patch = problem.solve(), problem.system.geometry
    basis, ell = dct_basis(patch.grid, 20)
    inside = basis.reshape(*patch.grid, -1)[patch.inside].reshape(mask.size, -1)
    smoothing = np.outer(*(np.cos(np.pi * np.arange(n) / (2 * n)) ** 4 for n in patch.grid)).ravel()
    matrix = np.diag(0.3 * (1 - smoothing) ** 2 / side**2 if laplacian else 1 / np.interp(ell, np.arange(900), cl))
    rhs, weights = 0, (mask / variance).ravel()
    for i in range(2):
        response = column[i] * inside * np.exp(-0.5 * (ell * np.radians(widths[i] / 60)) ** 2 / np.log(256))
        matrix, rhs = (
            matrix + response.T @ (weights[:, None] * response),
            rhs + response.T @ (weights * data[i].ravel()),
        )
    assert distance(matrix, rhs, solution.alm["sky"].ravel()) <= 0.1
    assert_allclose(solution.map("sky"), (inside @ solution.alm["sky"].ravel()).reshape(shape), atol=1e-9)


def test_padding_is_the_default_and_keeps_the_edges_honest():
    """A gradient does not reflect, so a beam sees it differently from its mirror image."""
    x = np.arange(24.0) - 11.5
    band = ls.Band(frequency=100, data=np.tile(x, (24, 1)), variance=1e-4, fwhm=40.0, pixel_size=10, pixel_window=False)
    sky = [ls.Component("sky", [1.0], ls.HarmonicPrior(1e5 * np.maximum(np.arange(1600.0), 20) ** -4))]
    padded, bare = (np.abs(ls.Problem([band], sky, padding=p).solve().map("sky") - x).max() for p in (None, 0))
    assert padded < 0.1 * bare


class CorrelatedNoise:
    def __init__(self, inverse):
        self.matrix, self.weights = inverse, np.diag(inverse)

    def inverse(self, maps):
        return self.matrix @ maps


def test_a_noise_model_of_the_users_in_its_own_unit_and_order():
    bands, components = sphere_sky()
    dense, band = Dense(bands, components), bands[0]
    mixing = np.eye(192) + 0.05 * np.random.default_rng(0).normal(size=(192, 192))
    inverse = mixing @ mixing.T * np.outer(*[np.sqrt(band.mask / band.variance)] * 2)
    order = hp.nest2ring(4, np.arange(192))
    model = CorrelatedNoise(1e6 * inverse[order][:, order])
    bands[0] = replace(
        band, data=band.data[order] / 1e3, unit="mK_CMB", nest=True, variance=None, mask=None, noise=model
    )
    response, change = dense.response[:192], inverse - np.diag(dense.weights[:192])
    problem = ls.Problem(bands, components)
    x = np.concatenate([to_real(alm) for alm in problem.solve().alm.values()])
    assert (
        distance(dense.matrix + response.T @ change @ response, dense.rhs + response.T @ change @ band.data, x) <= 0.1
    )
    with pytest.raises(ls.InputError, match=r"70 GHz.*inverse_root"):
        problem.sample()


def test_failure_carries_the_last_iterate():
    with pytest.raises(ls.ConvergenceError) as caught:
        ls.Problem(*sphere_sky()).solve(maxiter=2)
    last = caught.value.last
    assert (last.converged, last.iterations, last.map("cmb").shape) == (False, 2, (768,))
    assert "NOT converged" in repr(last)


def test_names_stay_text_in_a_notebook():
    bands, (cmb, dust) = sphere_sky()
    assert "<b>" not in ls.Problem(bands, [replace(cmb, name="<b>é"), dust]).solve()._repr_html_()
