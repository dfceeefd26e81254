"""A preconditioner for SEDs that vary over the sky, from the one for their means."""

from ..solvers.cg import ConjugateGradient
from ..system import HarmonicSystem


def varying_solver(system: HarmonicSystem, uniform: ConjugateGradient) -> ConjugateGradient:
    """CG for `system`, given the solver of `system.uniform`."""
    return ConjugateGradient(system.matrix, uniform.preconditioner, expected_lowest=uniform.lowest)
