"""What a verdict holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

Level = Literal["good", "caution", "bad"]


@dataclass(frozen=True, eq=False)
class BandVerdict:
    """One band's residual against that of skies which obey the model.

    Attributes:
        count: The number of data.
        expected: The χ² of a right model. It is below `count`, since the solution absorbs some of the noise.
        edges: Bin i holds the multipoles from `edges[i]` up to, but without, `edges[i + 1]`.
        power_ratio: By field ("T", "E" or "B"), the residual's power in each bin over the expected. It is NaN where
            too little is expected to tell, and empty if the model cannot be simulated.
        power_error: The standard deviation of that ratio if the model is right.
    """

    level: Level
    chi_squared: float
    count: int
    expected: float
    edges: np.ndarray
    power_ratio: Mapping[str, np.ndarray]
    power_error: Mapping[str, np.ndarray]

    @property
    def ratio(self) -> float:
        """χ² over the expected."""
        return self.chi_squared / self.expected if self.expected > 0 else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Verdict:
    """Whether the residuals are those of a right model.

    Attributes:
        level: "good"; "caution", for a small misfit or an overstated noise; or "bad", if the errors cannot be trusted.
        headline, detail: The same in words, with the figures and a remedy.
        cause: The likeliest of "correlated noise", "sources", "beam", "calibration", "missing component",
            "noise level" and "lmax", or None.
        bands: By name.
    """

    level: Level
    headline: str
    detail: str
    cause: str | None
    bands: Mapping[str, BandVerdict]

    def __repr__(self) -> str:
        return f"{self.headline} {self.detail}"
