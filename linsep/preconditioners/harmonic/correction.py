"""What M gains where some exposures are all hidden: Z Yᵀ (ν + W Y F Yᵀ W) Y Zᵀ, and a term for pure E."""

from collections.abc import Iterator

import numpy as np

from ...operators.base import BlockDiagonal, Operator
from ...operators.harmonic import PerDegree
from ...operators.spaces import ProductSpace
from . import tuning
from .channels import decoupled, find_channels
from .coverage import Coverage, Exposure, mean_depth
from .grids import synthesis, weigh
from .islands import find_islands, island_covariance
from .pure_e import pure_covariance, split_off_pure_e
from .region import Region
from .uniform import UniformModel
from .windows import Hidden, Placed, place, windowed_covariance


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
        self._regions: dict[str, Region] = {}
        self._pure: list[Placed] = []
        least = tuning.WEIGHTED_SIGNAL if is_main else tuning.GAP_SIGNAL
        end = tuning.WEIGHTED_SIGNAL if is_main else tuning.WINDOWED_SIGNAL
        placed = []
        for stokes in ("I", "QU"):
            exposures = coverage.in_order(lost & coverage.of_kind(stokes))
            channels = [c for c in find_channels(model, exposures, self._covariance) if c.signal.max() > least]
            placed += [place(channel, channel.reach(end), model.lowest_ell) for channel in channels]
            if masks and channels and (region := coverage.region(frozenset(exposures))):
                self._regions[stokes] = region
                if stokes == "QU":
                    self._covariance, self._pure = split_off_pure_e(model, exposures, self._covariance)
        self._windowed = [item for item in placed if self._needs_windows(item)]
        self._plain = [item for item in placed if not self._needs_windows(item)]
        self.gain = self._gain(self._windowed + self._plain)

    def terms(self) -> Iterator[Operator]:
        """The operators that the correction adds to M."""
        if self._windowed or self._plain:
            yield self._in_fields(self._channel_covariance(), self.gain)
        for item in self._pure:
            covariance = pure_covariance(item, self._regions["QU"], self._model.lowest_ell)
            yield self._in_fields(covariance, self._gain([item]))

    def _needs_windows(self, item: Placed) -> bool:
        signal = item.channel.signal_under(self._covariance)
        return item.channel.stokes in self._regions and signal.max() > tuning.WINDOWED_SIGNAL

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
            parts.append(self._hidden_covariance(weigh(grids[:count], stokes[:count], noise[:count])))
        if self._plain:
            parts.append(weigh(grids[count:], stokes[count:], noise[count:]))
        needed = [None if self._is_main else variance > 0 for variance in noise]
        transform = synthesis(grids, [item.lmax for item in items], stokes, needed)
        return transform.T @ BlockDiagonal(parts) @ transform

    def _hidden_covariance(self, noise: Operator) -> Operator:
        """ν, the windowed prior and the islands' blocks, on the maps of the channels that have windows."""
        channels, signal = decoupled([item.channel for item in self._windowed], self._covariance)
        hidden = [
            Hidden(channel, item.grid, self._regions[channel.stokes])
            for channel, item in zip(channels, self._windowed, strict=True)
        ]
        total = windowed_covariance(hidden, signal, self._model.lowest_ell) + noise
        maps = ProductSpace(own.grid.maps(own.channel.stokes) for own in hidden)
        for index, (own, item) in enumerate(zip(hidden, self._windowed, strict=True)):
            for islands in find_islands(own.channel, own.grid, own.region):
                total = total + island_covariance(islands, own.channel, item.lmax, maps, index)
        return total

    def _noise(self, item: Placed) -> np.ndarray:
        """ν times the pixel area."""
        channel = item.channel
        grid = item.grid
        depth = mean_depth(channel.exposures, channel.shares(self._model.multiplicity), grid, self._coverage.resample)
        noise = self._is_main / depth
        if region := self._regions.get(channel.stokes):
            # What a hole adds spills onto the pixels around it, so it must be less where those are deep.
            at_lmax = channel.signal[channel.signal > tuning.NO_SIGNAL][-1]
            white = tuning.WHITE * max(at_lmax, 1) ** 0.5
            near = np.exp(
                region.clearance(grid) * np.float32(-channel.reach(tuning.WINDOWED_SIGNAL) / tuning.WHITE_REACH)
            )
            inside = np.float32(self._is_main + white) * np.exp(-near * region.log_depth(grid))
            noise += region.hidden(grid) * (inside - noise)
        noise *= grid.pixel_area
        return noise
