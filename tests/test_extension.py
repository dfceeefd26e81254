"""What a pipeline adds without editing the package: priors, noise, terms, filters and solvers, against dense values."""

import pickle
import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.linalg
from dense import degrees, distance, ragged_mask, red_spectrum, synthesis
from scipy import sparse

import linsep as ls

NSIDE, LMAX, PIXELS = 4, 5, 192
MODES = (LMAX + 1) ** 2
MIXING = np.array([[1.0, 0.3], [1.0, 2.0]])
CL = red_spectrum(LMAX, 3.0)


@dataclass(frozen=True)
class Matern(ls.Prior):
    scale: float
    theta: float = 1.0

    def variances(self, geometry, lmax):
        return 3 / (1 + (geometry.modes(lmax).ell / self.scale) ** 2) ** 1.5


class Correlated:
    """A dense covariance on the observed pixels."""

    def __init__(self, covariance, seen):
        self.matrix = np.zeros((PIXELS, PIXELS))
        self.matrix[np.ix_(seen, seen)] = np.linalg.inv(covariance)
        self.weights = np.diag(self.matrix)
        self.log_determinant = np.linalg.slogdet(covariance)[1]
        self._root = np.zeros((PIXELS, PIXELS))
        self._root[np.ix_(seen, seen)] = np.linalg.cholesky(np.linalg.inv(covariance))

    def inverse(self, maps):
        return self.matrix @ maps

    def inverse_root(self, white):
        return self._root @ white


class Model:
    """Two bands and two components, both as linsep takes them and as dense matrices. `extra` is what is added."""

    def __init__(self, extra):
        rng = np.random.default_rng(3)
        seen = ragged_mask(NSIDE, rng)
        self.variances = np.tile(CL[degrees(LMAX)], 2)
        self.components = [ls.Component(n, c, ls.HarmonicPrior(CL)) for n, c in zip("ab", MIXING.T, strict=True)]
        self.noise = [np.eye(seen.sum()), np.eye(seen.sum())]
        options = [{"variance": 1.0}, {"variance": 1.0}]
        to_maps = [synthesis(NSIDE, LMAX)] * 2
        self.terms, self.q, self.linear = [], np.zeros((2 * MODES, 2 * MODES)), np.zeros(2 * MODES)
        if extra == "prior":
            self.components[1] = replace(self.components[1], prior=Matern(2.0), lmax=LMAX)
            self.variances[MODES:] = 3 / (1 + (degrees(LMAX) / 2) ** 2) ** 1.5
        elif extra == "noise":
            self.noise[0] = 0.6 ** np.abs(np.subtract.outer(*[np.flatnonzero(seen)] * 2))
            options[0] = {"noise": Correlated(self.noise[0], seen)}
        elif extra == "filter":
            high_pass = sparse.eye_array(PIXELS) - 0.9 * sparse.eye_array(PIXELS, k=3)
            options[0]["filter"] = high_pass
            to_maps = [high_pass @ to_maps[0], to_maps[1]]
        elif extra == "coupling":
            root = 2 * sparse.hstack([sparse.eye_array(MODES), -sparse.eye_array(MODES)]).tocsr()[4:]
            self.q, self.linear = (root.T @ root).toarray(), rng.normal(size=2 * MODES)
            self.terms = [ls.Term("alike", root=root, rhs=self.linear)]
        self.response = np.vstack([np.kron(row, y[seen]) for row, y in zip(MIXING, to_maps, strict=True)])
        self.covariance = scipy.linalg.block_diag(*self.noise)
        truth = np.sqrt(self.variances) * rng.normal(size=2 * MODES)
        self.data = self.response @ truth + np.linalg.cholesky(self.covariance) @ rng.normal(size=2 * seen.sum())
        maps = np.zeros((2, PIXELS))
        maps[:, seen] = self.data.reshape(2, -1)
        self.bands = [ls.Band(frequency=100.0 + i, data=maps[i], mask=seen, **options[i]) for i in range(2)]

    def problem(self, **options):
        return ls.Problem(self.bands, self.components, terms=self.terms, **options)

    def system(self, theta=1.0):
        """K and b, with the second component's θ."""
        weighted = np.linalg.solve(self.covariance, self.response).T
        prior = np.repeat([1, theta], MODES) / self.variances
        return weighted @ self.response + np.diag(prior) + self.q, weighted @ self.data + self.linear, prior

    def log_evidence(self, theta=1.0):
        k, b, prior = self.system(theta)
        exponent = self.data @ np.linalg.solve(self.covariance, self.data) - b @ np.linalg.solve(k, b)
        volumes = np.linalg.slogdet(k)[1] - np.log(prior).sum() + np.linalg.slogdet(2 * np.pi * self.covariance)[1]
        return -(exponent + volumes) / 2


@pytest.mark.parametrize("extra", ["prior", "noise", "filter", "coupling"])
def test_an_extension_goes_through_the_solve_the_draws_and_the_evidence(extra):
    model = Model(extra)
    problem, (k, b, _) = model.problem(), model.system()
    solution = problem.solve(1e-4)
    assert distance(k, b, solution.x) <= 1e-4

    draws = problem.sample(48, seed=1)
    white = np.array([draw.x - solution.x for draw in draws]) @ np.linalg.cholesky(k)
    assert white.var() == pytest.approx(1, abs=0.08)
    assert np.linalg.norm(white, 2) < 1.1 * (48**0.5 + len(k) ** 0.5)

    found = problem.log_evidence()
    assert abs(found.value - model.log_evidence()) < 4 * found.error < 4

    fit = problem.maximize_evidence(fit=["b"])
    thetas = np.geomspace(0.05, 20, 121)
    best = thetas[np.argmax([model.log_evidence(theta) for theta in thetas])]
    assert abs(np.log(fit.theta["b"] / best)) < 0.7 * fit.theta_error["b"]
    assert type(fit.components[1].prior) is type(model.components[1].prior)


def test_a_term_can_be_a_components_only_prior():
    model = Model(None)
    precision = sparse.diags_array(1 / model.variances[MODES:])
    normalisation = np.log(precision.diagonal() / (2 * np.pi)).sum() / 2
    term = ls.Term("own", precision, components="b", spectra={"b": CL}, log_normalisation=normalisation)
    problem = ls.Problem(model.bands, [model.components[0], ls.Component("b", MIXING[:, 1], lmax=LMAX)], terms=[term])
    assert distance(*model.system()[:2], problem.solve(1e-4).x) <= 1e-4
    found = problem.log_evidence()
    assert abs(found.value - model.log_evidence()) < 4 * found.error < 4
    with pytest.raises(ls.InputError, match="term 'own': it needs a `root`"):
        problem.sample()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"matrix": np.eye(5)}, "has shape"),
        ({"matrix": np.triu(np.ones((72, 72)))}, "not symmetric"),
        ({"matrix": np.diag([1.0] * 71 + [-1.0])}, "not positive"),
        ({"matrix": np.eye(72), "root": 2 * np.eye(72)}, "RᵀR = Q"),
        ({"matrix": np.eye(72), "rhs": np.ones(3)}, "72 finite numbers"),
        ({"matrix": np.eye(36), "components": "c"}, "no component 'c'"),
        ({"matrix": "identity"}, "must be an array"),
    ],
)
def test_a_bad_term_is_named_before_the_solve(options, cause):
    with pytest.raises(ls.InputError, match=f"term 'mine': .*{cause}"):
        Model(None).problem().with_terms([ls.Term("mine", **options)])


def test_a_preconditioner_of_ones_own():
    model = Model(None)
    k, b, _ = model.system()
    solution = model.problem(preconditioner=lambda system: np.linalg.inv(system.matrix.dense())).solve(1e-4)
    assert distance(k, b, solution.x) <= 1e-4
    assert solution.iterations == 1
    with pytest.raises(ls.ConvergenceError, match="preconditioner is not positive"):
        model.problem(preconditioner=lambda system: np.diag(1.0 * (np.arange(72) > 0))).solve()


def test_a_vector_from_ones_own_solver_becomes_a_solution_with_its_true_error():
    model = Model(None)
    k, b, _ = model.system()
    problem, exact = model.problem(), np.linalg.solve(k, b)
    assert problem.solution_at(exact).converged
    rough = problem.solution_at(1.1 * exact)
    assert not rough.converged
    assert rough.error == pytest.approx(distance(k, b, 1.1 * exact), rel=0.01)
    np.testing.assert_allclose(rough.map("a"), synthesis(NSIDE, LMAX) @ (1.1 * exact[:MODES]), atol=1e-10)


def test_one_draw_in_one_solve_under_a_new_prior():
    model = Model("coupling")
    first = model.problem()
    first.solve()
    problem = first.with_priors({"b": ls.HarmonicPrior(CL, theta=1.3)})
    assert problem.solver.preconditioner is first.solver.preconditioner
    assert first.with_priors({"b": ls.HarmonicPrior(CL, 9.0)}).solver.preconditioner is not first.solver.preconditioner
    k, b, _ = model.system(1.3)
    rng = np.random.default_rng(0)
    white = (np.array([problem.draw(rng).x for _ in range(40)]) - np.linalg.solve(k, b)) @ np.linalg.cholesky(k)
    assert (white**2).mean() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("batch", [None, 1, 2])
def test_many_data_sets_in_batches(batch):
    model = Model(None)
    problem, (k, b, _) = model.problem(), model.system()
    factors = [1.0, 0.0, -30.0, 2.0, 0.5]
    sets = ([factor * band.data for band in model.bands] for factor in factors)
    for factor, solution in zip(factors, problem.solve_many(sets, batch=batch), strict=True):
        assert distance(k, factor * b, solution.x) <= solution.error + 1e-9 <= 0.1
        assert solution.residual(0).shape == (PIXELS,)


def test_problems_and_results_pickle():
    problem = Model("coupling").problem().with_components(Model(None).components, {"100 GHz": 2.0})
    solution, fit = problem.solve(), problem.maximize_evidence()
    np.testing.assert_allclose(pickle.loads(pickle.dumps(problem)).solve().x, solution.x)
    received = pickle.loads(pickle.dumps(solution))
    np.testing.assert_array_equal(received.map("b"), solution.map("b"))
    assert received.chi_squared["100 GHz"].value == pytest.approx(solution.chi_squared["100 GHz"].value)
    assert pickle.loads(pickle.dumps(fit)).theta == fit.theta


def test_a_detached_solution_holds_no_map():
    seen = ragged_mask(16, np.random.default_rng(0))
    band = ls.Band(frequency=100.0, data=np.random.default_rng(1).normal(size=seen.size), variance=1.0, mask=seen)
    solution = ls.Problem(band, ls.Component("a", [1.0], ls.HarmonicPrior(CL))).solve()
    text = pickle.dumps(solution.detach())
    assert len(text) < band.data.nbytes / 2
    np.testing.assert_array_equal(pickle.loads(text).map("a", fwhm=60.0), solution.map("a", fwhm=60.0))


def test_the_unknowns_can_be_stated():
    band = Model(None).bands[0]
    component = ls.Component("a", [1.0], ls.LaplacianPrior(0.1))
    assert [ls.Problem(band, component, unknowns=kind).unknowns for kind in ("auto", "harmonic")] == [
        "pixels",
        "harmonic",
    ]
    with pytest.raises(ls.InputError, match="cannot be pixels, since band '100 GHz' has a beam"):
        ls.Problem(replace(band, fwhm=600.0), component, unknowns="pixels")


def test_importing_changes_nothing_global():
    script = """
import logging, os, signal, sys, warnings
import numba, numpy, scipy.sparse.linalg, scipy.optimize
os.environ.update(PMI_RANK="0", PMI_SIZE="2")
def state():
    return sys.excepthook, dict(os.environ), list(logging.root.handlers), signal.getsignal(2), numpy.geterr()
before = state()
import linsep
assert state() == before
assert not logging.getLogger("linsep").handlers
"""
    subprocess.run([sys.executable, "-c", script], check=True)
