"""Harmonic coefficients as tables."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from ....operators.base import Operator
from ....operators.harmonic import HarmonicSpace, PerDegree
from ....solvers.logdet import Reference
from ....system import HarmonicSystem, System
from .base import Basis, covered_share, factorised, joined_products, times_root_area


class HarmonicBasis(Basis):
    is_per_degree = True
    system: HarmonicSystem

    def __init__(self, system: HarmonicSystem, edges: Iterable[float]) -> None:
        prior = system.prior
        pattern = np.hstack([prior.held, prior.live])
        changes = system.modes.ell[1:][(pattern[1:] != pattern[:-1]).any(axis=1)]
        super().__init__(system, system.modes, system.rows, chain(edges, changes))
        self.response = system.blocks[self.middle]
        self.root = prior.root.blocks[self.middle]
        self.held = prior.held[self.middle]
        self.noise_fields = system.noise_fields
        self.unheld = np.zeros(len(self.fields))
        self._parts = [self.system.geometry.modes(field.lmax) for field in self.fields]
        # U is the inverse root of the correlation matrix times 1/σ, and only the latter changes with θ.
        identity = np.eye(len(self.fields))
        self._sigma = np.sqrt(prior.held_variance)
        a = prior.root.blocks * self._sigma[:, None, :] + ~prior.held[:, None, :] * identity
        self._is_correlated = bool(np.any(a * (1 - identity)))
        self._axes = a, np.linalg.inv(a) if self._is_correlated else a
        self.field_axes = self._axes[0][self.middle], self._axes[1][self.middle]

    def _per_degree(self, table: np.ndarray) -> PerDegree:
        return PerDegree(table, self.system.space)

    def _diagonal(self, table: np.ndarray) -> np.ndarray:
        return table[:, :, None] * np.eye(len(self.fields))

    def _field_signs(self, field: int, rng: np.random.Generator) -> np.ndarray:
        geometry = self.system.geometry
        longest = geometry.modes(max(geometry.lmax, self.fields[field].lmax))
        return PerDegree(np.ones(self._parts[field].degrees), longest, self._parts[field]).apply(longest.signs(rng))

    def operator(self, table: np.ndarray) -> Operator:
        return self._per_degree(table[self.shell])

    def only_held(self, white: np.ndarray) -> np.ndarray:
        return self._per_degree(self._diagonal(self.system.prior.held)).apply(white)

    @cached_property
    def inverse_root(self) -> Operator:
        return self._per_degree(self._sigma[:, :, None] * self._axes[1])

    @cached_property
    def _axis_operators(self) -> tuple[Operator, Operator]:
        return self._per_degree(self._axes[0].mT), self._per_degree(self._axes[1])

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self._is_correlated:
            a = self._axis_operators[0].apply(a)
            b = self._axis_operators[1].apply(b)
        return np.column_stack(list(map(self.by_shell, self.system.space.split(a * b), self._parts)))

    def by_shell(self, x: np.ndarray, space: HarmonicSpace) -> np.ndarray:
        """The entries of one field, summed over each shell."""
        return np.bincount(self.shell[: space.degrees], space.sum_by_degree(x), len(self.ell))

    def scaled(self, factors: np.ndarray, white: np.ndarray, transposed: bool = False) -> np.ndarray:
        table = self._axes[0] * factors[self.shell][:, None, :] @ self._axes[1]
        return self._per_degree(table.mT if transposed else table).apply(white)

    def random_products(self, white: np.ndarray, noise: Iterable[np.ndarray]) -> np.ndarray:
        observations = self.system.observations
        of_fields = map(
            self.on_modes, self.system.space.split(self.only_held(white)), [field.lmax for field in self.fields]
        )
        of_rows = (
            row
            for observation, signs in zip(observations, noise, strict=True)
            for row in self.coefficients(observation, times_root_area(observation.geometry, signs))
        )
        products = joined_products(self, chain(of_fields, of_rows))
        # Signs on a part of the sky have that share of the power, and all of it lies where the data do.
        covered = np.array([covered_share(observation.geometry) for observation in observations])[self.row_bands]
        has_modes = (self.ell[:, None] >= 2) | np.array([kind == "T" for _, kind in self.rows])
        mean = np.hstack([self.held, has_modes * covered]) * self.multiplicity[:, None]
        shares = np.append(np.ones(len(self.fields)), covered)
        return (products - mean[:, :, None] * np.eye(len(shares))) / np.minimum.outer(shares, shares)

    def carried(self, x: np.ndarray, earlier: Basis, growth: np.ndarray | None = None) -> np.ndarray:
        names = [[(field.component, field.kind) for field in basis.fields] for basis in (self, earlier)]
        same = np.array([[mine == theirs for theirs in names[1]] for mine in names[0]])
        factors = self.system.prior.live * (1.0 if growth is None else growth[self.shell])
        return PerDegree(factors[:, :, None] * same, earlier.system.space, self.system.space).apply(x)

    def stiffened(self, factor: float) -> System:
        return replace(self.system, prior=self.system.prior.scaled(np.array(factor)))

    def reference(self) -> Reference:
        """K with each band's weight spread evenly over the sky."""
        inverse, root, logarithms = factorised(self.system.uniform.even_table)
        return Reference(self._per_degree(inverse), self._per_degree(root), float(self.modes.multiplicity @ logarithms))

    @property
    def free_modes(self) -> int:
        return int(self.modes.multiplicity @ self.system.prior.free.sum(axis=1))

    def prior_log_determinant(self) -> float:
        return self.system.prior.log_determinant

    def coupled_mean(self) -> np.ndarray | None:
        system = self.system
        if system.coupling is None:
            return None
        held = system.prior.held
        covariance = np.where(held[:, :, None] & held[:, None, :], system.prior.covariance, 0)
        return self._per_degree(-covariance).apply(system.coupling)
