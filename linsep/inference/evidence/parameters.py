"""The kinds of number that a fit can change. Each says how it changes the model, and what that does to the tables.

A parameter's *value* is its change since the start of the fit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...model.band import Band
from ...model.component import Component
from ...model.noise import Knee
from ...model.priors import HarmonicPrior
from ...model.sed import SED
from ...system.harmonic.noise_fields import NoiseField
from ...system.mixing import band_response
from .basis import Basis
from .scoring import Freedom

FURTHEST_TILT = 3.0  # a sky that asks for more is no power law, and the solves would grind to a halt
FURTHEST_GAIN = np.log(10)
FURTHEST_KNEE = 1e5
# Smoothed noise is scored on its field alone, which stands for the white floor too, as far as this factor.
LARGEST_FLOOR_FACTOR = 3.0


@dataclass
class Model:
    """The `components` by name, and for each of the `bands` the `changes` to its fields."""

    components: dict[str, Component]
    bands: Sequence[Band]
    changes: list[dict[str, Any]]

    def copy(self) -> Model:
        return Model(dict(self.components), self.bands, [dict(own) for own in self.changes])

    def of_band(self, band: int, field: str) -> Any:
        return self.changes[band].get(field, getattr(self.bands[band], field))

    def gain_factor(self, band: int) -> float:
        """What the fit has multiplied the band's gain by."""
        return float(self.of_band(band, "gain") / self.bands[band].gain)

    def mixing(self, basis: Basis) -> np.ndarray:
        """A, as (row, field), without the beams. It is zero for the bands' own noise."""
        matrix = np.zeros(basis.response.shape[1:])
        for index in np.flatnonzero(~basis.is_noise):
            field = basis.fields[index]
            for row, (band, kind) in enumerate(basis.rows):
                if kind == field.kind:
                    response = band_response(self.components[field.component], self.bands, band, kind != "T")
                    matrix[row, index] = response * self.gain_factor(band)
        return matrix


class FreeParameter(ABC):
    """One fitted number. Its `owner` is the name of a component or a band."""

    owner: str

    def __str__(self) -> str:
        exact = [value for value in vars(self).values() if not isinstance(value, float)]
        return f"{type(self).__name__}{exact}"

    @property
    def freedom(self) -> Freedom:
        return Freedom()

    @abstractmethod
    def apply(self, model: Model, value: float) -> None:
        """Change the `model` in place."""

    def variance_change(self, basis: Basis) -> np.ndarray:
        """The table of the change per unit value in ln variance: of each field's prior, then of each row's noise."""
        return np.zeros((len(basis.ell), len(basis.fields) + len(basis.rows)))

    def scored_change(self, basis: Basis) -> np.ndarray:
        """The like table along which the data are compared with the model."""
        return self.variance_change(basis)

    def mixing_change(self, model: Model, basis: Basis) -> list[tuple[np.ndarray, np.ndarray]]:
        """The change in A per unit value, as a sum of outer products of a vector of rows and a vector of fields."""
        return []


@dataclass(frozen=True)
class Spectral(FreeParameter):
    """Adds a fixed shape in l to the logarithm of a component's spectrum.

    Attributes:
        kinds: The fields that it moves.
        is_one_of_three: Whether the component's other fields have a θ of their own.
        span: A bin runs from the first multipole to just below the second. A slope has the lowest l and its pivot here.
    """

    form: Literal["level", "slope", "bin"]
    owner: str
    kinds: str
    is_one_of_three: bool
    span: tuple[float, float] = (0, np.inf)

    @property
    def freedom(self) -> Freedom:
        if self.form == "slope":
            return Freedom(is_variance=False, low=-FURTHEST_TILT, high=FURTHEST_TILT, stride=1.0, spread=2.0)
        return Freedom()

    def shape(self, ell: np.ndarray) -> np.ndarray:
        if self.form == "slope":
            return np.log(np.maximum(ell, self.span[0]) / self.span[1])
        return 1.0 * ((self.span[0] <= ell) & (ell < self.span[1]))

    def fields(self, basis: Basis) -> list[int]:
        return [index for index in basis.indices(self.owner) if basis.fields[index].kind in self.kinds]

    def apply(self, model: Model, value: float) -> None:
        component = model.components[self.owner]
        prior = component.prior_or_flat
        moved = np.array([kind in self.kinds for kind in "TEB"])
        if self.form == "level":
            has_three = self.is_one_of_three or np.ndim(prior.weight) > 0
            weight = tuple((prior.weight * np.exp(-value * moved)).tolist()) if has_three else None
            prior = prior.with_weight(weight or float(prior.weight * np.exp(-value)))
        else:
            given = np.asarray(prior.spectra(), float)
            rows = np.atleast_2d(given)
            powers = np.append(moved, moved[:2].mean())[: len(rows)]  # TE goes as the root of TT times EE
            factors = np.exp(np.outer(powers, value * self.shape(np.arange(rows.shape[1]))))
            prior = HarmonicPrior((rows * factors).reshape(given.shape), prior.weight)
        model.components[self.owner] = replace(component, prior=prior)

    def variance_change(self, basis: Basis) -> np.ndarray:
        table = super().variance_change(basis)
        table[:, self.fields(basis)] = self.shape(basis.ell)[:, None]
        return table


@dataclass(frozen=True)
class NoiseLevel(FreeParameter):
    """The logarithm of the factor on a band's noise, less its 1/f parts in the Stokes parameters `with_knees`."""

    owner: str
    band: int
    with_knees: tuple[str, ...] = ()

    def apply(self, model: Model, value: float) -> None:
        model.changes[self.band]["noise_scale"] = float(model.of_band(self.band, "noise_scale") * np.exp(value))
        for stokes in self.with_knees:
            RedNoise(self.owner, self.band, stokes).apply(model, -value)

    def _own_fields(self, basis: Basis) -> list[NoiseField]:
        return [own for own in basis.noise_fields if own.band == self.band and own.stokes not in self.with_knees]

    def variance_change(self, basis: Basis) -> np.ndarray:
        table = super().variance_change(basis)
        table[:, len(basis.fields) :] = basis.row_bands == self.band
        for own in self._own_fields(basis):
            table[:, own.fields] = 1
        return table

    def scored_change(self, basis: Basis) -> np.ndarray:
        """The white floor under smoothed noise is not in the data, so it must not be compared with them."""
        table = self.variance_change(basis)
        for own in self._own_fields(basis):
            if not own.noise.floor_is_real:
                table[:, len(basis.fields) :] = 0
                stated = own.noise.stated[np.minimum(basis.middle, len(own.noise.stated) - 1)]
                field_share = 1 - own.noise.white / np.maximum(stated, own.noise.white)
                table[:, own.fields] = 1 / np.maximum(field_share, 1 / LARGEST_FLOOR_FACTOR)
        return table


@dataclass(frozen=True)
class RedNoise(FreeParameter):
    """The logarithm of the factor on the power of a band's 1/f noise, in "I" or in "QU". It moves the knee."""

    owner: str
    band: int
    stokes: str
    highest: float = np.inf

    @classmethod
    def of(cls, band: Band, index: int, stokes: str, knee: Knee) -> RedNoise:
        return cls(band.label, index, stokes, -knee.slope * np.log(FURTHEST_KNEE / knee.ell) / 2)

    @property
    def freedom(self) -> Freedom:
        return Freedom(high=self.highest)

    def spectra(self, model: Model) -> dict[str, Any]:
        if "noise_spectrum" in model.changes[self.band]:
            return dict(zip(("I", "QU"), model.changes[self.band]["noise_spectrum"], strict=True))
        return dict(model.bands[self.band].noise_spectra)

    def apply(self, model: Model, value: float) -> None:
        spectra = self.spectra(model)
        spectra[self.stokes] = spectra[self.stokes].tilted(value)
        model.changes[self.band]["noise_spectrum"] = spectra.get("I"), spectra.get("QU")

    def variance_change(self, basis: Basis) -> np.ndarray:
        table = super().variance_change(basis)
        for own in basis.noise_fields:
            if (own.band, own.stokes) == (self.band, self.stokes):
                table[:, own.fields] = 1
        return table


class Mixing(FreeParameter):
    """A parameter of A."""


@dataclass(frozen=True)
class Gain(Mixing):
    """The logarithm of the factor on a band's gain."""

    owner: str
    band: int

    @property
    def freedom(self) -> Freedom:
        return Freedom(is_variance=False, low=-FURTHEST_GAIN, high=FURTHEST_GAIN, stride=0.3, spread=FURTHEST_GAIN)

    def apply(self, model: Model, value: float) -> None:
        model.changes[self.band]["gain"] = float(model.of_band(self.band, "gain") * np.exp(value))

    def mixing_change(self, model: Model, basis: Basis) -> list[tuple[np.ndarray, np.ndarray]]:
        matrix = model.mixing(basis)
        return [(np.eye(len(matrix))[row], matrix[row]) for row in np.flatnonzero(basis.row_bands == self.band)]


class ColumnChange(Mixing):
    """A parameter of one component's SED, which `attribute` holds: its "sed", or its "polarized_sed"."""

    attribute: str

    @abstractmethod
    def derivative(self, model: Model) -> np.ndarray:
        """Of the component's response in each band, with the gains that were given."""

    def fields(self, component: Component, basis: Basis) -> list[int]:
        """Those that follow this SED."""
        of_polarisation = "sed" if component.polarized_sed is None else "polarized_sed"
        indices = basis.system.indices(self.owner)
        return [i for i in indices if self.attribute == ("sed" if basis.fields[i].kind == "T" else of_polarisation)]

    def mixing_change(self, model: Model, basis: Basis) -> list[tuple[np.ndarray, np.ndarray]]:
        by_band = self.derivative(model) * [model.gain_factor(band) for band in range(len(model.bands))]
        kinds = np.array([kind for _, kind in basis.rows])
        return [
            (by_band[basis.row_bands] * (kinds == basis.fields[index].kind), np.eye(len(basis.fields))[index])
            for index in self.fields(model.components[self.owner], basis)
        ]


@dataclass(frozen=True)
class SedParameter(ColumnChange):
    """One of an SED's own `parameters`, in units of its usual `spread`. It may change from `low` to `high`."""

    owner: str
    attribute: str
    name: str
    spread: float
    low: float
    high: float

    @property
    def freedom(self) -> Freedom:
        return Freedom(is_variance=False, low=self.low, high=self.high, stride=2.0, spread=self.high - self.low)

    def sed(self, model: Model) -> SED:
        return getattr(model.components[self.owner], self.attribute)

    def apply(self, model: Model, value: float) -> None:
        sed = self.sed(model)
        now = sed.parameters[self.name]
        changed = sed.with_parameters(**{self.name: float(np.clip(now.value + self.spread * value, now.low, now.high))})
        model.components[self.owner] = replace(model.components[self.owner], **{self.attribute: changed})  # type: ignore[arg-type]

    def derivative(self, model: Model) -> np.ndarray:
        sed = self.sed(model)
        return self.spread * np.array(
            [b.gain * sed.derivative(self.name, b.frequency, b.bandpass) for b in model.bands]
        )


@dataclass(frozen=True)
class ColumnEntry(ColumnChange):
    """A component's response in one band, in multiples of `unit`."""

    owner: str
    band: int
    unit: float
    attribute: str = "sed"

    @property
    def freedom(self) -> Freedom:
        return Freedom(is_variance=False, stride=1.0, spread=30.0)

    def column(self, model: Model) -> np.ndarray:
        component = model.components[self.owner]
        return np.array([band_response(component, model.bands, i) / band.gain for i, band in enumerate(model.bands)])

    def apply(self, model: Model, value: float) -> None:
        column = self.column(model)
        column[self.band] += self.unit * value
        model.components[self.owner] = replace(model.components[self.owner], sed=column)

    def derivative(self, model: Model) -> np.ndarray:
        return self.unit * model.bands[self.band].gain * np.eye(len(model.bands))[self.band]
