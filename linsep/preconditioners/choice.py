"""The choice of a preconditioner."""

from typing import Any

from ..errors import InputError
from ..solvers.cg import ConjugateGradient
from ..system import HarmonicSystem, PixelSystem, System
from .blocks import per_degree_blocks
from .pixel import pixel_solver

KINDS = ("auto", "multigrid", "pseudo_inverse", "blocks")


class SolverFactory:
    """Makes the solver for a system. Systems on the same bands share the part of the set-up that depends on masks."""

    def __init__(self, kind: str = "auto") -> None:
        if kind not in KINDS:
            raise InputError(f"the preconditioner must be one of {KINDS}, not {kind!r}")
        self.kind = kind
        self.cache: dict[Any, Any] = {}

    def __call__(self, system: System) -> ConjugateGradient:
        if isinstance(system, PixelSystem):
            return pixel_solver(system, self.kind, self.cache)
        assert isinstance(system, HarmonicSystem)
        return ConjugateGradient(system.matrix, per_degree_blocks(system))
