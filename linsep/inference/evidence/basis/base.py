"""The unknowns as modes sorted by multipole, whether they are harmonic coefficients or pixels.

A *shell* holds the modes of one multipole, or of a narrow range of them, and a *table* has one row per shell.
A *row* is the T, E or B of one band. *White* vectors lie where the prior's root U maps to, so that a sky drawn from the
prior has unit variance in each of their entries.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from ....operators.base import Operator
from ....operators.geometry import Geometry
from ....operators.harmonic import HarmonicSpace, PerDegree
from ....solvers.logdet import Reference
from ....solvers.sampling import generator
from ....system import Observation, System
from ....system.correlated_noise import white_level
from ....system.harmonic.noise_fields import NoiseField

# So many degrees have a shell each. Later shells are wider by 1/64 in l, over which beams and spectra hardly change.
SINGLE_DEGREES = 64
SHELL_GROWTH = 1 / 64


class Basis(ABC):
    """A system as tables, and the few operations that link its vectors to them.

    Attributes:
        is_per_degree: Whether the tables are the system itself, but for the pixels' weights.
        modes: The space of the field that reaches furthest.
        shell: That of each degree of `modes`.
        ell, first_ell, multiplicity: Each shell's middle and lowest multipole, and its number of modes in a field.
        rows: The band's index and the kind of each row.
        response: The table (shell, row, field) of mixing times beams.
        root: The table of U.
        held: The table (shell, field) of the modes that the prior holds.
        field_axes: Tables a and b with U E U⁺ = a E b, for any diagonal E. They are 1 unless fields correlate.
        weights: τ for each row: the weight per steradian, averaged over the observed pixels.
        own_share: For each row, the share of the white variance that is the band's own, and not unresolved sky.
        unheld: For each field, how many of its white entries `only_held` leaves although the prior does not hold them.
    """

    is_per_degree: ClassVar[bool]

    rows: tuple[tuple[int, str], ...]
    response: np.ndarray
    root: np.ndarray
    held: np.ndarray
    field_axes: tuple[np.ndarray, np.ndarray]
    unheld: np.ndarray
    noise_fields: Sequence[NoiseField] = ()

    def __init__(
        self, system: System, modes: HarmonicSpace, rows: Sequence[tuple[int, str]], edges: Iterable[float]
    ) -> None:
        self.system = system
        self.fields = system.fields
        self.modes = modes
        self.rows = tuple(rows)
        degree = np.arange(modes.degrees)
        growth = np.log(np.maximum(modes.ell / modes.ell[:SINGLE_DEGREES][-1].clip(1), 1)) // SHELL_GROWTH
        between_edges = np.searchsorted(np.unique(list(edges)), modes.ell, "right")
        begins = (np.diff(growth) > 0) | (degree[1:] < SINGLE_DEGREES) | (np.diff(between_edges) > 0)
        self.shell = np.append(0, np.cumsum(begins))
        sizes = np.bincount(self.shell)
        self.middle = np.cumsum(sizes) - (sizes + 1) // 2
        self.ell = modes.ell[self.middle]
        self.first_ell = modes.ell[np.cumsum(sizes) - sizes]
        self.multiplicity = np.bincount(self.shell, modes.multiplicity)
        self.is_noise = np.array([field.band is not None for field in self.fields])
        self.weights = self.by_row([observation.mean_weight for observation in system.observations])
        self.own_share = self.weights / self.by_row([o.own_weight for o in system.observations]).clip(1e-300)

    def by_row(self, by_stokes: Sequence[np.ndarray]) -> np.ndarray:
        """One value for each row, from one for each Stokes parameter of each band."""
        return np.array([by_stokes[b][0] if kind == "T" else by_stokes[b][-2:].mean() for b, kind in self.rows])

    @property
    def row_bands(self) -> np.ndarray:
        return np.array([band for band, _ in self.rows])

    @property
    def first_rows(self) -> np.ndarray:
        """The first row of each band."""
        return np.unique(self.row_bands, return_index=True)[1]

    @property
    def has_free_scales(self) -> bool:
        """Whether the bands see modes past the dipole that no prior holds."""
        return bool((self.response.any(axis=1) & ~self.held)[2:].any())

    @property
    def sky_lmax(self) -> int:
        """How far the components reach."""
        return max(field.lmax for field in self.fields if field.band is None)

    @cached_property
    def transfer(self) -> np.ndarray:
        """The beam of each row, for each degree up to `sky_lmax`."""
        return np.hstack([observation.transfer(self.sky_lmax) for observation in self.system.observations])

    @cached_property
    def shell_transfer(self) -> np.ndarray:
        return np.pad(self.transfer, ((0, self.modes.degrees - len(self.transfer)), (0, 0)))[self.middle]

    @property
    def inverse_root_table(self) -> np.ndarray:
        """That of U⁺."""
        precision = np.einsum("lij,lji->li", self.field_axes[1], self.root)
        return (
            np.divide(self.held, precision, out=np.zeros(self.held.shape), where=self.held)[..., None]
            * self.field_axes[1]
        )

    @cached_property
    def inverse_root(self) -> Operator:
        """U⁺, from white vectors to the sky."""
        return self.operator(self.inverse_root_table)

    def band_deficit(self, band: int) -> np.ndarray | None:
        """(degree of its grid, row): the share of white noise that solves assume but smoothed data lack."""
        observation = self.system.observations[band]
        smoothed = [part for part in observation.correlated if not part.floor_is_real]
        if not smoothed:
            return None
        deficit = np.zeros((len(smoothed[0].stated), len(observation.stokes)))
        for part in smoothed:
            aliased = white_level(part.stated, observation.geometry, part.spectrum)
            deficit[:, part.rows] = np.maximum(1 - np.maximum(part.stated, aliased) / part.white, 0)
        return deficit * self.own_share[self.row_bands == band]

    @cached_property
    def noise_deficit(self) -> np.ndarray:
        """The table (shell, row) of `band_deficit`."""
        table = np.zeros((len(self.ell), len(self.rows)))
        for band in range(len(self.system.observations)):
            if (deficit := self.band_deficit(band)) is not None:
                table[:, self.row_bands == band] = deficit[np.minimum(self.middle, len(deficit) - 1)]
        return table

    def indices(self, component: str) -> list[int]:
        """The fields of a component that its prior holds."""
        return [index for index in self.system.indices(component) if self.held[:, index].any()]

    def whitened_response(self, weights: np.ndarray) -> np.ndarray:
        """N^(−½)A for `weights` per row, or per shell and row. Correlated noise is as deep as the white noise is."""
        weights = np.broadcast_to(weights, self.response.shape[:2])[:, :, None]
        return self.response * np.sqrt(np.where(self.is_noise, (weights > 0) * self.weights[:, None], weights))

    def moved(self, change: np.ndarray, noise_change: np.ndarray, response_change: np.ndarray | float) -> Self:
        """The tables after a `change` in the priors' ln variance, and a `noise_change` in that of each row's own."""
        other = copy(self)
        factor = 1 + self.own_share * np.expm1(noise_change)
        other.root = self.root * np.exp(-change / 2)[:, None, :]
        other.response = self.response + response_change
        other.weights = self.weights / factor
        other.own_share = self.own_share * np.exp(noise_change) / factor
        return other

    def signs(self, seed: int, *labels: int) -> np.ndarray:
        """Entries ±1. A field's depend on its name, and not on its place or its lmax, so like models share them."""
        names = (zlib.crc32(f"{field.component} {field.kind}".encode()) for field in self.fields)
        parts = [self._field_signs(index, generator(seed, *labels, name)) for index, name in enumerate(names)]
        return np.concatenate(parts)

    def coefficients(self, observation: Observation, maps: np.ndarray) -> list[np.ndarray]:
        """Yᵀ of a band's maps, as one vector of `modes` for each of its rows."""
        transform = observation.geometry.synthesis(max(field.lmax for field in self.fields), observation.stokes)
        return np.split(transform.apply_adjoint(maps), len(observation.stokes))

    def on_modes(self, x: np.ndarray, lmax: int) -> np.ndarray:
        """A harmonic field that ends at `lmax`, cut or padded to `modes`."""
        space = self.system.geometry.modes(lmax)
        return PerDegree(np.ones(space.degrees), space, self.modes).apply(x)

    @abstractmethod
    def _field_signs(self, field: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def operator(self, table: np.ndarray) -> Operator:
        """The operator of a table (shell, field, field). Its trace is exactly the table's, weighted by multiplicity."""

    @abstractmethod
    def only_held(self, white: np.ndarray) -> np.ndarray:
        """`white` with zeros in the fields and shells that have no prior, but for what `unheld` counts."""

    @abstractmethod
    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The table of aᵀ U E U⁺ b for white vectors, with E the projector on each shell and field in turn."""

    @abstractmethod
    def scaled(self, factors: np.ndarray, white: np.ndarray, transposed: bool = False) -> np.ndarray:
        """U E U⁺ times a white vector, where E multiplies by the table (shell, field) of `factors`."""

    @abstractmethod
    def random_products(self, white: np.ndarray, noise: Iterable[np.ndarray]) -> np.ndarray:
        """The table of Σ z zᵀ less its mean, for a `white` vector of signs and each band's maps of signs.

        z holds a mode of each field, and then of each row.
        """

    @abstractmethod
    def carried(self, x: np.ndarray, earlier: "Basis", growth: np.ndarray | None = None) -> np.ndarray:
        """A vector of the `earlier` basis in this one, multiplied by the table (shell, field) of `growth`."""

    @abstractmethod
    def stiffened(self, factor: float) -> System:
        """The system with `factor` times the precision in every prior."""

    def by_coverage(self, hidden: np.ndarray, slope: np.ndarray, mean: float) -> tuple[Operator, float]:
        """An operator near the table `hidden` + `slope` × the share of the bands that observe, and its exact trace.

        Harmonic unknowns take the `mean` of that share.
        """
        table = hidden + mean * slope
        return self.operator(table), float(self.multiplicity @ np.einsum("lii->l", table))

    @property
    def has_even_reference(self) -> bool:
        """Whether `reference` is the mean over the sky of the tables of K."""
        return True

    @abstractmethod
    def reference(self) -> Reference:
        """A matrix P near K whose determinant is known."""

    @property
    @abstractmethod
    def free_modes(self) -> int:
        """n₀, the number of modes that no prior holds."""

    @abstractmethod
    def prior_log_determinant(self) -> float:
        """ln pdet S."""

    def coupled_mean(self) -> np.ndarray | None:
        """−C Λt: the mean that a template's coupling gives to the modes that the prior holds."""
        return None


def joined_products(basis: Basis, vectors: Iterable[np.ndarray]) -> np.ndarray:
    """The table (shell, i, j) of Σ vᵢvⱼ over each shell's modes, for `vectors` of `basis.modes`."""
    shell = basis.shell.astype(np.int16)[basis.modes.degree]
    order = np.argsort(shell, kind="stable")
    stack = np.array([vector[order].astype(np.float32) for vector in vectors])
    parts = np.split(stack, np.cumsum(np.bincount(shell, minlength=basis.shell[-1] + 1))[:-1], axis=1)
    table = np.array([(wide := part.astype(np.float64)) @ wide.T for part in parts])
    return basis.modes.sum(table[None], axis=0)


def times_root_area(grid: Geometry, maps: np.ndarray) -> np.ndarray:
    """Each pixel of some maps times the root of its area. Yᵀ of that is white if the maps are."""
    areas = np.asarray(grid.areas)
    return maps * np.sqrt(np.resize(areas, maps.shape) if areas.ndim else areas)


def covered_share(grid: Geometry) -> float:
    """How much of the sky that the modes span lies on the `grid`. The first mode is constant, so its norm says."""
    transform = grid.synthesis(0)
    return float(grid.pixels.sum(grid.areas * transform.apply(np.ones(transform.domain.size)) ** 2))


def factorised(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse, a root and ln det of each block, leaving out the rows whose diagonal is zero."""
    norm = np.sqrt(np.einsum("...ii->...i", blocks))
    live = norm > 0
    norm = np.where(live, norm, 1)
    unit = blocks / norm[:, :, None] / norm[:, None, :]
    lower = np.linalg.cholesky(unit + (1e-14 + ~live[:, None]) * np.eye(blocks.shape[-1]))
    whitener = np.linalg.inv(lower) * (live / norm)[:, None, :]
    log_determinants = 2 * np.log(np.einsum("...ii->...i", lower) * norm).sum(axis=1)
    return whitener.mT @ whitener, lower * (live * norm)[:, :, None], log_determinants
