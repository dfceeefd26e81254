"""The maps of a monopole and dipoles on a grid of rings, which are drawn when they are needed and never stored."""

import numpy as np

from .base import Operator
from .kernels import kernel
from .rings import Rings
from .spaces import Space
from .threads import over_ranges


class Dipoles(Operator):
    """From `count` amplitudes to a map: 1 for the monopole alone, or 4 with the dipoles along x, y and z."""

    def __init__(self, grid: Rings, count: int) -> None:
        super().__init__(Space("zero levels", count), grid.pixels)
        own = grid.rings
        self._angles = np.column_stack([grid.theta[own], grid.phi0[own], 2 * np.pi / grid.nphi[own]])
        self._edges = np.append(grid.ring_starts, grid.pixels.size)

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros(self.target.size, x.dtype)
        self.add_to(out, x)
        return out

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        amplitudes = np.pad(x.astype(np.float64), (0, 4 - len(x)))
        over_ranges(_draw, len(self._angles), self._angles, self._edges, amplitudes, total, work=total.size)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        sums = over_ranges(_project, len(self._angles), self._angles, self._edges, y, work=y.size)
        return self.target.ranks.sum(sum(sums))[: self.domain.size]


STRETCH = 64  # pixels whose turns are tabled, so that the loop over them has no chain of products and vectorises


@kernel
def _fill_turns(step: float, turns: np.ndarray) -> complex:
    """The cosines and sines of 0, `step`, 2 `step`, … as two rows. Returns the turn of a whole stretch."""
    phase, turn = 1 + 0j, np.exp(1j * step)
    for j in range(STRETCH):
        turns[0, j], turns[1, j] = phase.real, phase.imag
        phase *= turn
    return phase


@kernel
def _draw(
    angles: np.ndarray, edges: np.ndarray, amplitudes: np.ndarray, out: np.ndarray, start: int, stop: int
) -> None:
    turns = np.empty((2, STRETCH))
    for ring in range(start, stop):
        theta, phi0, step = angles[ring]
        level = amplitudes[0] + amplitudes[3] * np.cos(theta)
        wave = complex(amplitudes[1], -amplitudes[2]) * np.sin(theta) * np.exp(1j * phi0)
        leap = _fill_turns(step, turns)
        for first in range(edges[ring], edges[ring + 1], STRETCH):
            pixels = out[first : min(first + STRETCH, edges[ring + 1])]
            for j in range(len(pixels)):
                pixels[j] += level + wave.real * turns[0, j] - wave.imag * turns[1, j]
            wave *= leap


@kernel
def _project(angles: np.ndarray, edges: np.ndarray, y: np.ndarray, start: int, stop: int) -> np.ndarray:
    sums = np.zeros(4)
    turns = np.empty((2, STRETCH))
    for ring in range(start, stop):
        theta, phi0, step = angles[ring]
        level, wave = 0.0, 0j
        phase, leap = np.exp(1j * phi0), _fill_turns(step, turns)
        for first in range(edges[ring], edges[ring + 1], STRETCH):
            pixels = y[first : min(first + STRETCH, edges[ring + 1])]
            along = across = 0.0
            for j in range(len(pixels)):
                level += pixels[j]
                along += pixels[j] * turns[0, j]
                across += pixels[j] * turns[1, j]
            wave += complex(along, across) * phase
            phase *= leap
        sums[0] += level
        sums[1] += wave.real * np.sin(theta)
        sums[2] += wave.imag * np.sin(theta)
        sums[3] += level * np.cos(theta)
    return sums
