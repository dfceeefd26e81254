"""A cheaper K for CG's search steps: single precision, and each band only as far in l as it matters to a step."""

import numpy as np

from ...operators.base import Operator
from ...system import HarmonicSystem

FAINTEST_SIGNAL = 1e-7  # signal-to-noise per mode; what is left out moves K by at most the root of this
STRONGEST_MEAN_SIGNAL = 1e6  # past this, single precision's rounding of the field in the mask leaks into the data
FEWEST_PIXELS = 40_000  # smaller transforms are hardly faster in single precision


def cheap_matrix(system: HarmonicSystem) -> Operator | None:
    """None where it would not pay, or would not be close enough to K."""
    signal = system.signal_to_noise
    mean = system.modes.multiplicity @ signal.sum(axis=1) / system.space.whole_size
    if system.calls_users_code or system.geometry.pixels.whole_size < FEWEST_PIXELS or not mean < STRONGEST_MEAN_SIGNAL:
        return None
    return system.cut_to(signal > FAINTEST_SIGNAL, np.float32).matrix
