"""Converged, masked CMB foreground separation with a known error."""

import logging
from importlib.metadata import version

from .errors import ConvergenceError, InputError
from .inference.draws import Draws
from .inference.evidence import EvidenceFit, LogEvidence
from .model import sed
from .model.band import Band, NoiseModel
from .model.bandpass import Bandpass
from .model.component import Component, Template
from .model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior, PowerLawPrior
from .operators.groups import Groups
from .operators.threads import set_threads
from .problem import Problem
from .solution import Solution
from .solvers.cg import ConjugateGradient, Progress, cg
from .solvers.logdet import Reference, log_determinant
from .solvers.trace import inverse_trace, trace
from .system.shares import read_in_turn

__version__ = version("linsep")

__all__ = [
    "Band",
    "Bandpass",
    "Component",
    "ConjugateGradient",
    "ConvergenceError",
    "Draws",
    "EntropyPrior",
    "EvidenceFit",
    "Groups",
    "HarmonicPrior",
    "InputError",
    "LaplacianPrior",
    "LogEvidence",
    "NoiseModel",
    "PowerLawPrior",
    "Problem",
    "Progress",
    "Reference",
    "Solution",
    "Template",
    "cg",
    "inverse_trace",
    "log_determinant",
    "read_in_turn",
    "sed",
    "set_threads",
    "trace",
]

logging.getLogger("linsep").addHandler(logging.NullHandler())
