"""E modes in a mask that hold no B.

A windowed E field has B at the rim, which a weak prior on B forbids. So only as much of E as B could match goes
through the plain windows. The excess is windowed apart and its B is dropped, which spreads it over the data.

That leak is then reflected back. With P the projection on E and Θ the observed pixels, PΘP has the eigenvalue 0 on
the pure E modes in the mask, and ½ on the ambiguous modes that a window adds: exactly so beside a straight or round
rim, and nearly so beside any other. So 1 − 2 PΘP removes those and keeps the pure ones, whatever the mask's topology.
"""

from collections.abc import Sequence

import numpy as np

from ...operators.base import Diagonal, Operator
from ...operators.harmonic import PerDegree
from . import tuning
from .channels import Channel
from .coverage import Exposure
from .grids import weigh
from .region import Region
from .uniform import UniformModel
from .windows import Hidden, Placed, place, windowed_covariance

ONLY_E = np.array([[1.0], [0.0]])


def split_off_pure_e(
    model: UniformModel, exposures: Sequence[Exposure], covariance: np.ndarray
) -> tuple[np.ndarray, list[Placed]]:
    """The fields' `covariance` without the excess of E over B, and a channel of E alone for each excess.

    The excess loses its correlation with T, which moves an eigenvalue of MK by at most the correlation coefficient.
    """
    sees_e, sees_b = (model.response[:, model.rows(exposures, kind)] for kind in "EB")
    allowed = sees_b @ covariance @ sees_b.mT + np.eye(len(exposures))
    is_e = np.isin(np.arange(covariance.shape[1]), model.fields("E"))
    found = []
    for field in model.fields("E"):
        variance = covariance[:, field, field]
        # In a gap the other bands tie the components together, so all the E fields that go with this one go along.
        along = covariance[:, :, field] * is_e / np.where(variance > 0, variance, 1)[:, None]
        response = (sees_e @ along[:, :, None])[:, :, 0]
        e_over_b = variance * np.sum(response * np.linalg.solve(allowed, response[:, :, None])[:, :, 0], axis=1)
        if e_over_b.max() < tuning.LEAST_E_OVER_B:
            continue
        shared = tuning.SHARED_E / np.maximum(e_over_b, tuning.SHARED_E)
        shrink = np.tile(np.eye(len(is_e)), (len(variance), 1, 1))
        shrink[:, :, field] -= (1 - np.sqrt(shared))[:, None] * along
        covariance = shrink @ covariance @ shrink.mT
        norm = np.linalg.norm(response, axis=1)
        mix = response / np.where(norm > 0, norm, 1)[:, None]
        channel = Channel(exposures, model.ell, mix, sees_e.mT @ mix[:, :, None], (1 - shared) * variance * norm**2)
        lmax = min(tuning.PURE_E_HEADROOM * channel.reach(0), model.ell[norm > 0].max())
        found.append(place(channel, int(lmax), model.lowest_ell))
    return covariance, found


def pure_covariance(item: Placed, region: Region, lowest_ell: float) -> Operator:
    """The covariance of a channel of E alone, inside its region, on the channel's modes."""
    grid = item.grid
    modes = grid.modes(item.lmax)
    as_e = PerDegree(np.tile(ONLY_E, (modes.degrees, 1, 1)), modes, grid.fields(item.lmax, "QU"))
    hidden = region.hidden(grid)
    inside, outside = (grid.synthesis(item.lmax, "QU", share > 0) @ as_e for share in (hidden, 1 - hidden))
    signal = tuning.PURE_E_SHARE * item.channel.signal[:, None, None] * (ONLY_E @ ONLY_E.T)
    covariance = inside.T @ windowed_covariance([Hidden(item.channel, grid, region)], signal, lowest_ell) @ inside
    minus_twice_seen = (2 * (hidden - 1) * grid.quadrature()).astype(np.float32)
    reflection = outside.T @ weigh([grid], ["QU"], [minus_twice_seen]) @ outside + Diagonal(modes)
    for _ in range(tuning.REFLECTIONS):
        covariance = reflection @ covariance @ reflection
    return covariance
