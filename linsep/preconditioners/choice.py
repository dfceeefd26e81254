"""The choice of a preconditioner."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..errors import InputError
from ..operators.check import check_operator
from ..solvers.cg import as_operator
from ..system import HarmonicSystem, PixelSystem, System
from .base import Preconditioner
from .harmonic.choice import BASELINES, HarmonicPreconditioners
from .pixel.assembly import pixel_preconditioner

KINDS = ("auto", "multigrid", *BASELINES)

Kind = str | Callable[[System], Any]


class Preconditioners:
    """Makes M for a system. Systems on the same bands share the part of the set-up that depends on masks.

    `kind` is one of `KINDS`, or a user's function from the system to M.
    """

    def __init__(self, kind: Kind = "auto") -> None:
        if not callable(kind) and not (isinstance(kind, str) and kind in KINDS):
            raise InputError(f"the preconditioner must be one of {KINDS} or a function of the system, not {kind!r}")
        self.kind = kind
        self.cache: dict[Any, Any] = {}
        self._harmonic = HarmonicPreconditioners(kind if isinstance(kind, str) else "auto", self.cache)

    def __call__(self, system: System) -> Preconditioner:
        if callable(self.kind):
            operator = as_operator(self.kind(system), system.space)
            check_operator(operator, name="the preconditioner", symmetric=True)
            restricted = system.restriction @ operator @ system.restriction.T
            return Preconditioner(restricted, np.inf, may_be_replaced=False)
        if isinstance(system, PixelSystem):
            return pixel_preconditioner(system, self.kind not in BASELINES, self.cache)
        assert isinstance(system, HarmonicSystem)
        return self._harmonic(system)

    def first_guess(self, system: System, data: Iterable[np.ndarray]) -> np.ndarray | None:
        """A start from one vector per band, or None for zero."""
        return self._harmonic.first_guess(system, data) if isinstance(system, HarmonicSystem) else None
