"""A solve that saves its state as it goes, and picks up where an earlier run stopped."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike

import numpy as np

from .errors import last_as
from .io.checkpoint import Checkpoint, SavedState
from .operators.ranks import Ranks
from .solvers.cg import CGResult, Progress
from .solvers.stop_rule import Spectrum
from .system import System


def open_checkpoint(
    path: str | PathLike[str], interval: float, system: System, rhs: np.ndarray, settings: list[float], peers: Ranks
) -> Checkpoint:
    """The checkpoint of K x = `rhs`. `settings` are any further numbers on which the answer depends."""
    # Each field's b and S, projected on a fixed direction. b depends on the data, noise, masks, beams and SEDs.
    # The direction is a formula, not a random stream, which NumPy may change between versions.
    space = system.space
    probe = np.sin(space.indices() * 1.618 % 1 * 1e3)
    rows = [(value, abs(value)) for value in settings]
    for vector in (rhs, system.prior.operator.apply(probe)):
        for part, direction, values in zip(space.parts, space.split(probe), space.split(vector), strict=True):
            projection = part.dot(direction, values)
            rows.append((projection, max(abs(projection), part.dot(values, values) ** 0.5)))
    layout = "; ".join(f"{f.component} {f.kind}: {part}" for f, part in zip(system.fields, space.parts, strict=True))
    return Checkpoint(path, interval, space, layout, np.array(rows), peers)


def solve_with_checkpoint(
    checkpoint: Checkpoint,
    solve: Callable[[np.ndarray | None, Callable[[Progress], None], Spectrum], CGResult],
    start: np.ndarray | None,
    progress: Callable[[Progress], None] | None,
    known: Spectrum,
) -> CGResult:
    """Run `solve(start, progress, known)`. Iterations, history and what is `known` go on from the saved ones."""
    with checkpoint.peers.together():  # no group may save before all have loaded
        saved = checkpoint.load()
    earlier = np.empty(0) if saved is None else saved.history[:-1]
    if saved is not None:
        start = saved.x
        known = known.with_knowledge_of(Spectrum(saved.lowest, saved.best_reduction))
    errors: dict[int, float] = {}
    latest: list[Progress | CGResult] = []

    def state() -> SavedState:
        spectrum = latest[0].spectrum
        return SavedState(latest[0].x, np.append(earlier, list(errors.values())), spectrum.lowest, spectrum.reduction)

    def step(now: Progress) -> None:
        errors[now.iteration] = now.error
        latest[:] = [now]
        if now.iteration:
            checkpoint.save_if_due(state)
        if progress is not None:
            progress(replace(now, iteration=now.iteration + len(earlier)))

    def finish(result: CGResult) -> CGResult:
        errors.update(enumerate(result.history))
        latest[:] = [result]
        if np.isfinite(checkpoint.space.dot(result.x, result.x)):
            checkpoint.save(state())
        return replace(result, iterations=result.iterations + len(earlier), history=np.append(earlier, result.history))

    try:
        with last_as(finish):
            return finish(solve(start, step, known))
    except KeyboardInterrupt:
        # Any iterate will do as a start, even one caught halfway through a step. But ranks are interrupted at
        # different points and cannot meet to save, so they rely on the last interval.
        if latest and checkpoint.space.ranks.size == 1:
            checkpoint.save(state())
        raise
