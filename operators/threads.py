"""How many threads linsep uses, and the ways to keep them busy."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from numbers import Integral
from typing import Any, TypeVar

import ducc0
from threadpoolctl import ThreadpoolController

from ..errors import InputError

log = logging.getLogger("linsep")

Result = TypeVar("Result")

VARIABLES = ("LINSEP_NUM_THREADS", "DUCC0_NUM_THREADS", "OMP_NUM_THREADS")
SMALLEST_SPLIT = 200_000  # below this many entries, waking a thread costs more than it saves
SMALLEST_SHARED = 100_000  # the same for the transforms' kernels, whose entries take about a nanosecond

_chosen: int | None = None
_task = threading.local()


def set_threads(count: int | None = None) -> None:
    """Use `count` threads from now on, and hold BLAS to as many.

    None goes back to the environment's choice, or to every available core. Threads beyond the cores that the process
    is bound to would only take turns, so they are dropped with a warning.
    """
    global _chosen
    if count is not None and not (isinstance(count, Integral) and count >= 1):
        raise InputError(f"the number of threads must be a whole number from 1 up, not {count!r}")
    cores = len(usable_cores())
    wanted = int(count or threads_from_environment() or cores)
    if wanted > cores:
        log.warning(
            "%d threads were asked for, but this process may run on %d core(s), so it uses no more. A launcher binds "
            "each task to its cores: see mpiexec's --bind-to none and srun's --cpus-per-task",
            wanted,
            cores,
        )
    _chosen = min(wanted, cores)
    for library, own_choice in _blas_libraries():
        library.set_num_threads(min(_chosen, own_choice))
    # ducc0 reads its variables once, when it makes its pool, and raises on an empty or list-valued OMP_NUM_THREADS.
    before = os.environ.get("DUCC0_NUM_THREADS")
    os.environ["DUCC0_NUM_THREADS"] = str(_chosen)
    try:
        ducc0.misc.resize_thread_pool(_chosen)
    finally:
        if before is None:
            del os.environ["DUCC0_NUM_THREADS"]
        else:
            os.environ["DUCC0_NUM_THREADS"] = before


def thread_count() -> int:
    """The threads that the caller may use: all of them, or its share inside `side_by_side`."""
    if _chosen is None:
        set_threads()
    return int(getattr(_task, "share", _chosen) or 1)


def threads_from_environment() -> int | None:
    """The count in the first of `VARIABLES` that holds one."""
    for name in VARIABLES:
        first = os.environ.get(name, "").split(",")[0].strip()
        if first.isdecimal() and int(first) > 0:
            return int(first)
    return None


def usable_cores() -> set[int]:
    """The cores that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


@cache
def _blas_libraries() -> list[tuple[Any, int]]:
    """NumPy's and SciPy's BLAS, each with the threads that it had at first, which linsep never raises."""
    import scipy.linalg  # noqa: F401 (only a library that is loaded can be found)

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [(library, library.num_threads or 1) for library in libraries]


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(workers, thread_name_prefix="linsep")


def side_by_side(tasks: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run independent tasks, which release the GIL, on one thread each. Put the longest first."""
    threads = thread_count()
    if threads == 1 or len(tasks) < 2:
        return [task() for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = iter(enumerate(tasks))

    def work() -> None:
        _task.share = 1
        try:
            for index, task in waiting:
                results[index] = task()
        finally:
            del _task.share

    helpers = [_pool(threads - 1, os.getpid()).submit(work) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        work()
    finally:
        for _ in waiting:  # after an error or Ctrl-C, start nothing more
            pass
        for helper in helpers:
            helper.result()
    return results


def over_ranges(kernel: Callable[..., Result], size: int, *arguments: Any, work: int | None = None) -> list[Result]:
    """Call `kernel(*arguments, start, stop)` on ranges that cover `size` items, one range per thread.

    `work` is the number of entries touched, if that differs from `size`.
    """
    parts = min(thread_count(), max(1, (size if work is None else work) // SMALLEST_SPLIT))
    if parts == 1:
        return [kernel(*arguments, 0, size)]
    edges = [size * part // parts for part in range(parts + 1)]

    def piece(part: int) -> Callable[[], Result]:
        return lambda: kernel(*arguments, edges[part], edges[part + 1])

    return side_by_side([piece(part) for part in range(parts)])


def on_every_thread(kernel: Callable[..., None], *arguments: Any, work: int) -> None:
    """Call `kernel(*arguments, thread, threads)`, for a kernel whose threads take the orders in turn."""
    threads = min(thread_count(), max(work // SMALLEST_SHARED, 1))
    side_by_side([partial(kernel, *arguments, thread, threads) for thread in range(threads)])
