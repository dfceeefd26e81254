"""The components of a model sky, as harmonic coefficients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..inference.starting_spectrum import with_spectra_settled
from ..model.band import Band
from ..model.component import Component
from ..model.priors import PowerLawPrior
from ..operators.geometry import Geometry
from ..operators.spaces import ProductSpace
from ..system import Observation
from ..system.harmonic import spectra
from ..system.harmonic.reach import goes_past
from ..system.harmonic.tail import draw_tail, gaussian_fields, tail_end
from ..system.prior_maps import coefficients, prior_terms
from ..system.variation import resized


@dataclass(frozen=True, eq=False)
class Signal:
    """One component's harmonic fields by kind ("T", "E" or "B"). They go on to `top`, and solutions to `lmax`.

    Attributes:
        aliased: On a patch, a map of unit white noise that stands for the power which its modes cannot hold.
    """

    component: Component
    lmax: int
    top: int
    fields: dict[str, np.ndarray]
    aliased: np.ndarray | None = None

    def stack(self, kinds: str) -> np.ndarray:
        zeros = np.zeros(next(iter(self.fields.values())).size)
        return np.concatenate([self.fields.get(kind, zeros) for kind in kinds])

    def alm(self, grid: Geometry) -> np.ndarray:
        """In the form of `Solution.alm`."""
        kinds = "TEB" if "E" in self.fields else "T"
        rows = self.stack(kinds).reshape(len(kinds), -1)
        alm = [grid.to_alm(resized(row, grid, self.top, self.lmax), self.lmax) for row in rows]
        return alm[0] if len(alm) == 1 else np.array(alm)


def blank_band(band: Band, **changes: Any) -> Band:
    """The band with zeros for data, and with no offsets or templates to fit."""
    blank = np.broadcast_to(np.float32(0), band.shape)
    return replace(band, data=blank, offsets=False, offset_rms=None, offset_mean=0.0, templates={}, **changes)


def draw_signals(
    bands: Sequence[Band],
    grids: Sequence[Geometry],
    components: Sequence[Component],
    alm: Mapping[str, ArrayLike],
    maps: Mapping[str, ArrayLike],
    rng: np.random.Generator,
) -> list[Signal]:
    """Each component from its truth in `alm` or `maps`, or else from its prior."""
    grid = min(grids, key=lambda each: each.pixel_area)
    polarized = any("Q" in band.stokes for band in bands)
    signals = []
    for component in _as_in_a_problem(bands, grids, components, grid.lmax):
        kinds = spectra.field_kinds(component, polarized)
        lmax = spectra.component_lmax(component, grid)
        top = tail_end(component, grid, lmax)
        aliased = None
        if (given := {**maps, **alm}.get(component.name)) is not None:
            rows, _ = coefficients(given, "truth", component, kinds, grid, top, is_alm=component.name in alm)
        else:
            rows = _draw(component, kinds, grid, lmax, rng)
            if top > lmax:
                rows = np.array([resized(row, grid, lmax, top) for row in rows])
                rows += draw_tail(component, kinds, grid, lmax, top, rng)
            if grid.is_flat and goes_past(component, lmax):
                aliased = grid.pixels.normal(rng)
        signals.append(Signal(component, lmax, top, dict(zip(kinds, rows, strict=True)), aliased))
    return signals


def _as_in_a_problem(
    bands: Sequence[Band], grids: Sequence[Geometry], components: Sequence[Component], last: int
) -> list[Component]:
    """With the spectra of power laws whose amplitude is given, and with the lmax that a problem would choose."""

    def is_open(component: Component) -> bool:
        if isinstance(component.prior, PowerLawPrior):
            return component.prior.amplitude is not None
        return component.lmax is None and goes_past(component, last)

    if not (unsettled := list(filter(is_open, components))):
        return list(components)
    observations = [Observation.of(blank_band(band), grid) for band, grid in zip(bands, grids, strict=True)]
    settled = {component.name: component for component in with_spectra_settled(observations, unsettled)}
    return [settled.get(component.name, component) for component in components]


def _draw(component: Component, kinds: str, grid: Geometry, lmax: int, rng: np.random.Generator) -> np.ndarray:
    """Rows (field, coefficient) from the prior, with its mean and its template."""
    if component.prior is None or component.prior.weight is None:
        raise component.error(
            "it has no prior of known strength to draw from; give one, or give its truth to `observe`"
        )
    covariance = spectra.covariance(component, kinds, grid, lmax)
    covariance, mean, coupling = prior_terms(component, kinds, covariance, grid, lmax)
    space = ProductSpace([grid.modes(lmax)] * len(kinds))
    return gaussian_fields(space, covariance, rng, coupling) + (0 if mean is None else mean)
