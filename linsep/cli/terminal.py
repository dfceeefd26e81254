"""Everything that a command shows: text, tables, warnings and progress, on a terminal or in a log file."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ..report.findings import Finding
from ..report.tables import Table
from ..solvers.cg import Progress

_STYLES = {"good": "bold green", "caution": "bold yellow", "bad": "bold red"}
_LOG_INTERVAL = 20.0  # seconds between lines of progress in a log file


def plain(text: str, style: str = "") -> Text:
    """Text that is shown as it is: neither rich's markup nor a terminal's escape codes take effect."""
    return Text("".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text), style)


class Terminal(logging.Handler):
    """A command's voice, which also relays the library's log. A `silent` one belongs to an MPI rank other than 0.

    Attributes:
        warnings: What the library has warned of, for the report.
    """

    def __init__(self, *, silent: bool = False, verbose: bool = False) -> None:
        super().__init__(logging.DEBUG if verbose else logging.INFO)
        self.console = Console(quiet=silent)
        if not self.console.is_terminal:
            self.console.width = 200  # a log has no edge to fold tables at
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            self.say(message, "dim")
        else:
            self.warn(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            self.say(f"Warning: {message}", "yellow")

    def say(self, text: str = "", style: str = "") -> None:
        self.console.print(plain(text, style), soft_wrap=True)

    def finding(self, finding: Finding) -> None:
        text = plain(finding.headline, _STYLES[finding.level])
        self.console.print(Text.assemble(text, " ", plain(finding.detail)), soft_wrap=not self.console.is_terminal)

    def table(self, table: Table) -> None:
        grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(table.headings):
            grid.add_column(plain(heading), justify="right" if index and not table.is_text else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(plain, row))
        self.say(f"\n{table.title}", "bold")
        self.console.print(grid)

    @contextmanager
    def task(self, title: str) -> Iterator["Task"]:
        """A progress bar while the block runs, or a line now and then where there is no terminal."""
        if not self.console.is_interactive or self.console.quiet:
            self.say(f"{title}...")
            with closing(Task(self, None)) as task:
                yield task
            return
        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[state]}", markup=False),
        )
        with progress.Progress(*columns, console=self.console, transient=True, refresh_per_second=4) as bar:
            bar.add_task(title, total=None, state="")
            with closing(Task(self, bar)) as task:
                yield task


class Task:
    """The callbacks that move one progress bar."""

    def __init__(self, terminal: Terminal, bar: progress.Progress | None) -> None:
        self._terminal = terminal
        self._bar = bar
        self._logged_at = time.monotonic()
        self._first_error = self._logged_error = math.inf
        self.is_over = False

    def close(self) -> None:
        """Draws keep the callback of their mean, which must fall silent."""
        self.is_over = True

    def update(self, state: str, fraction: float | None = None, *, log: bool = False) -> None:
        if self.is_over:
            return
        if self._bar is not None:
            total = None if fraction is None else 1.0
            self._bar.update(self._bar.task_ids[0], state=plain(state).plain, completed=fraction, total=total)
        elif log or time.monotonic() - self._logged_at > _LOG_INTERVAL:
            self._logged_at = time.monotonic()
            self._terminal.say(f"  {state}")

    def count(self, done: int, total: int) -> None:
        self.update(f"{done} of {total}", done / max(total, 1))

    def solver(self, state: Progress) -> None:
        """The bar is logarithmic in the error, and is full at the tolerance."""
        if not math.isfinite(state.error):
            return
        if not math.isfinite(self._first_error) or state.error > self._first_error:
            self._first_error = state.error
        fraction = 1.0
        if state.error > state.tol:
            fraction = math.log(self._first_error / state.error) / math.log(self._first_error / state.tol)
        milestone = state.error < self._logged_error / 30 or state.error <= state.tol
        if milestone:
            self._logged_error = state.error
        self.update(
            f"iteration {state.iteration}: error {state.error:.3g} σ, goal {state.tol:g}", fraction, log=milestone
        )
