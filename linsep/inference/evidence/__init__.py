"""The evidence Z = p(data | priors, noise) of Eq. 20 to 22: its value, its gradient and its maximum."""

from .maximize import Step, maximize_evidence
from .parameters import Request
from .result import BandPower, EvidenceMaximum, Fitted, Parameter
from .value import EvidenceValue, log_evidence

__all__ = [
    "BandPower",
    "EvidenceMaximum",
    "EvidenceValue",
    "Fitted",
    "Parameter",
    "Request",
    "Step",
    "log_evidence",
    "maximize_evidence",
]
