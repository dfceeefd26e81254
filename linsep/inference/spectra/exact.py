"""The mean of q and the Fisher matrix from H as a dense matrix. For a small problem that is cheaper than probes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy import sparse

from .binning import Layout, dl_to_cl
from .fields import Fields
from .moments import Moments

# Each unknown costs one product with K, and a probe about fifty. The matrices then take 0.6 GB.
MOST_UNKNOWNS = 5000


def dense_inverse_covariance(fields: Fields, each: Callable[[], None]) -> np.ndarray:
    """H = C⁻¹K⁻¹(K − C⁻¹) as (field, mode, field, mode), whole on every rank. `each` is called for every unknown."""
    system = fields.system
    space = system.space
    entries = space.indices()
    data_term = np.empty((space.whole_size, space.whole_size))
    precision = []
    selected = []
    for batch in fields.posterior.batches(range(space.whole_size)):
        units = [1.0 * (entries == entry) for entry in batch]
        for entry, unit, column in zip(batch, units, system.fixed_term.apply_many(units), strict=True):
            data_term[entry] = space.gather(column)
            precision.append(sparse.csr_array(space.gather(system.prior.operator.apply(unit))[None]))
            selected.append(sparse.csr_array(fields.select.target.gather(fields.select.apply(unit))[None]))
            each()
    prior = sparse.vstack(precision).tocoo()
    select = sparse.vstack(selected).T
    right = (select @ data_term).T
    matrix = data_term
    matrix[prior.row, prior.col] += prior.data
    dead = np.flatnonzero(np.diag(matrix) == 0)
    matrix[dead, dead] = 1
    filtered = scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix.T, overwrite_a=True), right, overwrite_b=True)
    return ((select @ prior) @ filtered).reshape(2 * (len(fields), fields.modes.whole_size))


def exact_moments(fields: Fields, layout: Layout, h: np.ndarray) -> Moments:
    multipole = fields.modes.gather(1.0 * fields.multipole).astype(int)
    modes = np.arange(len(multipole))
    by_multipole = sparse.csr_array((np.ones(len(modes)), (multipole, modes)), (layout.multipoles, len(modes)))
    trace = np.array([by_multipole @ np.diag(h[i, :, j]) for i, j in layout.pairs])
    shape = dl_to_cl(layout.multipoles)[multipole]
    fisher = np.empty((layout.size, len(layout.pairs), layout.multipoles))
    for own, (binning, xy) in enumerate(layout.spectra):
        f, g = layout.pairs[own]
        in_bins = np.array([shape * (span.start <= multipole) * (multipole < span.stop) for span in binning.spans])
        for other, (i, j) in enumerate(layout.pairs):
            products = h[i, :, f] * h[j, :, g] + h[j, :, f] * h[i, :, g]
            rows = (by_multipole @ (products @ in_bins.T)).T
            fisher[layout.places[binning.component.name, xy], other] = (
                layout.symmetry[own] * layout.symmetry[other] * rows
            )
    return Moments.without_noise(layout.binned(layout.symmetry * trace), fisher)
