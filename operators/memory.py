"""How much memory this process may still take, and the refusal of work that needs more."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..errors import InputError
from .ranks import ALONE, Ranks, ranks_on_node

GIB = 2**30
MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Controller:
    """Where one version of Linux's control groups keeps a group's limit, its use, and the file cache within that."""

    folder: str
    limit: str
    used: str
    cache: tuple[str, ...]


_VERSION_2 = _Controller("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_VERSION_1 = _Controller(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)


def available_memory() -> int:
    """This rank's share, in bytes, of what is free on its node and within the limit of a container or batch job."""
    free = min([psutil.virtual_memory().available, *_room_in_control_groups()])
    return max(free, 0) // ranks_on_node()


def require_memory(needed: float, what: str, remedy: str, ranks: Ranks = ALONE, limit: float | None = None) -> None:
    """Refuse before allocating `needed` bytes on each of `ranks`, if they are not free.

    Args:
        what: The subject of the message, such as "the solve".
        remedy: What the user can do, such as "lower `padding`".
        limit: Bytes per rank, in place of what is free.
    """
    available = available_memory() if limit is None else limit
    if ranks.max(needed > available):
        raise InputError(
            f"{what} needs about {needed / GIB:.3g} GiB more memory per process, but {available / GIB:.3g} GiB is "
            f"available; {remedy}"
        )


def _room_in_control_groups() -> Iterator[int]:
    """What is left under the limit of this process's group, and of each group above it.

    A group's use includes that of the job's other ranks. Its file cache is given up on demand, so it counts as free.
    """
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, names, place = line.split(":", 2)
        if names and "memory" not in names.split(","):
            continue
        controller = _VERSION_1 if names else _VERSION_2
        own = Path(place.lstrip("/"))
        for group in (own, *own.parents):
            folder = CGROUPS / controller.folder / group
            limit = _read(folder / controller.limit)
            if limit.isdigit():
                statistics = dict(map(str.split, _read(folder / "memory.stat").splitlines()))
                cache = sum(int(statistics.get(name, 0)) for name in controller.cache)
                yield int(limit) - int(_read(folder / controller.used) or 0) + cache


def _read(file: Path) -> str:
    """Inside a container, the groups above its own are not mounted."""
    return file.read_text().strip() if file.exists() else ""
