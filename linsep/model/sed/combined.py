"""Two emissions that have one map between them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...errors import InputError
from ..bandpass import Bandpass
from .base import SED, Parameter, checked


@dataclass(frozen=True)
class Sum(SED):
    """`first` plus `ratio` times `second`, for emissions that trace the same matter, as spinning and thermal dust do.

    The components of a model are independent, so this is how it says that two emissions are correlated. The
    amplitude is that of `first`, and the parameters are those of `first` and `ratio`.

    Attributes:
        ratio: The amplitude of `second`, at its own pivot, per unit amplitude of `first`.
    """

    first: SED
    second: SED
    ratio: float

    def __post_init__(self) -> None:
        if not all(isinstance(part, SED) and part.pivot is not None for part in (self.first, self.second)):
            raise InputError("Sum: both parts must be SEDs with a pivot, such as SpinningDust and Dust.")
        if "ratio" in self.first.parameters:
            raise InputError("Sum: for three emissions, make the other Sum the second part.")
        ratio = checked(self.ratio, "Sum: ratio", -1e9, 1e9)
        if np.ndim(ratio):
            raise InputError("Sum: the ratio is one number. What does not follow it is a component of its own.")
        object.__setattr__(self, "ratio", ratio)
        object.__setattr__(self, "pivot", self.first.pivot)

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        return self.first.response(frequency, bandpass) + self.ratio * self.second.response(frequency, bandpass)

    @property
    def parameters(self) -> dict[str, Parameter]:
        size = abs(self.ratio) or 1.0
        return self.first.parameters | {"ratio": Parameter.around(self.ratio, 0.0, 10 * size, size / 2)}

    def with_parameters(self, **values: float | np.ndarray) -> Self:
        self._check_names(values)
        ratio = values.pop("ratio", self.ratio)
        return replace(self, first=self.first.with_parameters(**values), ratio=float(ratio))

    def derivative(self, name: str, frequency: float, bandpass: Bandpass | None = None) -> float | np.ndarray:
        self._check_names([name])
        if name == "ratio":
            return self.second.response(frequency, bandpass)
        return self.first.derivative(name, frequency, bandpass)

    @property
    def varies(self) -> bool:
        return self.first.varies or self.second.varies
