"""How a wave in the mask must fade towards a straight rim, from an exact solution in one dimension."""

from functools import cache

import numpy as np
import scipy.fft

from . import tuning
from .channels import Channel

FEWEST_MODES = 4
TABLE_SIZE = 1000  # a patch has a degree for each mode, of which this many describe the spectrum


@cache
def _cosines() -> tuple[np.ndarray, np.ndarray]:
    """The modes on the hidden cells, from the rim inwards, and their overlaps on the observed cells."""
    modes = scipy.fft.idct(np.eye(tuning.CELLS), norm="ortho", axis=0)
    observed = modes[tuning.HIDDEN_CELLS :]
    return modes[tuning.HIDDEN_CELLS - 1 :: -1], observed.T @ observed


class RimModel:
    """One channel beside a straight rim. A wave runs along the rim, and every exposure sees it through its own beam."""

    def __init__(self, channel: Channel, pixel_width: float, is_even: bool) -> None:
        live = np.flatnonzero(channel.signal > tuning.NO_SIGNAL)
        picks = live[np.unique(np.geomspace(1, live.size, TABLE_SIZE).round().astype(int)) - 1]
        self._ell = channel.ell[picks]
        self._signal = channel.signal[picks]
        self._mix = channel.mix[picks]
        self._pixel_width = pixel_width
        self._depths = np.array([1] if is_even else [1, tuning.DEEP])

    def cell(self, wavenumber: float) -> float:
        """The width of the cells that suit this wave, in radians."""
        return max(self._pixel_width, tuning.LEAST_PHASE / wavenumber)

    def fade(self, wavenumber: float, cell: float) -> np.ndarray:
        """The share of a wave from the prior that the data cannot predict: K⁻¹C⁻¹ applied to a constant.

        It has an entry for each cell from the rim inwards, in one row for typical data and, unless the depth is even,
        one for deep data.
        """
        hidden, overlap = _cosines()
        across = np.pi * np.arange(tuning.CELLS) / (tuning.CELLS * cell)
        count = max(int(np.count_nonzero(np.hypot(across, wavenumber) <= self._ell[-1])), FEWEST_MODES)
        signal = np.interp(np.hypot(across[:count], wavenumber), self._ell, self._signal)
        longest = np.hypot(across[:count], tuning.LONGEST_WAVE * wavenumber)
        mix = np.column_stack([np.interp(longest, self._ell, column) for column in self._mix.T])
        local = mix.sum(axis=0)
        local = np.outer(mix @ local, local) / (local @ local)
        seen = local + np.reshape(tuning.SPILL[: len(self._depths)], (-1, 1, 1)) * (mix - local)
        data = seen @ seen.mT * overlap[:count, :count]
        weights = self._depths
        if count == tuning.CELLS:  # wide cells cut the spectrum short, and that cut must not ring
            weights = np.minimum(weights, 1 / signal[-1])
        pull = np.zeros(count)
        pull[0] = tuning.CELLS**0.5 / signal[0]
        shares = np.linalg.solve(weights[:, None, None] * data + np.diag(1 / signal), pull) @ hidden[:, :count].T
        shares = np.clip(shares / np.clip(shares[:, -1:], np.finfo(np.float32).tiny, 1), 0, 1)
        # A deep row may cross zero, and then no power of the depth would lead to it.
        return np.maximum(shares, shares[0] / self._depths[:, None])
