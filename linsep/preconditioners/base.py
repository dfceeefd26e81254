"""What a preconditioner hands to the solver, and the solver that it makes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..operators.base import Operator
from ..solvers.cg import CGResult, ConjugateGradient, Probe
from ..system import System
from .dense import dense_inverse

TYPICAL_LOWEST = 0.3  # the lowest eigenvalue of MK on the benchmark problems is 0.18 to 0.6
ALWAYS_PROBED = 10_000  # unknowns, up to which a probe takes a fraction of a second
MOST_PROBE_STEPS = 2000
# Up to this many unknowns K is factorised if CG proves slow. That takes one product with K per unknown, and a step of
# CG costs about three, so giving CG a third as many steps at worst doubles the time of the better choice.
LARGEST_FACTORISED = 3000
UNKNOWNS_PER_STEP = 3
FEWEST_STEPS = 40


@dataclass(frozen=True)
class Preconditioner:
    """M, with what its maker knows of MK.

    Attributes:
        expected_lowest: A low estimate of the lowest eigenvalue, or ∞ if nothing is known.
        vouched: Whether M models all that weakens the data, so that no lone mode lies far below that estimate.
            Otherwise the solver probes for such modes, which costs up to one more solve per set-up.
        cheap_matrix: Gives a faster stand-in for the K of a system, or None, for CG's steps.
        projector: On the vectors that are solved for, if K is singular in a way that M alone does not keep out.
        may_be_replaced: Whether a factorisation may take its place if it proves slow.
    """

    operator: Operator
    expected_lowest: float
    vouched: bool = False
    cheap_matrix: Callable[[Any], Operator | None] | None = None
    projector: Operator | None = None
    may_be_replaced: bool = True

    def solver(self, system: System) -> ConjugateGradient:
        """CG for `system`, which is the one that M was made for, or one near it."""
        options: dict[str, Any] = {
            "expected_lowest": self.expected_lowest,
            "cheap_matrix": self.cheap_matrix and self.cheap_matrix(system),
            "probe": self._probe(system),
        }
        if self.projector is None:
            return ConjugateGradient(system.matrix, self.operator, **options)
        return _Projected(self.projector, system.matrix, self.operator, **options)

    def _probe(self, system: System) -> Probe | None:
        space = system.space
        if self.vouched and space.whole_size > ALWAYS_PROBED:
            return None

        def vector() -> np.ndarray:
            return system.typical_root.apply(space.normal(np.random.default_rng(0)))

        if self.may_be_replaced and space.whole_size <= LARGEST_FACTORISED:
            steps = max(space.whole_size // UNKNOWNS_PER_STEP, FEWEST_STEPS)
            return Probe(vector, steps, partial(dense_inverse, system))
        return Probe(vector, MOST_PROBE_STEPS)


class _Projected(ConjugateGradient):
    """CG among the vectors that `projector` leaves. What it cannot solve is kept out of the residual."""

    def __init__(self, projector: Operator, matrix: Operator, preconditioner: Operator, **options: Any) -> None:
        super().__init__(projector.T @ matrix, preconditioner, **options)
        self._projector = projector

    def solve_many(self, rhs: Sequence[np.ndarray], *arguments: Any, **options: Any) -> list[CGResult]:
        return super().solve_many(self._projector.apply_adjoint_many(rhs), *arguments, **options)
