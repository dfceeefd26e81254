"""Spectral energy distributions: how bright a component is in each band, per unit of its amplitude.

The CMB's amplitude is in µK_CMB. Every other is in µK_RJ at the `pivot` frequency (GHz).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..errors import InputError
from .bandpass import Bandpass, rayleigh_jeans_weights
from .radiation import KELVIN_PER_GHZ

__all__ = ["CMB", "SED", "Dust", "FreeFree", "Function", "PowerLaw"]

_CHUNK = 1 << 17  # pixels × quadrature nodes evaluated at once


class SED(ABC):
    """A column of the mixing matrix, as a function of the band."""

    unit: ClassVar[str] = "uK_RJ"
    pivot: float | None

    @abstractmethod
    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        """µK_CMB in the band per unit amplitude: a number, or a map if the SED `varies`."""

    def index_derivative(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        """∂response/∂β."""
        raise InputError(f"the SED {type(self).__name__} has no spectral index.")

    @property
    def varies(self) -> bool:
        """Whether a parameter is a map."""
        return False


@dataclass(frozen=True)
class CMB(SED):
    """A temperature fluctuation of the CMB, which is 1 in every band."""

    unit: ClassVar[str] = "uK_CMB"
    pivot: None = field(default=None, init=False, repr=False)

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        return 1.0


class _Indexed(SED):
    """A spectrum (ν/pivot)^β times something free of β, whose parameters are numbers or maps."""

    pivot: float
    _limits: ClassVar[dict[str, tuple[float, float]]] = {"beta": (-20, 20)}

    def __post_init__(self) -> None:
        _check_pivot(self)
        for name, limits in self._limits.items():
            object.__setattr__(self, name, _checked(self, name, *limits))
        shapes = {np.shape(value) for value in self._parameters} - {()}
        if len(shapes) > 1:
            raise InputError(f"{type(self).__name__}: the parameter maps differ in shape, {sorted(shapes)}.")

    @abstractmethod
    def _brightness(self, frequencies: np.ndarray, *parameters: Any) -> np.ndarray:
        """T_RJ(ν)/T_RJ(pivot), broadcast over frequencies and parameters."""

    @property
    def _parameters(self) -> list[float | np.ndarray]:
        return [getattr(self, name) for name in self._limits]

    @property
    def varies(self) -> bool:
        return any(np.ndim(value) for value in self._parameters)

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        return self._integrate(*rayleigh_jeans_weights(frequency, bandpass))

    def index_derivative(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass)
        return self._integrate(nodes, weights * np.log(nodes / self.pivot))

    def _integrate(self, nodes: np.ndarray, weights: np.ndarray) -> float | np.ndarray:
        if not self.varies:
            return float(weights @ self._brightness(nodes, *self._parameters))
        result = np.empty(np.broadcast_shapes(*map(np.shape, self._parameters)))
        step = max(_CHUNK // nodes.size, 1)
        for start in range(0, result.size, step):
            part = slice(start, start + step)
            values = [p.reshape(-1)[part].astype(float) if isinstance(p, np.ndarray) else p for p in self._parameters]
            result.reshape(-1)[part] = weights @ self._brightness(nodes[:, None], *values)
        return result


@dataclass(frozen=True, kw_only=True)
class PowerLaw(_Indexed):
    """T_RJ ∝ ν^β. Synchrotron has β near −3. The index of the intensity is β + 2."""

    beta: float | np.ndarray
    pivot: float

    def _brightness(self, frequencies: np.ndarray, *parameters: Any) -> np.ndarray:
        (beta,) = parameters
        return np.exp(beta * np.log(frequencies / self.pivot))


@dataclass(frozen=True, kw_only=True)
class FreeFree(PowerLaw):
    """Optically thin free-free emission: a power law whose index is known."""

    beta: float | np.ndarray = -2.14


@dataclass(frozen=True, kw_only=True)
class Dust(_Indexed):
    """A modified blackbody, I ∝ ν^β B_ν(temperature). Galactic dust has β near 1.55 and a temperature near 20 K."""

    beta: float | np.ndarray
    temperature: float | np.ndarray
    pivot: float

    _limits: ClassVar[dict[str, tuple[float, float]]] = {"beta": (-20, 20), "temperature": (0, 1e5)}

    def _brightness(self, frequencies: np.ndarray, *parameters: Any) -> np.ndarray:
        beta, temperature = parameters
        x, x_pivot = (nu * KELVIN_PER_GHZ / temperature for nu in (frequencies, self.pivot))
        # expm1(x_pivot) / expm1(x), in a form that cannot overflow in a bandpass's far tail
        planck = np.exp(x_pivot - x) * np.expm1(-x_pivot) / np.expm1(-x)
        return np.exp((beta + 1) * np.log(frequencies / self.pivot)) * planck


@dataclass(frozen=True)
class Function(SED):
    """Any spectrum: `f` maps an array of GHz to brightness temperature (K_RJ), and is scaled to 1 at `pivot`."""

    f: Callable[[np.ndarray], Any]
    pivot: float = field(kw_only=True)

    def __post_init__(self) -> None:
        _check_pivot(self)
        if not callable(self.f):
            raise InputError(f"Function: f must be a function of frequency in GHz, not {type(self.f).__name__}.")
        if self._values(np.array([self.pivot], float))[0] == 0:
            raise InputError(f"Function: f is zero at the pivot, {self.pivot:g} GHz. Choose a pivot where it emits.")

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
        return float(weights @ self._values(nodes) / self._values(np.array([self.pivot], float))[0])

    def _values(self, frequencies: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(np.asarray(self.f(frequencies.copy()), float), frequencies.shape)
        if not np.isfinite(values).all():
            raise InputError(f"Function: f is not finite at {frequencies[~np.isfinite(values)][0]:g} GHz.")
        return values


def _check_pivot(sed: SED) -> None:
    pivot = _checked(sed, "pivot", 0, 1e4, " GHz")
    if np.ndim(pivot):
        raise InputError(f"{type(sed).__name__}: the pivot is one frequency in GHz, not an array.")
    object.__setattr__(sed, "pivot", pivot)


def _checked(sed: SED, name: str, low: float, high: float, unit: str = "") -> float | np.ndarray:
    """The parameter as a float or a contiguous map, inside the open interval (low, high)."""
    values = np.asarray(getattr(sed, name))
    where = f"{type(sed).__name__}: {name} must"
    if values.dtype.kind not in "fiu" or values.size == 0:
        raise InputError(f"{where} be a number, not {getattr(sed, name)!r}.")
    if not (low < values.min() and values.max() < high):
        outside = values.size - np.count_nonzero((low < values) & (values < high))
        found = f"{outside} pixels do not. Fill them with a typical value" if values.ndim else f"it is {values}"
        raise InputError(f"{where} lie between {low:g} and {high:g}{unit}, but {found}.")
    return np.ascontiguousarray(values) if values.ndim else float(values)
