"""One spherical transform by ducc0, whose sums are in double precision."""

from math import isqrt
from typing import Any

import ducc0
import numpy as np

from . import kernels
from .rings import Rings
from .threads import thread_count
from .transpose import Transpose

ROWS_AT_A_TIME = 256  # of rings that are held only in part, and so pass through whole ones
FEWEST_SHARED_TERMS = 4_000_000  # coefficients times rings; a smaller transform is done before a thread has woken


def alm_lmax(size: int) -> int | None:
    """The lmax of `size` coefficients in healpy's order, or None if there is none."""
    lmax = (isqrt(8 * size + 1) - 3) // 2
    return lmax if size and (lmax + 1) * (lmax + 2) == 2 * size else None


def resized(alm: np.ndarray, lmax: int) -> np.ndarray:
    """One set of alm in healpy's order, cut at `lmax` or padded with zeros. It is not copied if it ends there."""
    given = alm_lmax(alm.size) or 0
    if given == lmax:
        return alm
    fitted = np.zeros((lmax + 1) * (lmax + 2) // 2, alm.dtype)
    for m in range(min(given, lmax) + 1):
        start = m * (2 * lmax + 3 - m) // 2
        source = m * (2 * given + 3 - m) // 2
        count = min(given, lmax) + 1 - m
        fitted[start : start + count] = alm[source : source + count]
    return fitted


def to_complex(x: np.ndarray, zonal: int) -> np.ndarray:
    """Rows of real coordinates as complex alm. The first `zonal` entries have m = 0."""
    pairs = np.zeros((len(x), x.shape[1] + zonal), x.dtype)
    pairs[:, : 2 * zonal : 2] = x[:, :zonal]
    for row, source in zip(pairs, x, strict=True):
        kernels.multiply(source[zonal:], x.dtype.type(0.5**0.5), row[2 * zonal :])
    return pairs.view(np.result_type(x.dtype, np.complex64))


def to_real(alm: np.ndarray, zonal: int, x: np.ndarray) -> np.ndarray:
    """The inverse of `to_complex`, which fills `x`."""
    pairs = alm.view(alm.real.dtype)
    x[:, :zonal] = pairs[:, : 2 * zonal : 2]
    for row, source in zip(x, pairs, strict=True):
        kernels.multiply(source[2 * zonal :], pairs.dtype.type(2**0.5), row[zonal:])
    return x


class ExactTransform:
    """Y at `spin` 0 or 2 on the `active` rings, of which there must be some. Arrays have a row for each field or map.

    It is a Legendre transform for each order m, then an FFT for each ring. Ranks split the first by m and the second
    by ring, so one transpose lies between the two.
    """

    def __init__(self, grid: Rings, lmax: int, spin: int, active: np.ndarray, mmax: int | None = None) -> None:
        ranks = grid.ranks
        if mmax is None:
            # λ_lm falls off steeply past m = l sin θ. This is further than ducc0 itself looks on any of the rings.
            mmax = int(lmax * np.sin(grid.theta[active]).max() + max(100, 0.01 * lmax)) + 2 * spin + 1
        self._mmax = min(lmax, mmax)
        orders = grid.modes(lmax).orders
        orders = orders[orders <= self._mmax]
        lengths = lmax + 1 - orders
        self._orders = len(orders)
        self._zonal = lmax + 1 if ranks.rank == 0 else 0
        self._alm_size = int(lengths.sum())
        # ducc0 plans an FFT whenever the length of the rings changes, so each ring is followed by its mirror image.
        paired = np.argsort(grid.pair, kind="stable")
        by_owner = [paired[(active & (grid.owner == rank))[paired]] for rank in range(ranks.size)]
        self._exchange = Transpose(ranks, [len(rings) for rings in by_owner], self._mmax + 1)
        self._legendre: dict[str, Any] = {
            "lmax": lmax,
            "spin": spin,
            "theta": grid.theta[np.concatenate(by_owner)],
            "mval": orders.astype(np.uint64),
            "mstart": (np.cumsum(lengths) - lengths - orders).astype(np.uint64),
        }
        mine = by_owner[ranks.rank]
        self._nphi = grid.nphi[mine].astype(np.uint64)
        self._phi0 = grid.phi0[mine]
        self._starts = grid.ring_starts[np.searchsorted(grid.rings, mine)].astype(np.uint64)
        self._lengths = grid.ring_lengths[mine]
        self._is_cut = bool((grid.ring_lengths < grid.nphi).any())
        self._is_small = self._alm_size * int(active.sum()) < FEWEST_SHARED_TERMS

    @property
    def _threads(self) -> int:
        return 1 if self._is_small else thread_count()

    def synthesise(self, x: np.ndarray, maps: np.ndarray) -> None:
        """Write the active rings of `maps`."""
        alm = to_complex(x[:, : 2 * self._alm_size - self._zonal], self._zonal)
        leg = np.empty((len(x), *self._exchange.shape), alm.dtype)
        if alm.size:
            ducc0.sht.alm2leg(alm=alm, leg=leg[..., : self._orders], nthreads=self._threads, **self._legendre)
        del alm
        self._exchange.to_rings(leg, lambda part, rings: self._fourier(part, rings, maps, adjoint=False))

    def adjoint(self, x: np.ndarray, maps: np.ndarray) -> None:
        """Write `x`."""
        dtype = np.result_type(maps.dtype, np.complex64)
        leg = np.empty((len(maps), *self._exchange.shape), dtype)
        self._exchange.from_rings(leg, lambda part, rings: self._fourier(part, rings, maps, adjoint=True))
        alm = np.empty((len(maps), self._alm_size), dtype)
        if alm.size:
            ducc0.sht.leg2alm(leg=leg[..., : self._orders], alm=alm, nthreads=self._threads, **self._legendre)
        del leg
        filled = 2 * self._alm_size - self._zonal
        x[:, filled:] = 0
        # ducc0's adjoint counts each m > 0 twice, which with the 1/√2 of `to_complex` leaves √2.
        to_real(alm, self._zonal, x[:, :filled])

    def _fourier(self, leg: np.ndarray, rings: slice, maps: np.ndarray, *, adjoint: bool) -> None:
        if not self._is_cut:
            self._whole_rings(leg, rings, maps, self._starts[rings], adjoint)
            return
        numbers = np.arange(len(self._nphi))[rings]
        for first in range(0, len(numbers), ROWS_AT_A_TIME):
            part = slice(first, first + ROWS_AT_A_TIME)
            circles = self._nphi[numbers[part]]
            places = np.cumsum(circles) - circles
            whole = np.zeros((len(maps), int(circles.sum())), maps.dtype)
            spans = zip(
                places.tolist(), self._starts[numbers[part]].tolist(), self._lengths[numbers[part]], strict=True
            )
            views = [(whole[:, place : place + count], maps[:, start : start + count]) for place, start, count in spans]
            if adjoint:
                for circle, held in views:
                    circle[:] = held
            self._whole_rings(leg[:, part], numbers[part], whole, places, adjoint)
            if not adjoint:
                for circle, held in views:
                    held[:] = circle

    def _whole_rings(self, leg: np.ndarray, rings: Any, maps: np.ndarray, starts: np.ndarray, adjoint: bool) -> None:
        layout = {"nphi": self._nphi[rings], "phi0": self._phi0[rings], "ringstart": starts, "nthreads": self._threads}
        if adjoint:
            ducc0.sht.map2leg(map=maps, leg=leg, mmax=self._mmax, **layout)
        else:
            ducc0.sht.leg2map(leg=leg, map=maps, **layout)
