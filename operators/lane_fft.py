"""Complex FFTs of one sequence in each SIMD lane, in place and in single precision.

ducc0 vectorises only across rows of equal length, and the rings of a HEALPix cap all differ.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .lanes import inner, load_complex, store, times_i

RADICES = (5, 3, 4, 2)
IN_CACHE = 256  # entries, or 32 kB with the widest lanes: the stages within such a piece run one after another
COS_72, COS_144 = np.cos(np.radians([72, 144]))
SIN_72, SIN_120, SIN_144 = np.sin(np.radians([72, 120, 144]))


class FFTPlan(NamedTuple):
    """For Σ_k z_k exp(+2πi jk / size).

    Attributes:
        stages: Rows (span, radix), from the whole sequence down.
        twiddles: exp(2πi k / size).
        places: Where the result for each j lies after the stages.
    """

    stages: np.ndarray
    twiddles: np.ndarray
    places: np.ndarray


def _radices(size: int) -> list[int]:
    """The stages for as much of `size` as `RADICES` divide."""
    found = []
    for radix in RADICES:
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return sorted(found, key=lambda radix: radix == 4)  # the cheapest for each entry come last, in the cache


def is_fast(size: int) -> bool:
    """Whether there is a plan for this size."""
    return size > 1 and int(np.prod(_radices(size))) == size


@lru_cache(maxsize=256)
def fft_plan(size: int) -> FFTPlan:
    stages = []
    span = size
    places = np.zeros(size, np.int64)
    digits = np.arange(size)
    for radix in _radices(size):
        stages.append((span, radix))
        span //= radix
        digits, digit = np.divmod(digits, radix)
        places += digit * span
    twiddles = np.exp(2j * np.pi / size * np.arange(size)).astype(np.complex64)
    return FFTPlan(np.array(stages, np.int64), twiddles, places)


@inner
def fft(z: np.ndarray, plan: FFTPlan, from_places: bool) -> None:
    """Transform `z` (entry, 2, lane) from its natural order to `plan.places`, or else `from_places` to that order.

    The second is the transpose of the first. Depth first, so that each piece is finished while it is in the cache.
    """
    stages = plan.stages
    piece = stages[-1, 0]
    for stage in range(len(stages)):
        if stages[stage, 0] <= IN_CACHE:
            piece = max(piece, stages[stage, 0])
    for start in range(0, stages[0, 0], piece):
        for turn in range(len(stages)):
            stage = len(stages) - 1 - turn if from_places else turn
            span = stages[stage, 0]
            length = max(span, piece)
            first = start + piece - length if from_places else start
            if first >= 0 and first % length == 0:
                _stage(z, plan.twiddles, first, first + length, span, stages[stage, 1], from_places)


@inner
def _stage(z: np.ndarray, twiddles: np.ndarray, start: int, stop: int, span: int, radix: int, turn_first: bool) -> None:
    """Butterflies on each `span` between `start` and `stop`. The twiddles come before them or after."""
    gap = span // radix
    pace = np.uint64(len(twiddles) // span)
    for base in range(start, stop, span):
        for j in range(gap):
            at, turn = base + j, np.uint64(j) * pace
            before, after = j > 0 and turn_first, j > 0 and not turn_first
            a, b = load_complex(z, (at,)), load_complex(z, (at + gap,))
            if before:
                b = b * twiddles[turn]
            if radix == 2:
                a, b = a + b, a - b
            else:
                c, twice = load_complex(z, (at + 2 * gap,)), turn + turn
                if before:
                    c = c * twiddles[twice]
                if radix == 3:
                    mean, skew = a - (b + c) * 0.5, times_i(b - c) * SIN_120
                    a, b, c = a + (b + c), mean + skew, mean - skew
                else:
                    d = load_complex(z, (at + 3 * gap,))
                    if before:
                        d = d * twiddles[twice + turn]
                    if radix == 4:
                        skew = times_i(b - d)
                        a, b, c, d = (a + c) + (b + d), (a - c) + skew, (a + c) - (b + d), (a - c) - skew
                    else:
                        e = load_complex(z, (at + 4 * gap,))
                        if before:
                            e = e * twiddles[twice + twice]
                        near = a + (b + e) * COS_72 + (c + d) * COS_144
                        far = a + (b + e) * COS_144 + (c + d) * COS_72
                        near_skew = times_i((b - e) * SIN_72 + (c - d) * SIN_144)
                        far_skew = times_i((b - e) * SIN_144 - (c - d) * SIN_72)
                        a = a + (b + e) + (c + d)
                        b, c, d, e = near + near_skew, far + far_skew, far - far_skew, near - near_skew
                        store(z, (at + 4 * gap,), e * twiddles[twice + twice] if after else e)
                    store(z, (at + 3 * gap,), d * twiddles[twice + turn] if after else d)
                store(z, (at + 2 * gap,), c * twiddles[twice] if after else c)
            store(z, (at + gap,), b * twiddles[turn] if after else b)
            store(z, (at,), a)
