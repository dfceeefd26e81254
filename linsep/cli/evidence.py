"""`linsep evidence`: the priors, noise, SEDs and gains that the data favour, and the separation with them."""

from typing import Any

from ..errors import InputError
from ..io import assemble
from ..io.sections import nearest
from ..report.findings import Finding
from ..report.tables import with_error
from ..resources import LEARNING, LOG_EVIDENCE, SOLVE
from .job import Job
from .learning import maximize
from .results import FITTED, Results


def evidence(job: Job, choices: list[str] | None, noise: bool | None, log_evidence: bool | None) -> None:
    options = job.settings.evidence.changed({"noise": noise, "log_evidence": log_evidence})
    solve = job.settings.solve
    priors = _what_to_fit(job, choices)
    levels = job.settings.bands if options.noise is True else options.noise or []
    noise_fits = dict.fromkeys(levels, "level") | dict.fromkeys(options.knees, "knee")
    if options.log_evidence and any(section.prior == "entropy" for section in job.settings.components.values()):
        raise InputError("ln Z needs Gaussian priors, and an entropy prior is not one. Leave out `log_evidence`.")
    results = Results(job, "evidence", fits_priors=True)
    with results.pending(LEARNING, SOLVE, *[LOG_EVIDENCE] * options.log_evidence):
        fit = maximize(
            job, results, priors, tol=solve.tol, maxiter=solve.maxiter, noise=noise_fits, gains=options.gains
        )
        with job.task("Solving") as task:
            saving = results.destination.checkpoint()
            solution = fit.problem.solve(solve.tol, start=fit.start, progress=task.solver, **saving)
        if options.log_evidence:
            with job.task("Estimating ln Z"):
                value = fit.problem.log_evidence(seed=solve.seed)
            results.summary["evidence"] |= {"log_evidence": value.value, "log_evidence_error": value.error}
            detail = "It compares models of the same data that leave the same modes free."
            results.findings.append(Finding("good", f"ln Z = {with_error(value.value, value.error)}.", detail))
        results.assess(solution)
        results.finish(solution)
    job.terminal.say(f"`linsep solve {results.path / FITTED}` uses the fitted values.")


def _what_to_fit(job: Job, choices: list[str] | None) -> dict[str, Any]:
    """By component, what is fitted. `choices` are NAME or NAME=HOW, and replace the run file's."""
    sections = job.settings.components
    defaults = {name: assemble.default_fit(job.run, name) for name in sections if sections[name].prior != "flat"}
    wanted = {name: defaults[name] for name in job.learnt} if choices else defaults
    for choice in choices or ():
        name, _, how = (choice, "", "") if choice in sections else choice.rpartition("=")
        if name not in sections:
            raise InputError(f"--fit: there is no component {name or how!r}. {nearest(name or how, sections)}")
        wanted[name] = how or defaults.get(name) or "theta"
    return {name: how for name, how in wanted.items() if how}
