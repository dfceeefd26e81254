"""Running a command as one of several MPI ranks."""

import os
import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..operators.groups import MISSING_MPI, Groups
from ..operators.ranks import Ranks, abort_at_exit

GRACE = 2.0  # seconds in which the first task says why a job ends, or tidies up, before another task ends the job
# How Open MPI, MPICH's family and Slurm's srun give a task its number and the number of tasks.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


@contextmanager
def launch(report: Callable[[Exception], int], *, mpi: bool | None = None) -> Iterator[Any]:
    """Yield MPI's world communicator if several tasks were started on this one command, and otherwise None.

    An error in the block, on any rank, goes to `report` on one rank, which shows it and returns the exit status.
    Then every rank exits with that status. `mpi` insists on MPI or forbids it, whatever the launcher.
    """
    number, count = _launched_as()
    try:
        comm = _shared_job(count) if mpi is None else _world(count) if mpi else None
    except InputError as error:
        if number == 0:
            raise SystemExit(report(error)) from None
        time.sleep(GRACE)
        idle = InputError(f"task {number} of {count} cannot start MPI, and has done nothing. Task 0 says why.")
        raise SystemExit(report(idle)) from None
    ranks = Ranks.of(comm)
    try:
        with ranks.together():
            Groups(comm).require_same(sys.argv[1:], "command line")
            yield comm
    except Exception as error:
        raise SystemExit(_report_once(error, ranks, report)) from None
    except BaseException as stop:
        if ranks.size > 1 and (status := getattr(stop, "code", 130)):
            time.sleep(GRACE * (ranks.rank > 0))
            abort_at_exit(status)
        raise


def _launched_as() -> tuple[int, int]:
    """This process's number and the number of processes, as the launcher states them. It needs no MPI."""
    for names in LAUNCHERS:
        number, count = (os.environ.get(name, "") for name in names)
        if number.isdecimal() and count.isdecimal():
            return int(number), int(count)
    return 0, 1


def _shared_job(tasks: int) -> Any:
    """The communicator of tasks that share one command, or None if this task has its command to itself.

    srun also starts interactive shells and farms of unrelated tasks, with the same variables and often with no MPI.
    """
    if tasks == 1 or ("SLURM_PTY_PORT" in os.environ and os.isatty(0)):
        return None
    try:
        comm = _world(tasks)
    except InputError as error:
        if os.environ.get("SLURM_STEP_NUM_TASKS") != str(tasks):
            raise
        print(f"This task works alone. If the tasks were meant to share one run: {error}", file=sys.stderr)
        return None
    commands = Ranks.of(comm).collect((Path.cwd(), *sys.argv[1:]))
    return comm if len(set(commands)) == 1 else None


def _world(tasks: int) -> Any:
    started = f"linsep was started as {tasks} tasks, which need MPI to share the work" if tasks > 1 else "MPI is needed"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        missing = "mpi4py is not installed" if isinstance(error, ModuleNotFoundError) else "no MPI library was found"
        raise InputError(f"{started}, but {missing}. Run {MISSING_MPI}.") from None
    if tasks > 1 and MPI.COMM_WORLD.size == 1:
        library = " ".join(MPI.Get_library_version().splitlines()[0].split()).strip("\0")
        raise InputError(
            f"{started}, but each finds itself alone: mpi4py's MPI library ({library}) does not belong to this "
            "launcher. Use that library's own mpiexec, try srun --mpi=pmix or --mpi=pmi2, or build mpi4py for the "
            "cluster's MPI with pip install --force-reinstall --no-binary mpi4py mpi4py."
        )
    return MPI.COMM_WORLD if MPI.COMM_WORLD.size > 1 else None


def _report_once(error: Exception, ranks: Ranks, report: Callable[[Exception], int]) -> int:
    if ranks.size == 1:
        return report(error)
    if not ranks.all_know(error):  # the others did not answer, and this rank's exit will end them
        status = report(error)
        abort_at_exit(status)
        return status
    at_fault = [rank for rank, own in enumerate(ranks.collect(_arose_here(error))) if own]
    reporter = at_fault[0] if at_fault else 0
    status = 1
    if ranks.rank == reporter:
        if len(at_fault) < ranks.size:
            print(f"Rank {reporter} of {ranks.size}, on {platform.node()}, failed:", file=sys.stderr)
        try:
            status = report(error)
        except Exception:
            traceback.print_exc()
        sys.stdout.flush()
    return ranks.broadcast(status, reporter)


def _arose_here(error: BaseException | None) -> bool:
    return error is None or (not getattr(error, "from_other_rank", False) and _arose_here(error.__context__))
