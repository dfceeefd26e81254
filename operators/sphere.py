"""Grids of iso-latitude rings on the sphere, whose modes are the spherical harmonics."""

from collections.abc import Sequence
from functools import cached_property, partial

import ducc0
import numpy as np

from .base import Linear, Operator
from .directions import look_up, unit_vectors
from .exact_transform import alm_lmax, resized, to_complex, to_real
from .geometry import Geometry, gaussian_beam
from .ranks import ALONE, Ranks
from .rings import Rings
from .rotation import UNROTATED, Frame, Rotation
from .synthesis import SphericalSynthesis, SpinTransform
from .zero_levels import Dipoles

MOST_SAMPLES = 4  # along each side of a pixel that a resampler averages over
# In pixels. Data are samples at the pixels' centres, so a preconditioner that expects any at the very edge of the last
# pixel leaves a slow mode. Of 0.15, 0.3 and 0.45, tried on straight rims, the first two took the fewest iterations.
RIM_MARGIN = 0.25


class Sphere(Rings, Geometry):
    """The arguments are those of `Rings`, with the `lmax` that they resolve and the `frame` in which they lie."""

    sky_area = 4 * np.pi
    last_multipole = np.inf
    is_flat = False
    alm_ndim = 1

    def __init__(
        self,
        label: str,
        theta: np.ndarray,
        nphi: np.ndarray,
        phi0: np.ndarray,
        lmax: int,
        ranks: Ranks = ALONE,
        frame: Frame = UNROTATED,
        ring_lengths: np.ndarray | None = None,
        pairs_per_turn: int = 1,
    ) -> None:
        super().__init__(label + frame.suffix, theta, nphi, phi0, ranks, ring_lengths, pairs_per_turn)
        self.lmax = lmax
        self.frame = frame
        self.coordinates = frame.own or frame.sky
        self.is_rotated = frame.is_rotated
        self.shape = (self.pixels.whole_size,)
        self.pixel_area = 4 * np.pi / self.pixels.whole_size

    @property
    def sky_frame(self) -> Frame:
        """That of a grid which lies in the coordinates of the modes."""
        return Frame(self.frame.sky or self.frame.own, self.frame.sky)

    def synthesis(self, lmax: int, stokes: str = "I", needed: np.ndarray | None = None) -> Operator:
        return self.after_rotation(self.on_rings(lmax, stokes, self.needed_rings(stokes, needed)), lmax, stokes)

    def needed_rings(self, stokes: str, needed: np.ndarray | None) -> list[np.ndarray]:
        """For each spin among the `stokes` parameters, which of all the rings hold pixels that are `needed`."""
        if needed is None:
            return [np.ones(len(self.theta), bool)] * len(_spins(stokes))
        rows = np.split(np.broadcast_to(needed, (3, self.pixels.size)), [1]) if stokes == "IQU" else [needed]
        return [self.rings_with(flags) for flags in rows]

    def on_rings(self, lmax: int, stokes: str, active: list[np.ndarray]) -> Operator:
        """Y for fields in the grid's own coordinates, on the rings that are `active` for each spin."""
        parts = zip(_spins(stokes), active, strict=True)
        return SphericalSynthesis([SpinTransform(self, int(lmax), kind, rings) for kind, rings in parts])

    def after_rotation(self, transform: Operator, lmax: int, stokes: str) -> Operator:
        """A `transform` of fields in the grid's own coordinates, as one of the sky's fields."""
        return transform @ Rotation(self.frame, self.modes(lmax), len(stokes)) if self.is_rotated else transform

    def zero_levels(self, dipole: bool) -> Operator:
        return Dipoles(self, 4 if dipole else 1)

    def sample(self, values: np.ndarray, lmax: int) -> np.ndarray:
        table = np.zeros((*values.shape[:-1], lmax + 1))
        table[..., : values.shape[-1]] = values[..., : lmax + 1]
        return table

    def gaussian(self, fwhm: float, lmax: int, spin: int = 0) -> np.ndarray:
        return gaussian_beam(fwhm, np.arange(lmax + 1), spin=spin)

    def smoothing(self, lmax: int) -> np.ndarray:
        ell = np.arange(lmax + 1.0)
        return np.exp(-0.5 * ell * (ell + 1) * self.pixel_area)

    def ring_quadrature(self, lmax: int) -> np.ndarray:
        """Weights, equal along each ring and near the pixel area, that integrate every m = 0 mode up to `lmax`."""
        zonal = {"lmax": lmax, "theta": self.theta, "mval": np.zeros(1, np.uint64), "mstart": np.zeros(1, np.uint64)}
        weights = np.full(len(self.theta), self.pixel_area)
        for _ in range(4):
            miss = -ducc0.sht.leg2alm(leg=(weights * self.nphi + 0j)[None, :, None], **zonal)
            miss[0, 0] += np.sqrt(4 * np.pi)
            weights += self.pixel_area * ducc0.sht.alm2leg(alm=miss, **zonal).real.ravel()
        return self.per_pixel(weights.astype(np.float32))

    @cached_property
    def ring_edges(self) -> np.ndarray:
        """The colatitudes between which the pixels of each ring lie."""
        return np.concatenate([[0], (self.theta[1:] + self.theta[:-1]) / 2, [np.pi]])

    def pixels_at(self, theta: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """The numbers in the whole map of the pixels that hold these directions in the grid's coordinates, or −1."""
        edges = self.ring_edges
        ring = np.searchsorted(edges[1:-1], theta)
        column = np.rint((phi - self.phi0[ring]) * (self.nphi[ring] / (2 * np.pi))).astype(np.int64) % self.nphi[ring]
        is_held = (edges[0] <= theta) & (theta <= edges[-1]) & (column < self.ring_lengths[ring])
        return np.where(is_held, (np.cumsum(self.ring_lengths) - self.ring_lengths)[ring] + column, -1)

    def positions(self, entries: np.ndarray) -> np.ndarray:
        return np.column_stack(unit_vectors(*self.angles(entries))) @ self.frame.matrix

    def radial_profiles(self, ell: np.ndarray, filters: np.ndarray, chords: np.ndarray) -> np.ndarray:
        legendre = np.polynomial.legendre.legvander(1 - chords**2 / 2, len(ell) - 1)
        return (filters * (2 * ell + 1) / (4 * np.pi)) @ legendre.T

    def values_at(self, x: np.ndarray, other: Geometry) -> np.ndarray:
        return x if other.pixels == self.pixels else self._look_up(other, (0,), x)

    def values_within(self, x: np.ndarray, other: Geometry) -> np.ndarray:
        if other.pixels == self.pixels:
            return x
        margin = RIM_MARGIN * self.pixel_area**0.5
        # One NaN among the samples spoils their mean.
        values = self._look_up(other, (-margin, margin), np.where(x != 0, x, np.nan).astype(np.float32), np.nan)
        return np.nan_to_num(values, copy=False)

    def resampler(self, other: Geometry) -> Linear:
        samples = int(np.clip(np.rint((other.pixel_area / self.pixel_area) ** 0.5), 2, MOST_SAMPLES))
        offsets = ((np.arange(samples) + 0.5) / samples - 0.5) * other.pixel_area**0.5
        return partial(self._look_up, other, offsets.tolist())

    def _look_up(self, other: Geometry, offsets: Sequence[float], x: np.ndarray, outside: float = 0) -> np.ndarray:
        """Rings of one grid can cross any of the other's, so each rank holds the whole map for a moment."""
        if not isinstance(other, Sphere):
            raise ValueError(f"the pixels of a {other} cannot be placed in a {self}")
        return look_up(self.pixels.gather(x), self, other, other.frame, offsets, outside)

    def to_alm(self, x: np.ndarray, lmax: int) -> np.ndarray:
        return to_complex(self.modes(lmax).gather(x)[None], lmax + 1)[0]

    def from_alm(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        self.alm_reach(alm)
        fitted = resized(alm.astype(np.complex128), lmax)
        return self.modes(lmax).share(to_real(fitted[None], lmax + 1, np.empty((1, (lmax + 1) ** 2)))[0])

    def alm_reach(self, alm: np.ndarray) -> float:
        lmax = alm_lmax(alm.size)
        if lmax is None or alm.ndim != 1:
            raise ValueError(f"an array of shape {alm.shape} is not one set of alm in healpy's order")
        return lmax


def _spins(stokes: str) -> list[str]:
    return ["I", "QU"] if stokes == "IQU" else [stokes]
