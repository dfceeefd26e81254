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
from ..operators.ranks import ALONE
from ..operators.spaces import ProductSpace
from ..system import Field, HarmonicSystem, Observation
from ..system.band_maps import BandMaps
from ..system.beams import beam_rows, continued_beam
from ..system.grids import default_padding, geometries
from ..system.harmonic.reach import variance_past
from ..system.harmonic.unknowns import HarmonicUnknowns
from ..system.mixing import band_response
from .noise import NoiseMaker, offset_maps
from .signals import Signal, blank_band, draw_signals

Seed = int | np.random.Generator | None


@dataclass(frozen=True, eq=False, repr=False)
class Sky:
    """Simulated `bands` and the `components` in them, ready for `Problem(sky.bands, sky.components)`.

    Attributes:
        truth: Each component's coefficients, in the form of `Solution.alm`.
        geometry: The finest band's grid.
        lmax: Where each `truth` ends, as a problem's solution would. The data also hold any power past there.
    """

    bands: list[Band]
    components: list[Component]
    truth: dict[str, np.ndarray]
    geometry: Geometry
    lmax: dict[str, int]

    def map(self, name: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        """A component's true map, in the form of `Solution.map`."""
        lmax = self.lmax[name]
        alm = self.truth[name]
        rows = alm[None] if alm.ndim == self.geometry.alm_ndim else alm
        fields = tuple(Field(name, kind, lmax) for kind in "TEB"[: len(rows)])
        unknowns = HarmonicUnknowns(self.geometry, fields, ProductSpace([self.geometry.modes(lmax)] * len(rows)))
        return unknowns.map(np.concatenate([self.geometry.from_alm(row, lmax) for row in rows]), name, nside, fwhm)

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
            leaves free is zero, and an entropy prior gives its Gaussian limit. A spectrum that goes on past its
            component's lmax is drawn, or taken from the truth, there too.
        noise: Whether to add each band's noise, with its `noise_spectrum`.
        compact: Keep a band's data in float32 if that rounds them by less than a thousandth of the noise.
    """
    bands = list(bands)
    components = list(components)
    alm = alm or {}
    maps = maps or {}
    names = [component.name for component in components]
    if not bands or len(set(names)) < max(len(names), 1):
        raise InputError("a model sky needs at least one band, and components with distinct names")
    if unknown := {*alm, *maps} - set(names):
        raise InputError(f"a truth is given for {sorted(unknown)}, but the components are {names}")
    rng = np.random.default_rng(seed)
    grids = geometries(bands, ALONE, default_padding(bands))
    finest = min(grids, key=lambda grid: grid.pixel_area)
    signals = draw_signals(bands, grids, components, alm, maps, rng)
    varying = [signal for signal in signals if _varies(signal.component)]
    constant = [signal for signal in signals if signal not in varying]
    products = iter(_varying_maps(varying, bands, grids) if varying else ())
    noise_maker = NoiseMaker(rng, max(grid.lmax for grid in grids))
    observed = []
    for index, (band, grid) in enumerate(zip(bands, grids, strict=True)):
        extra = next(products, None)
        for signal in signals:
            if signal.aliased is not None:
                extra = _aliased_map(signal, bands, index, grid) + (0 if extra is None else extra)
        data = _clean_maps(constant, bands, index, grid, finest, extra)
        if band.offset_mean or band.offset_rms is not None:
            data += offset_maps(BandMaps(band, grid), rng if noise else None)
        if noise:
            quietest = noise_maker.add_to(data, BandMaps(band, grid))
            largest = max(np.nanmax(data), -np.nanmin(data))
            if compact and largest * np.finfo(np.float32).eps / 2 < 1e-3 * quietest:
                data = data.astype(np.float32)
        observed.append(replace(band, data=data))
    truth = {signal.component.name: signal.alm(finest) for signal in signals}
    return Sky(observed, components, truth, finest, {signal.component.name: signal.lmax for signal in signals})


def _varies(component: Component) -> bool:
    return any(getattr(sed, "varies", False) for sed in (component.sed, component.polarized_sed))


def _unmasked(band: Band, grid: Geometry, signals: Sequence[Signal]) -> Observation:
    """The band with no mask, unit noise and a beam that goes as far as the `signals`."""
    plain: dict[str, Any] = {"variance": 1.0, "depth": None, "noise_spectrum": None, "noise": None, "mask": None}
    tails = [signal.top for signal in signals if signal.top > signal.lmax]
    if band.beam is not None and tails:
        plain["beam"] = continued_beam(beam_rows(band.beam, "TEB", band.error), max(signal.top for signal in signals))
    return Observation.of(blank_band(band, **plain), grid)


def _varying_maps(signals: Sequence[Signal], bands: Sequence[Band], grids: Sequence[Geometry]) -> Iterable[np.ndarray]:
    """What components whose SEDs are maps add to each band, by the solver's own exact product."""
    stokes = {kinds: name for name, kinds in FIELDS.items()}
    free = [
        replace(s.component, prior=None, lmax=s.top, template=None, mean=None, stokes=stokes["".join(s.fields)])
        for s in signals
    ]
    observations = [_unmasked(band, grid, signals) for band, grid in zip(bands, grids, strict=True)]
    system = HarmonicSystem.assemble(observations, free)
    return system.predict(np.concatenate([field for signal in signals for field in signal.fields.values()]))


def _aliased_map(signal: Signal, bands: Sequence[Band], index: int, grid: Geometry) -> np.ndarray:
    sign = np.sign(band_response(signal.component, bands, index).mean())
    return sign * np.sqrt(variance_past(signal.top, signal.component, bands, index, grid)) * signal.aliased


def _clean_maps(
    signals: Sequence[Signal],
    bands: Sequence[Band],
    index: int,
    grid: Geometry,
    finest: Geometry,
    extra: np.ndarray | None,
) -> np.ndarray:
    """The sky in one band, with any `extra` µK_CMB but no noise, as that band holds its data."""
    observation = _unmasked(bands[index], grid, signals)
    stokes = observation.stokes
    kinds = FIELDS[stokes]
    maps = observation.maps
    lmax = max((signal.top for signal in signals), default=0)
    transfer = observation.transfer(lmax)
    last = np.flatnonzero(transfer.any(axis=1)).max(initial=0)
    transform = observation.filtered(observation.synthesis(int(np.ceil(grid.modes(lmax).ell[last]))))
    del observation  # its weights are as large as the maps to come
    unit = maps.scale[0, 0]
    total = transform.domain.zeros()
    for signal in signals:
        factors = np.array([band_response(signal.component, bands, index, kind != "T") for kind in kinds])
        blocks = (transfer * factors / unit)[:, :, None] * np.eye(len(kinds))
        PerDegree(blocks, finest.fields(signal.top, stokes), transform.domain).add_to(total, signal.stack(kinds))
    pixels = transform.apply(total).reshape(len(kinds), -1)
    if extra is not None:
        pixels += extra.reshape(pixels.shape) / unit
    if maps.scale[-1, 0] < 0:  # U in the IAU convention
        pixels[-1] *= -1
    return maps.write(pixels)
