"""SEDs that the user supplies: a function, a table, or the ratios of a molecular line between bands."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ...errors import InputError
from ..bandpass import Bandpass, rayleigh_jeans_weights
from ..quantities import in_unit, refuse_unit
from .base import SED, Parameter, checked, checked_pivot

PLANCK_CO_RATIOS = {100.0: 1.0, 217.0: 0.62, 353.0: 0.29}

# Planck's mean frequencies are up to 2.4% above the nominal ones, and WMAP's W band, which has no CO, is 6.5% below.
_SAME_BAND = 0.03
# The share of a band's transmission that may lie outside a table. Measured bandpasses have tails to many THz.
_NEGLIGIBLE_TRANSMISSION = 1e-3


@dataclass(frozen=True)
class Function(SED):
    """Any spectrum: `f` maps an array of GHz to brightness temperature (K_RJ), and is scaled to 1 at `pivot`."""

    f: Callable[[np.ndarray], Any]
    pivot: float = field(kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "pivot", checked_pivot(self))
        if not callable(self.f):
            raise InputError(f"Function: f must be a function of frequency in GHz, not {type(self.f).__name__}.")
        if self._values(np.array([self.pivot]))[0] == 0:
            raise InputError(f"Function: f is zero at the pivot, {self.pivot:g} GHz. Choose a pivot where it emits.")

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
        return float(weights @ self._values(nodes) / self._values(np.array([self.pivot]))[0])

    def _values(self, frequencies: np.ndarray) -> np.ndarray:
        given = self.f(frequencies.copy())
        refuse_unit(given, "Function: the result of f", "brightness temperature")
        values = np.broadcast_to(np.asarray(given, float), frequencies.shape)
        if not np.isfinite(values).all():
            raise InputError(f"Function: f is not finite at {frequencies[~np.isfinite(values)][0]:g} GHz.")
        return values


@dataclass(frozen=True, eq=False, repr=False)
class Tabulated(SED):
    """Brightness temperature (K_RJ) at `frequencies` (GHz), in any normalisation. It is scaled to 1 at `pivot`.

    Between two positive rows it is a power law, and between any others a straight line in ln ν. It is never
    extrapolated: a band outside the table is refused.
    """

    frequencies: np.ndarray
    brightness: np.ndarray
    pivot: float = field(kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "pivot", checked_pivot(self))
        refuse_unit(self.brightness, "Tabulated: `brightness`", "brightness temperature")
        frequencies = np.asarray(in_unit(self.frequencies, "GHz", "Tabulated: `frequencies`"), float)
        brightness = np.asarray(self.brightness, float)
        if frequencies.ndim != 1 or frequencies.shape != brightness.shape or frequencies.size < 2:
            raise InputError(
                "Tabulated: it needs one brightness for each of two or more frequencies, not shapes "
                f"{brightness.shape} and {frequencies.shape}."
            )
        order = np.argsort(frequencies)
        object.__setattr__(self, "frequencies", frequencies[order])
        object.__setattr__(self, "brightness", brightness[order])
        if not (np.isfinite([frequencies, brightness]).all() and (np.diff(self.frequencies, prepend=0) > 0).all()):
            raise InputError("Tabulated: its values must be finite, and its frequencies positive and all different.")
        if self._values(np.array([self.pivot]))[0] == 0:
            raise InputError(f"Tabulated: the pivot, {self.pivot:g} GHz, must be where it emits, within {self._span}.")

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
        transmission = np.abs(weights) / nodes**2
        if transmission[~self._covers(nodes)].sum() > _NEGLIGIBLE_TRANSMISSION * transmission.sum():
            raise InputError(f"its table runs from {self._span}, which does not cover the band at {frequency:g} GHz.")
        return float(weights @ self._values(nodes) / self._values(np.array([self.pivot]))[0])

    def __repr__(self) -> str:
        return f"Tabulated({self._span}, pivot={self.pivot:g})"

    @property
    def _span(self) -> str:
        return f"{self.frequencies[0]:g} to {self.frequencies[-1]:g} GHz"

    def _covers(self, frequencies: np.ndarray) -> np.ndarray:
        margin = 1 + 1e-5  # a band at the table's last row may be a very narrow top hat around it
        return (frequencies * margin >= self.frequencies[0]) & (frequencies <= self.frequencies[-1] * margin)

    def _values(self, frequencies: np.ndarray) -> np.ndarray:
        """The interpolated table, and zero outside it."""
        row = np.interp(np.log(frequencies), np.log(self.frequencies), np.arange(self.frequencies.size))
        below = np.minimum(row.astype(int), self.frequencies.size - 2)
        fraction = row - below
        first, second = self.brightness[[below, below + 1],]
        power_law = np.abs(first) ** (1 - fraction) * np.abs(second) ** fraction
        line = first + fraction * (second - first)
        return np.where((first > 0) & (second > 0), power_law, line) * self._covers(frequencies)


@dataclass(frozen=True)
class CO(SED):
    """Carbon monoxide lines: a ratio of brightness temperature in each band that holds one, and zero in the others.

    Attributes:
        ratios: By the band's frequency in GHz, which must match to 3%. The default is for Planck's 100, 217 and
            353 GHz. The lowest band is the pivot, and the others' ratios are the parameters "ratio_217" and so on.
    """

    ratios: Mapping[float, float] = field(default_factory=PLANCK_CO_RATIOS.copy)
    pivot: float = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.ratios, Mapping) or not self.ratios:
            raise InputError("CO: `ratios` must give a ratio for each band's frequency, as in {100: 1, 217: 0.62}.")
        pairs = sorted(
            (
                float(checked(frequency, "CO: a frequency", 0, 1e4, "GHz")),
                float(checked(ratio, "CO: a ratio", -1e6, 1e6)),
            )
            for frequency, ratio in self.ratios.items()
        )
        pivot, at_pivot = pairs[0]
        if at_pivot <= 0:
            raise InputError(f"CO: the ratio in the lowest band, {pivot:g} GHz, must be positive: it sets the unit.")
        object.__setattr__(self, "pivot", pivot)
        object.__setattr__(self, "ratios", {frequency: ratio / at_pivot for frequency, ratio in pairs})

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        return self._response(self.ratios, frequency, bandpass)

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {name: Parameter.around(self.ratios[band], 0.0, 5.0, 0.15) for name, band in self._bands.items()}

    def with_parameters(self, **values: float | np.ndarray) -> Self:
        self._check_names(values)
        changed: dict[float, Any] = {self._bands[name]: ratio for name, ratio in values.items()}
        return replace(self, ratios={**self.ratios, **changed})

    def derivative(self, name: str, frequency: float, bandpass: Bandpass | None = None) -> float:
        self._check_names([name])
        return self._response({band: float(band == self._bands[name]) for band in self.ratios}, frequency, bandpass)

    @property
    def _bands(self) -> dict[str, float]:
        """The frequency that each parameter belongs to."""
        return {f"ratio_{band:g}": band for band in self.ratios if band != self.pivot}

    @staticmethod
    def _response(ratios: Mapping[float, float], frequency: float, bandpass: Bandpass | None) -> float:
        _, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
        frequency = in_unit(frequency, "GHz", "a frequency")
        nearest = min(ratios, key=lambda band: abs(band - frequency))
        return ratios[nearest] * float(weights.sum()) if abs(frequency / nearest - 1) <= _SAME_BAND else 0.0
