"""Converged, masked CMB foreground separation with a known error."""

from importlib.metadata import version

from . import band_methods
from .draws import Draws
from .errors import ConvergenceError, InputError
from .fitted import EvidenceFit, LogEvidence
from .inference.indices import IndexFit
from .inference.spectra import AmplitudeFit, BandPowers
from .inference.verdict import Verdict
from .model import sed
from .model.band import Band
from .model.bandpass import Bandpass
from .model.component import Component, Template
from .model.noise import Knee, NoiseModel, NoiseSpectrum, NoiseTable, Smoothed
from .model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior, PowerLawPrior, Prior, WhitePrior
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
    "AmplitudeFit",
    "Band",
    "BandPowers",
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
    "IndexFit",
    "InputError",
    "Knee",
    "LaplacianPrior",
    "LogEvidence",
    "NoiseModel",
    "NoiseSpectrum",
    "NoiseTable",
    "Posterior",
    "PowerLawPrior",
    "Prior",
    "Problem",
    "Progress",
    "Reference",
    "Smoothed",
    "Solution",
    "SparsePrior",
    "Template",
    "Term",
    "Verdict",
    "WhitePrior",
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
