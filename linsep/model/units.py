"""Map units as archives spell them, and their conversion to µK_CMB."""

import re
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError
from .bandpass import Bandpass, rayleigh_jeans_weights
from .quantities import in_unit
from .radiation import cmb_per_rj, mjysr_per_cmb

__all__ = [
    "Unit",
    "amplitude_per_unit",
    "cmb_per_rj",
    "is_stated",
    "microkelvin_per_unit",
    "mjysr_per_cmb",
    "parse_unit",
    "unsquared",
]

Kind = Literal["K_CMB", "K_RJ", "MJy/sr"]

_EXAMPLES = 'such as "K_CMB", "mK_CMB", "uK_CMB", "uK_RJ" or "MJy/sr"'
_NO_INFORMATION = {"", "unknown", "counts", "n/a", "none"}
_PREFIXES = {"": 1.0, "n": 1e-9, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "mu": 1e-6, "micro": 1e-6}
_PREFIXES |= {"m": 1e-3, "milli": 1e-3, "k": 1e3, "M": 1e6}
# Only the prefix is sensitive to case: mJy and MJy differ by 1e9.
_TEMPERATURE = re.compile(r"(|n|u|µ|μ|mu|micro|m|milli)(?i:k|kelvin)(?i:(cmb|thermodynamic|thermo)|(rj|antenna))?")
_INTENSITY = re.compile(r"(|m|k|M)(?i:jy(?:/sr|sr\^?-1))")


class Unit(NamedTuple):
    """A multiple of K_CMB, of K_RJ or of MJy/sr."""

    kind: Kind
    scale: float


def is_stated(unit: str | None) -> bool:
    """Whether a header's unit is more than a placeholder such as "unknown"."""
    return unsquared(unit or "").lower() not in _NO_INFORMATION


def parse_unit(unit: str | None, bare: Kind | None = None) -> Unit:
    """Understand a unit's spelling. One that is absent, unknown or ambiguous raises InputError.

    `bare` is the kind that a plain K, mK or uK stands for, where the context settles it.
    """
    unit = "" if unit is None else str(unit)  # an astropy unit counts as its spelling
    text = re.sub(r"[\s_,(){}\[\]]", "", unit)
    if not is_stated(unit):
        said = f" ({unit!r} says nothing)" if text else ""
        raise InputError(f"the unit is not known{said}. State it with `unit`, {_EXAMPLES}.")
    if match := _INTENSITY.fullmatch(text):
        return Unit("MJy/sr", _PREFIXES[match[1]] / 1e6)
    if match := _TEMPERATURE.fullmatch(text):
        if match[2] or match[3]:
            return Unit("K_CMB" if match[2] else "K_RJ", _PREFIXES[match[1]])
        if bare in ("K_CMB", "K_RJ"):
            return Unit(bare, _PREFIXES[match[1]])
        raise InputError(
            f"the unit {unit!r} does not say whether the temperature is thermodynamic or Rayleigh-Jeans. "
            f'Set `unit` to "{match[1]}K_CMB" (Planck and WMAP frequency maps) or "{match[1]}K_RJ".'
        )
    raise InputError(f"the unit {unit!r} is not understood. Set `unit` to one {_EXAMPLES}.")


def unsquared(unit: str) -> str:
    """The unit whose square or inverse square is spelt `unit`: "Kcmb^2", "K2cmb" and "1/(Kcmb)^2" all give "Kcmb"."""
    text = re.sub(r"\s*sr\^?-2", "/sr", unit.strip())
    return re.sub(r"^1\s*/|(\^|\*\*)\s*\(?-?2\)?|(?<=[A-Za-z)])-?2|²", "", text).strip("() ")


def microkelvin_per_unit(
    unit: str | Unit, frequency: float, bandpass: Bandpass | None = None, mjysr_per_kelvin: float | None = None
) -> float:
    """µK_CMB per one `unit`, in a band at `frequency` GHz.

    Through a bandpass, both of Planck's conventions apply: MJy/sr is the intensity at `frequency` of a source with
    constant νI_ν, and K_RJ is that of a source with constant brightness temperature. A published
    `mjysr_per_kelvin` (MJy/sr per K_CMB) replaces the computed factor for maps in intensity units.
    """
    kind, scale = unit if isinstance(unit, Unit) else parse_unit(unit)
    if kind == "K_CMB":
        return 1e6 * scale
    if kind == "MJy/sr" and mjysr_per_kelvin is not None:
        mjysr_per_kelvin = in_unit(mjysr_per_kelvin, "MJy / (sr K)", "mjysr_per_kelvin")
        if not 0 < mjysr_per_kelvin < np.inf:
            raise InputError(f"mjysr_per_kelvin must be a positive number, not {mjysr_per_kelvin}.")
        return 1e6 * scale / mjysr_per_kelvin
    _, weights = rayleigh_jeans_weights(frequency, bandpass, smooth=False)
    if kind == "K_RJ":
        return 1e6 * scale * float(weights.sum())
    return 1e6 * scale * (bandpass.kelvin_per_mjysr(frequency) if bandpass else 1 / float(mjysr_per_cmb(frequency)))


def amplitude_per_unit(unit: str | Unit, pivot: float) -> float:
    """µK_RJ at `pivot` GHz, the unit of a foreground's amplitude, per one `unit`."""
    return microkelvin_per_unit(unit, pivot) / microkelvin_per_unit("uK_RJ", pivot)
