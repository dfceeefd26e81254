"""`linsep batch`: the data, and then many simulations of them, through one set-up."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..io import assemble
from ..io.sections import nearest
from ..report.page import Section
from ..report.tables import Table
from ..resources import solving_many
from ..solution import Solution
from . import cost
from .job import Job
from .record import component_of
from .results import Results
from .solve import solve_mean

_OF_ONE_SOLVE = ("x", "iterations", "error", "history")  # all that differs between the simulations' solutions


def batch(job: Job, names: list[str] | None) -> None:
    """`names` are the components that are written for each simulation; by default all."""
    names = list(dict.fromkeys(names or job.settings.components))
    for name in set(names) - set(job.settings.components):
        raise InputError(f"--component: there is no component {name!r}. {nearest(name, job.settings.components)}")
    if job.settings.solve.method != "cg":
        raise InputError('simulations are solved in step by method = "cg"; leave out `method`.')
    labels, readers = zip(*assemble.simulation_readers(job.run), strict=True)
    kinds = [f"sim-{number:04}" for number in range(len(labels))]
    results = Results(job, "batch", [*kinds, *(f"{kind}-alm" for kind in kinds)], components=names)
    section = Section(
        "Simulations", f"{len(labels)} data sets, separated with the same noise, masks and priors as the data."
    )
    with results.pending(*cost.solving(job), solving_many(len(labels))):
        mean = solve_mean(job, results)
        results.assess(mean)
        rows = []
        with job.task("Solving the simulations") as task:
            for number, solution in enumerate(_solutions(job, mean, readers)):
                task.count(number + 1, len(labels))
                # The verdict is on the data, and says nothing of a simulation.
                cards = {
                    "SIM": (number, ""),
                    "SIMFILE": (labels[number], ""),
                    "FIT": (None, ""),
                    "FITCAUSE": (None, ""),
                }
                for name in names:
                    values = job.component_map(solution, name)
                    show = None if number else (section, f"{name} from {labels[0]}")
                    results.component_map(solution, name, kinds[number], values, cards=cards, show=show)
                    if not solution.system.geometry.is_flat:
                        unit = component_of(solution, name).unit
                        results.files.write_alm(solution, name, f"{kinds[number]}-alm", solution.alm[name], unit, cards)
                rows.append({"label": labels[number], "iterations": solution.iterations, "error": solution.error})
        most = max(row["iterations"] for row in rows)
        worst = max(row["error"] for row in rows)
        headings = ("data sets", "most iterations", "largest error, σ")
        section.tables.append(Table("Simulations", headings, [(str(len(rows)), str(most), f"{worst:.2g}")]))
        results.sections.append(section)
        results.summary["batch"] = rows
        results.finish(mean)


def _solutions(job: Job, mean: Solution, readers: Sequence[Callable[[], Any]]) -> Iterator[Solution]:
    """In order and on every rank. Each group of ranks reads and solves its own batches."""
    solve = job.settings.solve

    def solve_batch(own: Sequence[Callable[[], Any]]) -> list[dict[str, Any]]:
        solutions = mean.problem.solve_many((read() for read in own), solve.tol, solve.maxiter)
        return [{key: getattr(solution, key) for key in _OF_ONE_SOLVE} for solution in solutions]

    groups = mean.posterior.groups
    batches = mean.posterior.batches(readers, -(-len(readers) // groups.across.size))
    for found in groups.stream(solve_batch, batches):
        for fields in found:
            yield replace(mean, **fields)
