"""What every pixelisation of the sky provides."""

from abc import ABC, abstractmethod

import numpy as np

from .base import Linear, Operator
from .harmonic import HarmonicSpace
from .spaces import ProductSpace, Space

FIELDS = {"I": "T", "QU": "EB", "IQU": "TEB"}  # the harmonic fields behind each set of Stokes parameters
ARCMIN = np.pi / 10800


def gaussian_beam(fwhm: float, ell: np.ndarray, *, flat: bool = False, spin: int = 0) -> np.ndarray:
    """b_l of a Gaussian whose `fwhm` is in arcmin."""
    variance = (fwhm * ARCMIN) ** 2 / (8 * np.log(2))
    return np.exp(-0.5 * variance * (ell**2 if flat else np.maximum(ell * (ell + 1.0) - spin**2, 0)))


class Geometry(ABC):
    """A grid of pixels with its harmonic transform Y, scaled so that Yᵀ `areas` Y is about 1 where it covers the sky.

    Attributes:
        pixels: The space of one map.
        shape: The shape of one map as users hold it.
        pixel_area: The mean, in steradians.
        sky_area: What the modes span, less a patch's margin: 4π on the sphere, however little of it the grid holds.
        lmax: The highest multipole that the grid resolves.
        last_multipole: Where the modes themselves end: ∞ on the sphere.
        is_flat: Whether the modes are plane waves. They have no dipole, no polarisation and no MPI.
        alm_ndim: The axes of one field's coefficients as users hold them.
        blank: What marks a pixel with no value in users' maps.
        coordinates: "G", "E" or "C", if known.
        is_rotated: Whether those differ from the coordinates of the sky's modes. Y then includes the rotation.
    """

    pixels: Space
    shape: tuple[int, ...]
    pixel_area: float
    sky_area: float
    lmax: int
    last_multipole: float
    is_flat: bool
    alm_ndim: int
    blank: float = np.nan
    coordinates: str | None = None
    is_rotated: bool = False

    # Modes and transforms

    @abstractmethod
    def modes(self, lmax: int) -> HarmonicSpace:
        """The space of one harmonic field."""

    def maps(self, stokes: str) -> ProductSpace:
        return ProductSpace([self.pixels] * len(stokes))

    def fields(self, lmax: int, stokes: str) -> ProductSpace:
        return ProductSpace([self.modes(lmax)] * len(stokes))

    @abstractmethod
    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        """Y, from the fields T, E/B or T/E/B to the maps I, Q/U or I/Q/U at the pixels' centres.

        If only the pixels marked in `needed` matter, Y may give zero in others and save the work.
        """

    def windowed_synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        """`synthesis` for fields that have been multiplied by `pixel_window`. It adds what no table can hold."""
        return self.synthesis(lmax, stokes, needed)

    def analyse(self, maps: np.ndarray, lmax: int, stokes: str = "I") -> np.ndarray:
        """The coefficients that fit whole-sky `maps` best, by Jacobi iteration. `lmax` must not pass the grid's."""
        transform = self.synthesis(lmax, stokes)
        space = transform.domain
        x = space.zeros()
        residual = maps.astype(np.float64)
        for _ in range(11):
            residual.reshape(len(stokes), self.pixels.size)[:] *= self.areas
            step = transform.apply_adjoint(residual)
            x += step
            if space.dot(step, step) <= 1e-16 * space.dot(x, x):
                break
            residual = maps - transform.apply(x)
        return x

    @property
    def resolved_lmax(self) -> int:
        """The last multipole that the grid separates well. A default lmax ends here."""
        return self.lmax

    @property
    def analysable_lmax(self) -> int:
        """How far `analyse` recovers the coefficients to rounding."""
        return self.lmax

    @abstractmethod
    def zero_levels(self, dipole: bool) -> Operator:
        """The maps of a unit monopole and, if asked for, of unit dipoles (gradients on a patch), as columns."""

    # Tables, with one row for each degree of `modes(lmax)`

    @abstractmethod
    def sample(self, values: np.ndarray, lmax: int) -> np.ndarray:
        """The table of a function that is given at l = 0, 1, … along its last axis. It is zero past their end."""

    @abstractmethod
    def gaussian(self, fwhm: float, lmax: int, spin: int = 0) -> np.ndarray:
        """The table of a Gaussian beam whose `fwhm` is in arcmin."""

    @abstractmethod
    def smoothing(self, lmax: int) -> np.ndarray:
        """The table of the paper's filter G, whose kernel has a variance of one pixel squared."""

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        """The table of the average over a pixel. Unless a geometry says otherwise, its pixels are points."""
        return np.ones(self.modes(lmax).degrees)

    # Areas

    @property
    def areas(self) -> np.ndarray | float:
        """The area of each of this rank's pixels in steradians, or one number for all."""
        return self.pixel_area

    def area_of(self, flags: np.ndarray) -> float:
        """The steradians in the pixels of one map that are not zero, on all ranks together."""
        if np.ndim(self.areas) == 0:
            return float(self.pixel_area * self.pixels.count(flags))
        return float(self.pixels.sum(np.asarray(self.areas)[flags != 0]))

    def quadrature(self) -> np.ndarray | float:
        """The weight of each pixel in an integral of a smooth field."""
        return self.areas

    # Other grids of the same modes

    def quadrature_grid(self, degree: int) -> "Geometry":
        """A grid whose `areas` integrate the modes up to `degree` exactly."""
        return self

    def whole_sky(self, lmax: int) -> "Geometry":
        """A grid that covers the whole sky with equal pixels, in the coordinates of the modes: this one, if it does.

        Another is fine enough to place the rim of a mask for fields up to `lmax`. It has `halved` and `neighbours`.
        """
        return self

    @property
    def halved(self) -> "Geometry":
        """The grid of the same sky and modes whose pixels are about twice as wide, or this one if there is none."""
        return self

    @abstractmethod
    def resampler(self, other: "Geometry") -> Linear:
        """What takes a map to the grid `other` in single precision, by averaging or repeating.

        Between a grid and its halvings, the pixels of `other` may be at most twice as wide.
        """

    def values_at(self, x: np.ndarray, other: "Geometry") -> np.ndarray:
        """For each of this rank's pixels of `other`, the map `x` in the pixel that holds its centre, or zero."""
        if other.pixels != self.pixels:
            raise ValueError(f"the pixels of a {other} cannot be placed in a {self}")
        return x

    def values_within(self, x: np.ndarray, other: "Geometry") -> np.ndarray:
        """`values_at` for a map of weights, which is zero at centres that lie outside its data or at their very rim."""
        return self.values_at(x, other)

    @abstractmethod
    def positions(self, entries: np.ndarray) -> np.ndarray:
        """(pixel, 2 or 3): the centres of some of this rank's pixels. Their distances are chords in radians."""

    @abstractmethod
    def radial_profiles(self, ell: np.ndarray, filters: np.ndarray, chords: np.ndarray) -> np.ndarray:
        """(filter, chord): the kernels per steradian of isotropic `filters` (filter, degree), which end with `ell`."""

    def neighbours(self, x: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """(pixel, 8): the map `x` around some of this rank's `pixels`, at edges and at corners in turn."""
        raise ValueError(f"the pixels of a {self} have no neighbours all round; use its `whole_sky`")

    # Users' arrays

    def grid_of(self, shape: tuple[int, ...]) -> tuple["Geometry", tuple[int, ...]]:
        """The grid of a user's maps of the whole sky, such as a prior mean, and the leading axes of their `shape`.

        They are in the coordinates of the modes. A ValueError says which shapes would do.
        """
        rows = len(shape) - len(self.shape)
        if shape[max(rows, 0) :] != self.shape:
            raise ValueError(f"the {'patch' if self.is_flat else 'grid'} has shape {self.shape}, not {shape}")
        return self, shape[:rows]

    def to_vector(self, maps: np.ndarray) -> np.ndarray:
        """This rank's pixels of users' maps, which fill the last axes. It may be a view."""
        return self.pixels.share(maps)

    def extend(self, maps: np.ndarray) -> np.ndarray:
        """`to_vector` for a smooth field. A patch's margin then holds its mirror image, and not zeros."""
        return self.to_vector(maps)

    def to_map(self, x: np.ndarray, root: int | None = None) -> np.ndarray:
        """One whole map, as users hold it. Given a `root`, the other ranks that share the grid get an empty one."""
        return self.pixels.gather(x, root)

    @abstractmethod
    def to_alm(self, x: np.ndarray, lmax: int) -> np.ndarray:
        """One field's whole coefficients, as users hold them."""

    @abstractmethod
    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        """The inverse of `to_alm`, which also cuts the coefficients at `lmax` or pads them with zeros."""

    @abstractmethod
    def alm_reach(self, alm: np.ndarray) -> float:
        """The last multipole in one field's coefficients, as users hold them."""

    def __repr__(self) -> str:
        return self.pixels.label
