"""Whether the model fits the data, and if not, the likely cause."""

from .judge import judge
from .result import BandFit, Level, Verdict
from .trials import Trial, run_trials

__all__ = ["BandFit", "Level", "Trial", "Verdict", "judge", "run_trials"]
