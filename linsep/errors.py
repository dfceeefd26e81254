"""The two ways in which linsep refuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """The input is malformed, inconsistent or leaves the answer undetermined. The message names the cause."""


class ConvergenceError(RuntimeError):
    """An iteration ended short of its tolerance. `last` holds the last iterate, as the result it would have been."""

    def __init__(self, message: str, last: Any = None) -> None:
        super().__init__(message)
        self.last = last


@contextmanager
def last_as(convert: Callable[[Any], Any]) -> Iterator[None]:
    """Put the `last` of a ConvergenceError in this block into the caller's form. A failed set-up has none."""
    try:
        yield
    except ConvergenceError as failure:
        if failure.last is not None:
            failure.last = convert(failure.last)
        raise
