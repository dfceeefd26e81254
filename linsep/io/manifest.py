"""Which files in a folder linsep can prove that it wrote: those that its summary lists, and that are unchanged."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

SUMMARY = "summary.json"


class Manifest:
    """What the summary in `folder` says of the files beside it. A summary that is not linsep's vouches for none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            summary = json.loads((folder / SUMMARY).read_bytes())
            self.is_linseps = summary["creator"] == "linsep"
            self._checksums = dict.fromkeys(summary["files"]) | summary.get("sha256", {})
        except (OSError, ValueError, LookupError, TypeError):
            self.is_linseps = False
        if not self.is_linseps:
            self._checksums = {}

    def lists(self, name: str) -> bool:
        return name in self._checksums

    def vouches_for(self, file: Path) -> bool:
        """Whether `file` is as linsep wrote it."""
        if file.name == SUMMARY:
            return self.is_linseps
        if not (self.lists(file.name) and file.is_file()):
            return False
        if self._checksums[file.name] is None:  # without a checksum, the proof is that the summary is written last
            return file.stat().st_mtime_ns <= (self.folder / SUMMARY).stat().st_mtime_ns
        return checksum(file) == self._checksums[file.name]


def write_summary(folder: Path, summary: dict[str, Any], kept: list[Path]) -> list[str]:
    """Add the summary to a folder of new results, and list them. It also vouches for the earlier files `kept`."""
    files = sorted(folder.iterdir())
    names = [file.name for file in files]
    checksums = {file.name: checksum(file) for file in [*kept, *files]}
    whole = {"creator": "linsep"} | summary | {"files": names, "sha256": checksums}
    text = json.dumps(_plain(whole), indent=2, ensure_ascii=False, allow_nan=False) + "\n"
    # The bytes of a path that is not UTF-8 become JSON's escapes, from which Python finds the same path again.
    (folder / SUMMARY).write_bytes(text.encode(errors="backslashreplace"))
    return names


def checksum(file: Path) -> str:
    status = file.stat()
    return _checksum(file, status.st_ino, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=1 << 16)
def _checksum(file: Path, *version: int) -> str:
    """Earlier results are checked before the solve and after it, and are read only once."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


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
