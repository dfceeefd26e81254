"""Large arrays whose memory is used again once they are dropped.

An iteration makes and drops the same maps as the one before. The allocator hands such memory back to the system, which
must then find and clear every page anew: a tenth of the time of a batched transform.
"""

import math
from typing import Any

import numpy as np

ALIGNMENT = 64  # bytes; a SIMD register that straddles two cache lines loads at half the speed
SMALLEST_KEPT = 1 << 19  # bytes; the allocator keeps smaller blocks by itself
MOST_KEPT = 1 << 28  # bytes of idle memory. It serves nside 512; on larger grids the pages are a smaller share.
MOST_BLOCKS = 48  # so that the search for one stays short

_idle: dict[int, np.ndarray] = {}  # by id, oldest first. Each change is one step of the interpreter, so needs no lock.


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An array that starts on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype).reshape(shape)


def recycled(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """`aligned_empty`, in the memory of an earlier such array if one of about this size has been dropped."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not SMALLEST_KEPT <= size <= MOST_KEPT // 2:
        return aligned_empty(shape, dtype)
    fitting = (key for key, block in reversed(_idle.copy().items()) if size <= block.size <= 1.5 * size)
    taken = (_idle.pop(key, None) for key in fitting)  # None if another thread came first
    block = next((block for block in taken if block is not None), None)
    lease = _Lease(aligned_empty((size,), np.uint8) if block is None else block)
    return np.asarray(lease)[:size].view(dtype).reshape(shape)


class _Lease:
    """NumPy keeps this alive for as long as any view of its block lives."""

    def __init__(self, block: np.ndarray) -> None:
        self.__array_interface__ = block.__array_interface__
        self._block = block
        self._idle = _idle  # the module's own names may be gone when the interpreter ends

    def __del__(self, most_bytes: int = MOST_KEPT, most_blocks: int = MOST_BLOCKS) -> None:
        self._idle[id(self._block)] = self._block
        kept = 0
        for age, (key, block) in enumerate(reversed(self._idle.copy().items())):
            kept += block.size
            if kept > most_bytes or age >= most_blocks:
                self._idle.pop(key, None)
