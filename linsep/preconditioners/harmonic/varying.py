"""SEDs that vary over the sky take the preconditioner of their means.

A pixel's own response only rescales what the data say of a component there. So the spectrum of MK widens by the range
of the squared response, whatever the signal-to-noise.
"""

import numpy as np

from ...system import HarmonicSystem

LEAST_SHARE = 1e-8


def faintest_share(system: HarmonicSystem) -> float:
    """By what factor the lowest eigenvalue of MK may lie below that of `system.uniform`, for its SEDs' sake."""
    if not system.deviations:
        return 1.0
    mean = np.abs(system.blocks).max(axis=0)
    faintest = mean.copy()
    share = 1.0
    for deviation in system.deviations:
        rows = [row for row, (band, _) in enumerate(system.rows) if band == deviation.band]
        faintest[np.ix_(rows, deviation.fields)] *= deviation.faintest
    for least, usual in zip(system.row_weights @ faintest**2, system.row_weights @ mean**2, strict=True):
        share = min(share, least / usual) if least > 0 else share
    # With offsets, the imprint of the variation stands in for a prior at l ≤ 1, but other modes may mimic that imprint.
    stand_in, own = (np.einsum("lii->li", s.prior.covariance[:2]) for s in (system.uniform, system))
    if (narrowed := stand_in < own).any():
        share = min(share, max((stand_in[narrowed] / own[narrowed]).min(), LEAST_SHARE))
    return share
