"""Draw components from their priors, and observe them in any bands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..operators.geometry import FIELDS, Geometry
from ..operators.harmonic import PerDegree
from ..operators.precision import HarmonicPrecision
from ..operators.ranks import ALONE
from ..operators.spaces import ProductSpace
from ..system import HarmonicSystem, Observation
from ..system.band_maps import BandMaps
from ..system.grids import default_padding, geometries
from ..system.harmonic import spectra
from ..system.harmonic.unknowns import output_grid
from ..system.mixing import band_response
from ..system.prior_maps import coefficients, prior_terms
from .noise import NoiseMaker

Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False)
class _Signal:
    """One component's harmonic fields, by kind: "T", "E" or "B"."""

    component: Component
    lmax: int
    fields: dict[str, np.ndarray]

    def stack(self, kinds: str) -> np.ndarray:
        zeros = np.zeros(next(iter(self.fields.values())).size)
        return np.concatenate([self.fields.get(kind, zeros) for kind in kinds])


@dataclass(frozen=True, eq=False, repr=False)
class Sky:
    """Simulated `bands` and the `components` in them, ready for `Problem(sky.bands, sky.components)`.

    Attributes:
        truth: Each component's coefficients, in the form of `Solution.alm`.
        geometry: The finest band's grid.
        lmax: Where each component ends.
    """

    bands: list[Band]
    components: list[Component]
    truth: dict[str, np.ndarray]
    geometry: Geometry
    lmax: dict[str, int]

    def map(self, name: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        """A component's true map, in the form of `Solution.map`."""
        grid, lmax, alm = output_grid(self.geometry, nside, fwhm), self.lmax[name], self.truth[name]
        stokes, rows = ("I", alm[None]) if alm.ndim == grid.alm_ndim else ("IQU", alm)
        transform = grid.synthesis(lmax, stokes)
        beams = np.column_stack([grid.gaussian(fwhm or 0, lmax, 2 * (kind != "T")) for kind in FIELDS[stokes]])
        smooth = PerDegree(beams[:, :, None] * np.eye(len(rows)), transform.domain)
        pixels = transform.apply(smooth.apply(np.concatenate([grid.from_alm(row, lmax) for row in rows])))
        maps = np.array([grid.to_map(row) for row in pixels.reshape(len(rows), -1)])
        return maps[0] if stokes == "I" else maps

    def __repr__(self) -> str:
        return f"Sky({len(self.bands)} bands, components {list(self.truth)}, finest grid: {self.geometry})"


def draw_sky(bands: Iterable[Band], components: Iterable[Component], seed: Seed = 0, *, compact: bool = False) -> Sky:
    """Draw every component from its prior and observe the sum. `observe` has the details."""
    return observe(bands, components, seed=seed, compact=compact)


def observe(
    bands: Iterable[Band],
    components: Iterable[Component],
    *,
    alm: Mapping[str, ArrayLike] | None = None,
    maps: Mapping[str, ArrayLike] | None = None,
    seed: Seed = 0,
    noise: bool = True,
    compact: bool = False,
) -> Sky:
    """Copies of `bands` whose data are the components, mixed and smoothed, plus noise. Masks hide none of it.

    Only the shape of each band's own data is used. Its unit, ordering and sign convention are kept.

    Args:
        alm, maps: The truth of some components, by name. The others are drawn from their priors: a mode that a prior
            leaves free is zero, and an entropy prior gives its Gaussian limit.
        noise: Whether to add each band's noise, with its `noise_spectrum`.
        compact: Keep a band's data in float32 if that rounds them by less than a thousandth of the noise.
    """
    bands, components, alm, maps = list(bands), list(components), alm or {}, maps or {}
    names = [component.name for component in components]
    if not bands or len(set(names)) < max(len(names), 1):
        raise InputError("a model sky needs at least one band, and components with distinct names")
    if unknown := {*alm, *maps} - set(names):
        raise InputError(f"a truth is given for {sorted(unknown)}, but the components are {names}")
    rng = np.random.default_rng(seed)
    grids = geometries(bands, ALONE, default_padding(bands))
    finest = min(grids, key=lambda grid: grid.pixel_area)
    polarized = any("Q" in band.stokes for band in bands)
    signals = []
    for component in components:
        kinds, lmax = spectra.field_kinds(component, polarized), spectra.component_lmax(component, finest)
        if (given := {**maps, **alm}.get(component.name)) is None:
            rows = _draw(component, kinds, finest, lmax, rng)
        else:
            rows, _ = coefficients(given, "truth", component, kinds, finest, lmax, is_alm=component.name in alm)
        signals.append(_Signal(component, lmax, dict(zip(kinds, rows, strict=True))))

    varying = [signal for signal in signals if _varies(signal.component)]
    constant = [signal for signal in signals if signal not in varying]
    products = iter(_varying_maps(varying, bands, grids) if varying else ())
    noise_maker = NoiseMaker(rng, max(grid.lmax for grid in grids))
    observed = []
    for index, (band, grid) in enumerate(zip(bands, grids, strict=True)):
        data = _clean_maps(constant, bands, index, grid, finest, next(products, None))
        if noise:
            quietest = noise_maker.add_to(data, BandMaps(band, grid))
            largest = max(np.nanmax(data), -np.nanmin(data))
            if compact and largest * np.finfo(np.float32).eps / 2 < 1e-3 * quietest:
                data = data.astype(np.float32)
        observed.append(replace(band, data=data))
    truth = {signal.component.name: _as_alm(signal, finest) for signal in signals}
    return Sky(observed, components, truth, finest, {signal.component.name: signal.lmax for signal in signals})


def _draw(component: Component, kinds: str, grid: Geometry, lmax: int, rng: np.random.Generator) -> np.ndarray:
    """μ + C(Uᵀξ − Λt), where UᵀU = C⁻¹, as rows (field, coefficient)."""
    if component.prior is None or getattr(component.prior, "theta", 1) is None:
        raise component.error(
            "it has no prior of known strength to draw from; give one, or give its truth to `observe`"
        )
    covariance = spectra.covariance(component, kinds, grid, lmax)
    covariance, mean, pull = prior_terms(component, kinds, covariance, grid, lmax)
    space = ProductSpace([grid.modes(lmax)] * len(kinds))
    prior = HarmonicPrecision(space, covariance)
    force = prior.root.apply_adjoint(space.normal(rng)) - (0 if pull is None else pull.reshape(-1))
    held = np.where(prior.held[:, :, None] & prior.held[:, None, :], covariance, 0)
    return PerDegree(held, space).apply(force).reshape(len(kinds), -1) + (0 if mean is None else mean)


def _as_alm(signal: _Signal, grid: Geometry) -> np.ndarray:
    if "E" not in signal.fields:
        return grid.to_alm(signal.fields["T"], signal.lmax)
    return np.array([grid.to_alm(row, signal.lmax) for row in signal.stack("TEB").reshape(3, -1)])


def _varies(component: Component) -> bool:
    return any(getattr(sed, "varies", False) for sed in (component.sed, component.polarized_sed))


def _unmasked(band: Band, grid: Geometry) -> Observation:
    blank = np.broadcast_to(np.float32(0), band.shape)
    white: dict[str, Any] = {"variance": 1.0, "depth": None, "noise_spectrum": None, "noise": None}
    plain = replace(band, data=blank, mask=None, offsets=False, templates={}, **white)
    return Observation.of(plain, grid)


def _varying_maps(signals: Sequence[_Signal], bands: Sequence[Band], grids: Sequence[Geometry]) -> Iterable[np.ndarray]:
    """What components whose SEDs are maps add to each band, by the solver's own exact product."""
    stokes = {kinds: name for name, kinds in FIELDS.items()}
    free = [
        replace(s.component, prior=None, lmax=s.lmax, template=None, mean=None, stokes=stokes["".join(s.fields)])
        for s in signals
    ]
    system = HarmonicSystem.assemble(list(map(_unmasked, bands, grids)), free)
    return system.predict(np.concatenate([field for signal in signals for field in signal.fields.values()]))


def _clean_maps(
    signals: Sequence[_Signal],
    bands: Sequence[Band],
    index: int,
    grid: Geometry,
    finest: Geometry,
    extra: np.ndarray | None,
) -> np.ndarray:
    """The sky in one band, with any `extra` µK_CMB but no noise, as that band holds its data."""
    band = bands[index]
    observation, stokes, kinds = _unmasked(band, grid), band.stokes, FIELDS[band.stokes]
    terms = [(s, np.array([band_response(s.component, bands, index, kind != "T") for kind in kinds])) for s in signals]
    lmax = max((signal.lmax for signal, _ in terms), default=0)
    transfer, maps = observation.transfer(lmax), observation.maps
    last = np.flatnonzero(transfer.any(axis=1)).max(initial=0)
    transform = observation.synthesis(int(np.ceil(grid.modes(lmax).ell[last])))
    del observation  # its weights are as large as the maps to come
    total = transform.domain.zeros()
    for signal, factors in terms:
        blocks = (transfer * factors / maps.scale[0, 0])[:, :, None] * np.eye(len(kinds))
        PerDegree(blocks, finest.fields(signal.lmax, stokes), transform.domain).add_to(total, signal.stack(kinds))
    pixels = transform.apply(total).reshape(len(kinds), -1)
    if extra is not None:
        pixels += extra.reshape(pixels.shape) / maps.scale[0, 0]
    if maps.scale[-1, 0] < 0:  # U in the IAU convention
        pixels[-1] *= -1
    return maps.write(pixels)
