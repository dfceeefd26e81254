"""Multigrid, relaxation and the SVD for pixel unknowns, and Eq. 18."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from dense_pixels import PATCH, SPHERE, DensePixels, dense_laplacian, pixel_sky, with_varying_dust

import linsep as ls
from linsep.preconditioners.pixel import multigrid
from linsep.simulate import draw_sky

FLAT = (None, None, None)


def true_error(problem, solution):
    miss = solution.x - problem.solve(tol=1e-3, start=solution).x
    return np.sqrt(miss @ (problem.system.matrix @ miss))


@pytest.mark.parametrize("shape", [(19, 14), SPHERE])
@pytest.mark.parametrize("kind", ["auto", "blocks"])
def test_the_preconditioner_is_symmetric_and_its_expected_eigenvalue_is_honest(shape, kind, monkeypatch):
    monkeypatch.setattr(multigrid, "DIRECT", 4)
    problem = ls.Problem(*pixel_sky(shape, (None, 3e3, 30.0)), preconditioner=kind)
    live = np.ix_(*[problem.system.flat.live.ravel()] * 2)
    inverse, matrix = problem.solver.preconditioner.dense()[live], problem.system.matrix.dense()[live]
    np.testing.assert_allclose(inverse, inverse.T, atol=1e-9 * inverse.max())
    eigenvalues = scipy.linalg.eigvalsh(matrix, np.linalg.inv(inverse))
    assert problem.solver.expected_lowest <= eigenvalues[0] < eigenvalues[-1] < 3


@pytest.mark.parametrize("shape", [(150, 121), (12 * 24**2,)])
@pytest.mark.parametrize("case", ["masked", "one band everywhere", "strong priors", "weak priors", "flat cmb"])
def test_few_iterations_whatever_holds_the_sky(shape, case):
    thetas = {"strong priors": (1e6, 1e3, 1e4), "weak priors": (1e-3, 1e-3, 1e-3), "flat cmb": (None, 2.0, 1.0)}
    bands, components = pixel_sky(shape, thetas.get(case, (0.5, 2.0, 1.0)))
    if case == "one band everywhere":
        bands[3] = replace(bands[3], mask=None)
    problem = ls.Problem(bands, components)
    solution = problem.solve()
    assert solution.iterations <= 35
    assert true_error(problem, solution) <= solution.error


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 300), (12,)])
def test_tiny_and_thin_grids(shape):
    band = ls.Band(
        frequency=100.0,
        data=np.full(shape, 3.0),
        variance=1.0,
        mask=np.arange(np.prod(shape)).reshape(shape) < 2,
        pixel_size=5.0 if len(shape) == 2 else None,
    )
    solution = ls.Problem([band], [ls.Component("a", [1], ls.LaplacianPrior(1e3))]).solve(tol=1e-6)
    np.testing.assert_allclose(solution.map("a"), 3.0, atol=1e-3)


@pytest.mark.parametrize("shape", [PATCH, SPHERE])
@pytest.mark.parametrize("offsets", [False, "monopole"])
def test_relaxation_reaches_eq_17_and_knows_its_error(shape, offsets):
    bands, components = pixel_sky(shape, offsets=offsets)
    problem, seen = ls.Problem(bands, components), []
    solution = problem.solve(method="relaxation", progress=seen.append)
    assert DensePixels(bands, components).error(solution) <= solution.error <= 0.1
    assert solution.iterations == len(seen) - 1 > problem.solve().iterations


def test_a_step_of_relaxation_is_the_corrected_eq_19_and_failure_keeps_it():
    bands, components = pixel_sky(PATCH)
    dense, b = DensePixels(bands, components), np.diag(np.repeat([0.5, 2.0, 1.0], np.prod(PATCH)))
    x = np.zeros(len(b))
    for _ in range(3):
        x = np.linalg.solve(dense.matrix - dense.precision + b, dense.rhs + (b - dense.precision) @ x)
    with pytest.raises(ls.ConvergenceError, match="3 iterations") as failure:
        ls.Problem(bands, components).solve(method="relaxation", maxiter=3)
    last = failure.value.last
    np.testing.assert_allclose(last.x, x, atol=1e-9)
    assert dense.error(last) <= last.error <= 1.01 * dense.error(last)


@pytest.mark.parametrize("offsets", [False, True])
def test_the_svd_gives_least_squares_and_its_rank(offsets):
    bands, components = pixel_sky(PATCH, FLAT, offsets=offsets)
    problem = ls.Problem(bands, with_varying_dust(components, PATCH))
    solution = problem.solve(method="svd")
    assert solution.iterations == 1
    np.testing.assert_allclose(solution.map("dust"), problem.solve(tol=1e-4).map("dust"), atol=1e-5)
    np.testing.assert_array_equal(solution.rank, np.minimum(sum(band.mask for band in bands), 3))
    assert f"{solution.undetermined} undetermined" in repr(solution)


def test_methods_refuse_what_they_cannot_solve():
    bands, components = pixel_sky(PATCH, (None, 2.0, None))
    problem = ls.Problem(bands, components)
    with pytest.raises(ls.InputError, match="must be one of"):
        problem.solve(method="jacobi")
    with pytest.raises(ls.InputError, match="prior of 'dust' to None"):
        problem.solve(method="svd")
    with pytest.raises(ls.InputError, match="needs pixel unknowns"):
        ls.Problem([replace(band, fwhm=20.0) for band in bands], pixel_sky(PATCH)[1]).solve(method="relaxation")


def without_theta(components):
    return [replace(c, prior=ls.LaplacianPrior()) if isinstance(c.prior, ls.LaplacianPrior) else c for c in components]


def theta_ratios(bands, components):
    found = ls.Problem(bands, without_theta(components)).components
    return [f.prior.theta / c.prior.theta for f, c in zip(found, components, strict=True)]


def test_eq_18_is_the_roughness_less_the_noise():
    data = np.random.default_rng(0).normal(0, 3, (40, 50))
    band = ls.Band(frequency=100.0, data=data, variance=4.0, pixel_size=5.0)
    (component,) = ls.Problem([band], [ls.Component("a", [1], ls.LaplacianPrior())]).components
    roughness = np.mean((dense_laplacian(data.shape) @ data.ravel()) ** 2)
    assert 1 / component.prior.theta == pytest.approx(roughness - 0.7935 * 4, rel=0.02)


@pytest.mark.parametrize("shape", [(96, 80), (12 * 32**2,)])
@pytest.mark.parametrize("case", ["plain", "offsets", "beams"])
def test_eq_18_recovers_theta_under_a_mask(shape, case):
    options = {"offsets": {"offsets": True}, "beams": {"fwhm": 20.0 if len(shape) == 2 else 200.0}}.get(case, {})
    bands, components = pixel_sky(shape, (0.05, 2.0, 0.5), **options)
    common = np.any([band.mask for band in bands], axis=0) if case == "beams" else None
    bands = draw_sky([b if common is None else replace(b, mask=common) for b in bands], components, seed=1).bands
    if case == "offsets":
        bands = [replace(band, data=band.data + 1000 * index) for index, band in enumerate(bands)]
    np.testing.assert_allclose(np.log(theta_ratios(bands, components)), 0, atol=0.35)


def test_eq_18_with_mixed_nsides_and_a_harmonic_prior_for_a_missing_band():
    bands = [ls.Band(frequency=f, data=np.zeros(12 * n**2), variance=0.01) for f, n in ((100.0, 16), (353.0, 32))]
    components = [
        ls.Component("cmb", [1, 1], ls.HarmonicPrior(0.1 / (1 + np.arange(96.0)) ** 2)),
        ls.Component("dust", [0.3, 9], ls.LaplacianPrior(2.0)),
        ls.Component("synchrotron", [4, 0.1], ls.LaplacianPrior(0.5)),
    ]
    np.testing.assert_allclose(np.log(theta_ratios(draw_sky(bands, components, seed=2).bands, components)), 0, atol=0.2)


def test_eq_18_stays_finite_for_an_absent_component():
    band = ls.Band(frequency=100.0, data=np.zeros((40, 50)), variance=4.0, pixel_size=5.0)
    (component,) = ls.Problem([band], [ls.Component("a", [1], ls.LaplacianPrior())]).components
    assert 1 < component.prior.theta < 100


@pytest.mark.parametrize("fwhm", [None, 20.0])
def test_eq_18_refuses_with_too_few_bands(fwhm):
    bands, components = pixel_sky(PATCH, masked=False, fwhm=fwhm)
    with pytest.raises(ls.InputError, match=r"'cmb'.*give LaplacianPrior\(theta\)"):
        ls.Problem(bands[:2], [replace(c, sed=c.sed[:2]) for c in without_theta(components)])
