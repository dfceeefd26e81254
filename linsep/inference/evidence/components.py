"""What a fit says of one component's spectrum: its level, slope and band powers, and whether it is there at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ...model.component import Component
from ...model.priors import HarmonicPrior, Prior
from ...system.harmonic.spectra import given_spectra
from .climb import Position
from .family import Family, Point
from .local_model import LocalModel
from .parameters import Spectral
from .result import BandPower, Profile
from .scoring import covariance

DETECTED_AT = 2.5  # standard deviations from zero power; noise alone passes it in 0.6% of skies
# A component has a look-alike if the other parameters widen its error by this factor.
LOOKS_ALIKE = 2.5
# It is then told apart only this far from zero power. Nearer, no error on the logarithm of θ could cover the truth.
TOLD_APART_AT = 4.0
NEARLY_AS_ALIKE = 0.7  # of the strongest correlation, above which a look-alike is named too
DATA_BIN_RATIO = 2**0.5
WEAKEST_DATA_POWER = 0.01  # the information in a bin whose error is ten times the fitted power


@dataclass(frozen=True)
class Peak:
    """The maximum: where the climb of a `family` ended, with the local `model` of that `point`."""

    family: Family
    point: Point
    position: Position
    model: LocalModel

    @cached_property
    def statistical_covariance(self) -> np.ndarray:
        """Without the noise of the probes."""
        return covariance(self.family.scoring(self.point.values).regularised(self.position.fisher))

    @cached_property
    def determined(self) -> tuple[np.ndarray, np.ndarray]:
        table, squared = self.model.determined()
        return np.einsum("lii->li", table), squared

    def error(self, index: int) -> float:
        return float(self.position.covariance[index, index] ** 0.5)


class FittedSpectrum:
    """The fields of a component that share one θ. Their *level* is the mean of ln C_l, weighted by information.

    Attributes:
        members: Their parameters, by index.
        error: σ of ln θ.
    """

    def __init__(self, peak: Peak, members: dict[int, Spectral]) -> None:
        self._peak = peak
        self._basis = basis = peak.point.basis
        self.members = members
        self.first = next(iter(members.values()))
        self.kind = self.first.kinds[0]
        self.component = peak.point.model.components[self.first.owner]
        self._fields = self.first.fields(basis)
        information = peak.model.information[:, self._fields][:, :, self._fields].sum(axis=(1, 2))
        weights = np.maximum(information, 0) + 1e-200 * basis.held[:, self._fields[0]]
        self._weights = weights / weights.sum()
        levels = [index for index, parameter in members.items() if parameter.form != "slope"]
        self._combination = self._level_combination(levels)
        self.error = self._error(peak.position.covariance)
        (given,) = (c for c in peak.family.given.components if c.name == self.component.name)
        self.is_reshaped = self.component.prior_or_flat.spectra() is not given.prior_or_flat.spectra()
        self.is_reshaped &= self.first.form == "bin" or len(members) > 1
        # θ takes the part of the change in shape that is a change of level.
        ratio = self._spectrum(self.component, basis.ell) / self._spectrum(given, basis.ell) if self.is_reshaped else 1
        self.shift = float(np.nansum(self._weights * np.log(ratio)))
        self._weight = float(np.broadcast_to(self.component.prior_or_flat.weight, 3)["TEB".index(self.kind)])
        self.theta = self._weight * float(np.exp(-self.shift))
        self.profile = self._profile(np.ones(len(basis.ell)), peak.position.fisher[np.ix_(levels, levels)].sum())

    def _level_combination(self, levels: list[int]) -> np.ndarray:
        """The weight of each parameter in the level. Bins count as far as they are known."""
        peak = self._peak
        if self.first.form != "bin":
            return self._weights @ peak.point.directions.table[:, self._fields[0]]
        combination = np.zeros(len(peak.point.values))
        combination[levels] = covariance(peak.statistical_covariance[np.ix_(levels, levels)]).sum(axis=1)
        return combination / combination.sum()

    def _error(self, matrix: np.ndarray) -> float:
        return float(np.sqrt(self._combination @ matrix @ self._combination))

    def _spectrum(self, component: Component, ell: np.ndarray) -> np.ndarray:
        """C_l for θ = 1, and NaN where it is zero or infinite."""
        spectra = given_spectra(component)
        assert spectra is not None
        values = np.interp(ell, np.arange(spectra.shape[1]), spectra["TEB".index(self.kind)])
        return np.where((values > 0) & (values < np.inf), values, np.nan)

    def _dl(self, ell: np.ndarray) -> np.ndarray:
        return ell * (ell + 1) / (2 * np.pi) * self._spectrum(self.component, ell) / self._weight

    def _profile(self, shells: np.ndarray, information: float) -> Profile:
        """The model's modes in some `shells`, in such numbers as have this `information`."""
        mean, square = (table[:, self._fields] for table in self._peak.determined)
        determined = np.clip(np.divide(square, mean, out=np.zeros_like(mean), where=mean > 0), 0, 1 - 1e-12)
        counts = np.divide(mean, determined, out=np.zeros_like(mean), where=determined > 0)
        counts *= (self._basis.multiplicity * shells)[:, None]
        counts *= information / max((counts * determined**2).sum() / 2, 1e-200)
        return Profile(self.theta, counts.reshape(-1), determined.reshape(-1))

    @cached_property
    def _statistical_error(self) -> float:
        return self._error(self._peak.statistical_covariance)

    @property
    def is_detected(self) -> bool:
        needed = TOLD_APART_AT if self._has_look_alike else DETECTED_AT
        return _significance(self.profile, self._statistical_error, self.error) >= needed

    @property
    def _has_look_alike(self) -> bool:
        return self._statistical_error > LOOKS_ALIKE * self.profile.error and self.profile.error < 1e50

    @property
    def confused_with(self) -> list[str]:
        """If it is not detected only because other parameters can stand in for it, the names of their owners."""
        if self.is_detected or not self._has_look_alike:
            return []
        matrix = self._peak.statistical_covariance
        correlations = np.abs(matrix @ self._combination) / np.sqrt(np.diag(matrix))
        correlations[list(self.members)] = 0
        alike = np.flatnonzero(correlations > NEARLY_AS_ALIKE * correlations.max()).tolist()
        return list(dict.fromkeys(self._peak.family.parameters[index].owner for index in alike))

    def slope(self) -> tuple[float, float, float] | None:
        """The slope (by weighted regression, which is exact for a power law), its error and the pivot."""
        for index, parameter in self.members.items():
            if parameter.form == "slope":
                x = parameter.shape(self._basis.ell)
                centre = self._weights @ x
                moment = self._weights * (x - centre)
                slope = np.nansum(moment * np.log(self._spectrum(self.component, self._basis.ell))) / (moment @ x)
                return float(slope), self._peak.error(index), float(parameter.span[1] * np.exp(centre))
        return None

    def band_powers(self) -> list[BandPower]:
        basis = self._basis
        peak = self._peak
        held = basis.modes.ell[basis.held[basis.shell, self._fields[0]]]
        powers = []
        for index, parameter in self.members.items():
            if parameter.form == "bin":
                ell = np.unique(np.floor(held[parameter.shape(held) > 0]))
                dl = float(np.nanmean(self._dl(ell)))
                profile = self._profile(parameter.shape(basis.ell), peak.position.fisher[index, index])
                seen = _significance(profile, peak.statistical_covariance[index, index] ** 0.5, peak.error(index))
                span = int(ell[0]), int(ell[-1]), float(ell.mean())
                powers.append(BandPower(self.kind, *span, dl, dl * peak.error(index), seen >= DETECTED_AT))
        return powers

    def data_powers(self) -> list[BandPower]:
        """For a smooth fit: where one step would take each narrow bin of l, with all else held."""
        if self.first.form == "bin" or given_spectra(self.component) is None:
            return []
        basis = self._basis
        position = self._peak.position
        field = self._fields[0]
        information = self._peak.model.information[:, field, field]
        edges = np.unique(np.round(2 * DATA_BIN_RATIO ** np.arange(np.log(basis.ell[-1] + 2) / np.log(DATA_BIN_RATIO))))
        powers = []
        for low, high in pairwise(edges):
            inside = (low <= basis.ell) & (basis.ell < high) & basis.held[:, field]
            if (total := information[inside].sum()) > WEAKEST_DATA_POWER:
                weights = information[inside] / total
                fitted = float(np.nansum(weights * self._dl(basis.ell[inside])))
                gradient = position.misfit[(low <= position.misfit_ell) & (position.misfit_ell < high), field].sum() / 2
                dl = fitted * float(1 + gradient / total)
                error = fitted / float(total) ** 0.5
                span = int(low), int(min(high - 1, basis.fields[field].lmax)), float(weights @ basis.ell[inside])
                powers.append(BandPower(self.kind, *span, dl, error, dl >= DETECTED_AT * error))
        return powers


def _significance(profile: Profile, statistical: float, total: float) -> float:
    """How many σ the power is from none, given its errors with the other parameters free: without and with the probes'.

    Alone it is the likelihood ratio's. The other parameters add to the variance of the power itself.
    """
    alone = max(-2 * float(profile(np.inf)), 1e-300)
    return float(statistical / total / np.sqrt(1 / alone + max(statistical**2 - profile.error**2, 0)))


def fitted_component(spectra: Sequence[FittedSpectrum]) -> Component:
    """The component of some fitted spectra, with its prior written so that its θ are theirs."""
    component = spectra[0].component
    prior: Prior = component.prior_or_flat
    if not (prior.is_guess or any(spectrum.is_reshaped for spectrum in spectra)):
        return component
    shifts = np.zeros(3)
    for spectrum in spectra:
        shifts["TEB".index(spectrum.kind)] = spectrum.shift
    given = np.asarray(prior.spectra(), float)
    rows = np.atleast_2d(given)
    cl = rows * np.exp(-np.append(shifts, shifts[:2].mean()))[: len(rows), None]
    theta = (prior.weight * np.exp(-shifts)).tolist()
    has_three = spectra[0].first.is_one_of_three or np.ndim(prior.weight) > 0
    return replace(component, prior=HarmonicPrior(cl.reshape(given.shape), tuple(theta) if has_three else theta[0]))
