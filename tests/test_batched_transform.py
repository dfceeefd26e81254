"""The single-precision transform against ducc0's. Under mpiexec, this file runs one of its comparisons on the ranks."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from mpi_jobs import mpiexec, needs_mpi

import linsep as ls
from linsep.operators import legendre_plans, synthesis, threads
from linsep.operators.base import BlockDiagonal, apply_each
from linsep.operators.batched_tables import GridTables
from linsep.operators.gauss_legendre import GaussLegendre
from linsep.operators.healpix import Healpix
from linsep.operators.latitude_interpolation import Nodes
from linsep.operators.ranks import Ranks


def assert_like_exact(transforms, seed=0, tolerance=3e-6):
    """All the transforms in one batch, in both directions."""
    rng = np.random.default_rng(seed)
    assert all(transform.family for transform in transforms)
    for operators in (transforms, [transform.T for transform in transforms]):
        vectors = [operator.domain.normal(rng).astype(np.float32) for operator in operators]
        for operator, x, found in zip(operators, vectors, apply_each(operators, vectors), strict=True):
            exact = operator.apply(x.astype(np.float64))
            assert found.dtype == np.float32
            assert operator.target.dot(found - exact, found - exact) <= tolerance**2 * operator.target.dot(exact, exact)


def mixed_batch(grid):
    """Spins, band limits and needed rings that all differ."""
    theta = grid.per_pixel(grid.theta)
    return [
        grid.synthesis(grid.lmax),
        grid.synthesis(grid.lmax // 2 + 1, "QU"),
        grid.synthesis(0),
        grid.synthesis(2, "QU", theta > 1),
        grid.synthesis(2 * grid.lmax // 3, "I", (theta < 0.3) | (abs(theta - 2) < 0.2)),
        grid.synthesis(grid.lmax - 1, "QU", theta > 2.5),
    ]


@pytest.mark.parametrize(
    "grid", [Healpix(1), Healpix(7), Healpix(45), Healpix(128), GaussLegendre(149), GaussLegendre(290)], ids=repr
)
def test_a_mixed_batch_agrees_with_the_exact_transform(grid, monkeypatch):
    monkeypatch.setattr(synthesis, "FEWEST_RINGS", 0)
    assert_like_exact(mixed_batch(grid) if grid.lmax > 2 else [grid.synthesis(2), grid.synthesis(9, "QU")])


@pytest.mark.parametrize("grid", [Healpix(27), Healpix(150), GaussLegendre(290)], ids=repr)
def test_sums_that_are_interpolated_from_nodes_agree_too(grid, monkeypatch):
    """Only large grids choose nodes for themselves."""
    monkeypatch.setattr(
        legendre_plans.LegendrePlans, "_cheaper_nodes", lambda plans, lmax, _: Nodes(plans._theta, lmax)
    )
    monkeypatch.setattr(grid, "tables", GridTables(grid))
    assert_like_exact(mixed_batch(grid))
    for transform in mixed_batch(grid):
        assert_like_exact([transform])


def test_a_large_grid_has_nodes_for_each_range_of_lmax():
    plans = GridTables(Healpix(512)).plans
    assert plans.for_batch(1535, 6).interpolation is None
    assert plans.for_batch(60, 6).interpolation is None
    assert plans.for_batch(800, 6).interpolation.nodes.theta.size < 600
    assert plans.for_batch(700, 6) is plans.for_batch(800, 6)
    assert plans.for_batch(500, 1).interpolation.nodes.theta.size < 400


def test_multipoles_far_beyond_the_grid_fold_and_do_not_underflow():
    assert_like_exact([Healpix(64).synthesis(600)])
    assert Healpix(32).synthesis(3000).family is None


def test_blocks_of_one_vector_share_one_recurrence(monkeypatch):
    batches = []
    monkeypatch.setattr(synthesis, "transform_together", lambda _, channels, adjoint: batches.append(len(channels)))
    transforms = [Healpix(32).synthesis(lmax, stokes) for lmax, stokes in ((40, "I"), (64, "IQU"), (50, "I"))]
    normal = BlockDiagonal([transform.T @ transform for transform in transforms])
    with np.errstate(all="ignore"):
        normal.apply_many([np.zeros(normal.domain.size, np.float32)] * 2)
    assert batches == [10, 10]
    assert BlockDiagonal(transforms).apply(np.zeros(normal.domain.size, np.float32)).size == 5 * 12 * 32**2
    assert batches[2:] == [5]


def test_threads_share_a_batch(restore_threads, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: set(range(8)))
    monkeypatch.setattr(threads, "SMALLEST_SHARED", 1)
    ls.set_threads(3)
    assert_like_exact(mixed_batch(Healpix(80)))


@needs_mpi
def test_ranks_share_a_batch():
    job = mpiexec(3, __file__)
    assert job.returncode == 0, job.stderr


@pytest.mark.skipif(
    "LINSEP_TEST_NARROW" not in os.environ, reason="compiles every kernel again; set LINSEP_TEST_NARROW"
)
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it compiles for AVX2")
def test_a_processor_with_narrow_registers(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    environment["NUMBA_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, __file__], env=environment, check=True)


if __name__ == "__main__":
    from mpi4py import MPI

    for nside in (27, 200):
        assert_like_exact(mixed_batch(Healpix(nside, Ranks.of(MPI.COMM_WORLD))))
    large = Healpix(420, Ranks.of(MPI.COMM_WORLD))
    assert GridTables.of(large).plans.for_batch(600, 3).interpolation is not None
    assert_like_exact([large.synthesis(600), large.synthesis(500, "QU", large.per_pixel(large.theta) > 2)])
