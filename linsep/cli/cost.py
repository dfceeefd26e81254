"""What a whole command will cost: its refusal if it cannot fit, and the estimate that it starts with."""

from collections.abc import Sequence

from ..io.files import naming
from ..operators.kernels import has_compiled
from ..operators.memory import GIB, require_memory
from ..operators.threads import thread_count
from ..report.tables import duration
from ..resources import LEARNING, SOLVE, VERDICT, Work, estimate, require_room
from .job import Job

# Measured on the demo, from nside 64 to 256.
BYTES_PER_OUTPUT_VALUE = 28  # the map, its Legendre coefficients, and its copies on the way to the file
SECONDS_PER_PLOT = 0.08  # of which each band has one and each component about three
SECONDS_PER_BYTE_WRITTEN = 1.5e-8
SECONDS_TO_LOAD_KERNELS = 1.0
SECONDS_TO_COMPILE_KERNELS = 20.0  # in the first run after installing


def solving(job: Job) -> list[Work]:
    """The work of finding the posterior mean."""
    return [LEARNING, SOLVE] if job.learns else [SOLVE]


def refuse_early(job: Job, work: Sequence[Work]) -> None:
    """Refuse now what would fail after the solve: a step that cannot fit, or a grid or beam that maps cannot have."""
    problem = job.problem
    options = job.settings.output
    for step in work:
        require_room(problem.posterior, step, job.memory_limit)
    system = problem.system
    grid = job.output_grid
    with naming("[output]"):
        if grid is not system.geometry:
            rows = 1 if all(component.stokes == "I" for component in problem.components) else 3
            needed = BYTES_PER_OUTPUT_VALUE * rows * grid.pixels.whole_size
            require_memory(needed, f"a {grid}", "choose a coarser grid", job.session.ranks, job.memory_limit)
        if options.fwhm or options.pixel_window:
            zeros = system.space.zeros()
            system.unknowns.map_share(zeros, system.fields[0].component, None, options.fwhm, options.pixel_window)


def announce(job: Job, work: Sequence[Work], size: int = 0) -> None:
    """Say how much memory and time the run needs from here to its report, if its files take `size` bytes."""
    problem = job.problem
    steps = [estimate(problem.posterior, step) for step in (*work, VERDICT)]
    seconds = sum(step.seconds for step in steps) + SECONDS_PER_BYTE_WRITTEN * size
    seconds += SECONDS_TO_COMPILE_KERNELS if has_compiled() else SECONDS_TO_LOAD_KERNELS
    seconds += SECONDS_PER_PLOT * (len(problem.bands) + 3 * len(problem.components))
    memory = max(step.memory_bytes for step in steps)
    threads = thread_count()
    ranks = job.session.ranks.size
    workers = f"{threads} thread{'s' * (threads > 1)}" + f" on each of {ranks} ranks" * (ranks > 1)
    unknowns = "pixels" if problem.unknowns == "pixels" else "harmonic coefficients"
    job.terminal.say(
        f"{problem.system.space.whole_size:,} unknowns, which are {unknowns}. The whole run needs about "
        f"{_size(memory)} of memory, where {_size(steps[0].available_bytes)} is free, and roughly "
        f"{duration(seconds)} with {workers}."
    )


def _size(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{max(size / 2**20, 1):.0f} MiB"
