"""Running a command as one of several MPI ranks."""

import platform
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import InputError
from ..operators.groups import MISSING_MPI, Groups
from ..operators.ranks import Ranks, abort_at_exit, launched_as

GRACE = 2.0  # seconds in which the first rank tidies up after an interrupt, before another ends the job


@contextmanager
def launch(report: Callable[[Exception], int], *, required: bool = False) -> Iterator[Any]:
    """Yield MPI's world communicator if a launcher started several tasks, and otherwise None.

    An error in the block, on any rank, goes to `report` on one rank, which shows it and returns the exit status.
    Then every rank exits with that status. With `required`, MPI is started even if no launcher is recognised.
    """
    number, count = launched_as()
    try:
        comm = _world(count) if required or count > 1 else None
    except InputError as error:
        # A launcher may end the job at the first failure, so the other tasks leave failing to the one that says why.
        raise SystemExit(report(error) if number == 0 else 0) from None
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
    reporter, status = at_fault[0] if at_fault else 0, 1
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
