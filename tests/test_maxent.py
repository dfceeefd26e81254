"""Maximum entropy, against its Wiener limit and a dense Newton iteration."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from dense import Dense, dct_basis, red_spectrum, sphere_sky

import linsep as ls
from linsep.simulate import planck_like

PIXEL = 10.0  # arcmin
AREA = np.radians(PIXEL / 60) ** 2
SPECTRUM = 12 * AREA / (1 + (np.arange(1600) / 200) ** 2)


class PatchSky:
    """Sparse sources and a Gaussian field on a masked patch, with the dense E of both."""

    def __init__(self, size=12, seed=0, m=0.05, alpha=0.5, columns=((1.0, 1.0), (2.0, 0.3)), noise=0.3, sparse=True):
        rng, count = np.random.default_rng(seed), size * size
        basis, ell = dct_basis((size, size), PIXEL)
        self.root = (basis * np.sqrt(np.interp(ell, np.arange(1600), SPECTRUM) * AREA)) @ basis.T
        smooth = (basis * np.exp(-0.5 * (ell * np.radians(15 / 60)) ** 2 / (8 * np.log(2))) * AREA) @ basis.T
        hidden = rng.normal(size=(2, count))
        if sparse:
            hidden[0] *= 5 * (rng.random(count) < 0.04)
        self.truth, self.count = (self.root @ hidden[0]).reshape(size, size), count
        self.response = np.kron(columns, smooth @ self.root)
        variance = noise**2 * rng.uniform(0.5, 2, (len(columns), size, size))
        self.data = self.response @ hidden.ravel() + np.sqrt(variance).ravel() * rng.normal(size=variance.size)
        mask = np.hypot(*(np.indices((size, size)) - 3)) > 2
        self.weights = (mask / variance).ravel()
        beam = {"pixel_size": PIXEL, "fwhm": 15.0, "pixel_window": False, "mask": mask}
        self.bands = [
            ls.Band(frequency=100.0 + index, data=data, variance=variance[index], **beam)
            for index, data in enumerate(self.data.reshape(variance.shape))
        ]
        first, second = np.transpose(columns)
        self.components = [
            ls.Component("sources", first, ls.EntropyPrior(SPECTRUM, m=m, alpha=alpha), lmax=len(SPECTRUM) - 1),
            ls.Component("field", second, ls.HarmonicPrior(SPECTRUM), lmax=len(SPECTRUM) - 1),
        ]
        self.m, self.problem = m, ls.Problem(self.bands, self.components, padding=0)

    def minimum(self, alpha, theta=1.0):
        """The whitened unknowns at the minimum of E, the Hessian there and the diagonal of its prior part."""
        information = self.response.T @ (self.weights[:, None] * self.response)
        pull, z, n = self.response.T @ (self.weights * self.data), np.zeros(2 * self.count), self.count
        for _ in range(200):
            prior = np.concatenate([alpha / np.hypot(z[:n], 2 * self.m), np.full(n, theta)])
            slope = np.concatenate([alpha * np.arcsinh(z[:n] / (2 * self.m)), theta * z[n:]])
            step = scipy.linalg.solve(information + np.diag(prior), pull - information @ z - slope, assume_a="pos")
            z += step * (1 if np.abs(step).max() < self.m else 0.5)
            if np.abs(step).max() < 1e-10:
                return z, information + np.diag(prior), prior
        raise AssertionError("the dense iteration did not converge")

    def error(self, solution, alpha, theta=1.0):
        z, hessian, _ = self.minimum(alpha, theta)
        found = [np.linalg.solve(self.root, solution.map(name).ravel()) for name in ("sources", "field")]
        miss = np.concatenate(found) - z
        return np.sqrt(miss @ hessian @ miss)


def with_entropy(component, **options):
    return replace(component, prior=ls.EntropyPrior(component.prior.cl, **options))


@pytest.mark.parametrize(
    ("m", "alpha", "tol"), [(1.0, 2.0, 0.1), (0.05, 0.5, 0.1), (0.002, 0.3, 0.1), (0.05, 0.1, 1e-5)]
)
def test_the_reported_error_bounds_the_distance_from_the_dense_minimum(m, alpha, tol):
    sky = PatchSky(m=m, alpha=alpha)
    solution = sky.problem.solve(tol)
    assert sky.error(solution, alpha) <= solution.error <= tol
    assert len(solution.history) == solution.iterations + 1


@pytest.mark.parametrize("entropic", [(0,), (0, 1)])
def test_the_wiener_limit_on_the_sphere(entropic):
    bands, components = sphere_sky()
    cl = components[0].prior.cl
    cl[:2] = np.inf, 0
    dense = Dense(bands, components)

    def error(m, alpha):
        mixed = [with_entropy(c, m=m, alpha=alpha) if i in entropic else c for i, c in enumerate(components)]
        return dense.error(ls.Problem(bands, mixed).solve(1e-4))

    assert error(1e3, None) < 2e-4
    assert error(1e3, 2e3) < 2e-4
    assert error(1e3, 4e3) > 1


def test_the_wiener_limit_with_a_margin_a_mean_and_a_varying_index():
    sky = PatchSky()
    sed = ls.sed.PowerLaw(beta=np.random.default_rng(0).normal(-3, 3, (12, 12)), pivot=90.0)
    gaussian = ls.Component("sources", sed, ls.HarmonicPrior(SPECTRUM), mean=sky.truth / 2)
    wiener = ls.Problem(sky.bands, [gaussian]).solve(1e-4)
    miss = ls.Problem(sky.bands, [with_entropy(gaussian, m=1e4)]).solve(1e-4).x - wiener.x
    assert miss @ wiener.system.matrix.apply(miss) < 3e-4**2


def test_a_poor_start_and_new_data_reach_the_same_minimum():
    sky = PatchSky(m=0.01)
    other = sky.problem.solve(data=[-30 * band.data for band in sky.bands])
    assert sky.error(sky.problem.solve(start=other), 0.5) < 0.1


def test_running_out_of_iterations_raises_with_the_last_iterate():
    seen = []
    with pytest.raises(ls.ConvergenceError, match="12 iterations") as caught:
        PatchSky().problem.solve(1e-6, maxiter=12, progress=lambda now: seen.append(now.iteration))
    last = caught.value.last
    assert (last.converged, last.iterations, seen) == (False, 12, list(range(13)))
    assert last.map("sources").std() > 0.1


def test_a_tolerance_below_rounding_is_reported_as_that():
    with pytest.raises(ls.ConvergenceError, match="rounding"):
        PatchSky(size=6).problem.solve(1e-17)


def test_masks_beams_and_a_small_m_cost_few_iterations():
    sky = planck_like(16)
    *others, dust = sky.components
    wiener, entropic = (
        ls.Problem(sky.bands, [*others, last]).solve() for last in (dust, with_entropy(dust, m=0.01, alpha=0.15))
    )
    assert entropic.iterations <= 5 * wiener.iterations


def test_what_an_entropy_prior_cannot_do_is_refused():
    bands, components = sphere_sky()
    problem = ls.Problem(bands, [with_entropy(components[0]), components[1]])
    with pytest.raises(ls.InputError, match=r"'cmb'.*Gaussian"):
        problem.sample()
    with pytest.raises(ls.InputError, match=r"'cmb'.*Gaussian"):
        problem.log_evidence()
    polarized = ls.Band(frequency=100.0, data=np.ones((3, 48)), variance=1.0)
    prior = ls.EntropyPrior(np.outer([1, 1, 1, 0], red_spectrum(4)))
    with pytest.raises(ls.InputError, match="intensity only"):
        ls.Problem([polarized], [ls.Component("cmb", ls.sed.CMB(), prior)])


def dense_balance(sky, alpha, theta):
    """ln(−2α𝒮/γ) and ln(θq/γ), from the dense minimum and the dense trace."""
    z, hessian, prior = sky.minimum(alpha, theta)
    h, field = np.split(z, 2)
    entropy = np.sum(np.hypot(h, 2 * sky.m) - 2 * sky.m - h * np.arcsinh(h / (2 * sky.m)))
    gamma = (1 - prior * np.diag(np.linalg.inv(hessian))).reshape(2, -1).sum(axis=1)
    return np.log(np.array([-2 * alpha * entropy, theta * field @ field]) / gamma)


@pytest.mark.parametrize(("m", "alpha"), [(0.05, None), (0.5, 30.0)])
def test_alpha_and_theta_satisfy_their_equations_against_a_dense_trace(m, alpha):
    sky = PatchSky(m=m, alpha=alpha)
    fit = sky.problem.maximize_evidence(probes=24)
    assert fit.alpha == {"sources": fit.theta["sources"]} == {"sources": fit.components[0].prior.alpha}
    assert np.abs(dense_balance(sky, fit.alpha["sources"], fit.theta["field"])).max() < 0.04
    assert np.abs(dense_balance(sky, 1.3 * fit.alpha["sources"], fit.theta["field"])[0]) > 0.1
    assert sky.error(fit.solution, fit.alpha["sources"], fit.theta["field"]) < 0.1


def test_for_large_m_alpha_is_2m_theta_and_noise_is_fitted_along():
    sky = PatchSky(m=100.0, alpha=None, sparse=False, columns=((1.0, 0.0), (2.0, 0.0)))
    entropic = sky.components[0]
    fit, gaussian = (
        ls.Problem(sky.bands, [component], padding=0).maximize_evidence(noise=[0], probes=8)
        for component in (entropic, replace(entropic, prior=ls.HarmonicPrior(SPECTRUM)))
    )
    assert fit.alpha["sources"] / 200 == pytest.approx(gaussian.theta["sources"], rel=0.04)
    assert fit.theta_error["sources"] == pytest.approx(gaussian.theta_error["sources"], rel=0.1)
    assert fit.noise_scale == pytest.approx(gaussian.noise_scale, rel=0.03)


def test_it_beats_the_wiener_filter_on_a_sparse_sky():
    sky = PatchSky(size=32, m=0.01, alpha=None, columns=((1.0, 0.0),), noise=0.3)
    entropic = sky.components[0]
    fitted = ls.Problem(sky.bands, [entropic], padding=0).maximize_evidence().solution
    wiener = ls.Problem(sky.bands, [replace(entropic, prior=ls.HarmonicPrior(SPECTRUM))], padding=0).solve()
    assert (fitted.map("sources") - sky.truth).std() < 0.85 * (wiener.map("sources") - sky.truth).std()


def test_an_alpha_fitted_to_pure_noise_brings_a_warning(caplog):
    sky = PatchSky(columns=((1.0, 0.0),), noise=100.0)
    ls.Problem(sky.bands, sky.components[:1], padding=0).maximize_evidence(probes=1)
    assert "'sources': the data show no power" in caplog.text
