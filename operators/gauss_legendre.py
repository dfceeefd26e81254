"""The Gauss-Legendre grid, on which products of band-limited fields integrate exactly."""

from functools import cached_property

import ducc0
import numpy as np

from .ranks import ALONE, Ranks
from .sphere import Sphere


class GaussLegendre(Sphere):
    """The smallest convenient grid that integrates every spherical harmonic up to `degree` exactly.

    Its `areas` are the quadrature weights. With W their diagonal, YᵀWY = 1 up to `lmax`.
    """

    def __init__(self, degree: int, ranks: Ranks = ALONE) -> None:
        rings = degree // 2 + 1
        length = ducc0.fft.good_size(degree + 1, True)
        label = f"Gauss-Legendre grid of {rings} × {length}"
        super().__init__(label, ducc0.misc.GL_thetas(rings), np.full(rings, length), np.zeros(rings), rings - 1, ranks)

    @cached_property
    def areas(self) -> np.ndarray:
        return self.per_pixel(ducc0.misc.GL_weights(len(self.theta), int(self.nphi[0])))

    def quadrature_grid(self, degree: int) -> "GaussLegendre":
        return GaussLegendre(degree, self.ranks)
