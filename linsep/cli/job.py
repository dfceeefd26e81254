"""A run file turned into a Problem: the start that `check`, `solve`, `sample`, `evidence` and `indices` share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..io import assemble
from ..io.files import naming
from ..io.runfile import path_from, read_run_file
from ..model.band import Band
from ..operators.geometry import Geometry
from ..operators.groups import Groups
from ..operators.memory import GIB
from ..operators.threads import set_threads
from ..problem import Problem
from ..report import tables
from ..report.tables import Table
from ..solution import Solution
from ..system.grids import requested_grid
from ..system.shares import read_in_turn
from .session import Session
from .terminal import Task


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
        self.session = session
        self.request = request
        self.terminal = session.terminal
        self.run = read_run_file(request.run_file)
        solve = self.run.settings.solve.changed(request.solve)
        self.settings = self.run.settings.model_copy(update={"solve": solve})
        self._readers = assemble.band_readers(self.run)
        self.learnt = assemble.names_to_learn(self.run)
        self.learnt_noise = assemble.bands_to_learn(self.run)
        if solve.threads is not None:
            set_threads(solve.threads)

    @property
    def learns(self) -> list[str]:
        """What the run file leaves to the evidence, in words."""
        parts = {"the spectrum of": self.learnt, "the noise of": self.learnt_noise}
        return [f"{what} {tables.listed(names)}" for what, names in parts.items() if names]

    @property
    def memory_limit(self) -> float | None:
        """In bytes per process."""
        limit = self.settings.solve.memory_limit
        return limit and limit * GIB

    @property
    def solve_options(self) -> dict[str, Any]:
        solve = self.settings.solve
        return {"tol": solve.tol, "maxiter": solve.maxiter, "method": solve.method}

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
            solve = self.settings.solve
            return Problem(
                bands,
                assemble.build_components(self.run, bands),
                self.session.comm,
                unknowns=solve.unknowns,
                groups=solve.groups,
                preconditioner=solve.preconditioner,
                padding=solve.padding,
                memory_limit=self.memory_limit,
            )

    @cached_property
    def output_grid(self) -> Geometry:
        """That of the components' maps. Making it allocates no map."""
        options = self.settings.output
        own = self.problem.system.geometry
        with naming("[output]"):
            like = assemble.output_grid(self.run, self.problem.bands)
            return requested_grid(own, options.nside, like, options.coordinates)

    def component_map(self, solution: Solution, name: str) -> np.ndarray:
        """On the leader, the map as [output] asks for it."""
        options = self.settings.output
        share = solution.unknowns.map_share(solution.x, name, self.output_grid, options.fwhm, options.pixel_window)
        return solution.unknowns.join(share, self.output_grid, root=0)

    def model_tables(self, problem: Problem) -> list[Table]:
        """What was understood."""
        units = {name: assemble.band_unit(self.run, name) for name in self.settings.bands}
        differs = any(component.polarized_sed is not None for component in problem.components)
        return [
            tables.bands_table(problem, units, self.learnt_noise if problem is self.problem else ()),
            tables.components_table(problem, self.learnt),
            tables.choices_table(problem),
            tables.mixing_table(problem),
            *([tables.mixing_table(problem, polarized=True)] if differs else []),
        ]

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
