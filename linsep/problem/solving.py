"""A problem's solves and draws."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from ..draws import MEAN_SHARE, Draws
from ..errors import InputError, last_as
from ..inference.maxent import NewtonSolver
from ..io.checkpoint import Checkpoint
from ..model.priors import EntropyPrior
from ..operators.groups import collective
from ..resume import load_state, open_checkpoint, solve_with_checkpoint
from ..solution import DetachedSolution, Solution
from ..solvers.cg import CGResult, Progress
from ..solvers.relaxation import measured_error
from ..solvers.requests import check_seed, check_tolerance
from ..solvers.stop_rule import Spectrum
from ..system import Observation, System
from .definition import Definition

Start = DetachedSolution | Mapping[str, np.ndarray] | np.ndarray | None


class Solving(Definition):
    """The part of `Problem` that gives solutions."""

    @collective
    def solve(
        self,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: Start = None,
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
        check_tolerance(tol)
        posterior = self.posterior
        maps = self._checked_data(data)
        wrap = partial(self._solution, tol=tol, began=time.perf_counter(), data=maps)
        first = self._start_vector(start)
        known = start.known if isinstance(start, Solution) and start.problem is self else Spectrum()
        self.require_memory()
        rhs = self.system.rhs(self._vectors(maps))

        def iterate(x: np.ndarray | None, progress: Callable[[Progress], None] | None, known: Spectrum) -> CGResult:
            if method == "cg" and posterior.is_gaussian:
                x = posterior.first_guess(self._vectors(maps)) if x is None else x
                return posterior.solve(rhs, tol, maxiter, start=x, progress=progress, known=known)
            solver = NewtonSolver(posterior) if method == "cg" else posterior.relaxation(method)
            return posterior.agreed(solver.solve(rhs, tol, maxiter, start=x, progress=progress))

        with last_as(wrap):
            if checkpoint is None:
                return wrap(iterate(first, progress, known))
            levels = [c.prior.m for c in self.components if isinstance(c.prior, EntropyPrior)]
            file = open_checkpoint(checkpoint, checkpoint_interval, self.system, rhs, levels, self.groups.across)

            def reopen(other: System) -> Checkpoint:
                own = other.rhs(map(Observation.data, other.observations, maps or [None] * len(self.bands)))
                return open_checkpoint(checkpoint, checkpoint_interval, other, own, levels, self.groups.across)

            saved = load_state(file, posterior, reopen)
            return wrap(solve_with_checkpoint(file, saved, iterate, first, progress, known))

    def solve_many(
        self,
        data: Iterable[Iterable[Any]],
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        batch: int | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> Iterator[Solution]:
        """Separate many data sets, such as simulations, with one set-up and several at a time.

        Args:
            data: Each data set is one map per band, as for `solve`. They are read a batch at a time.
            batch: The most to solve in step. By default it is as many as pay and fit the memory.
            progress: Called after every iteration of every solve.

        Returns:
            An iterator over the solutions, in order. Each refers to its data set; `detach` lets go of it.
        """
        check_tolerance(tol)
        if batch is not None and not (isinstance(batch, int | np.integer) and batch >= 1):
            raise InputError(f"`batch` must be a whole number from 1 up, not {batch!r}")
        if not self.posterior.is_gaussian:
            return (self.solve(tol, maxiter, data=maps, progress=progress) for maps in data)
        batches = self.posterior.batches(map(self._checked_data, data), batch)
        return (solution for sets in batches for solution in self._solve_batch(sets, tol, maxiter, progress))

    @collective
    def _solve_batch(
        self, sets: list[Any], tol: float, maxiter: int | None, progress: Callable[[Progress], None] | None
    ) -> list[Solution]:
        wrap = partial(self._solution, tol=tol, began=time.perf_counter())
        self.require_memory("solve_many", len(sets))
        rhs = [self.system.rhs(self._vectors(maps)) for maps in sets]
        starts = [self.posterior.first_guess(self._vectors(maps)) for maps in sets]
        with last_as(lambda result: wrap(result).detach()):
            results = self.solver.solve_many(rhs, tol, maxiter, starts=starts, progress=progress)
        return [wrap(result, data=maps) for result, maps in zip(self.posterior.agreed(results), sets, strict=True)]

    @collective
    def solution_at(self, x: np.ndarray, tol: float = 0.1) -> Solution:
        """The solution that holds `x`, a vector of `system.space` from a solver of your own.

        A short solve measures its `error`, and it counts as `converged` if that is within `tol`.
        """
        check_tolerance(tol)
        began = time.perf_counter()
        if np.shape(x) != (self.system.space.size,) or np.iscomplexobj(x):
            raise InputError(f"`x` must be a real vector of {self.system.space.size} entries, not {np.shape(x)}")
        self.posterior.require_gaussian("`solution_at` needs")
        x = self.system.restrict(np.ascontiguousarray(x, np.float64))
        error = measured_error(self.solver, self.system.rhs() - self.system.matrix.apply(x), tol)
        return self._solution(CGResult(x, 0, error, np.array([error]), error <= tol), tol, began)

    def _solution(self, result: CGResult, tol: float, began: float, data: list[Any] | None = None) -> Solution:
        contents = [
            (c.name, c.unit, str(self.lmax[c.name]), "flat" if c.prior is None else type(c.prior).__name__)
            for c in self.components
        ]
        return Solution(
            problem=self,
            unknowns=self.system.unknowns,
            contents=contents,
            x=result.x,
            iterations=result.iterations,
            error=result.error,
            history=result.history,
            converged=result.converged,
            known=result.spectrum,
            tol=tol,
            seconds=time.perf_counter() - began,
            data=data,
        )

    def _checked_data(self, data: Iterable[Any] | None) -> list[Any] | None:
        maps = None if data is None else list(data)
        if maps is not None and len(maps) != len(self.bands):
            raise InputError(f"`data` holds {len(maps)} maps, but there are {len(self.bands)} bands")
        return maps

    def _vectors(self, maps: list[Any] | None) -> Iterator[np.ndarray]:
        """The data as one vector per band, each made when it is needed."""
        return map(Observation.data, self.observations, maps or [None] * len(self.bands))

    def _start_vector(self, start: Any) -> np.ndarray | None:
        if start is None:
            return None
        if isinstance(start, np.ndarray) and start.shape == (self.system.space.size,):  # a solution's `x`
            return self.system.restrict(np.ascontiguousarray(start, np.float64))
        if isinstance(start, DetachedSolution):
            if (start.unknowns.space, start.unknowns.fields) == (self.system.space, self.system.fields):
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
        start: Start = None,
        data: Iterable[Any] | None = None,
        progress: Callable[[Progress], None] | None = None,
        method: str = "cg",
        checkpoint: str | PathLike[str] | None = None,
        checkpoint_interval: float = 600.0,
    ) -> Draws:
        """`count` draws from the posterior, each within `tol` of an exact one, and their mean.

        The other arguments are those of `solve`, which finds the mean. With a `checkpoint`, finished draws are
        kept too, in a folder of that name plus ".draws".
        """
        if not (isinstance(count, int | np.integer) and count >= 1):
            raise InputError(f"the number of draws must be a whole number from 1 up, not {count!r}")
        check_seed(seed)
        self._require_drawable()
        self.require_memory("sample", count)
        saving: dict[str, Any] = {"checkpoint": checkpoint, "checkpoint_interval": checkpoint_interval}
        mean = self.solve(MEAN_SHARE * tol, maxiter, start=start, data=data, progress=progress, method=method, **saving)
        return Draws(mean, count, seed, maxiter, progress, **saving)

    @collective
    def draw(
        self,
        rng: np.random.Generator,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: Start = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> Solution:
        """One draw from the posterior, in one solve. It advances `rng`, which every rank must hold in the same state.

        The other arguments are those of `solve`. In a chain, the last draw is a good `start`.
        """
        check_tolerance(tol)
        if not isinstance(rng, np.random.Generator):
            raise InputError(f"`rng` must be a NumPy Generator, such as np.random.default_rng(seed), not {rng!r}")
        wrap = partial(self._solution, tol=tol, began=time.perf_counter())
        self._require_drawable()
        first = self._start_vector(start)
        self.require_memory()
        with last_as(wrap):
            return wrap(self.posterior.solve(self.system.draw_rhs(rng), tol, maxiter, start=first, progress=progress))

    def _require_drawable(self) -> None:
        self.posterior.require_gaussian("posterior draws need")
        self.system.require_roots("posterior draws")
