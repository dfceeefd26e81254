"""The fields whose spectra are estimated, and the inverse covariance H of the data as those fields see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ...operators.harmonic import PerDegree
from ...operators.spaces import ProductSpace
from ...posterior import Posterior
from ...system import HarmonicSystem


class Fields:
    """Some of a system's fields, side by side. A *stack* is an array (field, coefficient) of them.

    A *table* has one row for each whole multipole. On a flat patch a mode counts for the multipole nearest to it.

    Attributes:
        numbers: Which of the system's fields they are.
        modes: The space of one row of a stack. It reaches as far as the longest field.
        multipole: The row of a table that each coefficient belongs to.
        count: The table of how many modes a field has.
        select: From the unknowns to a flattened stack. It keeps only the modes that the priors hold.
    """

    def __init__(self, posterior: Posterior, numbers: Sequence[int]) -> None:
        assert isinstance(posterior.system, HarmonicSystem)
        self.posterior = posterior
        self.system = posterior.system
        self.numbers = list(numbers)
        self.modes = self.system.geometry.modes(max(self.system.fields[number].lmax for number in numbers))
        self._multipole_of_degree = np.rint(self.modes.ell).astype(int)
        self.multipole = self._multipole_of_degree[self.modes.degree]
        self.count = np.bincount(self._multipole_of_degree, self.modes.multiplicity)
        selection = np.eye(len(self.system.fields))[numbers] * self.system.prior.held[: self.modes.degrees, None, :]
        self.select = PerDegree(selection, self.system.space, ProductSpace([self.modes] * len(numbers)))

    def __len__(self) -> int:
        return len(self.numbers)

    def table(self, by_degree: np.ndarray) -> np.ndarray:
        """The table (multipole, field, field) of these fields, from one over the system's degrees and fields."""
        own = by_degree[: self.modes.degrees][:, self.numbers][:, :, self.numbers]
        table = np.zeros((len(self.count), *own.shape[1:]))
        table[self._multipole_of_degree] = own
        return table

    @cached_property
    def covariance(self) -> np.ndarray:
        """The table of the priors' C_l. It is zero for a mode that they fix at zero or leave free."""
        prior = self.system.prior
        return self.table(np.where(prior.held[:, :, None] & prior.held[:, None, :], prior.covariance, 0))

    def multiply(self, table: np.ndarray, stack: np.ndarray) -> np.ndarray:
        operator = PerDegree(table[self._multipole_of_degree], self.select.target)
        return operator.apply(stack.ravel()).reshape(stack.shape)

    def products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The table of Σ_m a b, for one row of a stack each."""
        return np.bincount(self._multipole_of_degree, self.modes.sum_by_degree(a * b))

    def weighted(self, x: np.ndarray) -> np.ndarray:
        """The stack z = AᵀΣ⁻¹d, which is C⁻¹x if `x` is the posterior mean for the data d."""
        return self.select.apply(self.system.prior.operator.apply(x)).reshape(len(self), -1)

    def apply_inverse_covariance(self, stacks: Iterable[np.ndarray], tol: float) -> Iterator[np.ndarray]:
        """H of each stack: z for data that hold that sky and no noise. So H = C⁻¹K⁻¹(K − C⁻¹)."""
        skies = (self.select.apply_adjoint(stack.ravel()) for stack in stacks)
        data = (b for batch in self.posterior.batches(skies) for b in self.system.fixed_term.apply_many(batch))
        return (self.weighted(result.x) for result in self.posterior.solve_many(data, tol))
