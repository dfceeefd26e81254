"""What is fitted: each parameter adds a fixed shape in l to the logarithm of some variances."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Literal

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...system import Observation
from .basis import Basis

MOST_PARAMETERS = 500
BAND_INFORMATION = 12.0  # a chosen band of l is wide enough for an error of about 30%,
BAND_RATIO = 1.3  # and spans at least this factor

Form = Literal["theta", "slope", "bands"] | Sequence[float]
Request = str | Sequence[str] | Mapping[str, Form] | None


@dataclass(frozen=True)
class Term:
    """One parameter.

    Attributes:
        owner: The component or the band.
        targets: The component's fields that it moves, or the band's index.
        span: A band of l runs from the first to just below the second. A slope has the lowest l and its pivot here.
    """

    kind: Literal["level", "slope", "band", "noise"]
    owner: str
    targets: tuple[int, ...]
    span: tuple[float, float] = (0, np.inf)

    def shape(self, ell: np.ndarray) -> np.ndarray:
        if self.kind == "slope":
            return np.log(np.maximum(ell, self.span[0]) / self.span[1])
        return 1.0 * ((self.span[0] <= ell) & (ell < self.span[1]))


def directions(terms: Sequence[Term], basis: Basis, bands: int) -> np.ndarray:
    """(cell, term): the change in the logarithm of each cell per unit of each parameter."""
    prior, noise = np.zeros((*basis.rank.shape, len(terms))), np.zeros((bands, len(terms)))
    for index, term in enumerate(terms):
        for target in term.targets:
            if term.kind == "noise":
                noise[target, index] = 1
            else:
                prior[:, target, index] = term.shape(basis.ell[: len(prior)])
    return np.vstack([prior.reshape(-1, len(terms)), noise])


def field_sets(component: Component, basis: Basis) -> list[tuple[int, ...]]:
    """The fields that share each θ of a component: T, E and B one each, or all one for a Laplacian prior."""
    own = [i for i, field in enumerate(basis.fields) if field.component == component.name and basis.rank[:, i].any()]
    return [tuple(own)] if own and component.prior_or_flat.has_one_weight else [(i,) for i in own]


def probed_fields(terms: Sequence[Term], basis: Basis) -> list[int]:
    """All the held fields of the components that the terms touch."""
    owners = {term.owner for term in terms if term.kind != "noise"}
    return [i for i, field in enumerate(basis.fields) if field.component in owners and basis.rank[:, i].any()]


def has_three_thetas(component: Component, basis: Basis) -> bool:
    polarized = any(field.component == component.name and field.kind != "T" for field in basis.fields)
    return polarized and not component.prior_or_flat.has_one_weight


def enter(table: dict[str, Any], component: Component, basis: Basis, field: int, value: float) -> None:
    """Put a field's value where users look for it: under the component, in an array (T, E, B) if that has three θ."""
    if has_three_thetas(component, basis):
        table.setdefault(component.name, np.full(3, np.nan))["TEB".index(basis.fields[field].kind)] = value
    else:
        table[component.name] = value


def checked_forms(fit: Request, components: Sequence[Component], basis: Basis) -> dict[str, Any]:
    """The request as {component: form}."""
    by_name = {component.name: component for component in components}
    if fit is None:
        fit = [component.name for component in components if field_sets(component, basis)]
    names = list(fit) if isinstance(fit, Iterable) and not isinstance(fit, str) else [fit]
    if unknown := [name for name in names if name not in by_name]:
        raise InputError(f"`fit` names {unknown}, but the components are {list(by_name)}")
    forms: dict[str, Any] = {}
    for component in (by_name[name] for name in names):
        if not field_sets(component, basis):
            raise component.error("no prior holds it, so it has no θ; give it PowerLawPrior() to learn a spectrum")
        usual = "slope" if component.prior_or_flat.is_guess else "theta"
        form: Any = fit[component.name] if isinstance(fit, Mapping) else usual
        if not (isinstance(form, str) and form in ("theta", "slope", "bands")):
            form = _checked_edges(form, component)
        prior = component.prior_or_flat
        if form != "theta" and (prior.spectra() is None or not prior.is_gaussian):
            raise component.error("its prior has only one weight to fit; a slope or bands of l need a harmonic prior")
        forms[component.name] = form
    return forms


def _checked_edges(form: Any, component: Component) -> tuple[float, ...]:
    edges = np.asarray(form, object)
    are_numbers = edges.ndim == 1 and all(isinstance(edge, Real) for edge in edges)
    if not are_numbers or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise component.error(f'what to fit is "theta", "slope", "bands" or rising edges of bands of l, not {form!r}')
    return tuple(edges.tolist())


def smooth_terms(component: Component, form: Any, basis: Basis) -> list[Term]:
    """θ, with the slope if it is asked for, or if bands will follow on a spectrum that is only a guess."""
    terms = []
    for fields in field_sets(component, basis):
        terms.append(Term("level", component.name, fields))
        ell = basis.ell[basis.held[:, fields[0]] & (basis.ell > 0)]
        if form == "slope" and len(ell) < 2:
            raise component.error("its prior holds too few multipoles to have a slope")
        if len(ell) > 1 and (form == "slope" or (form != "theta" and component.prior_or_flat.is_guess)):
            terms.append(Term("slope", component.name, fields, (ell[0], np.sqrt(ell[0] * ell[-1]))))
    return terms


def given_bands(component: Component, edges: Sequence[float], basis: Basis) -> list[Term]:
    """Bands that hold no mode of a field are passed over."""
    terms = [Term("band", component.name, f, span) for f in field_sets(component, basis) for span in pairwise(edges)]
    terms = [term for term in terms if term.shape(basis.ell) @ basis.rank[:, term.targets[0]] > 0]
    if not terms:
        raise component.error(f"its prior holds no mode from l = {edges[0]:g} to {edges[-1]:g}")
    if len(terms) > MOST_PARAMETERS:
        raise component.error(f"{len(terms)} bands of l are past the limit of {MOST_PARAMETERS}; widen them")
    return terms


def chosen_bands(component: Component, basis: Basis, information: np.ndarray) -> list[Term]:
    """Bands that the data can measure, given the `information` per (cell, field). The last takes all that is left."""
    terms = []
    for (field,) in field_sets(component, basis):
        held = basis.held[:, field]
        ell, gathered = basis.ell[held], np.cumsum(information[held, field])
        edges, spent = [np.floor(ell[0])], 0.0
        for edge, total in zip(np.floor(ell[:-1]) + 1, gathered, strict=False):
            enough = min(total - spent, gathered[-1] - total) >= BAND_INFORMATION
            if enough and edge >= BAND_RATIO * edges[-1] and edge * BAND_RATIO**0.5 <= ell[-1]:
                edges, spent = [*edges, edge], total
        terms += [Term("band", component.name, (field,), span) for span in pairwise([*edges, np.inf])]
    return terms


def noise_terms(noise: bool | str | Sequence[str | int], observations: Sequence[Observation]) -> list[Term]:
    names = [observation.name for observation in observations]
    if isinstance(noise, bool | np.bool_):
        noise = names if noise else []
    if not isinstance(noise, Iterable):
        raise InputError(f"`noise` must be True, False or a list of bands, not {noise!r}")
    wanted = [noise] if isinstance(noise, str) else list(noise)
    if unknown := [band for band in wanted if band not in names and band not in range(len(names))]:
        raise InputError(f"`noise` names {unknown}, but the bands are {names}")
    return [Term("noise", name, (index,)) for index, name in enumerate(names) if name in wanted or index in wanted]
