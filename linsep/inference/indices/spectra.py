"""From components and bands to the likelihood's columns and its table of each fitted spectrum."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from ...model.band import Band
from ...model.component import Component
from ...model.sed import SED, Dust, PowerLaw
from ...system.mixing import band_response
from .grids import Grid, resample
from .likelihood import Index

CELLS = 256  # over the default bounds, the cubic pieces are good to one part in 10⁷
LARGEST_BOUND = 15.0

DUST_BOUNDS, DUST_SPREAD = (1.0, 2.2), 0.1
FALLING_BOUNDS, POWER_LAW_SPREAD = (-4.5, -1.5), 0.2
RISING_BOUNDS = (0.5, 3.0)  # dust in the Rayleigh-Jeans limit
APPROACH = 0.75  # of the way to the index of another power law


def describe_index(
    component: Component, bands: Sequence[Band], bounds: Any = None, spread: Any = None, others: Sequence[Any] = ()
) -> Index:
    """Check what the user assumes of a component's index, fill in the defaults, and tabulate its spectrum."""
    sed: Any = component.sed
    low, high = _checked_bounds(component, _default_bounds(sed, others) if bounds is None else bounds)
    if not low <= np.min(sed.beta) <= np.max(sed.beta) <= high:
        start = np.min(sed.beta) if np.min(sed.beta) < low else np.max(sed.beta)
        raise component.error(
            f"the fit starts from the SED's beta, {start:g}, which is outside the bounds ({low:g}, {high:g}); "
            "change beta or give other `bounds`"
        )
    if spread is None:
        spread = DUST_SPREAD if isinstance(sed, Dust) else POWER_LAW_SPREAD
    if not (isinstance(spread, int | float | np.number) and 0 < spread < np.inf):
        raise component.error(f"`spread`, the expected rms of the index, must be a positive number, not {spread!r}")

    # The temperature's effect on the β-dependence is of second order in the bandwidth, so its mean will do here.
    typical = replace(sed, beta=0.0, temperature=float(np.mean(sed.temperature))) if isinstance(sed, Dust) else sed
    knots = np.linspace(low, high, CELLS + 1)
    along, reference = replace(typical, beta=knots), _at_mean_index(replace(typical, beta=sed.beta))
    scale = np.array([reference.response(band.frequency, band.bandpass) for band in bands])
    scale[scale == 0] = np.inf
    values = np.transpose([along.response(band.frequency, band.bandpass) for band in bands]) / scale
    slopes = np.transpose([along.index_derivative(band.frequency, band.bandpass) for band in bands]) / scale
    table = np.ascontiguousarray(CubicHermiteSpline(knots, values, slopes).c.transpose(1, 0, 2))
    return Index(component.name, (low, high), float(spread), table)


def mixing_columns(
    fixed: Sequence[Component], fitted: Sequence[Component], bands: Sequence[Band], grid: Grid
) -> np.ndarray:
    """The likelihood's columns. They vary over `grid` only if an SED holds a map that is not being fitted."""
    components = [*fixed, *(replace(component, sed=_at_mean_index(component.sed)) for component in fitted)]
    responses = (band_response(component, bands, band) for component in components for band in range(len(bands)))
    entries = [resample(response, grid) if response.ndim else response for response in responses]
    return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, len(components), len(bands))


def with_index(sed: Any, beta: float | np.ndarray) -> SED:
    """A constant map becomes a number, which is quicker to solve with."""
    return replace(sed, beta=beta if np.ptp(beta) else float(np.max(beta)))


def _at_mean_index(sed: Any) -> SED:
    return with_index(sed, float(np.mean(sed.beta)))


def _default_bounds(sed: Any, others: Sequence[Any]) -> tuple[float, float]:
    """The physical range, cut short of any other power law: where two meet, both amplitudes diverge."""
    if isinstance(sed, Dust):
        return DUST_BOUNDS
    beta = float(np.mean(sed.beta))
    low, high = RISING_BOUNDS if beta > 0 else FALLING_BOUNDS
    for other in others:
        if isinstance(other, PowerLaw):
            limit = beta + APPROACH * (float(np.mean(other.beta)) - beta)
            if limit > np.max(sed.beta):
                high = min(high, limit)
            elif limit < np.min(sed.beta):
                low = max(low, limit)
    return low, high


def _checked_bounds(component: Component, bounds: Any) -> tuple[float, float]:
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        raise component.error(f"`bounds` must be two numbers, (lower, upper), not {bounds!r}") from None
    if not -LARGEST_BOUND <= low < high <= LARGEST_BOUND:
        raise component.error(f"`bounds` must rise and lie within ±{LARGEST_BOUND:g}, but are ({low:g}, {high:g})")
    return low, high
