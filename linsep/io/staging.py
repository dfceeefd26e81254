"""The hidden folder in which a run gathers its files, and their exchange for the earlier ones: all or none."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError
from .atomic import claim, flush_to_disk
from .manifest import SUMMARY, Manifest

_LOCK = ".linsep-lock"
_PREFIX = ".unfinished-"


class Staging:
    """Making one reserves `folder` for this run until `close`, and clears up after any run that was killed there.

    Attributes:
        new: Where this run's files wait.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = (folder / _LOCK).open("ab")
        try:
            if claim(self._lock):
                for abandoned in folder.glob(f"{_PREFIX}*/"):
                    if not (abandoned / SUMMARY).exists():  # whole results are never litter
                        _abandon(abandoned)
        except BlockingIOError:
            self._lock.close()
            raise InputError(
                f"another run of linsep is writing in {folder}. Wait for it, or choose another folder with --output."
            ) from None
        self._path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
        self.new = self._path / "new"
        self.new.mkdir()

    def exchange(self, outdated: Iterable[Path]) -> None:
        """Set the `outdated` files aside and move the new ones in. Until the last has moved, `close` undoes it."""
        arriving = _summary_last(self.new.iterdir())
        for file in arriving:
            flush_to_disk(file)
        earlier = self._path / "earlier"
        earlier.mkdir()
        for file in reversed(_summary_last(outdated)):
            file.replace(earlier / file.name)
        for file in arriving:
            file.replace(self._folder / file.name)

    def keep_apart(self) -> Path:
        """Save the new files in a subfolder of their own, and return it."""
        return self.new.replace(tempfile.mkdtemp(prefix="unpublished-", dir=self._folder))

    def close(self) -> None:
        if not self._lock.closed:
            with self._lock:
                _abandon(self._path)
                (self._folder / _LOCK).unlink(missing_ok=True)


def _abandon(staging: Path) -> None:
    """Remove a staging folder, after undoing an exchange that was cut short. It can be cut short and repeated too."""
    folder = staging.parent
    new = staging / "new"
    earlier = staging / "earlier"
    if earlier.is_dir() and (new / SUMMARY).exists():
        manifest = Manifest(new)
        for file in list(folder.iterdir()):
            if not (new / file.name).exists() and manifest.vouches_for(file):
                file.replace(new / file.name)
        for file in _summary_last(earlier.iterdir()):
            if not (folder / file.name).exists():
                file.replace(folder / file.name)
        earlier.replace(staging / "undone")
    shutil.rmtree(staging, ignore_errors=True)


def _summary_last(files: Iterable[Path]) -> list[Path]:
    """A folder that has a summary is complete."""
    return sorted(files, key=lambda file: file.name == SUMMARY)
