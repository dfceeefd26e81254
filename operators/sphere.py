"""Grids of iso-latitude rings on the sphere. This is the one module that calls ducc0's transforms."""

from functools import cache
from math import isqrt
from typing import Any

import ducc0
import numpy as np

from . import kernels
from .base import BlockDiagonal, FromFunctions, Operator
from .geometry import Geometry, gaussian_beam
from .harmonic import HarmonicSpace
from .ranks import ALONE, Ranks
from .spaces import Space
from .threads import over_ranges, thread_count
from .transpose import Transpose

GOLDEN_RATIO = (1 + 5**0.5) / 2


@cache
def _modes(lmax: int, ranks: Ranks) -> HarmonicSpace:
    return HarmonicSpace(f"alm to l = {lmax}", np.arange(lmax + 1.0), lmax, ranks)


def alm_lmax(size: int) -> int | None:
    """The lmax of `size` coefficients in healpy's order, or None if there is none."""
    lmax = (isqrt(8 * size + 1) - 3) // 2
    return lmax if size and (lmax + 1) * (lmax + 2) == 2 * size else None


class Sphere(Geometry):
    """Rings from north to south, symmetric about the equator, each with `nphi` pixels starting at `phi0`.

    Ranks take mirrored pairs of rings in turn, because the Legendre transform does a pair for the price of one ring.
    Where a round starts follows no period, or some rank would get more of the lengths with large prime factors.
    """

    def __init__(
        self, label: str, theta: np.ndarray, nphi: np.ndarray, phi0: np.ndarray, lmax: int, ranks: Ranks = ALONE
    ) -> None:
        self.theta, self.nphi, self.phi0, self.lmax, self.ranks = theta, nphi.astype(np.int64), phi0, lmax, ranks
        ring = np.arange(len(theta))
        self.pair = np.minimum(ring, ring[::-1])
        self.owner = (self.pair + (self.pair // ranks.size * GOLDEN_RATIO * ranks.size).astype(int)) % ranks.size
        self.rings = np.flatnonzero(self.owner == ranks.rank)
        lengths = self.nphi[self.rings]
        self.ring_starts = np.cumsum(lengths) - lengths
        runs = np.column_stack([(np.cumsum(self.nphi) - self.nphi)[self.rings], lengths])
        self.pixels = Space(label, self.nphi.sum(), runs, ranks)
        self.shape = (self.pixels.whole_size,)
        self.pixel_area = 4 * np.pi / self.pixels.whole_size

    def modes(self, lmax: int) -> HarmonicSpace:
        return _modes(int(lmax), self.ranks)

    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        if stokes == "IQU":
            rows = (None, None) if needed is None else np.split(np.broadcast_to(needed, (3, self.pixels.size)), [1])
            return BlockDiagonal([self.synthesis(lmax, "I", rows[0]), self.synthesis(lmax, "QU", rows[1])])
        active = np.ones(len(self.theta), bool)
        if needed is not None:
            active[:] = False
            if self.pixels.size:
                active[self.rings] = np.logical_or.reduceat(np.atleast_2d(needed), self.ring_starts, axis=1).any(0)
            active = self.ranks.max(active)
        on_device = self.ranks.device.synthesis(self, int(lmax), stokes, active)
        return on_device or SphericalSynthesis(self, int(lmax), stokes, active)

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
        return _to_complex(self.modes(lmax).gather(x)[None], lmax + 1)[0]

    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        given = alm_lmax(alm.size)
        if given is None or alm.ndim != 1:
            raise ValueError(f"an array of shape {alm.shape} is not one set of alm in healpy's order")
        resized = np.zeros((lmax + 1) * (lmax + 2) // 2, np.complex128)
        for m in range(min(given, lmax) + 1):
            start, source, count = m * (2 * lmax + 3 - m) // 2, m * (2 * given + 3 - m) // 2, min(given, lmax) + 1 - m
            resized[start : start + count] = alm[source : source + count]
        return self.modes(lmax).share(_to_real(resized[None], lmax + 1, 2**0.5)[0])


def _to_complex(x: np.ndarray, zonal: int) -> np.ndarray:
    """Rows of real coordinates as complex alm. The first `zonal` entries have m = 0."""
    pairs = np.zeros((len(x), x.shape[1] + zonal), x.dtype)
    pairs[:, : 2 * zonal : 2] = x[:, :zonal]
    for row, source in zip(pairs, x, strict=True):
        kernels.multiply(source[zonal:], x.dtype.type(0.5**0.5), row[2 * zonal :])
    return pairs.view(np.result_type(x.dtype, np.complex64))


def _to_real(alm: np.ndarray, zonal: int, factor: float) -> np.ndarray:
    pairs = alm.view(alm.real.dtype)
    x = np.empty((len(alm), pairs.shape[1] - zonal), pairs.dtype)
    x[:, :zonal] = pairs[:, : 2 * zonal : 2]
    for row, source in zip(x, pairs, strict=True):
        kernels.multiply(source[2 * zonal :], pairs.dtype.type(factor), row[zonal:])
    return x


class SphericalSynthesis(Operator):
    """Y at spin 0 ("I") or 2 ("QU") on the `active` rings, in the precision of its input.

    It is a Legendre transform for each order m, then an FFT for each ring. Ranks split the first by m and the second
    by ring, so one transpose lies between the two.
    """

    def __init__(self, sphere: Sphere, lmax: int, stokes: str, active: np.ndarray) -> None:
        super().__init__(sphere.fields(lmax, stokes), sphere.maps(stokes))
        modes, ranks = sphere.modes(lmax), sphere.ranks
        self._rows, self._lmax, self._everywhere = len(stokes), lmax, bool(active.all())
        self._zonal = lmax + 1 if ranks.rank == 0 else 0
        self._empty = not active.any() or (stokes == "QU" and lmax < 2)
        # ducc0 plans an FFT whenever the length of the rings changes, so each ring is followed by its mirror image.
        paired = np.argsort(sphere.pair, kind="stable")
        by_owner = [paired[(active & (sphere.owner == rank))[paired]] for rank in range(ranks.size)]
        self._exchange = Transpose(ranks, [len(rings) for rings in by_owner], lmax + 1)
        lengths = lmax + 1 - modes.orders
        self._orders, self._alm_size = len(lengths), int(lengths.sum())
        self._legendre: dict[str, Any] = {
            "lmax": lmax,
            "spin": 0 if stokes == "I" else 2,
            "theta": sphere.theta[np.concatenate(by_owner)],
            "mval": modes.orders.astype(np.uint64),
            "mstart": (np.cumsum(lengths) - lengths - modes.orders).astype(np.uint64),
        }
        mine = by_owner[ranks.rank]
        self._fourier: dict[str, Any] = {
            "nphi": sphere.nphi[mine].astype(np.uint64),
            "phi0": sphere.phi0[mine],
            "ringstart": sphere.ring_starts[np.searchsorted(sphere.rings, mine)].astype(np.uint64),
        }

    def apply(self, x: np.ndarray) -> np.ndarray:
        _check_size(x, self.domain)
        if self._empty:
            return np.zeros(self.target.size, x.dtype)
        alm = _to_complex(x.reshape(self._rows, self.domain.size // self._rows), self._zonal)
        leg = np.empty((self._rows, *self._exchange.shape), alm.dtype)
        if alm.size:
            ducc0.sht.alm2leg(alm=alm, leg=leg[..., : self._orders], nthreads=thread_count(), **self._legendre)
        del alm
        maps = (np.empty if self._everywhere else np.zeros)((self._rows, self.target.size // self._rows), x.dtype)
        self._exchange.to_rings(leg, lambda part, rings: ducc0.sht.leg2map(leg=part, map=maps, **self._fft(rings)))
        return maps.reshape(-1)

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        _check_size(y, self.target)
        if self._empty:
            return np.zeros(self.domain.size, y.dtype)
        dtype, maps = np.result_type(y.dtype, np.complex64), y.reshape(self._rows, y.size // self._rows)
        leg = np.empty((self._rows, *self._exchange.shape), dtype)
        self._exchange.from_rings(
            leg, lambda part, rings: ducc0.sht.map2leg(map=maps, leg=part, mmax=self._lmax, **self._fft(rings))
        )
        alm = np.empty((self._rows, self._alm_size), dtype)
        if alm.size:
            ducc0.sht.leg2alm(leg=leg[..., : self._orders], alm=alm, nthreads=thread_count(), **self._legendre)
        del leg
        # ducc0's adjoint counts each m > 0 twice, which with the 1/√2 of `apply` leaves √2.
        return _to_real(alm, self._zonal, 2**0.5).reshape(-1)

    def _fft(self, rings: slice) -> dict[str, Any]:
        return {name: values[rings] for name, values in self._fourier.items()} | {"nthreads": thread_count()}


def _check_size(x: np.ndarray, space: Space) -> None:
    """ducc0 reads past the end of a short input."""
    if x.shape != (space.size,):
        raise ValueError(f"an array of shape {x.shape} is not a vector of [{space}], which has {space.size} entries")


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
