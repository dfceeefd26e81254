"""Solves and draws that save their state as they go, and pick up where an earlier run stopped."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from operator import is_
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from .errors import InputError, last_as
from .io.checkpoint import Checkpoint, SavedState
from .model.component import Component, DefaultLmax
from .operators.geometry import Geometry
from .operators.ranks import ALONE, Ranks
from .posterior import Posterior
from .solvers.cg import CGResult, Progress
from .solvers.stop_rule import Spectrum
from .system import System
from .system.harmonic.reach import goes_past

log = logging.getLogger("linsep")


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


def load_state(
    checkpoint: Checkpoint, posterior: Posterior, reopen: Callable[[System], Checkpoint]
) -> SavedState | None:
    """The saved state, or None if there is no file. `reopen` gives the same file as that of another system.

    Version 0.1.0 ended every spectrum at lmax, and by default at the grid's. Its iterate serves as a start.
    """
    with checkpoint.peers.together():  # no group may save before all have loaded
        try:
            return checkpoint.load()
        except InputError as refusal:
            try:
                state = _load_band_limited(posterior, reopen)
            except InputError:
                state = None
            if state is None:
                raise refusal from None
            return state


def _load_band_limited(posterior: Posterior, reopen: Callable[[System], Checkpoint]) -> SavedState | None:
    system = posterior.system
    components = [_band_limited(component, system.geometry) for component in posterior.components]
    if all(map(is_, components, posterior.components)):
        return None
    twin = posterior.with_components(components).system
    if (saved := reopen(twin).load()) is None:
        return None
    x = system.from_alm({component.name: twin.alm(saved.x, component.name) for component in components})
    unknown = Spectrum()  # what was learnt of the other system's convergence does not hold for this one
    return SavedState(x, saved.history, unknown.lowest, unknown.reduction)


def _band_limited(component: Component, grid: Geometry) -> Component:
    """The component with no power past its stated lmax, or else past the grid's. It is itself if nothing changes."""
    prior: Any = component.prior
    if not hasattr(prior, "cl"):
        return component
    stated = None if isinstance(component.lmax, DefaultLmax) else component.lmax
    lmax = grid.lmax if stated is None else stated
    if not goes_past(component, lmax):
        return component
    return replace(component, lmax=stated, prior=replace(prior, cl=np.asarray(prior.cl)[..., : lmax + 1]))


def solve_with_checkpoint(
    checkpoint: Checkpoint,
    saved: SavedState | None,
    solve: Callable[[np.ndarray | None, Callable[[Progress], None], Spectrum], CGResult],
    start: np.ndarray | None,
    progress: Callable[[Progress], None] | None,
    known: Spectrum,
) -> CGResult:
    """Run `solve(start, progress, known)`. Iterations, history and what is `known` go on from the saved ones."""
    earlier = np.empty(0) if saved is None else saved.history[:-1]
    if saved is not None:
        log.info("resuming from %s after %d iterations", checkpoint.path, len(earlier))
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


class SavedDraws:
    """Finished draws, less the mean, in a folder beside the mean's checkpoint. Methods are collective in a group.

    Nothing is written until `interval` seconds have passed, so a short run leaves nothing, and a long one loses only
    those seconds and the batch that it was at.
    """

    def __init__(self, checkpoint: str | PathLike[str], interval: float, system: System, seed: int) -> None:
        self._folder = draws_folder(checkpoint)
        self._system = system
        self._seed = seed
        self._due = time.monotonic() + (0 if self._folder.is_dir() else interval)

    def load(self, number: int, rhs: np.ndarray, tol: float) -> CGResult | None:
        """The solution for `rhs`, if it was saved with an error of at most `tol`."""
        if not self._system.space.ranks.collect(self._file(number).exists())[0]:
            return None
        try:
            saved = self._checkpoint(number, rhs).load()
        except InputError:  # it is damaged or from other inputs, and is simply drawn again
            return None
        if saved is None or saved.history[-1] > tol:
            return None
        return CGResult(saved.x, len(saved.history) - 1, float(saved.history[-1]), saved.history, converged=True)

    def save(self, number: int, rhs: np.ndarray, result: CGResult) -> None:
        ranks = self._system.space.ranks
        if ranks.collect(time.monotonic() >= self._due)[0]:
            if ranks.rank == 0:
                self._folder.mkdir(exist_ok=True)
            history = np.append(result.history[:-1], result.error)
            state = SavedState(result.x, history, result.spectrum.lowest, result.spectrum.reduction)
            self._checkpoint(number, rhs).save(state)

    def _file(self, number: int) -> Path:
        return self._folder / f"seed-{self._seed}-draw-{number}.npz"

    def _checkpoint(self, number: int, rhs: np.ndarray) -> Checkpoint:
        return open_checkpoint(self._file(number), 0, self._system, rhs, [], ALONE)


def draws_folder(checkpoint: str | PathLike[str]) -> Path:
    return Path(f"{fspath(checkpoint)}.draws")


def remove_saved_draws(checkpoint: Path) -> None:
    """Remove the draws that belong to a checkpoint, and their folder unless it holds anything else."""
    folder = draws_folder(checkpoint)
    for file in [*folder.glob("seed-*-draw-*.npz"), *folder.glob(".seed-*.unfinished")]:
        file.unlink()
    with suppress(OSError):
        folder.rmdir()
