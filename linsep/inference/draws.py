"""Draws from the Gaussian posterior (constrained realisations), and error maps from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..errors import ConvergenceError, InputError
from ..operators.noise import MissingNoisePart
from ..solvers.cg import CGResult, Progress
from ..system import System
from ..system.arrays import UNSEEN

if TYPE_CHECKING:
    from ..solution import Solution


def require_noise_part(system: System, part: str, purpose: str) -> None:
    """Refuse, naming the band, if a user's noise model lacks `part` ("root" or "log_determinant")."""
    for observation in system.observations:
        if observation.band.noise is not None:
            try:
                getattr(observation.noise, part)
            except MissingNoisePart as missing:
                raise observation.band.error(f"its noise model needs `{missing.args[0]}` for {purpose}") from None


def fluctuation_rhs(system: System, rng: np.random.Generator) -> np.ndarray:
    """AᵀN^(−½)ξ₁ + Uᵀξ₂ for white ξ. Its covariance is K, so that of its solution is K⁻¹."""
    roots = (observation.noise.root for observation in system.observations)
    rhs = system.back_project(root.apply_adjoint(root.target.normal(rng)) for root in roots)
    rhs += system.prior.root.apply_adjoint(system.prior.root.target.normal(rng))
    return rhs


class Draws(Sequence["Solution"]):
    """Posterior draws, each with the interface of a `Solution`.

    Draw i depends on the seed and i alone. It is computed when it is asked for and is not kept, so any number of
    draws fit in memory; `list(draws)` keeps them. Groups of ranks compute different draws at the same time.

    Attributes:
        mean: The posterior mean.
    """

    def __init__(
        self, mean: Solution, count: int, seed: int, maxiter: int | None, progress: Callable[[Progress], None] | None
    ) -> None:
        self.mean, self.seed = mean, seed
        self._count, self._maxiter, self._progress = count, maxiter, progress
        mean.problem.groups.require_same((count, seed), "number of draws and seed")
        # A solver learns from each solve when to stop. Starting every draw from this copy makes the order irrelevant.
        self._solver = copy(mean.problem.solver)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Solution: ...

    @overload
    def __getitem__(self, index: slice) -> list[Solution]: ...

    def __getitem__(self, index: Any) -> Any:
        number = range(self._count)[index]
        return list(self._draws(number)) if isinstance(number, range) else next(self._draws([number]))

    def __iter__(self) -> Iterator[Solution]:
        return self._draws(range(self._count))

    def _draws(self, numbers: Iterable[int]) -> Iterator[Solution]:
        with self._failing_as_a_draw():
            yield from map(self._draw, self.mean.problem.groups.stream(self._fluctuation, numbers))

    def _draw(self, fluctuation: CGResult) -> Solution:
        mean = self.mean
        sums = {"x": mean.x + fluctuation.x, "error": mean.error + fluctuation.error, "tol": 2 * mean.tol}
        return replace(mean, **vars(fluctuation) | sums)

    @contextmanager
    def _failing_as_a_draw(self) -> Iterator[None]:
        try:
            yield
        except ConvergenceError as failure:
            if isinstance(failure.last, CGResult):
                failure.last = self._draw(failure.last)
            raise

    def _fluctuation(self, number: int) -> CGResult:
        rhs = fluctuation_rhs(self.mean.system, np.random.default_rng([self.seed, number]))
        # The mean and the fluctuation share the tolerance, since a draw is their sum.
        return copy(self._solver).solve(rhs, self.mean.tol, self._maxiter, progress=self._progress)

    def error_maps(
        self,
        names: Sequence[str] | None = None,
        nside: int | None = None,
        fwhm: float | None = None,
        each: Callable[[int, Solution], None] | None = None,
        *,
        pixel_window: bool = False,
        root: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The posterior standard deviation in each pixel, good to 1/√(2 count), for several components in one go.

        `each(index, draw)` is called with every draw on the way, on every rank. The keywords are `Solution.map`'s.
        """
        system, groups = self.mean.system, self.mean.problem.groups
        names = list(self.mean.alm) if names is None else [names] if isinstance(names, str) else names
        for name in names:
            system.indices(name)
        mine = groups.mine(self._count)
        squares: dict[str, Any] = dict.fromkeys(names, 0.0)

        def add(fluctuation: np.ndarray) -> None:
            for name in names:
                deviation = system.map_share(fluctuation, name, nside, fwhm, pixel_window)
                # Undetermined pixels keep their mark, which is NaN or hugely negative.
                squares[name] = np.where(deviation > -1e20, squares[name] + deviation**2 / self._count, deviation)

        with self._failing_as_a_draw(), groups.together():
            if each is None:
                for index in mine:
                    add(self._fluctuation(index).x)
            else:
                for index, draw in enumerate(self):
                    each(index, draw)
                    if index in mine:
                        add(draw.x - self.mean.x)
        for name, total in squares.items():
            total = np.zeros(groups.across.broadcast(np.shape(total))) + total  # a group may have had no draw
            total = np.maximum(groups.across.sum(total), UNSEEN)
            squares[name] = system.join(np.sqrt(total, out=total, where=total > 0), nside, root)
        return squares

    def error_map(self, name: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        return self.error_maps([name], nside, fwhm)[name]

    def __repr__(self) -> str:
        return f"<{self._count} posterior draws from seed {self.seed}>"


def check_draw_request(system: System, count: int, seed: int) -> None:
    if not (isinstance(count, int | np.integer) and count >= 1):
        raise InputError(f"the number of draws must be a whole number from 1 up, not {count!r}")
    if not (isinstance(seed, int | np.integer) and seed >= 0):
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
    require_noise_part(system, "root", "posterior draws")
