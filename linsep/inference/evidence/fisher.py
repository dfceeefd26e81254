"""Which parameters the local model may speak for, and the Fisher matrix once the probes have measured the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...operators.small_matrices import scaled_inverse
from .family import Family
from .local_model import LocalModel
from .parameters import Spectral
from .scoring import RIDGE, covariance
from .solves import Probe, Solves

# A row of the Fisher matrix of all the variances adds up to half the mean of that row's statistic, which the probes
# measure anyway. The model is refuted if the logarithm of that mean is off by this much,
MODEL_TOLERANCE = 0.2
CHANCE = 3.0  # plus this many standard deviations,
SHIFT_TOLERANCE = 0.5  # or if the difference would move a variance by this share, plus twice as many.
# A mask couples multipoles that are about 1/√(observed steradians) apart. Bins this many times as wide lose under 6%.
WIDE_BIN = 45.0
FEW_MODES = 500  # so few feel the shape of the mask, which the model does not know
MEASURED_MODES = 150  # with this many modes over all probes, a measured error is good to about 5%
MODEL_MODES = 50  # a model that is not refuted is as good as a measurement on so many
EXACT_WITHIN = 0.3  # standard deviations by which probes of a sky with no mask may differ from the model
OUT_OF_DATE = 0.2  # the change in a measured parameter that calls for a new measurement
MODEL_PROBES = 4  # the model's figure for a probe's variance counts as this many probes beside their own scatter
LEAST_SHARE = 1e-4  # of the model's information that a measured direction is taken to have


def probe_covariance(fisher: np.ndarray, shares: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """That of one probe's gradient: the model's `shares` of the information, pooled with the `estimates`' scatter."""
    deviations = (estimates - estimates.mean(axis=0)) / 2
    modelled = fisher * np.sqrt(np.outer(shares, shares))
    return (MODEL_PROBES * modelled + deviations.T @ deviations) / (MODEL_PROBES + len(estimates) - 1)


@dataclass(frozen=True)
class Trust:
    """What the probes say of the model, with one flag or number for each parameter.

    Attributes:
        is_off: The probes' mean is not the model's.
        refuted: The climb cannot steer by the model's information.
        narrow: It can from afar, but the mask couples this bin of l to its neighbours.
        rough: It can, but few modes inform this parameter, so that its error would be rough.
        overshoots: The model's control would add more scatter than it takes away.
        modes: About how many modes inform it.
    """

    is_off: np.ndarray
    refuted: np.ndarray
    narrow: np.ndarray
    rough: np.ndarray
    overshoots: np.ndarray
    modes: np.ndarray

    @classmethod
    def of(cls, family: Family, model: LocalModel, probes: Sequence[Probe], is_modelled: bool) -> Trust:
        directions = model.directions
        is_variance = np.array([parameter.freedom.is_variance for parameter in family.parameters])
        information = np.diag(model.fisher()).clip(1e-300)
        expected = directions.along(model.mean)
        is_seen = is_variance & (expected > 1e-100)
        modes = np.where(is_seen, expected**2 / (2 * information), np.inf).clip(1)
        found = np.mean([directions.along(probe.statistics) for probe in probes], axis=0)
        miss = np.log(np.divide(found, expected, out=np.ones(len(found)), where=is_seen).clip(1e-30))
        allowed = MODEL_TOLERANCE + CHANCE * np.sqrt(2 / (modes * len(probes)))
        is_off = np.abs(miss) > allowed
        controlled = np.array([directions.along(probe.statistics - probe.control) for probe in probes])
        # Where parameters trade against each other, a small error in the model can be a large one in their difference.
        inverse = covariance(family.scoring(family.zero).regularised(model.fisher()))
        shift = inverse @ (controlled.mean(axis=0) - expected) / 2
        is_off |= is_seen & (np.abs(shift) > SHIFT_TOLERANCE + 2 * CHANCE * np.sqrt(np.diag(inverse)))
        is_exact = len(model.area) == 1 and (np.abs(controlled - expected) < 2 * EXACT_WITHIN * information**0.5).all()
        return cls(
            is_off=_with_shapes(family, is_off),
            refuted=_with_shapes(family, is_off) | (not is_modelled),
            narrow=_narrow_bins(family, model) & (not is_exact),
            rough=_with_shapes(family, modes < FEW_MODES) & (not is_exact),
            overshoots=_with_shapes(family, miss < -allowed),
            modes=modes,
        )

    def probes_for(self, which: np.ndarray) -> int:
        """How many it takes to measure the information of some parameters."""
        return max(int(np.ceil(MEASURED_MODES / self.modes[which].min())), 1)

    def weight_of_model(self, which: np.ndarray, probes: int) -> float:
        """The share that it keeps beside a measurement of some parameters."""
        if (self.refuted | self.narrow)[which].any():
            return 0.0
        return float(MODEL_MODES / (MODEL_MODES + probes * self.modes[which].min()))


def _with_shapes(family: Family, flags: np.ndarray) -> np.ndarray:
    """The flags of the variances, handed on from each level to its slope and its SED."""
    flags = flags.copy()
    for shape, level in family.levels.items():
        flags[shape] = flags[level]
    return flags


def _narrow_bins(family: Family, model: LocalModel) -> np.ndarray:
    observations = model.basis.system.observations
    observed = max(observation.sky_fraction * observation.geometry.sky_area for observation in observations)
    last = model.basis.ell[-1] + 1
    widths = [
        min(p.span[1], last) - p.span[0] if isinstance(p, Spectral) and p.form == "bin" else np.inf
        for p in family.parameters
    ]
    return np.array(widths) * observed**0.5 < WIDE_BIN


@dataclass(frozen=True)
class Measurement:
    """The `columns` of the Fisher matrix that belong to the parameters `which`, as measured at some `values`."""

    which: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    probes: int

    @classmethod
    def make(
        cls, solves: Solves, which: np.ndarray, modelled: np.ndarray, values: np.ndarray, probes: int
    ) -> Measurement:
        """It is taken along the principal axes of the `modelled` matrix, so that a near degeneracy loses no digits."""
        own = modelled[np.ix_(which, which)]
        norm = np.sqrt(np.diag(own))
        strengths, axes = np.linalg.eigh(own / np.outer(norm, norm) + RIDGE * np.eye(len(own)))
        whitener = (axes / np.sqrt(strengths) @ axes.T) / norm[:, None]
        products = solves.fisher_times(list(whitener.T @ np.eye(len(which))[which]), probes)
        whitened = whitener.T @ products[which]
        shares, turn = np.linalg.eigh((whitened + whitened.T) / 2)
        inverse = np.linalg.inv(whitener)
        columns = products @ inverse
        columns[which] = inverse.T @ (turn * shares.clip(LEAST_SHARE) @ turn.T) @ inverse
        return cls(which, columns, values, probes)

    def blended(self, modelled: np.ndarray, weight: float) -> Measurement:
        return replace(self, columns=(1 - weight) * self.columns + weight * modelled[:, self.which])

    def holds_at(self, values: np.ndarray) -> bool:
        return bool(np.abs(values - self.values)[self.which].max() <= OUT_OF_DATE)

    def covers(self, which: np.ndarray, probes: int) -> bool:
        return not (which & ~self.which).any() and probes <= self.probes

    def completed_by(self, modelled: np.ndarray) -> np.ndarray:
        """The whole matrix. The model gives what the other parameters know once the measured ones are marginalised."""

        def explained(columns: np.ndarray) -> np.ndarray:
            return columns @ scaled_inverse(columns[self.which], RIDGE) @ columns.T

        rest = ~self.which
        whole = np.zeros(modelled.shape)
        whole[np.ix_(rest, rest)] = (modelled - explained(modelled[:, self.which]) + explained(self.columns))[
            np.ix_(rest, rest)
        ]
        whole[:, self.which] = self.columns
        whole[self.which] = self.columns.T
        return whole
