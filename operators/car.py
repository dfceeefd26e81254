"""Plate carrée (CAR) images on the curved sky: the whole of it, a strip or a cut-out."""

from functools import cached_property

import numpy as np

from .base import BlockDiagonal, Operator
from .car_layout import PLACE_ROUNDING, CarLayout
from .car_window import PixelAverage, mean_window
from .geometry import Geometry
from .healpix import Healpix, nside_for
from .ranks import ALONE, Ranks
from .rotation import Frame
from .sphere import Sphere

# Ranks take this many pairs of rows at a turn, so that most of the rows which a pixel's average reads are their own.
PAIRS_PER_TURN = 16


class Car(Sphere):
    """Each row is a ring. Vectors run from north to south and eastward, whichever way the image does.

    `sky` names the coordinates of the modes, if they are not those of the layout.
    """

    def __init__(self, layout: CarLayout, ranks: Ranks = ALONE, sky: str | None = None) -> None:
        rows, columns = layout.shape
        self.layout = layout
        self.height = np.radians(abs(layout.latitude_step))
        self.width = np.radians(abs(layout.longitude_step))
        self._southward = slice(None, None, -1 if layout.latitude_step > 0 else 1)
        self._eastward = slice(None, None, 1 if layout.circle > 0 else -1)
        theta = np.radians(90 - layout.latitudes[self._southward])
        west = layout.first_longitude + min(0, (columns - 1) * layout.longitude_step)
        widest = max(self.height, self.width * np.sin(theta).max())
        super().__init__(
            str(layout),
            theta,
            np.full(rows, abs(layout.circle)),
            np.full(rows, np.radians(west % 360)),
            max(int(np.pi / widest + 1e-6) - 1, 0),
            ranks,
            Frame(layout.coordinates, sky),
            np.full(rows, columns),
            PAIRS_PER_TURN,
        )
        self.shape = layout.shape
        self.row_areas = -np.diff(np.cos(self.ring_edges)) * self.width
        self.pixel_area = float(self.row_areas.mean())

    @cached_property
    def ring_edges(self) -> np.ndarray:
        return np.clip(np.append(self.theta - self.height / 2, self.theta[-1] + self.height / 2), 0, np.pi)

    @cached_property
    def areas(self) -> np.ndarray:
        return self.per_pixel(self.row_areas)

    def area_of(self, flags: np.ndarray) -> float:
        counts = np.count_nonzero(flags.reshape(len(self.rings), self.shape[1]), axis=1)
        return float(self.pixels.sum(counts * self.row_areas[self.rings]))

    @property
    def resolved_lmax(self) -> int:
        return 5 * self.lmax // 6

    @property
    def analysable_lmax(self) -> int:
        return 2 * self.lmax // 3

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        """The rms over directions and rows. `windowed_synthesis` replaces it by each rectangle's own average."""
        return mean_window(self.theta, self.height, self.width, lmax)

    def windowed_synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        average = PixelAverage(self, self.height, lmax)
        rows = self.needed_rings(stokes, needed)
        samples = average.samples.on_rings(lmax, stokes, [average.read_by(active) for active in rows])
        by_stokes = [rows[0] if parameter == "I" else rows[-1] for parameter in stokes]
        across = BlockDiagonal([average.across_rows(active) for active in by_stokes])
        along = BlockDiagonal([average.along_rows(self.pixel_window(lmax))] * len(stokes))
        return self.after_rotation(across @ samples @ along, lmax, stokes)

    def whole_sky(self, lmax: int) -> Geometry:
        return Healpix(nside_for(min(lmax, self.lmax)), self.ranks, self.sky_frame)

    def quadrature_grid(self, degree: int) -> Geometry:
        return self.whole_sky(0).quadrature_grid(degree)

    def grid_of(self, shape: tuple[int, ...]) -> tuple[Geometry, tuple[int, ...]]:
        if shape[-2:] != self.shape:
            return self.whole_sky(0).grid_of(shape)
        missing = 4 * np.pi - self.pixel_area * self.pixels.whole_size
        if missing > 2 * np.pi * (PLACE_ROUNDING * self.height) ** 2 + 1e-9:
            raise ValueError(f"it must cover the sky, which this {self} does not; give a HEALPix map")
        return self, shape[:-2]

    def to_vector(self, maps: np.ndarray) -> np.ndarray:
        turned = maps[..., self._southward, self._eastward]
        rows = turned if self.ranks.size == 1 else turned[..., self.rings, :]
        return rows.reshape(*maps.shape[:-2], self.pixels.size)

    def to_map(self, x: np.ndarray, root: int | None = None) -> np.ndarray:
        image = self.pixels.gather(x, root).reshape(-1, self.shape[1])
        return np.ascontiguousarray(image[self._southward, self._eastward])
