"""Converged, masked CMB foreground separation with a known error."""

from .errors import ConvergenceError, InputError

__all__ = ["ConvergenceError", "InputError"]
