"""The posterior of one model: its system with the solver that goes with it. Inference works on this."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TypeVar

import numpy as np

from .model.component import Component
from .operators.groups import Groups
from .preconditioners import Preconditioner, Preconditioners
from .preconditioners.pixel.relaxation import relaxation_step
from .solvers.cg import CGResult, ConjugateGradient, Progress
from .solvers.relaxation import Relaxation
from .solvers.stop_rule import Spectrum
from .system import Observation, System
from .system.assembly import Layout, assemble

Item = TypeVar("Item")

# Solves go in step so that transforms share their recurrence. That gains little past this many,
LARGEST_BATCH = 16
BATCH_BYTES = 2**31  # and their vectors may take this much memory on each rank,
BYTES_PER_UNKNOWN = 8 * 8  # for b, x, r, the direction and the temporaries of K and M.


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The Gaussian of precision K and mean K⁻¹b. For an entropy prior it is that of the prior's Gaussian limit.

    Vectors are this rank's share of `system.space`. The set-up is done by the first solve, and then kept.

    Attributes:
        groups: The groups of ranks, over which independent solves can be spread.
    """

    system: System
    components: Sequence[Component]
    layout: Layout
    groups: Groups = field(default_factory=Groups)
    preconditioners: Preconditioners = field(default_factory=Preconditioners)
    _inherited: tuple[Preconditioner, System] | None = None  # an M, with the system that it was made for

    @property
    def observations(self) -> tuple[Observation, ...]:
        return self.system.observations

    @property
    def is_gaussian(self) -> bool:
        return all(component.prior_or_flat.is_gaussian for component in self.components)

    def require_gaussian(self, purpose: str) -> None:
        for component in self.components:
            if not component.prior_or_flat.is_gaussian:
                raise component.error(f"{purpose} Gaussian priors, and an entropy prior is not one")

    @cached_property
    def _set_up(self) -> tuple[Preconditioner, System]:
        return self._inherited or (self.preconditioners(self.system), self.system)

    @property
    def is_set_up(self) -> bool:
        return self._inherited is not None or "_set_up" in vars(self)

    @cached_property
    def solver(self) -> ConjugateGradient:
        """CG with its preconditioner, for any right-hand side."""
        preconditioner, made_for = self._set_up
        # If no variance has changed by more than a factor, no eigenvalue of MK has.
        lowest = preconditioner.expected_lowest * np.exp(-self.system.drift_from(made_for))
        return replace(preconditioner, expected_lowest=lowest).solver(self.system)

    def relaxation(self, method: str) -> Relaxation:
        """The paper's own solver for pixel unknowns: "relaxation" (Eq. 19) or "svd" (least squares)."""
        return Relaxation(relaxation_step(method, self.system), Preconditioners()(self.system).solver(self.system))

    def with_system(self, system: System, keep_within: float = 0.0) -> Posterior:
        """The posterior of a system that differs from this one in its priors and its noise levels alone.

        It keeps this one's preconditioner while no variance has moved by more than `keep_within`, in its logarithm,
        since that was made.
        """
        keeps = self.is_set_up and system.drift_from(self._set_up[1]) <= keep_within
        return replace(self, system=system, _inherited=self._set_up if keeps else None)

    def with_priors(self, components: Sequence[Component], keep_within: float) -> Posterior:
        """`with_system` for components that differ from this one's in their priors alone. No map is read."""
        terms = [term.given for term in self.system.terms]
        system = assemble(self.layout, self.observations, components, terms, checked=self.system)
        return replace(self.with_system(system, keep_within), components=list(components))

    def with_components(
        self, components: Sequence[Component], noise_scale: Mapping[str, float] | None = None
    ) -> Posterior:
        """Any other model in the same kind of unknowns. `noise_scale` multiplies the noise covariance by band."""
        factors = noise_scale or {}
        observations = [o.with_noise_scaled(factors[o.name]) if o.name in factors else o for o in self.observations]
        system = assemble(self.layout, observations, components, [term.given for term in self.system.terms])
        return replace(self, system=system, components=list(components), _inherited=None)

    def first_guess(self, data: Iterable[np.ndarray] | None = None) -> np.ndarray | None:
        """A start for the mean of the bands' own data, or of one other vector per band. None stands for zero."""
        vectors = (observation.data() for observation in self.observations) if data is None else data
        return self.preconditioners.first_guess(self.system, vectors)

    def mean(
        self,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> CGResult:
        """K⁻¹b. The arguments are those of `ConjugateGradient.solve`."""
        return self.solve(self.system.rhs(), tol, maxiter, start=start, progress=progress)

    def solve(
        self,
        rhs: np.ndarray,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
        known: Spectrum | None = None,
    ) -> CGResult:
        """K⁻¹`rhs` for a right-hand side near b, on every group of ranks. The default start is the first guess."""
        start = self.first_guess() if start is None else start
        result = self.solver.solve(rhs, tol, maxiter, start=start, progress=progress, known=known)
        return self.agreed(result)

    def agreed(self, result: Item) -> Item:
        """The first group's `result`. Groups that repeat a solve may round differently, and must not diverge."""
        return self.groups.across.broadcast(result)

    def solve_many(
        self,
        rhs: Iterable[np.ndarray],
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        relative: float = 0.0,
        progress: Callable[[Progress], None] | None = None,
        known: Spectrum | None = None,
    ) -> Iterator[CGResult]:
        """K⁻¹ of each right-hand side, from zero and in order, on this group. They are read a batch at a time."""
        for batch in self.batches(rhs):
            yield from self.solver.solve_many(batch, tol, maxiter, relative=relative, progress=progress, known=known)

    @property
    def batch_size(self) -> int:
        """How many solves may go in step."""
        space = self.system.space
        fitting = BATCH_BYTES * space.ranks.size // (BYTES_PER_UNKNOWN * space.whole_size)
        return int(np.clip(fitting, 1, LARGEST_BATCH))

    def batches(self, items: Iterable[Item], size: int | None = None) -> Iterator[list[Item]]:
        """The `items` in lists of `size`, or of `batch_size` if that is less."""
        remaining = iter(items)
        while batch := list(islice(remaining, min(size or LARGEST_BATCH, self.batch_size))):
            yield batch
