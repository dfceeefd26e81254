"""Blackbody conversions at one frequency. Frequencies are in GHz throughout."""

import numpy as np
from numpy.typing import ArrayLike

from .quantities import in_unit

T_CMB = 2.7255  # K

# These three are exact in the SI.
_PLANCK = 6.62607015e-34
_BOLTZMANN = 1.380649e-23
_LIGHT = 299792458.0

KELVIN_PER_GHZ = _PLANCK * 1e9 / _BOLTZMANN


def mjysr_per_rj(frequency: ArrayLike) -> np.ndarray:
    """MJy/sr per K_RJ: 2kν²/c²."""
    return 2 * _BOLTZMANN * (_in_ghz(frequency) * 1e9 / _LIGHT) ** 2 * 1e20


def cmb_per_rj(frequency: ArrayLike) -> np.ndarray:
    """g(ν), K_CMB per K_RJ: (sinh(x/2) / (x/2))² with x = hν/kT_CMB."""
    half_x = _in_ghz(frequency) * KELVIN_PER_GHZ / (2 * T_CMB)
    with np.errstate(over="ignore"):  # infinite past 40 THz, where the CMB has no power
        return (np.sinh(half_x) / half_x) ** 2


def mjysr_per_cmb(frequency: ArrayLike) -> np.ndarray:
    """B′(ν), MJy/sr per K_CMB: the slope of the Planck function at T_CMB."""
    return mjysr_per_rj(frequency) / cmb_per_rj(frequency)


def _in_ghz(frequency: ArrayLike) -> np.ndarray:
    return np.asarray(in_unit(frequency, "GHz", "a frequency"), float)
