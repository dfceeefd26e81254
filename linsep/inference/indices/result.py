"""What an index fit returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ...problem import Problem
    from ...solution import Solution


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IndexFit:
    """Index maps, and the components that go with them. Maps are on the finest band's grid, by component name.

    Attributes:
        beta: The index. It has a value in every pixel, hidden ones included.
        solution: The full model, with its beams and priors, solved at `beta`.
        error: One σ of `beta`. It is empty for the methods "pyramid" and "sparse", which give none.
        unconstrained: True where the value comes from the start or from neighbours, and not from the pixel's data.
        at_bound: True where the index sits on a bound.
        r_hat: For "relaxation", the split R̂ of each pixel, which falls to 1 as the chains agree.
        acceptance: For "relaxation", the share of proposals that were accepted.
        converged: For "relaxation", whether R̂ < 1.2 in 95% of the observed pixels. Other methods raise otherwise.
        iterations: Steps, levels or sweeps.
        chi2: The χ² of the fit at `beta`, with free amplitudes in every pixel.
        dof: The number of data in `chi2`, less the amplitudes.
        fwhm: The common beam in arcmin, or None if the bands needed no smoothing.
    """

    method: str
    beta: dict[str, np.ndarray]
    solution: Solution
    error: dict[str, np.ndarray]
    unconstrained: dict[str, np.ndarray]
    at_bound: dict[str, np.ndarray]
    r_hat: dict[str, np.ndarray]
    acceptance: float | None
    converged: bool
    iterations: int
    chi2: float
    dof: int
    fwhm: float | None

    @property
    def problem(self) -> Problem:
        """The problem whose SEDs hold the fitted maps, for draws and further solves."""
        return self.solution.problem

    def summary(self) -> str:
        """A few lines of text: the fit, and each index over the pixels that constrain it."""
        beam = "" if self.fwhm is None else f" at a common beam of {self.fwhm:.4g}′"
        state = "" if self.converged else ", NOT converged"
        lines = [f"{self.method} index fit{beam}: χ²/dof = {self.chi2 / self.dof:.4g}{state}"]
        for name, beta in self.beta.items():
            known = ~self.unconstrained[name]
            facts = [f"β = {beta[known].mean():.3f}, rms {beta[known].std():.3f}"] if known.any() else []
            if known.any() and name in self.error:
                facts.append(f"median error {np.median(self.error[name][known]):.2g}")
            if known.any() and name in self.r_hat:
                facts.append(f"median R̂ {np.median(self.r_hat[name][known]):.3f}")
            facts += [f"{1 - known.mean():.1%} unconstrained", f"{self.at_bound[name].mean():.1%} on a bound"]
            lines.append(f"  {name}: {', '.join(facts)}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
