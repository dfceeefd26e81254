"""The front door: bands and components in, solutions out."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import ConvergenceError, InputError
from .inference.draws import Draws, check_draw_request
from .inference.evidence import EvidenceFit, LogEvidence, log_evidence, maximize_evidence
from .inference.maxent import NewtonSolver, maximize_alpha
from .inference.pixel_methods import pixel_method
from .inference.starting_spectrum import with_power_laws
from .inference.starting_theta import with_starting_theta
from .model.band import Band
from .model.component import Component
from .model.priors import EntropyPrior, LaplacianPrior
from .operators.groups import Groups, collective
from .preconditioners import SolverFactory
from .resources import Resources, estimate_resources, refuse_if_too_large
from .resume import open_checkpoint, solve_with_checkpoint
from .solution import Solution
from .solvers.cg import CGResult, ConjugateGradient, Progress
from .system import Observation, System
from .system.assembly import Layout, assemble, choose_layout
from .system.grids import geometries
from .system.mixing import mixing_matrix
from .system.shares import fit_for, require_same_data

if TYPE_CHECKING:
    from .inference.indices import IndexFit


class Problem:
    """The separation of `components` from `bands`. Making one checks the input; the first solve does the set-up.

    Args:
        comm: An mpi4py communicator over which to spread each solve. Every call is then collective.
        groups: How many groups the ranks form. Each holds the whole problem and takes its own draws or probes.
        preconditioner: "auto" picks the best. "multigrid", "pseudo_inverse" and "blocks" are there for comparisons.
        padding: The unobserved margin around a flat patch, in pixels.
        memory_limit: A solve that would add more bytes than this to a process is refused. The default is what is free.

    Attributes:
        observations: The bands, checked and in µK_CMB.
        groups: The groups of ranks, over which independent work can be spread.
        system: K, b and the operators that they are made of.
    """

    def __init__(
        self,
        bands: Iterable[Band],
        components: Iterable[Component],
        comm: Any = None,
        *,
        groups: int = 1,
        preconditioner: str = "auto",
        padding: int | None = None,
        memory_limit: float | None = None,
    ) -> None:
        self.bands, self.comm, self._padding, self._memory_limit = _listed(bands), comm, padding, memory_limit
        self.groups = self._spread_groups = Groups(comm, groups)
        self._layout: Layout | None = None
        with self.groups.together():
            _check_members(self.bands, Band, [band.name for band in self.bands if isinstance(band, Band) and band.name])
            self.groups.require_same([(band.label, band.shape) for band in self.bands], "bands")
            for band in self.bands:
                require_same_data(self.groups.world, band)
            self.solver_for = SolverFactory(preconditioner)
            self._set_components(components)

    def _set_components(self, components: Iterable[Component]) -> None:
        self.components = _listed(components)
        _check_members(self.components, Component, [getattr(c, "name", "") for c in self.components])
        layout = choose_layout(self.bands, self.components, self._padding)
        self.groups.require_same([(c.name, c.lmax, type(c.prior).__name__) for c in self.components], "components")
        if layout != self._layout:
            self.groups = self._spread_groups if layout.spread else self._spread_groups.singly()
            bands = [fit_for(self.groups.within, band) for band in _uniquely_named(self.bands)]
            self.observations = tuple(map(Observation.of, bands, geometries(bands, self.groups.within, layout.padding)))
            self._layout = layout
        self.components = with_power_laws(self.observations, self.components)
        if any(isinstance(c.prior, LaplacianPrior) and c.prior.theta is None for c in self.components):
            self.components = with_starting_theta(self.observations, self.components)
        self.system: System = assemble(layout, self.observations, self.components)

    @collective
    def with_components(
        self, components: Iterable[Component], noise_scale: Mapping[str, float] | None = None
    ) -> Problem:
        """Another model for the same bands, which shares their checks and the work on their masks.

        `noise_scale` multiplies the noise covariance of the bands that it names.
        """
        other = object.__new__(Problem)
        other.__dict__.update({name: value for name, value in vars(self).items() if name != "solver"})
        other.bands, observations = list(self.bands), list(self.observations)
        for name, factor in (noise_scale or {}).items():
            index = self.band_index(name)
            other.bands[index] = replace(self.bands[index], noise_scale=self.bands[index].noise_scale * factor)
            observations[index] = observations[index].with_noise_scaled(factor)
        other.observations = tuple(observations)
        other._set_components(components)
        return other

    @cached_property
    def solver(self) -> ConjugateGradient:
        """CG with its preconditioner. It serves every solve, draw and data set of this problem."""
        return self.solver_for(self.system)

    @property
    def lmax(self) -> dict[str, int]:
        return {field.component: field.lmax for field in self.system.fields}

    @property
    def mixing_matrix(self) -> np.ndarray:
        """(band, component), in µK_CMB per unit amplitude. An SED that varies over the sky gives its mean."""
        return mixing_matrix(self.bands, self.components)

    def estimate_resources(self) -> Resources:
        """The memory and the rough time that `solve` will take."""
        return estimate_resources(self.system)

    def require_memory(self) -> None:
        """Refuse if a solve would not fit."""
        if "solver" not in vars(self):
            refuse_if_too_large(self.system, self._memory_limit)

    def band_index(self, band: str | int) -> int:
        names = [observation.name for observation in self.observations]
        if isinstance(band, str) and band not in names:
            raise KeyError(f"there is no band {band!r}; the bands are {names}")
        return names.index(band) if isinstance(band, str) else range(len(names))[band]

    @collective
    def solve(
        self,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: Solution | Mapping[str, np.ndarray] | np.ndarray | None = None,
        data: Iterable[Any] | None = None,
        progress: Callable[[Progress], None] | None = None,
        method: str = "cg",
        checkpoint: str | PathLike[str] | None = None,
        checkpoint_interval: float = 600.0,
    ) -> Solution:
        """Find the most probable components.

        Args:
            tol: No linear statistic of the result is off by more than this many posterior standard deviations.
            maxiter: The most iterations; 10,000 by default.
            start: An earlier solution or its `x`, or alm by component, to start from.
            data: Other maps to separate with the same set-up: one per band, in the form and unit of its own data.
            progress: Called after every iteration.
            method: "cg", or for pixel unknowns also "relaxation" (Eq. 19) or "svd" (least squares).
            checkpoint: A file that the state is saved to every `checkpoint_interval` seconds, on Ctrl-C and at the
                end. If it exists, the solve resumes from it.

        Raises:
            ConvergenceError: With the last iterate in its `last`.
        """
        began = time.perf_counter()
        if not 0 < tol < np.inf:
            raise InputError(f"the tolerance must be a positive number of posterior σ, not {tol}")
        data = None if data is None else list(data)
        if data is not None and len(data) != len(self.bands):
            raise InputError(f"`data` holds {len(data)} maps, but there are {len(self.bands)} bands")
        first = self._start_vector(start)
        self.require_memory()
        maps = [None] * len(self.bands) if data is None else data
        rhs = self.system.rhs(map(Observation.data, self.observations, maps))

        def solution(result: CGResult) -> Solution:
            return Solution(problem=self, tol=tol, seconds=time.perf_counter() - began, data=data, **vars(result))

        def iterate(start: np.ndarray | None, progress: Callable[[Progress], None] | None) -> CGResult:
            if start is None and method == "cg" and not self._has_entropy:
                start = self.solver_for.start(self.system, map(Observation.data, self.observations, maps))
            result = self._method(method)(rhs, tol, maxiter, start=start, progress=progress)
            # Groups repeat the solve, but may round differently, and must all go on from the same bits.
            return self.groups.across.broadcast(result)

        try:
            if checkpoint is None:
                return solution(iterate(first, progress))
            levels = [c.prior.m for c in self.components if isinstance(c.prior, EntropyPrior)]
            file = open_checkpoint(checkpoint, checkpoint_interval, self.system, rhs, levels, self.groups.across)
            linear = method == "cg" and not levels
            return solution(
                solve_with_checkpoint(file, iterate, lambda: self.solver if linear else None, first, progress)
            )
        except ConvergenceError as failure:
            failure.last = failure.last and solution(failure.last)  # a failure of the set-up has none
            raise

    @property
    def _has_entropy(self) -> bool:
        return any(isinstance(component.prior, EntropyPrior) for component in self.components)

    def _method(self, name: str) -> Callable[..., CGResult]:
        if name != "cg":
            return pixel_method(name, self.system)
        if self._has_entropy:
            return NewtonSolver(self).solve
        return self.solver.solve

    def _start_vector(self, start: Any) -> np.ndarray | None:
        if start is None:
            return None
        if isinstance(start, np.ndarray) and start.shape == (self.system.space.size,):  # a solution's `x`
            return self.system.restrict(start)
        if isinstance(start, Solution):
            if (start.system.space, start.system.fields) == (self.system.space, self.system.fields):
                return self.system.restrict(start.x)
            start = {name: alm for name, alm in start.alm.items() if name in self.lmax}
        if not isinstance(start, Mapping):
            raise InputError("`start` must be a solution, the `x` of one with the same unknowns, or alm by component")
        if unknown := set(start) - set(self.lmax):
            raise InputError(f"`start` names {sorted(unknown)}, but the components are {list(self.lmax)}")
        return self.system.from_alm(start)

    def sample(
        self,
        count: int = 1,
        seed: int = 0,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        progress: Callable[[Progress], None] | None = None,
        **options: Any,
    ) -> Draws:
        """Draws from the posterior, each within `tol` of an exact one. Further `options` go to `solve`."""
        for component in self.components:
            if isinstance(component.prior, EntropyPrior):
                raise component.error("posterior draws need Gaussian priors, and an entropy prior is not one")
        check_draw_request(self.system, count, seed)
        return Draws(self.solve(tol / 2, maxiter, progress=progress, **options), count, seed, maxiter, progress)

    def log_evidence(self, seed: int = 0, **options: Any) -> LogEvidence:
        """ln Z with its standard error. `linsep.inference.evidence.log_evidence` lists the options."""
        return log_evidence(self, seed=seed, **options)

    def maximize_evidence(self, seed: int = 0, **options: Any) -> EvidenceFit:
        """The priors' weights that the data favour. `linsep.inference.evidence.maximize_evidence` lists the options."""
        if self._has_entropy:
            return maximize_alpha(self, seed=seed, **options)
        return maximize_evidence(self, seed=seed, **options)

    def fit_indices(self, names: str | Sequence[str], **options: Any) -> IndexFit:
        """Fit a map of the spectral index of each named component. `linsep.inference.indices` lists the options."""
        from .inference.indices import fit_indices  # it loads scipy.interpolate, which is slow

        return fit_indices(self, names, **options)

    def __repr__(self) -> str:
        return (
            f"Problem({len(self.bands)} bands, components {list(self.lmax)}, "
            f"{self.system.space.whole_size:,} unknowns, finest grid: {self.system.geometry})"
        )


def _listed(members: Any) -> list[Any]:
    """One band or component may stand for a list of one."""
    return list(members) if isinstance(members, Iterable) else [members]


def _check_members(members: Sequence[Any], kind: type, names: Sequence[str]) -> None:
    what = kind.__name__.lower()
    if not members:
        raise InputError(f"a problem needs at least one {what}")
    for member in members:
        if not isinstance(member, kind):
            raise InputError(f"every {what} must be a linsep.{kind.__name__}, not {type(member).__name__}")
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
