"""Maximum entropy on hidden images, and its Bayesian α."""

from .newton import NewtonSolver

__all__ = ["NewtonSolver"]
