"""What every SED offers: its response in a band, its parameters, and the response's derivatives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...errors import InputError
from ..bandpass import Bandpass
from ..quantities import in_unit


class Parameter(NamedTuple):
    """One number of an SED that a fit may change.

    Attributes:
        value: A number, or a map if it varies over the sky.
        low, high: The range in which a fit should look. It holds `value`, and the SED accepts all of it.
        spread: About how much it differs between published fits, and so the natural size of a step.
    """

    value: float | np.ndarray
    low: float
    high: float
    spread: float

    @classmethod
    def around(cls, value: float | np.ndarray, low: float, high: float, spread: float) -> Self:
        """The usual range, widened if need be to hold `value`."""
        return cls(value, min(low, float(np.min(value))), max(high, float(np.max(value))), spread)


class SED(ABC):
    """A column of the mixing matrix, as a function of the band."""

    unit: ClassVar[str] = "uK_RJ"
    pivot: float | None

    @abstractmethod
    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        """µK_CMB in the band per unit amplitude: a number, or a map if the SED `varies`."""

    @property
    def parameters(self) -> dict[str, Parameter]:
        """What can be fitted, by name. The pivot is not among them: it only defines the amplitude's unit."""
        return {}

    def with_parameters(self, **values: float | np.ndarray) -> Self:
        """A copy with other values for some of `parameters`."""
        self._check_names(values)
        return replace(self, **values)  # type: ignore[type-var]

    def derivative(self, name: str, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        """∂response/∂p for the parameter p called `name`, shaped like `response`."""
        self._check_names([name])
        raise NotImplementedError(f"{type(self).__name__} lists the parameter {name!r} but gives no derivative")

    def index_derivative(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        """∂response/∂β."""
        if "beta" not in self.parameters:
            raise InputError(f"the SED {type(self).__name__} has no spectral index.")
        return self.derivative("beta", frequency, bandpass)

    @property
    def varies(self) -> bool:
        """Whether a parameter is a map."""
        return False

    def _check_names(self, names: Iterable[str]) -> None:
        known = self.parameters
        for name in names:
            if name not in known:
                has = f"Its parameters are {', '.join(known)}" if known else "It has none"
                raise InputError(f"the SED {type(self).__name__} has no parameter {name!r}. {has}.")


def checked_pivot(sed: SED) -> float:
    """The SED's pivot as one number of GHz."""
    pivot = checked(sed.pivot, f"{type(sed).__name__}: pivot", 0, 1e4, "GHz")
    if np.ndim(pivot):
        raise InputError(f"{type(sed).__name__}: the pivot is one frequency in GHz, not an array.")
    return float(pivot)


def checked(given: Any, what: str, low: float, high: float, unit: str = "") -> float | np.ndarray:
    """A float or a contiguous array in `unit`, inside the open interval (low, high)."""
    values = np.ma.asarray(in_unit(given, unit, what))
    if values.dtype.kind not in "fiu" or values.size == 0:
        raise InputError(f"{what} must be a number, not {given!r}.")
    numbers = np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values.data)
    if not (low < numbers.min() and numbers.max() < high):
        outside = numbers.size - np.count_nonzero((low < numbers) & (numbers < high))
        found = f"{outside} pixels do not. Fill them with a typical value" if numbers.ndim else f"it is {numbers}"
        raise InputError(f"{what} must lie between {low:g} and {f'{high:g} {unit}'.strip()}, but {found}.")
    return np.ascontiguousarray(numbers) if numbers.ndim else float(numbers)
