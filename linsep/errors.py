"""The two ways in which linsep refuses."""

from typing import Any


class InputError(ValueError):
    """The input is malformed, inconsistent or leaves the answer undetermined. The message names the cause."""


class ConvergenceError(RuntimeError):
    """An iteration ended short of its tolerance. `last` holds the last iterate, as the result it would have been."""

    def __init__(self, message: str, last: Any = None) -> None:
        super().__init__(message)
        self.last = last
