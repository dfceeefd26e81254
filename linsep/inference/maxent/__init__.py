"""Maximum entropy on hidden images, and its Bayesian α."""

from .alpha import maximize_alpha
from .newton import NewtonSolver

__all__ = ["NewtonSolver", "maximize_alpha"]
