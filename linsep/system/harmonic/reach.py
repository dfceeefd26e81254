"""Where a component ends by default, and what its prior puts into each band from beyond there.

A real sky does not end at lmax, and a grid does not separate its last multipoles. So a spectrum that goes on is cut
where it stops mattering or being resolved, and the rest counts as white noise of variance

    σ² = Σ_components f² Σ_{l > lmax} (2l + 1) C_l b_l² / 4π.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...model.band import Band
from ...model.component import Component, DefaultLmax
from ...operators.geometry import FIELDS, Geometry
from ..beams import isotropic_transfer
from ..mixing import band_response
from ..observation import Observation, finest_geometry
from . import spectra

log = logging.getLogger("linsep")

# A component ends where its power falls below this share of the noise, with all bands combined. The solution would
# recover no more than that share of the power of later modes.
FAINTEST_SIGNAL = 0.01
# One that is still this strong where the grid ends stops a little sooner, which raises the tail that damps its ringing
# around a mask. On a deep map at nside 32, that took 28 iterations in place of 37, for an error larger by 3%.
STRONG_SIGNAL = 100.0
STRONG_REACH = 0.95
FEWEST_MODES = 121  # but it keeps so many (l ≤ 10), so that even a faint one has a level and a slope to fit
NEGLIGIBLE_TAIL = 1e-5  # of a band's own variance; below this its noise is left as it is
NOTABLE_TAIL = 0.1  # of the variance of a noise model, to which nothing can be added


def with_default_lmax(
    observations: Sequence[Observation], components: Sequence[Component], *, again: bool = True
) -> list[Component]:
    """The components, with an lmax in each that had none and whose spectrum goes on past the finest grid.

    With `again`, an lmax that was chosen so before is chosen anew.
    """
    finest = finest_geometry(observations)
    settled = []
    for component in components:
        if again and isinstance(component.lmax, DefaultLmax):
            component = replace(component, lmax=None)
        if component.lmax is None and goes_past(component, finest.lmax):
            component = replace(component, lmax=_default_lmax(observations, component))
        settled.append(component)
    return settled


def goes_past(component: Component, lmax: int) -> bool:
    """Whether the component's spectrum has power past `lmax`."""
    return bool(_power(component)[:, lmax + 1 :].any())


def lmax_reason(component: Component, lmax: int) -> str:
    """Why the component ends at `lmax`, for users to read."""
    if isinstance(component.lmax, DefaultLmax):
        return component.lmax.reason
    if component.lmax is not None:
        return "as given"
    given = spectra.given_spectra(component)
    return "its spectrum ends here" if given is not None and given.shape[1] == lmax + 1 else "the finest map ends here"


def _default_lmax(observations: Sequence[Observation], component: Component) -> DefaultLmax:
    finest = finest_geometry(observations)
    resolved = max(observation.geometry.resolved_lmax for observation in observations)
    by_grid = "the maps resolve no more"
    # Only a Gaussian of zero mean is as faint as its spectrum says.
    if component.mean is not None or component.template is not None or not component.prior_or_flat.is_gaussian:
        return DefaultLmax(resolved, by_grid)
    power = _power(component, free=np.inf)[:, : resolved + 1]
    information = sum(_information(observations, band, component, resolved) for band in range(len(observations)))
    with np.errstate(invalid="ignore"):
        signal = np.nan_to_num(power * information).max(axis=0)
    lmax = int(np.flatnonzero(signal > FAINTEST_SIGNAL).max(initial=0))
    if lmax == resolved and signal[lmax] > STRONG_SIGNAL and not finest.is_flat:
        return DefaultLmax(round(STRONG_REACH * lmax), by_grid)
    if any(lmax == observation.geometry.resolved_lmax for observation in observations):
        return DefaultLmax(lmax, by_grid)
    lmax = min(max(lmax, _lmax_holding(FEWEST_MODES, finest)), resolved)
    return DefaultLmax(lmax, f"its signal-to-noise falls below {FAINTEST_SIGNAL:g}")


def _lmax_holding(count: int, grid: Geometry) -> int:
    modes = grid.modes(grid.lmax)
    return int(np.ceil(modes.ell[np.cumsum(modes.multiplicity) <= count].max()))


def _power(component: Component, free: float = 0.0) -> np.ndarray:
    """The rows TT, EE and BB from l = 0 with θ applied, and `free` for ∞. There are no columns without a spectrum."""
    given = spectra.given_spectra(component)
    if given is None:
        return np.zeros((3, 0))
    theta = np.broadcast_to(component.prior_or_flat.precision_factor, 3)[:, None]
    power = np.divide(given[:3], theta, out=np.where(given[:3] > 0, np.inf, 0), where=theta > 0)
    has_field = [[kind in FIELDS[component.stokes or "IQU"]] for kind in "TEB"]
    return np.where(has_field, np.where(np.isinf(power), free, power), 0)


def _squared_response(component: Component, bands: Sequence[Band], band: int, grid: Geometry, lmax: int) -> np.ndarray:
    """f² b_l² as the rows T, E and B from l = 0, with zeros for what the band does not hold."""
    response = np.zeros((3, lmax + 1))
    for kind, beam in zip(FIELDS[bands[band].stokes], isotropic_transfer(bands[band], grid, lmax), strict=True):
        response["TEB".index(kind)] = np.mean(band_response(component, bands, band, kind != "T") ** 2) * beam**2
    return response


def _information(observations: Sequence[Observation], band: int, component: Component, lmax: int) -> np.ndarray:
    """The band's inverse noise power in the component's unit, as the rows T, E and B, as far as its grid resolves."""
    observation = observations[band]
    grid = observation.geometry
    ell = np.arange(lmax + 1)
    weights = np.zeros((3, lmax + 1))
    for row, (kind, weight) in enumerate(zip(FIELDS[observation.stokes], observation.own_weight, strict=True)):
        weights["TEB".index(kind)] = weight * (ell <= grid.resolved_lmax)
        for part in observation.correlated:
            if part.rows.start <= row < part.rows.stop:
                total = np.maximum(part.stated[:, row - part.rows.start], part.white)
                weights["TEB".index(kind)] *= part.white / np.interp(ell, grid.modes(grid.lmax).ell, total)
    return weights * _squared_response(component, [each.band for each in observations], band, grid, lmax)


def with_unresolved_sky(observations: Sequence[Observation], components: Sequence[Component]) -> list[Observation]:
    """The bands, with the variance of what the components' priors hold past their lmax in place of any earlier one."""
    finest = finest_geometry(observations)
    bands = [observation.band for observation in observations]
    variances = [np.zeros(len(band.stokes)) for band in bands]
    for component in components:
        if goes_past(component, lmax := spectra.component_lmax(component, finest)):
            for band, observation in enumerate(observations):
                variances[band] += variance_past(lmax, component, bands, band, observation.geometry)
    return list(map(_with_variance, observations, variances))


def variance_past(lmax: int, component: Component, bands: Sequence[Band], band: int, grid: Geometry) -> np.ndarray:
    """For each Stokes parameter of one band, the variance in µK² of what the component's modes to `lmax` leave out."""
    power = _power(component)
    ell = np.arange(power.shape[1])
    left_out = 1.0 * (ell > lmax)
    if grid.is_flat:  # its modes fill a square, which holds only a part of each ring past π over a pixel's side
        outside = 4 / np.pi * np.arccos(np.pi / np.maximum(ell * grid.pixel_area**0.5, np.pi))
        left_out = np.maximum(left_out, np.minimum(outside, 1))
    response = _squared_response(component, bands, band, grid, ell[-1])
    t, e, b = (power * response) @ (left_out * (2 * ell + 1) / (4 * np.pi))
    return np.array([t if stokes == "I" else (e + b) / 2 for stokes in bands[band].stokes])


def peak_past(lmax: int, component: Component, bands: Sequence[Band], band: int, grid: Geometry) -> np.ndarray:
    """For each Stokes parameter of one band, the component's largest f² C_l b_l² past `lmax`, in µK² sr."""
    power = _power(component)
    response = _squared_response(component, bands, band, grid, power.shape[1] - 1)
    t, e, b = (power * response)[:, lmax + 1 :].max(axis=1)
    return np.array([t if stokes == "I" else max(e, b) for stokes in bands[band].stokes])


def _with_variance(observation: Observation, variances: np.ndarray) -> Observation:
    share = observation.share_of_noise(variances) if variances.any() else 0.0
    if observation.band.noise is not None and share > NOTABLE_TAIL:
        log.warning(
            "band %r: the sky past lmax has %.2g times the variance of its noise, but cannot be added to a noise "
            "model; raise the components' lmax, or include it in the model and end their spectra at lmax",
            observation.name,
            share,
        )
    is_counted = observation.band.noise is None and share > NEGLIGIBLE_TAIL
    return observation.with_unresolved(variances * is_counted)
