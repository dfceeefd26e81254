"""Reductions on a space, and the compiled loops beneath them."""

import numba.core.caching
import numpy as np

from linsep.operators import kernels
from linsep.operators.spaces import Space


def test_reductions_match_numpy():
    space = Space("some", 6)
    rows = np.array([[1, 0, -2, 4, 0, 3], [0, 0, 0, 5, 0, 1]], np.float32)
    assert space.sum(rows) == 12
    assert space.sum(rows, axis=1).tolist() == [6, 6]
    assert space.count(rows) == 6
    assert space.count(rows, axis=1).tolist() == [4, 2]
    assert (space.min(rows), space.max(rows)) == (-2, 5)
    assert space.any(rows < 0)
    assert not space.any(rows > 5)
    assert space.dots([(rows[0], rows[1]), (rows[1], rows[1])]).tolist() == [23, 26]


def test_a_rank_may_hold_nothing():
    space = Space("some", 0)
    nothing = np.empty(0)
    assert (space.min(nothing), space.max(nothing)) == (np.inf, -np.inf)
    assert (space.sum(nothing), space.count(nothing), space.any(nothing)) == (0, 0, False)


def test_loops_compile_where_no_folder_can_be_written(monkeypatch):
    def refuse(self):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(numba.core.caching._CacheLocator, "ensure_cache_path", refuse)

    def double(x):
        return 2 * x

    assert kernels.kernel(double)(21) == 42


def test_an_entrywise_function_goes_over_every_piece():
    rows = np.random.default_rng(0).normal(size=(2, 2 * kernels.PIECE + 5))
    scales = np.array([[2.0], [3.0]])
    found = kernels.entrywise(lambda x, scale: np.where(x > 0, x * scale, 0), np.float32, rows, scales)
    np.testing.assert_array_equal(found, np.where(rows > 0, rows * scales, 0).astype(np.float32))
