"""The folder of results: safe names, no overwriting unasked, and a set of files that appears whole or not at all."""

import os
import re
import shutil
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError
from .manifest import SUMMARY, Manifest, write_summary
from .staging import Staging

_LONGEST_STEM = 48  # characters of up to four bytes each, and file systems allow 255 bytes


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """For each name, a piece of a file name. They stay distinct where the file system ignores case."""
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        words = re.sub(r"[^\w.+-]+", "_", unicodedata.normalize("NFC", name))
        plain = words[:_LONGEST_STEM].strip("._-") or "unnamed"
        stem = plain
        copy = 1
        while stem.casefold() in taken:
            copy += 1
            stem = f"{plain}-{copy}"
        taken.add(stem.casefold())
        stems[name] = stem
    return stems


class OutputFolder:
    """Checks at once that `names` can be written, gathers them in a hidden folder, and publishes them together.

    Even with `overwrite`, only files that linsep wrote are replaced, and none of `inputs`. It must be closed.
    """

    def __init__(
        self, path: Path, names: Collection[str], *, inputs: Collection[Path] = (), overwrite: bool = False
    ) -> None:
        self.path = path
        self._names = {*names, SUMMARY}
        self._inputs = inputs
        self._overwrite = overwrite
        try:
            self._created = [folder for folder in (path, *path.parents) if not folder.exists()]
            path.mkdir(parents=True, exist_ok=True)
            self._staging = Staging(path)
        except OSError as error:
            raise InputError(f"results cannot be written in {path}: {error.strerror}. Use --output.") from None
        try:
            self._refuse_clashes()
        except BaseException:
            self.close()
            raise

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
        return self._staging.new / name

    def publish(self, summary: dict[str, Any]) -> list[str]:
        """Move the staged files into place, remove the results that they replace, and list them."""
        manifest = Manifest(self.path)
        earlier = [file for file in self.path.iterdir() if manifest.vouches_for(file)]
        kept = [file for file in earlier if self._is_input(file)]
        names = write_summary(self._staging.new, summary, kept)
        try:
            self._refuse_clashes()
        except InputError as clash:
            raise InputError(f"{clash} This run's results are in {self._staging.keep_apart()}.") from None
        self._staging.exchange(file for file in earlier if file not in kept)
        return names

    def close(self) -> None:
        """Remove whatever was staged and not published, and leave the folder to other runs."""
        self._staging.close()
        for folder in self._created:
            with suppress(OSError):  # it is not empty
                folder.rmdir()

    def _refuse_clashes(self) -> None:
        present = [self.path / name for name in sorted(self._names) if os.path.lexists(self.path / name)]
        for file in present:
            if self._is_input(file):
                raise InputError(f"{file} is an input of this run, and a result would replace it. Use --output.")
        if present and not self._overwrite:
            others = f" and {len(present) - 1} more" if len(present) > 1 else ""
            raise InputError(
                f"{self.path} already holds results ({present[0].name}{others}). "
                "Replace them with --overwrite, or choose another folder with --output."
            )
        manifest = Manifest(self.path)
        for file in present:
            if not manifest.vouches_for(file):
                cause = "was changed after linsep wrote it" if manifest.lists(file.name) else "is not linsep's"
                raise InputError(f"{file} {cause}, and a result has that name. Move it away, or use --output.")

    def _is_input(self, file: Path) -> bool:
        return file.exists() and any(file.samefile(other) for other in self._inputs if other.exists())
