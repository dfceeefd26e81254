"""G, L and B − H, and the sparse matrices of their multigrid."""

import numpy as np
import pytest
from dense_pixels import PATCH, SPHERE, dense_filter, dense_laplacian

from linsep.operators import smoothing
from linsep.operators.coarsening import interpolations, stand_in
from linsep.operators.healpix import Healpix
from linsep.operators.patch import Patch
from linsep.operators.smoothing import Laplacian, LaplacianPrecision


def grid_of(shape):
    return Patch(shape, 10.0) if len(shape) == 2 else Healpix(round((shape[0] / 12) ** 0.5))


@pytest.mark.parametrize("shape", [PATCH, (1, 6), (3, 2), SPHERE, (108,)])
def test_operators_match_their_definitions(shape):
    laplacian, expected = Laplacian(grid_of(shape)), dense_laplacian(shape)
    np.testing.assert_allclose(laplacian.filter.dense(), dense_filter(shape), atol=1e-13)
    np.testing.assert_allclose(laplacian.dense(), expected.T, atol=1e-13)
    np.testing.assert_allclose(laplacian @ np.ones(len(expected)), 0, atol=1e-14)

    prior = LaplacianPrecision(laplacian, np.array([1.0, 0.0, 3.0])).scaled(np.array([[2.0, 5.0, 0.1]]))
    matrix, root = np.kron(np.diag([2.0, 0.0, 0.3]), expected @ expected), prior.root.dense()
    np.testing.assert_allclose(prior.operator.dense(), matrix, atol=1e-12)
    np.testing.assert_allclose(root.T @ root, matrix, atol=1e-12)
    eigenvalues = np.linalg.eigvalsh(matrix)
    assert prior.rank == np.count_nonzero(eigenvalues > 1e-10)
    assert prior.log_determinant == pytest.approx(np.log(eigenvalues[-prior.rank :]).sum(), abs=1e-7)


def test_sparse_matrices_on_a_patch_are_b_minus_h():
    prior, g = LaplacianPrecision(Laplacian(grid_of(PATCH)), np.array([0.7])), dense_filter(PATCH)
    np.testing.assert_allclose(Laplacian(grid_of(PATCH)).filter.sparse().toarray(), g, atol=1e-15)
    np.testing.assert_allclose(prior.sparse().toarray(), 0.7 * np.eye(len(g)) - 0.7 * (2 * g - g @ g), atol=1e-15)


def test_the_closed_form_determinant_on_the_sphere_is_within_its_error(monkeypatch):
    exact, _ = Laplacian(Healpix(8)).log_determinant
    monkeypatch.setattr(smoothing, "LARGEST_DENSE", 0)
    value, error = Laplacian(Healpix(8)).log_determinant
    assert abs(value - exact) <= error < 0.02


@pytest.mark.parametrize("nside", [16, 21])
def test_sparse_matrices_on_the_sphere_are_accurate_on_a_dipole(nside):
    fine, coarse = Healpix(nside), Healpix((nside + 1) // 2)
    dipole, coarse_dipole = (grid.base.pix2vec(np.arange(grid.pixels.size)) @ [0.6, 0, 0.8] for grid in (fine, coarse))
    np.testing.assert_allclose(stand_in(fine) @ dipole / fine.pixel_area, dipole, atol=0.01)
    np.testing.assert_allclose(next(interpolations(fine)) @ coarse_dipole, dipole, atol=coarse.pixel_area / 2)


def test_interpolation_on_a_patch_keeps_a_slope():
    steps = list(interpolations(grid_of((10, 7))))
    assert [step.shape for step in steps] == [(70, 20), (20, 6), (6, 2), (2, 1)]
    rows = (steps[0] @ np.arange(0.5, 10, 2).repeat(4)).reshape(10, 7)
    np.testing.assert_allclose(rows[1:-1], np.broadcast_to(np.arange(1, 9)[:, None], (8, 7)))
