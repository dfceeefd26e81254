"""The folder of results: safe names, no overwriting unasked, and a set of files that appears whole or not at all."""

import json
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .atomic import flush_to_disk

SUMMARY = "summary.json"
_LONGEST_STEM = 48  # characters of up to four bytes each, and file systems allow 255 bytes


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """For each name, a piece of a file name. They stay distinct where the file system ignores case."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        words = re.sub(r"[^\w.+-]+", "_", unicodedata.normalize("NFC", name))
        plain = words[:_LONGEST_STEM].strip("._-") or "unnamed"
        stem, copy = plain, 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{plain}-{copy}"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


class OutputFolder:
    """Checks at once that `names` can be written, gathers them in a hidden folder, and publishes them together.

    The summary arrives last, so a folder that has one is complete.
    """

    def __init__(
        self, path: Path, names: Collection[str], *, inputs: Collection[Path] = (), overwrite: bool = False
    ) -> None:
        self.path = path
        self._names = {*names, SUMMARY}
        self._inputs = inputs
        self._overwrite = overwrite
        self._staging: Path | None = None
        self._refuse_clashes()
        self._created = [folder for folder in (path, *path.parents) if not folder.exists()]
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise InputError(f"results cannot be written in {path}: {error.strerror}. Use --output.") from None

    def reserve(self, size: int) -> None:
        """Check again, now that all the inputs are known, and see that `size` bytes fit on the disk."""
        self._refuse_clashes()
        free = shutil.disk_usage(self.path).free
        if free < size:
            raise InputError(
                f"the results need about {size / 2**20:,.0f} MiB, but the disk of {self.path} has "
                f"{free / 2**20:,.0f} MiB free. Make room, or use --output."
            )

    def stage(self, name: str) -> Path:
        """Where to write the file that will be published as `name`."""
        if name not in self._names:
            raise KeyError(f"{name!r} was not among the planned results")
        if self._staging is None:
            self._staging = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.path))
        return self._staging / name

    def publish(self, summary: dict[str, Any]) -> list[str]:
        """Move the staged files into place, remove what is left of the results they replace, and list them."""
        staging = self.stage(SUMMARY).parent
        names = sorted(file.name for file in staging.iterdir())
        text = json.dumps(
            _plain({"creator": "linsep"} | summary | {"files": names}), indent=2, ensure_ascii=False, allow_nan=False
        )
        (staging / SUMMARY).write_text(text + "\n", encoding="utf-8")
        for file in staging.iterdir():
            flush_to_disk(file)
        self._staging = None  # whatever happens from here on, the finished work is kept
        try:
            self._refuse_clashes()
        except InputError:
            raise InputError(f"other results appeared in {self.path} meanwhile. This run's are in {staging}.") from None
        outdated = self._earlier_results()
        for file in [self.path / SUMMARY, *outdated]:
            file.unlink(missing_ok=True)
        for name in [*names, SUMMARY]:
            (staging / name).replace(self.path / name)
        staging.rmdir()
        return names

    def discard(self) -> None:
        """Remove whatever was staged and not published."""
        if self._staging is not None:
            shutil.rmtree(self._staging, ignore_errors=True)
            self._staging = None
        for folder in self._created:
            with suppress(OSError):  # it is not empty
                folder.rmdir()

    def _refuse_clashes(self) -> None:
        present = [self.path / name for name in sorted(self._names) if (self.path / name).exists()]
        for file in present:
            if self._is_input(file):
                raise InputError(f"{file} is an input of this run, and a result would replace it. Use --output.")
            if file.is_dir():
                raise InputError(f"{file} is a folder, and a result has that name. Use --output.")
        if present and not self._overwrite:
            others = f" and {len(present) - 1} more" if len(present) > 1 else ""
            raise InputError(
                f"{self.path} already holds results ({present[0].name}{others}). "
                "Replace them with --overwrite, or choose another folder with --output."
            )

    def _earlier_results(self) -> list[Path]:
        """The files that the folder's present summary lists, if it is linsep's, except any that this run has read."""
        try:
            earlier = json.loads((self.path / SUMMARY).read_text(encoding="utf-8"))
            listed = earlier["files"] if earlier["creator"] == "linsep" else []
        except (OSError, ValueError, LookupError, TypeError):
            return []
        found = [file for file in self.path.iterdir() if file.name in listed and file.is_file()]
        return [file for file in found if not self._is_input(file)]

    def _is_input(self, file: Path) -> bool:
        return any(file.samefile(other) for other in self._inputs if other.exists())


def _plain(value: Any) -> Any:
    """The value in JSON's own types. JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
