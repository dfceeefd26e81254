"""The parts of the report that every command has."""

from collections.abc import Mapping

import numpy as np

from ..inference.verdict import Verdict
from ..solution import Solution
from . import pictures, plots, tables
from .page import Section
from .tables import listed, pretty_unit

_OPENING_WIDTH = 1000  # pixels


def components(fwhm: float | None) -> Section:
    return Section(
        "Components", f"The most probable maps, {_smoothing(fwhm)}. Under the mask, the priors fill them in."
    )


def spectra() -> Section:
    return Section(
        "Spectra",
        "The power of each solution against its prior. A solution lacks the power that the data do not constrain, "
        "so it falls below its prior under a mask and where noise dominates. It should not lie far above.",
    )


def opening(
    name: str,
    unit: str,
    previews: Mapping[str, np.ndarray],
    errors: Mapping[str, tuple[float, np.ndarray]],
    draws: int,
    fwhm: float | None,
) -> Section:
    """The CMB beside its error. `errors` is the result of an `ErrorEstimate` from so many `draws`."""
    section = Section(name, f"The most probable {name}, {_smoothing(fwhm)}.")
    for parameter, values in previews.items():
        label = name if len(previews) == 1 else f"{name}, {parameter}"
        section.pictures.append(pictures.of_map(label, values, unit, width=_OPENING_WIDTH))
        if parameter in errors:
            rms, local = errors[parameter]
            caption = f"Its error: {rms:.3g} {pretty_unit(unit)} rms"
            section.pictures.append(pictures.of_map(caption, local, unit, centred=False, width=_OPENING_WIDTH))
    if errors:
        section.introduction += (
            f" The error is the rms over the observed sky of {draws} posterior draw{'s' * (draws > 1)}, averaged in "
            "cells. It takes the model as true. `linsep sample` writes the error of each pixel."
        )
    return section


def error_sentence(name: str, unit: str, errors: Mapping[str, tuple[float, np.ndarray]], fwhm: float | None) -> str:
    sizes = [f"{rms:.3g}" + f" in {parameter}" * (len(errors) > 1) for parameter, (rms, _) in errors.items()]
    return (
        f"The error of {name}, {_smoothing(fwhm)}, is about {listed(sizes)} {pretty_unit(unit)} rms outside the mask."
    )


def residuals(solution: Solution, verdict: Verdict, draws: bool) -> Section:
    """The table of χ², and the residuals' spectra if `draws` is true."""
    section = Section(
        "Residuals",
        "Each band's data less the model, against what is left of simulated skies that obey the model. "
        "A good fit leaves only noise, and its power ratios scatter about 1.",
        [tables.fit_table(verdict.bands)],
    )
    fits = [(seen.band.frequency, verdict.bands[seen.name]) for seen in solution.problem.observations]
    fits.sort(key=lambda item: item[0])
    for kind in "TEB" * draws:
        if shown := [item for item in fits if np.isfinite(item[1].power_ratio.get(kind, np.nan)).any()]:
            section.show(f"Residual power in {kind}", plots.residual_figure(shown, kind))
    return section


def convergence(solution: Solution) -> Section:
    section = Section(
        "Convergence",
        "The solver's estimate of its own error. No pixel, a_lm or other linear statistic is further than this from "
        "the exact solution, in units of its posterior standard deviation.",
    )
    section.show("Error against iteration", plots.convergence_figure(solution.history, solution.tol))
    return section


def _smoothing(fwhm: float | None) -> str:
    return f"smoothed to {fwhm:g}′" if fwhm else "with no beam"
