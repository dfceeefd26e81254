"""Approximate inverses of K, and the one place that picks among them."""

from .choice import KINDS, SolverFactory

__all__ = ["KINDS", "SolverFactory"]
