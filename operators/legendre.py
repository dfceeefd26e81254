"""Legendre transforms of several maps in single precision, which share one recurrence in double precision.

Mirrored pairs of rings lie in the lanes of a row, and one row of them is a *block*. For each order and block, the
recurrence fills a tile that stays in the nearest cache, and every map then multiplies the tile into its *terms*: for
each step of `legendre_tables`, the real and imaginary coefficient of the even sum, then those of the odd sum.
The four sums on each ring are `leg`, which is (map, block, order, 4, register, lane).
"""

from typing import NamedTuple

import numpy as np

from .kernels import kernel
from .lanes import LANES, ROW, add_dots, load_row, store, zeros_like
from .legendre_tables import fill_recurrence

BLOCK = ROW * LANES
TILE = 64  # steps; 16 kB with the widest rows
NEGLIGIBLE = 2.0**-27  # the recurrence starts where it passes this, an eighth of single precision's rounding
STEPS_PER_LOOK = 4  # while searching for that start
BIAS = 1e-18  # added before rounding, since subnormal numbers are a hundred times slower on some processors


class Recurrence(NamedTuple):
    """For this rank's `orders`, up to some lmax. The steps of all orders lie end to end, from `starts` on.

    Attributes:
        steps: (step, 2): A and B, with a spare step at the end.
        factors: (step, 3): s ε_l+1, s ε_l+2 and s.
        squares: (block, register, lane): cos²θ.
        first: (order, block): the step at which the block's values begin to matter.
        seeds: (block, order, 2, register, lane): P at that step and the one before.
    """

    orders: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    factors: np.ndarray
    squares: np.ndarray
    first: np.ndarray
    seeds: np.ndarray


class Terms(NamedTuple):
    """The terms (step, 4) of several maps end to end, with `starts` (map, order), each to its own `lmax`.

    `tops` (map, block) is the highest order that matters, or −1 if the map does not need the block.
    """

    values: np.ndarray
    starts: np.ndarray
    lmax: np.ndarray
    tops: np.ndarray


@kernel
def fill_tables(table: Recurrence, log2_sine: np.ndarray, log2_first: np.ndarray, thread: int, threads: int) -> None:
    """Fill `steps`, `factors`, `first` and `seeds`. `log2_sine` is (block, ring), and `log2_first` by m."""
    rows = np.empty((table.starts[1], 5))
    state = np.empty((6, BLOCK))
    squares = table.squares.reshape(-1, BLOCK)
    seeds = table.seeds.reshape(-1, len(table.orders), 2 * BLOCK)
    for order in range(thread, len(table.orders), threads):
        m = table.orders[order]
        start = table.starts[order]
        count = table.starts[order + 1] - start
        fill_recurrence(float(m), rows[:count])
        for k in range(count):
            for i in range(2):
                table.steps[start + k, i] = rows[k, i]
            for i in range(3):
                table.factors[start + k, i] = rows[k, 2 + i]
        hopeless = False
        for block in range(len(squares) - 1, -1, -1):  # from the equator, since nearer the pole an order starts later
            first = count
            if not hopeless:
                first = _climb(
                    rows, count, m, log2_first[m], log2_sine[block], squares[block], state, seeds[block, order]
                )
            table.first[order, block] = first
            hopeless = first >= count


@kernel
def _climb(
    rows: np.ndarray,
    count: int,
    m: int,
    log2_first: float,
    log2_sine: np.ndarray,
    squares: np.ndarray,
    state: np.ndarray,
    seeds: np.ndarray,
) -> int:
    """The last step at which a block is seen to be negligible. All its rings share an exponent, to escape underflow."""
    current, before = state[0], state[1]
    highest = log2_sine[0]
    for ring in range(BLOCK):
        highest = max(highest, log2_sine[ring])
    exponent = log2_first + m * highest
    for ring in range(BLOCK):
        current[ring] = (1 - 2 * (m % 2)) * np.exp2(m * (log2_sine[ring] - highest))
        before[ring] = 0.0
    scale = np.exp2(exponent)
    first = 0
    for k in range(0, count + STEPS_PER_LOOK, STEPS_PER_LOOK):
        power = 0.0
        for ring in range(BLOCK):
            power += current[ring] ** 2
        if k and power * scale**2 > NEGLIGIBLE**2:
            return first
        first = k
        if k == 0 or scale > 1e-150:
            for ring in range(BLOCK):
                is_normal = abs(current[ring] * scale) > 1e-290
                seeds[ring] = current[ring] * scale if is_normal else 0.0
                seeds[BLOCK + ring] = before[ring] * scale if is_normal else 0.0
        if power > 2.0**64:
            exponent += 32
            scale = np.exp2(exponent)
            for ring in range(BLOCK):
                current[ring] *= 2.0**-32
                before[ring] *= 2.0**-32
        for step in range(k, min(k + STEPS_PER_LOOK, count)):
            slope, level = rows[step, 0], rows[step, 1]
            for ring in range(BLOCK):
                current[ring], before[ring] = (
                    (slope * squares[ring] + level) * current[ring] - before[ring],
                    current[ring],
                )
    return count


@kernel
def convert_terms(
    table: Recurrence, x: np.ndarray, lmax: int, values: np.ndarray, adjoint: bool, thread: int, threads: int
) -> None:
    """From one field's real coordinates `x` to its terms, or the adjoint. Both hold the orders up to `lmax`."""
    pairs = np.zeros((lmax + 4, 2), np.float32)  # a_lm from l = m on, and zeros past lmax
    x_start = term_start = 0
    for order in range(np.searchsorted(table.orders, lmax + 1)):
        m = table.orders[order]
        width = 2 if m else 1
        degrees = lmax + 1 - m
        count = (degrees + 1) // 2
        if order % threads == thread:
            # The rings' FFT adds orders m and −m, so each carries half of the map's √2 Re(x λ exp(imφ)).
            weight = np.float32(0.5**0.5 if m else 0.5)
            own, terms = x[x_start : x_start + width * degrees], values[term_start : term_start + count]
            factors, flat = table.factors[table.starts[order] :], pairs.reshape(-1)
            if adjoint:
                carried_real = carried_imaginary = np.float32(0)
                for k in range(count):
                    flat[4 * k] = factors[k, 0] * terms[k, 0] + carried_real
                    flat[4 * k + 1] = factors[k, 0] * terms[k, 1] + carried_imaginary
                    flat[4 * k + 2] = factors[k, 2] * terms[k, 2]
                    flat[4 * k + 3] = factors[k, 2] * terms[k, 3]
                    carried_real, carried_imaginary = factors[k, 1] * terms[k, 0], factors[k, 1] * terms[k, 1]
                for i in range(len(own)):
                    own[i] = weight * (flat[i] if m else flat[2 * i])
            else:
                if m:
                    for i in range(len(own)):
                        flat[i] = weight * own[i]
                else:
                    for i in range(len(own)):
                        flat[2 * i] = weight * own[i]
                flat[2 * degrees : 2 * degrees + 4] = 0
                for k in range(count):
                    terms[k, 0] = factors[k, 0] * flat[4 * k] + factors[k, 1] * flat[4 * k + 4]
                    terms[k, 1] = factors[k, 0] * flat[4 * k + 1] + factors[k, 1] * flat[4 * k + 5]
                    terms[k, 2] = factors[k, 2] * flat[4 * k + 2]
                    terms[k, 3] = factors[k, 2] * flat[4 * k + 3]
        x_start += width * degrees
        term_start += count


@kernel
def legendre_sums(
    table: Recurrence,
    terms: Terms,
    leg: np.ndarray,
    first_block: int,
    tile: np.ndarray,
    adjoint: bool,
    thread: int,
    threads: int,
) -> None:
    """Fill `leg` for the blocks from `first_block` on, as far as `terms.tops`. The adjoint adds to the terms.

    `tile` is room for (TILE, register, lane).
    """
    steps, values, term_starts, lmax, tops = table.steps, terms.values, terms.starts, terms.lmax, terms.tops
    maps = len(lmax)
    counts = np.empty(maps, np.int64)
    state = np.empty((2, ROW, LANES))  # P and the one before, between tiles
    for order in range(thread, leg.shape[2], threads):
        m = table.orders[order]
        for place in range(leg.shape[1]):
            block = first_block + place
            longest = 0
            for i in range(maps):
                counts[i] = (lmax[i] - m) // 2 + 1 if m <= tops[i, block] else 0
                longest = max(longest, counts[i])
            if longest == 0:
                continue
            store(state, (0,), load_row(table.seeds, (block, order, 0)))
            store(state, (1,), load_row(table.seeds, (block, order, 1)))
            first = table.first[order, block]
            for start in range(first, max(longest, first + 1), TILE):
                origin = table.starts[order] + start
                squares, current, before = (
                    load_row(table.squares, (block,)),
                    load_row(state, (0,)),
                    load_row(state, (1,)),
                )
                for k in range(0, min(TILE, longest - start), 2):  # two steps leave each value in its own register
                    step, following = np.uint64(origin + k), np.uint64(origin + k + 1)
                    store(tile, (k,), current + BIAS)
                    before = (squares * steps[step, 0] + steps[step, 1]) * current - before
                    store(tile, (k + 1,), before + BIAS)
                    current = (squares * steps[following, 0] + steps[following, 1]) * before - current
                store(state, (0,), current)
                store(state, (1,), before)
                for i in range(maps):
                    length = min(TILE, counts[i] - start)
                    is_new = start == first and not adjoint
                    if counts[i] == 0 or (length <= 0 and not is_new):
                        continue
                    term = term_starts[i, order] + start
                    if is_new:
                        even_real = even_imaginary = odd_real = odd_imaginary = zeros_like(load_row(tile, (0,)))
                    else:
                        even_real = load_row(leg, (i, place, order, 0))
                        even_imaginary = load_row(leg, (i, place, order, 1))
                        odd_real = load_row(leg, (i, place, order, 2))
                        odd_imaginary = load_row(leg, (i, place, order, 3))
                    if adjoint:
                        sums = (even_real, even_imaginary, odd_real, odd_imaginary)
                        for k in range(length):
                            add_dots(values, term + k, load_row(tile, (k,)), sums)
                        continue
                    for k in range(length):
                        row, step = load_row(tile, (k,)), np.uint64(term + k)
                        even_real = row * values[step, 0] + even_real
                        even_imaginary = row * values[step, 1] + even_imaginary
                        odd_real = row * values[step, 2] + odd_real
                        odd_imaginary = row * values[step, 3] + odd_imaginary
                    store(leg, (i, place, order, 0), even_real)
                    store(leg, (i, place, order, 1), even_imaginary)
                    store(leg, (i, place, order, 2), odd_real)
                    store(leg, (i, place, order, 3), odd_imaginary)
