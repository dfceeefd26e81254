"""One band's residual beside the trials', and how far it may stray."""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtr, fdtrc

from .residuals import Octaves, Residual
from .result import BandVerdict, Level

# A misfit must be both significant and large, since no real noise model is exact.
CHANCE = 3e-7  # 5σ, so that the hundred or so tests of a run raise no false alarm
LARGEST_CHI_SQUARED = 1.2  # over the expected; real noise levels are seldom known better
LARGEST_POWER = 2.0  # in an octave, over the expected: errors on those scales are then 40% too small
NOTABLE_POWER = 1.5
SMALLEST_CHI_SQUARED = 0.5
NOTABLE_KURTOSIS = 2.0  # over the trials'; one pixel in 30,000 at 17σ doubles it
_NOTABLE_UNRESOLVED = 0.3  # its variance over the noise's, from which the sky past lmax distorts the residual
_CLEAR_OF_FLOOR = 0.7  # of the l at which the floor starts: below it, smoothed noise is far above the floor
_LEAST_EXPECTED = 2.0  # units of χ² below which an octave is not judged
_FEWEST_FOR_KURTOSIS = 500  # units of χ², from which a doubled kurtosis is far beyond chance


class Comparison:
    """The tables are (field, octave).

    An expected χ² of ν is a sum of squares of variance at most 1, so it has at least ν degrees of freedom. Taking ν
    itself in the F test errs towards silence. A field of correlated noise makes every variance smaller by a known
    factor. Half of that counts, since the rim of a mask keeps some of them large.

    Attributes:
        expected, expected_power: The trials' mean Σz², and its parts.
        ratio, power_ratio: The data's over those.
        is_overstated: Whether the model knowingly holds more noise than the data on some scales.
    """

    def __init__(self, octaves: Octaves, found: Residual, trials: Sequence[Residual], lmax: int) -> None:
        """`lmax` is where the first of the components ends."""
        self.octaves = octaves
        self.found = found
        self.trials = trials
        self.name = octaves.observation.name
        self.expected = float(np.mean([trial.square for trial in trials]))
        self.expected_power = np.mean([trial.power for trial in trials], axis=0)
        self.ratio = found.square / self.expected if self.expected >= _LEAST_EXPECTED else np.nan
        most = octaves.white / np.maximum(self.expected_power, 1e-300)
        self._gain = np.maximum(np.minimum(octaves.redness(), most) / 2, 1)
        self._freedom = self._gain * self.expected_power
        self.power_ratio = found.power / np.where(self._freedom >= _LEAST_EXPECTED, self.expected_power, np.nan)
        # The sky past lmax is taken for white noise, but all of it may lie in one octave, and none be absorbed.
        share = octaves.observation.unresolved_share
        count = octaves.observation.noise.count
        self._allowance = (octaves.edges[1:] > lmax + 1) * count * share / (1 + share)
        self._most_expected = self.expected + max(count - self.expected, 0) * share / (1 + share)
        self.is_overstated = self.floor_start is not None or share > _NOTABLE_UNRESOLVED

    @property
    def has_excess(self) -> bool:
        """Whether χ² as a whole is too high."""
        return bool(self._exceeds(self.found.square, self._most_expected, LARGEST_CHI_SQUARED))

    @property
    def floor_start(self) -> float | None:
        """For smoothed noise, the l from which the model holds more noise than the data can. Otherwise None."""
        ends = [noise.lmax for noise in self.octaves.observation.correlated if not noise.floor_is_real]
        return min(ends, default=None)

    @property
    def has_deficit(self) -> bool:
        if self.is_overstated:
            return False
        chance = fdtr(self.expected, len(self.trials) * self.expected, self.ratio)
        return bool(self.ratio < SMALLEST_CHI_SQUARED and chance < CHANCE)

    def octaves_above(self, limit: float, level: float = 1.0) -> np.ndarray:
        """Where the power is significantly, and `limit` times, above that of noise of `level` times the variance."""
        return self._exceeds(self._gain * self.found.power / level, self._freedom + self._gain * self._allowance, limit)

    def _exceeds(self, found: np.ndarray | float, expected: np.ndarray | float, limit: float) -> np.ndarray:
        """Where nearly nothing is expected, what is found is still held against `_LEAST_EXPECTED`."""
        freedom = np.maximum(expected, _LEAST_EXPECTED)
        ratio = found / freedom
        return (ratio > limit) & (fdtrc(freedom, len(self.trials) * freedom, ratio) < CHANCE)

    @property
    def kurtosis(self) -> float:
        """The data's over the trials'. It is 1 if the residual is as Gaussian as it should be."""
        if self.expected < _FEWEST_FOR_KURTOSIS or self.found.square == 0:
            return 1.0
        expected = np.mean([trial.fourth / trial.square**2 for trial in self.trials])
        return float(self.found.fourth / self.found.square**2 / expected)

    @property
    def has_peaks(self) -> bool:
        """Outliers that are small beside the stated noise do no harm."""
        expected = np.mean([trial.fourth for trial in self.trials])
        return bool(self.kurtosis > NOTABLE_KURTOSIS and self.found.fourth > NOTABLE_KURTOSIS * expected)

    @property
    def level(self) -> Level:
        if self.has_excess or self.octaves_above(LARGEST_POWER).any():
            return "bad"
        return "caution" if self.octaves_above(NOTABLE_POWER).any() or self.has_peaks or self.has_deficit else "good"

    @property
    def worst_octave(self) -> tuple[int, int] | None:
        """The field and the octave with the highest ratio among those that stand out."""
        ratios = self._gain * self.found.power / np.maximum(self._freedom, _LEAST_EXPECTED)
        ratios *= self.octaves_above(NOTABLE_POWER)
        return divmod(int(ratios.argmax()), ratios.shape[1]) if ratios.any() else None

    @property
    def severity(self) -> float:
        """Twice the log-likelihood that the band would gain if its variance were free in each octave and above them."""
        found = np.append(self.found.power, self.found.square - self.found.power.sum())
        expected = np.append(self.expected_power, self.expected - self.expected_power.sum())
        expected = np.maximum(expected, _LEAST_EXPECTED)
        ratio = np.maximum(found / expected, 1)
        return float(expected @ (ratio - 1 - np.log(ratio)))

    @property
    def finest_ratio(self) -> float:
        """The ratio on the smallest scales that test the noise: above the octaves, or else in the last that does."""
        if self.floor_start is not None:
            ends = self.octaves.edges[1:]
            last = ends == ends[max(int(np.searchsorted(ends, _CLEAR_OF_FLOOR * self.floor_start)) - 1, 0)]
            return float(np.nan_to_num(self.pooled_ratio(last), nan=1.0))
        expected = self.expected - self.expected_power.sum()
        if expected > 0.1 * self.expected:
            return float(max(self.found.square - self.found.power.sum(), 1e-3 * expected) / expected)
        return float(np.nan_to_num(self.pooled_ratio(self.octaves.edges[1:] > self.octaves.lmax), nan=1.0))

    def pooled_ratio(self, chosen: np.ndarray) -> float:
        """The ratio of the power in some octaves, or NaN if too little is expected there."""
        expected = np.sum(chosen * self.expected_power)
        return float(np.sum(chosen * self.found.power) / expected) if expected >= _LEAST_EXPECTED else np.nan

    def as_fit(self, white: float, correlated: float) -> BandVerdict:
        """`white` is rᵀN⁻¹r, which is Σz² for independent pixels. `correlated` is what a field of noise adds to χ².

        The trials test only the white part, so the other is expected as it was found.
        """
        chi_squared = white + correlated
        expected = self.expected * (white / self.found.square if self.found.square else 1) + correlated
        error = np.sqrt(2 * (1 + 1 / len(self.trials)) / np.maximum(self._freedom, _LEAST_EXPECTED))
        ratios, errors = (dict(zip(self.octaves.kinds, table, strict=True)) for table in (self.power_ratio, error))
        count = self.octaves.observation.noise.count
        return BandVerdict(self.level, chi_squared, count, expected, self.octaves.edges, ratios, errors)
