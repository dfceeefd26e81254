"""What a run found, as the statements at the top of its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..inference.verdict import Level, Verdict
from ..solution import Solution
from .preview import Power
from .tables import duration

LARGEST_POWER_RATIO = 3.0  # of a solution over its prior, in an octave
_FEWEST_MODES = 100  # from which that ratio is far beyond chance
_WORST_FIRST = ("bad", "caution", "good")


@dataclass(frozen=True)
class Finding:
    """`cause` is a few words on what is wrong, for a header."""

    level: Level
    headline: str
    detail: str = ""
    cause: str | None = None


def summing_up(verdict: Verdict, doubts: Sequence[Finding]) -> list[Finding]:
    """The verdict and a command's own doubts, the worst first. A model that is in doubt is not said to fit."""
    own = Finding(verdict.level, verdict.headline, verdict.detail, verdict.cause)
    found = doubts if doubts and own.level == "good" else [own, *doubts]
    return sorted(found, key=lambda finding: _WORST_FIRST.index(finding.level))


def of_convergence(solution: Solution) -> Iterator[Finding]:
    if solution.undetermined:
        detail = "The data cannot fix them and the prior is flat, so they are blank in the maps."
        yield Finding("caution", f"{solution.undetermined:,} pixels are undetermined.", detail)
    yield Finding(
        "good",
        "The solve converged.",
        f"The error is at most {solution.error:.2g} σ (tolerance {solution.tol:g}) after {solution.iterations} "
        f"iterations and {duration(solution.seconds)}.",
    )


def of_warnings(warnings: Sequence[str]) -> list[Finding]:
    return [Finding("caution", "Warnings:", f"{'; '.join(warnings)}.")] if warnings else []


def of_prior(name: str, power: Power) -> Iterator[Finding]:
    """A caution if a solution has far more power than its prior. A Wiener filter's has less, on average."""
    if power.prior is None:
        return
    worst = 0.0
    where = 0
    octave = np.log2(np.maximum(power.ell, 6) / 6).astype(int)
    for found, expected in zip(power.solution, power.prior, strict=True):
        held = (power.ell >= 2) & (expected > 0) & np.isfinite(expected)
        modes = np.bincount(octave[held], power.modes[held])
        ratios = np.bincount(octave[held], (power.modes * found)[held] / expected[held]) / np.maximum(modes, 1)
        for index in np.flatnonzero(modes >= _FEWEST_MODES):
            worst, where = max((worst, where), (float(ratios[index]), int(index)))
    if worst <= LARGEST_POWER_RATIO:
        return
    yield Finding(
        "caution",
        f"The prior of {name} is too tight.",
        f"Its solution has {worst:,.3g} times the prior's power near l = {9 * 2**where}, so emission may have leaked "
        "between it and the other components. `linsep evidence` fits the priors to the data.",
    )
