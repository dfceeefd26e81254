"""The models that a fit chooses among: one for each vector of its parameters' values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...posterior import Posterior
from ...system import Observation
from ...system.assembly import assemble
from ...system.harmonic.reach import with_default_lmax
from .basis import Basis, basis_of
from .directions import Directions
from .parameters import ColumnChange, FreeParameter, Mixing, Model, Spectral
from .scoring import Scoring

REBUILD_AFTER = 0.25  # a preconditioner serves until some variance has changed by this much, in its logarithm
REBUILD_TEMPLATES_AFTER = 1.5  # or this much on the way, with bands' templates, which cost a solve each to set up


@dataclass(frozen=True)
class Point:
    """One member of a family."""

    values: np.ndarray
    model: Model
    posterior: Posterior
    directions: Directions

    @property
    def basis(self) -> Basis:
        return self.directions.basis


@dataclass(frozen=True)
class Family:
    """The `origin` is the model at which all values are zero, and `given` is the user's own posterior."""

    given: Posterior
    origin: Model
    parameters: Sequence[FreeParameter]

    @classmethod
    def around(cls, posterior: Posterior, parameters: Sequence[FreeParameter] = ()) -> Family:
        bands = [observation.band for observation in posterior.observations]
        return cls(posterior, Model({c.name: c for c in posterior.components}, bands, [{} for _ in bands]), parameters)

    @property
    def zero(self) -> np.ndarray:
        return np.zeros(len(self.parameters))

    @property
    def is_mixing(self) -> np.ndarray:
        """Which parameters change A."""
        return np.array([isinstance(parameter, Mixing) for parameter in self.parameters], bool)

    @property
    def levels(self) -> dict[int, int]:
        """For each slope and each parameter of an SED, the index of the level that goes with it, if that is fitted."""
        spectral = [(index, p) for index, p in enumerate(self.parameters) if isinstance(p, Spectral)]
        by_fields = {(p.owner, p.kinds): index for index, p in spectral if p.form == "level"}
        by_owner = {owner: index for (owner, _), index in reversed(by_fields.items())}
        of_slopes = {index: by_fields[p.owner, p.kinds] for index, p in spectral if p.form == "slope"}
        of_seds = {
            index: by_owner[p.owner]
            for index, p in enumerate(self.parameters)
            if isinstance(p, ColumnChange) and p.owner in by_owner
        }
        return of_slopes | of_seds

    def scoring(self, values: np.ndarray) -> Scoring:
        return Scoring([parameter.freedom for parameter in self.parameters], self.levels, values)

    def model(self, values: np.ndarray) -> Model:
        model = self.origin.copy()
        for parameter, value in zip(self.parameters, values.tolist(), strict=True):
            if value:
                parameter.apply(model, value)
        return model

    def with_lmax_for(self, values: np.ndarray) -> Family:
        """The family whose default lmax are those that suit the model at `values`. Bins of l keep their room."""
        if self.given.layout.pixels:
            return self
        model = self.model(values)
        origin = self.origin.copy()
        binned = {p.owner for p in self.parameters if isinstance(p, Spectral) and p.form == "bin"}
        for component in with_default_lmax(self._observations(model), list(model.components.values())):
            first = origin.components[component.name]
            if component.name not in binned and component.lmax != first.lmax:
                origin.components[component.name] = replace(first, lmax=component.lmax)
        return replace(self, origin=origin)

    def _observations(self, model: Model) -> list[Observation]:
        return [o.with_band(**changes) for o, changes in zip(self.given.observations, model.changes, strict=True)]

    def point(self, values: np.ndarray, near: Posterior | None = None, *, is_last: bool = False) -> Point:
        """The preconditioner of a posterior that is `near` is kept if it will serve."""
        model = self.model(values)
        posterior = self._posterior(model, near or self.given, self._keep_within(is_last))
        edges = [edge for p in self.parameters if isinstance(p, Spectral) and p.form == "bin" for edge in p.span]
        return Point(values, model, posterior, Directions(self.parameters, model, basis_of(posterior.system, edges)))

    def _keep_within(self, is_last: bool) -> float:
        if self.is_mixing.any():  # a drift in A is not measured
            return -np.inf
        has_templates = any(band.templates for band in self.origin.bands)
        return REBUILD_TEMPLATES_AFTER if has_templates and not is_last else REBUILD_AFTER

    def _posterior(self, model: Model, near: Posterior, keep_within: float) -> Posterior:
        given = self.given
        components = list(model.components.values())
        if not any(model.changes) and all(a is b for a, b in zip(components, given.components, strict=True)):
            return given
        terms = [term.given for term in given.system.terms]
        system = assemble(given.layout, self._observations(model), components, terms, checked=near.system)
        return replace(near.with_system(system, keep_within), components=components)
