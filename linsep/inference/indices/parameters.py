"""The parameters of the SEDs that are fitted: what is assumed of each, and how it shapes its component's column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.band import Band
from ...model.component import Component
from ...model.sed import SED
from ...system.mixing import band_response
from .grids import Grid, resample
from .likelihood import Index

CELLS = 256  # over the default bounds, the cubic pieces are good to one part in 10⁷
APPROACH = 0.75  # of the way to the index of another power law
WIDENING = 5.0  # in spreads: how far a default bound moves when the start or the data reach it


@dataclass(frozen=True)
class Defaults:
    """What is assumed of one kind of parameter unless the user says otherwise.

    Attributes:
        bounds: The usual range, which keeps faint pixels sensible.
        limits: How far the bounds may be widened where the data ask for it.
        allowed: The range within which users may set bounds.
        spread: The rms of its variation over the sky.
        unit: The methods work on the parameter over this, so that they all vary by about a tenth.
    """

    bounds: tuple[float, float]
    limits: tuple[float, float]
    allowed: tuple[float, float]
    spread: float
    unit: float = 1.0


DUST_INDEX = Defaults((1.0, 2.2), (-0.5, 4.2), (-15, 15), 0.1)
DUST_TEMPERATURE = Defaults((10.0, 35.0), (4.0, 75.0), (1, 1000), 2.0, unit=20.0)
FALLING_INDEX = Defaults((-4.5, -1.5), (-7.5, 0.5), (-15, 15), 0.2)
RISING_INDEX = Defaults((0.5, 3.0), (-0.5, 5.0), (-15, 15), 0.2)  # dust in the Rayleigh-Jeans limit


@dataclass(frozen=True, eq=False)
class FittedParameter:
    """One attribute of one component's SED, in its own unit.

    Attributes:
        name: The key of its results: the component's name for β, and else as in "dust.temperature".
        limits: The furthest that `bounds` may move. They are the bounds themselves if the user set those.
    """

    name: str
    component: Component
    attribute: str
    bounds: tuple[float, float]
    limits: tuple[float, float]
    spread: float
    unit: float

    @classmethod
    def of(
        cls,
        name: str,
        component: Component,
        attribute: str = "beta",
        bounds: Any = None,
        spread: Any = None,
        others: Sequence[Component] = (),
    ) -> FittedParameter:
        """Check what the user assumes of the parameter, and fill in the defaults."""
        start = parameters_of(component.sed)[attribute].value
        defaults = _defaults(component.sed, attribute)
        spread = defaults.spread if spread is None else spread
        if not (isinstance(spread, int | float | np.number) and 0 < spread < np.inf):
            raise component.error(
                f"`spread`, the expected rms of {attribute}, must be a positive number, not {spread!r}"
            )
        if bounds is None:
            limits = _clear_of_other_power_laws(component, others, defaults.limits)
            margin = WIDENING * defaults.spread
            low, high = defaults.bounds
            low = low if np.min(start) >= low else np.min(start) - margin
            high = high if np.max(start) <= high else np.max(start) + margin
            bounds = max(float(low), limits[0]), min(float(high), limits[1])
        else:
            bounds = limits = _checked_bounds(component, bounds, defaults.allowed)
        for value in (np.min(start), np.max(start)):
            if not bounds[0] <= value <= bounds[1]:
                raise component.error(
                    f"the fit starts from the SED's {attribute}, {value:g}, which is outside the bounds "
                    f"({bounds[0]:g}, {bounds[1]:g}); change {attribute} or give other `bounds`"
                )
        return cls(name, component, attribute, bounds, limits, float(spread), defaults.unit)

    @property
    def start(self) -> float | np.ndarray:
        return parameters_of(self.component.sed)[self.attribute].value

    def widened(self, below: bool, above: bool) -> FittedParameter:
        """With the lower bound, the upper or both moved outwards, as far as the limits let them."""
        step = WIDENING * _defaults(self.component.sed, self.attribute).spread
        low = max(self.bounds[0] - below * step, self.limits[0])
        high = min(self.bounds[1] + above * step, self.limits[1])
        return replace(self, bounds=(low, high))


def tabulate(parameter: FittedParameter, column: int, bands: Sequence[Band], centre: dict[str, float]) -> Index:
    """The factor by which `parameter` changes each band's response from that at the values `centre`.

    The factors of β and another parameter multiply. That is exact at one frequency, and over a bandpass it leaves out
    a term of second order in the bandwidth that vanishes at `centre`.
    """
    from scipy.interpolate import CubicSpline  # it is slow to load

    sed: Any = parameter.component.sed
    means = {name: float(np.mean(own.value)) for name, own in sed.parameters.items()}
    reference = sed.with_parameters(**means | centre)
    knots = np.linspace(*parameter.bounds, CELLS + 1)
    along = reference.with_parameters(**{parameter.attribute: knots})
    scale = np.array([reference.response(band.frequency, band.bandpass) for band in bands])
    scale[scale == 0] = np.inf
    values = np.transpose([along.response(band.frequency, band.bandpass) for band in bands]) / scale
    knots /= parameter.unit
    table = np.ascontiguousarray(CubicSpline(knots, values).c.transpose(1, 0, 2))
    return Index(column, (knots[0], knots[-1]), parameter.spread / parameter.unit, table)


def mixing_columns(components: Sequence[Component], bands: Sequence[Band], grid: Grid, polarized: bool) -> np.ndarray:
    """(1 or pixels, components, bands). The columns vary over `grid` only if an SED holds a map."""
    responses = (band_response(c, bands, band, polarized) for c in components for band in range(len(bands)))
    entries = [resample(response, grid) if response.ndim else response for response in responses]
    return np.stack(np.broadcast_arrays(*entries), axis=-1).reshape(-1, len(components), len(bands))


def parameters_of(sed: Any) -> dict[str, Any]:
    """A plain column of numbers has none."""
    return sed.parameters if isinstance(sed, SED) else {}


def with_values(sed: Any, values: dict[str, Any]) -> Any:
    """The SED with other parameters. A constant map becomes a number, which is quicker to solve with."""
    changes = {name: value if np.ptp(value) else float(np.max(value)) for name, value in values.items()}
    return sed.with_parameters(**changes) if changes else sed


def _defaults(sed: Any, attribute: str) -> Defaults:
    if attribute == "temperature":
        return DUST_TEMPERATURE
    if attribute != "beta":
        _, low, high, spread = sed.parameters[attribute]
        return Defaults((low, high), (low, high), (-np.inf, np.inf), spread, unit=10 * spread)
    if not _is_power_law(sed):
        return DUST_INDEX
    return RISING_INDEX if np.mean(sed.beta) > 0 else FALLING_INDEX


def _is_power_law(sed: Any) -> bool:
    return "beta" in parameters_of(sed) and "temperature" not in parameters_of(sed)


def _clear_of_other_power_laws(
    component: Component, others: Sequence[Component], limits: tuple[float, float]
) -> tuple[float, float]:
    """Where two power laws meet, both amplitudes diverge."""
    sed: Any = component.sed
    if not _is_power_law(sed):
        return limits
    low, high = limits
    beta = float(np.mean(sed.beta))
    for other in filter(_is_power_law, (other.sed for other in others)):
        limit = beta + APPROACH * (float(np.mean(other.beta)) - beta)  # type: ignore[union-attr]
        if limit > np.max(sed.beta):
            high = min(high, limit)
        elif limit < np.min(sed.beta):
            low = max(low, limit)
    return low, high


def _checked_bounds(component: Component, bounds: Any, allowed: tuple[float, float]) -> tuple[float, float]:
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        raise component.error(f"`bounds` must be two numbers, (lower, upper), not {bounds!r}") from None
    if not allowed[0] <= low < high <= allowed[1]:
        raise component.error(
            f"`bounds` must rise and lie from {allowed[0]:g} to {allowed[1]:g}, but are ({low:g}, {high:g})"
        )
    return low, high
