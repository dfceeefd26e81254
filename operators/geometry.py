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
    """A grid of pixels with its harmonic transform Y, scaled so that YᵀY is about 1/`pixel_area`.

    Attributes:
        pixels: The space of one map.
        shape: The shape of one map as users hold it.
        pixel_area: In steradians.
        lmax: The highest multipole that the grid resolves.
    """

    pixels: Space
    shape: tuple[int, ...]
    pixel_area: float
    lmax: int

    @abstractmethod
    def modes(self, lmax: int) -> HarmonicSpace:
        """The space of one harmonic field."""

    @abstractmethod
    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        """Y, from the fields T, E/B or T/E/B to the maps I, Q/U or I/Q/U.

        If only the pixels marked in `needed` matter, Y may give zero in others and save the work.
        """

    @abstractmethod
    def sample(self, values: np.ndarray, lmax: int) -> np.ndarray:
        """The table of a function that is given at l = 0, 1, … along its last axis. It is zero past their end."""

    @abstractmethod
    def gaussian(self, fwhm: float, lmax: int, spin: int = 0) -> np.ndarray:
        """The table of a Gaussian beam whose `fwhm` is in arcmin."""

    @abstractmethod
    def smoothing(self, lmax: int) -> np.ndarray:
        """The table of the paper's filter G, whose kernel has a variance of one pixel squared."""

    @abstractmethod
    def zero_levels(self, dipole: bool) -> Operator:
        """The maps of a unit monopole and, if asked for, of unit dipoles (gradients on a patch), as columns."""

    @abstractmethod
    def to_alm(self, x: np.ndarray, lmax: int) -> np.ndarray:
        """One field's whole coefficients, as users hold them."""

    @abstractmethod
    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        """The inverse of `to_alm`, which also cuts the coefficients at `lmax` or pads them with zeros."""

    def pixel_window(self, lmax: int, spin: int = 0) -> np.ndarray:
        """The table of the average over a pixel. Unless a geometry says otherwise, its pixels are points."""
        return np.ones(self.modes(lmax).degrees)

    @property
    def halved(self) -> "Geometry":
        """The grid of the same sky and modes whose pixels are about twice as wide, or this one if there is none."""
        return self

    def resampler(self, other: "Geometry") -> Linear:
        """What takes a map to the grid `other`, whose pixels are at most twice as wide, by averaging or repeating."""
        raise NotImplementedError

    def neighbours(self, x: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """(pixel, 8): the map `x` around some of this rank's `pixels`, at edges and at corners in turn."""
        raise NotImplementedError

    def quadrature(self) -> np.ndarray | float:
        """The weight of each pixel in an integral of a smooth field."""
        return self.pixel_area

    def to_vector(self, maps: np.ndarray) -> np.ndarray:
        """This rank's pixels of users' maps, which fill the last axes. It may be a view."""
        return self.pixels.share(maps)

    def to_map(self, x: np.ndarray) -> np.ndarray:
        """One whole map, as users hold it."""
        return self.pixels.gather(x)

    def maps(self, stokes: str) -> ProductSpace:
        return ProductSpace([self.pixels] * len(stokes))

    def fields(self, lmax: int, stokes: str) -> ProductSpace:
        return ProductSpace([self.modes(lmax)] * len(stokes))

    def analyse(self, maps: np.ndarray, lmax: int, stokes: str = "I") -> np.ndarray:
        """The coefficients that fit whole-sky `maps` best, by Jacobi iteration. `lmax` must not pass the grid's."""
        transform = self.synthesis(lmax, stokes)
        space, x = transform.domain, self.pixel_area * transform.apply_adjoint(maps)
        for _ in range(10):
            step = self.pixel_area * transform.apply_adjoint(maps - transform.apply(x))
            x += step
            if space.dot(step, step) <= 1e-16 * space.dot(x, x):
                break
        return x

    def __repr__(self) -> str:
        return self.pixels.label
