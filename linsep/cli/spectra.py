"""`linsep spectra`: band powers with their covariance and windows, and r."""

from collections.abc import Iterator
from typing import Any

from scipy.special import chdtrc

from ..errors import InputError
from ..inference.spectra import AmplitudeFit, BandPowers, SpectrumEstimator
from ..io.sections import nearest
from ..model.sed import CMB
from ..problem import Problem
from ..report import band_powers
from ..report.findings import Finding
from ..report.page import Section
from ..resources import SPECTRA
from . import cost
from .job import Job
from .results import Results
from .solve import solve_mean

TABLE = "spectra.ecsv"
SACC = "spectra.sacc.fits"
UNLIKELY = 1e-3  # a fit of r whose χ² is this improbable is not to be trusted


def spectra(job: Job, edges: list[str] | None, probes: int | None, fit_r: bool | None) -> None:
    """`edges` are from the command line, each as NAME=30,60,90."""
    given = dict(map(_parsed, edges)) if edges else None
    options = job.settings.spectra.changed({"edges": given, "probes": probes, "fit_r": fit_r})
    known = list(job.settings.components)
    if not options.edges:
        raise InputError(
            "give the bands of l: `--edges cmb=30,60,90`, or edges = { cmb = [30, 60, 90] } under [spectra]."
        )
    for name in set(options.edges) - set(known):
        raise InputError(f"spectra: there is no component {name!r}. {nearest(name, known)}")
    results = Results(job, "spectra", names=[TABLE, SACC])
    seed = job.settings.solve.seed
    with results.pending(*cost.solving(job), SPECTRA):
        # Bins that cannot work are refused before any spectrum is learnt.
        estimator = SpectrumEstimator(job.problem.posterior, options.edges, seed, options.probes)
        cmb = _cmb_with_b_modes(job.problem, estimator) if options.fit_r else None
        solution = solve_mean(job, results)
        with job.task("Estimating the band powers") as task:
            powers = solution.problem.estimate_spectra(options.edges, seed, probes=options.probes, progress=task.count)
        fit = None if cmb is None else powers.fit_r(cmb, lensing=options.lensing)
        results.assess(solution, list(_doubts(fit)))
        if results.folder is not None:
            powers.write_table(results.folder.stage(TABLE), overwrite=True)
            powers.write_sacc(results.folder.stage(SACC), overwrite=True)
            results.sections.append(_section(solution.problem, powers, fit))
            results.summary["spectra"] = _summary(powers, fit)
        results.finish(solution)


def _parsed(text: str) -> tuple[str, list[int]]:
    name, _, numbers = text.rpartition("=")
    try:
        return name or "cmb", [int(number) for number in numbers.split(",")]
    except ValueError:
        raise InputError(f"--edges takes a component and whole multipoles, as in cmb=30,60,90, not {text!r}") from None


def _cmb_with_b_modes(problem: Problem, estimator: SpectrumEstimator) -> str:
    is_cmb = {component.name: isinstance(component.sed, CMB) for component in problem.components}
    for name, spectrum in estimator.layout.places:
        if spectrum == "BB" and is_cmb[name]:
            return name
    raise InputError("r is fitted to the BB of the CMB, which needs bands with Q and U, and `edges` for the CMB")


def _doubts(fit: AmplitudeFit | None) -> Iterator[Finding]:
    if fit is not None and fit.dof > 0 and chdtrc(fit.dof, fit.chi2) < UNLIKELY:
        yield Finding(
            "bad",
            "Tensor modes and lensing do not describe BB.",
            f"χ² is {fit.chi2:.3g} for {fit.dof} degrees of freedom, so r is not to be trusted. Look for foregrounds "
            "that are left, or for noise that the model lacks.",
            cause="BB misfit",
        )


def _section(problem: Problem, powers: BandPowers, fit: AmplitudeFit | None) -> Section:
    section = Section(
        "Band powers",
        f"Unbiased estimates with the other components marginalised. {SACC} has their covariance and their windows.",
    )
    units = {component.name: component.unit for component in problem.components}
    for name, own in powers.dl.items():
        section.tables.append(band_powers.band_power_table(powers, name, units[name]))
        for spectrum in own:
            section.show(f"{name}: {spectrum}", band_powers.band_power_figure(powers, name, spectrum, units[name]))
    if fit is not None:
        section.tables.append(band_powers.amplitude_table(fit))
    return section


def _summary(powers: BandPowers, fit: AmplitudeFit | None) -> dict[str, Any]:
    components = {
        name: {
            "edges": powers.edges[name].tolist(),
            "dl": {xy: values.tolist() for xy, values in own.items()},
            "error": {xy: values.tolist() for xy, values in powers.error[name].items()},
        }
        for name, own in powers.dl.items()
    }
    summary: dict[str, Any] = {"solves": powers.solves, "components": components}
    if fit is not None:
        summary |= {"chi2": fit.chi2, "dof": fit.dof, "amplitudes": {}}
        for name, value in fit.value.items():
            intervals = {f"{level:.0%}": fit.interval(name, level) for level in band_powers.LEVELS}
            summary["amplitudes"][name] = {"value": value, "error": fit.error[name], "intervals": intervals}
    return summary
