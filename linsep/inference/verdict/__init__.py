"""Whether the model fits the data, and if not, the likely cause."""

from .judge import judge
from .result import BandVerdict, Level, Verdict
from .trials import Trial, run_trials

__all__ = ["BandVerdict", "Level", "Trial", "Verdict", "judge", "run_trials"]
