"""A component's prior as a table of covariances."""

import numpy as np

from ...model.component import Component
from ...model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior
from ...operators.geometry import Geometry
from ..arrays import as_table

ROWS = ("TT", "EE", "BB", "TE")
# Perfect correlation leaves the precision undefined, and this is as near as double precision carries.
LARGEST_CORRELATION = 1 - 1e-9


def given_spectra(component: Component) -> np.ndarray | None:
    """The prior's spectra as the rows TT, EE, BB and TE, once checked; None if it has none."""
    if not isinstance(component.prior, HarmonicPrior | EntropyPrior):
        return None
    rows = as_table(component.prior.cl, "spectrum", component.error, infinite=True)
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
    spectra, stokes = given_spectra(component), component.stokes
    if stokes is None:
        has_t, has_p = (True, False) if spectra is None else (spectra[0].any(), spectra[1:3].any())
        stokes = "I" if not has_p else "IQU" if has_t else "QU"
    if "Q" in stokes and isinstance(component.prior, EntropyPrior):
        raise component.error("an entropy prior is for intensity only, not polarisation")
    if "Q" in stokes and spectra is not None and not spectra[1:3].any():
        raise component.error(f"`stokes` is {stokes!r}, but its prior has no EE or BB; give the rows TT, EE, BB, TE")
    if stokes == "QU" and not polarized_data:
        raise component.error("it is only polarised, but no band has Q and U")
    return {"I": "T", "QU": "EB", "IQU": "TEB" if polarized_data else "T"}[stokes]


def component_lmax(component: Component, geometry: Geometry) -> int:
    spectra = given_spectra(component)
    end = np.inf if spectra is None else spectra.shape[1] - 1
    if component.lmax is None:
        return int(min(end, geometry.lmax))
    if component.lmax > end:
        raise component.error(f"its spectrum ends at l = {end}, short of lmax = {component.lmax}")
    if component.lmax > 4 * geometry.lmax + 64:
        raise component.error(f"lmax = {component.lmax} is far past l = {geometry.lmax}, where the finest map ends")
    return int(component.lmax)


def covariance(component: Component, kinds: str, geometry: Geometry, lmax: int) -> np.ndarray:
    """The table (degree, field, field) of the prior covariance, with θ applied. ∞ marks a free mode."""
    prior, degrees = component.prior, geometry.modes(lmax).degrees
    spectra, theta = given_spectra(component), np.ones(3)
    if spectra is not None:
        rows = geometry.sample(spectra, lmax)
    else:
        rows = np.full((4, degrees), np.inf)
        if isinstance(prior, LaplacianPrior):
            with np.errstate(divide="ignore"):
                rows[:3] = geometry.pixel_area / (1 - geometry.smoothing(lmax)) ** 2
        rows[3] = rows[1:, :2] = 0
    if isinstance(prior, EntropyPrior):
        theta *= prior.weight / (2 * prior.m)  # its Gaussian limit
    elif prior is not None and prior.theta is not None:
        theta *= prior.theta
    table = np.zeros((degrees, 3, 3))
    for i in range(3):
        table[:, i, i] = rows[i] / theta[i] if theta[i] else np.where(rows[i] > 0, np.inf, 0)
    if theta[0] and theta[1]:
        table[:, 0, 1] = table[:, 1, 0] = rows[3] / np.sqrt(theta[0] * theta[1])
    kept = ["TEB".index(kind) for kind in kinds]
    return table[:, kept][:, :, kept]
