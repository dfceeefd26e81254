"""The solves of a fit: the data's and the probes', in step with each other, and each from where it last ended."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from ...posterior import Posterior
from ...solvers.lockstep import Task
from ...solvers.sampling import run_in_batches
from ...solvers.trace import Watch, solve_until_settled
from .family import Point
from .local_model import LocalModel
from .score import Data, Score, Source
from .simulation import Change, Simulation

MOST_ITERATIONS = 250  # of one solve in one step; the next step goes on from there
COSTLY_SPACING = 1.4  # statistics that need transforms are looked at only after this factor more iterations
FISHER_TOLERANCE = 0.05  # of an entry of the Fisher matrix, as a share of its column's diagonal


def in_step(posterior: Posterior, numbers: Iterable[int], tasks: Callable[[int], Iterable[Task[Any]]]) -> list[Any]:
    """The results of the `tasks` of each number, in order. Each number stays with one group of ranks."""
    results, _ = _in_step_after(posterior, [], numbers, tasks)
    return results


def _in_step_after(
    posterior: Posterior, common: list[Task[Any]], numbers: Iterable[int], tasks: Callable[[int], Iterable[Task[Any]]]
) -> tuple[list[Any], list[Any]]:
    """`in_step`, and the results of some `common` tasks, which every group runs for itself along with its own."""
    numbers = list(numbers)
    size = posterior.groups.across.size
    own_common: list[Any] = []

    def work(group: int) -> list[Any]:
        own = (_numbered(number, task) for number in numbers if number % size == group for task in tasks(number))
        results = run_in_batches(chain(common, own), posterior.batch_size)
        own_common.extend(results[: len(common)])
        return results[len(common) :]

    numbered = sorted(chain(*posterior.groups.map(work, range(size))), key=lambda pair: pair[0])
    return [result for _, result in numbered], own_common


def _numbered(number: int, task: Task[Any]) -> Task[tuple[int, Any]]:
    return number, (yield from task)


@dataclass(frozen=True)
class Probe:
    """The table of a simulation's `statistics`, and that of the `control`: how far the model puts it from the mean."""

    statistics: np.ndarray
    control: np.ndarray


class Solves:
    """Probes keep their random numbers from point to point, so that the gradient is a smooth function.

    Attributes:
        sky: The data's latest solution, or a guess at it.
        was_cut_short: Whether some solve at this point ended without having settled.
    """

    def __init__(self, seed: int, each: Callable[[], None]) -> None:
        self._seed = seed
        self._each = each
        self.sky: np.ndarray | None = None
        self.was_cut_short = False
        self._point: Point | None = None
        self._solutions: dict[int, np.ndarray] = {}
        self._roots: dict[tuple[int, int], np.ndarray] = {}
        self._products: dict[int, np.ndarray] = {}

    def move_to(self, point: Point, score: Score, model: LocalModel) -> None:
        """Turn the solutions so far into starts for a new point."""
        earlier = self._point
        self._point = point
        self._score = score
        self._model = model
        self.was_cut_short = False
        if earlier is None:
            self.sky = point.posterior.first_guess() if self.sky is None else self.sky
            return
        if self.sky is not None:
            self.sky = point.basis.carried(self.sky, earlier.basis)
        # Where the data say little, which is where a solve is slow, a probe's solution is as large as the prior.
        growth = np.exp(point.directions.table[:, point.directions.priors] @ (point.values - earlier.values) / 2)
        for number, x in self._solutions.items():
            self._solutions[number] = score.carried(x, earlier.directions, growth)
        if point.basis.fields != earlier.basis.fields or not np.array_equal(point.basis.shell, earlier.basis.shell):
            self._products.clear()

    def _settle(
        self, source: Source, statistics: Callable[[np.ndarray], np.ndarray], watch: Watch, start: np.ndarray | None
    ) -> Task[tuple[np.ndarray, np.ndarray, bool]]:
        """A solution, its table of `statistics`, and whether it was cut short. `watch` measures such a table."""
        latest: list[np.ndarray] = []

        def measure(x: np.ndarray) -> Any:
            latest[:] = [statistics(x)]
            return watch.measure(latest[0])

        spacing = COSTLY_SPACING if self._score.directions.needs_band_residuals else 1.0
        own = replace(watch, measure=measure, spacing=spacing, most_steps=MOST_ITERATIONS, each=self._each)
        found = yield from solve_until_settled(self._score.solver, source.rhs, own, start)
        return found.x, latest[0], found.change == np.inf

    def _data(self, watch: Watch) -> Task[tuple[np.ndarray, bool]]:
        if (solved := self._score.solved_data()) is not None:
            self.sky, table = solved
            return table, False
        source = Data(self._score)
        self.sky, table, is_cut = yield from self._settle(source, partial(self._score.of_data, source), watch, self.sky)
        return table, is_cut

    def _probe(self, number: int, watch: Watch) -> Task[tuple[Probe, bool]]:
        source = Simulation(self._score, self._seed, number, self._roots)
        if number not in self._products:
            self._products[number] = source.random_products()
        statistics = partial(self._score.of_simulation, source)
        start = self._solutions.pop(number, None)
        self._solutions[number], table, is_cut = yield from self._settle(
            source, statistics, replace(watch, is_rough=True), start
        )
        return Probe(table, self._model.control(self._products[number])), is_cut

    def run(self, numbers: range, watch: Watch, *, with_data: bool) -> tuple[list[Probe], np.ndarray | None]:
        """These probes, and the data's table if it is wanted. `watch` measures a table of statistics."""
        posterior = self._score.posterior
        common = [self._data(watch)] if with_data else []
        probes, data = _in_step_after(posterior, common, numbers, lambda number: [self._probe(number, watch)])
        data = posterior.agreed(data)
        self.was_cut_short |= any(is_cut for _, is_cut in [*probes, *data])
        return [probe for probe, _ in probes], data[0][0] if with_data else None

    def fixed_sky(self) -> np.ndarray | None:
        """The mean and the free modes in the data's solution, if a change in A acts on any."""
        return self._score.fixed_sky(self.sky) if self.sky is not None and self._score.needs_fixed_sky else None

    def fisher_times(self, combinations: Sequence[np.ndarray], count: int) -> np.ndarray:
        """The Fisher matrix times each of some `combinations` of the parameters, as columns, from `count` probes.

        Each should be about one standard error long. It takes a short solve for each combination and probe.
        """
        score = self._score
        directions = score.directions
        fixed_sky = self.fixed_sky()

        def column(lever: Any, combination: np.ndarray, index: int) -> Task[np.ndarray]:
            factors = directions.table @ combination
            source = Change(score, lever, factors)

            def statistics(x: np.ndarray) -> np.ndarray:
                table = score.products(lever, score.residual(source, x))
                table[0, directions.priors] -= score.basis.unheld * factors[0, directions.priors]
                return directions.along(table) / 2

            def tolerance(entries: np.ndarray) -> float:
                return FISHER_TOLERANCE * max(abs(entries[index]), 1e-6)

            watch = Watch(partial(np.matmul, combinations), tolerance, harmless=FISHER_TOLERANCE**2)
            return (yield from self._settle(source, statistics, watch, None))[1]

        def columns(number: int) -> Iterable[Task[np.ndarray]]:
            source = Simulation(score, self._seed, number, self._roots)
            # The mean's part of the information counts twice as much as the covariance's.
            lever = score.lever(score.residual(source, self._solutions[number], keep=True), 0.5**0.5, fixed_sky)
            return (column(lever, combination, index) for index, combination in enumerate(combinations))

        found = np.array(in_step(score.posterior, range(count), columns))
        return found.reshape(count, len(combinations), -1).mean(axis=0).T
