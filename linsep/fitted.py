"""The results of the evidence as users hold them: its plain values, with the solution that goes with them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .inference.evidence import EvidenceMaximum, EvidenceValue
from .model.band import Band
from .solution import Solution


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EvidenceFit(EvidenceMaximum):
    """The values at the maximum of ln Z, and what follows from them.

    Attributes:
        problem: The `Problem` with the fitted values, for draws, new data or ln Z.
        start: A `start` for `problem.solve` that is near its solution, or None.
    """

    problem: Any
    start: np.ndarray | None
    _solution: Solution | None

    @property
    def solution(self) -> Solution:
        """The components under the fitted values."""
        if self._solution is None:
            raise AttributeError("this fit has not solved for the maps; call fit.problem.solve(start=fit.start)")
        return self._solution

    @property
    def bands(self) -> list[Band]:
        """The bands, with what was fitted of them."""
        return self.problem.bands


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogEvidence(EvidenceValue):
    """ln Z with its error and gradient, and the `solution` at which it was taken."""

    solution: Solution
