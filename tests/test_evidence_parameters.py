"""Fits of SEDs, gains, noise spectra and users' own parts, and what a fit says of itself, against dense Gaussians."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.sparse
from dense_evidence import DenseEvidence, blank_bands, components_with, flat, red, small_problem

import linsep as ls
from linsep.inference.evidence import solves
from linsep.simulate import draw_sky

DUST = ls.sed.Dust(beta=1.55, temperature=20.0, pivot=353.0)


def dusty_sky(seed=0, dust=0.5, **options):
    """A CMB and dust in three bands under a mask."""
    rng = np.random.default_rng(seed)
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(red(8, 10.0))),
        ls.Component("dust", DUST, ls.HarmonicPrior(red(8, dust, -2.5))),
    ]
    return draw_sky(blank_bands((192,), rng, fwhm=600.0, **options), components, rng).bands, components


def assert_dense_maximum(moved, errors, rtol=0.2):
    """`moved(step)` is the problem whose parameters are `step` from the fit, for which `errors` are stated."""
    moments = [DenseEvidence(moved(step)) for step in (0 * errors, *np.diag(1e-3 * errors))]
    gradient = np.array([dense.value() - moments[0].value() for dense in moments[1:]]) / 1e-3
    (mean, covariance, free), *others = (dense.moments() for dense in moments)
    inverse = np.linalg.inv(covariance)
    inverse -= inverse @ free @ np.linalg.solve(free.T @ inverse @ free, free.T @ inverse)
    changes = np.array([inverse @ (other[1] - covariance) for other in others]) / 1e-3
    shifts = np.array([other[0] - mean for other in others]) / 1e-3
    dense = np.linalg.inv(np.einsum("iab,jba->ij", changes, changes) / 2 + shifts @ inverse @ shifts.T)
    np.testing.assert_allclose(np.sqrt(np.diag(dense)), 1, rtol=rtol)
    assert np.abs(dense @ gradient).max() < 0.8


def with_theta(component, step):
    return replace(component, prior=replace(component.prior, theta=component.prior.theta * np.exp(step)))


@pytest.mark.parametrize("has_mean", [False, True])
def test_an_index_and_a_gain_are_at_the_dense_maximum_with_its_errors(has_mean):
    bands, (cmb, dust) = dusty_sky()
    dust = replace(dust, sed=DUST.with_parameters(beta=2.2))
    if has_mean:
        dust = replace(dust, mean=ls.Problem(bands, [cmb, dust]).solve().map("dust"), prior=with_theta(dust, 2).prior)
    bands[0] = replace(bands[0], gain=1.3)
    fit = ls.Problem(bands, [cmb, dust]).maximize_evidence(fit="cmb", seds={"dust": "beta"}, gains=["70 GHz"])
    beta = fit.sed_parameters["dust"]["beta"]
    assert fit.components[1].sed.beta == beta and fit.bands[0].gain == fit.gain["70 GHz"]

    def moved(step):
        dust = replace(fit.components[1], sed=DUST.with_parameters(beta=beta + step[1]))
        first = replace(fit.bands[0], gain=fit.gain["70 GHz"] + step[2])
        return ls.Problem([first, *fit.bands[1:]], [with_theta(fit.components[0], step[0]), dust])

    errors = [fit.theta_error["cmb"], fit.sed_parameters_error["dust"]["beta"], fit.gain_error["70 GHz"]]
    assert_dense_maximum(moved, np.array(errors))


def test_a_free_column_is_at_the_dense_maximum_with_its_errors():
    bands, (cmb, dust) = dusty_sky(offsets=True)
    fit = ls.Problem(bands, [cmb, replace(dust, sed=[3.0, 3.0, 12.9])]).maximize_evidence(seds={"dust": "free"})
    column, errors = fit.columns["dust"], fit.columns_error["dust"]
    assert column[2] == 12.9 and errors[2] == 0 and "dust: response in 70 GHz" in fit.summary()

    def moved(step):
        dust = replace(with_theta(fit.components[1], step[1]), sed=column + np.append(step[2:], 0))
        return ls.Problem(bands, [with_theta(fit.components[0], step[0]), dust])

    assert_dense_maximum(moved, np.append(flat(fit.theta_error), errors[:2]))


def test_the_index_of_a_component_with_no_prior_is_that_of_least_squares():
    bands, components = dusty_sky(dust=1e3, masked=False)
    free = [replace(c, prior=None, lmax=8) for c in components]

    def problem(beta):
        return ls.Problem(bands, [free[0], replace(free[1], sed=DUST.with_parameters(beta=beta))])

    fit = problem(1.9).maximize_evidence(seds={"dust": "beta"})
    beta, error = fit.sed_parameters["dust"]["beta"], fit.sed_parameters_error["dust"]["beta"]
    below, at, above = (
        sum(chi.value for chi in problem(beta + step).solve(1e-3).chi_squared.values()) for step in (-error, 0, error)
    )
    assert abs(above - below) < 1 and (above + below) / 2 - at == pytest.approx(1, rel=0.3)


def test_the_level_and_the_knee_of_the_noise_are_at_the_dense_maximum():
    bands, components = dusty_sky(noise_spectrum=ls.Knee(6.0, -2.0))
    stated = [replace(bands[0], noise_spectrum=ls.Knee(2.0, -2.0), noise_scale=5.0), *bands[1:]]
    fit = ls.Problem(stated, components).maximize_evidence(fit=[], noise={"70 GHz": "knee"})
    knee = fit.knee["70 GHz"]
    assert fit.bands[0].noise_spectra["I"].ell == knee
    assert fit.bands[0].noise_scale == pytest.approx(5 * fit.noise_scale["70 GHz"])

    def moved(step):
        scale = fit.bands[0].noise_scale * np.exp(step[0])
        first = replace(bands[0], noise_scale=scale, noise_spectrum=ls.Knee(knee * np.exp(step[1]), -2.0))
        return ls.Problem([first, *bands[1:]], components)

    assert_dense_maximum(moved, np.array([fit.noise_scale_error["70 GHz"], fit.knee_error["70 GHz"]]))


def test_the_level_of_smoothed_noise_is_not_dragged_down_by_the_empty_modes():
    rng = np.random.default_rng(0)
    cmb = ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(red(40, 0.3)))
    blank = blank_bands((3072,), rng, fwhm=450.0, noise_spectrum=ls.Smoothed(450.0))
    bands = draw_sky([replace(band, variance=1.0) for band in blank], [cmb], rng).bands
    fit = ls.Problem([replace(band, variance=30.0) for band in bands], [cmb]).maximize_evidence(noise=True, probes=2)
    assert (np.abs(np.log(30 * flat(fit.noise_scale))) < 3 * flat(fit.noise_scale_error)).all()
    assert abs(np.log(fit.theta["cmb"])) < 3 * fit.theta_error["cmb"] and flat(fit.noise_scale_error).max() < 0.12


@dataclass
class NeighbourNoise:
    """A model with no root, whose N⁻¹ links each pixel to the next."""

    weights: np.ndarray

    def inverse(self, maps):
        whitened = maps * np.sqrt(self.weights)
        return np.sqrt(self.weights) * (whitened + 0.3 * (np.roll(whitened, 1) + np.roll(whitened, -1)))


def test_a_noise_model_needs_no_root():
    bands, components = dusty_sky(masked=False)
    own = [replace(band, variance=None, noise=NeighbourNoise(1 / band.variance)) for band in bands]
    fit = ls.Problem(own, components).maximize_evidence()
    system = fit.problem.system
    covariance = np.linalg.inv(system.matrix.dense())
    x = covariance @ system.rhs()
    precision = np.diag(system.prior.operator.dense())
    twice_gradient = (precision * (np.diag(covariance) + x**2) - 1).reshape(2, -1).sum(axis=1)
    assert (np.abs(twice_gradient / 2 * flat(fit.theta_error)) < 0.8).all()


def test_a_term_takes_its_share_of_a_prior_and_needs_a_root():
    problem = small_problem("sphere")
    size = problem.space_of("dust").size
    root = 0.4 * scipy.sparse.diags_array([1.0, -0.5], offsets=[0, 1], shape=(size, size))
    fit = problem.with_terms([ls.Term("extra", root=root, components="dust")]).maximize_evidence(fit="dust")
    system = fit.problem.system
    covariance = np.linalg.inv(system.matrix.dense())
    x = covariance @ system.rhs()
    twice_gradient = (np.diag(system.prior.operator.dense()) * (np.diag(covariance) + x**2) - 1)[-size:].sum()
    assert abs(twice_gradient / 2 * fit.theta_error["dust"]) < 0.8
    with pytest.raises(ls.InputError, match=r"'extra'.*root"):
        problem.with_terms([ls.Term("extra", root.T @ root, components="dust")]).maximize_evidence()


@pytest.mark.parametrize("seed", range(2))
def test_components_that_look_alike_are_neither_dropped_nor_sure(seed):
    spectra = red(11, 1.0), red(11, 1e-3, -2.3)
    components = [
        ls.Component(n, [1, r], ls.HarmonicPrior(c)) for n, r, c in zip("ab", (1, 1.02), spectra, strict=True)
    ]
    blank = [ls.Band(frequency=frequency, data=np.zeros(192), variance=0.01) for frequency in (100.0, 143.0)]
    fit = ls.Problem(draw_sky(blank, components, seed).bands, components).maximize_evidence()
    assert "a" not in fit.undetected and fit.confused["b"] == ["a"] and "cannot be told from a" in fit.summary()
    assert all(abs(np.log(fit.theta[name])) < 4 * fit.theta_error[name] for name in "ab")


def test_a_band_power_that_is_low_under_a_mask_has_the_dense_error():
    edges = [2, 5, 8, 11]
    ell = np.arange(11)
    inside = [(low <= ell) & (ell < low + 3) for low in edges[:-1]]
    cl = red(10, 1e3)
    band = ls.Band(frequency=100.0, data=np.zeros(192), variance=1.0, mask=np.arange(192) >= 112)
    bands = draw_sky([band], [ls.Component("cmb", [1.0], ls.HarmonicPrior(cl * np.where(inside[1], 0.01, 1)))], 0).bands
    fit = ls.Problem(bands, [ls.Component("cmb", [1.0], ls.HarmonicPrior(cl))]).maximize_evidence(fit={"cmb": edges})

    def moved(step):
        return ls.Problem(
            bands, [ls.Component("cmb", [1.0], ls.HarmonicPrior(fit.spectra["cmb"] * (1 + step @ inside)))]
        )

    errors = np.array([power.error / power.dl for power in fit.band_powers["cmb"]])
    assert fit.spectra["cmb"][6] < 0.1 * cl[6]
    assert_dense_maximum(moved, errors, rtol=0.35)


def test_the_data_of_a_smooth_fit_show_a_bump():
    ell = np.arange(33)
    truth = components_with(ls.HarmonicPrior(red(32, 30.0) * (1 + 2 * ((ell >= 11) & (ell < 16)))))
    bands = draw_sky(blank_bands((3072,), np.random.default_rng(0)), truth, 0).bands
    fit = ls.Problem(bands, components_with(ls.HarmonicPrior(red(32, 30.0)))).maximize_evidence(probes=1, solve=False)
    (bump,) = (power for power in fit.data_powers["cmb"] if power.lmin == 11)
    assert bump.lmax == 15 and bump.dl == pytest.approx(3 * 30 / (2 * np.pi), rel=0.35)
    assert bump.dl > 1.8 * fit.data_powers["cmb"][-2].dl


def test_a_fit_goes_on_from_its_checkpoint_and_then_repeats_itself(tmp_path):
    problem = small_problem("sphere")
    options = {"fit": {"cmb": "bands", "dust": "theta"}, "probes": 2, "checkpoint": tmp_path / "fit.npz"}
    with pytest.raises(ls.ConvergenceError, match="maxiter"):
        problem.maximize_evidence(maxiter=1, **options)
    seen = []
    fit = problem.maximize_evidence(progress=seen.append, **options)
    again = problem.maximize_evidence(tol=0.5, solve=False, **options)
    assert seen[0].number == 2 and (again.steps, again.applications) == (fit.steps, 0)
    assert again.parameters == fit.parameters and np.array_equal(again.spectra["cmb"], fit.spectra["cmb"])
    with pytest.raises(AttributeError, match=r"problem\.solve"):
        _ = again.solution
    with pytest.raises(ls.InputError, match="other parameters"):
        problem.maximize_evidence(**options | {"fit": "cmb"})


def test_a_fit_whose_solves_do_not_settle_ends_with_the_reason(monkeypatch):
    monkeypatch.setattr(solves, "MOST_ITERATIONS", 1)
    bands, components = dusty_sky()
    with pytest.raises(ls.ConvergenceError, match=r"do not settle.*Smoothed") as failure:
        ls.Problem(bands, components, preconditioner="blocks").maximize_evidence(probes=1)
    assert failure.value.last.steps == 3 and not failure.value.last.solution.converged


def test_a_ratio_of_evidences_is_far_more_accurate_than_either():
    problem = small_problem("sphere")
    other = problem.with_components([problem.components[0], with_theta(problem.components[1], 0.2)])
    ratio = problem.log_evidence_ratio(other, probes=12)
    assert abs(ratio.value - DenseEvidence(problem).value() + DenseEvidence(other).value()) < 3.5 * ratio.error
    assert ratio.error < 0.2 * problem.log_evidence(probes=12).error
    with pytest.raises(ls.InputError, match="without a prior"):
        problem.log_evidence_ratio(ls.Problem([replace(b, offsets=True) for b in problem.bands], problem.components))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seds": {"dust": "peak"}}, r"'dust'.*no parameter 'peak'.*beta"),
        ({"seds": {"dusty": "beta"}}, "the components are"),
        ({"seds": ["dust"]}, "by component"),
        ({"gains": True}, "the gain of band '70 GHz'"),
        ({"gains": ["90"]}, "the bands are"),
        ({"noise": {"70 GHz": "knee"}}, r"'70 GHz'.*no knee"),
        ({"noise": {"70 GHz": "slope"}}, '"level" or "knee"'),
    ],
)
def test_bad_requests_are_refused(options, cause):
    with pytest.raises(ls.InputError, match=cause):
        ls.Problem(*dusty_sky()).maximize_evidence(**options)


def test_more_sed_parameters_than_the_bands_can_fix_are_refused():
    bands, components = dusty_sky()
    with pytest.raises(ls.InputError, match=r"'dust'.*only 1 of these 2"):
        ls.Problem(bands[1:], components).maximize_evidence(seds={"dust": ["beta", "temperature"]})
    with pytest.raises(ls.InputError, match='unknowns="harmonic"'):
        small_problem("pixel patch").maximize_evidence(gains=[0])
