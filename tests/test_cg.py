import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from dense import distance

import linsep as ls
from linsep.solvers.cg import Probe, as_operator


def spd(eigenvalues, rng):
    basis = np.linalg.qr(rng.normal(size=(len(eigenvalues),) * 2))[0]
    return (basis * eigenvalues) @ basis.T


SPECTRA = {
    "even": np.linspace(1, 300, 150),
    "logarithmic": np.logspace(-3, 2, 150),
    "plateaus": np.concatenate([[1e-3, 3e-2], np.linspace(1, 5, 148)]),
}


@pytest.mark.parametrize("shape", SPECTRA)
def test_the_estimate_bounds_the_true_error(shape):
    for seed in range(15 if shape != "logarithmic" else 3):
        rng = np.random.default_rng(seed)
        matrix = spd(SPECTRA[shape], rng)
        rhs = np.linalg.cholesky(matrix) @ rng.normal(size=150) * 10 ** rng.uniform(-1, 4)
        result = ls.cg(matrix, rhs)
        assert distance(matrix, rhs, result.x) <= result.error <= 0.1
        assert len(result.history) == result.iterations + 1


def test_a_warm_start_that_is_wrong_only_in_the_slowest_mode():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        matrix = spd(SPECTRA["plateaus"], rng)
        values, vectors = np.linalg.eigh(matrix)
        exact = rng.normal(size=150)
        start = exact + vectors[:, 0] / np.sqrt(values[0]) + 1e-2 * rng.normal(size=150)
        assert distance(matrix, matrix @ exact, ls.cg(matrix, matrix @ exact, start=start).x) <= 0.1


@pytest.mark.parametrize("wrap", [np.asarray, scipy.sparse.csr_array, scipy.sparse.linalg.aslinearoperator])
def test_any_kind_of_matrix_and_preconditioner(wrap):
    rng = np.random.default_rng(0)
    scale = 10 ** rng.uniform(-4, 4, 60)
    matrix, rhs = spd(np.linspace(1, 4, 60), rng) * np.outer(scale, scale), scale * rng.normal(size=60)
    for preconditioner in (wrap(np.diag(scale**-2)), lambda r: r / scale**2):
        result = ls.cg(wrap(matrix), rhs, 1e-6, preconditioner=preconditioner)
        assert distance(matrix / np.outer(scale, scale), rhs / scale, result.x * scale) <= 1e-6
        assert result.iterations < 25


def test_a_solver_hands_on_what_it_learnt_of_the_spectrum():
    rng = np.random.default_rng(1)
    solver, rhs = ls.ConjugateGradient(spd(SPECTRA["even"], rng)), 1e4 * rng.normal(size=150)
    first = solver.solve(rhs, 0.01)
    assert first.spectrum.lowest == pytest.approx(1, rel=0.01)
    assert solver.solve(rhs, start=first.x, known=first.spectrum).iterations == 0


def test_a_relative_tolerance():
    rng = np.random.default_rng(2)
    matrix, rhs = spd(SPECTRA["even"], rng), 1e6 * rng.normal(size=150)
    result = ls.cg(matrix, rhs, 0.0, relative=1e-3)
    assert 0.01 < distance(matrix, rhs, result.x) <= 1e-3 * distance(matrix, rhs, 0 * rhs)


def test_zero_needs_no_iterations():
    result = ls.cg(np.eye(3), np.zeros(3))
    assert (result.iterations, result.error, result.x.any()) == (0, 0, False)


@pytest.mark.parametrize("maxiter", [0, 3])
def test_the_iteration_limit_raises_with_the_last_iterate(maxiter):
    with pytest.raises(ls.ConvergenceError, match=f"in {maxiter} iterations") as caught:
        ls.cg(np.diag(SPECTRA["even"]), np.full(150, 1e3), maxiter=maxiter)
    assert (caught.value.last.iterations, caught.value.last.converged) == (maxiter, False)
    assert caught.value.last.x.any() == (maxiter > 0)


def test_a_tolerance_below_rounding_is_not_claimed():
    matrix = spd(SPECTRA["even"], np.random.default_rng(3)).astype(np.float32)
    coarse = scipy.sparse.linalg.LinearOperator(matrix.shape, lambda x: matrix @ x.astype(np.float32), dtype=float)
    with pytest.raises(ls.ConvergenceError, match="rounding"):
        ls.cg(coarse, np.ones(150), 1e-12)


def test_bad_systems_are_named():
    with pytest.raises(ls.ConvergenceError, match="matrix is not positive"):
        ls.cg(np.diag([1.0, -2.0]), np.ones(2))
    with pytest.raises(ls.ConvergenceError, match="preconditioner is not positive"):
        ls.cg(np.eye(2), np.ones(2), preconditioner=-np.eye(2))
    with pytest.raises(ls.InputError, match="NaN"):
        ls.cg(np.eye(2), np.array([1, np.nan]))
    with pytest.raises(ls.InputError, match="2 entries"):
        ls.cg(np.eye(2), np.ones(3))


@pytest.mark.parametrize(("inaccuracy", "kept"), [(1e-5, True), (0.05, False)])
def test_a_cheap_matrix_saves_work_and_never_changes_the_answer(inaccuracy, kept):
    rng, exact_products = np.random.default_rng(4), []
    matrix, rhs = spd(np.linspace(1, 30, 150), rng), 1e4 * rng.normal(size=150)
    counted = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda x: exact_products.append(1) or matrix @ x, dtype=float
    )
    cheap = as_operator(matrix + spd(rng.uniform(-inaccuracy, inaccuracy, 150), rng))
    solver = ls.ConjugateGradient(counted, expected_lowest=1, cheap_matrix=cheap)
    result = solver.solve(rhs, 1e-3)
    assert distance(matrix, rhs, result.x) <= result.error <= 1e-3
    assert (len(exact_products) <= 4) == kept
    assert (
        result.iterations
        <= (1.05 if kept else 1.4) * ls.ConjugateGradient(matrix, expected_lowest=1).solve(rhs, 1e-3).iterations
    )


@pytest.mark.parametrize("diagonal", [[1.0, -1.0] * 5, [1.0] * 9 + [0.0]])
def test_a_preconditioner_that_hides_the_residual_is_refused(diagonal):
    with pytest.raises(ls.ConvergenceError, match="preconditioner is not positive"):
        ls.cg(np.diag(np.arange(1.0, 11)), np.ones(10), 1e-8, preconditioner=np.diag(diagonal))


def test_solves_in_step_give_what_they_give_alone():
    rng = np.random.default_rng(5)
    solver = ls.ConjugateGradient(spd(SPECTRA["even"], rng))
    rhs = [scale * rng.normal(size=150) for scale in (1e4, 0, 1, 1e-2)]
    starts = [None, None, rng.normal(size=150), None]
    for b, start, result in zip(rhs, starts, solver.solve_many(rhs, starts=starts), strict=True):
        np.testing.assert_array_equal(result.x, solver.solve(b, start=start).x)


def test_a_probe_finds_a_lone_weak_mode_that_the_solve_would_miss():
    rng = np.random.default_rng(6)
    matrix = spd(np.append(1e-8, np.linspace(1, 3, 149)), rng)
    values, vectors = np.linalg.eigh(matrix)
    rhs = vectors @ (np.sqrt(values) * np.append(3, rng.normal(size=149)))  # the weak mode starts 3 σ off
    trusting = ls.ConjugateGradient(matrix, expected_lowest=0.3).solve(rhs)
    assert distance(matrix, rhs, trusting.x) > 1
    probe = Probe(lambda: rng.normal(size=150), most_steps=200)
    probed = ls.ConjugateGradient(matrix, expected_lowest=0.3, probe=probe).solve(rhs)
    assert distance(matrix, rhs, probed.x) <= probed.error <= 0.1
    assert probed.spectrum.lowest == pytest.approx(1e-8, rel=0.01)
