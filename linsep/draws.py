"""Draws from the Gaussian posterior (constrained realisations), and error maps from them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, overload

import numpy as np

from .errors import last_as
from .model.quantities import in_unit
from .operators.geometry import Geometry
from .resume import SavedDraws
from .solution import Solution
from .solvers.cg import CGResult, Progress
from .system.arrays import UNSEEN
from .system.grids import requested_grid

# A draw is the mean plus a fluctuation, so they share its tolerance. The mean is solved once, and so takes less.
MEAN_SHARE = 0.25


class Draws(Sequence[Solution]):
    """Posterior draws, each with the interface of a `Solution`.

    Draw i depends on the seed and i alone. Draws are computed when they are asked for, a batch at a time, and are
    not kept, so any number fit in memory; `list(draws)` keeps them. Groups of ranks compute different batches.

    Attributes:
        mean: The posterior mean.
    """

    def __init__(
        self,
        mean: Solution,
        count: int,
        seed: int,
        maxiter: int | None,
        progress: Callable[[Progress], None] | None,
        checkpoint: str | PathLike[str] | None = None,
        checkpoint_interval: float = 600.0,
    ) -> None:
        self.mean = mean
        self.seed = seed
        self._count = count
        self._maxiter = maxiter
        self._progress = progress
        self._posterior = mean.posterior
        self._posterior.groups.require_same((count, seed), "number of draws and seed")
        self._saved = None if checkpoint is None else SavedDraws(checkpoint, checkpoint_interval, mean.system, seed)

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

    def _batches(self, numbers: Sequence[int]) -> list[list[int]]:
        """They are small enough that every group of ranks gets one."""
        return list(self._posterior.batches(numbers, -(-len(numbers) // self._posterior.groups.across.size)))

    def _draws(self, numbers: Sequence[int]) -> Iterator[Solution]:
        with last_as(self._draw):
            for batch in self._posterior.groups.stream(self._fluctuations, self._batches(numbers)):
                yield from map(self._draw, batch)

    def _draw(self, fluctuation: CGResult) -> Solution:
        mean = self.mean
        return replace(
            mean,
            x=mean.x + fluctuation.x,
            error=mean.error + fluctuation.error,
            tol=mean.tol / MEAN_SHARE,
            iterations=fluctuation.iterations,
            history=fluctuation.history,
            converged=fluctuation.converged,
        )

    def _fluctuations(self, numbers: list[int]) -> list[CGResult]:
        system = self._posterior.system
        rhs = {number: system.fluctuation_rhs(np.random.default_rng([self.seed, number])) for number in numbers}
        tol = self.mean.tol / MEAN_SHARE - self.mean.error
        results = {}
        for number in numbers:
            if self._saved and (result := self._saved.load(number, rhs[number], tol)):
                results[number] = result
        missing = [number for number in numbers if number not in results]
        if missing:
            solved = self._posterior.solver.solve_many(
                [rhs[number] for number in missing], tol, self._maxiter, progress=self._progress, known=self.mean.known
            )
            for number, result in zip(missing, solved, strict=True):
                results[number] = result
                if self._saved:
                    self._saved.save(number, rhs[number], result)
        return [results[number] for number in numbers]

    def error_maps(
        self,
        names: Sequence[str] | None = None,
        nside: int | Geometry | None = None,
        fwhm: float | None = None,
        each: Callable[[int, Solution], None] | None = None,
        *,
        grid: Any = None,
        coordinates: str | None = None,
        pixel_window: bool = False,
        root: int | None = None,
    ) -> dict[str, np.ndarray]:
        """The posterior standard deviation in each pixel, good to 1/√(2 count), for several components in one go.

        `each(index, draw)` is called with every draw on the way, on every rank. The keywords are `Solution.map`'s.
        """
        unknowns = self.mean.unknowns
        if grid is not None or coordinates is not None:
            nside = requested_grid(unknowns.geometry, nside, grid, coordinates)
        fwhm = in_unit(fwhm, "arcmin", "`fwhm`")
        groups = self._posterior.groups
        names = list(self.mean.alm) if names is None else [names] if isinstance(names, str) else names
        unknowns.fields_of(names)
        mine = groups.mine(self._count)
        squares: dict[str, Any] = dict.fromkeys(names, 0.0)

        def add(fluctuation: np.ndarray) -> None:
            for name in names:
                deviation = unknowns.map_share(fluctuation, name, nside, fwhm, pixel_window)
                # Undetermined pixels keep their mark, which is NaN or hugely negative.
                squares[name] = np.where(deviation > -1e20, squares[name] + deviation**2 / self._count, deviation)

        with groups.together():
            if each is None:
                with last_as(self._draw):
                    for batch in self._posterior.batches(mine):
                        for fluctuation in self._fluctuations(batch):
                            add(fluctuation.x)
            else:
                for index, draw in enumerate(self):
                    each(index, draw)
                    if index in mine:
                        add(draw.x - self.mean.x)
        for name, total in squares.items():
            total = np.zeros(groups.across.broadcast(np.shape(total))) + total  # a group may have had no draw
            total = np.maximum(groups.across.sum(total), UNSEEN)
            squares[name] = unknowns.join(np.sqrt(total, out=total, where=total > 0), nside, root)
        return squares

    def error_map(self, name: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        """`error_maps` for one component: a map like `Solution.map`'s, in the component's unit."""
        return self.error_maps([name], nside, fwhm)[name]

    def __repr__(self) -> str:
        return f"<{self._count} posterior draws from seed {self.seed}>"
