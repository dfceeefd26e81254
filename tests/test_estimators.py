"""Stochastic log-determinants and traces, against matrices whose spectra are known."""

import numpy as np
import pytest
import scipy.sparse

import linsep as ls
from linsep.solvers.lockstep import run_alone
from linsep.solvers.logdet import probe_logarithm
from linsep.solvers.trace import Watch, solve_until_settled


def rotated(values, seed=0):
    vectors = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(values),) * 2)).Q
    return vectors * values @ vectors.T


def assert_standard(runs, truth):
    pulls = np.array([(run.value - truth) / run.error for run in runs])
    assert abs(pulls.mean()) < 3.3 / len(pulls) ** 0.5
    assert 0.7 < pulls.std() < 1.4


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e9])
def test_quadrature_of_a_diagonal_matrix_is_exact(scale):
    values = scale * np.geomspace(1, 1e6, 40)
    found = ls.log_determinant(scipy.sparse.diags_array(values), probes=2)
    assert found.value == pytest.approx(np.log(values).sum(), abs=1e-6)


def test_log_determinant_has_standard_pulls():
    values = np.geomspace(0.05, 3, 80)
    matrix = rotated(values)
    assert_standard([ls.log_determinant(matrix, seed=seed, probes=16) for seed in range(30)], np.log(values).sum())


def test_lanczos_runs_until_it_has_found_a_hidden_cluster():
    values = np.append(np.full(4, 1e-9), np.linspace(1, 3, 196))
    solver, steps = ls.ConjugateGradient(scipy.sparse.diags_array(values)), []
    found, bias = run_alone(probe_logarithm(solver, np.ones(200), 0.5, lambda: steps.append(1)))
    assert 0 <= found - np.log(values).sum() + 1e-4 <= 0.5
    assert bias <= 0.5 and len(steps) < 40


def test_a_reference_cuts_the_scatter_and_the_accuracy_is_reached():
    near = rotated(np.geomspace(1, 1e3, 60))
    root = np.linalg.cholesky(near)
    matrix = root @ rotated(np.linspace(0.7, 1.4, 60), 1) @ root.T
    reference = ls.Reference(np.linalg.inv(near), root, np.linalg.slogdet(near)[1])
    plain, close = ls.log_determinant(matrix, probes=8), ls.log_determinant(matrix, reference, probes=8)
    assert close.error < plain.error / 4
    found = ls.log_determinant(matrix, reference, accuracy=0.2, seed=3)
    assert 0.15 < found.error <= 0.2 and found.probes > 32
    assert abs(found.value - np.linalg.slogdet(matrix)[1]) < 3 * found.error
    assert found == ls.log_determinant(matrix, reference, accuracy=0.2, seed=3)


def test_traces_have_standard_pulls_and_a_control_variate_helps():
    matrix, control = rotated(np.linspace(1, 9, 50)), rotated(np.linspace(1, 9, 50) + 0.3 * np.cos(np.arange(50)))
    runs = [ls.trace(matrix, control, np.trace(control), seed=seed) for seed in range(30)]
    assert_standard(runs, np.trace(matrix))
    assert runs[0].error < ls.trace(matrix).error / 5
    root = np.random.default_rng(2).normal(size=(50, 50))
    runs = [ls.inverse_trace(matrix, root=root, seed=seed, probes=12) for seed in range(20)]
    assert_standard(runs, np.trace(root @ np.linalg.solve(matrix, root.T)))


def test_a_good_start_does_not_lengthen_a_solve_and_a_plateau_does_not_end_one():
    values = np.geomspace(1e-3, 1, 300)
    rhs, exact = values**0.5, values**-0.5

    def solve(start, harmless):
        solver, steps = ls.ConjugateGradient(scipy.sparse.diags_array(values), expected_lowest=1e-3), []
        watch = Watch(rhs.dot, lambda _: 1e3, harmless, each=lambda: steps.append(1))
        x = run_alone(solve_until_settled(solver, rhs, watch, start)).x
        return len(steps), values @ (x - exact) ** 2

    near = exact * (1 + 1e-3 * np.random.default_rng(0).normal(size=300))
    assert solve(near, 0.1)[0] == 3 and solve(near, 0.0)[0] > 20
    assert solve(None, 0.1)[1] < 0.1 * len(values)


def test_refusals(caplog):
    matrix = rotated(np.linspace(1, 9, 30))
    for options, cause in [({"seed": -1}, "seed"), ({"probes": 1}, "probes"), ({"accuracy": 0.0}, "accuracy")]:
        with pytest.raises(ls.InputError, match=cause):
            ls.log_determinant(matrix, **options)
    with pytest.raises(ls.InputError, match="would take about"):
        ls.trace(matrix, accuracy=1e-4)
    assert ls.trace(matrix, accuracy=1e-4, probes=20).probes == 20
    assert "not the 0.0001 asked for" in caplog.text
    with pytest.raises(ls.ConvergenceError, match="not positive definite"):
        ls.log_determinant(rotated(np.linspace(-1, 9, 30)))
