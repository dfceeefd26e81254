"""The evidence Z = p(data | priors, noise) of Eq. 20 to 22: its value, its gradient and its maximum."""

from .maximize import Step, maximize_evidence
from .result import BandPower, EvidenceFit, Parameter
from .value import LogEvidence, log_evidence

__all__ = ["BandPower", "EvidenceFit", "LogEvidence", "Parameter", "Step", "log_evidence", "maximize_evidence"]
