"""Refusing an index fit that cannot work, before any long work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import TYPE_CHECKING

import numpy as np
import psutil

from ...errors import InputError
from ...model.component import Component
from ...model.sed import SED
from ...system import Observation
from .grids import Grid, halvings
from .likelihood import Likelihood

if TYPE_CHECKING:
    from ...problem import Problem

METHODS = ("sparse", "relaxation", "pyramid", "patches", "pixel", "global")
FEWEST_SWEEPS = 12

# The peak memory, about. A datum is one band in one pixel.
BYTES_PER_PIXEL, BYTES_PER_DATUM = 650, 32
SAMPLER_BYTES_PER_DATUM, SAMPLER_BYTES_PER_LEVEL = 48, 80


@dataclass(frozen=True)
class Options:
    """The keywords of `fit_indices`."""

    method: str
    bounds: Mapping[str, tuple[float, float]]
    spread: Mapping[str, float]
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
        units = {"patch_size": "degrees", "tol": "posterior σ"} | ({} if self.fwhm is None else {"fwhm": "arcmin"})
        for name, unit in units.items():
            if not (isinstance(value := getattr(self, name), Real) and 0 < float(value) < np.inf):
                raise InputError(f"`{name}` must be a positive number of {unit}, not {value!r}")
        counts = {"sweeps": FEWEST_SWEEPS, "chains": 1, "seed": 0} | ({} if self.maxiter is None else {"maxiter": 0})
        for name, least in counts.items():
            if not (isinstance(value := getattr(self, name), Integral) and int(value) >= least):
                raise InputError(f"`{name}` must be a whole number from {least} up, not {value!r}")


def split_model(
    problem: Problem, names: str | Sequence[str], options: Options
) -> tuple[list[Observation], list[Component], list[Component]]:
    """The bands with intensity, the components in them whose SED is fixed, and those in `names`."""
    names = list(dict.fromkeys(names)) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    components = {component.name: component for component in problem.components}
    if not names:
        raise InputError(f"name at least one component whose index is to be fitted; there are {list(components)}")
    if unknown := [name for name in names if name not in components]:
        raise InputError(f"there is no component {unknown[0]!r} to fit an index to; there are {list(components)}")
    for option, values in (("bounds", options.bounds), ("spread", options.spread)):
        if not isinstance(values, Mapping):
            raise InputError(f"`{option}` must be given by component name, as in {{{names[0]!r}: {values!r}}}")
        if stray := [name for name in values if name not in names]:
            raise InputError(f"`{option}` names {stray[0]!r}, but the indices to be fitted are those of {names}")

    kept = [number for number, band in enumerate(problem.observations) if "I" in band.stokes and band.sky_fraction > 0]
    observations = [problem.observations[number] for number in kept]
    with_intensity = {field.component for field in problem.system.fields if field.kind == "T"}
    for name in names:
        if not hasattr(sed := components[name].sed, "beta"):
            kind = type(sed).__name__ if isinstance(sed, SED) else "a list of numbers"
            raise components[name].error(f"its SED, {kind}, has no spectral index to fit; PowerLaw and Dust have one")
        if name not in with_intensity:
            raise components[name].error("indices are fitted to the intensity, and this component has only Q and U")
    fixed = [
        c if isinstance(c.sed, SED) else replace(c, sed=np.asarray(c.sed)[kept])
        for c in problem.components
        if c.name in with_intensity and c.name not in names
    ]
    distinct = len({(band.band.frequency, id(band.band.bandpass)) for band in observations})
    if distinct < (needed := len(fixed) + 2 * len(names)):
        raise InputError(
            f"{len(fixed) + len(names)} amplitudes and {len(names)} indices in a pixel need at least {needed} bands of "
            f"different frequency, but there are {distinct}; add bands, or fit fewer components or indices"
        )
    return observations, fixed, [components[name] for name in names]


def check_overlap(likelihood: Likelihood, fwhm: float | None) -> None:
    amplitudes, indices = likelihood.columns.shape[1], len(likelihood.indices)
    if likelihood.spare_bands.max() < indices:
        smoothed = "" if fwhm is None else f" and clear of the masks and edges at the common beam of {fwhm:.4g}′"
        raise InputError(
            f"no pixel is observed in {amplitudes + indices} bands{smoothed}, which {amplitudes} amplitudes and "
            f"{indices} indices need; the bands must overlap"
        )


def check_size(method: str, grid: Grid, bands: int) -> None:
    per_pixel = BYTES_PER_PIXEL + BYTES_PER_DATUM * bands
    if method == "relaxation":
        per_pixel += SAMPLER_BYTES_PER_DATUM * bands + SAMPLER_BYTES_PER_LEVEL * len(halvings(grid))
    if (needed := per_pixel * grid.size) > (memory := psutil.virtual_memory().total):
        raise InputError(
            f"a {method} index fit on {grid.size:,} pixels needs about {needed / 2**30:.0f} GiB, and this machine has "
            f"{memory / 2**30:.0f}; give `fwhm` to fit the indices at a lower resolution"
        )
