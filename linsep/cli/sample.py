"""`linsep sample`: posterior draws and error maps."""

from ..draws import Draws
from ..report.page import Section
from ..resources import drawing
from ..solution import Solution
from . import cost
from .job import Job
from .learning import after_learning
from .results import Results


def sample(job: Job, count: int | None) -> None:
    options = job.settings.sample.changed({"count": count})
    kinds = [f"draw-{index:04}" for index in range(options.count * options.keep_draws)]
    results = Results(job, "sample", ["error", *kinds])
    with results.pending(*cost.solving(job), drawing(options.count)):
        problem, start = after_learning(job, results)
        with job.task("Solving for the mean") as task:
            solve_options = job.solve_options | results.destination.checkpoint()
            seed = job.settings.solve.seed
            draws = problem.sample(options.count, seed, start=start, progress=task.solver, **solve_options)
        results.assess(draws.mean)
        _write_draws(job, results, draws, kinds)
        results.summary["sample"] = {"count": options.count, "seed": draws.seed}
        results.finish(draws.mean)


def _write_draws(job: Job, results: Results, draws: Draws, kinds: list[str]) -> None:
    """Write the error maps, and on the way each draw as its one of `kinds`, if there are any."""
    output = job.settings.output
    errors = Section(
        "Errors",
        f"The posterior standard deviation in each pixel, from {len(draws)} draws, so each value is good to about "
        f"{(2 * len(draws)) ** -0.5:.0%}. It covers noise and the mask, and takes the model as true.",
    )
    examples = Section("A draw", "One sky that agrees with the data and the priors, with full power under the mask.")
    with job.task("Drawing") as task:

        def keep(index: int, draw: Solution) -> None:
            task.count(index + 1, len(draws))
            if results.error is not None:
                results.error.add(draw.x - draws.mean.x)
            for name in draw.alm if kinds else ():
                values = job.component_map(draw, name)
                show = None if index else (examples, name)
                results.component_map(draw, name, kinds[index], values, cards={"DRAW": (index, "")}, show=show)

        maps = draws.error_maps(None, job.output_grid, output.fwhm, keep, pixel_window=output.pixel_window, root=0)
    cards = {"NDRAWS": (len(draws), "draws behind this standard deviation")}
    for name in list(maps):
        results.component_map(draws.mean, name, "error", maps.pop(name), cards=cards, show=(errors, name))
    results.sections += [errors, examples]
