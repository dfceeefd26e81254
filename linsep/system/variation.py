"""SEDs that vary over the sky (Eq. 2 and 3): the part of the mixing that their mean leaves out."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..model.component import Component
from ..operators.base import BlockDiagonal, Diagonal, Operator
from ..operators.gauss_legendre import GaussLegendre
from ..operators.geometry import FIELDS, Geometry
from ..operators.harmonic import PerDegree
from ..operators.healpix import Healpix, nside_of
from ..operators.patch import Patch
from ..operators.precision import HarmonicPrecision
from ..operators.spaces import ProductSpace, Space
from ..operators.sphere import Sphere
from ..operators.varying_mixing import Port, VaryingMixing
from .arrays import BEAM_FLOOR
from .mixing import band_response
from .observation import Observation
from .unknowns import Field

log = logging.getLogger("linsep")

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
        if self.lmax is not None or not isinstance(home, Healpix):
            return self
        # HEALPix determines coefficients exactly up to 2 nside. Beyond, plain quadrature of what is left must do.
        exact, top = min(2 * home.nside, needed), min(home.lmax, needed)
        transform = home.synthesis(top)
        x = _resized(home.analyse(self.values, exact), home, exact, top)
        x += home.pixel_area * transform.apply_adjoint(self.values - transform.apply(x))
        tail = np.cumsum(home.modes(top).sum_by_degree(x * x)[::-1])
        lmax = max(int(np.count_nonzero(tail > RESPONSE_END**2 * 4 * np.pi * self.variance)) - 1, 0)
        return replace(self, values=_resized(x, home, top, lmax), lmax=lmax)

    def on(self, grid: Geometry) -> np.ndarray:
        """The map on this rank's pixels of `grid`, which must be `home` unless the deviation is `expanded`."""
        return self.values if self.lmax is None else grid.synthesis(self.lmax).apply(self.values)


def _resized(x: np.ndarray, geometry: Geometry, lmax: int, new: int) -> np.ndarray:
    return PerDegree(np.ones(min(lmax, new) + 1), geometry.modes(lmax), geometry.modes(new)).apply(x)


def find_deviations(
    observations: Sequence[Observation], components: Sequence[Component], fields: Sequence[Field]
) -> Iterator[Deviation]:
    """One for each band, component and spin whose response is not the same everywhere."""
    bands = [observation.band for observation in observations]
    for component, stokes, (index, observation) in product(components, ("I", "QU"), enumerate(observations)):
        mine = [i for i, f in enumerate(fields) if f.component == component.name and f.kind in FIELDS[stokes]]
        if not mine or stokes not in observation.stokes:
            continue
        response = band_response(component, bands, index, polarized=stokes == "QU")
        home = _home(response.shape, observation.geometry, component)
        if np.ptp(response) == 0:
            continue
        values, faintest = response - response.mean(), np.abs(response).min() / np.abs(response).mean()
        values = home.to_vector(values, "symmetric") if isinstance(home, Patch) else home.to_vector(values)
        deviation = Deviation(index, stokes, range(mine[0], mine[-1] + 1), response.var(), faintest, home, values)
        if (end := _beam_end(observation)) is not None:
            deviation = deviation.expanded(fields[mine[0]].lmax + end)
        yield deviation if home is observation.geometry else deviation.expanded(home.lmax)


def _home(shape: tuple[int, ...], geometry: Geometry, component: Component) -> Geometry:
    if shape in ((), geometry.shape):
        return geometry
    if not isinstance(geometry, Sphere):
        raise component.error(f"its SED's maps have shape {shape}, but the patch has shape {geometry.shape}")
    if len(shape) != 1 or (nside := nside_of(shape[0])) is None:
        raise component.error(f"its SED's maps have shape {shape}, but must be HEALPix maps of 12 nside² pixels")
    return Healpix(nside, geometry.ranks)


def add_variation(
    blocks: np.ndarray,
    prior: HarmonicPrecision,
    fields: Sequence[Field],
    observations: Sequence[Observation],
    band_lmax: Sequence[int],
    deviations: Sequence[Deviation],
) -> tuple[Operator, tuple[Operator, ...]]:
    """The whole mixing and its samplers, from the table `blocks` of the mean SEDs, whose bands end at `band_lmax`.

    A band with no beam and no pixel window sees the product at its pixels' centres, so its part of the target is a
    map. Any other needs the product's coefficients, which quadrature gives exactly.
    """
    geometry, space = observations[0].geometry, prior.space
    direct, lmax, degree, cut_short = set(), list(band_lmax), 0, []
    for band in sorted({deviation.band for deviation in deviations}):
        if (end := _beam_end(observations[band])) is None:
            direct.add(band)
            continue
        # A product reaches the sum of its factors' multipoles.
        spread = max(
            fields[d.fields[0]].lmax + (end if d.lmax is None else d.lmax) for d in deviations if d.band == band
        )
        lmax[band] = max(lmax[band], min(spread, end))
        degree = max(degree, spread + lmax[band])
        if _table_ends_before(observations[band], spread):
            cut_short.append(observations[band].name)
    if cut_short:
        log.warning(
            "the `beam` tables of %s end before the beams do, and count as zero from there on, but an SED that varies "
            "spreads power past their end; give longer tables, or `fwhm`",
            ", ".join(map(repr, cut_short)),
        )
    quadrature, areas = quadrature_grid(geometry, degree)

    transforms = [o.geometry.synthesis(top, o.stokes, o.needed) for o, top in zip(observations, lmax, strict=True)]
    mean: Operator = PerDegree(blocks, space, ProductSpace(y.domain for y in transforms))
    samplers = tuple(Diagonal(y.target) if band in direct else y for band, y in enumerate(transforms))
    if direct:
        mean = BlockDiagonal([y if b in direct else Diagonal(y.domain) for b, y in enumerate(transforms)]) @ mean
    target = ProductSpace(sampler.domain for sampler in samplers)

    inlets: dict[tuple[range, Space], Port] = {}
    outlets: dict[tuple[int, str], Port] = {}
    gains = {}
    for deviation in deviations:
        band, stokes, observation = deviation.band, deviation.stokes, observations[deviation.band]
        grid = observation.geometry if band in direct else quadrature
        if (inlet := (deviation.fields, grid.pixels)) not in inlets:
            inlets[inlet] = _field_port(space, fields, deviation.fields, grid, prior.live)
        if (outlet := (band, stokes)) not in outlets:
            first, size = observation.stokes.index(stokes), samplers[band].domain.size // len(observation.stokes)
            start = target.slices[band].start + first * size
            to_maps: Operator = Diagonal(grid.maps(stokes))
            if band not in direct:
                beams = observation.transfer(lmax[band])[:, first : first + len(stokes)]
                to_maps = _filtered_synthesis(grid, lmax[band], stokes, beams)
            outlets[outlet] = Port(slice(start, start + len(stokes) * size), to_maps)
        gain = deviation.on(grid)
        gains[list(outlets).index(outlet), list(inlets).index(inlet)] = gain if band in direct else gain * areas
    return mean + VaryingMixing(space, mean.target, list(inlets.values()), list(outlets.values()), gains), samplers


def quadrature_grid(geometry: Geometry, degree: int) -> tuple[Geometry, np.ndarray | float]:
    """A grid that integrates harmonics up to `degree` exactly, and its weights. A patch is its own."""
    if isinstance(geometry, Sphere):
        grid = GaussLegendre(degree, geometry.ranks)
        return grid, grid.areas
    return geometry, geometry.pixel_area


def _field_port(space: ProductSpace, fields: Sequence[Field], which: range, grid: Geometry, live: np.ndarray) -> Port:
    """From the `live` (degree, field) modes of one component's T, or E and B, to its maps on `grid`."""
    part = slice(space.slices[which[0]].start, space.slices[which[-1]].stop)
    stokes = "I" if len(which) == 1 else "QU"
    return Port(part, _filtered_synthesis(grid, fields[which[0]].lmax, stokes, live[:, which]))


def _filtered_synthesis(grid: Geometry, lmax: int, stokes: str, filters: np.ndarray) -> Operator:
    transform = grid.synthesis(lmax, stokes)
    return transform @ PerDegree(filters[:, :, None] * np.eye(len(stokes)), transform.domain)


def _table_ends_before(observation: Observation, ell: int) -> bool:
    """Whether the band's `beam` stops short of `ell`, and of a patch's last mode, while it is not yet negligible."""
    if observation.band.beam is None:
        return False
    table, geometry = np.asarray(observation.band.beam), observation.geometry
    needed = min(ell, geometry.lmax) if isinstance(geometry, Patch) else ell
    return bool(table.shape[-1] <= needed and np.abs(table[..., -1]).max() > BEAM_FLOOR)


def _beam_end(observation: Observation) -> int | None:
    """The last multipole that the band sees, or None if it samples the sphere at points."""
    band, geometry = observation.band, observation.geometry
    flat = isinstance(geometry, Patch)
    if not (flat or band.has_beam or band.has_pixel_window):
        return None
    top = geometry.lmax if flat else 8 * geometry.lmax + 64
    if band.beam is not None:
        top = min(top, np.shape(band.beam)[-1] - 1)
    transfer = np.abs(observation.transfer(top)).max(axis=1)
    return int(np.ceil(geometry.modes(top).ell[transfer > BEAM_END * transfer.max()].max(initial=0)))
