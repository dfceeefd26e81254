"""The system as it would be if every band had its typical weight everywhere: one small block per degree."""

from collections.abc import Collection

import numpy as np

from ...operators.small_matrices import scaled_inverse
from ...system import HarmonicSystem
from . import tuning
from .coverage import Coverage, Exposure


class UniformModel:
    """Tables over the system's degrees.

    A field that is confined to the mask has a monopole, and taking that away spreads it over the data. So where a
    spectrum starts with zeros, these *zero modes* get a variance here, and the caller conditions on their being zero.

    Attributes:
        response: (degree, row, field), in units of the typical noise.
        zero_modes, observed_zero_modes: (degree, field): the zero modes, and those of them that the data would notice.
        posterior: G = (C⁻¹ + T)⁻¹.
        offset_variance: What G gains where bands fit their own offsets.
    """

    def __init__(self, system: HarmonicSystem, coverage: Coverage) -> None:
        self.system = system
        self.ell = system.modes.ell
        self.multiplicity = system.modes.multiplicity
        self.lowest_ell = lowest_ell(system)
        self.response = typical_response(system, coverage)
        self._precision = system.prior.blocks.copy()
        self.zero_modes = np.zeros_like(system.prior.live)
        variance = self._finite_variance()
        offsets = system.offset_weights[:2] > 0
        for field in self._starting_dead() if any(exposure.hides_any for exposure in coverage.exposures) else ():
            first = np.argmax(system.prior.live[:, field])
            self.zero_modes[:first, field] = True
            self.response[:first, :, field] = self.response[first, :, field]
            variance[:first, field] = variance[first, field]
            self._precision[:first, field, field] = 1 / variance[first, field]
        self.posterior = scaled_inverse(self._precision + self.response.mT @ self.response)
        floor = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)
        floor = np.maximum(floor - np.einsum("lii->li", self._precision), 0)
        self._bounded = self._precision + floor[:, :, None] * np.eye(len(system.fields))
        pinning = self.response[:2] * offsets[:, :, None]
        self.offset_variance = scaled_inverse(self._precision[:2] + pinning.mT @ pinning) - self.posterior[:2]
        # A mode that offsets absorb in every band costs nothing to take away.
        self.observed_zero_modes = self.zero_modes.copy()
        self.observed_zero_modes[:2] &= pinning.any(axis=1)

    def rows(self, exposures: Collection[Exposure], kind: str) -> list[int]:
        """The rows of kind "T", "E" or "B" of these exposures."""
        return [self.system.rows.index((exposure.band, kind)) for exposure in exposures]

    def fields(self, kind: str) -> list[int]:
        return [index for index, field in enumerate(self.system.fields) if field.kind == kind]

    def without(self, lost: Collection[Exposure], degrees: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The covariance of the fields, given all the exposures but those `lost`. It is always finite."""
        gone = {(exposure.band, exposure.stokes) for exposure in lost}
        kept = [(band, "I" if kind == "T" else "QU") not in gone for band, kind in self.system.rows]
        response = self.response[degrees][:, kept]
        return scaled_inverse(self._bounded[degrees] + response.mT @ response)

    def _starting_dead(self) -> list[int]:
        live = self.system.prior.live
        before = np.append(0, np.cumsum(self.multiplicity))[np.argmax(live, axis=0)]
        return [field for field in self.fields("T") if 0 < before[field] <= tuning.MOST_ZERO_MODES]

    def _finite_variance(self) -> np.ndarray:
        """The prior's variance, with a stand-in where it is free or very wide. There the rim holds a field anyway."""
        prior = self.system.prior
        variance = np.where(prior.held, prior.variance, 0)
        scale = self.ell + self.lowest_ell
        for own, held, free, response in zip(
            variance.T, prior.held.T, prior.free.T, self.response.transpose(2, 0, 1), strict=True
        ):
            if (above := held & (self.ell >= 2)).any():
                own[:] = np.where(self.ell < 2, np.minimum(own, tuning.WIDEST_LOW_PRIOR * own[np.argmax(above)]), own)
                own[free] = np.interp(self.ell[free], self.ell[above], (own * scale**2)[above]) / scale[free] ** 2
            elif free.any():
                own[free] = tuning.FREE_SIGNAL / (response[free] ** 2).sum(axis=1).max()
        return variance


def typical_response(system: HarmonicSystem, coverage: Coverage) -> np.ndarray:
    """The table (degree, row, field) of mixing times beams, in units of each row's typical noise."""
    typical = {(exposure.band, exposure.stokes): exposure.typical for exposure in coverage.exposures}
    shares = [typical.get((band, "I" if kind == "T" else "QU"), 0) for band, kind in system.rows]
    return system.blocks * np.sqrt(system.row_weights * shares)[:, None]


def lowest_ell(system: HarmonicSystem) -> float:
    """The multipole of the largest wave on the grid: one on the sphere."""
    ell = system.geometry.modes(system.geometry.lmax).ell
    return float(ell[min(1, len(ell) - 1)]) or 1.0
