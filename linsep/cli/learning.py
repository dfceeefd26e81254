"""Fits by the evidence within a command: what they show in the report, and the run file that holds their values."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tomli_w

from ..fitted import EvidenceFit
from ..io import assemble
from ..io.schema import SEDSection
from ..io.spectra import write_spectrum
from ..problem import Problem
from ..report import evidence as report
from ..report.tables import listed
from .job import Job
from .results import FITTED, Results

# In standard errors. A prior that is this near to the best one changes the maps by far less than their errors.
# It is not --tol, so that a checkpoint's priors stay the same under any tolerance of the solve.
LEARNING_TOLERANCE = 1.0
_IN_SUMMARY = (
    *("theta", "theta_error", "theta_limit", "undetected", "confused", "slope", "slope_error"),
    *("noise_scale", "noise_scale_error", "knee", "knee_error", "gain", "gain_error"),
    *("sed_parameters", "sed_parameters_error", "columns", "columns_error", "probes"),
)


def after_learning(job: Job, results: Results) -> tuple[Problem, np.ndarray | None]:
    """The problem once what the run file leaves out is fitted, with all else held fixed, and a start for its solve."""
    if not job.learns:
        return job.problem, None
    priors = {name: assemble.default_fit(job.run, name) for name in job.learnt}
    fit = maximize(job, results, priors, tol=LEARNING_TOLERANCE)
    return fit.problem, fit.start


def maximize(
    job: Job,
    results: Results,
    priors: dict[str, Any],
    *,
    tol: float,
    maxiter: int | None = None,
    noise: dict[str, Any] | None = None,
    gains: Sequence[str] = (),
) -> EvidenceFit:
    """Fit, without the last solve. `priors` and `noise` say what is fitted of each component and band.

    The noise that nobody has stated is always fitted, and so is the `fit_sed` of each component in `priors`.
    """
    noise = dict.fromkeys(job.learnt_noise, "level") | (noise or {})
    seds = {name: how for name in priors if (how := job.settings.components[name].fit_sed)}
    subjects = [*priors, *["the noise"] * bool(noise), *["the gains"] * bool(gains)]
    with job.task(f"Fitting {listed(subjects or ['nothing'])} by evidence") as task:
        fit = job.problem.maximize_evidence(
            job.settings.solve.seed,
            fit=priors,
            noise=noise or False,
            seds=seds or None,
            gains=list(gains) or False,
            probes=job.settings.evidence.probes,
            tol=tol,
            maxiter=maxiter,
            solve=False,
            progress=lambda step: task.update(step.text),
            checkpoint=results.destination.checkpoint("fit").get("checkpoint"),
        )
    results.findings += report.findings(fit)
    results.summary["evidence"] = {key: getattr(fit, key) for key in _IN_SUMMARY}
    for key in ("band_powers", "data_powers"):
        results.summary["evidence"][key] = {name: list(map(asdict, found)) for name, found in getattr(fit, key).items()}
    if results.folder is not None:
        results.sections.append(report.section(fit, profiles=results.command == "evidence"))
        _write_run_file(job, results, fit, priors)
    return fit


def _write_run_file(job: Job, results: Results, fit: EvidenceFit, priors: dict[str, Any]) -> None:
    """The run file again, with the fitted values in place of the given ones."""
    assert results.folder is not None
    settings = job.run.moved_to(results.path)
    spectra = fit.spectra
    for component in fit.components:
        name = component.name
        table = settings["components"][name]
        prior = component.prior_or_flat
        if component.lmax is not None:  # a default one follows from the priors, and would move with them
            table["lmax"] = int(component.lmax)
        if name in spectra:
            table.pop("theta", None)
            table["spectrum"] = results.spectrum_file(name)
            write_spectrum(results.folder.stage(table["spectrum"]), spectra[name])
        elif name in priors:
            table["theta" if prior.is_gaussian else "alpha"] = float(prior.weight)
        if name in fit.columns:
            for key in SEDSection.model_fields:
                table.pop(key, None)
            table["stokes"] = component.stokes
        if name in fit.columns or name in fit.sed_parameters:
            table |= assemble.sed_settings(component.sed)
    for name, band in zip(job.settings.bands, fit.bands, strict=True):
        settings["bands"][name] |= assemble.fitted_band_settings(job.run, name, band)
    text = f"# The run file, with the values that `linsep {results.command}` fitted.\n{tomli_w.dumps(settings)}"
    results.folder.stage(FITTED).write_text(text, encoding="utf-8")
