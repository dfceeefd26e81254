"""The one bound on the error of an iterate: ‖x − x*‖²_K ≤ φ rᵀMr / λ, where λ is the lowest eigenvalue of MK.

All but λ is known exactly. A solve's own Lanczos matrix shows λ only if the residual has a fair share in the weakest
mode, and a mode that the data hardly fix leaves almost none. So where no one vouches for M, a random vector probes it.
"""

from dataclasses import dataclass

import numpy as np

from ..errors import ConvergenceError
from ..operators.base import Operator
from .lockstep import Task
from .recurrence import Recurrence

# Lanczos approaches λ from above, so the bound divides its estimate by these factors. They were chosen on random
# problems against dense solves, as the smallest with which the true error stayed below the stated one.
SAFETY = 3.0
SAFETY_UNINFORMED = 1e4  # while nothing has tried the low end of the spectrum
TRIED_AT = 1e-7  # a run that has cut rᵀMr this far has tried it; before, the factor lies between the two above
SAFETY_WHILE_FALLING = 10.0  # a further factor while the estimate
STILL_FALLING = 0.85  # is below this share of what it was an eighth of the steps ago
# A probe has a weight of χ²₁ or more in every mode, and ends when this much is left in all of them together.
# So it misses a lone mode in fewer than one case in a thousand.
PROBE_REMAINDER = 1e-6
ROUNDING_EIGENVALUE = 1e-13  # double precision cannot tell a lower one from zero


@dataclass(frozen=True)
class Spectrum:
    """What is known of the low end of MK. A solve takes one and returns a better one.

    Attributes:
        lowest: The lowest eigenvalue that has been seen, or that the preconditioner's maker expects.
        reduction: The furthest that any run has cut rᵀMr, which says how well `lowest` has been tried.
    """

    lowest: float = np.inf
    reduction: float = 1.0

    def with_knowledge_of(self, other: "Spectrum") -> "Spectrum":
        return Spectrum(min(self.lowest, other.lowest), min(self.reduction, other.reduction))


class ErrorBound:
    """Follows the runs of one solve.

    Attributes:
        spectrum: What was known at the start, with all that the runs have shown.
        eigenvalue: The λ that the last bound assumed.
    """

    def __init__(self, known: Spectrum, *, informed: bool) -> None:
        self.spectrum = known
        self.eigenvalue = np.inf
        self._least_safety = SAFETY if informed else SAFETY_UNINFORMED
        self._estimates: list[float] = []

    def learn(self, lowest: float) -> None:
        """Take in the eigenvalue that a probe has found. It is settled, so it does not count as a fall."""
        self.spectrum = self.spectrum.with_knowledge_of(Spectrum(lowest, 0.0))
        self._estimates = [min(estimate, lowest) for estimate in self._estimates]
        self._least_safety = SAFETY

    def __call__(self, run: Recurrence) -> float:
        """An upper estimate of ‖x − x*‖_K. Call it at the start of a run and after every step."""
        if run.steps:
            shown = Spectrum(run.lowest_eigenvalue(), run.energy / run.first_energy)
            self.spectrum = self.spectrum.with_knowledge_of(shown)
        lowest = self.spectrum.lowest
        self._estimates[run.steps :] = [lowest]
        safety = float(np.clip(self.spectrum.reduction / TRIED_AT, self._least_safety, SAFETY_UNINFORMED))
        earlier = self._estimates[max(run.steps - max(2, run.steps // 8), 0)]
        if lowest < STILL_FALLING * earlier:
            safety *= SAFETY_WHILE_FALLING
        self.eigenvalue = lowest / safety
        if lowest == np.inf and run.energy > 0:
            return np.inf
        return (run.least_energy / self.eigenvalue) ** 0.5


def likely_squared_error(run: Recurrence, expected_lowest: float) -> float:
    """The same bound with no safety factor, for sums over many modes, to which one weak mode hardly matters."""
    return run.least_energy / min(expected_lowest, run.lowest_eigenvalue())


def probe_spectrum(matrix: Operator, run: Recurrence, most_steps: int) -> Task[tuple[float, bool]]:
    """The lowest eigenvalue of MK and True, or a cautious guess and False if `most_steps` did not suffice.

    The residual of `run` must be random, with a covariance of about M⁻¹ or more. CG cannot remove it without having
    found every eigenvalue.
    """
    try:
        yield from run.turn()
        # The gain is at most the first rᵀMr over the lowest eigenvalue, and grows without end if K is singular.
        while run.least_energy > PROBE_REMAINDER and run.gained * ROUNDING_EIGENVALUE < run.first_energy:
            if run.steps >= most_steps:
                return max(run.lowest_eigenvalue() / SAFETY_UNINFORMED, ROUNDING_EIGENVALUE), False
            yield from run.step(matrix)
    except ConvergenceError:  # K is singular to rounding
        return ROUNDING_EIGENVALUE, False
    lowest = run.lowest_eigenvalue()
    return max(lowest, ROUNDING_EIGENVALUE), lowest > ROUNDING_EIGENVALUE
