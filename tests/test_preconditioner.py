"""The preconditioner for harmonic unknowns as a whole: its matrix, and the iterations that it needs."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import scipy.sparse.linalg
from dense import ragged_mask, red_spectrum, sphere_sky

import linsep as ls
from linsep.model.lcdm import lcdm
from linsep.simulate import draw_sky, planck_like, planck_like_mask

NSIDE = 32
X, Y, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))


def with_low_modes(components, value, count=2):
    spectra = [np.where(np.arange(len(c.prior.cl)) < count, value, c.prior.cl) for c in components]
    return [replace(c, prior=ls.HarmonicPrior(cl)) for c, cl in zip(components, spectra, strict=True)]


def small_sphere():
    return sphere_sky(noise=0.01)


def small_dead_dipole():
    bands, components = small_sphere()
    return bands, with_low_modes(components, 0.0)


def small_free_dipole():
    bands, components = small_sphere()
    return bands, with_low_modes(components, np.inf)


def small_gap():
    bands, components = small_sphere()
    cap = hp.pix2vec(8, np.arange(768))[1] < 0.3
    return [*bands[:2], replace(bands[2], mask=bands[2].mask & cap)], components


def small_polarised():
    rng, cl = np.random.default_rng(0), red_spectrum(10)
    band = ls.Band(frequency=100.0, data=np.zeros((3, 768)), variance=0.1, mask=ragged_mask(8, rng), fwhm=600.0)
    return [band], [ls.Component("cmb", sed=[1.0], prior=ls.HarmonicPrior(np.outer([1, 0.3, 0.1, 0.2], cl)))]


def small_pure_e():
    band = ls.Band(frequency=100.0, data=np.zeros((2, 768)), variance=0.1, mask=np.arange(768) % 32 < 12, fwhm=600.0)
    return [band], [ls.Component("cmb", sed=[1.0], prior=ls.HarmonicPrior(np.outer([0, 1, 0, 0], red_spectrum(12))))]


def small_uneven_knee():
    bands, components = small_sphere()
    variance = np.exp(hp.pix2vec(8, np.arange(768))[0])
    return [*bands[:2], replace(bands[2], variance=variance, noise_spectrum=ls.Knee(8, -2))], components


def patch(shape=(48, 60), fwhm=6.0):
    y, x = np.indices(shape) / shape[0]
    mask, variance = np.abs(y - 0.5 - 0.05 * np.sin(9 * x)) > 0.12, np.exp(0.7 * np.sin(5 * x) * np.cos(4 * y))
    bands = [
        ls.Band(frequency=ghz, data=0 * x, variance=variance, mask=mask, fwhm=fwhm * 100 / ghz or None, pixel_size=2.0)
        for ghz in (100.0, 143.0, 217.0)
    ]
    cl = 1e-6 * (np.maximum(np.arange(8000.0), 30) / 3500) ** -3
    seds = {"cmb": [1.0, 1.0, 1.0], "dust": [0.3, 1.0, 3.0]}
    return bands, [ls.Component(name, sed=sed, prior=ls.HarmonicPrior(cl)) for name, sed in seds.items()]


def small_patch():
    return patch((8, 9))


SMALL = [small_sphere, small_dead_dipole, small_free_dipole, small_gap, small_polarised, small_patch]
SMALL += [small_pure_e, small_uneven_knee]


@pytest.mark.parametrize(
    ("sky", "kind"),
    [*((sky, "auto") for sky in SMALL), (small_sphere, "pseudo_inverse"), (small_sphere, "blocks")],
)
def test_is_symmetric_positive_and_zero_on_dead_modes(sky, kind):
    problem = ls.Problem(*sky(), preconditioner=kind)
    system, solver = problem.system, problem.solver
    live = system.restrict(np.ones(system.space.size)) > 0
    inverse = solver.preconditioner.dense()
    assert not inverse[~live].any()
    assert not inverse[:, ~live].any()
    root = np.linalg.cholesky(system.matrix.dense()[live][:, live])
    product = root.T @ inverse[live][:, live] @ root
    np.testing.assert_allclose(product, product.T, atol=1e-3)
    values = np.linalg.eigvalsh(product)
    assert values[0] > (0.01 if kind == "auto" else solver.expected_lowest)
    assert values[-1] < 100


def iterations(bands, components):
    """Those of a default solve, whose error is then measured by letting SciPy's CG go on for as many steps again."""
    problem = ls.Problem(bands, components)
    solution = problem.solve()
    matrix = problem.system.matrix
    residual = problem.system.rhs() - matrix @ solution.x
    steps = solution.iterations + 5
    miss, _ = scipy.sparse.linalg.cg(matrix, residual, rtol=1e-6, maxiter=steps, M=problem.solver.preconditioner)
    assert (miss @ (matrix @ miss)) ** 0.5 <= solution.error <= 0.1
    return solution.iterations


def iterations_on_a_draw(bands, components):
    return iterations(draw_sky(bands, components, 1).bands, components)


@pytest.mark.parametrize(
    ("case", "most"),
    [("single", 20), ("planck", 30), ("fullsky", 10), ("partial", 25), ("nested", 35), ("ground", 20), ("deep", 110)],
)
def test_iterations_on_planck_like_skies(case, most):
    sky = planck_like(NSIDE, case)
    assert iterations(sky.bands, sky.components) <= most


def test_polarisation_costs_no_more_iterations():
    sky = planck_like(NSIDE, polarized=True, stokes_covariance=True)
    assert iterations(sky.bands, sky.components) <= 30


@pytest.mark.parametrize(("value", "count"), [(0.0, 2), (np.inf, 2), (np.inf, 4), (1e14, 2)])
def test_lowest_modes_may_be_dead_free_or_wide(value, count):
    sky = planck_like(NSIDE)
    drawn = draw_sky(sky.bands, with_low_modes(sky.components, 0.0, count), 1)
    assert iterations(drawn.bands, with_low_modes(sky.components, value, count)) <= 45


@pytest.mark.parametrize("offsets", [(True,) * 9, (False, True, True) * 3])
def test_offsets_cost_no_more_iterations(offsets):
    sky = planck_like(NSIDE)
    bands = [replace(band, offsets=fit) for band, fit in zip(sky.bands, offsets, strict=True)]
    assert iterations(bands, sky.components) <= 30


def test_templates_that_look_like_a_component_cost_few_iterations():
    sky = planck_like(NSIDE)
    dust = {size: hp.ud_grade(sky.bands[-1].data, hp.npix2nside(size)) for size in (Z.size, Z.size // 4)}
    bands = [replace(band, templates={"dust": dust[band.data.size]}) for band in sky.bands]
    plain, fitted = (iterations(own, sky.components) for own in (sky.bands, bands))
    assert fitted <= plain + 6


def test_every_band_with_its_own_mask():
    sky = planck_like(NSIDE)
    bands = []
    for index, band in enumerate(sky.bands):
        x, y, _ = hp.pix2vec(hp.get_nside(band.data), np.arange(band.data.size))
        bands.append(replace(band, mask=band.mask & (np.cos(0.7 * index) * x + np.sin(0.7 * index) * y < 0.6)))
    assert iterations(bands, sky.components) <= 60


HARD = {
    "steep prior": ({}, {"slope": -4.0}, 25),
    "both poles": ({"mask": np.abs(Z) < 0.6}, {"slope": -4.0}, 25),
    "three percent": ({"mask": X > 0.94}, {}, 15),
    "no beam": ({"fwhm": None}, {"signal": 10.0}, 30),
    "islands": ({"mask": (np.abs(Z) > 0.5) | (np.arange(Z.size) % 997 == 0)}, {}, 30),
    "shallow tier": ({"variance": np.where(X > 0.6, 1e3, 1)}, {}, 25),
}


def one_spectrum(slope=-3.0, signal=1.0):
    return red_spectrum(2 * NSIDE, signal * hp.nside2pixarea(NSIDE) * (2 * NSIDE) ** -slope, slope)


@pytest.mark.parametrize("name", HARD)
def test_iterations_on_hard_single_bands(name):
    band, spectrum, most = HARD[name]
    band = {"variance": 1.0, "mask": planck_like_mask(NSIDE), "fwhm": 300.0, **band}
    component = ls.Component("sky", sed=[1.0], prior=ls.HarmonicPrior(one_spectrum(**spectrum)))
    assert iterations_on_a_draw([ls.Band(frequency=100.0, data=0 * Z, **band)], [component]) <= most


def test_spin_two_across_the_poles():
    band = ls.Band(frequency=100.0, data=np.zeros((2, Z.size)), variance=1.0, mask=np.abs(Z) < 0.6, fwhm=300.0)
    prior = ls.HarmonicPrior(np.outer([0, 1, 0.5, 0], one_spectrum()))
    assert iterations_on_a_draw([band], [ls.Component("sky", sed=[1.0], prior=prior)]) <= 20


def test_bright_foregrounds():
    sky = planck_like(NSIDE)
    factors = {"synchrotron": 900, "freefree": 400}
    components = [replace(c, prior=ls.HarmonicPrior(c.prior.cl * factors.get(c.name, 1))) for c in sky.components]
    assert iterations_on_a_draw(sky.bands, components) <= 30


def test_a_wide_beam_on_a_bright_sky_with_islands_in_the_mask():
    mask = (np.abs(Z) > 0.5) | (np.arange(Z.size) % 997 == 0)
    band = ls.Band(frequency=100.0, data=0 * Z, variance=1 / hp.nside2pixarea(NSIDE), mask=mask, fwhm=450.0)
    component = ls.Component("sky", sed=[1.0], prior=ls.HarmonicPrior(red_spectrum(54, 1e9, -2.7)))
    assert iterations_on_a_draw([band], [component]) <= 90


PATCHES = {"round": X > 0.68, "separate": (X > 0.85) | (Y < -0.9) | (Z < -0.93), "ragged": planck_like_mask(NSIDE)}


@pytest.mark.parametrize("name", PATCHES)
def test_b_modes_far_below_e(name):
    band = ls.Band(frequency=100.0, data=np.zeros((2, Z.size)), depth=2.0, mask=PATCHES[name], fwhm=240.0)
    cl = lcdm(80, polarized=True) * np.array([[0], [1], [1], [0]])
    assert iterations_on_a_draw([band], [ls.Component("cmb", sed=[1.0], prior=ls.HarmonicPrior(cl))]) <= 35


def test_correlated_noise_under_a_depth_that_fades_towards_the_rim():
    variance = 1 / np.maximum(X - 0.25, 0.05) ** 2
    band = ls.Band(frequency=100.0, data=0 * Z, variance=variance, mask=X > 0.3, noise_spectrum=ls.Knee(20, -3))
    component = ls.Component("sky", sed=[1.0], prior=ls.HarmonicPrior(one_spectrum(slope=-2.5)))
    assert iterations_on_a_draw([band], [component]) <= 35


def test_smoothed_noise_in_several_bands():
    options = {"variance": 25.0, "mask": planck_like_mask(NSIDE), "fwhm": 240.0, "noise_spectrum": ls.Smoothed(240.0)}
    bands = [ls.Band(frequency=ghz, data=0 * Z, **options) for ghz in (23.0, 41.0, 94.0)]
    seds = {"cmb": [1.0, 1.0, 1.0], "synchrotron": [1.0, 0.17, 0.015]}
    components = [ls.Component(name, sed=sed, prior=ls.HarmonicPrior(lcdm(130))) for name, sed in seds.items()]
    assert iterations_on_a_draw(bands, components) <= 45


@pytest.mark.parametrize("stokes", ["I", "IQU"])
def test_steps_in_single_precision_reach_a_double_precision_answer(stokes):
    mask = planck_like_mask(64)
    data = np.zeros((len(stokes), mask.size)).squeeze()
    band = ls.Band(frequency=100.0, data=data, variance=4.0, mask=mask, fwhm=400.0, offsets=True)
    cl = one_spectrum() if stokes == "I" else np.outer([1, 0.3, 0.2, 0.1], one_spectrum())
    components = [ls.Component("sky", sed=[1.0], prior=ls.HarmonicPrior(cl))]
    problem = ls.Problem(draw_sky([band], components, 1).bands, components)
    system = problem.system
    solution = problem.solve(1e-5)
    assert problem.solver.cheap_matrix is not None
    plain = ls.cg(system.matrix, system.rhs(), 1e-6, preconditioner=problem.solver.preconditioner, start=solution.x)
    assert (solution.x - plain.x) @ (system.matrix @ (solution.x - plain.x)) <= 1e-5**2


@pytest.mark.parametrize("fwhm", [6.0, 0.0])
def test_iterations_on_a_patch(fwhm):
    assert iterations_on_a_draw(*patch(fwhm=fwhm)) <= 25


@pytest.mark.parametrize("offsets", [False, True])
def test_small_maps_far_below_their_beams_are_solved_directly(offsets):
    bands, components = sphere_sky()
    bands = [replace(band, beam=None, variance=band.variance / 1e4, offsets=offsets) for band in bands]
    components = [replace(c, prior=ls.HarmonicPrior(red_spectrum(23)), lmax=23) for c in components]
    problem = ls.Problem(draw_sky(bands, components, 1).bands, with_low_modes(components, 0.0, 1))
    system = problem.system
    x = system.restrict(system.space.normal(np.random.default_rng(0)))
    np.testing.assert_allclose(problem.solver.preconditioner @ (system.matrix @ x), x, atol=1e-4)
    assert problem.solve().iterations <= 3


@pytest.mark.parametrize("dead", [0, 2])
def test_the_first_guess_is_within_a_few_sigma_per_mode(dead):
    sky = planck_like(NSIDE)
    cmb, *foregrounds = sky.components
    sky = draw_sky(sky.bands, [*with_low_modes([cmb], 0.0, dead), *foregrounds], 1)
    problem = ls.Problem(sky.bands, sky.components)
    system = problem.system
    start = problem.posterior.first_guess()
    best = problem.solve().x
    miss = best - start
    assert miss @ (system.matrix @ miss) < 10 * system.space.size < 0.01 * best @ (system.matrix @ best)


def test_another_prior_shares_the_work_on_masks():
    bands, components = small_sphere()
    first = ls.Problem(bands, components)
    first.solve()
    (coverage,) = first.posterior.preconditioners.cache.values()
    region = coverage.region(frozenset(coverage.exposures))
    second = first.with_components([replace(c, prior=ls.HarmonicPrior(c.prior.cl, theta=30.0)) for c in components])
    second.solve()
    assert second.solver.preconditioner is not first.solver.preconditioner
    (shared,) = second.posterior.preconditioners.cache.values()
    assert region is not None
    assert shared.region(frozenset(shared.exposures)) is region
