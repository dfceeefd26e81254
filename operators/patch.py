"""A flat rectangle of square pixels, whose harmonic transform is the DCT-II."""

from functools import cached_property, partial
from typing import Literal

import numpy as np
import scipy.fft
import scipy.special

from .base import Linear, Operator
from .geometry import ARCMIN, Geometry, gaussian_beam
from .harmonic import HarmonicSpace
from .spaces import Space
from .threads import thread_count


class Patch(Geometry):
    """A patch of `shape` pixels of `pixel_size` arcmin, inside a `grid` with a margin of at least `padding` pixels.

    The DCT reflects at the edge of the grid, and the real sky does not; an unobserved margin moves that edge away.
    Modes have l = |k| in rad⁻¹. A coefficient is √Ω times that of the orthonormal DCT, so its variance is C_l.
    """

    is_flat = True
    alm_ndim = 2

    def __init__(self, shape: tuple[int, ...], pixel_size: float, padding: int = 0) -> None:
        self.shape = tuple(shape)
        self.pixel_size = float(pixel_size)
        self.padding = padding
        self.grid = tuple(scipy.fft.next_fast_len(n + 2 * padding, real=True) if padding else n for n in shape)
        self._margins = [((g - n) // 2, g - n - (g - n) // 2) for g, n in zip(self.grid, shape, strict=True)]
        self.inside = tuple(slice(lead, lead + n) for (lead, _), n in zip(self._margins, shape, strict=True))
        label = f"{self.grid[0]} × {self.grid[1]} patch of {pixel_size:g}′ pixels"
        self.pixels = Space(label, self.grid[0] * self.grid[1])
        self.pixel_area = (pixel_size * ARCMIN) ** 2
        self.sky_area = self.pixel_area * self.shape[0] * self.shape[1]
        self.sides = np.full(2, pixel_size * ARCMIN)  # radians from one row, and from one column, to the next
        self._angles = [np.pi * np.arange(n) / n for n in self.grid]  # radians of phase per pixel
        ell = np.hypot.outer(*self._angles).ravel() / (pixel_size * ARCMIN)
        self._by_degree = np.argsort(ell, kind="stable")
        self._ell = ell[self._by_degree]
        self.lmax = self.last_multipole = int(np.ceil(self._ell[-1]))

    def _kept(self, lmax: int) -> np.ndarray:
        return self._by_degree[: np.searchsorted(self._ell, lmax, side="right")]

    def modes(self, lmax: int) -> HarmonicSpace:
        count = len(self._kept(lmax))
        return HarmonicSpace(f"{count} DCT modes of a {self.pixels}", self._ell[:count], 0)

    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        if stokes != "I":
            raise ValueError("a flat patch holds intensity only")
        return _CosineSynthesis(self.modes(lmax), self, self._kept(lmax))

    def sample(self, values: np.ndarray, lmax: int) -> np.ndarray:
        """Linear between multipoles, so a mode between a free one (∞) and any other is free."""
        ell = self.modes(lmax).ell
        padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
        lower, upper = (padded[..., np.minimum(f(ell).astype(int), values.shape[-1])] for f in (np.floor, np.ceil))
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(lower) | np.isinf(upper), np.inf, lower + (ell % 1) * (upper - lower))

    def gaussian(self, fwhm: float, lmax: int, spin: int = 0) -> np.ndarray:
        return gaussian_beam(fwhm, self.modes(lmax).ell, flat=True)

    def smoothing(self, lmax: int) -> np.ndarray:
        return self._separable([np.cos(angle / 2) ** 4 for angle in self._angles], lmax)

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        return self._separable([np.sinc(angle / (2 * np.pi)) for angle in self._angles], lmax)

    def _separable(self, factors: list[np.ndarray], lmax: int) -> np.ndarray:
        return np.outer(*factors).reshape(-1)[self._kept(lmax)]

    def zero_levels(self, dipole: bool) -> Operator:
        """The gradients along x (columns) and y (rows) rise by one from the centre of the patch to its edge."""
        y, x = (
            (np.arange(g) - (part.start + part.stop - 1) / 2) / (n / 2)
            for g, part, n in zip(self.grid, self.inside, self.shape, strict=True)
        )
        return _Gradients(self.pixels, x, y, 3 if dipole else 1)

    @cached_property
    def halved(self) -> "Patch":
        return self if min(self.grid) < 8 else _CoarsePatch(self)

    def resampler(self, other: Geometry) -> Linear:
        assert isinstance(other, Patch)
        rows, columns = (
            [((np.arange(new) + offset) * old / new).astype(int) for offset in (0.25, 0.75)]
            for old, new in zip(self.grid, other.grid, strict=True)
        )
        return partial(_resample, self.grid, rows, columns)

    def positions(self, entries: np.ndarray) -> np.ndarray:
        return (np.column_stack(np.divmod(entries, self.grid[1])) + 0.5) * self.sides

    def radial_profiles(self, ell: np.ndarray, filters: np.ndarray, chords: np.ndarray) -> np.ndarray:
        """The Hankel transform, which leaves out the mirror images in the edges."""
        nodes, weights = scipy.special.roots_legendre(256)
        wavenumbers = (nodes + 1) * ell[-1] / 2
        values = np.array([np.interp(wavenumbers, ell, row) for row in filters])
        return (values * wavenumbers * weights * ell[-1] / (4 * np.pi)) @ scipy.special.j0(
            np.outer(wavenumbers, chords)
        )

    def neighbours(self, x: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        row, column = np.divmod(pixels[:, None], self.grid[1])
        down, right = np.array([[0, 1, 1, 1, 0, -1, -1, -1], [1, 1, 0, -1, -1, -1, 0, 1]]) + 1
        return np.pad(x.reshape(self.grid), 1, "edge")[row + down, column + right]

    def to_alm(self, x: np.ndarray, lmax: int) -> np.ndarray:
        """The coefficients as an array of the grid's shape, indexed like the DCT."""
        modes = np.zeros(self.grid)
        modes.reshape(-1)[self._kept(lmax)] = x
        return modes

    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        if alm.shape != self.grid or np.iscomplexobj(alm):
            raise ValueError(f"a patch's coefficients are a real array of shape {self.grid}; a map is simpler")
        return np.asarray(alm, dtype=np.float64).reshape(-1)[self._kept(lmax)]

    def alm_reach(self, alm: np.ndarray) -> float:
        return np.inf

    def to_vector(self, maps: np.ndarray) -> np.ndarray:
        """The margin is zero."""
        return self._padded(maps, "constant")

    def extend(self, maps: np.ndarray) -> np.ndarray:
        return self._padded(maps, "symmetric")

    def _padded(self, maps: np.ndarray, mode: Literal["constant", "symmetric"]) -> np.ndarray:
        if self.grid != self.shape:
            maps = np.pad(maps, [(0, 0)] * (maps.ndim - 2) + self._margins, mode)
        return maps.reshape(*maps.shape[:-2], -1)

    def to_map(self, x: np.ndarray, root: int | None = None) -> np.ndarray:
        return np.ascontiguousarray(x.reshape(self.grid)[self.inside])


class _CoarsePatch(Patch):
    """The whole grid of a patch in fewer pixels. It has the same modes, as far as it resolves them."""

    def __init__(self, finer: Patch) -> None:
        self._finer = finer
        self.shape = self.grid = tuple(scipy.fft.next_fast_len((n + 1) // 2, real=True) for n in finer.grid)
        self.pixels = Space(f"{self.grid[0]} × {self.grid[1]} cells of a {finer.pixels}", self.grid[0] * self.grid[1])
        self.pixel_area = finer.pixel_area * finer.pixels.size / self.pixels.size
        self.sides = finer.sides * np.divide(finer.grid, self.grid)
        self.sky_area = finer.sky_area
        self.last_multipole = finer.last_multipole
        self.lmax = int(0.8 * np.pi / self.pixel_area**0.5)

    def _kept(self, lmax: int) -> np.ndarray:
        return np.ravel_multi_index(np.divmod(self._finer._kept(lmax), self._finer.grid[1]), self.grid)

    def modes(self, lmax: int) -> HarmonicSpace:
        return self._finer.modes(lmax)


class _CosineSynthesis(Operator):
    """The inverse DCT of the `kept` modes."""

    def __init__(self, modes: HarmonicSpace, patch: Patch, kept: np.ndarray) -> None:
        super().__init__(modes, patch.pixels)
        self._grid = patch.grid
        self._kept = kept
        self._scale = float(patch.pixel_area**-0.5)

    def apply(self, x: np.ndarray) -> np.ndarray:
        modes = np.zeros(self._grid, x.dtype)
        modes.reshape(-1)[self._kept] = x * self._scale
        return scipy.fft.idctn(modes, norm="ortho", overwrite_x=True, workers=thread_count()).reshape(-1)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        modes = scipy.fft.dctn(y.reshape(self._grid), norm="ortho", workers=thread_count())
        return modes.reshape(-1)[self._kept] * self._scale


class _Gradients(Operator):
    """From `count` amplitudes to a map: 1 for a level alone, or 3 with the slopes along the coordinates `x` and `y`."""

    def __init__(self, pixels: Space, x: np.ndarray, y: np.ndarray, count: int) -> None:
        super().__init__(Space("zero levels", count), pixels)
        self._x = x
        self._y = y

    def apply(self, x: np.ndarray) -> np.ndarray:
        level, along_x, along_y = np.pad(x, (0, 3 - len(x)))
        return np.add.outer(level + along_y * self._y, along_x * self._x).reshape(-1)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        image = y.reshape(len(self._y), len(self._x))
        return np.array([image.sum(), image.sum(0) @ self._x, image.sum(1) @ self._y])[: self.domain.size]


def _resample(grid: tuple[int, ...], rows: list[np.ndarray], columns: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    """The mean over two choices of `rows` and two of `columns`."""
    image = x.reshape(grid)
    image = np.add(image[rows[0]], image[rows[1]], dtype=np.float32)
    return (image[:, columns[0]] + image[:, columns[1]]).reshape(-1) / 4
