"""The average of a band-limited field over the rectangles of a CAR grid, which narrow towards the poles.

Along a row it is a factor sinc(m Δφ/2) on each order. Across rows the field holds no frequency in θ above lmax, so the
average is a short filter on samples a row apart, or closer if lmax is near the rows' Nyquist frequency. Beside a pole
that filter would run off the grid, and there Gauss quadrature serves.
"""

from functools import lru_cache

import numpy as np
import scipy.sparse

from .base import Diagonal, Operator
from .halo import Halo
from .kernels import kernel
from .sphere import Sphere
from .threads import over_ranges

ACCURACY = 1e-9  # of the filter's response, at any frequency up to lmax
HIGHEST_PHASE = 2.7  # lmax times the samples' spacing. The filter's length grows without bound as this nears π.
STRETCH = 1024  # columns that are filtered at a time, so that their sums stay in the nearest cache


def mean_window(theta: np.ndarray, height: float, width: float, lmax: int) -> np.ndarray:
    """w_l, the rms of a rectangle's window over the directions of a wave and over the rows, by their areas."""
    sines = np.sin(theta)
    typical = np.quantile(sines, (np.arange(8) + 0.5) / 8, weights=sines + 1e-30, method="inverted_cdf")
    directions = (np.arange(16) + 0.5) * np.pi / 32
    cycles = np.sqrt(np.arange(lmax + 1.0) * np.arange(1, lmax + 2))[:, None, None] / (2 * np.pi)
    window = np.sinc(cycles * height * np.cos(directions)) * np.sinc(
        cycles * width * np.outer(typical, np.sin(directions))
    )
    return np.sqrt(np.mean(window**2, axis=(1, 2)))


@lru_cache(maxsize=32)
def _taps(phase: float, per_row: int) -> np.ndarray:
    """The shortest filter that averages over `per_row` spacings, for waves of up to `phase` radians per spacing."""
    frequencies = phase * np.sin(np.linspace(0, np.pi / 2, 400))
    wanted = np.sinc(frequencies * per_row / (2 * np.pi))
    for half in range(1, 100):
        waves = np.cos(np.outer(frequencies, np.arange(half + 1)))
        fitted = np.linalg.lstsq(waves, wanted, rcond=1e-13)[0]
        if np.abs(waves @ fitted - wanted).max() < ACCURACY:
            break
    return np.concatenate([fitted[:0:-1] / 2, fitted[:1], fitted[1:] / 2])


class PixelAverage:
    """The parts of the average over the pixels of `grid`, whose rows are `height` apart, for fields up to `lmax`.

    Attributes:
        samples: The rings on which the field is needed, with the columns of the grid.
    """

    def __init__(self, grid: Sphere, height: float, lmax: int) -> None:
        self._grid = grid
        self._lmax = lmax
        per_row = max(int(np.ceil(lmax * height / HIGHEST_PHASE)), 1)
        spacing = height / per_row
        taps = _taps(lmax * spacing, per_row)
        half = len(taps) // 2
        self._reach = max(half * spacing, height / 2) * (1 + 1e-6)
        is_polar = np.minimum(grid.theta, np.pi - grid.theta) < self._reach

        inner, polar = np.flatnonzero(~is_polar), np.flatnonzero(is_polar)
        lattice, inner_samples = np.unique(inner[:, None] * per_row + np.arange(-half, half + 1), return_inverse=True)
        # An even number of nodes keeps them off the rows themselves.
        nodes, weights = np.polynomial.legendre.leggauss(2 * int(3 + lmax * height / 3))
        top, bottom = grid.ring_edges[polar, None], grid.ring_edges[polar + 1, None]
        theta = np.append(grid.theta[0] + lattice * spacing, top + (bottom - top) * (1 + nodes) / 2)
        rows = np.append(inner.repeat(len(taps)), polar.repeat(len(nodes)))
        columns = np.append(inner_samples, np.arange(len(lattice), len(theta)))
        values = np.append(np.tile(taps, len(inner)), np.tile(weights / 2, len(polar)))
        order = np.argsort(theta)
        self._weights = scipy.sparse.csr_array((values, (rows, columns)), shape=(len(grid.theta), len(theta)))[:, order]

        nphi, phi0, lengths = (np.full(len(theta), values[0]) for values in (grid.nphi, grid.phi0, grid.ring_lengths))
        label = f"{len(theta)} rings, {per_row} to a row and {len(nodes)} by a pole, across a {grid}"
        self.samples = Sphere(
            label, theta[order], nphi, phi0, lmax, grid.ranks, ring_lengths=lengths, pairs_per_turn=grid.pairs_per_turn
        )

    def read_by(self, rows: np.ndarray) -> np.ndarray:
        """Which of the `samples` the flagged `rows` need."""
        return rows @ abs(self._weights) > 0

    def along_rows(self, undone: np.ndarray) -> Operator:
        """The average along each row, on a field's coefficients, divided by the table `undone`."""
        modes = self._grid.modes(self._lmax)
        by_order = np.sinc(modes.orders / self._grid.nphi[0])
        return Diagonal(modes, by_order.repeat(modes.runs[:, 1]) / undone[modes.degree])

    def across_rows(self, rows: np.ndarray) -> Operator:
        """From a map on the `samples` to the flagged `rows` of the grid."""
        return RowMixing(
            scipy.sparse.diags_array(rows.astype(float)) @ self._weights, self.samples, self._grid, self._reach
        )


class RowMixing(Operator):
    """Each ring of `goal` as a sum of the rings of `source` within `reach` radians. All rings have one length."""

    def __init__(self, weights: scipy.sparse.csr_array, source: Sphere, goal: Sphere, reach: float) -> None:
        super().__init__(source.pixels, goal.pixels)
        self.columns = int(goal.ring_lengths[0])
        self._halos = Halo(source, reach, goal), Halo(goal, reach, source)
        self._matrices = [
            self._own_rows(matrix.tocsr()[grid.rings], halo)
            for matrix, grid, halo in zip((weights, weights.T), (goal, source), self._halos, strict=True)
        ]

    def _own_rows(self, matrix: scipy.sparse.csr_array, halo: Halo) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The matrix as (row starts, where each source ring starts in the extended map, weights)."""
        return matrix.indptr.astype(np.int64), halo.locate(matrix.indices.astype(np.int64) * self.columns), matrix.data

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self._mix(0, x)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        return self._mix(1, y)

    def _mix(self, direction: int, x: np.ndarray) -> np.ndarray:
        edges, starts, weights = self._matrices[direction]
        out = np.empty((len(edges) - 1, self.columns), x.dtype)
        extended = self._halos[direction].extend(np.ascontiguousarray(x))
        over_ranges(_mix_rows, len(out), edges, starts, weights.astype(x.dtype), extended, out, work=8 * out.size)
        return out.reshape(-1)


@kernel
def _mix_rows(
    edges: np.ndarray, starts: np.ndarray, weights: np.ndarray, x: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    for first in range(0, out.shape[1], STRETCH):
        for row in range(start, stop):
            total = out[row, first : first + STRETCH]
            for j in range(len(total)):
                total[j] = 0
            in_fours = edges[row] + (edges[row + 1] - edges[row]) // 4 * 4
            for k in range(edges[row], in_fours, 4):  # so that the sums are read and written less often
                a, b = x[starts[k] + first :], x[starts[k + 1] + first :]
                c, d = x[starts[k + 2] + first :], x[starts[k + 3] + first :]
                wa, wb, wc, wd = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
                for j in range(len(total)):
                    total[j] += wa * a[j] + wb * b[j] + wc * c[j] + wd * d[j]
            for k in range(in_fours, edges[row + 1]):
                a, wa = x[starts[k] + first :], weights[k]
                for j in range(len(total)):
                    total[j] += wa * a[j]
