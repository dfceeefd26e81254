"""How a wave in the mask must fade towards a straight rim, from an exact solution in one dimension."""

from functools import cache

import numpy as np
import scipy.fft

from . import tuning
from .channels import Channel


@cache
def _cosines() -> tuple[np.ndarray, np.ndarray]:
    """The modes on the hidden cells, from the rim inwards, and their overlaps on the observed cells."""
    modes = scipy.fft.idct(np.eye(tuning.CELLS), norm="ortho", axis=0)
    return modes[tuning.HIDDEN_CELLS - 1 :: -1], modes[tuning.HIDDEN_CELLS :].T @ modes[tuning.HIDDEN_CELLS :]


class RimModel:
    """One channel beside a straight rim. A wave runs along the rim, and every exposure sees it through its own beam."""

    def __init__(self, channel: Channel, pixel_width: float) -> None:
        live = np.flatnonzero(channel.signal > tuning.NO_SIGNAL)
        picks = live[np.unique(np.geomspace(1, live.size, 1000).round().astype(int)) - 1]
        self._ell, self._signal, self._mix = channel.ell[picks], channel.signal[picks], channel.mix[picks]
        self._pixel_width = pixel_width

    def distances(self, wavenumber: float) -> np.ndarray:
        """The centres of cells that suit this wave."""
        return (np.arange(tuning.HIDDEN_CELLS) + 0.5) * max(self._pixel_width, tuning.LEAST_PHASE / wavenumber)

    def fade(self, wavenumber: float, distances: np.ndarray) -> np.ndarray:
        """The share of a wave from the prior that the data cannot predict: K⁻¹C⁻¹ applied to a constant."""
        hidden, overlap = _cosines()
        across = np.pi * np.arange(tuning.CELLS) / (tuning.CELLS * 2 * distances[0])
        ell, longest = np.hypot(across, wavenumber), np.hypot(across, tuning.LONGEST_WAVE * wavenumber)
        count = max(int(np.count_nonzero(ell <= self._ell[-1])), 4)
        signal = np.interp(ell[:count], self._ell, self._signal)
        mix = np.column_stack([np.interp(longest[:count], self._ell, column) for column in self._mix.T])
        local = mix.sum(axis=0)
        local = np.outer(mix @ local, local) / (local @ local)
        mix = local + tuning.SPILL * (mix - local)
        data = mix @ mix.T * overlap[:count, :count]
        if count == tuning.CELLS:  # wide cells cut the spectrum short, and that cut must not ring
            data /= max(signal[-1], 1)
        pull = np.zeros(count)
        pull[0] = tuning.CELLS**0.5 / signal[0]
        share = hidden[:, :count] @ np.linalg.solve(data + np.diag(1 / signal), pull)
        return np.clip(share / np.clip(share[-1], 1e-30, 1), 0, 1)
