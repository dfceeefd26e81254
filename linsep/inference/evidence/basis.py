"""The unknowns as modes sorted by multipole, whether they are harmonic coefficients or pixels.

A *table* has one row per cell: a multipole on the sphere, or a thin ring of modes on a patch. The prior is rescaled,
and its score summed, per *group* and field. Harmonic unknowns have one group per cell, and pixels a single one.
*White* vectors live where the prior's root U maps to.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from ...operators.base import BlockDiagonal, Operator
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.patch import Patch
from ...operators.per_pixel import PerPixel
from ...operators.spaces import Space
from ...system import HarmonicSystem, PixelSystem, System

SINGLE_MODES = 128  # on a patch, this many modes have a cell each; then the cells grow by a share of
RING_GROWTH = 1 / 64  # the modes below them


class Basis(ABC):
    """What the evidence needs to know of a system's unknowns.

    Attributes:
        ell, multiplicity: The multipole of each cell, and its number of modes in each field.
        response: The table (cell, row, field) of mixing times beams.
        rows: The band's index and the kind of each row.
        held: The table (cell, field) of the modes that the prior holds.
        common: The space of the field that reaches furthest.
        rank: (group, field): how many those are.
        twist: Tables a and b with U E U⁺ = a E b for a projector E on a field; they are 1 unless fields correlate.
    """

    ell: np.ndarray
    multiplicity: np.ndarray
    response: np.ndarray
    rows: tuple[tuple[int, str], ...]
    held: np.ndarray
    common: Space
    rank: np.ndarray
    twist: tuple[np.ndarray, np.ndarray] | None = None

    def __init__(self, system: System, modes: HarmonicSpace, breaks: Any = False) -> None:
        self.space, self.fields, self.geometry = system.space, system.fields, system.geometry
        self.cell = np.arange(modes.degrees)  # of each degree
        if isinstance(self.geometry, Patch):
            rings = np.log(np.maximum(self.cell / SINGLE_MODES, 1)) // RING_GROWTH
            self.cell = np.append(0, np.cumsum((np.diff(rings) > 0) | (self.cell[:-1] < SINGLE_MODES) | breaks))
        sizes = np.bincount(self.cell)
        self._middle = np.cumsum(sizes) - (sizes + 1) // 2
        self.ell, self.multiplicity = modes.ell[self._middle], np.bincount(self.cell, modes.multiplicity)

    @abstractmethod
    def root(self, system: Any) -> np.ndarray:
        """The table of U."""

    @abstractmethod
    def operator(self, table: np.ndarray) -> Operator:
        """The operator of a table (cell, field, field). Its trace is exactly the table's, weighted by multiplicity."""

    @abstractmethod
    def embedding(self, weights: np.ndarray) -> Operator:
        """From `common` into each field, times `weights` per field or per (cell, field)."""

    @abstractmethod
    def total(self, x: np.ndarray, part: Space) -> np.ndarray:
        """The entries of one field, summed per group."""

    @abstractmethod
    def by_group(self, table: np.ndarray) -> np.ndarray:
        """The values that a table gives to each mode, summed per group."""

    @abstractmethod
    def rescaled(self, prior: Any, change: np.ndarray) -> Any:
        """The prior whose variance is exp(`change`) times as large, per (group, field)."""

    def sums(self, x: np.ndarray) -> np.ndarray:
        """The entries of a vector, summed per (group, field)."""
        return np.column_stack(list(map(self.total, self.space.split(x), self.space.parts)))

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """aᵀ U E U⁺ b for white vectors, with E the projector on each (group, field) in turn."""
        return self.sums(a * b)


class HarmonicBasis(Basis):
    def __init__(self, system: HarmonicSystem) -> None:
        prior = system.prior
        pattern = np.hstack([prior.held, prior.live])
        super().__init__(system, system.modes, (pattern[1:] != pattern[:-1]).any(axis=1))
        self.response, self.rows, self.held = system.blocks[self._middle], system.rows, prior.held[self._middle]
        self.common, self.rank = system.modes, self.by_group(self.held)
        # U is the inverse root of the correlation matrix times 1/σ, and only the latter changes with θ.
        sigma = np.sqrt(np.where(prior.held, np.einsum("lii->li", prior.covariance), 0))[self._middle]
        identity = np.eye(len(self.fields))
        a = self.root(system) * sigma[:, None, :] + ~self.held[:, None, :] * identity
        if np.any(a * (1 - identity)):
            self.twist = a, np.linalg.inv(a)

    def root(self, system: Any) -> np.ndarray:
        return system.prior.root.blocks[self._middle]

    def operator(self, table: np.ndarray) -> Operator:
        return PerDegree(table[self.cell], self.space)

    def embedding(self, weights: np.ndarray) -> Operator:
        return PerDegree(np.broadcast_to(weights, self.held.shape)[self.cell, :, None], self.common, self.space)

    def total(self, x: np.ndarray, part: Space) -> np.ndarray:
        assert isinstance(part, HarmonicSpace)
        return np.bincount(self.cell[: part.degrees], part.sum_by_degree(x), len(self.ell))

    def by_group(self, table: np.ndarray) -> np.ndarray:
        return (table.T * self.multiplicity).T

    def rescaled(self, prior: Any, change: np.ndarray) -> Any:
        return prior.scaled(np.exp(-change)[self.cell])

    @cached_property
    def _twisters(self) -> list[Operator]:
        return [self.operator(table) for table in self.twist or ()]

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self._twisters:
            a, b = self._twisters[0].apply_adjoint(a), self._twisters[1].apply(b)
        return self.sums(a * b)


class PixelBasis(Basis):
    """A HEALPix map has more pixels than modes up to its lmax. The rest form a last cell, on which L is 1.

    Attributes:
        lost: (field, map) for each dipole that the bands' offsets take from a component that has a prior.
    """

    def __init__(self, system: PixelSystem) -> None:
        geometry = system.geometry
        super().__init__(system, geometry.modes(geometry.lmax))
        self._laplacian = system.prior.laplacian.eigenvalues[self._middle]
        if rest := geometry.pixels.whole_size - self.multiplicity.sum():
            self.ell, self.multiplicity = np.append(self.ell, self.ell[-1] + 1), np.append(self.multiplicity, rest)
            self._laplacian = np.append(self._laplacian, 1)
        # A coefficient is √Ω times an orthonormal combination of pixels.
        mixing = system.mixing.blocks.mean(axis=2) * geometry.pixel_area**0.5
        self.response = np.broadcast_to(mixing, (len(self.ell), *mixing.shape))
        self.rows = tuple((band, "T") for band in range(len(mixing)))
        self.held = (self.ell > 0)[:, None] & system.prior.held
        self.common, self.lost = geometry.pixels, _lost_dipoles(system)
        lost = np.bincount([field for field, _ in self.lost], minlength=len(self.fields))
        self.rank = self.by_group(self.held) - lost

    def root(self, system: Any) -> np.ndarray:
        return self._laplacian[:, None, None] * np.diag(np.sqrt(system.prior.theta))

    def operator(self, table: np.ndarray) -> Operator:
        synthesis = BlockDiagonal([self.geometry.synthesis(self.geometry.lmax)] * len(self.fields))
        excess = PerDegree((table - table[-1])[self.cell] * self.geometry.pixel_area, synthesis.domain)
        return synthesis @ excess @ synthesis.T + PerPixel(table[-1][:, :, None], self.geometry.pixels)

    def embedding(self, weights: np.ndarray) -> Operator:
        return PerPixel(weights.reshape(-1, 1, 1), self.common)

    def total(self, x: np.ndarray, part: Space) -> np.ndarray:
        return x.sum(keepdims=True)

    def by_group(self, table: np.ndarray) -> np.ndarray:
        return np.tensordot(self.multiplicity, table, 1)[None]

    def rescaled(self, prior: Any, change: np.ndarray) -> Any:
        return prior.scaled(np.exp(-change))


def _lost_dipoles(system: PixelSystem) -> list[tuple[int, np.ndarray]]:
    if system.absorbed is None or not system.absorbed.lost_count:
        return []
    levels, lost = system.geometry.zero_levels(dipole=True), []
    for field in np.flatnonzero(system.prior.held):
        for pattern in map(levels.apply, np.eye(levels.domain.size)[1:]):
            x = system.space.zeros()
            x[system.space.slices[field]] = pattern
            if np.abs(system.restrict(x)[system.space.slices[field]]).max() < 1e-3:
                lost.append((int(field), pattern))
    return lost


def basis_of(system: System) -> Basis:
    if isinstance(system, PixelSystem):
        return PixelBasis(system)
    assert isinstance(system, HarmonicSystem)
    return HarmonicBasis(system)
