"""What a fit of the evidence returns."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...model.component import Component
from ...posterior import Posterior
from ...solvers.cg import CGResult

ONE_SIDED_95 = 1.645


@dataclass(frozen=True)
class Parameter:
    """One fitted number, as a row of the table.

    Attributes:
        owner: The component or the band.
        kind: "theta", "slope", "band" (a band power's D_l), "noise", "knee", "gain", "sed" or "column".
        value: Where the climb ended, even if nothing was detected.
        error: The standard error; for θ, a noise scale or a knee, that of its logarithm.
        remark: What else a reader must know of the value, if anything.
    """

    label: str
    owner: str
    kind: str
    value: float
    error: float
    detected: bool = True
    remark: str = ""


@dataclass(frozen=True)
class BandPower:
    """D_l = l(l + 1) C_l / 2π of the field `kind`, averaged from `lmin` to `lmax` inclusive, about the mean l `ell`."""

    kind: str
    lmin: int
    lmax: int
    ell: float
    dl: float
    error: float
    detected: bool


@dataclass(frozen=True)
class Profile:
    """ln Z along one θ with all else fixed, for `counts` modes of which the data determine the shares `determined`."""

    theta: float
    counts: np.ndarray
    determined: np.ndarray

    def __call__(self, theta: Any) -> np.ndarray:
        """ln Z less its value at the fit. θ = ∞ is the model without the component."""
        growth = (self.theta / np.asarray(theta, dtype=float)[..., None] - 1) * self.determined
        return (growth / (1 + growth) - np.log1p(growth)) @ self.counts / 2

    @property
    def error(self) -> float:
        """σ of ln θ from the curvature."""
        return float(max(self.counts @ self.determined**2 / 2, 1e-200) ** -0.5)

    def limit(self, error: float) -> float:
        """θ is above this with 95% confidence, if the other parameters and the probes widen σ of ln θ to `error`.

        It comes from the fall in ln Z, for the curvature at a low variance leaves out the scatter of a higher one.
        """
        rises = self.error * np.geomspace(1, 1e4, 100)
        alone = np.interp(ONE_SIDED_95**2, -2 * self(self.theta / (1 + rises)), rises)
        others = ONE_SIDED_95 * max(error**2 - self.error**2, 0) ** 0.5
        return float(self.theta / (1 + np.hypot(alone, others)))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class EvidenceMaximum:
    """The priors, noise, SEDs and gains at the maximum of ln Z. Every error includes the noise of the probes.

    Entries for a polarised harmonic prior are arrays (T, E, B), with NaN for a field that it lacks.

    Attributes:
        theta: By component; absolute, not relative to the start. It is ∞ for a component that is not detected.
        theta_error: σ of ln θ. It is ∞ for a component that is not detected, or is `confused`.
        confused: The components that the data cannot tell from others, each with the names of those.
        theta_limit: θ is above this with 95% confidence, so the power is below what it gives.
        slope, slope_error, pivot: d ln C_l / d ln l where it was fitted, and the l at which `theta` holds.
        band_powers: By component, where bands of l were fitted.
        data_powers: By component, where a level or slope was fitted: what the data say in narrow bands of l, for plots.
        noise_scale, noise_scale_error: By band: the factor on its variance, and σ of the logarithm.
        knee, knee_error: By band: the l of its knee, and σ of the logarithm. Arrays (I, QU) if it has two.
        gain, gain_error: By band.
        sed_parameters, sed_parameters_error: By component, and then by the parameter's name.
        columns, columns_error: By component whose column of A was free: µK_CMB per unit amplitude in each band.
        parameters: Every fitted number, as rows of a table.
        components: With the fitted priors and SEDs.
        applications: How often K was applied, the final solve included.
    """

    theta: Mapping[str, Any] = field(default_factory=dict)
    theta_error: Mapping[str, Any] = field(default_factory=dict)
    theta_limit: Mapping[str, Any] = field(default_factory=dict)
    confused: Mapping[str, Sequence[str]] = field(default_factory=dict)
    slope: Mapping[str, Any] = field(default_factory=dict)
    slope_error: Mapping[str, Any] = field(default_factory=dict)
    pivot: Mapping[str, Any] = field(default_factory=dict)
    band_powers: Mapping[str, Sequence[BandPower]] = field(default_factory=dict)
    data_powers: Mapping[str, Sequence[BandPower]] = field(default_factory=dict)
    noise_scale: Mapping[str, float] = field(default_factory=dict)
    noise_scale_error: Mapping[str, float] = field(default_factory=dict)
    knee: Mapping[str, Any] = field(default_factory=dict)
    knee_error: Mapping[str, Any] = field(default_factory=dict)
    gain: Mapping[str, float] = field(default_factory=dict)
    gain_error: Mapping[str, float] = field(default_factory=dict)
    sed_parameters: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    sed_parameters_error: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    columns_error: Mapping[str, np.ndarray] = field(default_factory=dict)
    parameters: Sequence[Parameter]
    profiles: Mapping[str, Mapping[str, Profile]] = field(default_factory=dict)
    components: list[Component]
    steps: int
    probes: int
    applications: int = 0
    converged: bool = True

    @property
    def alpha(self) -> dict[str, float]:
        """The entries of `theta` that belong to entropy priors, whose weight is α."""
        entropic = [c.name for c in self.components if not c.prior_or_flat.is_gaussian]
        return {name: value for name, value in self.theta.items() if name in entropic}

    @property
    def undetected(self) -> list[str]:
        """The fitted components of which no field is detected. They keep their faint prior in `problem`."""
        return [name for name, theta in self.theta.items() if not np.isfinite(theta).any()]

    @property
    def spectra(self) -> dict[str, np.ndarray]:
        """C_l from l = 0 with θ applied, for each fitted component that has one; polarised, TT, EE, BB and TE."""
        found = {}
        for component in self.components:
            prior = component.prior_or_flat
            if component.name in self.theta and prior.is_gaussian and prior.spectra() is not None:
                rows = np.asarray(prior.spectra(), dtype=float)
                t, e, b = np.broadcast_to(prior.weight, 3)
                weights = np.array([t, e, b, np.sqrt(t * e)])[: len(rows), None] if rows.ndim == 2 else t
                found[component.name] = np.divide(rows, weights, out=np.full(rows.shape, np.inf), where=weights > 0)
        return found

    def profile(self, name: str, kind: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """θ about the fit, and the expected fall in ln Z there with all else fixed. `kind` is "T", "E" or "B"."""
        curves = self.profiles[name]
        curve = next(iter(curves.values())) if kind is None else curves[kind]
        reach = np.log1p(5 * curve.error)
        theta = curve.theta * np.exp(np.linspace(-reach, reach, 101))
        return theta, curve(theta)

    def table(self) -> tuple[str, list[tuple[str, str]]]:
        headline = (
            f"Evidence: {'maximum' if self.converged else 'NO maximum'} after {self.steps} steps "
            f"({self.probes} probe{'s' * (self.probes > 1)}, {self.applications} applications of K)"
        )
        return headline, [(parameter.label, _stated(parameter)) for parameter in self.parameters]

    def summary(self) -> str:
        headline, rows = self.table()
        width = max(len(label) for label, _ in rows)
        return "\n  ".join([headline, *(f"{label:{width}}  {value}" for label, value in rows)])

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        headline, rows = self.table()
        cells = "".join(f"<tr><td>{html.escape(label)}</td><td>{html.escape(value)}</td></tr>" for label, value in rows)
        return f"<p>{headline}</p><table>{cells}</table>"


@dataclass(frozen=True)
class Fitted:
    """The `values` at the maximum, the `posterior` that has them, and its `mean` if that was solved for.

    Attributes:
        start: The climb's last solution, which is near the mean, if it has one.
        band_changes: By the index of a band, the new values of its fields that were fitted.
    """

    values: EvidenceMaximum
    posterior: Posterior
    mean: CGResult | None
    start: np.ndarray | None
    band_changes: Mapping[int, Mapping[str, Any]]


def _stated(parameter: Parameter) -> str:
    value = parameter.value
    error = parameter.error
    remark = parameter.remark
    if parameter.kind not in ("theta", "noise", "knee"):
        digits = int(np.clip(np.log10(abs(value) / error + 1e-300) + 2, 4, 10)) if error else 4
        parts = [f"{value:.{digits}g} ± {error:.2g}", "not detected" * (not parameter.detected), remark]
    elif parameter.detected:
        parts = [f"{value:.4g} ± {100 * error:.2g}%", remark]
    else:
        parts = [f"{value:.4g}", remark] if remark else ["not detected"]
    return ", ".join(filter(None, parts))
