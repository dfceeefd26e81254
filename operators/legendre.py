"""Legendre transforms of several maps in single precision, which share one recurrence.

Mirrored pairs of rings lie in the lanes of a row, and one row of them is a *block*. For each order and block, the
recurrence fills a tile that stays in the nearest cache, and every map then multiplies the tile into its *terms*: for
each step of `legendre_tables`, the real and imaginary coefficient of the even sum, then those of the odd sum.
The four sums on each ring are `leg`, which is (map, place, order, 4, register, lane).

The recurrence runs on Q_k = P_k / R_k, where R_k is P_k on the equator, in the form of a leapfrog:

    E_k+1 = E_k + A_k R_k² cos²θ Q_k,        Q_k+1 = Q_k + E_k+1 / (R_k R_k+1).

Its rounding errors grow only as the root of the steps, so single precision serves. Double precision is kept for the
rings near the poles, and for the first steps, in which Q is too small for single.
"""

from typing import NamedTuple

import numpy as np

from .kernels import kernel
from .lanes import LANES, ROW, add_dots, inner, load_row, store, zeros_like
from .legendre_tables import fill_recurrence

BLOCK = ROW * LANES
TILE = 64  # steps; 16 kB with the widest rows
NEGLIGIBLE = 2.0**-27  # the recurrence starts where it passes this, an eighth of single precision's rounding
STEPS_PER_LOOK = 4  # while searching for that start
# No value in a tile is smaller, since subnormal numbers are a hundred times slower on some processors.
SMALLEST = 1e-22
ORDERS_PER_TURN = 8  # with fewer, one core's prefetching takes away the sums that another is writing
LEAST_SINGLE_SINE = 0.25  # the rounding of the recurrence grows as 1 / sin θ


class Recurrence(NamedTuple):
    """For this rank's `orders`, up to some lmax. The steps of all orders lie end to end, from `starts` on.

    Attributes:
        steps: (step, 2): the leapfrog's A_k R_k² and 1 / (R_k R_k+1).
        single_steps: The same in single precision.
        factors: (step, 3): s ε_l+1, s ε_l+2 and s, each times R.
        squares: (block, register, lane): cos²θ.
        remainders: What single precision rounds off those, which would move a ring by 1e-8 radians.
        turns: (block, order, 2): the step at which the block begins to matter, and its first in single precision.
        seeds: (block, order, 2, register, lane): Q and E at the first of those.
    """

    orders: np.ndarray
    starts: np.ndarray
    steps: np.ndarray
    single_steps: np.ndarray
    factors: np.ndarray
    squares: np.ndarray
    remainders: np.ndarray
    turns: np.ndarray
    seeds: np.ndarray


class Terms(NamedTuple):
    """The terms (step, 4) of several maps end to end, with `starts` (map, order), each to its own `lmax`.

    `tops` (map, block) is the highest order that matters, or −1 if the map does not need the block.
    """

    values: np.ndarray
    starts: np.ndarray
    lmax: np.ndarray
    tops: np.ndarray


@inner
def is_own(order: int, thread: int, threads: int) -> bool:
    """Threads take the orders a few at a time, there and back, so that each gets its share of the long ones."""
    turn = order // ORDERS_PER_TURN % (2 * threads)
    return min(turn, 2 * threads - 1 - turn) == thread


@kernel
def fill_tables(table: Recurrence, log2_sine: np.ndarray, log2_first: np.ndarray, thread: int, threads: int) -> None:
    """Fill the steps, factors, turns and seeds. `log2_sine` is (block, ring), and `log2_first` is by m."""
    rows = np.empty((table.starts[1], 5))
    equator = np.empty(table.starts[1])
    squares = table.squares.reshape(-1, BLOCK)
    seeds = table.seeds.reshape(-1, len(table.orders), 2 * BLOCK)
    for order in range(thread, len(table.orders), threads):
        m = table.orders[order]
        start = table.starts[order]
        count = table.starts[order + 1] - start
        fill_recurrence(float(m), rows[:count])
        previous, value = 0.0, 1.0
        for k in range(count):
            following = rows[k, 1] * value - previous
            equator[k] = value
            table.single_steps[start + k, 0] = table.steps[start + k, 0] = rows[k, 0] * value**2
            table.single_steps[start + k, 1] = table.steps[start + k, 1] = 1 / (value * following)
            for i in range(3):
                table.factors[start + k, i] = rows[k, 2 + i] * value
            previous, value = value, following
        steps = table.steps[start : start + count]
        first = switch = 0
        for block in range(len(squares) - 1, -1, -1):  # from the equator, since nearer the pole an order starts later
            if first < count:
                own = (log2_sine[block], squares[block], seeds[block, order])
                first, switch = _climb(steps, equator, m, log2_first[m], *own)
            table.turns[block, order, 0], table.turns[block, order, 1] = first, switch


@inner
def _climb(
    steps: np.ndarray,
    equator: np.ndarray,
    m: int,
    log2_first: float,
    log2_sine: np.ndarray,
    squares: np.ndarray,
    seeds: np.ndarray,
) -> tuple[int, int]:
    """One block's `turns`, and its `seeds`. All its rings share an exponent, to escape underflow."""
    count = len(steps)
    values, changes = np.empty(BLOCK), np.zeros(BLOCK)
    highest = lowest = log2_sine[0]
    for ring in range(BLOCK):
        highest, lowest = max(highest, log2_sine[ring]), min(lowest, log2_sine[ring])
    exponent = log2_first + m * highest
    scale = np.exp2(exponent)
    for ring in range(BLOCK):
        values[ring] = (1 - 2 * (m % 2)) * np.exp2(m * (log2_sine[ring] - highest))
    first, matters = 0, False
    for k in range(0, count + STEPS_PER_LOOK, STEPS_PER_LOOK):
        power, faint = 0.0, 0
        for ring in range(BLOCK):
            power += values[ring] ** 2
            faint += abs(values[ring]) * scale < SMALLEST
        is_large = power * (scale * equator[min(k, count - 1)]) ** 2 > NEGLIGIBLE**2
        if k == 0 or not (matters or is_large or scale < 1e-150):
            first = k
            for ring in range(BLOCK):
                is_normal = abs(values[ring] * scale) > 1e-290
                seeds[ring] = values[ring] * scale if is_normal else 0.0
                seeds[BLOCK + ring] = changes[ring] * scale if is_normal else 0.0
        matters = matters or is_large
        if matters and lowest < np.log2(LEAST_SINGLE_SINE):
            break
        if matters and faint == 0:
            return first, k
        if power > 2.0**64:
            exponent += 32
            scale = np.exp2(exponent)
            for ring in range(BLOCK):
                values[ring] *= 2.0**-32
                changes[ring] *= 2.0**-32
        for step in range(k, min(k + STEPS_PER_LOOK, count)):
            kick, drift = steps[step, 0], steps[step, 1]
            for ring in range(BLOCK):
                changes[ring] += kick * squares[ring] * values[ring]
                values[ring] += drift * changes[ring]
    return first if matters else count, count


@kernel
def convert_terms(
    table: Recurrence, x: np.ndarray, lmax: int, values: np.ndarray, adjoint: bool, thread: int, threads: int
) -> None:
    """From one field's real coordinates `x` to its terms, or the adjoint. Both hold the orders up to `lmax`."""
    pairs = np.zeros((lmax + 4, 2), np.float32)  # a_lm from l = m on, and zeros past lmax
    x_start = term_start = 0
    for order, m in enumerate(table.orders):
        if m > lmax:
            break
        width = 2 if m else 1
        degrees = lmax + 1 - m
        count = (degrees + 1) // 2
        if is_own(order, thread, threads):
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
    stop_block: int,
    tile: np.ndarray,
    adjoint: bool,
    thread: int,
    threads: int,
) -> None:
    """Fill `leg` for a range of blocks, as far as `terms.tops`. The adjoint adds to the terms.

    A block's place in `leg` is its number, modulo the number of places. `tile` is room for (TILE, register, lane).
    """
    values, term_starts, lmax, tops = terms.values, terms.starts, terms.lmax, terms.tops
    maps = len(lmax)
    counts = np.empty(maps, np.int64)
    state = np.empty((3, ROW, LANES))
    single_state = np.empty((4, ROW, LANES), np.float32)
    for order in range(leg.shape[2]):
        if not is_own(order, thread, threads):
            continue
        m = table.orders[order]
        for block in range(first_block, stop_block):
            place = block % leg.shape[1]
            longest = 0
            for i in range(maps):
                counts[i] = (lmax[i] - m) // 2 + 1 if m <= tops[i, block] else 0
                longest = max(longest, counts[i])
            if longest == 0:
                continue
            store(state, (0,), load_row(table.seeds, (block, order, 0)))
            store(state, (1,), load_row(table.seeds, (block, order, 1)))
            store(state, (2,), load_row(table.squares, (block,)))
            first, switch = table.turns[block, order, 0], table.turns[block, order, 1]
            stop = first
            while stop < max(longest, first + 1):
                start = stop
                if start == switch:
                    for row in range(3):
                        store(single_state, (row,), load_row(state, (row,)))
                    store(single_state, (3,), load_row(table.remainders, (block,)))
                stop = min(start + TILE, switch) if start < switch else start + TILE
                origin, length = table.starts[order] + start, min(stop, longest) - start
                if start < switch:
                    _fill_tile(tile, state, table.steps, origin, length, SMALLEST)
                else:
                    _fill_tile(tile, single_state, table.single_steps, origin, length, None)
                for i in range(maps):
                    length = min(stop, counts[i]) - start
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


@inner
def _fill_tile(
    tile: np.ndarray, state: np.ndarray, steps: np.ndarray, start: int, length: int, bias: float | None
) -> None:
    """Take `length` steps from `start` on, in the precision of the `state`, whose rows are Q, E and cos²θ.

    Double precision adds a `bias` to what it stores. Single precision has none, and a fourth row of remainders.
    """
    value, change, squares = load_row(state, (0,)), load_row(state, (1,)), load_row(state, (2,))
    remainders = load_row(state, (len(state) - 1,))
    for k in range(length):
        step = np.uint64(start + k)
        if bias is None:
            store(tile, (k,), value)
            change = (squares * steps[step, 0] + remainders * steps[step, 0]) * value + change
        else:
            store(tile, (k,), value + bias)
            change = squares * steps[step, 0] * value + change
        value = change * steps[step, 1] + value
    store(state, (0,), value)
    store(state, (1,), change)
