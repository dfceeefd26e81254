"""What surrounds every command: its terminal, its signals, and errors as messages with exit codes."""

import logging
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from rich.console import Console

from ..errors import ConvergenceError, InputError
from ..operators.ranks import Ranks
from .launch import launch
from .terminal import Terminal, plain

FAILED, BAD_INPUT, NOT_CONVERGED, INTERRUPTED = 1, 2, 3, 130


@dataclass(frozen=True)
class Session:
    """One process of a command. Under MPI every rank computes, and only the `leader` shows and writes."""

    terminal: Terminal
    comm: Any = None

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.comm)

    @property
    def leader(self) -> bool:
        return self.ranks.rank == 0

    def share_warnings(self) -> None:
        """Let the leader show, once, what only other ranks have warned of. It is collective."""
        for warnings in self.ranks.collect(self.terminal.warnings):
            for message in warnings:
                self.terminal.warn(message)


@contextmanager
def session(verbose: bool = False, mpi: bool | None = None) -> Iterator[Session]:
    """`mpi` insists on MPI or forbids it. By default the launcher decides."""
    with launch(_report, mpi=mpi) as comm, ExitStack() as undo:
        current = Session(Terminal(silent=comm is not None and comm.rank != 0, verbose=verbose), comm)
        log = logging.getLogger("linsep")
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, current.terminal)
        log.setLevel(current.terminal.level)
        log.addHandler(current.terminal)
        if threading.current_thread() is threading.main_thread():
            # Batch systems end a job with SIGTERM, which then tidies up as Ctrl-C does.
            undo.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        try:
            yield current
        except KeyboardInterrupt as stop:
            if current.leader:
                _show("Interrupted", "the results on disk are whole, and unfinished ones were not written.", stop)
            raise SystemExit(INTERRUPTED) from None


def _report(error: Exception) -> int:
    """Show an error and return the exit status. Only a fault in linsep itself gets a traceback."""
    if isinstance(error, InputError):
        _show("Error", str(error), error)
        return BAD_INPUT
    if isinstance(error, ConvergenceError):
        _show("Not converged", f"{error}. No results were written.", error)
        return NOT_CONVERGED
    if isinstance(error, MemoryError):
        _show("Error", "the memory ran out. Lower lmax or nside, or spread the run over machines with MPI.", error)
    elif isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        _show("Error", f"{error.strerror or error}{place}.", error)
    else:
        traceback.print_exception(error)
    return FAILED


def _show(label: str, message: str, error: BaseException) -> None:
    text = plain("\n".join([f"{label}: {message}", *getattr(error, "__notes__", [])]))
    text.stylize("bold red", 0, len(label) + 1)
    Console(stderr=True).print(text, soft_wrap=True)
