"""Whether the model fits, in plain words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..solution import ChiSquared
from .preview import Power
from .tables import listed

LARGEST_CHI_SQUARED = 1.2  # per datum; real noise models are seldom better than this
SIGNIFICANCE = 5.0
LARGEST_POWER_RATIO = 3.0
_FEWEST_MODES = 100


@dataclass(frozen=True)
class Finding:
    level: Literal["good", "caution", "bad"]
    headline: str
    detail: str = ""


def fits_badly(fit: ChiSquared) -> bool:
    """A right model has χ² below the number of data, give or take √(2n), since the fit absorbs part of the noise."""
    return not fit.value <= max(LARGEST_CHI_SQUARED * fit.count, fit.count + SIGNIFICANCE * np.sqrt(2 * fit.count))


def judge_bands(fits: Mapping[str, ChiSquared], unknowns: int) -> Finding:
    """The verdict on the χ² of all bands."""
    poor = [f"{name} ({fit.value / fit.count:,.3g})" for name, fit in fits.items() if fits_badly(fit)]
    if poor:
        return Finding(
            "bad",
            "The model fits badly.",
            f"χ² per datum should be at most about 1, and is too high in {listed(poor)}. The maps solve the stated "
            "model, but their errors are larger than it implies. Look at those residuals: structure along the Galaxy "
            "points to a wrong SED or a missing component, a copy of the sky to a wrong beam or unit, and even grain "
            "to an understated noise level or too low an lmax.",
        )
    total, count = sum(fit.value for fit in fits.values()), sum(fit.count for fit in fits.values())
    # Each unknown absorbs at most one unit of χ².
    spare = count - unknowns
    if spare > 0 and total < min(spare / 2, spare - SIGNIFICANCE * np.sqrt(2 * spare)):
        return Finding(
            "caution",
            "The residuals are smaller than the stated noise.",
            f"χ² per datum is {total / count:.3g}, where at least {spare / count:.2f} is expected. Either the noise "
            "is overstated, or the maps were smoothed and their noise is not independent between pixels.",
        )
    if spare <= 0 and total < 1e-3 * count:
        return Finding("caution", "χ² cannot test this model.", "It has enough unknowns to match any data.")
    return Finding("good", "The model fits.", f"χ² per datum is {total / count:.3g}, and no band stands out.")


def judge_prior(name: str, power: Power) -> Finding | None:
    """A caution if a solution has far more power than its prior. A Wiener filter's has less, on average."""
    if power.prior is None:
        return None
    worst, where = 0.0, 0
    octave = np.log2(np.maximum(power.ell, 6) / 6).astype(int)
    for found, expected in zip(power.solution, power.prior, strict=True):
        held = (power.ell >= 2) & (expected > 0) & np.isfinite(expected)
        modes = np.bincount(octave[held], power.modes[held])
        ratios = np.bincount(octave[held], (power.modes * found)[held] / expected[held]) / np.maximum(modes, 1)
        for index in np.flatnonzero(modes >= _FEWEST_MODES):
            worst, where = max((worst, where), (float(ratios[index]), int(index)))
    if worst <= LARGEST_POWER_RATIO:
        return None
    return Finding(
        "caution",
        f"The prior of {name} is too tight.",
        f"Its solution has {worst:,.3g} times the prior's power near l = {9 * 2**where}, so emission may have leaked "
        "between it and the other components. `linsep evidence` fits the priors to the data.",
    )
