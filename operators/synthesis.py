"""The spherical transform Y as an operator: exact in double precision, and in batches in single precision."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .base import Joint, Operator
from .batched_tables import Footprint, GridTables, highest_order, suits_batches
from .batched_transform import Channel, transform_together
from .batches import even_batches
from .exact_transform import ExactTransform
from .legendre_spin2 import REACH, convert_spin2
from .recycling import recycled
from .rings import Rings
from .spaces import ProductSpace, Space
from .threads import on_every_thread

FEWEST_RINGS = 100  # smaller grids take microseconds either way, and so are spared the compilation
MOST_TOGETHER = 12  # transforms; with more, the shared recurrence saves less than the cache loses
# Spin 2 divides by sin²θ, and with it the rounding errors. Rings below this sine are left to the exact transform.
POLAR_SINE = 0.07


class SpinTransform:
    """Y at spin 0 ("I") or 2 ("QU") on the `active` rings. Arrays have a row for each field or map."""

    def __init__(self, grid: Rings, lmax: int, stokes: str, active: np.ndarray) -> None:
        self.grid = grid
        self.lmax = lmax
        self.rows = len(stokes)
        self.spin = 0 if stokes == "I" else 2
        self.active = active & (lmax >= self.spin)
        self._scalar_lmax = lmax + REACH if self.spin else lmax
        self._is_polar = np.sin(grid.theta) < (POLAR_SINE if self.spin else -1)

    @cached_property
    def is_batched(self) -> bool:
        """Whether single precision goes through the batched transform."""
        grid = self.grid
        return len(grid.theta) >= FEWEST_RINGS and bool(self.active.any()) and suits_batches(grid, self._scalar_lmax)

    @cached_property
    def exact(self) -> ExactTransform | None:
        return ExactTransform(self.grid, self.lmax, self.spin, self.active) if self.active.any() else None

    @cached_property
    def polar(self) -> ExactTransform | None:
        """The part that the batched transform leaves."""
        rings = self.active & self._is_polar
        mmax = int(highest_order(self._scalar_lmax, np.array(POLAR_SINE)))
        return ExactTransform(self.grid, self.lmax, self.spin, rings, mmax) if rings.any() else None

    @cached_property
    def _footprint(self) -> Footprint:
        return GridTables.of(self.grid).footprint(self._scalar_lmax, self.active & ~self._is_polar)

    @cached_property
    def gaps(self) -> list[slice]:
        """The stretches of this rank's pixels that lie on rings which are not active."""
        edges = np.append(self.grid.ring_starts, self.grid.pixels.size)
        changes = np.flatnonzero(np.diff(self.active[self.grid.rings], prepend=True, append=True))
        return [slice(start, stop) for start, stop in edges[changes].reshape(-1, 2).tolist()]

    def channels(self, fields: np.ndarray, maps: np.ndarray) -> list[Channel]:
        """The scalar transforms that stand for this one. At spin 2 their fields are new, for `convert`."""
        if self.spin:
            fields = np.zeros((2, self.grid.modes(self._scalar_lmax).size), np.float32)
        pairs = zip(fields, maps, strict=True)
        return [Channel(x, values, self._scalar_lmax, self._footprint, self.spin == 2) for x, values in pairs]

    def convert(self, fields: np.ndarray, channels: list[Channel], *, adjoint: bool) -> None:
        """At spin 2, add E and B to the fields of the `channels`, or the adjoint."""
        if self.spin:
            orders, scalars = self.grid.modes(self._scalar_lmax).orders, tuple(channel.x for channel in channels)
            on_every_thread(convert_spin2, orders, self.lmax, tuple(fields), scalars, adjoint, work=8 * fields.size)

    def __getstate__(self) -> dict[str, object]:
        """What depends on the width of this machine's registers stays behind."""
        return {name: value for name, value in vars(self).items() if name not in ("_footprint", "is_batched")}


class _Job(NamedTuple):
    transform: SpinTransform
    fields: np.ndarray
    maps: np.ndarray


def _run(jobs: Sequence[_Job], *, adjoint: bool) -> None:
    """Write each job's maps, or for the `adjoint` its fields."""
    by_grid: dict[str, list[_Job]] = {}
    for job in jobs:
        transform, fields, maps = job
        is_batched = fields.dtype == np.float32 and transform.is_batched
        if is_batched:
            by_grid.setdefault(transform.grid.pixels.label, []).append(job)
        for gap in () if adjoint else transform.gaps:
            maps[:, gap] = 0
        exact = transform.polar if is_batched else transform.exact
        if exact:
            (exact.adjoint if adjoint else exact.synthesise)(fields, maps)
        elif adjoint and (transform.spin or not is_batched):
            fields[:] = 0
    for alike in by_grid.values():
        for batch in even_batches(len(alike), MOST_TOGETHER):
            _run_batch(alike[batch], adjoint)


def _run_batch(jobs: Sequence[_Job], adjoint: bool) -> None:
    channels = [transform.channels(fields, maps) for transform, fields, maps in jobs]

    def convert() -> None:
        for job, own in zip(jobs, channels, strict=True):
            job.transform.convert(job.fields, own, adjoint=adjoint)

    if not adjoint:
        convert()
    transform_together(jobs[0].transform.grid, [channel for own in channels for channel in own], adjoint=adjoint)
    if adjoint:
        convert()


class SphericalSynthesis(Joint):
    """The `parts` side by side, in the precision of the input. It is zero on the rings that are not active."""

    domain: ProductSpace
    target: ProductSpace

    def __init__(self, parts: Sequence[SpinTransform]) -> None:
        rows = [part for part in parts for _ in range(part.rows)]
        fields = ProductSpace(part.grid.modes(part.lmax) for part in rows)
        super().__init__(fields, ProductSpace(part.grid.pixels for part in rows))
        self.parts = tuple(parts)

    @property
    def family(self) -> Hashable | None:
        return SphericalSynthesis if any(part.is_batched for part in self.parts) else None

    def stacked(self, blocks: Sequence[Operator]) -> Operator | None:
        alike = [block for block in blocks if isinstance(block, SphericalSynthesis)]
        return SphericalSynthesis([p for block in alike for p in block.parts]) if len(alike) == len(blocks) else None

    def transposed(self) -> Operator:
        return _SynthesisAdjoint(self)

    def apply_together(self, operators: Sequence["SphericalSynthesis"], vectors: list[np.ndarray]) -> list[np.ndarray]:
        results, jobs = [], []
        for operator, x in zip(operators, vectors, strict=True):
            results.append(recycled((operator.target.size,), x.dtype))
            jobs += operator.jobs(_checked(x, operator.domain), results[-1])
        _run(jobs, adjoint=False)
        return results

    def jobs(self, x: np.ndarray, maps: np.ndarray) -> list[_Job]:
        """Each part with its views of a whole vector of fields and one of maps."""
        found, row = [], 0
        for part in self.parts:
            views = [
                vector[space.slices[row].start : space.slices[row + part.rows - 1].stop].reshape(
                    part.rows, space.parts[row].size
                )
                for vector, space in ((x, self.domain), (maps, self.target))
            ]
            found.append(_Job(part, *views))
            row += part.rows
        return found


class _SynthesisAdjoint(Joint):
    def __init__(self, synthesis: SphericalSynthesis) -> None:
        super().__init__(synthesis.target, synthesis.domain)
        self.synthesis = synthesis

    @property
    def family(self) -> Hashable | None:
        return self.synthesis.family and _SynthesisAdjoint

    def transposed(self) -> Operator:
        return self.synthesis

    def apply_together(self, operators: Sequence["_SynthesisAdjoint"], vectors: list[np.ndarray]) -> list[np.ndarray]:
        results, jobs = [], []
        for operator, maps in zip(operators, vectors, strict=True):
            results.append(recycled((operator.target.size,), maps.dtype))
            jobs += operator.synthesis.jobs(results[-1], _checked(maps, operator.domain))
        _run(jobs, adjoint=True)
        return results


def _checked(x: np.ndarray, space: Space) -> np.ndarray:
    """A contiguous vector. The transforms would read past the end of a short one."""
    if x.shape != (space.size,):
        raise ValueError(f"an array of shape {x.shape} is not a vector of [{space}], which has {space.size} entries")
    return np.ascontiguousarray(x)
