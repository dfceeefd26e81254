"""What a user asks to have fitted, checked and turned into parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Literal

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...model.noise import Knee
from ...model.sed import SED
from ...system import Observation
from .basis import Basis
from .parameters import (
    ColumnChange,
    ColumnEntry,
    FreeParameter,
    Gain,
    Model,
    NoiseLevel,
    RedNoise,
    SedParameter,
    Spectral,
)

MOST_BINS = 500
BIN_INFORMATION = 12.0  # a chosen bin of l is wide enough for an error of about 30%,
BIN_RATIO = 1.3  # and spans at least this factor
FAINTEST_UNIT = 0.1  # a free column's entry moves in steps of at least this share of its best band's signal-to-noise
POLARIZED = "polarized_"

Form = Literal["theta", "slope", "bands"] | Sequence[float]
Priors = str | Sequence[str] | Mapping[str, Form] | None
Bands = bool | str | Sequence[str | int]
Noise = Bands | Mapping[str, Literal["level", "knee"]]
Seds = Mapping[str, str | Sequence[str]] | None


@dataclass(frozen=True)
class Request:
    """The `parameters` to fit. The components `to_bin` get bins of l in place of theirs, after a first, smooth fit."""

    parameters: Sequence[FreeParameter]
    to_bin: Sequence[str]

    @classmethod
    def of(cls, model: Model, basis: Basis, fit: Priors, noise: Noise, seds: Seds, gains: Bands) -> "Request":
        observations = basis.system.observations
        forms = _checked_forms(fit, model.components, basis)
        parameters: list[FreeParameter] = []
        for name, form in forms.items():
            make = _given_bins if isinstance(form, tuple) else _smooth
            parameters += make(model.components[name], form, basis)
        parameters += _noise(noise, observations)
        mixing = [
            *_seds(seds, model, basis),
            *(Gain(observations[i].name, i) for i in _bands(gains, observations, "gains")),
        ]
        if mixing:
            _require_fixed_mixing(model, basis)
        if not (parameters or mixing):
            raise InputError("there is nothing to fit: name a component that has a prior, `noise`, `seds` or `gains`")
        return cls([*parameters, *mixing], [name for name, form in forms.items() if form == "bands"])

    def is_replaced_by_bins(self, parameter: FreeParameter) -> bool:
        return isinstance(parameter, Spectral) and parameter.owner in self.to_bin

    def bins(self, model: Model, basis: Basis, information: np.ndarray) -> list[Spectral]:
        """Those that the data can measure, given the table of the `information` in each field."""
        return [own for name in self.to_bin for own in _chosen_bins(model.components[name], basis, information)]

    def __str__(self) -> str:
        """It tells requests apart, and holds no number that rounding could change."""
        return ", ".join([*map(str, self.parameters), *(f"bins of {name!r}" for name in self.to_bin)])


def levels(component: Component, basis: Basis) -> list[Spectral]:
    """One for each θ of a component: T, E and B have one each, unless the prior has a single weight."""
    if not _has_weight(component, basis):
        return []
    kinds = "".join(basis.fields[index].kind for index in basis.indices(component.name))
    if component.prior_or_flat.has_one_weight:
        return [Spectral("level", component.name, kinds, False)]
    is_polarized = any(basis.fields[index].kind != "T" for index in basis.system.indices(component.name))
    return [Spectral("level", component.name, kind, is_polarized) for kind in kinds]


def _has_weight(component: Component, basis: Basis) -> bool:
    return bool(basis.indices(component.name)) and not component.prior_or_flat.is_stand_in


def _shaped(level: Spectral, form: Any, span: tuple[float, float]) -> Spectral:
    return Spectral(form, level.owner, level.kinds, level.is_one_of_three, (float(span[0]), float(span[1])))


def _checked_forms(fit: Priors, components: Mapping[str, Component], basis: Basis) -> dict[str, Any]:
    """The request as {component: form}."""
    if fit is None:
        fit = [name for name, c in components.items() if _has_weight(c, basis)]
    names = list(fit) if isinstance(fit, Iterable) and not isinstance(fit, str) else [fit]
    if unknown := [name for name in names if name not in components]:
        raise InputError(f"`fit` names {unknown}, but the components are {list(components)}")
    forms: dict[str, Any] = {}
    for name in names:
        component = components[name]
        prior = component.prior_or_flat
        if not _has_weight(component, basis):
            raise component.error("no prior holds it, so it has no θ; give it PowerLawPrior() to learn a spectrum")
        form: Any = fit[name] if isinstance(fit, Mapping) else "slope" if prior.is_guess else "theta"
        if not (isinstance(form, str) and form in ("theta", "slope", "bands")):
            form = _checked_edges(form, component)
        if form != "theta" and (prior.spectra() is None or not prior.is_gaussian):
            raise component.error("its prior has only one weight to fit; a slope or bands of l need a harmonic prior")
        forms[name] = form
    return forms


def _checked_edges(form: Any, component: Component) -> tuple[float, ...]:
    edges = np.asarray(form, object)
    are_numbers = edges.ndim == 1 and all(isinstance(edge, Real) for edge in edges)
    if not are_numbers or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise component.error(f'what to fit is "theta", "slope", "bands" or rising edges of bands of l, not {form!r}')
    return tuple(edges.tolist())


def _held_ell(level: Spectral, basis: Basis) -> np.ndarray:
    """The multipole of each degree that the prior holds."""
    return basis.modes.ell[basis.held[basis.shell, level.fields(basis)[0]]]


def _smooth(component: Component, form: Any, basis: Basis) -> list[Spectral]:
    """θ, with the slope if it is asked for, or if bins will follow on a spectrum that is only a guess."""
    parameters = []
    for level in levels(component, basis):
        parameters.append(level)
        ell = _held_ell(level, basis)
        ell = ell[ell > 0]
        if form == "slope" and len(ell) < 2:
            raise component.error("its prior holds too few multipoles to have a slope")
        if len(ell) > 1 and (form == "slope" or (form == "bands" and component.prior_or_flat.is_guess)):
            parameters.append(_shaped(level, "slope", (ell[0], np.sqrt(ell[0] * ell[-1]))))
    return parameters


def _given_bins(component: Component, edges: Any, basis: Basis) -> list[Spectral]:
    """Bins that hold no mode of a field are passed over."""
    bins = [_shaped(level, "bin", span) for level in levels(component, basis) for span in pairwise(edges)]
    bins = [own for own in bins if own.shape(_held_ell(own, basis)).any()]
    if not bins:
        raise component.error(f"its prior holds no mode from l = {edges[0]:g} to {edges[-1]:g}")
    if len(bins) > MOST_BINS:
        raise component.error(f"{len(bins)} bands of l are past the limit of {MOST_BINS}; widen them")
    return bins


def _chosen_bins(component: Component, basis: Basis, information: np.ndarray) -> list[Spectral]:
    """The last bin takes all that is left."""
    bins = []
    for level in levels(component, basis):
        (field,) = level.fields(basis)
        held = basis.held[:, field]
        firsts = np.floor(basis.first_ell[held])
        gathered = np.cumsum(information[held, field])
        edges = [firsts[0]]
        spent = 0.0
        for edge, total in zip(firsts[1:], gathered, strict=False):
            is_enough = min(total - spent, gathered[-1] - total) >= BIN_INFORMATION
            if is_enough and edge >= max(BIN_RATIO * edges[-1], 1) and edge * BIN_RATIO**0.5 <= firsts[-1]:
                edges.append(edge)
                spent = total
        bins += [_shaped(level, "bin", span) for span in pairwise([*edges, np.inf])]
    return bins


def _bands(wanted: Any, observations: Sequence[Observation], keyword: str) -> list[int]:
    """The indices of the bands that the argument `keyword` names."""
    names = [observation.name for observation in observations]
    if isinstance(wanted, bool | np.bool_):
        wanted = names if wanted else []
    if not isinstance(wanted, Iterable):
        raise InputError(f"`{keyword}` must be True, False or a list of bands, not {wanted!r}")
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    if unknown := [band for band in wanted if band not in names and band not in range(len(names))]:
        raise InputError(f"`{keyword}` names {unknown}, but the bands are {names}")
    return [index for index, name in enumerate(names) if name in wanted or index in wanted]


def _noise(noise: Noise, observations: Sequence[Observation]) -> list[FreeParameter]:
    parameters: list[FreeParameter] = []
    for index in _bands(noise, observations, "noise"):
        band = observations[index].band
        form = noise.get(band.label, noise.get(index)) if isinstance(noise, Mapping) else "level"  # type: ignore[call-overload]
        if not (isinstance(form, str) and form in ("level", "knee")):
            raise band.error(f'what to fit of its noise is "level" or "knee" (with the level), not {form!r}')
        knees = {stokes: own for stokes, own in band.noise_spectra.items() if form == "knee" and isinstance(own, Knee)}
        if form == "knee" and not knees:
            raise band.error("it has no knee to fit; give it a first guess as noise_spectrum=Knee(ell, slope)")
        parameters.append(NoiseLevel(band.label, index, tuple(knees)))
        parameters += [RedNoise.of(band, index, stokes, knee) for stokes, knee in knees.items()]
    return parameters


def _require_fixed_mixing(model: Model, basis: Basis) -> None:
    if not basis.is_per_degree:
        raise InputError('SEDs and gains are fitted in harmonic unknowns; give the problem unknowns="harmonic"')
    for component in model.components.values():
        if not component.prior_or_flat.is_gaussian:
            raise component.error("SEDs and gains cannot be fitted beside an entropy prior")
        if any(isinstance(sed, SED) and sed.varies for sed in (component.sed, component.polarized_sed)):
            raise component.error("its SED varies over the sky, so the evidence cannot fit SEDs or gains beside it")


def _seds(seds: Seds, model: Model, basis: Basis) -> list[ColumnChange]:
    if not isinstance(seds, Mapping | None):
        raise InputError(f'`seds` must say what to fit by component, as in {{"dust": ["beta"]}}, not {seds!r}')
    if unknown := [name for name in seds or () if name not in model.components]:
        raise InputError(f"`seds` names {unknown}, but the components are {list(model.components)}")
    if seds:
        _require_fixed_mixing(model, basis)
    parameters: list[ColumnChange] = []
    for name, wanted in (seds or {}).items():
        component = model.components[name]
        names = list(dict.fromkeys(wanted)) if isinstance(wanted, list | tuple) else [wanted]
        own = _free_column(component, model, basis) if names == ["free"] else [_sed(component, n) for n in names]
        _require_enough_bands(component, own, model, basis)
        parameters += own
    return parameters


def _sed(component: Component, name: Any) -> ColumnChange:
    known = {
        prefix + own: (attribute, own, parameter)
        for prefix, attribute in (("", "sed"), (POLARIZED, "polarized_sed"))
        if isinstance(sed := getattr(component, attribute), SED)
        for own, parameter in sed.parameters.items()
    }
    if not isinstance(name, str) or name not in known:
        raise component.error(f'its SED has no parameter {name!r}; it takes some of {list(known)}, or "free" alone')
    attribute, own, (value, low, high, spread) = known[name]
    return SedParameter(component.name, attribute, own, spread, (low - value) / spread, (high - value) / spread)


def _free_column(component: Component, model: Model, basis: Basis) -> list[ColumnChange]:
    """Every entry but the one with the best signal-to-noise, which defines the amplitude's unit."""
    column = ColumnEntry(component.name, 0, 1.0).column(model)
    depth = np.sqrt([observation.mean_weight.max() for observation in basis.system.observations])
    best = np.argmax(np.abs(column) * depth)
    if not column[best]:
        raise component.error("a free column needs a first guess that is not zero in every band")
    units = np.maximum(np.abs(column), FAINTEST_UNIT * abs(column[best]) * depth[best] / depth)
    entries = [ColumnEntry(component.name, band, float(unit)) for band, unit in enumerate(units) if band != best]
    if not (seen := [entry for entry in entries if any(rows.any() for rows, _ in entry.mixing_change(model, basis))]):
        raise component.error("a free column needs at least two bands that see the component")
    return list(seen)


def _require_enough_bands(component: Component, own: Sequence[ColumnChange], model: Model, basis: Basis) -> None:
    """The parameters' effects on the bands must differ from each other, and from a change of the amplitude."""
    matrix = model.mixing(basis)
    for attribute in dict.fromkeys(parameter.attribute for parameter in own):
        alike = [parameter for parameter in own if parameter.attribute == attribute]
        effects = [sum((rows for rows, _ in p.mixing_change(model, basis)), np.zeros(len(matrix))) for p in alike]
        columns = np.column_stack([matrix[:, alike[0].fields(component, basis)].sum(axis=1), *effects])
        columns /= np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-300)
        room = np.linalg.matrix_rank(columns / np.linalg.norm(columns, axis=0).clip(1e-300), 1e-9) - 1
        if room < len(alike):
            raise component.error(
                f"the {len(model.bands)} band(s) can fix only {max(room, 0)} of these {len(alike)} parameters of its "
                "SED beside its amplitude; fit fewer, or add a band"
            )
