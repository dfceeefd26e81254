"""The parts of the preconditioner for harmonic unknowns, against closed forms and dense matrices."""

from dataclasses import replace
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from dense import sphere_sky, synthesis

import linsep as ls
from linsep.operators.base import FromFunctions
from linsep.operators.healpix import Healpix
from linsep.operators.patch import Patch
from linsep.preconditioners.harmonic.channels import Channel, find_channels
from linsep.preconditioners.harmonic.clearance import clearance
from linsep.preconditioners.harmonic.conditioning import conditioned
from linsep.preconditioners.harmonic.coverage import Coverage
from linsep.preconditioners.harmonic.gaps import choose_gaps
from linsep.preconditioners.harmonic.grids import Resampler, grid_for, pixel_width
from linsep.preconditioners.harmonic.islands import find_islands, island_covariance
from linsep.preconditioners.harmonic.region import Region
from linsep.preconditioners.harmonic.rim import RimModel
from linsep.preconditioners.harmonic.uniform import UniformModel
from linsep.simulate import planck_like


@pytest.mark.parametrize("nside", [4, 8, 16, 32])
def test_resampling_is_ud_grade(nside):
    x = np.random.default_rng(0).normal(size=12 * 16**2)
    np.testing.assert_allclose(Resampler()(x, Healpix(16), Healpix(nside)), hp.ud_grade(x, nside), atol=1e-6)


def test_resampling_between_any_nsides_keeps_a_smooth_map():
    fine, coarse = (hp.pix2vec(nside, np.arange(12 * nside**2))[0] for nside in (50, 11))
    np.testing.assert_allclose(Resampler()(fine, Healpix(50), Healpix(11)), coarse, atol=pixel_width(Healpix(11)))


def test_ring_weights_integrate_a_constant():
    grid = Healpix(32)
    transform = grid.synthesis(64)
    plain, weighted = (
        np.abs(transform.apply_adjoint(np.ones(grid.pixels.size) * weights)[1:65]).max()
        for weights in (grid.pixel_area, grid.quadrature())
    )
    assert weighted < 1e-2 * plain


def test_a_coarse_patch_has_the_same_modes():
    grid, lmax = Patch((45, 64), 2.0), 800
    coarse = grid_for(grid, lmax)
    assert coarse.pixels.size < grid.pixels.size / 8
    x = grid.modes(lmax).normal(np.random.default_rng(0))
    transform = coarse.synthesis(lmax)
    np.testing.assert_allclose(coarse.pixel_area * transform.apply_adjoint(transform.apply(x)), x, atol=1e-12)
    averaged = Resampler()(grid.synthesis(lmax).apply(x), grid, coarse)
    assert np.corrcoef(averaged, transform.apply(x))[0, 1] > 0.97


def test_clearance_is_the_distance_from_a_straight_rim():
    grid = Patch((128, 128), 1.0)
    row = np.arange(128).repeat(128)
    found = clearance(grid, row >= 40, (row < 40).astype(np.float32), grid.modes(grid.lmax).ell[1])
    assert not found[row < 40].any()
    near = (row >= 40) & (row < 60)
    np.testing.assert_allclose(found[near] / pixel_width(grid), row[near] - 39.5, rtol=0.1)


@pytest.mark.parametrize("radius", [4, 12])
def test_clearance_is_half_the_radius_of_a_round_hole(radius):
    grid = Healpix(64)
    hidden = hp.pix2vec(64, np.arange(grid.pixels.size))[0] > np.cos(radius * pixel_width(grid))
    found = clearance(grid, hidden, (~hidden).astype(np.float32), 1.0)
    assert found.max() / pixel_width(grid) == pytest.approx(radius / 2, rel=0.3)


@pytest.mark.parametrize("slope", [2.0, 3.0])
def test_a_power_law_fades_as_the_incomplete_gamma_function(slope):
    ell = np.arange(4000.0)
    rim = RimModel(
        Channel([], ell, np.ones((ell.size, 1)), np.empty(0), (np.maximum(ell, 1) / 3000) ** -slope), 1e-3, True
    )
    cell = rim.cell(50.0)
    distances = cell * (np.arange(96) + 0.5)
    np.testing.assert_allclose(rim.fade(50.0, cell)[0], scipy.special.gammainc(slope / 2, 50 * distances), atol=0.04)


def test_the_nearby_depth_is_that_of_the_nearest_rim():
    grid = Patch((128, 16), 1.0)
    row = np.arange(128).repeat(16)
    depth = np.select([row < 32, row >= 96], [9, 1], 0).astype(np.float32)
    nearby = np.exp(Region(grid, depth == 0, depth, grid.modes(grid.lmax).ell[1], Resampler()).log_depth(grid))
    assert nearby[row == 33] == pytest.approx(9, rel=0.15)
    assert nearby[row == 94] == pytest.approx(1, rel=0.4)


def test_the_block_around_an_island_is_the_covariance_of_the_hidden_data():
    grid, lmax = Healpix(16), 32
    x = hp.pix2vec(16, np.arange(grid.pixels.size))[0]
    hidden = (x > 0.93) & (np.arange(x.size) != np.argmax(x))
    ell = np.arange(lmax + 1.0)
    signal = 2e3 * np.exp(-((ell / 12) ** 2))
    channel = Channel([SimpleNamespace(stokes="I")], ell, np.ones((ell.size, 1)), np.empty(0), signal)
    (islands,) = find_islands(channel, grid, Region(grid, hidden, (~hidden).astype(np.float32), 1.0, Resampler()))
    np.testing.assert_array_equal(islands.pixels, np.flatnonzero(hidden))
    blocks = island_covariance(islands, channel, lmax, grid.maps("I"), 0)
    found = np.array([blocks @ (np.arange(x.size) == pixel) for pixel in islands.pixels])[:, hidden] / grid.pixel_area
    y = synthesis(16, lmax) * grid.pixel_area**0.5
    variance = signal[grid.modes(lmax).degree]
    expected = y[hidden] @ np.linalg.solve(np.diag(1 / variance) + y[~hidden].T @ y[~hidden], y[hidden].T)
    noise = np.eye(len(found))
    np.testing.assert_allclose(scipy.linalg.eigvalsh(found + noise, expected + noise), 1, rtol=0.05)


def model_of(bands, components):
    system = ls.Problem(bands, components).system
    coverage = Coverage(system.observations, 1.0)
    return UniformModel(system, coverage), coverage


def test_channels_carry_all_the_information():
    model, coverage = model_of(*sphere_sky())
    channels = find_channels(model, coverage.exposures, model.without(coverage.exposures))
    loading = np.concatenate([channel.loading for channel in channels], axis=2)
    np.testing.assert_allclose(loading @ loading.mT, model.response.mT @ model.response, atol=1e-9)


@pytest.mark.parametrize(
    ("case", "found"),
    [("planck", []), ("partial", [tuple(range(7))]), ("nested", [(0,), (0, 1), (0, 1, 2)])],
)
def test_gaps_are_found_and_rims_on_unequal_grids_make_none(case, found):
    sky = planck_like(64, case)
    model, coverage = model_of(sky.bands, sky.components)
    gaps = {gap.lost: tuple(sorted(exposure.band for exposure in gap.lost)) for gap in coverage.gaps}
    assert sorted(gaps.values()) == found
    assert bool(choose_gaps(model, coverage)) == bool(found)


def test_conditioning_inverts_the_matrix_without_the_fixed_modes():
    bands, components = sphere_sky()
    whole = ls.Problem(bands, components).system
    spectra = [c.prior.cl * (np.arange(len(c.prior.cl)) >= start) for c, start in zip(components, (2, 1), strict=True)]
    fixed = [replace(c, prior=ls.HarmonicPrior(cl)) for c, cl in zip(components, spectra, strict=True)]
    system = ls.Problem(bands, fixed).system
    covariance = np.linalg.inv(whole.matrix.dense())
    operator = FromFunctions(whole.space, whole.space, lambda x: covariance @ x)
    inverse = conditioned(operator, system.space, whole.prior.live & ~system.prior.live, system.prior.live)
    x = system.restrict(system.space.normal(np.random.default_rng(0)))
    np.testing.assert_allclose(inverse @ (system.matrix @ x), x, atol=1e-4)
