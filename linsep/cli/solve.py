"""`linsep check` and `linsep solve`."""

from pathlib import Path

from ..solution import Solution
from . import cost
from .job import Job
from .learning import after_learning
from .results import Results


def check(job: Job) -> None:
    work = cost.solving(job)
    for table in job.model_tables(job.problem):
        job.terminal.table(table)
    job.terminal.say()
    if job.learns:
        job.terminal.say(f"First to be learnt by evidence: {'; '.join(job.learns)}.")
    cost.refuse_early(job, work=())  # the run itself may be meant for a larger machine
    cost.announce(job, work, Results(job, "solve").files.size())
    job.terminal.say(f"Nothing was solved. `linsep solve` will write its results in {job.run.output}.")


def solve(job: Job) -> Path:
    """Returns the folder of the results."""
    results = Results(job, "solve")
    with results.pending(*cost.solving(job)):
        solution = solve_mean(job, results)
        results.assess(solution)
        results.finish(solution)
    return results.path


def solve_mean(job: Job, results: Results) -> Solution:
    """The posterior mean, once whatever the run file leaves out is learnt."""
    problem, start = after_learning(job, results)
    with job.task("Solving") as task:
        return problem.solve(start=start, progress=task.solver, **job.solve_options, **results.destination.checkpoint())
