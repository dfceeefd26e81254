"""Tables of plain text, which the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.sed import SED
from ..system.mixing import mixing_matrix

if TYPE_CHECKING:
    from ..inference.verdict import BandVerdict
    from ..model.band import Band
    from ..model.component import Component
    from ..problem import Problem
    from ..system import Observation

Amplitudes = Mapping[str, Mapping[str, float]]
_NOISE_NAMES = {"Knee": "1/f", "Smoothed": "smoothed", "NoiseTable": "tabulated"}
_PRIOR_NAMES = {
    "WidePrior": "flat",
    "HarmonicPrior": "harmonic",
    "GuessedSpectrum": "harmonic",
    "LaplacianPrior": "Laplacian",
    "EntropyPrior": "entropy",
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_text: bool = False  # and so aligned to the left


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def pretty_unit(unit: str) -> str:
    return unit.replace("uK", "µK")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 0.1):.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def with_error(value: float, error: float | None) -> str:
    """A value to the precision that its error deserves."""
    if not error or not np.isfinite(error):
        return f"{value:.4g}"
    digits = 1 - int(np.floor(np.log10(error)))
    if not -4 < digits < 7:
        return f"{value:.4g} ± {error:.2g}"
    return f"{value:.{max(digits, 0)}f} ± {error:.{max(digits, 0)}f}"


def bands_table(problem: Problem, units: Mapping[str, str], learnt: Sequence[str] = ()) -> Table:
    """`units` are those that the bands' files were read in. The noise of the bands `learnt` is not yet known."""
    rows = [
        (
            seen.name,
            f"{seen.band.frequency:g}" + ("" if _is_single_frequency(seen.band) else " (bandpass)"),
            seen.stokes,
            _grid(seen.band)
            + f", {seen.band.coordinates}" * (len({band.coordinates for band in problem.bands} - {None}) > 1),
            pretty_unit(units[seen.name]),
            f"{seen.sky_fraction:.1%}",
            "learnt" if seen.name in learnt else f"{_typical_noise(seen):.3g}",
            _beam(seen.band),
            _noise_kind(seen.band),
        )
        for seen in problem.observations
    ]
    headings = ("band", "GHz", "Stokes", "grid", "read as", "seen", "noise, µK_CMB", "beam", "noise is")
    return Table("Bands", headings, rows)


def components_table(problem: Problem, learnt: Sequence[str] = ()) -> Table:
    rows = [
        (
            component.name,
            _sed(component.sed),
            amplitude_unit(component),
            component.stokes or "",
            str(problem.lmax[component.name]),
            "learnt by evidence" if component.name in learnt else _prior(component),
        )
        for component in problem.components
    ]
    return Table("Components", ("component", "SED", "amplitude", "Stokes", "lmax", "prior"), rows)


def choices_table(problem: Problem) -> Table:
    """What linsep chose where the run file left it open, and why."""
    rows = [(f"unknowns: {problem.unknowns}", problem.unknowns_reason)]
    for name, reason in problem.system.lmax_reasons.items():
        rows.append((f"lmax of {name}: {problem.lmax[name]}", reason))
    shares = [f"{seen.name} {seen.unresolved_share:.2g}" for seen in problem.observations if seen.unresolved.any()]
    if shares:
        rows.append(("unresolved power", f"counts as noise; its variance over the band's own: {', '.join(shares)}"))
    return Table("Choices", ("choice", "reason"), rows, is_text=True)


def mixing_table(problem: Problem, polarized: bool = False) -> Table:
    matrix = mixing_matrix(problem.bands, problem.components, polarized) if polarized else problem.mixing_matrix
    rows = [
        (seen.name, *(f"{value:.4g}" for value in row)) for seen, row in zip(problem.observations, matrix, strict=True)
    ]
    names = (component.name for component in problem.components)
    return Table(f"Mixing matrix{' of Q and U' * polarized}, in µK_CMB per unit amplitude", ("band", *names), rows)


def fit_table(fits: Mapping[str, BandVerdict]) -> Table:
    remarks = {"good": "", "caution": "stands out", "bad": "fits badly"}
    rows = [
        (
            name,
            f"{fit.count:,}",
            f"{fit.chi_squared:,.0f}",
            f"{fit.expected:,.0f}" if np.isfinite(fit.expected) else "",
            f"{fit.ratio:.3f}" if np.isfinite(fit.ratio) else "",
            remarks[fit.level],
        )
        for name, fit in fits.items()
    ]
    return Table("χ² by band", ("band", "data", "χ²", "expected", "ratio", ""), rows)


def rank_table(rank: np.ndarray) -> Table:
    rows = [(str(value), f"{count:,}") for value, count in enumerate(np.bincount(rank.ravel())) if count]
    return Table("Combinations of components that the bands measure", ("rank", "pixels"), rows)


def amplitudes_table(amplitudes: Amplitudes, errors: Amplitudes) -> Table:
    names = list(dict.fromkeys(name for fitted in amplitudes.values() for name in fitted))
    rows = [
        (band, *(with_error(fitted[name], errors.get(band, {}).get(name)) if name in fitted else "" for name in names))
        for band, fitted in amplitudes.items()
    ]
    return Table("Fitted amplitudes, in µK_CMB per unit of each map", ("band", *names), rows)


def amplitude_unit(component: Component) -> str:
    return with_pivot(pretty_unit(component.unit), component)


def with_pivot(text: str, component: Component) -> str:
    pivot = getattr(component.sed, "pivot", None)
    return f"{text} at {pivot:g} GHz" if pivot else text


def _is_single_frequency(band: Band) -> bool:
    return band.bandpass is None or np.ptp(band.bandpass.frequencies) < 1e-4 * band.frequency


def _grid(band: Band) -> str:
    if band.pixel_size is not None:
        return f"{band.shape[0]}×{band.shape[1]} of {band.pixel_size:.3g}′"
    if (layout := band.layout) is not None:
        return f"CAR {layout.shape[0]}×{layout.shape[1]} of {60 * abs(layout.latitude_step):.3g}′"
    return f"nside {round((band.shape[-1] / 12) ** 0.5)}"


def _typical_noise(observation: Observation) -> float:
    """The rms of a pixel of mean weight, in the band's first Stokes parameter."""
    variance = observation.total_variance()[0]
    seen = variance[variance > 0]
    pixels = observation.geometry.pixels
    total = pixels.sum(1 / seen)
    return float(np.sqrt(pixels.count(seen) / total)) if total else np.nan


def _noise_kind(band: Band) -> str:
    names = dict.fromkeys(type(spectrum).__name__ for spectrum in band.noise_spectra.values())
    return "/".join(_NOISE_NAMES.get(name, name) for name in names) or "white"


def _beam(band: Band) -> str:
    beam = "table" if band.beam is not None else f"{band.fwhm:.4g}′" if band.fwhm else ""
    return " + ".join(filter(None, (beam, "pixel" if band.has_pixel_window else ""))) or "none"


def _sed(sed: Any) -> str:
    if not isinstance(sed, SED):
        return "given per band"
    symbols = {"beta": "β", "temperature": "T"}
    values = {symbols.get(name, name): parameter.value for name, parameter in sed.parameters.items()}
    shown = (f"{symbol} map" if np.ndim(value) else f"{symbol} = {value:.4g}" for symbol, value in values.items())
    return ", ".join([type(sed).__name__, *shown])


def _prior(component: Component) -> str:
    prior = component.prior_or_flat
    text = "flat" if component.prior is None else _PRIOR_NAMES.get(type(prior).__name__, type(prior).__name__)
    weight = "/".join(f"{value:.3g}" for value in np.ravel(prior.weight))
    if text != "flat" and weight != "1":
        text += f", {prior.symbol} = {weight}"
    return text + (", template" if component.template else "") + ("" if component.mean is None else ", mean")
