"""A band's transmission against frequency, and the quadrature that integrates a spectrum through it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ..errors import InputError
from .quantities import in_unit
from .radiation import cmb_per_rj, mjysr_per_cmb, mjysr_per_rj

Convention = Literal["intensity", "rayleigh-jeans"]
CONVENTIONS = ("intensity", "rayleigh-jeans")

_QUADRATURE_ERROR = 1e-7
# Rows are subdivided to these steps in ln ν. The finer resolves a spectral line 10 km/s wide, and holds wherever the
# transmission is above `_FAINT` of its peak. The coarser keeps the cost of far tails down.
_FINE_STEP = 3e-5
_COARSE_STEP = 1e-2
_FAINT = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Bandpass:
    """Transmission τ at `frequencies` (GHz), in any normalisation. It is linear between rows.

    `convention` says what τ multiplies: "intensity" (Planck HFI) or "rayleigh-jeans" brightness temperature
    (Planck LFI, WMAP). They differ by ν² and no table says which it follows, so there is no default.
    `gain` multiplies every foreground's signal; `calibrated` sets it.
    """

    frequencies: np.ndarray
    transmission: np.ndarray
    convention: Convention
    gain: float = 1.0

    def __post_init__(self) -> None:
        frequencies = np.asarray(in_unit(self.frequencies, "GHz", "a bandpass's frequencies"), float)
        transmission = np.asarray(in_unit(self.transmission, "", "a bandpass's transmission"), float)
        if self.convention not in CONVENTIONS:
            raise InputError(
                'a bandpass\'s convention is "intensity" (Planck HFI) or "rayleigh-jeans" (Planck LFI, WMAP), '
                f"not {self.convention!r}."
            )
        if frequencies.ndim != 1 or frequencies.shape != transmission.shape:
            raise InputError(
                f"a bandpass needs one transmission per frequency, not shapes {transmission.shape} and "
                f"{frequencies.shape}."
            )
        if not (np.isfinite(frequencies).all() and np.isfinite(transmission).all()) or (frequencies < 0).any():
            raise InputError("a bandpass needs finite transmissions and finite frequencies that are not negative.")
        order = np.argsort(frequencies, kind="stable")
        order = order[frequencies[order] > 0]  # Planck's tables start at zero, where no spectrum is defined
        for name, values in (("frequencies", frequencies[order]), ("transmission", transmission[order])):
            values.flags.writeable = False
            object.__setattr__(self, name, values)
        if np.trapezoid(self.transmission, self.frequencies) <= 0:
            raise InputError("a bandpass must transmit something: it needs two frequencies and a positive integral.")
        if self.centre > 1e4:
            raise InputError(f"the bandpass is centred on {self.centre:.3g} GHz. Give its frequencies in GHz.")

    @classmethod
    def top_hat(cls, frequency: float, width: float, convention: Convention = "intensity") -> Self:
        """Even transmission over a full `width` in GHz, centred on `frequency`."""
        frequency = in_unit(frequency, "GHz", "a top hat's frequency")
        width = in_unit(width, "GHz", "a top hat's width", spectral=False)
        if not 0 < width < 2 * frequency:
            raise InputError(f"a top hat at {frequency} GHz needs a width between 0 and {2 * frequency} GHz.")
        return cls(frequency + width * np.array([-0.5, 0.5]), np.ones(2), convention)

    @classmethod
    def mean(cls, detectors: Sequence[Self]) -> Self:
        """The bandpass of a map that averages these detectors, each calibrated on the CMB."""
        if len({(detector.convention, detector.gain) for detector in detectors}) != 1:
            raise InputError("a mean bandpass needs one or more detectors, all with the same convention and gain.")
        if len(detectors) == 1:
            return detectors[0]
        # A table ends abruptly, so each gets a row of zero just outside it.
        edges = [np.nextafter(detector.frequencies[[0, -1]], [0, np.inf]) for detector in detectors]
        frequencies = np.unique(np.concatenate([*edges, *(detector.frequencies for detector in detectors)]))
        curves = [
            np.interp(frequencies, detector.frequencies, detector.transmission, 0, 0) / detector._cmb_signal
            for detector in detectors
        ]
        return replace(detectors[0], frequencies=frequencies, transmission=np.mean(curves, axis=0))

    def calibrated(self, frequency: float, mjysr_per_kelvin: float) -> Self:
        """This bandpass, scaled so that its unit factor at `frequency` is a published one, in MJy/sr per K_CMB.

        A map converted with that factor then agrees with the model for the CMB and for the foregrounds alike.
        """
        mjysr_per_kelvin = in_unit(mjysr_per_kelvin, "MJy / (sr K)", "mjysr_per_kelvin")
        if not 0 < mjysr_per_kelvin < np.inf:
            raise InputError(f"mjysr_per_kelvin must be a positive number, not {mjysr_per_kelvin}.")
        return replace(self, gain=self.gain / (self.kelvin_per_mjysr(frequency) * mjysr_per_kelvin))

    def kelvin_per_mjysr(self, frequency: float) -> float:
        """K_CMB per MJy/sr at `frequency`, for a source with constant νI_ν."""
        nodes, weights = self.table_rule
        return float(weights @ (in_unit(frequency, "GHz", "a frequency") / nodes / mjysr_per_rj(nodes)))

    @cached_property
    def centre(self) -> float:
        """The transmission-weighted mean frequency, GHz."""
        nodes, areas = self._areas()
        return float(np.average(nodes, weights=areas))

    def __repr__(self) -> str:
        return f"Bandpass(centre={self.centre:.4g} GHz, {self.frequencies.size} rows, {self.convention})"

    def _areas(self) -> tuple[np.ndarray, np.ndarray]:
        """Nodes ν and their τ dν, by the midpoint rule on equal parts of the interval between each pair of rows."""
        widths = np.diff(self.frequencies)
        strength = np.abs(self.transmission) / self.transmission.max()
        steps = np.where(np.maximum(strength[:-1], strength[1:]) > _FAINT, _FINE_STEP, _COARSE_STEP)
        counts = np.ceil(widths / (steps * self.frequencies[1:])).astype(int)
        row = np.repeat(np.arange(widths.size), counts)
        fraction = (np.arange(row.size) - (np.cumsum(counts) - counts)[row] + 0.5) / counts[row]
        nodes = self.frequencies[row] + fraction * widths[row]
        areas = (self.transmission[row] + fraction * np.diff(self.transmission)[row]) * widths[row] / counts[row]
        return nodes[areas != 0], areas[areas != 0]

    @cached_property
    def table_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """Nodes ν and weights w such that Σ w T_RJ(ν) = ∫τ I dν / ∫τ B′ dν, the signal in K_CMB."""
        nodes, areas = self._intensity_areas()
        return nodes, self.gain * areas * mjysr_per_rj(nodes) / self._cmb_signal

    def _intensity_areas(self) -> tuple[np.ndarray, np.ndarray]:
        nodes, areas = self._areas()
        return nodes, areas / nodes**2 if self.convention == "rayleigh-jeans" else areas

    @property
    def _cmb_signal(self) -> float:
        """∫τ B′ dν."""
        nodes, areas = self._intensity_areas()
        return float(areas @ mjysr_per_cmb(nodes))

    @cached_property
    def short_rule(self) -> tuple[np.ndarray, np.ndarray]:
        """The shortest Gaussian rule in ln ν that matches `table_rule` on power laws and modified blackbodies."""
        nodes, weights = self.table_rule
        exact = _trial_spectra(nodes) @ weights
        for count in range(3, 40):
            # Measured tables dip below zero, and Gauss needs a positive measure: each sign gets its own rule.
            parts = [(sign, sign * weights > 0) for sign in (1, -1)]
            rules = [(sign, *_gauss_rule(np.log(nodes[at]), sign * weights[at], count)) for sign, at in parts]
            short_nodes = np.exp(np.concatenate([x for _, x, _ in rules]))
            short_weights = np.concatenate([sign * w for sign, _, w in rules])
            if np.allclose(_trial_spectra(short_nodes) @ short_weights, exact, rtol=_QUADRATURE_ERROR, atol=0):
                return short_nodes, short_weights
        return nodes, weights


def rayleigh_jeans_weights(
    frequency: float, bandpass: Bandpass | None, smooth: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes ν and weights w such that a spectrum T_RJ gives Σ w T_RJ(ν) in the band, in thermodynamic units.

    A `smooth` spectrum gets a rule of a few nodes; any other, such as one with lines, gets `table_rule`.
    """
    frequency = in_unit(frequency, "GHz", "a frequency")
    if not 0 < frequency < np.inf:
        raise InputError(f"a frequency must be a positive number of GHz, not {frequency}.")
    if bandpass is None:
        return np.array([frequency], float), cmb_per_rj([frequency])
    return bandpass.short_rule if smooth else bandpass.table_rule


def _trial_spectra(frequencies: np.ndarray) -> np.ndarray:
    power_laws = [frequencies**beta for beta in (-4.0, -2.0, 0.0, 2.0)]
    dust = [frequencies**2.6 * np.exp(-frequencies / ghz) / -np.expm1(-frequencies / ghz) for ghz in (200, 1000)]
    return np.array(power_laws + dust)


def _gauss_rule(points: np.ndarray, masses: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's rule for a discrete positive measure, by Golub and Welsch's method."""
    if points.size <= count:
        return points, masses
    basis = np.sqrt(masses / masses.sum())[None]
    for _ in range(count - 1):
        vector = points * basis[-1]
        for _ in range(2):  # the masses span many decades, so one orthogonalisation is not enough
            vector -= (basis @ vector) @ basis
        basis = np.vstack([basis, vector / np.linalg.norm(vector)])
    nodes, vectors = np.linalg.eigh((basis * points) @ basis.T)
    return nodes, masses.sum() * vectors[0] ** 2
