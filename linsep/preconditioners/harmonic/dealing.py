"""When threads take whole right-hand sides through M and the cheap K."""

from ...operators.base import Operator
from ...operators.dealing import Dealt
from ...system import HarmonicSystem
from . import tuning


def dealt(operator: Operator, system: HarmonicSystem) -> Operator:
    """On small maps the time is Python's own, which threads cannot share."""
    if system.geometry.pixels.whole_size < tuning.FEWEST_PIXELS:
        return operator
    single_precision_maps = 4 * sum(observation.noise.domain.whole_size for observation in system.observations)
    return Dealt(operator, single_precision_maps)
