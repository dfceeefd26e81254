"""Algebraic multigrid, by pyamg, on the pixels that the data leave to priors of any sparse form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .multigrid import weakest

WEAK = 0.1  # F over the diagonal of Q; above it, the blocks alone leave a condition number of about ten
COARSEST = 300  # nodes of the level that is factorised
# Added to the diagonal as a share of it. A hole's coarse levels are otherwise singular where a prior is.
RIDGE = 1e-13


class AggregationMultigrid:
    """One W-cycle of smoothed aggregation on F + ⊕Q, with a pixel's components as one block.

    Args:
        data: F in each pixel, as (component, component, pixel).
        priors: Each component's Q.
        smooth: (pixel, pattern): maps that cost the priors little, which every level must be able to represent.

    Attributes:
        pixels: The pixels on which the cycle acts. There may be none.
    """

    def __init__(self, data: np.ndarray, priors: Sequence[sparse.csr_array], smooth: np.ndarray) -> None:
        self.pixels = _weak_pixels(data, priors)
        data = data[:, :, self.pixels]
        # Where no band observes, the components do not interact, and a hierarchy for each is several times cheaper.
        count, labels = connected_components(data.any(axis=2))
        self._sets = [np.flatnonzero(labels == label).tolist() for label in range(count if self.pixels.size else 0)]
        self._hierarchies = [
            _hierarchy(data[own][:, own], [priors[i][self.pixels][:, self.pixels] for i in own], smooth[self.pixels])
            for own in self._sets
        ]

    def apply(self, r: np.ndarray) -> np.ndarray:
        """On vectors (pixel, component), over `pixels`."""
        z = np.empty_like(r)
        for own, hierarchy in zip(self._sets, self._hierarchies, strict=True):
            z[:, own] = hierarchy.solve(r[:, own].ravel(), maxiter=1, cycle="W", tol=0.0).reshape(len(r), -1)
        return z


def _hierarchy(data: np.ndarray, priors: Sequence[sparse.csr_array], smooth: np.ndarray) -> Any:
    import pyamg  # it takes longer to load than most small solves take

    count = len(priors)
    nodes = np.arange(len(smooth) + 1)
    matrix = sparse.bsr_array((np.moveaxis(data, 2, 0), nodes[:-1], nodes)).tocsr()
    for unit, prior in zip(np.eye(count), priors, strict=True):
        matrix += sparse.kron(prior, np.diag(unit), format="csr")
    matrix += sparse.diags_array(RIDGE * matrix.diagonal())
    return pyamg.smoothed_aggregation_solver(
        matrix if count == 1 else matrix.tobsr((count, count)),
        B=np.kron(smooth, np.eye(count)),
        smooth="energy",
        max_coarse=COARSEST,
        coarse_solver="splu",
    )


def _weak_pixels(data: np.ndarray, priors: Sequence[sparse.csr_array]) -> np.ndarray:
    """Those where the prior outweighs the data in some combination of the components."""
    root = np.sqrt([prior.diagonal() for prior in priors])
    root = np.maximum(root, 1e-6 * root.max(axis=1, keepdims=True))
    return np.flatnonzero(weakest(data / root / root[:, None], WEAK / 100) < WEAK)
