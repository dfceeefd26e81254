"""Which band powers are estimated: the user's bins of l, checked, and the guard bins around them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...posterior import Posterior
from ...system import HarmonicSystem
from .fields import Fields

SPECTRA = ("TT", "EE", "BB", "TE", "TB", "EB")
FIRST_MULTIPOLE = 2
MOST_BAND_POWERS = 3000


def dl_to_cl(size: int) -> np.ndarray:
    """2π/l(l + 1) from l = 0, and zero below the first multipole."""
    ell = np.arange(size)
    return np.where(ell >= FIRST_MULTIPOLE, 2 * np.pi / np.maximum(ell * (ell + 1), 1), 0)


def cl_to_dl(size: int) -> np.ndarray:
    """l(l + 1)/2π from l = 0, and zero below the first multipole."""
    ell = np.arange(size)
    return (ell >= FIRST_MULTIPOLE) * ell * (ell + 1) / (2 * np.pi)


@dataclass(frozen=True)
class Binning:
    """The bins of one component. Bin b holds edges[b] ≤ l < edges[b + 1], and D_l is flat across it.

    Attributes:
        fields: By kind ("T", "E" or "B"), the row of a stack that holds it.
        wanted: The bins that the user asked for. The others are guards: they take up the power outside those, which
            the mask would otherwise carry into them.
    """

    component: Component
    fields: dict[str, int]
    edges: tuple[int, ...]
    wanted: slice

    @property
    def size(self) -> int:
        return len(self.edges) - 1

    @property
    def wanted_edges(self) -> tuple[int, ...]:
        return self.edges[self.wanted.start : self.wanted.stop + 1]

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges)]

    @property
    def spectra(self) -> dict[str, tuple[int, int]]:
        """The two rows behind each spectrum that the component's fields have."""
        return {xy: (self.fields[xy[0]], self.fields[xy[1]]) for xy in SPECTRA if set(xy) <= set(self.fields)}

    def guarded(self, usable: np.ndarray, narrowest: int) -> Binning:
        """With up to two more bins on each side, as far as the multipoles are `usable`."""
        first, last = self.edges[0], self.edges[-1]
        unusable = np.flatnonzero(~np.append(usable, False))
        lowest = max(FIRST_MULTIPOLE, unusable[unusable < first].max(initial=0) + 1)
        highest = unusable[unusable >= last].min()
        below = [first - step for step in _guard_steps(first - lowest, self.edges[1] - first, narrowest)][::-1]
        above = [last + step for step in _guard_steps(highest - last, last - self.edges[-2], narrowest)]
        return replace(self, edges=(*below, *self.edges, *above), wanted=slice(len(below), len(below) + self.size))


def _guard_steps(room: int, width: int, narrowest: int) -> list[int]:
    """A bin as wide as its neighbour, and one for the rest. What is too narrow for a bin shows in the windows."""
    return [width, int(room)] if room >= 2 * width else [int(room)] if room >= narrowest else []


@dataclass(frozen=True)
class Layout:
    """All the band powers in one vector: by component, then by spectrum, then by bin.

    A *spectrum table* is (spectrum, multipole), where the spectra of all the components follow each other.
    """

    binnings: Sequence[Binning]
    multipoles: int

    @cached_property
    def spectra(self) -> list[tuple[Binning, str]]:
        return [(binning, xy) for binning in self.binnings for xy in binning.spectra]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        return [binning.spectra[xy] for binning, xy in self.spectra]

    @cached_property
    def places(self) -> dict[tuple[str, str], np.ndarray]:
        """By component and spectrum, where its bins lie in the vector."""
        ends = np.cumsum([binning.size for binning, _ in self.spectra])
        places = zip(self.spectra, ends, strict=True)
        return {(binning.component.name, xy): np.arange(end - binning.size, end) for (binning, xy), end in places}

    @property
    def size(self) -> int:
        return sum(binning.size for binning, _ in self.spectra)

    @property
    def wanted(self) -> np.ndarray:
        """Where the band powers lie that are not guards."""
        places = zip(self.places.values(), self.spectra, strict=True)
        return np.concatenate([own[binning.wanted] for own, (binning, _) in places])

    def products(self, fields: Fields, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The spectrum table of aᵀP_l b for two stacks, where P_l raises one C_l of one spectrum by one."""
        return np.array(
            [fields.products(a[i], b[j]) + (fields.products(a[j], b[i]) if i != j else 0) for i, j in self.pairs]
        )

    def binned(self, tables: np.ndarray) -> np.ndarray:
        """Σ_l P_a(l) × spectrum tables, which fill the last two axes, for each band power a."""
        weighted = tables * dl_to_cl(self.multipoles)
        sums = [
            np.add.reduceat(weighted[..., number, : binning.edges[-1]], binning.edges[:-1], axis=-1)
            for number, (binning, _) in enumerate(self.spectra)
        ]
        return np.concatenate(sums, axis=-1)

    def ratios(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """`values` over `reference` for each auto-spectrum, and for a cross-spectrum the geometric mean of its two."""
        first, second = np.hstack(
            [[self.places[binning.component.name, 2 * kind] for kind in xy] for binning, xy in self.spectra]
        )
        return np.sqrt(values[first] / reference[first] * values[second] / reference[second])

    def of_blocks(self, table: np.ndarray) -> np.ndarray:
        """The spectrum table of a table (multipole, field, field)."""
        return np.array([table[:, i, j] for i, j in self.pairs])

    @cached_property
    def symmetry(self) -> np.ndarray:
        """(spectrum, 1): ½ for an auto-spectrum, whose P has one entry, and 1 for a cross-spectrum, whose P has two."""
        return np.array([[0.5 if i == j else 1.0] for i, j in self.pairs])


def requested(posterior: Posterior, edges: Any) -> tuple[list[int], list[Binning]]:
    """The system's fields that a request is about, and the bins of each component. Bad requests are refused."""
    system = posterior.system
    components = {component.name: component for component in posterior.components}
    if not isinstance(edges, Mapping) or not edges:
        example = {next(iter(components)): [30, 60, 90]}
        raise InputError(f"give the edges of the bands of l by component, as in {example}, not {edges!r}")
    if unknown := [name for name in edges if name not in components]:
        raise InputError(f"there is no component {unknown[0]!r} to estimate spectra of; there are {list(components)}")
    posterior.require_gaussian("band powers need")
    if not isinstance(system, HarmonicSystem):
        raise InputError("band powers need harmonic unknowns; give the components a HarmonicPrior or a PowerLawPrior")
    numbers: list[int] = []
    binnings = []
    for name, given in edges.items():
        component = components[name]
        if component.prior_or_flat.spectra() is None:
            raise component.error("its band powers need a first guess of its spectrum; give it a HarmonicPrior")
        if component.template is not None or component.mean is not None:
            raise component.error("band powers are those of a field of zero mean; leave out its `template` and `mean`")
        seen = [number for number in system.indices(name) if system.blocks[:, :, number].any()]
        if not seen:
            raise component.error("no band sees it, so its spectra cannot be measured")
        own = _checked_edges(given, component, system.fields[seen[0]].lmax)
        rows = {system.fields[number].kind: row for row, number in enumerate(seen, len(numbers))}
        _check_prior(system, component, own)
        binnings.append(Binning(component, rows, own, slice(0, len(own) - 1)))
        numbers += seen
    if (total := sum(binning.size * len(binning.spectra) for binning in binnings)) > MOST_BAND_POWERS:
        raise InputError(f"{total:,} band powers are past the limit of {MOST_BAND_POWERS:,}; widen the bands of l")
    return numbers, binnings


def _checked_edges(given: Any, component: Component, lmax: int) -> tuple[int, ...]:
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or len(values) < 2 or not (np.diff(values) > 0).all() or values[0] < 0:
        raise component.error(f"the edges of its bands of l must be two or more rising multipoles, not {given!r}")
    edges = np.clip(np.ceil(values), FIRST_MULTIPOLE, lmax + 1).astype(int)
    if (empty := np.flatnonzero(np.diff(edges) == 0)).size:
        low, high = values[empty[0] : empty[0] + 2]
        raise component.error(
            f"its band from l = {low:g} to {high:g} holds no multipole from {FIRST_MULTIPOLE} to its lmax, {lmax}"
        )
    return tuple(edges.tolist())


def _check_prior(system: HarmonicSystem, component: Component, edges: Sequence[int]) -> None:
    """The estimator weighs the data by the prior, so that must give every mode a finite variance."""
    multipole = np.rint(system.modes.ell)
    inside = (edges[0] <= multipole) & (multipole < edges[-1])
    polarized = any(kind != "T" for _, kind in system.rows)
    for number in system.indices(component.name):
        kind = system.fields[number].kind
        has_data = polarized if kind != "T" else any(row == "T" for _, row in system.rows)
        if has_data and (loose := inside & ~system.prior.held[:, number]).any():
            raise component.error(
                f"{kind}{kind} cannot be measured at l = {multipole[loose][0]:g}, where its prior is zero or infinite; "
                f"give the prior a rough {kind}{kind} there, or end the bands before it"
            )
