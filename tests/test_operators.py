import healpy as hp
import numpy as np
import pytest
import scipy.sparse.linalg
from dense import Dense, dct_basis, degrees, sphere_sky, synthesis, to_alm
from numpy.testing import assert_allclose

import linsep as ls
from linsep.operators import batches, threads
from linsep.operators.base import BlockDiagonal, Diagonal, FromFunctions, FromMatrix, Operator
from linsep.operators.check import check_operator
from linsep.operators.harmonic import PerDegree
from linsep.operators.healpix import Healpix, pixels_holding
from linsep.operators.patch import Patch
from linsep.operators.precision import HarmonicPrecision
from linsep.operators.recycling import recycled
from linsep.operators.spaces import ProductSpace, Space


def assert_matches(operator, matrix):
    """Both directions, through SciPy's interface, leaving the input alone."""
    tolerance = 1e-12 * np.abs(matrix).max()
    assert_allclose(operator @ np.eye(matrix.shape[1]), matrix, atol=tolerance)
    assert_allclose(operator.T @ np.eye(matrix.shape[0]), matrix.T, atol=tolerance)
    x = np.arange(float(matrix.shape[1]))
    operator.apply(x)
    assert_allclose(x, np.arange(matrix.shape[1]))


@pytest.mark.parametrize(("nside", "lmax"), [(1, 0), (2, 5), (4, 7), (3, 14)])
def test_synthesis_is_healpys(nside, lmax):
    assert_matches(Healpix(nside).synthesis(lmax), synthesis(nside, lmax))


def test_polarised_synthesis_has_healpys_signs():
    spin_two = np.hstack([synthesis(4, 8, "E"), synthesis(4, 8, "B")])
    assert_matches(Healpix(4).synthesis(8, "QU"), spin_two)
    assert_matches(Healpix(4).synthesis(8, "IQU"), scipy.linalg.block_diag(synthesis(4, 8), spin_two))


def test_synthesis_skips_rings_that_are_not_needed():
    z = hp.pix2vec(4, np.arange(192))[2]
    needed = (z > 0.3) & (np.arange(192) % 3 == 0)
    assert_matches(Healpix(4).synthesis(8, needed=needed), synthesis(4, 8) * (z > 0.3)[:, None])


def test_synthesis_refuses_a_short_vector():
    with pytest.raises(ValueError, match="81 entries"):
        Healpix(4).synthesis(8).apply(np.ones(80))


@pytest.mark.parametrize(("nside", "other"), [(2, 15), (6, 3), (16, 12), (16, 24), (24, 12), (48, 24), (8, 32)])
def test_centres_on_the_corners_of_another_grid_fall_in_an_adjoining_pixel(nside, other):
    numbers = np.arange(12 * other**2)
    holders = pixels_holding(nside, other, numbers)
    distance = np.linalg.norm(np.subtract(hp.pix2vec(nside, holders), hp.pix2vec(other, numbers)), axis=0)
    assert distance.max() <= hp.max_pixrad(nside)


def test_patch_synthesis_is_the_dct_sorted_by_multipole():
    basis, ell = dct_basis((5, 8), 30.0)
    patch = Patch((5, 8), 30.0)
    assert_allclose(patch.modes(300).ell, np.sort(ell[ell <= 300]))
    transform = patch.synthesis(300)
    assert_matches(transform @ transform.T, basis[:, ell <= 300] @ basis[:, ell <= 300].T)


def test_alm_round_trip_cuts_and_pads():
    grid, x = Healpix(2), np.random.default_rng(0).normal(size=49)
    assert_allclose(grid.to_alm(x, 6), to_alm(x, 6))
    assert_allclose(grid.from_alm(to_alm(x, 6), 4), x[degrees(6) <= 4])
    assert_allclose(grid.from_alm(to_alm(x, 6), 9)[degrees(9) <= 6], x)


def test_analysis_inverts_synthesis():
    grid, x = Healpix(8), np.random.default_rng(1).normal(size=17**2)
    assert_allclose(grid.analyse(synthesis(8, 16) @ x, 16), x, atol=1e-6)


def test_zero_levels_are_the_monopole_and_dipoles():
    assert_matches(Healpix(4).zero_levels(True), np.column_stack([np.ones(192), *hp.pix2vec(4, np.arange(192))]))
    y, x = np.indices((3, 4)).reshape(2, -1)
    assert_matches(Patch((3, 4), 1.0).zero_levels(True), np.column_stack([np.ones(12), (x - 1.5) / 2, (y - 1) / 1.5]))


@pytest.mark.parametrize("seed", range(4))
def test_per_degree_blocks_between_fields_of_unequal_lmax(seed):
    rng, grid = np.random.default_rng(seed), Healpix(2)
    sources, goals = rng.integers(0, 7, size=3), rng.integers(0, 7, size=2)
    blocks = rng.normal(size=(7, 2, 3)) * (rng.random((7, 2, 3)) > 0.3)

    def labels(lmax):  # (l, m, imaginary) of each coordinate
        return [(ell, m, part) for m in range(lmax + 1) for ell in range(m, lmax + 1) for part in range(1 + (m > 0))]

    matrix = np.block(
        [
            [
                np.array([[blocks[a[0], i, j] * (a == b) for b in labels(s)] for a in labels(g)])
                for j, s in enumerate(sources)
            ]
            for i, g in enumerate(goals)
        ]
    )
    assert_matches(
        PerDegree(blocks, ProductSpace(map(grid.modes, sources)), ProductSpace(map(grid.modes, goals))), matrix
    )


def test_operators_compose_into_operators():
    y, matrix = Healpix(2).synthesis(4), synthesis(2, 4)
    weights = Diagonal(y.target, np.arange(48.0))
    combined = 2 * (y.T @ weights @ y) - Diagonal(y.domain) * 3 + y.T * y
    assert isinstance(combined, Operator)
    assert isinstance(combined, scipy.sparse.linalg.LinearOperator)
    assert_matches(combined, 2 * matrix.T @ (np.arange(48)[:, None] * matrix) - 3 * np.eye(25) + matrix.T @ matrix)
    assert_matches(BlockDiagonal([y, weights] * 3), scipy.linalg.block_diag(*[matrix, np.diag(np.arange(48.0))] * 3))


def test_composition_names_both_spaces_when_they_differ():
    with pytest.raises(ValueError, match=r"nside 4.*nside 2"):
        Healpix(4).synthesis(4).T @ Healpix(2).synthesis(4)
    with pytest.raises(ValueError, match="spaces differ"):
        Healpix(2).synthesis(3) + Healpix(2).synthesis(4)


def test_system_operators_are_the_dense_ones():
    bands, components = sphere_sky()
    system, dense = ls.Problem(bands, components).system, Dense(bands, components)
    assert_matches(system.noise_inverse @ system.response, dense.weights[:, None] * dense.response)
    assert_matches(system.prior.operator, np.diag(dense.precision))
    assert_matches(system.matrix, dense.matrix)
    assert_allclose(system.rhs(), dense.rhs, atol=1e-9)


def test_precision_with_correlated_dead_and_free_modes():
    modes = Healpix(2).modes(3)
    table = np.array([np.diag([np.inf, 0]), np.diag([2.0, 0]), [[4, 1e-3], [1e-3, 1e-6]], np.diag([np.inf, 3.0])])
    prior = HarmonicPrecision(ProductSpace([modes, modes]), table)
    inverse = np.array([np.zeros((2, 2)), np.diag([0.5, 0]), np.linalg.inv(table[2]), np.diag([0, 1 / 3])])
    matrix = np.block([[np.diag(inverse[degrees(3), i, j]) for j in range(2)] for i in range(2)])
    assert_matches(prior.operator, matrix)
    assert_matches(prior.root.T @ prior.root, matrix)
    assert prior.rank == 3 + 10 + 7
    assert prior.log_determinant == pytest.approx(np.log(np.linalg.eigvalsh(matrix)[-20:]).sum())
    root = np.sqrt([4.0, 9.0]).repeat(16)
    assert_matches(prior.scaled(np.array([4.0, 9.0])).operator, root[:, None] * matrix * root)


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "1", "LINSEP_NUM_THREADS": "4"}, 4),
        ({"DUCC0_NUM_THREADS": "2"}, 2),
    ],
)
def test_threads_follow_the_environment(restore_threads, monkeypatch, variables, count):
    monkeypatch.setattr(threads, "usable_cores", lambda: set(range(8)))
    for name in threads.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    ls.set_threads()
    assert threads.thread_count() == count


def test_the_result_does_not_depend_on_the_threads(restore_threads, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: set(range(8)))
    monkeypatch.setattr(threads, "SMALLEST_SPLIT", 10)
    matrix, results = ls.Problem(*sphere_sky()).system.matrix, []
    for count in (1, 3):
        ls.set_threads(count)
        results.append(matrix @ np.arange(matrix.shape[0]))
    assert_allclose(*results, rtol=1e-10)


class Counted(FromMatrix):
    """Records how many vectors came in each batch."""

    def __init__(self, matrix, space):
        super().__init__(matrix, space)
        self.batches = []

    def apply_many(self, vectors):
        self.batches.append(len(vectors))
        return [self.apply(x) for x in vectors]


def test_batches_reach_the_innermost_operator_and_fit_the_memory(monkeypatch):
    rng, space = np.random.default_rng(0), Space("three", 3)
    matrix = rng.normal(size=(3, 3))
    inner = Counted(matrix, space)
    whole = BlockDiagonal([Diagonal(space) + 2 * inner, inner @ Diagonal(space, 3.0)])
    dense = scipy.linalg.block_diag(np.eye(3) + 2 * matrix, 3 * matrix)
    vectors = rng.normal(size=(5, 6)).astype(np.float32)
    assert_allclose(whole.apply_many(list(vectors)), vectors @ dense.T, atol=1e-5)
    assert inner.batches == [5, 5]
    assert_allclose(whole.apply_adjoint_many(list(vectors)), vectors @ dense, atol=1e-5)
    monkeypatch.setattr(batches, "BATCH_BYTES", 3 * 12)
    inner.batches.clear()
    assert_allclose(whole.apply_many(list(vectors)), vectors @ dense.T, atol=1e-5)
    assert inner.batches == [2, 3, 2, 3]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_matrices_add_to_operators(form):
    matrix, identity = np.arange(9.0).reshape(3, 3), Diagonal(Space("three", 3))
    for total, sign in ((identity + form(matrix), 1), (form(matrix) + identity, 1), (identity - form(matrix), -1)):
        assert isinstance(total, Operator)
        assert_matches(total, np.eye(3) + sign * matrix)
    assert_matches(form(matrix) - identity, matrix - np.eye(3))
    with pytest.raises(ls.InputError, match=r"shape \(2, 2\)"):
        identity + form(np.eye(2))


@pytest.mark.parametrize(
    ("forward", "adjoint", "fault"),
    [
        (lambda x: x + 1, None, "not linear"),
        (lambda x: np.roll(x, 1), lambda x: np.roll(x, -1), "not symmetric"),
        (lambda x: 2 * x, lambda x: 2.01 * x, "wrong adjoint"),
        (lambda x: x * np.linspace(-0.05, 1, 500), None, "not positive"),
        (lambda x: np.multiply(x, 2, out=x).copy(), None, "changes its input"),
        (lambda x: x, None, "returns its input"),
        (lambda x: x[1:].copy(), None, "returns shape"),
        (lambda x: x * np.nan, None, "NaN"),
    ],
)
def test_the_check_names_an_operator_and_its_fault(forward, adjoint, fault):
    space = Space("some", 500)
    with pytest.raises(ls.InputError, match=f"mine.*{fault}"):
        check_operator(FromFunctions(space, space, forward, adjoint), name="mine", positive=True)


def test_the_check_passes_sound_operators():
    transform = Healpix(2).synthesis(8, "QU")
    check_operator(transform)
    for operator in (transform.T @ transform, np.eye(4), np.zeros((3, 3)), scipy.sparse.diags_array([0.0, 1, 2])):
        check_operator(operator, positive=True)


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    first = recycled((3_000_001,))
    address, view = first.ctypes.data, first[5:]
    del first
    second = recycled((3_000_001,))
    assert not np.shares_memory(second, view)
    del view
    assert recycled((1_500_000,), np.float64).ctypes.data == address
