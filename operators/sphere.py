"""Grids of iso-latitude rings on the sphere."""

from math import isqrt

import ducc0
import numpy as np

from . import kernels
from .base import BlockDiagonal, FromFunctions, Operator
from .exact_transform import to_complex, to_real
from .geometry import Geometry, gaussian_beam
from .ranks import ALONE, Ranks
from .rings import Rings
from .spaces import Space
from .synthesis import SphericalSynthesis, SpinTransform
from .threads import over_ranges


def alm_lmax(size: int) -> int | None:
    """The lmax of `size` coefficients in healpy's order, or None if there is none."""
    lmax = (isqrt(8 * size + 1) - 3) // 2
    return lmax if size and (lmax + 1) * (lmax + 2) == 2 * size else None


class Sphere(Rings, Geometry):
    """A grid of rings on the sphere, with the spherical harmonics as its modes."""

    def __init__(
        self,
        label: str,
        theta: np.ndarray,
        nphi: np.ndarray,
        phi0: np.ndarray,
        lmax: int,
        ranks: Ranks = ALONE,
        ring_lengths: np.ndarray | None = None,
    ) -> None:
        super().__init__(label, theta, nphi, phi0, ranks, ring_lengths)
        self.lmax = lmax
        self.shape = (self.pixels.whole_size,)
        self.pixel_area = 4 * np.pi / self.pixels.whole_size

    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        kinds = ["I", "QU"] if stokes == "IQU" else [stokes]
        if needed is None:
            actives = [np.ones(len(self.theta), bool)] * len(kinds)
        else:
            rows = np.split(np.broadcast_to(needed, (3, self.pixels.size)), [1]) if stokes == "IQU" else [needed]
            actives = [self.rings_with(flags) for flags in rows]
        parts = [(self, int(lmax), kind, active) for kind, active in zip(kinds, actives, strict=True)]
        on_device = [self.ranks.device.synthesis(*part) for part in parts]
        if on_device[0] is None:
            return SphericalSynthesis([SpinTransform(*part) for part in parts])
        return on_device[0] if len(parts) == 1 else BlockDiagonal(on_device)

    def ring_quadrature(self, lmax: int) -> np.ndarray:
        """Weights, equal along each ring and near the pixel area, that integrate every m = 0 mode up to `lmax`."""
        zonal = {"lmax": lmax, "theta": self.theta, "mval": np.zeros(1, np.uint64), "mstart": np.zeros(1, np.uint64)}
        weights = np.full(len(self.theta), self.pixel_area)
        for _ in range(4):
            miss = -ducc0.sht.leg2alm(leg=(weights * self.nphi + 0j)[None, :, None], **zonal)
            miss[0, 0] += np.sqrt(4 * np.pi)
            weights += self.pixel_area * ducc0.sht.alm2leg(alm=miss, **zonal).real.ravel()
        return np.repeat(weights[self.rings].astype(np.float32), self.nphi[self.rings])

    def sample(self, values: np.ndarray, lmax: int) -> np.ndarray:
        table = np.zeros((*values.shape[:-1], lmax + 1))
        table[..., : values.shape[-1]] = values[..., : lmax + 1]
        return table

    def gaussian(self, fwhm: float, lmax: int, spin: int = 0) -> np.ndarray:
        return gaussian_beam(fwhm, np.arange(lmax + 1), spin=spin)

    def smoothing(self, lmax: int) -> np.ndarray:
        ell = np.arange(lmax + 1.0)
        return np.exp(-0.5 * ell * (ell + 1) * self.pixel_area)

    def zero_levels(self, dipole: bool) -> Operator:
        count = 4 if dipole else 1
        rings = (self.theta[self.rings], self.phi0[self.rings], self.nphi[self.rings], self.ring_starts)

        def draw(amplitudes: np.ndarray) -> np.ndarray:
            out = np.empty(self.pixels.size)
            over_ranges(_draw_dipole, len(self.rings), *rings, np.pad(amplitudes, (0, 4 - count)), out, work=out.size)
            return out

        def project(y: np.ndarray) -> np.ndarray:
            return self.ranks.sum(sum(over_ranges(_project_dipole, len(self.rings), *rings, y, work=y.size)))[:count]

        return FromFunctions(Space("zero levels", count), self.pixels, draw, project)

    def to_alm(self, x: np.ndarray, lmax: int) -> np.ndarray:
        return to_complex(self.modes(lmax).gather(x)[None], lmax + 1)[0]

    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        given = alm_lmax(alm.size)
        if given is None or alm.ndim != 1:
            raise ValueError(f"an array of shape {alm.shape} is not one set of alm in healpy's order")
        resized = np.zeros((lmax + 1) * (lmax + 2) // 2, np.complex128)
        for m in range(min(given, lmax) + 1):
            start, source, count = m * (2 * lmax + 3 - m) // 2, m * (2 * given + 3 - m) // 2, min(given, lmax) + 1 - m
            resized[start : start + count] = alm[source : source + count]
        return self.modes(lmax).share(to_real(resized[None], lmax + 1, np.empty((1, (lmax + 1) ** 2)))[0])


@kernels.kernel
def _draw_dipole(
    theta: np.ndarray,
    phi0: np.ndarray,
    nphi: np.ndarray,
    starts: np.ndarray,
    amplitudes: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    for ring in range(start, stop):
        level = amplitudes[0] + amplitudes[3] * np.cos(theta[ring])
        wave = complex(amplitudes[1], -amplitudes[2]) * np.sin(theta[ring]) * np.exp(1j * phi0[ring])
        turn = np.exp(2j * np.pi / nphi[ring])
        for pixel in range(starts[ring], starts[ring] + nphi[ring]):
            out[pixel] = level + wave.real
            wave *= turn


@kernels.kernel
def _project_dipole(
    theta: np.ndarray, phi0: np.ndarray, nphi: np.ndarray, starts: np.ndarray, y: np.ndarray, start: int, stop: int
) -> np.ndarray:
    sums = np.zeros(4)
    for ring in range(start, stop):
        level, wave = 0.0, 0j
        phase, turn = np.exp(1j * phi0[ring]), np.exp(2j * np.pi / nphi[ring])
        for pixel in range(starts[ring], starts[ring] + nphi[ring]):
            level += y[pixel]
            wave += y[pixel] * phase
            phase *= turn
        sums[0] += level
        sums[1] += wave.real * np.sin(theta[ring])
        sums[2] += wave.imag * np.sin(theta[ring])
        sums[3] += level * np.cos(theta[ring])
    return sums
