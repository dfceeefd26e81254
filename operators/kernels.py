"""Threaded arithmetic on long vectors, without temporaries. BLAS would bring a second, spinning thread pool."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numba
import numpy as np

from .threads import SMALLEST_SPLIT, over_ranges

Vectors = Sequence[np.ndarray] | np.ndarray  # a list of them, or the rows of an array
PIECE = 1 << 16  # entries of which a few temporaries stay in cache


def kernel(function: Any) -> Any:
    """Compile a loop that threads can run side by side. Sums may be reordered, but NaN keeps its meaning."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles the loop for itself
        compiled.enable_caching()
    return compiled


def has_compiled() -> bool:
    """Whether this process has found no cached kernels, so that the others will need compiling too."""
    return bool(_dot.stats.cache_misses)


def dot(a: np.ndarray, b: np.ndarray) -> float:
    """a·b, summed in double precision."""
    return float(sum(over_ranges(_dot, a.size, a, b)))


def project(y: np.ndarray, columns: Vectors) -> np.ndarray:
    """The `dot` of `y` with each of the `columns`."""
    return np.array([dot(column, y) for column in columns], np.float64)


def combine(y: np.ndarray, keep: float, x: np.ndarray, add: float) -> None:
    """y ← keep·y + add·x."""
    over_ranges(_combine, y.size, y, float(keep), x, float(add))


def add_columns(total: np.ndarray, columns: Vectors, amplitudes: np.ndarray) -> None:
    """total ← total + Σ amplitude · column."""
    for column, amplitude in zip(columns, amplitudes, strict=True):
        combine(total, 1, column, amplitude)


def multiply(a: np.ndarray, b: np.ndarray | float, out: np.ndarray) -> np.ndarray:
    """out ← a·b, entry by entry."""
    if a.size < SMALLEST_SPLIT:  # most calls of a small problem, which the threads' plumbing would slow threefold
        return np.multiply(a, b, out=out, casting="same_kind")
    if isinstance(b, np.ndarray) and a.shape == b.shape == (a.size,) and a.dtype != b.dtype:
        over_ranges(_multiply, a.size, a, b, out)  # NumPy would convert them through buffers, at half the speed
        return out
    factor = np.broadcast_to(b, a.shape)
    over_ranges(lambda i, j: np.multiply(a[i:j], factor[i:j], out=out[i:j], casting="same_kind"), a.size)
    return out


def multiply_blocks(rows: np.ndarray, blocks: np.ndarray) -> None:
    """Multiply the two or three `rows` (Stokes, pixel), in place, by a symmetric block in each pixel.

    `blocks` (entry, pixel) holds the upper triangles: first the diagonal, then the rest row by row.
    """
    over_ranges(_multiply_blocks, rows.shape[1], rows, blocks)


def entrywise(function: Callable[..., Any], dtype: Any, *arrays: Any) -> np.ndarray:
    """`function(*arrays)` as a new array, for NumPy code that treats each entry alone and arrays that broadcast.

    It runs on all threads and a piece at a time, so its temporaries are small and never leave the cache.
    """
    arrays = np.broadcast_arrays(*arrays)
    out = np.empty(arrays[0].shape, dtype)

    def fill(start: int, stop: int) -> None:
        for first in range(start, stop, PIECE):
            piece = ..., slice(first, min(first + PIECE, stop))
            out[piece] = function(*(array[piece] for array in arrays))

    over_ranges(fill, out.shape[-1], work=out.size)
    return out


@kernel
def multiply_block(x: np.ndarray, w: np.ndarray, p: int) -> None:
    """`multiply_blocks` in the pixel `p`."""
    if len(x) == 2:
        q, u = x[0, p], x[1, p]
        x[0, p] = w[0, p] * q + w[2, p] * u
        x[1, p] = w[2, p] * q + w[1, p] * u
    else:
        i, q, u = x[0, p], x[1, p], x[2, p]
        x[0, p] = w[0, p] * i + w[3, p] * q + w[4, p] * u
        x[1, p] = w[3, p] * i + w[1, p] * q + w[5, p] * u
        x[2, p] = w[4, p] * i + w[5, p] * q + w[2, p] * u


@kernel
def _multiply_blocks(rows: np.ndarray, blocks: np.ndarray, start: int, stop: int) -> None:
    for pixel in range(start, stop):
        multiply_block(rows, blocks, pixel)


@kernel
def _dot(a: np.ndarray, b: np.ndarray, start: int, stop: int) -> float:
    a, b = a[start:stop], b[start:stop]
    total = 0.0
    for i in range(a.size):
        total += np.float64(a[i]) * b[i]
    return total


@kernel
def _multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    a, b, out = a[start:stop], b[start:stop], out[start:stop]
    for i in range(a.size):
        out[i] = a[i] * b[i]


@kernel
def _combine(y: np.ndarray, keep: float, x: np.ndarray, add: float, start: int, stop: int) -> None:
    y, x = y[start:stop], x[start:stop]
    for i in range(y.size):
        y[i] = keep * y[i] + add * x[i]
