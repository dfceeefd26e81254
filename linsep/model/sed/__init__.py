"""Spectral energy distributions: how bright a component is in each band, per unit of its amplitude.

The amplitudes of the CMB and of the thermal SZ effect are in µK_CMB. Every other is in µK_RJ at the `pivot` (GHz).
"""

from .base import SED, Parameter
from .combined import Sum
from .empirical import CO, Function, Tabulated
from .laws import CurvedPowerLaw, Dust, FreeFree, PowerLaw, RadioSources, SpinningDust
from .thermodynamic import CMB, ThermalSZ

__all__ = [
    "CMB",
    "CO",
    "SED",
    "CurvedPowerLaw",
    "Dust",
    "FreeFree",
    "Function",
    "Parameter",
    "PowerLaw",
    "RadioSources",
    "SpinningDust",
    "Sum",
    "Tabulated",
    "ThermalSZ",
]
