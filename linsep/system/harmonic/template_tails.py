"""The sky past lmax, as the bands' fitted templates see it.

White noise stands in badly for it along a template's own part past lmax. That sky is red, and the same in every band,
so an amplitude that rested on those multipoles would have far too small an error. Each band's noise therefore gains
P U Uᵀ, where the columns of U are an orthonormal basis of those parts, and P bounds the sky's power along them: n times
its peak, if n bands fit templates. The factor n makes independent errors cover a common one, since 11ᵀ ≤ n·1.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from ...model.component import Component
from ...operators.base import Operator
from ...operators.harmonic import PerDegree
from ..band_maps import BandMaps
from ..observation import Observation, finest_geometry
from . import spectra
from .reach import goes_past, peak_past, variance_past

TOLERATED_POWER = 0.1  # of the band's own noise. So much is left out of P, which spares a faint tail all the work.
# A template is fitted by ever finer modes: those below these shares of lmax, with a few steps of CG for each. On masked
# skies at nside 8 that did as well as the exact split by the Wiener filter, and more steps gained nothing.
SCALES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
STEPS = 5
ROUNDING = 1e-12  # a remainder with less than this share of the template's power is none

# U by lmax and Stokes parameters. It depends on no prior and no noise level, so a fit finds it once.
_bases: WeakKeyDictionary[BandMaps, dict[tuple[int, str], list[np.ndarray]]] = WeakKeyDictionary()


def with_template_tails(observations: Sequence[Observation], components: Sequence[Component]) -> list[Observation]:
    """The bands with P U Uᵀ, for each lmax past which a spectrum goes on. They must hold their `unresolved`."""
    finest = finest_geometry(observations)
    by_lmax: dict[int, list[Component]] = {}
    for component in components:
        if goes_past(component, lmax := spectra.component_lmax(component, finest)):
            by_lmax.setdefault(lmax, []).append(component)
    return [_with_tails(observations, band, by_lmax) for band in range(len(observations))]


def _with_tails(observations: Sequence[Observation], band: int, by_lmax: dict[int, list[Component]]) -> Observation:
    observation = observations[band]
    if not (observation.band.templates and observation.unresolved.any()):
        return observation
    grid = observation.geometry
    bands = [each.band for each in observations]
    sharing = sum(bool(each.templates) for each in bands)
    columns: list[np.ndarray] = []
    variances: list[float] = []
    for lmax, components in by_lmax.items():
        white = grid.pixel_area * np.sum([variance_past(lmax, c, bands, band, grid) for c in components], axis=0)
        peak = np.sum([peak_past(lmax, c, bands, band, grid) for c in components], axis=0)
        missing = sharing * np.maximum(peak, white) - white  # without a beam, aliasing lifts `white` above the peak
        for stokes in ("I", "QU"):
            rows = np.isin(list(observation.stokes), list(stokes))
            weight = observation.own_weight[rows].max(initial=0)
            if weight and (power := missing[rows].max() - TOLERATED_POWER / weight) > 0:
                known = _bases.setdefault(observation.maps, {})
                if (lmax, stokes) not in known:
                    known[lmax, stokes] = _basis_past(lmax, observation, rows)
                columns += known[lmax, stokes]
                variances += [power] * len(known[lmax, stokes])
    return observation.with_template_tails(columns, np.array(variances))


def _basis_past(lmax: int, observation: Observation, rows: np.ndarray) -> list[np.ndarray]:
    """The parts past `lmax` of the templates' Stokes `rows`, orthonormal over the observed area."""
    maps = observation.noise.domain
    areas = (observation.seen * rows[:, None] * observation.geometry.areas).ravel()
    basis: list[np.ndarray] = []
    for template in observation.templates:
        floor = ROUNDING * maps.dot(template, areas * template)
        if floor == 0:
            continue
        part = _part_past(lmax, observation, template, areas)
        for column in basis:
            part -= maps.dot(column, areas * part) * column
        if (power := maps.dot(part, areas * part)) > floor:
            basis.append(part / np.sqrt(power))
    return basis


def _part_past(lmax: int, observation: Observation, template: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Where `areas` is not zero, the multipoles past `lmax` of the template's smooth continuation under the mask.

    The continuation has to be red, like the sky. A step at the rim would ring in both parts and tie them together,
    and a least-squares fit up to `lmax` would take the rim's finer detail for modes that the mask hides.
    """
    grid = observation.geometry
    maps = observation.noise.domain
    seen = areas > 0
    left = np.where(seen, template, 0).astype(np.float64)
    level = seen * np.repeat([float(stokes == "I") for stokes in observation.stokes], grid.pixels.size)
    left -= maps.dot(level, areas * left) / (maps.dot(level, areas) or 1) * level
    past = maps.zeros()
    scales = min(lmax, grid.lmax) * np.array(SCALES)
    for scale in scales[scales >= 1]:
        top = min(int(np.ceil(2 * scale)), grid.lmax)
        synthesis = observation.filtered(observation.synthesis(top, observation.needed))
        ell = grid.modes(top).ell[:, None, None]
        taper = np.exp(-((ell / scale) ** 2)) * np.eye(len(observation.stokes))
        x = _take_fit(synthesis @ PerDegree(taper, synthesis.domain), areas, left)
        if top > lmax:
            past += synthesis.apply(PerDegree(taper * (ell > lmax), synthesis.domain).apply(x))
    return left + seen * past


def _take_fit(model: Operator, areas: np.ndarray, left: np.ndarray) -> np.ndarray:
    """x after a few steps of CG towards the least-squares fit of `left`, from which `model` x is taken in place."""
    x = model.domain.zeros()
    direction = model.domain.zeros()
    last_slope = np.inf
    for _ in range(STEPS):
        gradient = model.apply_adjoint(areas * left)
        slope = model.domain.dot(gradient, gradient)
        if slope <= ROUNDING * model.target.dot(left, areas * left):
            break
        direction = gradient + slope / last_slope * direction
        change = (areas > 0) * model.apply(direction)
        step = slope / model.target.dot(change, areas * change)
        x += step * direction
        left -= step * change
        last_slope = slope
    return x
