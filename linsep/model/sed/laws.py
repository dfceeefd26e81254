"""SEDs with a formula, whose parameters are numbers or maps."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ...errors import InputError
from ..bandpass import Bandpass, rayleigh_jeans_weights
from ..radiation import KELVIN_PER_GHZ
from .base import SED, Parameter, checked, checked_pivot

_CHUNK = 1 << 17  # pixels × quadrature nodes evaluated at once

Values = dict[str, float | np.ndarray]


class _Range(NamedTuple):
    """The open interval that a parameter must lie in, the range in which fits look, and the rest of `Parameter`."""

    allowed: tuple[float, float]
    usual: tuple[float, float]
    spread: float
    unit: str = ""


# The usual ranges reach well past published values, so that a fit which ends on a limit has a wrong model.
_ANY_INDEX = (-20.0, 20.0)


class _Law(SED):
    """A brightness temperature that is 1 at the pivot, with one field for each entry of `_ranges`."""

    pivot: float
    _ranges: ClassVar[dict[str, _Range]]
    _is_smooth: ClassVar[bool] = True  # whether a bandpass's short quadrature, made for power laws, suits it

    def __post_init__(self) -> None:
        kind = type(self).__name__
        object.__setattr__(self, "pivot", checked_pivot(self))
        for name, limits in self._ranges.items():
            value = checked(getattr(self, name), f"{kind}: {name}", *limits.allowed, limits.unit)
            object.__setattr__(self, name, value)
        shapes = {np.shape(value) for value in self._values.values()} - {()}
        if len(shapes) > 1:
            raise InputError(f"{kind}: the parameter maps differ in shape, {sorted(shapes)}.")

    @abstractmethod
    def _brightness(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        """T_RJ(ν)/T_RJ(pivot), broadcast over frequencies and parameters."""

    @abstractmethod
    def _log_derivative(self, name: str, frequencies: np.ndarray, values: Values) -> np.ndarray:
        """∂ ln `_brightness` / ∂ the parameter `name`."""

    @property
    def _values(self) -> Values:
        return {name: getattr(self, name) for name in self._ranges}

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter.around(getattr(self, name), *limits.usual, limits.spread)
            for name, limits in self._ranges.items()
        }

    @property
    def varies(self) -> bool:
        return any(np.ndim(value) for value in self._values.values())

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        return self._integrate(self._brightness, frequency, bandpass)

    def derivative(self, name: str, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        self._check_names([name])

        def slope(frequencies: np.ndarray, values: Values) -> np.ndarray:
            return self._brightness(frequencies, values) * self._log_derivative(name, frequencies, values)

        return self._integrate(slope, frequency, bandpass)

    def _integrate(
        self, spectrum: Callable[[np.ndarray, Values], np.ndarray], frequency: float, bandpass: Bandpass | None
    ) -> float | np.ndarray:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=self._is_smooth or self.varies)
        if not self.varies:
            return float(weights @ spectrum(nodes, self._values))
        maps = {name: value.reshape(-1) for name, value in self._values.items() if isinstance(value, np.ndarray)}
        result = np.empty(np.broadcast_shapes(*map(np.shape, self._values.values())))
        step = max(_CHUNK // nodes.size, 1)
        for start in range(0, result.size, step):
            part = slice(start, start + step)
            values = self._values | {name: pixels[part].astype(float) for name, pixels in maps.items()}
            result.reshape(-1)[part] = weights @ spectrum(nodes[:, None], values)
        return result


@dataclass(frozen=True, kw_only=True)
class PowerLaw(_Law):
    """T_RJ ∝ ν^β. Synchrotron has β near −3. The index of the intensity is β + 2."""

    beta: float | np.ndarray
    pivot: float

    _ranges: ClassVar = {"beta": _Range(_ANY_INDEX, usual=(-6, 4), spread=0.3)}

    def _brightness(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        return np.exp(values["beta"] * np.log(frequencies / self.pivot))

    def _log_derivative(self, name: str, frequencies: np.ndarray, values: Values) -> np.ndarray:
        return np.log(frequencies / self.pivot)


@dataclass(frozen=True, kw_only=True)
class FreeFree(PowerLaw):
    """Optically thin free-free emission: a power law whose index is known."""

    beta: float | np.ndarray = -2.14

    _ranges: ClassVar = {"beta": _Range(_ANY_INDEX, usual=(-2.6, -1.8), spread=0.05)}


@dataclass(frozen=True, kw_only=True)
class RadioSources(PowerLaw):
    """Extragalactic radio sources: a power law with β = α − 2, where their flux density goes as ν^α."""

    beta: float | np.ndarray = -2.1

    _ranges: ClassVar = {"beta": _Range(_ANY_INDEX, usual=(-3.5, -1), spread=0.3)}


@dataclass(frozen=True, kw_only=True)
class CurvedPowerLaw(_Law):
    """T_RJ ∝ (ν/pivot)^(β + C ln(ν/pivot)), with C the `curvature`: synchrotron that steepens if C < 0."""

    beta: float | np.ndarray
    curvature: float | np.ndarray
    pivot: float

    _ranges: ClassVar = {
        "beta": _Range(_ANY_INDEX, usual=(-6, 4), spread=0.3),
        "curvature": _Range((-5, 5), usual=(-1, 1), spread=0.1),
    }

    def _brightness(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        log_ratio = np.log(frequencies / self.pivot)
        return np.exp((values["beta"] + values["curvature"] * log_ratio) * log_ratio)

    def _log_derivative(self, name: str, frequencies: np.ndarray, values: Values) -> np.ndarray:
        log_ratio = np.log(frequencies / self.pivot)
        return log_ratio if name == "beta" else log_ratio**2


@dataclass(frozen=True, kw_only=True)
class Dust(_Law):
    """A modified blackbody, I ∝ ν^β B_ν(temperature). Galactic dust has β near 1.55 and a temperature near 20 K."""

    beta: float | np.ndarray
    temperature: float | np.ndarray
    pivot: float

    _ranges: ClassVar = {
        "beta": _Range(_ANY_INDEX, usual=(0, 3.5), spread=0.2),
        "temperature": _Range((0, 1e5), usual=(5, 60), spread=3.0, unit="K"),
    }

    def _brightness(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        x, x_pivot = self._energies(frequencies, values)
        # expm1(x_pivot) / expm1(x), in a form that cannot overflow in a bandpass's far tail
        planck = np.exp(x_pivot - x) * np.expm1(-x_pivot) / np.expm1(-x)
        return np.exp((values["beta"] + 1) * np.log(frequencies / self.pivot)) * planck

    def _log_derivative(self, name: str, frequencies: np.ndarray, values: Values) -> np.ndarray:
        if name == "beta":
            return np.log(frequencies / self.pivot)
        x, x_pivot = self._energies(frequencies, values)
        return (x_pivot / np.expm1(-x_pivot) - x / np.expm1(-x)) / values["temperature"]

    def _energies(self, frequencies: np.ndarray, values: Values) -> tuple[np.ndarray, float | np.ndarray]:
        """hν/kT at the frequencies and at the pivot."""
        per_ghz = KELVIN_PER_GHZ / values["temperature"]
        return frequencies * per_ghz, self.pivot * per_ghz


@dataclass(frozen=True, kw_only=True)
class SpinningDust(_Law):
    """Anomalous microwave emission, whose intensity is a log-normal: T_RJ ∝ ν⁻² exp(−ln²(ν/peak) / 2 width²).

    Attributes:
        peak: Where the intensity is greatest, in GHz.
        width: The standard deviation in ln ν.
    """

    pivot: float
    peak: float | np.ndarray = 22.0
    width: float | np.ndarray = 0.5

    _ranges: ClassVar = {
        "peak": _Range((1, 1e3), usual=(8, 60), spread=4.0, unit="GHz"),
        "width": _Range((0.05, 10), usual=(0.2, 1.5), spread=0.15),
    }
    _is_smooth: ClassVar = False

    def _brightness(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        return (self.pivot / frequencies) ** 2 * np.exp(-self._fall(frequencies, values))

    def _log_derivative(self, name: str, frequencies: np.ndarray, values: Values) -> np.ndarray:
        if name == "peak":
            return np.log(frequencies / self.pivot) / (values["peak"] * values["width"] ** 2)
        return 2 * self._fall(frequencies, values) / values["width"]

    def _fall(self, frequencies: np.ndarray, values: Values) -> np.ndarray:
        """ln I(pivot) − ln I(ν)."""
        squares = np.log(frequencies / values["peak"]) ** 2 - np.log(self.pivot / values["peak"]) ** 2
        return squares / (2 * values["width"] ** 2)
