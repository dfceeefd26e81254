"""The Gauss-Legendre grid, on which products of band-limited fields integrate exactly."""

import ducc0
import numpy as np

from .ranks import ALONE, Ranks
from .sphere import Sphere


class GaussLegendre(Sphere):
    """The smallest convenient grid that integrates every spherical harmonic up to `degree` exactly.

    Attributes:
        areas: The quadrature weight of each of this rank's pixels. With W their diagonal, YᵀWY = 1 up to `lmax`.
    """

    def __init__(self, degree: int, ranks: Ranks = ALONE) -> None:
        rings, length = degree // 2 + 1, ducc0.fft.good_size(degree + 1, True)
        label = f"Gauss-Legendre grid of {rings} × {length}"
        super().__init__(label, ducc0.misc.GL_thetas(rings), np.full(rings, length), np.zeros(rings), rings - 1, ranks)
        self.areas = np.repeat(ducc0.misc.GL_weights(rings, length)[self.rings], length)
