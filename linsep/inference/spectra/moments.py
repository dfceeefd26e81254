"""The mean of q and its response to the spectra, however they were found."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Moments:
    """What the priors and the noise imply for q.

    Attributes:
        mean: (band power): ½ tr(P_a H).
        mean_covariance: The probes' noise in `mean`.
        fisher: (band power, spectrum, multipole): the change of the mean of q_a per unit C_l.
        fisher_scatter: For each row of the Fisher matrix, its deviations (probe, band power). Times a vector, their
            squares add up to the probes' variance of the row times that vector.
        solves: How many were spent.
        error_scale: The true error of each q over the one that the Fisher matrix implies.
    """

    mean: np.ndarray
    mean_covariance: np.ndarray
    fisher: np.ndarray
    fisher_scatter: list[np.ndarray]
    solves: int
    error_scale: np.ndarray | float = 1.0

    @classmethod
    def without_noise(cls, mean: np.ndarray, fisher: np.ndarray) -> Moments:
        size = len(mean)
        return cls(mean, np.zeros((size, size)), fisher, [np.zeros((0, size))] * size, solves=0)
