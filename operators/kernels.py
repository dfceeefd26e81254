"""Threaded arithmetic on long vectors, without temporaries. BLAS would bring a second, spinning thread pool."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np

from .threads import over_ranges


def kernel(function: Any) -> Any:
    """Compile a loop that threads can run side by side. Sums may be reordered, but NaN keeps its meaning."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)
    with suppress(RuntimeError):  # no folder can be written, so each process compiles the loop for itself
        compiled.enable_caching()
    return compiled


@kernel
def _dot(a: np.ndarray, b: np.ndarray, start: int, stop: int) -> float:
    a, b = a[start:stop], b[start:stop]
    total = 0.0
    for i in range(a.size):
        total += np.float64(a[i]) * b[i]
    return total


@kernel
def _combine(y: np.ndarray, keep: float, x: np.ndarray, add: float, start: int, stop: int) -> None:
    y, x = y[start:stop], x[start:stop]
    for i in range(y.size):
        y[i] = keep * y[i] + add * x[i]


def dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(sum(over_ranges(_dot, a.size, a, b)))


def combine(y: np.ndarray, keep: float, x: np.ndarray, add: float) -> None:
    """y ← keep·y + add·x."""
    over_ranges(_combine, y.size, y, float(keep), x, float(add))


def multiply(a: np.ndarray, b: np.ndarray | float, out: np.ndarray) -> np.ndarray:
    """out ← a·b, entry by entry."""
    factor = np.broadcast_to(b, a.shape)
    over_ranges(lambda i, j: np.multiply(a[i:j], factor[i:j], out=out[i:j], casting="same_kind"), a.size)
    return out
