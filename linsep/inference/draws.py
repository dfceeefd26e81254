"""Draws from the Gaussian posterior (constrained realisations), and error maps from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from ..errors import InputError
from ..operators.noise import MissingNoisePart
from ..solvers.cg import Progress
from ..system import System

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
    draws fit in memory; `list(draws)` keeps them.

    Attributes:
        mean: The posterior mean.
    """

    def __init__(
        self, mean: Solution, count: int, seed: int, maxiter: int | None, progress: Callable[[Progress], None] | None
    ) -> None:
        self.mean, self.seed = mean, seed
        self._count, self._maxiter, self._progress = count, maxiter, progress

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Solution: ...

    @overload
    def __getitem__(self, index: slice) -> list[Solution]: ...

    def __getitem__(self, index: Any) -> Any:
        number = range(self._count)[index]
        if isinstance(number, range):
            return [self[i] for i in number]
        mean, problem = self.mean, self.mean.problem
        rhs = fluctuation_rhs(problem.system, np.random.default_rng([self.seed, number]))
        # The two solves share the tolerance, since a draw is their sum.
        result = problem.solver.solve(rhs, mean.tol, self._maxiter, progress=self._progress)
        return replace(
            mean,
            x=mean.x + result.x,
            iterations=result.iterations,
            error=mean.error + result.error,
            tol=2 * mean.tol,
            history=result.history,
        )

    def __iter__(self) -> Iterator[Solution]:
        return (self[index] for index in range(self._count))

    def error_maps(
        self,
        names: Sequence[str] | None = None,
        nside: int | None = None,
        fwhm: float | None = None,
        each: Callable[[int, Solution], None] | None = None,
    ) -> dict[str, np.ndarray]:
        """The posterior standard deviation in each pixel, good to 1/√(2 count), for several components in one go.

        `each(index, draw)` is called with every draw on the way.
        """
        system = self.mean.system
        names = list(self.mean.alm) if names is None else names
        for name in names:
            system.indices(name)
        squares: dict[str, Any] = dict.fromkeys(names, 0.0)
        for index, draw in enumerate(self):
            if each is not None:
                each(index, draw)
            for name in names:
                deviation = system.map(draw.x - self.mean.x, name, nside, fwhm)
                # Undetermined pixels keep their mark, which is NaN or hugely negative.
                squares[name] = np.where(deviation > -1e20, squares[name] + deviation**2 / self._count, deviation)
        return {name: np.sqrt(total, out=total, where=total > 0) for name, total in squares.items()}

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
