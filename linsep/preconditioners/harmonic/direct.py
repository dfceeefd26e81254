"""The exact inverse of a small K, for maps that were degraded far below their beams.

Their signal is thousands of times the noise at lmax, where no window can stop it ringing into the data.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ...operators.base import Operator
from ...operators.spaces import ProductSpace
from ...system import HarmonicSystem
from ..dense import dense_inverse

FEWEST_UNKNOWNS = 1000  # with fewer, trying CG first costs less than a second
MOST_UNKNOWNS = 7000
LARGEST_TRANSFORM = 20_000_000  # entries of one band's Y
SIGNAL_AT_LMAX = 1e3


def suits_direct(system: HarmonicSystem) -> bool:
    """Whether K is small enough to factor, and hard enough for that to pay."""
    if system.uniform is not system or system.space.ranks.size > 1:
        return False
    if not FEWEST_UNKNOWNS <= system.space.size <= MOST_UNKNOWNS:
        return False
    if max(y.shape[0] * y.shape[1] for y in system.syntheses) > LARGEST_TRANSFORM:
        return False
    prior = system.prior
    signal = prior.held_variance * np.einsum("lii->li", system.information(system.row_weights))
    last = len(signal) - 1 - np.argmax(prior.live[::-1], axis=0)
    return bool(signal[last, np.arange(len(last))].max() > SIGNAL_AT_LMAX)


def direct_inverse(system: HarmonicSystem, cache: dict[Any, Any]) -> Operator:
    """K⁻¹. `cache` keeps the last data term, for a change of prior."""
    parts = (system.mixing, *system.observations)
    if cache.get("direct", ((), None))[0] != parts:
        cache["direct"] = parts, _data_term(system)
    return dense_inverse(system, cache["direct"][1] + _sparse(system.prior.operator, system.space))


def _data_term(system: HarmonicSystem) -> np.ndarray:
    mixing = _sparse(system.mixing, system.space)
    total = np.zeros((system.space.size, system.space.size))
    syntheses = system.syntheses
    for rows, synthesis, observation in zip(system.band_space.slices, syntheses, system.observations, strict=True):
        maps = np.array([synthesis.apply(unit) for unit in np.eye(synthesis.domain.size)])
        weighted = np.array([observation.noise.apply(row) for row in maps])
        seen = observation.seen.reshape(-1)
        total += mixing[rows].T @ (maps[:, seen] @ weighted[:, seen].T @ mixing[rows])
    return total


def _sparse(per_degree: Operator, space: ProductSpace) -> sparse.csr_array:
    """Each row has at most one entry per field, so two probes per field give the entries and their columns."""
    entries, rows, columns = [], [], []
    for part in space.slices:
        ones = space.zeros()
        ones[part] = 1
        values, numbered = per_degree.apply(ones), per_degree.apply(ones * np.arange(space.size))
        rows.append(np.flatnonzero(np.abs(values) > 1e-290))
        entries.append(values[rows[-1]])
        columns.append(np.rint(numbered[rows[-1]] / entries[-1]).astype(int))
    return sparse.csr_array(
        (np.concatenate(entries), (np.concatenate(rows), np.concatenate(columns))), per_degree.shape
    )
