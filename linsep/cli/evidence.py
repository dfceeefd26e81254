"""Priors fitted by the evidence: `linsep evidence`, and the spectra that the other commands learn first."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import tomli_w

from ..errors import InputError
from ..io import assemble
from ..io.sections import nearest
from ..io.spectra import write_spectrum
from ..problem import Problem
from ..report import plots
from ..report.findings import Finding
from ..report.page import Section
from ..report.tables import Table, listed, with_error
from ..resources import LEARNING, LOG_EVIDENCE, SOLVE
from ..solution import Solution
from .job import Job
from .results import FITTED, Results

if TYPE_CHECKING:
    from ..fitted import EvidenceFit


def run_evidence(job: Job, choices: list[str] | None, noise: bool | None, log_evidence: bool | None) -> None:
    options = job.settings.evidence.changed({"noise": noise, "log_evidence": log_evidence})
    wanted = _what_to_fit(job, choices)
    if options.log_evidence and any(section.prior == "entropy" for section in job.settings.components.values()):
        raise InputError("ln Z needs Gaussian priors, and an entropy prior is not one. Leave out `log_evidence`.")
    results = Results(job, "evidence", fits_priors=True)
    with results.pending(LEARNING, SOLVE, *[LOG_EVIDENCE] * options.log_evidence):
        fit = _maximize(job, results, wanted, options.noise)
        if options.log_evidence:
            with job.task("Estimating ln Z"):
                value = fit.problem.log_evidence(seed=job.settings.solve.seed)
            results.summary["evidence"] |= {"log_evidence": value.value, "log_evidence_error": value.error}
            detail = "It compares models of the same data that leave the same modes free."
            results.findings.append(Finding("good", f"ln Z = {with_error(value.value, value.error)}.", detail))
        results.assess(fit.solution)
        results.finish(fit.solution)
    job.terminal.say(f"`linsep solve {results.path / FITTED}` uses the fitted values.")


def after_learning(job: Job, results: Results) -> tuple[Problem, Solution | None]:
    """The problem once what the run file leaves out is fitted, with all else held fixed, and a start for its solve."""
    if not job.learns:
        return job.problem, None
    fit = _maximize(job, results, {name: assemble.default_fit(job.run, name) for name in job.learnt}, noise=False)
    return fit.problem, fit.solution


def _what_to_fit(job: Job, choices: list[str] | None) -> dict[str, Any]:
    """By component, what is fitted. `choices` are NAME or NAME=HOW, and replace the run file's."""
    sections = job.settings.components
    wanted = {name: assemble.default_fit(job.run, name) for name in sections if sections[name].prior != "flat"}
    if choices:
        defaults, wanted = wanted, {name: wanted[name] for name in job.learnt}
        for choice in choices:
            name, _, how = (choice, "", "") if choice in sections else choice.rpartition("=")
            if name not in sections:
                raise InputError(f"--fit: there is no component {name or how!r}. {nearest(name or how, sections)}")
            wanted[name] = how or defaults.get(name) or "theta"
    return {name: how for name, how in wanted.items() if how}


def _maximize(job: Job, results: Results, wanted: dict[str, Any], noise: bool | list[str]) -> EvidenceFit:
    solve = job.settings.solve
    if noise is not True:
        noise = list(dict.fromkeys([*(noise or []), *job.learnt_noise])) or False
    with job.task(f"Fitting {listed([*wanted, *['the noise'] * bool(noise)] or ['nothing'])} by evidence") as task:
        fit = job.problem.maximize_evidence(
            seed=solve.seed,
            fit=wanted,
            noise=noise,
            probes=job.settings.evidence.probes,
            tol=solve.tol,
            maxiter=solve.maxiter,
            progress=lambda step: task.update(step.text),
        )
    section = Section(
        "Evidence",
        "The priors' parameters that make the data most probable. θ multiplies a prior's precision, so a small θ "
        "means a bright component. Each curve of ln Z is the one expected about the fit, with all else held fixed. "
        "The other results use the fitted values.",
    )
    section.tables.append(Table("Fitted by evidence", ("parameter", "value"), fit.table()[1]))
    for name in fit.undetected:
        detail = "The data do not need it: its power is within 2.5 σ of none."
        results.findings.append(Finding("caution", f"{name} is not detected.", detail))
    keys = (
        "theta",
        "theta_error",
        "theta_limit",
        "undetected",
        "slope",
        "slope_error",
        "noise_scale",
        "noise_scale_error",
        "probes",
    )
    band_powers = {name: list(map(asdict, powers)) for name, powers in fit.band_powers.items()}
    results.summary["evidence"] = {key: getattr(fit, key) for key in keys} | {"band_powers": band_powers}
    results.sections.append(section)
    if results.folder is not None:
        _draw(section, fit)
        _write_fitted(job, results, fit, wanted)
    return fit


def _draw(section: Section, fit: EvidenceFit) -> None:
    for component in fit.components:
        name = component.name
        if kinds := fit.profiles.get(name):
            profiles = {kind: fit.profile(name, kind) for kind in kinds}
            section.show(f"{name}: ln Z against θ", plots.profile_figure(profiles))
        if name in fit.spectra:
            figure = plots.fitted_spectrum_figure(fit.spectra[name], fit.band_powers.get(name, []), component.unit)
            section.show(f"{name}: fitted spectrum", figure)


def _write_fitted(job: Job, results: Results, fit: EvidenceFit, wanted: dict[str, Any]) -> None:
    """The run file again, with the fitted values in place of the given ones."""
    assert results.folder is not None
    settings = job.run.moved_to(results.path)
    for component in fit.components:
        if component.name not in wanted:
            continue
        table = settings["components"][component.name]
        prior = component.prior_or_flat
        if component.name in fit.spectra:
            file = results.spectrum_file(component.name)
            write_spectrum(results.folder.stage(file), fit.spectra[component.name])
            table.pop("theta", None)
            table["spectrum"] = file
        else:
            table["theta" if prior.is_gaussian else "alpha"] = float(prior.weight)
    for name, band in zip(job.settings.bands, fit.bands, strict=True):
        settings["bands"][name] |= assemble.fitted_band_settings(job.run, name, band)
    text = f"# The run file, with the values that `linsep {results.command}` fitted.\n{tomli_w.dumps(settings)}"
    results.folder.stage(FITTED).write_text(text, encoding="utf-8")
