"""From the Legendre sums on a *group* of ring pairs, one in each SIMD lane, to the pixels of several maps, and back.

A pair is one complex sequence, north + i south, with the orders −m to m. If the rings of a group have one length that
the FFT suits, the orders fold into one FFT. Otherwise Bluestein's identity 2mj = m² + j² − (j − m)² makes each ring a
convolution with a chirp, whose FFTs have any length that is large enough, and so the same one in every lane.
"""

from typing import NamedTuple

import numpy as np

from .kernels import kernel
from .lane_fft import FFTPlan, fft
from .lanes import (
    LANES,
    conjugate,
    copy_register,
    floats_at,
    inner,
    load_complex,
    prefetch,
    store,
    times_i,
    transpose,
    zeros_like,
)

# The complex numbers that describe each lane, with α the angle between pixels.
ONE, COSINE, COSECANT_SQUARED, FIRST_PIXEL, HALF_STEP = range(5)  # the last two are exp(iφ0) and exp(iα/2)
FLOAT = 4  # bytes
LOOK_AHEAD = 256  # bytes along a ring; the processor does not follow so many rings at once by itself


class Groups(NamedTuple):
    """This rank's ring pairs.

    Attributes:
        constants: (group, 5, 2, lane), as named above.
        lengths: (group, lane): the pixels that each ring holds.
    """

    constants: np.ndarray
    lengths: np.ndarray


class Pixels(NamedTuple):
    """Where the maps of one batch lie.

    Attributes:
        addresses: Of each map's first pixel.
        starts: (map, group, hemisphere, lane): each ring's first pixel, or −1 if it is left out.
        tops: (map, group): the highest order that matters, or −1.
        reach: (map, group): the highest order that the Legendre sums touch.
        is_spin2: Whether a map is divided by sin²θ.
    """

    addresses: np.ndarray
    starts: np.ndarray
    tops: np.ndarray
    reach: np.ndarray
    is_spin2: np.ndarray


def room_needed(size: int, top: int, longest: int) -> int:
    """The complex packs of working room for an FFT of `size`, orders up to `top` and rings up to `longest`."""
    return LANES + 4 + 2 * size + 2 * (top + 1) + longest


@kernel
def fourier_group(
    groups: Groups,
    pixels: Pixels,
    group: int,
    leg: np.ndarray,
    place: int,
    plan: FFTPlan,
    is_chirped: bool,
    room: np.ndarray,
    adjoint: bool,
) -> None:
    """From `leg[:, place]` to the group's rings, or the adjoint. `leg` is (map, group, order, parity, 2, lane)."""
    size = len(plan.twiddles)
    highest = longest = np.intp(0)
    for i in range(len(pixels.addresses)):
        highest = max(highest, pixels.tops[i, group])
    for lane in range(LANES):
        longest = max(longest, groups.lengths[group, lane])
    tile, rounded = room[:LANES], room[LANES : LANES + 4]
    rest = room[LANES + 4 :]
    z, response, phases, chirp = rest[:size], rest[size:], rest[2 * size :], rest[2 * size + highest + 1 :]
    for constant in (ONE, COSINE, COSECANT_SQUARED):
        store(rounded, (constant,), load_complex(groups.constants, (group, constant)))
    _fill_phases(groups.constants, group, highest + 1, phases, highest + longest if is_chirped else 0, chirp)
    if is_chirped:
        _clear(response, size)
        for distance in range(-highest, highest + longest):
            at = distance + size if distance < 0 else distance
            store(response, (at,), conjugate(load_complex(chirp, (abs(distance),))) * (1 / size))
        fft(response, plan, not is_chirped)

    for i in range(len(pixels.addresses)):
        top = pixels.tops[i, group]
        sums = leg[i, place]
        if adjoint:
            _clear(sums.reshape(-1, 2, LANES)[2 * top + 2 :], 2 * (pixels.reach[i, group] - top))
        if top < 0:
            continue
        gain = COSECANT_SQUARED if pixels.is_spin2[i] else ONE
        starts, lengths = pixels.starts[i, group], groups.lengths[group]
        if is_chirped or not adjoint or longest < size:
            _clear(z, size)
        if adjoint:
            _move_pixels(
                z, plan.places, is_chirped, chirp, tile, pixels.addresses[i], starts, lengths, longest, adjoint
            )
        else:
            _move_orders(z, sums, top, rounded, gain, phases, is_chirped, chirp, adjoint)
        if is_chirped:
            fft(z, plan, not is_chirped)
            for k in range(size):
                store(z, (k,), load_complex(z, (k,)) * load_complex(response, (k,)))
        fft(z, plan, is_chirped or adjoint)
        if adjoint:
            _move_orders(z, sums, top, rounded, gain, phases, is_chirped, chirp, adjoint)
        else:
            _move_pixels(
                z, plan.places, is_chirped, chirp, tile, pixels.addresses[i], starts, lengths, longest, adjoint
            )


@inner
def _clear(z: np.ndarray, count: int) -> None:
    for k in range(count):
        store(z, (k,), zeros_like(load_complex(z, (k,))))


@inner
def _fill_phases(
    constants: np.ndarray, group: int, orders: int, phases: np.ndarray, distances: int, chirp: np.ndarray
) -> None:
    """exp(imφ0) for so many `orders`, and exp(iαk²/2) for so many `distances`, by products in double precision."""
    value = load_complex(constants, (group, ONE))
    turn = load_complex(constants, (group, FIRST_PIXEL))
    for m in range(orders):
        store(phases, (m,), value)
        value = value * turn
    value = load_complex(constants, (group, ONE))
    turn = load_complex(constants, (group, HALF_STEP))
    quickening = turn * turn
    for k in range(distances):
        store(chirp, (k,), value)
        value = value * turn
        turn = turn * quickening


@inner
def _move_orders(
    z: np.ndarray,
    sums: np.ndarray,
    top: int,
    constants: np.ndarray,
    gain: int,
    phases: np.ndarray,
    is_chirped: bool,
    chirp: np.ndarray,
    adjoint: bool,
) -> None:
    """Add the orders ±m of the even and odd `sums` to `z`. The adjoint reads them from the transposed FFT."""
    scale = load_complex(constants, (gain,))
    odd_scale = scale * load_complex(constants, (COSINE,))
    up = down = 0
    for m in range(top + 1):
        up_phase = load_complex(phases, (m,))
        down_phase = conjugate(up_phase)
        if is_chirped:
            up_phase = up_phase * load_complex(chirp, (m,))
            down_phase = down_phase * load_complex(chirp, (m,))
        if adjoint:
            plus = conjugate(load_complex(z, (up,)) * up_phase)
            minus = load_complex(z, (down,)) * down_phase
            north, south = plus + minus, times_i(plus - minus)
            store(sums, (m, 0), (north + south) * scale)
            store(sums, (m, 1), (north - south) * odd_scale)
        else:
            even, odd = load_complex(sums, (m, 0)) * scale, load_complex(sums, (m, 1)) * odd_scale
            north, south = even + odd, even - odd
            store(z, (up,), (north + times_i(south)) * up_phase + load_complex(z, (up,)))
            store(z, (down,), conjugate(north - times_i(south)) * down_phase + load_complex(z, (down,)))
        up = up + 1 if up + 1 < len(z) else 0
        down = down - 1 if down else len(z) - 1


@inner
def _move_pixels(
    z: np.ndarray,
    places: np.ndarray,
    is_chirped: bool,
    chirp: np.ndarray,
    tile: np.ndarray,
    address: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    longest: int,
    adjoint: bool,
) -> None:
    """From `z` to the rings of the map at `address`, or back, through a square `tile` that turns lanes into rows.

    Two FFTs of one sign leave a convolution reversed, so a chirped pixel j lies at −j.
    """
    tile_address = np.intp(tile.ctypes.data)
    for first in range(0, longest, LANES):
        count = min(LANES, longest - first)
        if not adjoint:
            for j in range(first, first + count):
                if is_chirped:
                    store(tile, (j - first,), load_complex(z, (len(z) - j if j else 0,)) * load_complex(chirp, (j,)))
                else:
                    store(tile, (j - first,), load_complex(z, (places[j],)))
            transpose(tile)
        for lane in range(LANES):
            for side in range(2):
                held = lengths[lane] - first if starts[side, lane] >= 0 else 0
                ring = address + FLOAT * (starts[side, lane] + first)
                row = tile_address + FLOAT * LANES * (2 * lane + side)
                if held >= LANES:
                    prefetch(ring + LOOK_AHEAD)
                    copy_register(ring if adjoint else row, row if adjoint else ring)
                elif adjoint:
                    for j in range(LANES):
                        tile[lane, side, j] = floats_at(ring)[j] if j < held else np.float32(0)
                else:
                    for j in range(held):
                        floats_at(ring)[j] = tile[lane, side, j]
        if adjoint:
            transpose(tile)
            for j in range(first, first + count):
                if is_chirped:
                    store(z, (len(z) - j if j else 0,), load_complex(tile, (j - first,)) * load_complex(chirp, (j,)))
                else:
                    store(z, (places[j],), load_complex(tile, (j - first,)))
