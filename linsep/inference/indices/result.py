"""What an index fit returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

SYMBOLS = {"beta": "β", "temperature": "T"}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class IndexFit:
    """Maps of the fitted parameters, and the components that go with them.

    Maps are on the finest band's grid. They are keyed as they were asked for: "dust" is the index β of that
    component, and "dust.temperature" its temperature in K.

    Attributes:
        stokes: The Stokes parameters that were fitted.
        parameters: The component's name and the SED's attribute behind each key.
        maps: Each parameter. It has a value in every pixel, hidden ones included.
        solution: The `Solution` of the full model, with its beams and priors, at `maps`.
        error: One σ of `maps`. It is empty for the methods "pyramid" and "sparse", which give none.
        bounds: (lower, upper) as they ended. Default bounds widen where the data ask for it.
        unconstrained: True where the value comes from the start or from neighbours, and not from the pixel's data.
        at_bound: True where the parameter sits on a bound; for "relaxation", in most of the draws.
        r_hat: For "relaxation", the split R̂ of each pixel, which falls to 1 as the chains agree.
        acceptance: For "relaxation", the share of proposals that were accepted.
        converged: For "relaxation", whether R̂ < 1.2 in 95% of the observed pixels. Other methods raise otherwise.
        iterations: Steps, levels or sweeps.
        chi2: The χ² of the fit at `maps`, with free amplitudes in every pixel.
        dof: The number of data in `chi2`, less the amplitudes.
        fwhm: The common beam in arcmin, or None if the bands needed no smoothing.
    """

    method: str
    stokes: str
    parameters: dict[str, tuple[str, str]]
    maps: dict[str, np.ndarray]
    solution: Any
    error: dict[str, np.ndarray]
    bounds: dict[str, tuple[float, float]]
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
    def beta(self) -> dict[str, np.ndarray]:
        """The fitted spectral indices, by component."""
        return self._by_component("beta")

    @property
    def temperature(self) -> dict[str, np.ndarray]:
        """The fitted temperatures in K, by component."""
        return self._by_component("temperature")

    def _by_component(self, attribute: str) -> dict[str, np.ndarray]:
        return {name: self.maps[key] for key, (name, own) in self.parameters.items() if own == attribute}

    @property
    def held_by_bounds(self) -> dict[str, float]:
        """The share of the pixels that constrain each parameter in which it sits on a bound, and so is wrong."""
        known = {key: ~flags for key, flags in self.unconstrained.items()}
        return {key: float(self.at_bound[key][where].sum() / max(where.sum(), 1)) for key, where in known.items()}

    @property
    def problem(self) -> Any:
        """The `Problem` whose SEDs hold the fitted maps, for draws and further solves."""
        return self.solution.problem

    def summary(self) -> str:
        """A few lines of text: the fit, and each parameter over the pixels that constrain it."""
        beam = "" if self.fwhm is None else f" at a common beam of {self.fwhm:.4g}′"
        state = "" if self.converged else ", NOT converged"
        lines = [f"{self.method} index fit to {self.stokes}{beam}: χ²/dof = {self.chi2 / self.dof:.4g}{state}"]
        for key, (_, attribute) in self.parameters.items():
            known = ~self.unconstrained[key]
            values = self.maps[key][known]
            facts = (
                [f"{SYMBOLS.get(attribute, attribute)} = {values.mean():.3f}, rms {values.std():.3f}"]
                if known.any()
                else []
            )
            if known.any() and key in self.error:
                facts.append(f"median error {np.median(self.error[key][known]):.2g}")
            if known.any() and key in self.r_hat:
                facts.append(f"median R̂ {np.median(self.r_hat[key][known]):.3f}")
            facts += [f"{1 - known.mean():.1%} unconstrained", f"{self.at_bound[key].mean():.1%} on a bound"]
            lines.append(f"  {key}: {', '.join(facts)}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
