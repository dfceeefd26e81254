"""From the parameters at the maximum to the fitted problem, its solution and the numbers that users read."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.component import Component
from ...model.priors import HarmonicPrior, Prior
from ...system.harmonic.spectra import given_spectra
from .parameters import Term, directions, enter, has_three_thetas
from .result import BandPower, EvidenceMaximum, Fitted, Parameter, Profile
from .score import Score
from .surface import Surface

log = logging.getLogger("linsep")

DETECTED_AT = 2.5  # standard deviations from zero power; noise alone passes it in 0.6% of skies


@dataclass(frozen=True)
class Peak:
    """Where a climb ended.

    Attributes:
        terms, covariance, fisher: The parameters of its last run.
        moves: Those of all its runs, each with how far it moved.
    """

    terms: Sequence[Term]
    moves: Sequence[tuple[Term, float]]
    covariance: np.ndarray
    fisher: np.ndarray
    score: Score
    steps: int
    probes: int
    converged: bool

    def change(self, field: int, ell: np.ndarray) -> np.ndarray:
        """In ln C_l of one field."""
        own = [value * term.shape(ell) for term, value in self.moves if term.kind != "noise" and field in term.targets]
        return np.sum(own, axis=0)


def significance(profile: Profile, error: float) -> float:
    """The likelihood ratio against no power, as σ, diluted as much as the other parameters widen the `error`."""
    return float(np.sqrt(max(-2 * profile(np.inf), 0)) * min(profile.error / error, 1))


class _Reader:
    """Reads one set of a component's fields off the peak. Its *level* is the mean change in ln C_l, by information."""

    def __init__(self, surface: Surface, peak: Peak, component: Component, fields: tuple[int, ...]) -> None:
        self._basis, self._peak, self._component, self._fields = surface.basis, peak, component, fields
        basis, groups, own = surface.basis, len(surface.basis.rank), list(fields)
        self.field, self.kind = fields[0], basis.fields[fields[0]].kind
        self._ell = basis.ell[:groups]
        self._weights = (
            peak.score.model.information.prior[:, own][:, :, own].sum(axis=(1, 2)) + 1e-200 * basis.rank[:, own[0]]
        )
        self._weights /= self._weights.sum()
        self._change = peak.change(fields[0], self._ell)
        self.level = float(self._weights @ self._change)
        weight = component.prior_or_flat.weight
        self.theta = float(np.broadcast_to(weight, 3)["TEB".index(self.kind)] * np.exp(-self.level))
        self.terms = [(i, term) for i, term in enumerate(peak.terms) if term.kind != "noise" and term.targets == fields]
        columns = directions(peak.terms, basis, surface.bands)[: -surface.bands].reshape(*basis.rank.shape, -1)
        self.error = self._error(self._weights @ columns[:, fields[0]])
        levels = [index for index, term in self.terms if term.kind != "slope"]
        self.profile = self._profile(np.ones(len(basis.ell)), peak.fisher[np.ix_(levels, levels)].sum())

    def _error(self, combination: np.ndarray) -> float:
        return float(np.sqrt(combination @ self._peak.covariance @ combination))

    def _profile(self, cells: np.ndarray, measured: float) -> Profile:
        """The model's modes, in such numbers as match the `measured` information."""
        model, own = self._peak.score.model, list(self._fields)
        mean, square = np.einsum("lii->li", model.determined)[:, own], model.squared[:, own]
        determined = np.clip(np.divide(square, mean, out=np.zeros_like(mean), where=mean > 0), 0, 1 - 1e-12)
        counts = np.divide(mean, determined, out=np.zeros_like(mean), where=determined > 0)
        counts *= (self._basis.multiplicity * cells)[:, None]
        counts *= measured / max((counts * determined**2).sum() / 2, 1e-200)
        return Profile(self.theta, counts.reshape(-1), determined.reshape(-1))

    def _spectrum(self) -> np.ndarray:
        """The fitted C_l of each cell, and NaN where the prior does not hold it."""
        spectra, row = given_spectra(self._component), "TEB".index(self.kind)
        assert spectra is not None
        given = np.interp(self._ell, np.arange(spectra.shape[1]), spectra[row])
        return np.where(self._weights > 0, given * np.exp(self._change - self.level) / self.theta, np.nan)

    def slope(self) -> tuple[float, float, float] | None:
        """The slope (by weighted regression, which is exact for a power law), its error and the pivot."""
        for index, term in self.terms:
            if term.kind == "slope":
                x = term.shape(self._ell)
                centre = self._weights @ x
                moment = self._weights * (x - centre)
                slope = np.nansum(moment * np.log(self._spectrum())) / (moment @ x)
                return float(slope), self._peak.covariance[index, index] ** 0.5, term.span[1] * np.exp(centre)
        return None

    def band_powers(self) -> list[BandPower]:
        powers = []
        for index, term in self.terms:
            if term.kind == "band":
                inside = (term.shape(self._ell) > 0) & (self._weights > 0)
                ell, error = self._ell[inside], float(self._peak.covariance[index, index] ** 0.5)
                dl = float(np.mean(ell * (ell + 1) / (2 * np.pi) * self._spectrum()[inside]))
                seen = significance(self._profile(inside, self._peak.fisher[index, index]), error) >= DETECTED_AT
                powers.append(BandPower(self.kind, int(ell[0]), int(ell[-1]), float(ell.mean()), dl, dl * error, seen))
        return powers


def _fitted_prior(component: Component, peak: Peak, readers: Sequence[_Reader]) -> Prior:
    prior = component.prior_or_flat
    theta = np.broadcast_to(prior.weight, 3).astype(float)
    for reader in readers:
        theta["TEB".index(reader.kind)] = reader.theta
    has_one = prior.has_one_weight or [reader.kind for reader in readers] == ["T"]
    weight = readers[0].theta if has_one and np.ndim(prior.weight) == 0 else (theta[0], theta[1], theta[2])
    reshaped = any(term.kind != "level" and term.owner == component.name for term, _ in peak.moves)
    if not (reshaped or prior.is_guess):
        return prior.with_weight(weight)
    given = np.asarray(prior.spectra())
    rows = np.array(given, dtype=float, ndmin=2)
    shape, ell = np.zeros((4, rows.shape[1])), np.arange(rows.shape[1])
    for reader in readers:
        shape["TEB".index(reader.kind)] = peak.change(reader.field, ell) - reader.level
    shape[3] = (shape[0] + shape[1]) / 2
    cl = (rows * np.exp(shape[: len(rows)])).reshape(np.shape(given))
    return HarmonicPrior(cl, weight)


def describe(surface: Surface, peak: Peak, tol: float) -> Fitted:
    posterior = surface.posterior
    basis = surface.basis
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    parameters: list[Parameter] = []
    components = []
    for component in posterior.components:
        name = component.name
        sets = dict.fromkeys(term.targets for term in peak.terms if term.kind != "noise" and term.owner == name)
        readers = [_Reader(surface, peak, component, fields) for fields in sets]
        components.append(replace(component, prior=_fitted_prior(component, peak, readers)) if sets else component)
        for reader in readers:
            label = f"{name} {reader.kind}" if has_three_thetas(component, basis) else name
            seen = significance(reader.profile, reader.error) >= DETECTED_AT
            if not seen and significance(reader.profile, reader.profile.error) >= 2 * DETECTED_AT:
                log.warning("%s counts as undetected only because another fitted parameter can stand in for it", label)
            symbol = component.prior_or_flat.symbol
            parameters.append(Parameter(f"{label}: {symbol}", name, "theta", reader.theta, reader.error, seen))
            values = {
                "theta": reader.theta if seen else np.inf,
                "theta_error": reader.error if seen else np.inf,
                "theta_limit": reader.profile.limit(reader.error),
            }
            if (slope := reader.slope()) is not None:
                values.update(zip(("slope", "slope_error", "pivot"), map(float, slope), strict=True))
                parameters.append(Parameter(f"{label}: slope", name, "slope", values["slope"], float(slope[1]), seen))
            for key, value in values.items():
                enter(found[key], component, basis, reader.field, value)
            for power in reader.band_powers():
                found["band_powers"].setdefault(name, []).append(power)
                text = f"{label}: D_l, l = {power.lmin} to {power.lmax}"
                parameters.append(Parameter(text, name, "band", power.dl, power.error, power.detected))
            found["profiles"].setdefault(name, {})[reader.kind] = reader.profile
    for index, term in enumerate(peak.terms):
        if term.kind == "noise":
            scale = found["noise_scale"][term.owner] = float(np.exp(sum(v for t, v in peak.moves if t == term)))
            error = found["noise_scale_error"][term.owner] = float(peak.covariance[index, index] ** 0.5)
            parameters.append(Parameter(f"{term.owner}: noise scale", term.owner, "noise", scale, error, error < 1))

    fitted = posterior.with_components(components, found["noise_scale"])
    start = fitted.system.restrict(surface.starts.pop("data"))
    surface.starts.clear()
    mean = surface.mode(fitted, tol, start)
    maximum = EvidenceMaximum(
        **{key: found[key] for key in ("theta", "theta_error", "theta_limit", "profiles", *found)},
        parameters=parameters,
        components=components,
        steps=peak.steps,
        probes=peak.probes,
        applications=surface.applications,
        converged=peak.converged,
    )
    band_changes = {
        index: {"noise_scale": o.noise_scale}
        for index, o in enumerate(fitted.observations)
        if o.name in found["noise_scale"]
    }
    return Fitted(maximum, fitted, mean, band_changes)
