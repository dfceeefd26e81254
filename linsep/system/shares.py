"""Bands of which each rank holds only its own rings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, cast

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..operators.car_layout import CarLayout
from ..operators.geometry import Geometry
from ..operators.healpix import Healpix
from ..operators.ranks import Ranks
from ..operators.sphere import Sphere
from .arrays import as_real, is_good
from .grids import band_sphere

MAP_FIELDS = ("data", "variance", "depth", "mask")  # those of a band that may hold maps, apart from its templates


@dataclass(frozen=True, eq=False)
class MapShare:
    """Stands in a `Band` for whole maps. The last axis of `values` holds this rank's pixels of `grid`."""

    values: np.ndarray
    grid: Sphere

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.values.shape[:-1], *self.grid.shape)

    def on(self, grid: Sphere) -> "MapShare":
        """The same maps, shared among the ranks of `grid`."""
        leading = self.values.shape[:-1]
        rows = self.values.reshape(np.prod(leading, dtype=int), self.grid.pixels.size)
        moved = np.array([grid.to_vector(self.grid.to_map(row)) for row in rows])
        return MapShare(moved.reshape(*leading, grid.pixels.size), grid)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("this rank holds only its share of the band's maps; read the band without `comm` to use them")


def own_pixels(band: Band, grid: Geometry, values: Any, what: str) -> np.ndarray:
    """This rank's pixels of whole maps that are held as the band's data are. It may be a view."""
    if band.layout is not None and getattr(values, "wcs", None) is not None:
        try:
            is_alike = CarLayout.of(values.wcs, values.shape).matches(band.layout)
        except InputError:
            is_alike = False
        if not is_alike:
            raise band.error(f"by its WCS, the {what} does not lie on the band's pixels; reproject it onto them")
    array = as_real(values, what, band.error)
    return array[..., cast(Healpix, grid).nested_index()] if band.nest else grid.to_vector(array)


def shared_among(ranks: Ranks, band: Band) -> Band:
    """The band with this rank's share of each of its maps, as copies. A flat patch is not shared."""
    if band.pixel_size is not None or (ranks.size == 1 and not isinstance(band.data, MapShare)):
        return band
    grid = band_sphere(band, ranks)

    def share(values: Any, what: str) -> Any:
        if isinstance(values, MapShare):
            return values if values.grid.ranks is ranks else values.on(grid)
        array = as_real(values, what, band.error)
        if array.shape[-len(grid.shape) :] != grid.shape:  # a number, or a mistake that the problem will name
            return values
        return MapShare(own_pixels(band, grid, values, what), grid)

    return _with_maps(band, share)


def fit_for(ranks: Ranks, band: Band) -> Band:
    """A band that `ranks` can read without help from others. Whole maps stay as they are."""
    given = (*(getattr(band, name) for name in MAP_FIELDS), *band.templates.values())
    is_foreign = any(isinstance(values, MapShare) and values.grid.ranks is not ranks for values in given)
    return shared_among(ranks, band) if is_foreign else band


def require_same_data(ranks: Ranks, band: Band) -> None:
    """Rings from different skies, as from an unseeded simulation on each rank, would make a wrong answer silently."""
    if ranks.size == 1:
        return
    data = np.zeros(0) if isinstance(band.data, MapShare) else as_real(band.data, "data", band.error)
    sample = np.asarray(data.flat[:: data.size // 256 | 1], np.float64)
    sample[~is_good(sample)] = 0
    first = ranks.broadcast(sample)
    if ranks.max(sample.shape != first.shape or np.linalg.norm(sample - first) > 1e-4 * np.linalg.norm(first)):
        raise band.error("its data differ between ranks; every rank must pass the same whole maps, or shares of them")


def read_in_turn(readers: Sequence[Callable[[], Band]], comm: Any = None) -> list[Band]:
    """Call each reader on one rank of `comm`, several at a time, and give every rank its share of the band.

    A reader is any function that returns a band, such as `functools.partial(Band.from_fits, path, ...)`.
    """
    ranks = Ranks.of(comm)
    bands = []
    spacing = max(1, ranks.size // max(len(readers), 1))  # far apart, and so on different nodes
    with ranks.together():
        for start in range(0, len(readers), ranks.size):
            batch = {turn * spacing: read for turn, read in enumerate(readers[start : start + ranks.size])}
            own = batch[ranks.rank]() if ranks.rank in batch else None
            bands += [_scattered(own if root == ranks.rank else None, ranks, root) for root in batch]
            del own
    return bands


@dataclass(frozen=True)
class _Coming:
    """Stands for maps whose shares are about to be sent."""

    shape: tuple[int, ...]
    rows: tuple[int, ...]
    dtype: np.dtype


def _scattered(band: Band | None, ranks: Ranks, root: int) -> Band:
    """`band`, which only `root` has, as shares."""
    if ranks.size == 1 or ranks.broadcast(band and band.pixel_size, root) is not None:
        return ranks.broadcast(band, root)
    held: list[np.ndarray] = []
    sent = None
    if band is not None:
        whole_grid = band_sphere(band)

        def set_aside(values: Any, what: str) -> Any:
            shape = as_real(values, what, band.error).shape
            if shape[-len(whole_grid.shape) :] != whole_grid.shape:
                return values
            held.append(own_pixels(band, whole_grid, values, what))
            return _Coming(shape, held[-1].shape[:-1], held[-1].dtype)

        sent = _with_maps(band, set_aside)
    outline = ranks.broadcast(sent, root)
    grid = band_sphere(outline, ranks)

    def receive(values: Any, _: str) -> Any:
        if not isinstance(values, _Coming):
            return values
        share = np.empty((*values.rows, grid.pixels.size), values.dtype)
        whole = held.pop(0) if held else None
        for row in np.ndindex(values.rows):
            grid.pixels.scatter(None if whole is None else whole[row], share[row], root)
        return MapShare(share, grid)

    return _with_maps(outline, receive)


def _with_maps(band: Band, change: Callable[[Any, str], Any]) -> Band:
    given = {name: getattr(band, name) for name in MAP_FIELDS}
    changed = {name: change(values, name) for name, values in given.items() if values is not None}
    templates = {name: change(values, f"template {name!r}") for name, values in band.templates.items()}
    return replace(band, templates=templates, **changed)
