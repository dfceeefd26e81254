"""The front door: bands and components in, solutions out."""

from .estimates import Estimates
from .evidence import Evidence

__all__ = ["Problem"]


class Problem(Evidence, Estimates):
    """The separation of `components` from `bands`. Making one checks the input; the first solve does the set-up.

    A problem pickles as its input, so the receiver repeats the checks and the set-up.

    Args:
        comm: An mpi4py communicator over which to spread each solve. Every call is then collective.
        terms: Terms of your own in K and b.
        unknowns: "harmonic" coefficients or "pixels". "auto" takes pixels if nothing in the model depends on l.
        groups: How many groups the ranks form. Each holds the whole problem and takes its own draws or probes.
        preconditioner: "auto" picks the best. "multigrid", "pseudo_inverse" and "blocks" are there for comparisons.
            A function of your own gets the `system`, and returns M as a matrix, an operator or a function.
        padding: The unobserved margin around a flat patch, in pixels.
        memory_limit: A solve that would add more bytes than this to a process is refused. The default is what is free.

    Attributes:
        posterior: The system with its solver.
    """
