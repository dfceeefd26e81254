"""A cheaper K for CG's search steps: single precision, and each band only as far in l as it matters to a step."""

import numpy as np

from ...operators.base import Operator
from ...system import HarmonicSystem
from . import tuning
from .dealing import dealt


def cheap_matrix(system: HarmonicSystem) -> Operator | None:
    """None where it would not pay, or would not be close enough to K."""
    signal = system.signal_to_noise
    mean = system.modes.multiplicity @ signal.sum(axis=1) / system.space.whole_size
    is_small = system.geometry.pixels.whole_size < tuning.FEWEST_PIXELS
    if system.calls_users_code or is_small or not mean < tuning.STRONGEST_MEAN_SIGNAL:
        return None
    return dealt(system.cut_to(signal > tuning.FAINTEST_SIGNAL, np.float32).matrix, system)
