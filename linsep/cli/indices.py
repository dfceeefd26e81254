"""`linsep indices`: maps of spectral indices, and the separation with them."""

from collections.abc import Iterator

import numpy as np

from ..errors import InputError
from ..inference.indices.result import SYMBOLS, IndexFit
from ..io.sections import nearest
from ..report.findings import Finding
from ..report.page import Section
from ..report.tables import Table
from ..resources import INDEX_FIT
from . import cost
from .job import Job
from .learning import after_learning
from .results import Results

HELD_BY_BOUNDS = 0.01  # the share of the pixels that constrain a parameter, from which bounds make the fit a bad one


def indices(job: Job, names: list[str] | None, method: str | None) -> None:
    options = job.settings.indices.changed({"fit": names or None, "method": method})
    known = list(job.settings.components)
    if not options.fit:
        raise InputError("name the components whose index is fitted: `--fit dust`, or fit = [...] under [indices].")
    parameters = [_component_and_parameter(key, known) for key in {*options.fit, *options.bounds, *options.spread}]
    results = Results(job, "indices", [kind for name in {name for _, name in parameters} for kind in _kinds(name)])
    solve = job.settings.solve
    with results.pending(*cost.solving(job), INDEX_FIT):
        problem, _ = after_learning(job, results)
        with job.task("Fitting the indices") as task:
            fit = problem.fit_indices(
                options.fit,
                seed=solve.seed,
                tol=solve.tol,
                maxiter=solve.maxiter,
                progress=task.count,
                **options.given("fit"),
            )
        results.assess(fit.solution, list(_doubts(fit)))
        _write(results, fit)
        results.finish(fit.solution)


def _component_and_parameter(key: str, components: list[str]) -> tuple[str, str]:
    """A `key` is a component, for its index, or else COMPONENT.PARAMETER."""
    name, _, parameter = (key, "", "beta") if key in components or "." not in key else key.rpartition(".")
    if name not in components:
        raise InputError(f"indices: there is no component {name!r}. {nearest(name, components)}")
    return name, parameter


def _kinds(parameter: str) -> list[str]:
    """The files of a parameter's map, its error and its flags."""
    kind = "index" if parameter == "beta" else parameter
    return [kind, f"{kind}-error", f"{kind}-flags"]


def _doubts(fit: IndexFit) -> Iterator[Finding]:
    for key, share in fit.held_by_bounds.items():
        if share >= HELD_BY_BOUNDS:
            name, parameter = fit.parameters[key]
            low, high = fit.bounds[key]
            yield Finding(
                "bad",
                f"{SYMBOLS.get(parameter, parameter)} of {name} is on a bound in {share:.0%} of the pixels.",
                f"There the data ask for a value outside {low:g} to {high:g}, so the maps are biased. Widen `bounds`, "
                "or look for a missing component.",
                cause="index on a bound",
            )
    if not fit.converged:
        detail = "The amplitudes are converged for these index maps, but the maps themselves may still move."
        yield Finding("caution", "The index fit has not settled.", detail, cause="index fit unsettled")


def _write(results: Results, fit: IndexFit) -> None:
    section = Section("Spectral indices", "The fitted parameters of the SEDs. The other results use these maps.")
    cards = {"BETAFIT": (fit.method, "how the index was fitted"), "FWHM": ((fit.fwhm or 0) / 60, "[deg] of the fit")}
    grid = fit.solution.system.geometry
    found = {}
    rows = []
    for key, fitted in fit.maps.items():
        name, parameter = fit.parameters[key]
        symbol = SYMBOLS.get(parameter, parameter)
        unit = "K" * (parameter == "temperature")
        maps = [
            (fitted, unit, symbol),
            (fit.error.get(key), unit, f"error of {symbol}"),
            (
                fit.unconstrained[key] + 2.0 * fit.at_bound[key],
                "",
                f"flags of {symbol} (1 unconstrained, 2 on a bound)",
            ),
        ]
        for kind, (values, unit, caption) in zip(_kinds(parameter), maps, strict=True):
            if values is not None:
                show = (section, f"{name}: {caption}")
                results.component_map(fit.solution, name, kind, values, grid=grid, unit=unit, cards=cards, show=show)
        constrained = fitted[~fit.unconstrained[key]]
        found[key] = {
            "mean": constrained.mean() if constrained.size else np.nan,
            "spread": constrained.std() if constrained.size else np.nan,
            "unconstrained": fit.unconstrained[key].mean(),
            "at_bound": fit.at_bound[key].mean(),
        }
        rows.append((f"{name}: {symbol}", *map(format, found[key].values(), (".3f", ".3f", ".1%", ".1%"))))
    headings = ("parameter", "mean", "spread", "unconstrained", "on a bound")
    section.tables.append(Table(f"Indices by the {fit.method} method", headings, rows))
    results.sections.append(section)
    scalars = ("method", "converged", "iterations", "chi2", "dof", "acceptance", "fwhm")
    results.summary["indices"] = {key: getattr(fit, key) for key in scalars} | {"components": found}
