"""Converged, masked CMB foreground separation with a known error."""

from importlib.metadata import version

from . import band_methods
from .draws import Draws
from .errors import ConvergenceError, InputError
from .fitted import EvidenceFit, LogEvidence
from .model import sed
from .model.band import Band, NoiseModel
from .model.bandpass import Bandpass
from .model.component import Component, Template
from .model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior, PowerLawPrior, Prior
from .model.sparse_prior import SparsePrior
from .model.term import Term
from .operators.check import check_operator
from .operators.groups import Groups
from .operators.threads import set_threads
from .posterior import Posterior
from .problem import Problem
from .solution import DetachedSolution, Solution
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
    "DetachedSolution",
    "Draws",
    "EntropyPrior",
    "EvidenceFit",
    "Groups",
    "HarmonicPrior",
    "InputError",
    "LaplacianPrior",
    "LogEvidence",
    "NoiseModel",
    "Posterior",
    "PowerLawPrior",
    "Prior",
    "Problem",
    "Progress",
    "Reference",
    "Solution",
    "SparsePrior",
    "Template",
    "Term",
    "cg",
    "check_operator",
    "inverse_trace",
    "log_determinant",
    "read_in_turn",
    "sed",
    "set_threads",
    "trace",
]

band_methods.attach()
