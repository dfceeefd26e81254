from dataclasses import replace

import numpy as np
import pytest
from dense import Dense, sphere_sky, synthesis
from numpy.testing import assert_allclose, assert_array_equal

import linsep as ls

COUNT = 120


@pytest.fixture(scope="module")
def posterior():
    bands, components = sphere_sky(noise=20.0)  # so that the prior and the data both matter
    return Dense(bands, components), ls.Problem(bands, components).sample(COUNT, seed=4)


def test_draws_have_the_dense_mean_and_covariance(posterior):
    dense, draws = posterior
    misses = np.array([dense.vector(draw) for draw in draws]) - np.linalg.solve(dense.matrix, dense.rhs)
    # Whitened modes, sorted by how much of their precision is the prior's: a missing term empties one end.
    root = np.linalg.cholesky(dense.matrix)
    share, basis = np.linalg.eigh(np.linalg.inv(root) * dense.precision @ np.linalg.inv(root).T)
    assert share[:60].max() < 0.1 < 0.5 < share[-60:].min()
    white = misses @ root @ basis
    for part in (white[:, :60], white[:, -60:], white):
        assert np.mean(part**2) == pytest.approx(1, abs=4 * np.sqrt(2 / part.size))
    assert COUNT * np.mean(white.mean(axis=0) ** 2) == pytest.approx(1, abs=4 * np.sqrt(2 / len(share)))


def test_error_maps_are_the_dense_ones(posterior):
    dense, draws = posterior
    y = synthesis(4, 14)
    ratio = draws.error_map("cmb", nside=4) / np.sqrt(
        np.einsum("pi,ij,pj->p", y, np.linalg.inv(dense.matrix)[:225, :225], y)
    )
    assert_allclose(ratio, 1, atol=4.5 / np.sqrt(2 * COUNT))
    assert ratio.mean() == pytest.approx(1, abs=0.03)


def test_a_draw_depends_on_its_seed_and_number_alone():
    problem = ls.Problem(*sphere_sky())
    first, again, other = (
        problem.sample(count, seed, tol=1e-5)[1].alm["cmb"] for count, seed in [(2, 1), (9, 1), (2, 2)]
    )
    assert_allclose(first, again, atol=1e-4)
    assert np.abs(first - other).max() > 0.1
    assert_array_equal(*(ls.Problem(*sphere_sky()).sample(1, 3)[0].x for _ in range(2)))


def test_draws_with_offsets_have_the_covariance_of_the_marginalised_system():
    bands, components = sphere_sky()
    extra = np.random.default_rng(0).normal(size=768)
    problem = ls.Problem([bands[0], *(replace(b, offsets=True, templates={"t": extra}) for b in bands[1:])], components)
    noise = problem.observations[1].noise
    root = np.array([noise.colour(unit) for unit in np.eye(noise.domain.size)])
    assert_allclose(root.T @ root, noise.dense(), atol=1e-10)
    draws, matrix = problem.sample(30), problem.system.matrix
    energy = np.mean([(draw.x - draws.mean.x) @ (matrix @ (draw.x - draws.mean.x)) for draw in draws])
    assert energy / 346 == pytest.approx(1, abs=4 * np.sqrt(2 / (30 * 346)))


def test_a_draw_that_fails_carries_its_last_iterate_as_a_solution():
    problem = ls.Problem(*sphere_sky())
    draws = problem.sample(1, maxiter=0, start=problem.solve(1e-3))
    for use in (lambda: draws[0], lambda: draws.error_maps("cmb")):
        with pytest.raises(ls.ConvergenceError) as caught:
            use()
        assert not caught.value.last.converged
        assert_allclose(caught.value.last.map("cmb"), draws.mean.map("cmb"))
