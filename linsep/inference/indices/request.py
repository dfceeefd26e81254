"""What an index fit was asked to do, and refusing one that cannot work before any long work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import psutil

from ...errors import InputError
from ...model.component import Component
from ...model.sed import SED
from ...system import Observation, System
from .grids import Grid, halvings
from .likelihood import Likelihood
from .parameters import FittedParameter, parameters_of, with_values

METHODS = ("sparse", "relaxation", "pyramid", "patches", "pixel", "global")
FEWEST_SWEEPS = 12

# The peak memory, about. A datum is one Stokes parameter of one band in one pixel.
BYTES_PER_PIXEL = 650
BYTES_PER_DATUM = 32
SAMPLER_BYTES_PER_DATUM = 48
SAMPLER_BYTES_PER_LEVEL = 80


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """The keywords of `Problem.fit_indices`, checked."""

    method: str
    stokes: str | None
    bounds: Mapping[str, tuple[float, float]] | None
    spread: Mapping[str, float] | None
    patch_size: float
    fwhm: float | None
    sweeps: int
    chains: int
    seed: int
    tol: float
    maxiter: int | None
    progress: Callable[[int, int], object] | None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"there is no index method {self.method!r}; choose one of {', '.join(METHODS)}")
        if self.stokes not in (None, "I", "QU", "IQU"):
            raise InputError(f'`stokes` must be "I", "QU" or "IQU", not {self.stokes!r}')
        units = {"patch_size": "degrees", "tol": "posterior σ"} | ({} if self.fwhm is None else {"fwhm": "arcmin"})
        for name, unit in units.items():
            if not (isinstance(value := getattr(self, name), Real) and 0 < float(value) < np.inf):
                raise InputError(f"`{name}` must be a positive number of {unit}, not {value!r}")
        counts = {"sweeps": FEWEST_SWEEPS, "chains": 1, "seed": 0} | ({} if self.maxiter is None else {"maxiter": 0})
        for name, least in counts.items():
            if not (isinstance(value := getattr(self, name), Integral) and int(value) >= least):
                raise InputError(f"`{name}` must be a whole number from {least} up, not {value!r}")


@dataclass(frozen=True)
class Request:
    """The part of the model that the fit sees.

    Attributes:
        stokes: The Stokes parameters that are fitted. They share the indices, and each has its own amplitudes.
        observations: The bands that have any of them.
        components: Those that have any of them, with the fitted ones last. For "QU", `sed` is the polarised SED.
        emitted: By component, all the Stokes parameters that it has.
    """

    stokes: str
    observations: list[Observation]
    components: list[Component]
    emitted: dict[str, str]
    parameters: list[FittedParameter]

    @classmethod
    def of(cls, system: System, components: Sequence[Component], names: object, options: IndexOptions) -> Request:
        targets = _targets(names, {component.name: component for component in components}, options)
        emitted = dict.fromkeys((component.name for component in components), "")
        for field in system.fields:
            if field.component in emitted:
                emitted[field.component] += {"T": "I", "E": "Q", "B": "U"}[field.kind]
        fitted = list(dict.fromkeys(name for name, _ in targets.values()))
        observed = {parameter for band in system.observations for parameter in _observed(band)}
        has_intensity = "I" in observed and all("I" in emitted[name] for name in fitted)
        stokes = options.stokes or ("I" if has_intensity else "QU")
        if missing := sorted(set(stokes) - observed):
            raise InputError(f"the indices are to be fitted to {stokes}, but no band has {missing[0]}")

        kept = [number for number, band in enumerate(system.observations) if set(_observed(band)) & set(stokes)]
        seen = {c.name: _as_seen(c, stokes, kept) for c in components if set(emitted[c.name]) & set(stokes)}
        for component in components:
            if component.name in fitted:
                _check_stokes(component, emitted[component.name], stokes)
        ordered = [c for c in seen.values() if c.name not in fitted] + [seen[name] for name in fitted]
        parameters = []
        for key, (name, attribute) in targets.items():
            _check_attribute(seen[name], attribute, [own for owner, own in targets.values() if owner == name])
            bounds, spread = ((given or {}).get(key) for given in (options.bounds, options.spread))
            parameters.append(FittedParameter.of(key, seen[name], attribute, bounds, spread, ordered))
        observations = [system.observations[number] for number in kept]
        _check_band_count(observations, len(ordered), len(parameters))
        return cls(stokes, observations, ordered, emitted, parameters)

    def values_of(self, component: Component, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `values`, which are keyed like the results, that belong to `component`, by attribute."""
        return {p.attribute: values[p.name] for p in self.parameters if p.component.name == component.name}

    def updated(self, component: Component, maps: Mapping[str, np.ndarray]) -> Component:
        """A component of the full model with the fitted `maps`. A fit to Q and U leaves the intensity's SED alone."""
        if not (values := self.values_of(component, maps)):
            return component
        if self.stokes == "QU" and ("I" in self.emitted[component.name] or component.polarized_sed is not None):
            return replace(component, polarized_sed=with_values(_polarized_sed(component), values))
        return replace(component, sed=with_values(component.sed, values))


def _observed(band: Observation) -> str:
    """The Stokes parameters in which the band has any weight."""
    pixels = band.geometry.pixels
    return "".join(
        name for name, weights in zip(band.stokes, band.noise.weights, strict=True) if pixels.any(weights > 0)
    )


def _targets(names: object, components: Mapping[str, Component], options: IndexOptions) -> dict[str, tuple[str, str]]:
    """By the key of its results, the component's name and the attribute of each parameter."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed:
        raise InputError(f"name at least one component whose index is to be fitted; there are {list(components)}")
    targets: dict[str, tuple[str, str]] = {}
    for key in listed:
        name, attribute = key, "beta"
        if isinstance(key, str) and key not in components and "." in key:
            name, _, attribute = key.rpartition(".")
        if not isinstance(name, str) or name not in components:
            raise InputError(f"there is no component {name!r} to fit an index to; there are {list(components)}")
        if (name, attribute) not in targets.values():
            targets[str(key)] = name, attribute
    for option, values in (("bounds", options.bounds), ("spread", options.spread)):
        if values is not None and not isinstance(values, Mapping):
            raise InputError(f"`{option}` must be given by component name, as in {{{listed[0]!r}: {values!r}}}")
        if stray := [name for name in values or () if name not in targets]:
            raise InputError(f"`{option}` names {stray[0]!r}, but the indices to be fitted are those of {listed}")
    return targets


def _polarized_sed(component: Component) -> object:
    return component.sed if component.polarized_sed is None else component.polarized_sed


def _as_seen(component: Component, stokes: str, bands: Sequence[int]) -> Component:
    """With the SED that `stokes` sees as its `sed`, and with plain columns cut to `bands`."""
    seds = {"sed": component.sed, "polarized_sed": component.polarized_sed}
    if stokes == "QU":
        seds = {"sed": _polarized_sed(component), "polarized_sed": None}  # type: ignore[dict-item]
    columns = {key: np.asarray(sed)[bands] for key, sed in seds.items() if not (sed is None or isinstance(sed, SED))}
    return replace(component, **seds | columns)  # type: ignore[arg-type]


def _check_stokes(component: Component, emitted: str, stokes: str) -> None:
    if not set(stokes) <= set(emitted):
        raise component.error(f"the indices are to be fitted to {stokes}, but it has only {emitted}; set `stokes`")
    if stokes == "IQU" and component.polarized_sed is not None:
        raise component.error('it has a `polarized_sed`, so I cannot share an index with Q and U; fit "I", then "QU"')


def _check_attribute(component: Component, attribute: str, fitted: list[str]) -> None:
    if attribute not in (known := parameters_of(component.sed)):
        kind = type(component.sed).__name__ if isinstance(component.sed, SED) else "a list of numbers"
        missing = "spectral index" if attribute == "beta" else f"parameter {attribute!r}"
        hint = f"it has {[f'{component.name}.{name}' for name in known]}" if known else "PowerLaw and Dust have some"
        raise component.error(f"its SED, {kind}, has no {missing} to fit; {hint}")
    if len(others := [name for name in fitted if name != "beta"]) > 1:
        raise component.error(f"besides beta, one parameter of an SED can be fitted at a time, but {others} were named")


def _check_band_count(observations: Sequence[Observation], amplitudes: int, indices: int) -> None:
    distinct = len({(observation.band.frequency, id(observation.band.bandpass)) for observation in observations})
    if distinct < amplitudes + indices:
        raise InputError(
            f"{amplitudes} amplitudes and {indices} indices in a pixel need at least {amplitudes + indices} bands of "
            f"different frequency, but there are {distinct}; add bands, or fit fewer components or indices"
        )


def check_overlap(likelihood: Likelihood, fwhm: float | None) -> None:
    amplitudes = likelihood.components
    indices = len(likelihood.indices)
    if likelihood.spare_by_stokes.max() < indices:
        smoothed = "" if fwhm is None else f" and clear of the masks and edges at the common beam of {fwhm:.4g}′"
        raise InputError(
            f"no pixel is observed in {amplitudes + indices} bands{smoothed}, which {amplitudes} amplitudes and "
            f"{indices} indices need; the bands must overlap"
        )


def check_size(method: str, grid: Grid, maps: int) -> None:
    per_pixel = BYTES_PER_PIXEL + BYTES_PER_DATUM * maps
    if method == "relaxation":
        per_pixel += SAMPLER_BYTES_PER_DATUM * maps + SAMPLER_BYTES_PER_LEVEL * len(halvings(grid))
    if (needed := per_pixel * grid.size) > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"a {method} index fit on {grid.size:,} pixels needs about {needed / 2**30:.0f} GiB, and this machine has "
            f"{memory / 2**30:.0f}; give `fwhm` to fit the indices at a lower resolution"
        )
