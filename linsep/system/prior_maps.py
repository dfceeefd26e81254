"""What is known of a component's own sky in advance: a prior mean, or a template (Eq. 7 to 9)."""

from typing import Any

import numpy as np

from ..model.component import Component
from ..operators.geometry import Geometry
from ..operators.harmonic import HarmonicSpace, PerDegree
from ..operators.spaces import ProductSpace
from .arrays import as_real, as_table, is_good
from .beams import BEAM_FLOOR, beam_table

SPECTRUM_MISMATCH = 100  # a template's power may differ from its stated spectrum by this factor
MODES_PER_BIN = 200  # a template's own power is measured in bins of this many modes, which makes it good to 10%


def coefficients(
    values: Any, what: str, component: Component, kinds: str, geometry: Geometry, lmax: int, *, is_alm: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A map or alm as rows (field, coefficient), and the table (degree, field) of the modes that it covers."""
    array = np.ma.filled(values, np.nan) if is_alm else as_real(values, what, component.error)
    if holes := np.count_nonzero(~is_good(array.real) | ~is_good(array.imag)):
        raise component.error(f"its {what} has {holes} NaN, infinite or UNSEEN values; fill them in first")
    try:
        grid, leading = (geometry, array.shape[: -geometry.alm_ndim]) if is_alm else geometry.grid_of(array.shape)
        rows = array if leading else array[None]
        given = {(): "T", (1,): "T", (2,): "EB", (3,): "TEB"}.get(leading, "")
        if not set(given) & set(kinds):
            raise ValueError(f"its shape {array.shape} holds none of the component's fields ({kinds})")
        known, reach = _from_alm(rows, geometry, lmax) if is_alm else _from_maps(rows, given, grid, lmax)
    except ValueError as cause:
        raise component.error(f"its {what} does not fit: {cause}") from None
    modes = geometry.modes(lmax)
    stack = np.array([known[given.index(kind)] if kind in given else modes.zeros() for kind in kinds])
    return stack, (modes.ell <= reach)[:, None] & np.array([kind in given for kind in kinds])


def _from_alm(rows: np.ndarray, geometry: Geometry, lmax: int) -> tuple[list[np.ndarray], float]:
    return [geometry.from_alm(row, lmax) for row in rows], geometry.alm_reach(rows[0])


def _from_maps(rows: np.ndarray, kinds: str, grid: Geometry, lmax: int) -> tuple[list[np.ndarray], float]:
    reach = min(lmax, grid.lmax)
    stokes = {"T": "I", "EB": "QU", "TEB": "IQU"}[kinds]
    x = grid.analyse(grid.extend(rows).astype(np.float64).reshape(-1), reach, stokes)
    return [grid.from_alm(grid.to_alm(part, reach), lmax) for part in grid.fields(reach, stokes).split(x)], reach


def prior_terms(
    component: Component, kinds: str, covariance: np.ndarray, geometry: Geometry, lmax: int
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The covariance that is left given the template, the mean μ, and Λt. The last two are (field, coefficient)."""
    modes = geometry.modes(lmax)
    template = component.template
    mean = coupling = None
    if component.mean is not None:
        is_alm = np.iscomplexobj(component.mean)
        mean = coefficients(component.mean, "mean", component, kinds, geometry, lmax, is_alm=is_alm)[0]
    if template is None:
        return covariance, mean, coupling
    is_alm = template.map is None
    t, covered = coefficients(
        template.alm if is_alm else template.map, "template", component, kinds, geometry, lmax, is_alm=is_alm
    )
    reach = int(min(lmax, np.ceil(modes.ell[covered.any(axis=1)].max())))
    beam = np.zeros(covered.shape)
    known = beam_table(
        template.beam, template.fwhm, kinds, geometry, reach, lambda c: component.error(f"template: {c}")
    )
    beam[: len(known)] = known
    variance = np.einsum("lii->li", covariance)
    covered &= (np.abs(beam) > BEAM_FLOOR) & (variance > 0)
    unbeam = np.divide(1, beam, out=np.zeros_like(beam), where=covered)
    t *= unbeam[modes.degree].T

    def table(values: Any, what: str) -> np.ndarray:
        return _per_degree(values, what, component, kinds, geometry, lmax, reach)

    if template.coupling is not None:
        return covariance, mean, table(template.coupling, "coupling")[modes.degree].T * t
    if np.isinf(variance).all():
        raise component.error("a template's correlation needs a prior with a spectrum, not a flat one")
    covered &= np.isfinite(variance)
    signal = np.where(covered, variance, 1.0)
    if template.cl is None:
        covered &= modes.ell[:, None] >= 2  # a map's zero level is arbitrary, and would swamp the first bin's power
        ratio = _power_ratio(t, signal, covered, modes)
    elif (ratio := table(template.cl, "spectrum") * unbeam**2 / signal).min() < 0:
        raise component.error("its template's spectrum is negative")
    else:
        _check_spectrum(component, t, np.where(covered, ratio * signal, 0), modes)
    covered &= ratio > 0
    r = np.where(covered, table(template.correlation, "correlation"), 0.0)
    gain, covariance = _conditioned(covariance, r)
    gain /= np.sqrt(np.where(covered, ratio, 1.0))[:, None, :]
    shift = PerDegree(gain, ProductSpace([modes] * len(kinds))).apply(t.reshape(-1)).reshape(t.shape)
    return covariance, shift if mean is None else mean + shift, None


def _conditioned(covariance: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tables of ∂μ/∂y and of the covariance, given each field's y = r s + independent noise of variance (1 − r²) C.

    For one field they are r and C (1 − r²), which is Λ = −r / [(1 − r²) √(C Cᵗ)]. TE carries news between T and E.
    """
    cross = r[:, :, None] * np.where(np.isfinite(covariance), covariance, 0)
    own = np.where(r != 0, np.einsum("lii->li", covariance), 1)
    gain = np.linalg.solve(np.where(np.eye(r.shape[1], dtype=bool), own[:, None], cross * r[:, None, :]), cross).mT
    return gain, covariance - gain @ cross


def _check_spectrum(component: Component, t: np.ndarray, stated: np.ndarray, modes: HarmonicSpace) -> None:
    """A slip of units between a template and its `cl` would scale the prior's mean, and not its confidence."""
    used = (stated > 0) & (modes.ell[:, None] >= 2)
    weights = (modes.multiplicity[:, None] * used)[used]
    excess = np.column_stack([modes.spectrum(row) for row in t])[used] / stated[used]
    factor = weights @ excess / max(weights.sum(), 1)
    if factor > SPECTRUM_MISMATCH or 0 < factor < 1 / SPECTRUM_MISMATCH:
        raise component.error(
            f"its template has {factor:.1e} times the power of its `cl`, which must be C_l in the template's unit "
            "squared; correct it, or leave it out to have it measured"
        )


def _power_ratio(t: np.ndarray, signal: np.ndarray, covered: np.ndarray, modes: HarmonicSpace) -> np.ndarray:
    """Cᵗ/C, averaged in bins. The ratio is nearly flat even where both spectra are steep."""
    below = np.cumsum(modes.multiplicity) - modes.multiplicity
    bins = np.minimum(below // MODES_PER_BIN, max(modes.whole_size // MODES_PER_BIN - 1, 0))
    ratio = np.empty(signal.shape)
    for field, row in enumerate(t):
        weight = modes.multiplicity * covered[:, field]
        total = np.bincount(bins, weight * modes.spectrum(row) / signal[:, field])
        ratio[:, field] = (total / np.maximum(np.bincount(bins, weight), 1))[bins]
    return ratio


def _per_degree(
    values: Any, what: str, component: Component, kinds: str, geometry: Geometry, lmax: int, reach: int
) -> np.ndarray:
    """A number, one row from l = 0 or the rows T, E and B, as a table (degree, field)."""
    what = f"template's {what}"
    rows = as_table(np.full(lmax + 1, values) if np.ndim(values) == 0 else values, what, component.error)
    if rows.shape[1] <= reach:
        raise component.error(f"its {what} ends at l = {rows.shape[1] - 1}, short of l = {reach}")
    if len(rows) not in (1, 3, 4):
        raise component.error(f"its {what} must be one row or the rows T, E and B, not of shape {rows.shape}")
    return geometry.sample(rows[["TEB".index(kind) % len(rows) for kind in kinds]], lmax).T
