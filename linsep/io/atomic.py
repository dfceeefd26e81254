"""Files that are whole or absent."""

import fcntl
import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace `path` once they are all on disk. After an error `path` is as it was."""
    target = Path(path)
    _remove_abandoned(target)
    unfinished = target.with_name(f".{target.name}.{os.getpid()}.unfinished")
    try:
        with unfinished.open("wb") as stream:
            claim(stream)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
            unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Wait for a file's bytes to be stored. Network file systems report a full disk only here."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


def claim(stream: BinaryIO) -> bool:
    """Lock a file until it is closed or its process dies. It is false on a file system that has no locks.

    Raises:
        BlockingIOError: If another process holds the lock.
    """
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _remove_abandoned(target: Path) -> None:
    """Remove what processes that were killed had written for `target`."""
    for file in target.parent.glob(f".{glob.escape(target.name)}.*.unfinished"):
        with suppress(OSError), file.open("r+b") as stream:
            if claim(stream):
                file.unlink()
