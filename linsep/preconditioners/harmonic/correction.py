"""What M gains where some exposures are all hidden: Z Yᵀ (ν + W Y F Yᵀ W) Y Zᵀ, and a term for pure E."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...operators.base import BlockDiagonal, Operator
from ...operators.harmonic import PerDegree
from . import tuning
from .channels import Channel, find_channels
from .coverage import Coverage, Exposure, mean_depth
from .grids import synthesis, weigh
from .pure_e import pure_covariance, split_off_pure_e
from .uniform import UniformModel
from .windows import Placed, place, windowed_covariance


class Correction:
    """The correction for the loss of the exposures `lost`. Intensity and polarisation each have their own region.

    The main correction, which has lost them all, is also the pseudo-inverse: its ν is the noise of the observed pixels.

    Attributes:
        gain: The table (degree, field of the system, field of a channel) of Z.
    """

    def __init__(
        self,
        model: UniformModel,
        coverage: Coverage,
        lost: frozenset[Exposure],
        *,
        is_main: bool = False,
        masks: bool = True,
    ) -> None:
        self._model = model
        self._coverage = coverage
        self._is_main = is_main
        self._covariance = model.without(lost)
        self._pure: list[Placed] = []
        least = tuning.WEIGHTED_SIGNAL if is_main else tuning.GAP_SIGNAL
        end = tuning.WEIGHTED_SIGNAL if is_main else tuning.WINDOWED_SIGNAL
        placed = []
        for stokes in ("I", "QU"):
            if not (exposures := coverage.in_order(lost & coverage.of_kind(stokes))):
                continue
            channels = [c for c in find_channels(model, exposures, self._covariance) if c.signal.max() > least]
            region = coverage.region(frozenset(exposures)) if masks and channels else None
            placed += [place(channel, channel.reach(end), region, model.lowest_ell) for channel in channels]
            if stokes == "QU" and region is not None:
                self._covariance, self._pure = split_off_pure_e(model, exposures, self._covariance, region)
        self._windowed = [item for item in placed if self._needs_windows(item)]
        self._plain = [item for item in placed if not self._needs_windows(item)]
        self.gain = self._gain(self._windowed + self._plain)

    def terms(self) -> Iterator[Operator]:
        """The operators that the correction adds to M."""
        if self._windowed or self._plain:
            yield self._in_fields(self._channel_covariance(), self.gain)
        for item in self._pure:
            covariance = pure_covariance(item, self._model.lowest_ell, self._coverage.resample)
            yield self._in_fields(covariance, self._gain([item]))

    def _shared(self, channel: Channel) -> Channel:
        """The channel without its pure E."""
        return channel.under(self._covariance)

    def _needs_windows(self, item: Placed) -> bool:
        return item.region is not None and self._shared(item.channel).signal.max() > tuning.WINDOWED_SIGNAL

    def _gain(self, items: list[Placed]) -> np.ndarray:
        model = self._model
        loadings = [item.channel.loading * (model.ell <= item.lmax)[:, None, None] for item in items]
        return model.posterior @ np.concatenate([model.posterior[:, :, :0], *loadings], axis=2)

    def _in_fields(self, covariance: Operator, gain: np.ndarray) -> Operator:
        """Z `covariance` Zᵀ, with all that lies between the two in single precision if that will do."""
        model = self._model
        strength = max((model.multiplicity @ item.channel.signal for item in self._windowed), default=0)
        dtype = np.float32 if strength < tuning.SINGLE_PRECISION_SIGNAL else np.float64
        to_channels = PerDegree(gain.mT, model.system.space, covariance.domain, dtype)
        return to_channels.T @ covariance @ to_channels

    def _channel_covariance(self) -> Operator:
        """Yᵀ (ν + W Y F Yᵀ W) Y, with one outer pair of transforms for both parts."""
        items = self._windowed + self._plain
        count = len(self._windowed)
        grids = [item.grid for item in items]
        stokes = [item.channel.stokes for item in items]
        noise = [self._noise(item) for item in items]
        parts = []
        if self._windowed:
            parts.append(self._windows() + weigh(grids[:count], stokes[:count], noise[:count]))
        if self._plain:
            parts.append(weigh(grids[count:], stokes[count:], noise[count:]))
        needed = [None if self._is_main else variance > 0 for variance in noise]
        transform = synthesis(grids, [item.lmax for item in items], stokes, needed)
        return transform.T @ BlockDiagonal(parts) @ transform

    def _windows(self) -> Operator:
        shared = [replace(item, channel=self._shared(item.channel)) for item in self._windowed]
        loading = np.concatenate([item.channel.loading for item in shared], axis=2)
        signal = loading.mT @ self._covariance @ loading
        return windowed_covariance(shared, signal, self._model.lowest_ell, self._coverage.resample)

    def _noise(self, item: Placed) -> np.ndarray:
        """ν times the pixel area."""
        channel, grid, region, resample = item.channel, item.grid, item.region, self._coverage.resample
        depth = mean_depth(channel.exposures, channel.shares(self._model.multiplicity), grid, resample)
        noise = self._is_main / depth
        if region is not None:
            # What a hole adds spills onto the pixels around it, so it must be less where those are deep.
            hidden = resample(region.clearance > 0, region.grid, grid)
            coarse = grid.halved.halved
            weight, seen = (resample(x, grid, coarse) + tuning.TYPICAL_PULL for x in (depth * (1 - hidden), 1 - hidden))
            around = resample(1 / np.maximum(weight / seen, tuning.SHALLOWEST_SURROUNDINGS), coarse, grid)
            at_lmax = channel.signal[channel.signal > tuning.NO_SIGNAL][-1]
            white = tuning.WHITE * max(at_lmax, 1) ** 0.5
            noise += hidden * (np.float32(self._is_main + white) * around - noise)
        noise *= grid.pixel_area
        return noise
