"""The commands that work from a run file, apart from `evidence`."""

from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.sections import nearest
from ..report.page import Section
from ..report.tables import Table, listed
from ..report.verdict import Finding
from ..solution import Solution
from .evidence import with_learnt_spectra
from .job import Job
from .results import Results


def check(job: Job) -> None:
    job.try_output_options()
    for table in job.model_tables(job.problem):
        job.terminal.table(table)
    job.terminal.say()
    job.announce_cost()
    if job.learnt:
        job.terminal.say(f"Learning the spectra of {listed(job.learnt)} first costs some tens of solves.")
    job.terminal.say(f"Nothing was solved. `linsep solve` will write its results in {job.run.output}.")


def solve(job: Job) -> Path:
    results = Results(job, "solve")
    with results.pending():
        problem = with_learnt_spectra(job, results)
        with job.task("Solving") as task:
            solution = problem.solve(progress=task.solver, **_solve_options(job, results))
        results.finish(solution)
    return results.path


def sample(job: Job, count: int | None) -> None:
    options = job.settings.sample.changed({"count": count})
    kinds = [f"draw-{index:04}" for index in range(options.count * options.keep_draws)]
    results, output = Results(job, "sample", ["error", *kinds]), job.settings.output
    section = Section(
        "Errors",
        f"The posterior standard deviation in each pixel, from {options.count} draws, so each value is good to about "
        f"{(2 * options.count) ** -0.5:.0%}. It covers noise and the mask, and takes the model as true.",
    )
    examples = Section("A draw", "One sky that agrees with the data and the priors, with full power under the mask.")
    with results.pending(extra_maps=1 + len(kinds)):
        problem, solve_options = with_learnt_spectra(job, results), _solve_options(job, results)
        with job.task("Solving for the mean") as task:
            progress = [task.solver]
            draws = problem.sample(
                options.count, job.settings.solve.seed, progress=lambda state: progress[0](state), **solve_options
            )
        with job.task("Drawing") as task:
            progress[0] = lambda state: None

            def keep(index: int, draw: Solution) -> None:
                task.count(index + 1, options.count)
                for name in draw.alm if options.keep_draws else ():
                    values = draw.map(name, **output.resolution, root=0)
                    show = None if index else (examples, name)
                    results.component_map(draw, name, kinds[index], values, cards={"DRAW": (index, "")}, show=show)

            errors = draws.error_maps(**output.resolution, each=keep, root=0)
        cards = {"NDRAWS": (options.count, "draws behind this standard deviation")}
        for name in list(errors):
            results.component_map(draws.mean, name, "error", errors.pop(name), cards=cards, show=(section, name))
        results.sections += [section, examples]
        results.summary["sample"] = {"count": options.count, "seed": draws.seed}
        results.finish(draws.mean)


def indices(job: Job, names: list[str] | None, method: str | None) -> None:
    options = job.settings.indices.changed({"fit": names or None, "method": method})
    known = list(job.settings.components)
    if not options.fit:
        raise InputError("name the components whose index is fitted: `--fit dust`, or fit = [...] under [indices].")
    for name in {*options.fit, *options.bounds, *options.spread} - set(known):
        raise InputError(f"indices: there is no component {name!r}. {nearest(name, known)}")
    results, solve = Results(job, "indices", ["index", "index-error", "index-flags"]), job.settings.solve
    section = Section("Spectral indices", "The index β of each fitted component. The other results use these maps.")
    with results.pending(extra_maps=3):
        problem = with_learnt_spectra(job, results)
        with job.task("Fitting the indices") as task:
            fit = problem.fit_indices(
                options.fit,
                seed=solve.seed,
                tol=solve.tol,
                maxiter=solve.maxiter,
                progress=task.count,
                **options.given("fit"),
            )
        cards = {
            "BETAFIT": (fit.method, "how the index was fitted"),
            "FWHM": ((fit.fwhm or 0) / 60, "[deg] of the fit"),
        }
        found = {}
        for name, beta in fit.beta.items():
            flags = fit.unconstrained[name] + 2.0 * fit.at_bound[name]
            maps = {"index": (beta, "β"), "index-error": (fit.error.get(name), "error of β")}
            maps["index-flags"] = (flags, "flags (1 unconstrained, 2 on a bound)")
            for kind, (values, caption) in maps.items():
                if values is not None:
                    show = (section, f"{name}: {caption}")
                    results.component_map(fit.solution, name, kind, values, unit="", cards=cards, show=show)
            constrained = beta[~fit.unconstrained[name]]
            found[name] = {
                "mean": constrained.mean() if constrained.size else np.nan,
                "spread": constrained.std() if constrained.size else np.nan,
                "unconstrained": fit.unconstrained[name].mean(),
                "at_bound": fit.at_bound[name].mean(),
            }
        rows = [
            (
                name,
                f"{row['mean']:.3f}",
                f"{row['spread']:.3f}",
                f"{row['unconstrained']:.1%}",
                f"{row['at_bound']:.1%}",
            )
            for name, row in found.items()
        ]
        headings = ("component", "mean β", "spread", "unconstrained", "on a bound")
        section.tables.append(Table(f"Indices by the {fit.method} method", headings, rows))
        if not fit.converged:
            detail = "The amplitudes are converged for these index maps, but the maps themselves may still move."
            results.findings.append(Finding("caution", "The index fit has not settled.", detail))
        results.sections.append(section)
        scalars = ("method", "converged", "iterations", "chi2", "dof", "acceptance", "fwhm")
        results.summary["indices"] = {key: getattr(fit, key) for key in scalars} | {"components": found}
        results.finish(fit.solution)


def _solve_options(job: Job, results: Results) -> dict[str, Any]:
    solve = job.settings.solve
    return {"tol": solve.tol, "maxiter": solve.maxiter, "method": solve.method} | results.destination.checkpoint()
