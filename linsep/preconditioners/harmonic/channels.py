"""Channels: the few combinations of bands that carry the components, each with unit noise."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...operators.small_matrices import scaled_inverse
from . import tuning
from .coverage import Exposure
from .uniform import UniformModel


@dataclass(frozen=True)
class Channel:
    """A scalar field ("I") or a pair E, B ("QU"). Its tables run over the system's degrees.

    Attributes:
        mix: (degree, exposure): the unit vector that combines the whitened exposures.
        loading: (degree, field of the system, field of the channel): the channel is Lᵀs.
        signal: The signal-to-noise per mode where its exposures are lost.
    """

    exposures: Sequence[Exposure]
    ell: np.ndarray
    mix: np.ndarray
    loading: np.ndarray
    signal: np.ndarray

    @property
    def stokes(self) -> str:
        return self.exposures[0].stokes

    def reach(self, signal: float) -> int:
        """The last multipole at which the signal-to-noise passes `signal`."""
        return int(np.ceil(self.ell[self.signal > signal].max(initial=0)))

    def signal_under(self, covariance: np.ndarray) -> np.ndarray:
        """The signal-to-noise if the fields have this table as their covariance."""
        return _signal(self.loading, covariance)

    def shares(self, multiplicity: np.ndarray) -> np.ndarray:
        """Each exposure's part in the modes that the data fix. Slight ones are left out."""
        shares = (multiplicity * self.signal / (1 + self.signal)) @ self.mix**2
        shares *= shares >= tuning.SLIGHT_SHARE * shares.max()
        return shares / shares.sum()


def find_channels(model: UniformModel, exposures: Sequence[Exposure], covariance: np.ndarray) -> list[Channel]:
    """Gram-Schmidt on the components' responses in `exposures`, the strongest component first.

    A channel then holds one component and the weaker ones, so windows can differ between channels without a strong
    component spilling into a weak one's data.
    """
    if not exposures:
        return []
    kinds = "T" if exposures[0].stokes == "I" else "EB"
    fields = [model.fields(kind) for kind in kinds]
    responses = [model.response[:, model.rows(exposures, kind)] for kind in kinds]
    # E and B must share one mix, or the channel would not be a pair of maps Q and U.
    own = [response[:, :, columns] for response, columns in zip(responses, fields, strict=True)]
    residual = np.where(own[0] != 0, own[0], own[-1])
    variance = np.max([np.einsum("lii->li", covariance)[:, columns] for columns in fields], axis=0)
    rounding = tuning.ROUNDING * np.einsum("lvf,lvf->lf", residual, residual)
    channels = []
    for _ in range(min(residual.shape[1:])):
        power = np.einsum("lvf,lvf->lf", residual, residual)
        pivot = np.argmax(model.multiplicity @ np.log1p(power * variance))
        used = (power[:, pivot] * variance[:, pivot] > tuning.NO_SIGNAL) & (power[:, pivot] > rounding[:, pivot])
        mix = residual[:, :, pivot] * (used / np.sqrt(np.where(used, power[:, pivot], 1)))[:, None]
        residual -= mix[:, :, None] * (mix[:, None, :] @ residual)
        loading = np.stack([np.einsum("lv,lvf->lf", mix, response) for response in responses], axis=2)
        channels.append(Channel(exposures, model.ell, mix, loading, _signal(loading, covariance)))
    return channels


def decoupled(channels: Sequence[Channel], covariance: np.ndarray) -> tuple[list[Channel], np.ndarray]:
    """The channels as windows take them, and their table of covariance, given that of the fields.

    Each channel has its own windows, so near a rim a signal that two of them share would come apart, and the
    difference would pass for a third component. So each keeps only the variance that the others do not predict.
    Where that falls far short in some direction, as where a weak component overtakes a strong one, the rest is added.
    """
    loading = np.concatenate([channel.loading for channel in channels], axis=2)
    identity = np.eye(loading.shape[2])
    total = loading.mT @ covariance @ loading + identity
    own = 1 / np.einsum("lii->li", scaled_inverse(total))
    scale = np.sqrt(own[:, :, None] * own[:, None, :])
    table = np.maximum(own - 1, 0)[:, :, None] * identity
    unshared = min(tuning.UNSHARED[channel.stokes] for channel in channels)
    may_be_short = np.abs(total / scale).sum(axis=2).max(axis=1) > unshared  # by Gershgorin's theorem
    values, vectors = np.linalg.eigh((total / scale)[may_be_short])
    missing = (vectors * np.maximum(values - unshared, 0)[:, None, :]) @ vectors.mT
    table[may_be_short] += tuning.RESTORED * missing * scale[may_be_short]
    borders = np.cumsum([channel.loading.shape[2] for channel in channels])[:-1]
    signals = np.split(np.einsum("lii->li", table), borders, axis=1)
    return [replace(c, signal=signal.mean(axis=1)) for c, signal in zip(channels, signals, strict=True)], table


def _signal(loading: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.einsum("lfk,lfk->lk", loading, covariance @ loading).mean(axis=1)
