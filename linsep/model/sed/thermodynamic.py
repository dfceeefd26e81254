"""Distortions of the CMB's own spectrum. Their amplitudes are in µK_CMB, and they have no parameter."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from ..bandpass import Bandpass, rayleigh_jeans_weights
from ..radiation import KELVIN_PER_GHZ, T_CMB, cmb_per_rj
from .base import SED


@dataclass(frozen=True)
class CMB(SED):
    """A temperature fluctuation of the CMB, which is 1 in every band."""

    unit: ClassVar[str] = "uK_CMB"
    pivot: None = field(default=None, init=False, repr=False)

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        return 1.0


@dataclass(frozen=True)
class ThermalSZ(SED):
    """The thermal Sunyaev-Zeldovich effect, x coth(x/2) − 4 with x = hν/kT_CMB. It is zero near 217 GHz.

    The amplitude is y T_CMB in µK: divide it by 2.7255e6 for Compton's y.
    """

    unit: ClassVar[str] = "uK_CMB"
    pivot: None = field(default=None, init=False, repr=False)

    def response(self, frequency: float, bandpass: Bandpass | None = None) -> float:
        nodes, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
        x = nodes * KELVIN_PER_GHZ / T_CMB
        return float(weights @ ((x / np.tanh(x / 2) - 4) / cmb_per_rj(nodes)))
