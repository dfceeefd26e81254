"""The results of the evidence as users hold them: its plain values, with the solution that goes with them."""

from dataclasses import dataclass
from typing import Any

from .inference.evidence import EvidenceMaximum, EvidenceValue
from .model.band import Band
from .solution import Solution


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EvidenceFit(EvidenceMaximum):
    """The values at the maximum of ln Z, and the `solution` under the fitted priors and noise."""

    solution: Solution

    @property
    def problem(self) -> Any:
        """The `Problem` with the fitted values, for draws, new data or ln Z."""
        return self.solution.problem

    @property
    def bands(self) -> list[Band]:
        """The bands, with what was fitted of them."""
        return self.problem.bands


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LogEvidence(EvidenceValue):
    """ln Z with its error and gradient, and the `solution` at which it was taken."""

    solution: Solution
