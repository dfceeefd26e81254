"""The parts of the index fits against dense algebra, SciPy's optimisers and quadrature."""

from dataclasses import replace
from itertools import combinations

import healpy
import numpy as np
import pytest
from scipy.optimize import least_squares

import linsep as ls
from linsep.inference.indices import pursuit, relaxation
from linsep.inference.indices.atoms import Dictionary
from linsep.inference.indices.grids import PatchGrid, SphereGrid, patch_labels
from linsep.inference.indices.kernels import WALL
from linsep.inference.indices.likelihood import Likelihood
from linsep.inference.indices.parameters import FittedParameter, mixing_columns, tabulate
from linsep.inference.indices.regions import fit_regions
from linsep.simulate.varying import varying_sky

GRIDS = [PatchGrid((13, 22), 30.0), PatchGrid((1, 9), 30.0), SphereGrid(4), SphereGrid(6)]


def setting(shape, fitted=2, bandpasses=False, **options):
    """A small sky with uneven noise, its likelihood, the start, and each pixel's whitened dense problem."""
    sky, grid = varying_sky(shape, **options), PatchGrid(shape, 37.5)
    bands = [replace(b, bandpass=ls.Bandpass.top_hat(b.frequency, 0.3 * b.frequency)) for b in sky.bands]
    bands = bands if bandpasses else sky.bands
    data = np.stack([band.data.ravel() for band in bands], axis=1)
    weight = np.random.default_rng(0).uniform(0.5, 1, data.shape) / np.sqrt([band.variance for band in bands])
    fixed, free = sky.components[:-fitted], sky.components[-fitted:]
    indices = tuple(tabulate(FittedParameter.of(c.name, c), n, bands, {}) for n, c in enumerate(free, len(fixed)))

    def dense(pixel, beta):
        seds = [c.sed for c in fixed] + [replace(c.sed, beta=value) for c, value in zip(free, beta, strict=True)]
        mixing = weight[pixel, :, None] * [[sed.response(b.frequency, b.bandpass) for sed in seds] for b in bands]
        amplitude = np.linalg.lstsq(mixing, weight[pixel] * data[pixel])[0]
        return weight[pixel] * data[pixel] - mixing @ amplitude, amplitude, mixing

    start = np.tile([component.sed.beta for component in free], (grid.size, 1))
    columns = mixing_columns(sky.components, bands, grid, polarized=False)
    return grid, Likelihood(data[None], weight[None], columns[None], indices), start, dense


def test_likelihood_and_its_gradient_match_dense_least_squares_over_bandpasses():
    _, likelihood, start, dense = setting((2, 3), bandpasses=True, bands=9)
    likelihood.weight[0, 1, [2, 8]] = 0
    beta = start + np.random.default_rng(1).uniform(-0.4, 0.4, start.shape)
    local = likelihood.expand(beta)
    for pixel, value in enumerate(beta):
        residual, amplitude, mixing = dense(pixel, value)
        assert local.chi2[pixel] == pytest.approx(residual @ residual, rel=1e-5)
        np.testing.assert_allclose(local.amplitude[0, pixel], amplitude[1:], rtol=1e-5)
        np.testing.assert_allclose(local.variance[0, pixel], np.diag(np.linalg.inv(mixing.T @ mixing))[1:], rtol=1e-5)
        for i, step in enumerate(1e-5 * np.eye(2)):
            below, above = (np.sum(dense(pixel, value + sign * step)[0] ** 2) for sign in (-1, 1))
            assert local.score[pixel, i] == pytest.approx((below - above) / 4e-5, rel=1e-4)


@pytest.mark.parametrize("labels", [np.arange(6), np.arange(6) // 3], ids=["pixels", "regions"])
def test_regions_reach_the_bounded_minimum(labels):
    _, likelihood, start, dense = setting((2, 3), brightness=0.5)
    estimate = fit_regions(likelihood, start, labels)
    for region in np.unique(labels):
        pixels = np.flatnonzero(labels == region)
        best = least_squares(
            lambda beta, pixels=pixels: np.concatenate([dense(pixel, beta)[0] for pixel in pixels]),
            start[0],
            bounds=likelihood.bounds,
        )
        assert likelihood.expand(estimate.beta).chi2[pixels].sum() == pytest.approx(2 * best.cost, abs=2e-3)


@pytest.mark.parametrize("grid", GRIDS, ids=str)
def test_dictionary_agrees_with_its_atoms(grid):
    dictionary, rng = Dictionary(grid), np.random.default_rng(0)
    levels = [matrix.toarray() for matrix in dictionary.matrices()]
    atoms, alpha, values = np.hstack(levels), rng.normal(size=dictionary.size), rng.random(grid.size)
    assert atoms.min() >= 0
    np.testing.assert_allclose([level.sum(axis=1) for level in levels], 1)
    np.testing.assert_allclose(dictionary.synthesize(alpha), atoms @ alpha, atol=1e-13)
    np.testing.assert_allclose(dictionary.analyze(values), atoms.T @ values)
    np.testing.assert_allclose(dictionary.squared_norms(values), values @ atoms**2)


@pytest.mark.parametrize("grid", [*GRIDS, SphereGrid(32)], ids=str)
def test_atoms_that_move_at_once_share_no_pixel(grid):
    for atoms in Dictionary(grid).matrices():
        classes = relaxation.disjoint_classes(atoms)
        assert sorted(np.concatenate(classes)) == list(range(atoms.shape[1]))
        assert all(np.bincount(atoms[:, members].indices).max(initial=0) <= 1 for members in classes)


def test_every_pixel_lies_in_a_cell_near_it_at_any_nside():
    for fine, coarse in combinations(range(12, 0, -1), 2):
        cells = SphereGrid(fine).cells(SphereGrid(coarse))
        assert cells.min() >= 0
        cosines = np.sum(
            np.multiply(healpy.pix2vec(fine, np.arange(cells.size)), healpy.pix2vec(coarse, cells)), axis=0
        )
        assert np.arccos(cosines.min()) < 1.001 * healpy.max_pixrad(coarse)


def test_patches_are_about_ten_degrees():
    assert set(np.bincount(patch_labels(PatchGrid((64, 32), 37.5), 10))) == {16**2}
    assert np.sqrt(41253 / len(np.unique(patch_labels(SphereGrid(64), 10)))) == pytest.approx(10, abs=0.5)


def test_pursuit_meets_the_optimality_conditions(monkeypatch):
    monkeypatch.setattr(pursuit, "TOLERANCE", 1e-5)
    grid, likelihood, start, _ = setting((10, 14), index="blobs")
    dictionary = Dictionary(grid)
    peak = pursuit.pursue(likelihood, start, dictionary)
    beta = start + dictionary.synthesize(peak.coefficients)
    force = dictionary.analyze(likelihood.expand(beta).score - likelihood.beyond_bounds(beta) / WALL**2)
    used = peak.coefficients != 0
    assert used.mean() < 0.5
    assert np.all(np.abs(force[~used]) <= 1.01 * peak.penalty[~used])
    imbalance = (force - np.sign(peak.coefficients) * peak.penalty) / np.sqrt(peak.curvature)
    assert np.abs(imbalance[used]).max() < 0.01


def test_pursuit_keeps_descending_when_bright_pixels_want_to_leave_the_bounds():
    grid, likelihood, start, _ = setting((24, 24), bands=9)
    sources = np.random.default_rng(0).random(grid.size) < 0.03
    likelihood.data[0, sources, :3] += [2e4, 1.5e4, 1.2e4]  # a flat spectrum, which no component has
    estimate = pursuit.pursue(likelihood, start, Dictionary(grid)).estimate
    best = fit_regions(likelihood, start, np.arange(grid.size)).beta
    assert estimate.converged
    chi2, least = (likelihood.expand(beta).chi2 for beta in (estimate.beta, best))
    assert chi2[sources].sum() < 1.01 * least[sources].sum()
    assert np.median(chi2[~sources]) < 7


def test_chains_sample_the_posterior_found_by_quadrature():
    """Two pixels have an atom each and a constant that is all but free, so only α₁ − α₂ = β₁ − β₂ feels the prior."""
    grid, likelihood, start, _ = setting((1, 2), fitted=1, brightness=3)
    loose = replace(likelihood.indices[0], spread=1e3)
    likelihood = replace(likelihood, weight=likelihood.weight * [1, 1, 1, 1, 0.2, 0, 0], indices=(loose,))
    axis = np.linspace(-4.8, -1.2, 1201)
    values = [np.full((2, 1), value) for value in axis]
    energy = np.array([likelihood.expand(b).chi2 + (likelihood.beyond_bounds(b)[:, 0] / WALL) ** 2 for b in values]) / 2
    # ∫ dλ exp(−rλ) (λ/4)(1 + λd) exp(−λd), for the difference d of two Laplace variables
    distance, rate = np.abs(axis[:, None] - axis), relaxation.HYPERPRIOR_RATE
    density = (rate + 3 * distance) / (rate + distance) ** 3 * np.outer(*np.exp(energy.min(axis=0) - energy).T)
    marginals = np.array([density.sum(axis=1), density.sum(axis=0)]) / density.sum()
    mean = marginals @ axis
    sigma = np.sqrt(marginals @ axis**2 - mean**2)

    estimate = relaxation.relax(likelihood, start, Dictionary(grid), sweeps=1500, chains=2, seed=0)
    assert estimate.converged
    np.testing.assert_allclose(estimate.beta[:, 0], mean, atol=0.2 * sigma.min())
    np.testing.assert_allclose(estimate.error[:, 0], sigma, rtol=0.15)
