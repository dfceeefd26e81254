"""The folder that a command works in: its staged results, its checkpoints, and what a failure leaves there."""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import ConvergenceError, InputError
from ..io.atomic import atomic_write
from ..io.output import OutputFolder
from ..report.page import is_report
from ..resume import remove_saved_draws
from .job import Job

FAILURE_REPORT = "not-converged.html"
# Seconds of work that are not worth resuming after Ctrl-C: the checkpoint would only stand in the way of an edit.
_SHORT_RUN = 30.0


class Destination:
    """Every rank has one, and only the leader's touches the disk.

    Attributes:
        folder: While it is open, on the leader, where files are staged.
    """

    def __init__(self, job: Job, command: str) -> None:
        self._job = job
        self.path = job.request.output or job.run.output / ("" if command == "solve" else command)
        # Only `sample` can take over from `solve`. Another command in the same folder keeps clear of their files.
        self._own = None if command in ("solve", "sample") else command
        self.folder: OutputFolder | None = None
        self._checkpoints: dict[Path, bool] = {}  # those that this run uses, and whether each was there before

    @contextmanager
    def open(self, names: Collection[str]) -> Iterator[None]:
        """Surround the work that makes the files `names`. If it fails, the earlier results stay as they are."""
        job = self._job
        began = time.monotonic()
        if job.session.leader:
            self.folder = OutputFolder(self.path, names, inputs=job.run.inputs, overwrite=job.request.overwrite)
        try:
            yield
        except BaseException as error:
            is_short = time.monotonic() - began < min(_SHORT_RUN, job.settings.solve.checkpoint_interval)
            if is_short and not isinstance(error, ConvergenceError):
                self._remove(file for file, was_there in self._checkpoints.items() if not was_there)
            self._advise(error)
            raise
        else:
            self._remove([*self._checkpoints, *filter(is_report, [self.path / FAILURE_REPORT])])
        finally:
            if self.folder is not None:
                self.folder.close()

    def checkpoint(self, step: str | None = None) -> dict[str, Any]:
        """The keywords that make the solve for the mean, or another `step`, save its state. It is collective."""
        solve = self._job.settings.solve
        if not solve.checkpoint:
            return {}
        file = self.path / ("-".join(filter(None, ["checkpoint", self._own, step])) + ".npz")
        if self._job.request.restart:
            self._remove([file])
        self._job.session.ranks.meet()  # no rank looks for the file before that one is gone
        self._checkpoints[file] = file.exists()
        return {"checkpoint": file, "checkpoint_interval": solve.checkpoint_interval}

    def leave_failure_report(self, page: bytes, error: BaseException) -> None:
        file = self.path / FAILURE_REPORT
        if self.folder is not None and (is_report(file) or not file.exists()):
            with atomic_write(file) as stream:
                stream.write(page)
            error.add_note(f"{file} shows how the error fell.")

    def _remove(self, files: Iterable[Path]) -> None:
        if self.folder is not None:
            for file in files:
                file.unlink(missing_ok=True)
                remove_saved_draws(file)

    def _advise(self, error: BaseException) -> None:
        saved = [file for file in self._checkpoints if file.exists()]
        if isinstance(error, OSError):
            error.add_note(f"No results were written, and any earlier ones in {self.path} are whole.")
        if saved and isinstance(error, KeyboardInterrupt | OSError | ConvergenceError):
            error.add_note(f"The same command resumes from {saved[-1]}.")
        if isinstance(error, InputError) and any(str(file) in str(error) for file in saved):
            error.add_note("--restart discards it.")
