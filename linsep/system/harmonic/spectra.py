"""A component's prior as a table of covariances."""

import numpy as np

from ...errors import InputError
from ...model.component import Component, DefaultLmax
from ...model.term import Term
from ...operators.geometry import Geometry
from ..arrays import as_table
from ..unknowns import Unknowns

ROWS = ("TT", "EE", "BB", "TE")
# Perfect correlation leaves the precision undefined, and this is as near as double precision carries.
LARGEST_CORRELATION = 1 - 1e-9


def given_spectra(component: Component) -> np.ndarray | None:
    """The prior's spectra as the rows TT, EE, BB and TE, once checked; None if it has none."""
    given = component.prior_or_flat.spectra()
    if given is None:
        return None
    rows = as_table(given, "spectrum", component.error, infinite=True)
    if len(rows) not in (1, 4):
        raise component.error(f"a spectrum is one row, or the rows TT, EE, BB and TE; got shape {rows.shape}")
    rows = np.pad(rows, ((0, 4 - len(rows)), (0, 0)))
    for name, row in zip(ROWS[:3], rows, strict=False):
        if (row < 0).any():
            raise component.error(f"its {name} spectrum is negative at l = {np.argmax(row < 0)}")
    rows[1:, :2] = 0  # spin-2 fields start at l = 2
    free = np.isinf(rows[:2]).any(axis=0)
    bound = np.sqrt(np.where(free, 0, rows[0])) * np.sqrt(np.where(free, 0, rows[1]))
    if (excess := ~free & (np.abs(rows[3]) > bound * (1 + 1e-6))).any():
        raise component.error(f"its spectra have TE² > TT·EE at l = {np.argmax(excess)}, which no field can have")
    rows[3] = np.clip(rows[3], -LARGEST_CORRELATION * bound, LARGEST_CORRELATION * bound)
    return rows


def field_kinds(component: Component, polarized_data: bool) -> str:
    """Which of T, E and B the component has among the unknowns."""
    spectra = given_spectra(component)
    stokes = component.stokes
    if stokes is None:
        has_t, has_p = (True, False) if spectra is None else (spectra[0].any(), spectra[1:3].any())
        stokes = "I" if not has_p else "IQU" if has_t else "QU"
    if "Q" in stokes and not component.prior_or_flat.is_gaussian:
        raise component.error("an entropy prior is for intensity only, not polarisation")
    if "Q" in stokes and spectra is not None and not spectra[1:3].any():
        raise component.error(f"`stokes` is {stokes!r}, but its prior has no EE or BB; give the rows TT, EE, BB, TE")
    if stokes == "QU" and not polarized_data:
        raise component.error("it is only polarised, but no band has Q and U")
    return {"I": "T", "QU": "EB", "IQU": "TEB" if polarized_data else "T"}[stokes]


def component_lmax(component: Component, geometry: Geometry) -> int:
    """Its own lmax, once checked, or else where its spectrum or the finest grid ends. `reach` has the defaults."""
    spectra = given_spectra(component)
    end = np.inf if spectra is None else spectra.shape[1] - 1
    if component.lmax is None:
        return int(min(end, geometry.lmax))
    if isinstance(component.lmax, DefaultLmax):  # it may have been chosen for an earlier prior
        return int(min(end, component.lmax))
    if component.lmax > end:
        raise component.error(f"its spectrum ends at l = {end}, short of lmax = {component.lmax}")
    if component.lmax > 4 * geometry.lmax + 64:
        raise component.error(f"lmax = {component.lmax} is far past l = {geometry.lmax}, where the finest map ends")
    return int(component.lmax)


def covariance(component: Component, kinds: str, geometry: Geometry, lmax: int) -> np.ndarray:
    """The table (degree, field, field) of the prior covariance, with θ applied. ∞ marks a free mode."""
    prior = component.prior_or_flat
    degrees = geometry.modes(lmax).degrees
    if (spectra := given_spectra(component)) is not None:
        rows = geometry.sample(spectra, lmax)
    else:
        try:
            rows = np.tile(prior.variances(geometry, lmax), (4, 1))
        except InputError as cause:
            raise component.error(str(cause)) from None
        rows[3] = rows[1:, :2] = 0
    theta = np.broadcast_to(prior.precision_factor, 3)
    table = np.zeros((degrees, 3, 3))
    for i in range(3):
        table[:, i, i] = rows[i] / theta[i] if theta[i] else np.where(rows[i] > 0, np.inf, 0)
    if theta[0] and theta[1]:
        table[:, 0, 1] = table[:, 1, 0] = rows[3] / np.sqrt(theta[0] * theta[1])
    kept = ["TEB".index(kind) for kind in kinds]
    return table[:, kept][:, :, kept]


def narrowed_by(term: Term, covariance: np.ndarray, unknowns: Unknowns) -> np.ndarray:
    """The table `covariance`, with each variance narrowed by the spectra that `term` states."""
    covariance = covariance.copy()
    for name, given in term.spectra.items():
        if name not in unknowns.lmax:
            raise term.error(f"its `spectra` name {name!r}, but the components are {list(unknowns.lmax)}")
        rows = as_table(given, f"spectrum of {name!r}", term.error, infinite=True)
        for index in unknowns.indices(name):
            field = unknowns.fields[index]
            stated = unknowns.geometry.sample(rows["TEB".index(field.kind) % len(rows)], field.lmax)
            where = np.flatnonzero((stated > 0) & (stated < np.inf) & (covariance[: len(stated), index, index] > 0))
            narrow(covariance, where, index, 1 / stated[where])
    return covariance


def narrow(covariance: np.ndarray, degrees: np.ndarray, field: int, precision: np.ndarray | float) -> None:
    """Add to the inverse of one field's variance at these `degrees`, in place, and keep its correlations."""
    before = covariance[degrees, field, field]
    after = 1 / (1 / before + precision)
    cross = covariance[degrees, field] * np.sqrt(after / before)[:, None].clip(1e-150)
    covariance[degrees, field] = covariance[degrees, :, field] = cross
    covariance[degrees, field, field] = after
