"""What an iterative solve reports, on the way and at the end."""

from dataclasses import dataclass, field

import numpy as np

from .stop_rule import Spectrum


@dataclass(frozen=True)
class Progress:
    """The state after an iteration. `x` is the solver's own array, and changes with the next one."""

    iteration: int
    error: float
    tol: float
    x: np.ndarray = field(repr=False)
    spectrum: Spectrum = field(default_factory=Spectrum, repr=False)


@dataclass(frozen=True)
class CGResult:
    """What a solve gives.

    Attributes:
        error: An upper estimate of ‖x − x*‖_K.
        history: That estimate at the start and after every iteration.
        spectrum: What the solve has learnt of MK. A later solve that is given it as `known` can stop sooner.
    """

    x: np.ndarray = field(repr=False)
    iterations: int
    error: float
    history: np.ndarray = field(repr=False)
    converged: bool
    spectrum: Spectrum = field(default_factory=Spectrum, repr=False)
