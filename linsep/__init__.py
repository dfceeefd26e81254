"""Converged, masked CMB foreground separation with a known error."""

import logging
from importlib.metadata import version

from .errors import ConvergenceError, InputError
from .inference.draws import Draws
from .inference.groups import Groups
from .model import sed
from .model.band import Band, NoiseModel
from .model.bandpass import Bandpass
from .model.component import Component, Template
from .model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior
from .operators.threads import set_threads
from .problem import Problem
from .solution import Solution
from .solvers.cg import ConjugateGradient, Progress, cg

__version__ = version("linsep")

__all__ = [
    "Band",
    "Bandpass",
    "Component",
    "ConjugateGradient",
    "ConvergenceError",
    "Draws",
    "EntropyPrior",
    "Groups",
    "HarmonicPrior",
    "InputError",
    "LaplacianPrior",
    "NoiseModel",
    "Problem",
    "Progress",
    "Solution",
    "Template",
    "cg",
    "sed",
    "set_threads",
]

logging.getLogger("linsep").addHandler(logging.NullHandler())
