"""The evidence Z = p(data | priors, noise, A) of Eq. 20 to 22: its value, its gradient and its maximum."""

from .maximize import FitOptions, Step, maximize_evidence
from .request import Bands, Noise, Priors, Seds
from .result import BandPower, EvidenceMaximum, Fitted, Parameter
from .value import Estimator, EvidenceValue

__all__ = [
    "BandPower",
    "Bands",
    "Estimator",
    "EvidenceMaximum",
    "EvidenceValue",
    "FitOptions",
    "Fitted",
    "Noise",
    "Parameter",
    "Priors",
    "Seds",
    "Step",
    "maximize_evidence",
]
