"""ln Z, its gradient and its maximum, against dense Gaussians and skies drawn from the prior."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from dense import Dense, sphere_sky
from dense_evidence import (
    CASES,
    DenseEvidence,
    blank_bands,
    components_with,
    flat,
    laplacian_sky,
    red,
    small_problem,
    thetas,
)

import linsep as ls
from linsep.simulate import draw_sky


def with_thetas(components, values):
    return [replace(c, prior=replace(c.prior, theta=value)) for c, value in zip(components, values, strict=True)]


def sphere(nside, components, seed=0, masked=True, **options):
    rng = np.random.default_rng(seed)
    return draw_sky(blank_bands((12 * nside**2,), rng, masked, fwhm=2400 / nside, **options), components, rng).bands


def test_the_oracle_is_the_density_of_the_data():
    bands, components = sphere_sky()
    dense = Dense(bands, components)
    seen = dense.weights > 0
    response = dense.response[seen]
    covariance = response / dense.precision @ response.T + np.diag(1 / dense.weights[seen])
    density = scipy.stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    expected = scipy.stats.multivariate_normal(cov=density).logpdf(dense.data[seen])
    assert DenseEvidence(ls.Problem(bands, components)).value() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_value_gradient_and_maximum_match_the_dense_ones(case):
    problem = small_problem(case)
    probes = 12 if "pixel" in case else 6  # a few modes give the pixels' probes heavy tails
    dense, found = DenseEvidence(problem), problem.log_evidence(seed=1, probes=probes)
    assert abs(found.value - dense.value()) < 3.5 * found.error < 8
    assert (np.abs(flat(found.gradient) - dense.gradient()) < 4 * flat(found.gradient_error)).all()
    fit = problem.maximize_evidence(probes=3)
    assert (np.abs(DenseEvidence(fit.problem).gradient() * flat(fit.theta_error)) < 0.6).all()


def test_pulls_are_standard():
    problem = small_problem("pixel patch, flat")
    dense = DenseEvidence(problem)
    value, gradient = dense.value(), dense.gradient()
    runs = [problem.log_evidence(seed, probes=12) for seed in range(16)]
    for pulls in (
        np.array([(run.value - value) / run.error for run in runs]),
        np.array([(flat(run.gradient) - gradient) / flat(run.gradient_error) for run in runs]),
    ):
        assert abs(pulls.mean()) < 0.6 and 0.7 < pulls.std() < 1.4


def test_without_a_mask_the_model_is_exact():
    problem = ls.Problem(*laplacian_sky(8, 1.0, 0))
    dense, found = DenseEvidence(problem), problem.log_evidence(probes=4)
    assert found.value == pytest.approx(dense.value(), abs=1e-5) and found.error < 1e-5
    np.testing.assert_allclose(flat(found.gradient), dense.gradient(), atol=1e-4)


def test_lanczos_and_the_path_agree_and_an_accuracy_is_met():
    problem = small_problem("patch")
    value = DenseEvidence(problem).value()
    for method in ("lanczos", "path"):
        found = problem.log_evidence(accuracy=0.7, method=method)
        assert abs(found.value - value) < 3.5 * found.error <= 3.5 * 0.71


def test_seeds_repeat_and_units_do_not_matter():
    problem = small_problem("sphere")
    assert problem.log_evidence(3, probes=4).value == problem.log_evidence(3, probes=4).value
    assert problem.log_evidence(3, probes=4).value != problem.log_evidence(4, probes=4).value
    bands = [replace(b, data=b.data * 1e-6, variance=b.variance * 1e-12, unit="K_CMB") for b in problem.bands]
    components = [
        replace(c, sed=np.multiply(c.sed, 1e6), prior=replace(c.prior, cl=c.prior.cl * 1e-12))
        for c in problem.components
    ]
    kelvin, fit = ls.Problem(bands, components), problem.maximize_evidence(3)
    np.testing.assert_allclose(flat(kelvin.maximize_evidence(3).theta), flat(fit.theta), rtol=1e-4)
    assert kelvin.log_evidence(3, probes=4).value == pytest.approx(problem.log_evidence(3, probes=4).value, abs=1e-2)
    assert problem.maximize_evidence(3).theta == fit.theta


@pytest.mark.parametrize("signal_to_noise", [10, 1, 0.1])
def test_theta_is_unbiased_from_starts_100_times_off(signal_to_noise):
    pulls = []
    for seed in range(4):
        bands, components = laplacian_sky(40, signal_to_noise, seed, masked=seed == 0 and signal_to_noise == 1)
        truth = thetas(components)
        starts = with_thetas(components, truth * 100.0 ** (-1) ** (np.arange(3) + seed))
        fit = ls.Problem(bands, starts).maximize_evidence(seed, probes=2)
        assert fit.steps <= 8
        pulls.append(np.log(flat(fit.theta) / truth) / flat(fit.theta_error))
    assert abs(np.mean(pulls)) < 0.7 and 0.6 < np.std(pulls) < 1.4


@pytest.mark.parametrize("case", ["templates", "polarised"])
def test_errors_match_the_dense_fisher_matrix(case):
    fit = small_problem(case).maximize_evidence(noise=True, probes=3)
    dense, count, step = DenseEvidence(fit.problem), len(thetas(fit.components)), 1e-4
    mean, covariance, _ = dense.moments()
    inverse, shifts, changes = np.linalg.inv(covariance), [], []
    for move in step * np.eye(count + 3):
        moved = dense.moments(dense.moved(move[:count]), np.exp(move[count:]))
        shifts.append((moved[0] - mean) / step)
        changes.append(inverse @ (moved[1] - covariance) / step)
    fisher = np.einsum("iab,jba->ij", changes, changes, optimize=True) / 2 + shifts @ inverse @ np.transpose(shifts)
    stated = np.append(flat(fit.theta_error), flat(fit.noise_scale_error))
    np.testing.assert_allclose(stated, np.sqrt(np.diag(np.linalg.inv(fisher))), rtol=0.13)


def test_the_profile_follows_the_dense_evidence():
    fit = small_problem("sphere").maximize_evidence()
    dense, (theta, fall) = DenseEvidence(fit.problem), fit.profile("cmb")
    assert theta[np.argmax(fall)] == pytest.approx(fit.theta["cmb"])
    for index in (10, 90):
        expected = dense.value(dense.moved([np.log(theta[index] / fit.theta["cmb"]), 0])) - dense.value()
        assert fall[index] == pytest.approx(expected, rel=0.35)


@pytest.mark.parametrize("start", [0.01, 1e6])
def test_an_absent_component_is_reported_as_undetected(start):
    components = components_with(ls.HarmonicPrior(red(16, 3.0)), ls.HarmonicPrior(red(16, 1.0)))
    fit = ls.Problem(sphere(8, components[:1]), with_thetas(components, [1, start])).maximize_evidence()
    assert fit.undetected == ["dust"] and fit.theta["dust"] == np.inf and "not detected" in fit.summary()
    assert 10 < fit.theta_limit["dust"] < 1e4
    assert abs(np.log(fit.theta["cmb"])) < 3 * fit.theta_error["cmb"]
    assert fit.solution.map("dust").std() < 0.1 * fit.solution.map("cmb").std()


def test_an_upper_limit_follows_the_dense_evidence_from_any_start():
    components = components_with(ls.HarmonicPrior(red(9, 3.0)), ls.HarmonicPrior(red(7, 0.02)))
    bands = sphere(4, components[:1])
    problems = [ls.Problem(bands, with_thetas(components, [1, start])) for start in (0.01, 1, 1e6)]
    fits = [problem.maximize_evidence(fit="dust", tol=0.5) for problem in problems]
    limits = [fit.theta_limit["dust"] for fit in fits]
    dense = DenseEvidence(fits[0].problem)
    ratio = np.linalg.solve(dense.moments(with_thetas(components, [1, limits[0]]))[1], dense.moments()[1])
    expected_fall = (np.trace(ratio) - len(ratio) - np.linalg.slogdet(ratio)[1]) / 2
    assert expected_fall == pytest.approx(1.35, rel=0.3) and max(limits) < 1.5 * min(limits)


def test_a_spectrum_in_kelvin_squared_is_not_taken_for_an_absent_component():
    components = components_with(ls.HarmonicPrior(red(9, 3.0)), ls.HarmonicPrior(red(7, 1.0)))
    slipped = [components[0], replace(components[1], prior=ls.HarmonicPrior(red(7, 1e-12)))]
    fit = ls.Problem(sphere(4, components), slipped).maximize_evidence(fit="dust", probes=1)
    assert not fit.undetected and abs(np.log(fit.theta["dust"] / 1e-12)) < 3 * fit.theta_error["dust"]


def test_a_component_that_no_band_sees_is_undetected_and_a_loose_tolerance_keeps_its_probes():
    problem = small_problem("sphere")
    cmb, dust = problem.components
    fit = problem.with_components([cmb, replace(dust, sed=[0, 0, 0])]).maximize_evidence(probes=2, tol=3)
    assert fit.undetected == ["dust"] and fit.probes == 2 and fit.steps < 6


def test_a_spectrum_and_the_noise_are_learnt_from_nothing():
    truth = components_with(ls.HarmonicPrior(red(32, 30.0)), ls.HarmonicPrior(red(96, 500.0, -3.3)), lmax=32)
    bands = sphere(16, truth, offsets=True)
    stated = [replace(band, variance=band.variance * slip) for band, slip in zip(bands, (4, 1, 0.3), strict=True)]
    unknown = [truth[0], replace(truth[1], prior=ls.PowerLawPrior(), lmax=32)]
    steps = []
    fit = ls.Problem(stated, unknown).maximize_evidence(fit=["dust"], noise=True, probes=1, progress=steps.append)
    assert list(fit.theta) == ["dust"] and fit.components[0] is truth[0]
    assert abs(fit.slope["dust"] + 3.3) < 3 * fit.slope_error["dust"] < 0.4
    pivot = round(fit.pivot["dust"])
    assert abs(np.log(fit.spectra["dust"][pivot] / truth[1].prior.cl[pivot])) < 3 * fit.theta_error["dust"]
    assert (np.abs(np.log(flat(fit.noise_scale) * [4, 1, 0.3])) < 3 * flat(fit.noise_scale_error)).all()
    assert [step.applications for step in steps] == list(range(1, fit.applications + 1))
    again = ls.Problem(fit.bands, fit.components).solve(tol=0.01)
    miss = again.x - fit.solution.x
    assert miss @ again.system.matrix.apply(miss) < 0.11**2


@pytest.mark.parametrize("form", ["bands", [0, 8, 14, 20, 33]])
def test_band_powers_recover_a_bump(form):
    ell = np.arange(33)
    truth = red(32, 30.0) * (1 + 5 * ((ell >= 14) & (ell < 20)))
    bands = sphere(16, components_with(ls.HarmonicPrior(truth)))
    fit = ls.Problem(bands, components_with(ls.HarmonicPrior(red(32, 1.0)))).maximize_evidence(fit={"cmb": form})
    powers = fit.band_powers["cmb"]
    assert len(powers) >= 4 and [p.lmin for p in powers[1:]] == [p.lmax + 1 for p in powers[:-1]]
    for power in powers:
        inside = slice(power.lmin, power.lmax + 1)
        to_dl = (ell * (ell + 1) / (2 * np.pi))[inside]
        assert power.dl == pytest.approx(np.mean(to_dl * fit.spectra["cmb"][inside]))
        assert abs(power.dl - np.mean(to_dl * truth[inside])) < 3.5 * power.error and power.detected


def test_polarisation_has_a_theta_for_each_field_that_it_holds():
    spectra = np.outer([30.0, 10.0, 0.0, 8.0], red(16, 1.0))
    bands = sphere(8, components_with(ls.HarmonicPrior(spectra, (0.1, 8.0, 1.0))), stokes=(3,))
    fit = ls.Problem(bands, components_with(ls.HarmonicPrior(spectra))).maximize_evidence(probes=2)
    assert (np.abs(np.log(fit.theta["cmb"] / [0.1, 8, 1]))[:2] < 3 * fit.theta_error["cmb"][:2]).all()
    assert np.isnan(fit.theta["cmb"][2]) and not fit.undetected
    np.testing.assert_allclose(fit.spectra["cmb"][:, 2:], fit.solution.prior_spectrum("cmb")[:, 2:])
    learnt = ls.Problem(bands, components_with(ls.PowerLawPrior(), lmax=16)).maximize_evidence(probes=2)
    assert (np.abs(learnt.slope["cmb"][:2] + 2) < 3 * learnt.slope_error["cmb"][:2]).all()
    assert learnt.theta["cmb"][2] == np.inf


def test_running_out_of_steps_raises_with_the_fit_so_far():
    problem = small_problem("sphere")
    with pytest.raises(ls.ConvergenceError, match="from its maximum") as failure:
        problem.with_components(with_thetas(problem.components, [1e3, 1e-3])).maximize_evidence(maxiter=1)
    assert not failure.value.last.converged and "NO maximum" in repr(failure.value.last)


@pytest.mark.parametrize(
    ("case", "options", "cause"),
    [
        ("sphere", {"fit": ["dusty"]}, "the components are"),
        ("sphere", {"fit": {"dust": "index"}}, "rising edges"),
        ("sphere", {"fit": {"dust": [5, 2]}}, "rising edges"),
        ("sphere", {"fit": {"dust": [2, (5, 9)]}}, "rising edges"),
        ("sphere", {"fit": {"dust": [50, 60]}}, "holds no mode"),
        ("sphere", {"fit": []}, "nothing to fit"),
        ("sphere", {"noise": ["70"]}, "the bands are"),
        ("sphere", {"noise": 1}, "list of bands"),
        ("sphere", {"fit": True}, "the components are"),
        ("sphere", {"probes": 0}, "probes"),
        ("sphere", {"tol": -1}, "tolerance"),
        ("pixel patch", {"fit": {"dust": "slope"}}, "need a harmonic prior"),
        ("pixel patch, flat", {"fit": "cmb"}, "no prior holds it"),
    ],
)
def test_bad_requests_are_refused(case, options, cause):
    with pytest.raises(ls.InputError, match=cause):
        small_problem(case).maximize_evidence(**options)
