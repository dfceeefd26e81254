"""A problem's input, checked and assembled, and the problems that derive from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from ..errors import InputError
from ..inference.starting_spectrum import with_spectra_settled
from ..inference.starting_theta import with_starting_theta
from ..inference.wide_prior import with_wide_priors
from ..model.band import Band
from ..model.band_checks import check_bands_together
from ..model.component import Component
from ..model.priors import Prior
from ..model.term import Term
from ..operators.groups import Groups, collective
from ..operators.spaces import ProductSpace
from ..posterior import Posterior
from ..preconditioners import Kind, Preconditioners
from ..resources import Resources, estimate, require_room, work_called
from ..solvers.cg import ConjugateGradient
from ..system import Observation, System
from ..system.assembly import assemble, choose_layout
from ..system.grids import geometries
from ..system.mixing import mixing_matrix
from ..system.shares import fit_for, require_same_data

# New priors keep the preconditioner until a variance has moved by this much, in its logarithm. Making one costs about
# two iterations, and that is what a factor of 1.6 in all the variances would add.
KEEP_PRECONDITIONER = 0.5


class Definition:
    """The part of `Problem` that holds the model."""

    def __init__(
        self,
        bands: Iterable[Band],
        components: Iterable[Component],
        comm: Any = None,
        *,
        terms: Iterable[Term] = (),
        unknowns: str = "auto",
        groups: int = 1,
        preconditioner: Kind = "auto",
        padding: int | None = None,
        memory_limit: float | None = None,
    ) -> None:
        self.bands = _listed(bands)
        self.comm = comm
        self._options: dict[str, Any] = {
            "terms": _listed(terms),
            "unknowns": unknowns,
            "preconditioner": preconditioner,
            "padding": padding,
            "memory_limit": memory_limit,
        }
        self.groups = self._spread_groups = Groups(comm, groups)
        with self.groups.together():
            _check_members(self.bands, Band)
            self.groups.require_same([(band.label, band.shape) for band in self.bands], "bands")
            for band in self.bands:
                require_same_data(self.groups.world, band)
            self._set_model(components, None)
            check_bands_together(self.bands, self.groups.world.sum)

    def _set_model(self, components: Iterable[Component], earlier: Posterior | None) -> None:
        """Make the posterior. It shares what it can with an `earlier` one of the same bands."""
        options = self._options
        components = _listed(components)
        _check_members(components, Component)
        if options["terms"]:
            _check_members(options["terms"], Term)
        layout = choose_layout(self.bands, components, options["padding"], options["unknowns"])
        self.groups.require_same([(c.name, c.lmax, type(c.prior).__name__) for c in components], "components")
        preconditioners = Preconditioners(options["preconditioner"]) if earlier is None else earlier.preconditioners
        if earlier is not None and layout == earlier.layout:
            observations = [
                o.with_band(gain=band.gain, noise_scale=band.noise_scale, noise_spectrum=band.noise_spectrum)
                for o, band in zip(earlier.observations, self.bands, strict=True)
            ]
        else:
            self.groups = self._spread_groups if layout.spread else self._spread_groups.singly()
            bands = [fit_for(self.groups.within, band) for band in _uniquely_named(self.bands)]
            observations = list(map(Observation.of, bands, geometries(bands, self.groups.within, layout.padding)))
        if layout.padding and options["padding"] is None:
            components = with_wide_priors(observations, components)
        components = with_starting_theta(layout, observations, with_spectra_settled(observations, components))
        system = assemble(layout, observations, components, options["terms"])
        self.posterior = Posterior(system, components, layout, self.groups, preconditioners)

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        if self.groups.world.size > 1:
            raise TypeError("a problem that is spread over MPI ranks does not pickle; send `solution.alm` or its maps")
        return partial(type(self), **self._options), (self.bands, self.components)

    def _changed(self, band_changes: Mapping[int, Mapping[str, Any]]) -> Self:
        """A copy with new values in the fields of some bands, whose posterior the caller sets."""
        other = copy(self)
        other.bands = [replace(b, **band_changes[i]) if i in band_changes else b for i, b in enumerate(self.bands)]
        return other

    @collective
    def with_components(self, components: Iterable[Component], noise_scale: Mapping[str, float] | None = None) -> Self:
        """Another model for the same bands, which shares their checks and the work on their masks.

        `noise_scale` multiplies the noise covariance of the bands that it names.
        """
        factors = {self.band_index(name): factor for name, factor in (noise_scale or {}).items()}
        other = self._changed({i: {"noise_scale": self.bands[i].noise_scale * f} for i, f in factors.items()})
        other._set_model(components, self.posterior)
        return other

    @collective
    def with_priors(self, priors: Mapping[str, Prior | None]) -> Self:
        """The same problem with new priors for the components that are named, as in a step of a Gibbs chain.

        It reads no map, and keeps the preconditioner while the priors stay close.
        """
        if unknown := set(priors) - set(self.lmax):
            raise InputError(f"`priors` names {sorted(unknown)}, but the components are {list(self.lmax)}")
        components = [replace(c, prior=priors[c.name]) if c.name in priors else c for c in self.components]
        layout = choose_layout(self.bands, components, self._options["padding"], self._options["unknowns"])
        needs_data = any(
            c.prior_or_flat.weight is None or (layout.padding and c.prior_or_flat.is_flat) for c in components
        )
        if layout != self.posterior.layout or needs_data:
            return self.with_components(components)
        other = copy(self)
        other.posterior = self.posterior.with_priors(components, KEEP_PRECONDITIONER)
        return other

    @collective
    def with_terms(self, terms: Iterable[Term]) -> Self:
        """The same problem with these terms of your own, in place of any that it has."""
        other = copy(self)
        other._options = self._options | {"terms": _listed(terms)}
        other._set_model(self.components, self.posterior)
        return other

    @property
    def components(self) -> list[Component]:
        """The components, with any prior that was left to the data written out."""
        return list(self.posterior.components)

    @property
    def observations(self) -> tuple[Observation, ...]:
        """The bands, checked and in µK_CMB."""
        return self.posterior.observations

    @property
    def system(self) -> System:
        """K, b and the operators that they are made of."""
        return self.posterior.system

    @property
    def solver(self) -> ConjugateGradient:
        """CG with its preconditioner. It serves every solve, draw and data set of this problem."""
        return self.posterior.solver

    @property
    def unknowns(self) -> str:
        """Which were chosen: "harmonic" or "pixels"."""
        return self.system.unknowns.kind

    @property
    def unknowns_reason(self) -> str:
        """Why those were chosen, such as "band '143 GHz' has a beam, a pixel window or a filter"."""
        return self.posterior.layout.reason

    @property
    def lmax(self) -> dict[str, int]:
        """By component."""
        return self.system.unknowns.lmax

    @property
    def mixing_matrix(self) -> np.ndarray:
        """(band, component), in µK_CMB per unit amplitude. An SED that varies over the sky gives its mean."""
        return mixing_matrix(self.bands, self.components)

    def space_of(self, components: Sequence[str] | str | None = None) -> ProductSpace:
        """The space on which a `Term` with these `components` acts: their fields, end to end."""
        return ProductSpace(self.system.space.parts[index] for index in self.system.unknowns.fields_of(components))

    def estimate_resources(self, method: str = "solve", count: int = 1) -> Resources:
        """The memory and the rough time of a `method`, such as "sample", for `count` draws or data sets."""
        return estimate(self.posterior, work_called(method, count))

    def require_memory(self, method: str = "solve", count: int = 1) -> None:
        """Refuse if that `method` would not fit."""
        require_room(self.posterior, work_called(method, count), self._options["memory_limit"])

    def band_index(self, band: str | int) -> int:
        """The place among the bands of one that is given by its name or its index."""
        names = [observation.name for observation in self.observations]
        if isinstance(band, str) and band not in names:
            raise KeyError(f"there is no band {band!r}; the bands are {names}")
        return names.index(band) if isinstance(band, str) else range(len(names))[band]

    def __repr__(self) -> str:
        return (
            f"Problem({len(self.bands)} bands, components {list(self.lmax)}, "
            f"{self.system.space.whole_size:,} unknowns ({self.unknowns}), finest grid: {self.system.geometry})"
        )


def _listed(members: Any) -> list[Any]:
    """One band or component may stand for a list of one."""
    return list(members) if isinstance(members, Iterable) else [members]


def _check_members(members: Sequence[Any], kind: type) -> None:
    what = kind.__name__.lower()
    if not members:
        raise InputError(f"a problem needs at least one {what}")
    for member in members:
        if not isinstance(member, kind):
            raise InputError(f"every {what} must be a linsep.{kind.__name__}, not {type(member).__name__}")
    names = [member.name for member in members if member.name]
    name, count = max(Counter(names).items(), key=lambda item: item[1], default=("", 0))
    if count > 1:
        raise InputError(f"{count} {what}s have the duplicate name {name!r}; each needs its own")


def _uniquely_named(bands: Sequence[Band]) -> list[Band]:
    """Unnamed bands at one frequency, such as two halves of a mission, are numbered."""
    labels = Counter(band.label for band in bands)
    return [
        replace(band, name=f"{band.label} #{number}") if band.name is None and labels[band.label] > 1 else band
        for number, band in enumerate(bands, 1)
    ]
