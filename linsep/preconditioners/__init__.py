"""Approximate inverses of K, and the one place that picks among them."""

from .base import Preconditioner
from .choice import KINDS, Kind, Preconditioners

__all__ = ["KINDS", "Kind", "Preconditioner", "Preconditioners"]
