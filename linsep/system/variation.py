"""SEDs that vary over the sky (Eq. 2 and 3): the part of the mixing that their mean leaves out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..model.component import Component
from ..operators.geometry import FIELDS, Geometry
from ..operators.harmonic import PerDegree
from .mixing import band_response
from .observation import Observation
from .unknowns import Field

BEAM_END = 1e-8  # the product of a component and its response is followed until the beam falls below this
RESPONSE_END = 1e-7  # a response's expansion stops where the rest is this share of its rms variation


@dataclass(frozen=True, eq=False)
class Deviation:
    """A component's response in one band less its sky mean, for intensity (`stokes` "I") or polarisation ("QU").

    Attributes:
        fields: The component's T, or its E and B, among the unknowns.
        faintest: The weakest response, as a share of the mean.
        home: The grid of the SED's maps.
        values: The deviation on that grid if `lmax` is None, and otherwise its harmonic coefficients.
    """

    band: int
    stokes: str
    fields: range
    variance: float
    faintest: float
    home: Geometry
    values: np.ndarray
    lmax: int | None = None

    def expanded(self, needed: int) -> "Deviation":
        """The same with harmonic coefficients, which stop at l = `needed` or before."""
        home = self.home
        if self.lmax is not None or home.is_flat:
            return self
        # HEALPix determines coefficients exactly up to 2 nside. Beyond, plain quadrature of what is left must do.
        exact = min(home.analysable_lmax, needed)
        top = min(home.lmax, needed)
        transform = home.synthesis(top)
        x = resized(home.analyse(self.values, exact), home, exact, top)
        x += transform.apply_adjoint(home.areas * (self.values - transform.apply(x)))
        tail = np.cumsum(home.modes(top).sum_by_degree(x * x)[::-1])
        lmax = max(int(np.count_nonzero(tail > RESPONSE_END**2 * 4 * np.pi * self.variance)) - 1, 0)
        return replace(self, values=resized(x, home, top, lmax), lmax=lmax)

    def on(self, grid: Geometry) -> np.ndarray:
        """The map on this rank's pixels of `grid`, which must be `home` unless the deviation is `expanded`."""
        return self.values if self.lmax is None else grid.synthesis(self.lmax).apply(self.values)


def resized(x: np.ndarray, geometry: Geometry, lmax: int, new: int) -> np.ndarray:
    """One field's coefficients, cut or padded with zeros from `lmax` to the `new` one."""
    return PerDegree(np.ones(geometry.modes(min(lmax, new)).degrees), geometry.modes(lmax), geometry.modes(new)).apply(
        x
    )


def find_deviations(
    observations: Sequence[Observation], components: Sequence[Component], fields: Sequence[Field], *, beams: bool = True
) -> Iterator[Deviation]:
    """One for each band, component and spin whose response is not the same everywhere. Pixels know no `beams`."""
    bands = [observation.band for observation in observations]
    for component, stokes, (index, observation) in product(components, ("I", "QU"), enumerate(observations)):
        mine = [i for i, f in enumerate(fields) if f.component == component.name and f.kind in FIELDS[stokes]]
        if not mine or stokes not in observation.stokes:
            continue
        response = band_response(component, bands, index, polarized=stokes == "QU")
        home = _home(response.shape, observation.geometry, component)
        if np.ptp(response) == 0:
            continue
        values = home.extend(response - response.mean())
        faintest = np.abs(response).min() / np.abs(response).mean()
        deviation = Deviation(index, stokes, range(mine[0], mine[-1] + 1), response.var(), faintest, home, values)
        if beams and (end := beam_end(observation)) is not None:
            deviation = deviation.expanded(fields[mine[0]].lmax + end)
        yield deviation if home is observation.geometry else deviation.expanded(home.lmax)


def _home(shape: tuple[int, ...], geometry: Geometry, component: Component) -> Geometry:
    if shape == ():
        return geometry
    try:
        home, leading = geometry.grid_of(shape)
    except ValueError as cause:
        raise component.error(f"its SED's maps do not fit: {cause}") from None
    if leading:
        raise component.error(f"its SED's maps have shape {shape}, but each must be one map")
    return home


def beam_end(observation: Observation) -> int | None:
    """The last multipole that the band sees, or None if it samples the sphere at points."""
    band = observation.band
    geometry = observation.geometry
    flat = geometry.is_flat
    if not (flat or band.has_beam or band.has_pixel_window):
        return None
    top = geometry.lmax if flat else 8 * geometry.lmax + 64
    if band.beam is not None:
        top = min(top, np.shape(band.beam)[-1] - 1)
    transfer = np.abs(observation.transfer(top)).max(axis=1)
    return int(np.ceil(geometry.modes(top).ell[transfer > BEAM_END * transfer.max()].max(initial=0)))
