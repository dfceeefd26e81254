"""A run file turned into a Problem: the start that `check`, `solve`, `sample`, `evidence` and `indices` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io import assemble
from ..io.files import naming
from ..io.runfile import path_from, read_run_file
from ..model.band import Band
from ..operators.groups import Groups
from ..operators.memory import GIB, require_memory
from ..operators.threads import set_threads, thread_count
from ..problem import Problem
from ..report import tables
from ..report.tables import Table
from ..system.shares import read_in_turn
from .session import Session
from .terminal import Task

_BYTES_PER_OUTPUT_PIXEL = 28


@dataclass(frozen=True)
class Request:
    """What the command line asks for. `solve` holds options that replace those under [solve], or None."""

    run_file: Path
    output: Path | None = None
    overwrite: bool = False
    restart: bool = False
    solve: dict[str, Any] = field(default_factory=dict)


class Job:
    """Making one reads the run file and finds the bands' files. They are read when `problem` is first used."""

    def __init__(self, session: Session, request: Request) -> None:
        self.session, self.request, self.terminal = session, request, session.terminal
        self.run = read_run_file(request.run_file)
        solve = self.run.settings.solve.changed(request.solve)
        self.settings = self.run.settings.model_copy(update={"solve": solve})
        self._readers = assemble.band_readers(self.run)
        self.learnt = assemble.names_to_learn(self.run)
        if solve.threads is not None:
            set_threads(solve.threads)

    @contextmanager
    def task(self, title: str) -> Iterator[Task]:
        """A step that all ranks take, with its progress bar. The leader then shows what the others warned of."""
        with self.terminal.task(title) as task:
            yield task
        self.session.share_warnings()

    @cached_property
    def problem(self) -> Problem:
        with self.task("Reading the bands") as task:

            def read(index: int, name: str) -> Band:
                task.update(name, index / len(self._readers))
                return self._readers[name]()

            group = Groups(self.session.comm, self.settings.solve.groups).comm
            bands = read_in_turn([partial(read, *entry) for entry in enumerate(self._readers)], group)
            task.update("checking", 1.0)
            assemble.warn_of_slips(self.run)
            components, solve = assemble.build_components(self.run, bands), self.settings.solve
            return Problem(
                bands,
                components,
                self.session.comm,
                groups=solve.groups,
                preconditioner=solve.preconditioner,
                padding=solve.padding,
                memory_limit=solve.memory_limit and solve.memory_limit * GIB,
            )

    def model_tables(self, problem: Problem) -> list[Table]:
        """What was understood."""
        units = {name: assemble.band_unit(self.run, name) for name in self.settings.bands}
        differs = any(component.polarized_sed is not None for component in problem.components)
        return [
            tables.bands_table(problem, units),
            tables.components_table(problem, self.learnt),
            tables.mixing_table(problem),
            *([tables.mixing_table(problem, polarized=True)] if differs else []),
        ]

    def try_output_options(self) -> None:
        """A grid or beam that the maps cannot have is refused now, and not after the solve."""
        system, options = self.problem.system, self.settings.output
        if any(options.resolution.values()):
            with naming("[output]"):
                if options.nside:
                    rows = max(len(component.stokes or "I") for component in self.problem.components)
                    needed = _BYTES_PER_OUTPUT_PIXEL * (3 if rows > 1 else 1) * 12 * options.nside**2
                    limit = self.settings.solve.memory_limit
                    require_memory(
                        needed,
                        f"a map of nside {options.nside}",
                        "lower `nside`",
                        self.session.ranks,
                        limit and limit * GIB,
                    )
                system.unknowns.map_share(system.space.zeros(), system.fields[0].component, **options.resolution)

    def require_nameable_inputs(self, folder: Path) -> None:
        """A run file in `folder` must be able to name the inputs, and TOML can hold only UTF-8."""
        for file in self.run.located.values():
            try:
                path_from(folder, file).encode()
            except UnicodeEncodeError:
                raise InputError(
                    f"the way from {folder} to {file} is not UTF-8 text, so fitted.toml could not name that file. "
                    "Rename its folder, or put the results inside it with --output."
                ) from None

    def announce_cost(self) -> None:
        problem, comm = self.problem, self.session.comm
        cost, threads = problem.estimate_resources(), thread_count()
        workers = f"{threads} thread{'s' * (threads > 1)}" + ("" if comm is None else f" on each of {comm.size} ranks")
        self.terminal.say(
            f"{problem.system.space.whole_size:,} unknowns. A solve needs about {_size(cost.memory_bytes)} of the "
            f"{_size(cost.available_bytes)} of free memory, and roughly {duration(cost.seconds)} with {workers}."
        )


def _size(size: int) -> str:
    return f"{size / GIB:.1f} GiB" if size >= GIB else f"{max(size / 2**20, 1):.0f} MiB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 0.1):.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
