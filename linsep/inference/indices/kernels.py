"""The compiled loops of the index fits. They share a file because numba's cache watches only the defining one.

A `table` holds one fitted spectrum as cubic pieces, (cells, 4, bands), highest power first. They cover its `span`,
which is the index's (lower, upper) bound. Beyond that the spectrum stays what it is at the bound.
"""

import numba
import numpy as np

from ...operators.kernels import kernel

WALL = 0.05  # an index this far beyond its bound costs as much as a 1σ residual
DEPENDENT = 1e-20  # a column that keeps less of its squared norm is a combination of the earlier ones

_inlined = numba.njit(inline="always")


@_inlined
def _locate(table: np.ndarray, low: float, high: float, beta: float) -> tuple[int, float]:
    cells = table.shape[0]
    width = (high - low) / cells
    position = min(max((beta - low) / width, 0.0), cells - 1e-9)
    cell = int(position)
    return cell, (position - cell) * width


@_inlined
def _evaluate(table: np.ndarray, cell: int, x: float, spectrum: np.ndarray) -> None:
    for b in range(spectrum.size):
        spectrum[b] = ((table[cell, 0, b] * x + table[cell, 1, b]) * x + table[cell, 2, b]) * x + table[cell, 3, b]


@kernel
def project(
    data: np.ndarray,
    weight: np.ndarray,
    columns: np.ndarray,
    tables: np.ndarray,
    spans: np.ndarray,
    owners: np.ndarray,
    beta: np.ndarray,
    pixels: np.ndarray,
    omitted: int,
    vectors: np.ndarray,
    amplitude: np.ndarray,
    variance: np.ndarray,
) -> None:
    """Least squares in each of `pixels`, by modified Gram-Schmidt, without the column `omitted`.

    The rows of `vectors[n]` become an orthonormal basis of the whitened columns, then the parts of their
    β-derivatives that are orthogonal to it, then the whitened residual. Index i multiplies the column `owners[i]`.
    """
    components, bands = columns.shape[1:]
    fitted = tables.shape[0]
    rows = components + fitted + 1
    norms = np.empty(components)
    mixture = np.empty((components, components))  # each row of the basis, as a sum of the columns
    for n in range(pixels.size):
        p = pixels[n]
        own = p if columns.shape[0] > 1 else 0
        for b in range(bands):
            vectors[n, rows - 1, b] = weight[p, b] * data[p, b]
            for c in range(components):
                vectors[n, c, b] = weight[p, b] * columns[own, c, b]
            for i in range(fitted):
                vectors[n, components + i, b] = vectors[n, owners[i], b]
        for i in range(fitted):
            cell, x = _locate(tables[i], spans[i, 0], spans[i, 1], beta[p, i])
            for b in range(bands):
                cubic, square, linear = tables[i, cell, 0, b], tables[i, cell, 1, b], tables[i, cell, 2, b]
                factor = ((cubic * x + square) * x + linear) * x + tables[i, cell, 3, b]
                vectors[n, owners[i], b] *= factor
                vectors[n, components + i, b] *= (3 * cubic * x + 2 * square) * x + linear
                for k in range(fitted):
                    if k != i and owners[k] == owners[i]:
                        vectors[n, components + k, b] *= factor
        for c in range(components):
            amplitude[n, c] = variance[n, c] = norms[c] = 0.0
            for b in range(bands):
                norms[c] += vectors[n, c, b] ** 2
            for k in range(components):
                mixture[c, k] = 1.0 if k == c else 0.0
        for c in range(components):
            norm = 0.0
            for b in range(bands):
                norm += vectors[n, c, b] ** 2
            scale = 1 / np.sqrt(norm) if c != omitted and norm > DEPENDENT * norms[c] else 0.0
            for b in range(bands):
                vectors[n, c, b] *= scale
            for k in range(c + 1):
                mixture[c, k] *= scale
                variance[n, k] += mixture[c, k] ** 2
            for row in range(c + 1, rows):
                overlap = 0.0
                for b in range(bands):
                    overlap += vectors[n, c, b] * vectors[n, row, b]
                for b in range(bands):
                    vectors[n, row, b] -= overlap * vectors[n, c, b]
                for k in range(c + 1):
                    if row < components:
                        mixture[row, k] -= overlap * mixture[c, k]
                    elif row == rows - 1:
                        amplitude[n, k] += overlap * mixture[c, k]


@_inlined
def _energy(forms: np.ndarray, p: int, table: np.ndarray, span: np.ndarray, beta: float, spectrum: np.ndarray) -> float:
    """½χ² of one pixel as a function of one index, less a constant, plus the wall at the bounds.

    `forms` is (pixels, Stokes, row, bands). With f the spectrum, the χ² of each Stokes parameter falls by
    (f·row 1)² / (f²·row 0 − Σ_{k>1} (f·row k)²) when its column is fitted.
    """
    cell, x = _locate(table, span[0], span[1], beta)
    _evaluate(table, cell, x, spectrum)
    fall = 0.0
    for s in range(forms.shape[1]):
        norm = overlap = 0.0
        for b in range(spectrum.size):
            norm += forms[p, s, 0, b] * spectrum[b] * spectrum[b]
            overlap += forms[p, s, 1, b] * spectrum[b]
        free = norm
        for k in range(2, forms.shape[2]):
            shared = 0.0
            for b in range(spectrum.size):
                shared += forms[p, s, k, b] * spectrum[b]
            free -= shared * shared
        if free > 1e-13 * norm:
            fall += overlap * overlap / free
    beyond = max(span[0] - beta, beta - span[1], 0.0) / WALL
    return 0.5 * (beyond * beyond - fall)


@kernel
def factors(table: np.ndarray, span: np.ndarray, beta: np.ndarray) -> np.ndarray:
    """(pixels, bands): the spectrum at each pixel's index."""
    out = np.empty((beta.size, table.shape[2]))
    for p in range(beta.size):
        cell, x = _locate(table, span[0], span[1], beta[p])
        _evaluate(table, cell, x, out[p])
    return out


@kernel
def energies(
    forms: np.ndarray, table: np.ndarray, span: np.ndarray, beta: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    spectrum = np.empty(forms.shape[3])
    for p in range(start, stop):
        out[p] = _energy(forms, p, table, span, beta[p], spectrum)


@kernel
def metropolis(
    forms: np.ndarray,
    table: np.ndarray,
    span: np.ndarray,
    beta: np.ndarray,
    energy: np.ndarray,
    starts: np.ndarray,
    pixels: np.ndarray,
    heights: np.ndarray,
    atoms: np.ndarray,
    steps: np.ndarray,
    allowances: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Move each of `atoms` by its step if the energy of its pixels rises by less than its allowance.

    `starts`, `pixels` and `heights` are the atoms as a CSC matrix. A rejected step is set to zero.
    """
    spectrum = np.empty(forms.shape[3])
    widest = 0
    for atom in atoms[start:stop]:
        widest = max(widest, starts[atom + 1] - starts[atom])
    trial = np.empty(widest)
    for atom in atoms[start:stop]:
        first, step, rise = starts[atom], steps[atom], 0.0
        for entry in range(first, starts[atom + 1]):
            p = pixels[entry]
            trial[entry - first] = _energy(forms, p, table, span, beta[p] + step * heights[entry], spectrum)
            rise += trial[entry - first] - energy[p]
        if rise < allowances[atom]:
            for entry in range(first, starts[atom + 1]):
                beta[pixels[entry]] += step * heights[entry]
                energy[pixels[entry]] = trial[entry - first]
        else:
            steps[atom] = 0.0


@kernel
def colour(starts: np.ndarray, pixels: np.ndarray, size: int) -> np.ndarray:
    """Give each column of a CSC matrix the first colour that no column sharing a pixel with it has. At most 63."""
    taken = np.zeros(size, np.int64)
    colours = np.zeros(starts.size - 1, np.int64)
    for atom in range(colours.size):
        nearby = 0
        for entry in range(starts[atom], starts[atom + 1]):
            nearby |= taken[pixels[entry]]
        while nearby >> colours[atom] & 1:
            colours[atom] += 1
        for entry in range(starts[atom], starts[atom + 1]):
            taken[pixels[entry]] |= 1 << colours[atom]
    return colours
