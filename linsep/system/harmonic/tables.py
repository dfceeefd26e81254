"""The tables of the components' response and prior, with a row for each degree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...model.component import Component
from ...operators.geometry import Geometry
from ...operators.spaces import ProductSpace
from ..mixing import mixing_matrix
from ..observation import Observation
from ..prior_maps import prior_terms
from ..unknowns import Field
from . import spectra


class PriorTables(NamedTuple):
    """The table (degree, field, field) of the covariance, and the vectors μ and Λt, or None for zero."""

    covariance: np.ndarray
    mean: np.ndarray | None
    coupling: np.ndarray | None


def response_table(
    observations: Sequence[Observation],
    components: Sequence[Component],
    fields: Sequence[Field],
    rows: Sequence[tuple[int, str]],
) -> np.ndarray:
    """The table (degree, row, field) of mixing times beams. The columns of noise fields are zero."""
    bands = [observation.band for observation in observations]
    names = [component.name for component in components]
    mixing = {"T": mixing_matrix(bands, components)}
    if any(field.kind != "T" and field.band is None for field in fields):
        mixing["E"] = mixing["B"] = mixing_matrix(bands, components, polarized=True)
    columns = np.zeros((len(rows), len(fields)))
    for row, (band, kind) in enumerate(rows):
        for index, field in enumerate(fields):
            if field.kind == kind and field.band is None:
                columns[row, index] = mixing[kind][band, names.index(field.component)]
    degrees = observations[0].geometry.modes(max(field.lmax for field in fields)).degrees
    blocks = np.zeros((degrees, len(rows), len(fields)))
    for index, observation in enumerate(observations):
        mine = [row for row, (band, _) in enumerate(rows) if band == index]
        # A band's beam is needed only as far as the components that it sees.
        lmax = max((fields[seen].lmax for seen in np.flatnonzero(columns[mine].any(axis=0)).tolist()), default=0)
        transfer = observation.transfer(lmax)
        blocks[: len(transfer), mine] = transfer[:, :, None] * columns[mine]
    return blocks


def prior_tables(
    components: Sequence[Component], fields: Sequence[Field], space: ProductSpace, geometry: Geometry
) -> PriorTables:
    degrees = geometry.modes(max(field.lmax for field in fields)).degrees
    covariance = np.zeros((degrees, len(fields), len(fields)))
    vectors: dict[str, np.ndarray] = {}
    for component in components:
        mine = [i for i, field in enumerate(fields) if field.component == component.name and field.band is None]
        kinds = "".join(fields[index].kind for index in mine)
        lmax = fields[mine[0]].lmax
        # An entropy prior's Gaussian limit is C 2m/α, but a template is correlated with a field of spectrum C.
        prior = component.prior_or_flat
        limit = 1 if prior.is_gaussian else 1 / prior.precision_factor
        unconditioned = spectra.covariance(component, kinds, geometry, lmax) / limit
        own, mean, coupling = prior_terms(component, kinds, unconditioned, geometry, lmax)
        block = slice(mine[0], mine[-1] + 1)
        covariance[: len(own), block, block] = own * limit
        entries = slice(space.slices[mine[0]].start, space.slices[mine[-1]].stop)
        for name, values in (("mean", mean), ("coupling", coupling)):
            if values is not None:
                vectors.setdefault(name, space.zeros())[entries] = values.reshape(-1)
    return PriorTables(covariance, vectors.get("mean"), vectors.get("coupling"))


def fix_modes_lost_to_offsets(
    covariance: np.ndarray,
    blocks: np.ndarray,
    observations: Sequence[Observation],
    rows: Sequence[tuple[int, str]],
    structured: Sequence[int],
) -> None:
    """A monopole or dipole that every band which sees it could absorb in its offsets is fixed at zero.

    The `structured` fields keep theirs: they are multiplied by a map, and no offset absorbs the product.
    """
    for degree in range(min(2, len(blocks))):
        absorbs = np.array([kind == "T" and observations[band].fits_degree(degree) for band, kind in rows])
        lost = blocks[degree, absorbs].any(axis=0) & ~blocks[degree, ~absorbs].any(axis=0)
        lost[list(structured)] = False
        covariance[degree, lost, :] = covariance[degree, :, lost] = 0
