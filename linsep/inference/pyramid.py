"""The Gaussian and Laplacian pyramid of a map, and its noise (Eq. 10 to 15).

Level j of the Gaussian pyramid is c_j = K_j s, where K_j = G_{j−1} ⋯ G_0 and G_j is the paper's filter with its taps
2ʲ pixels apart. K_j has a variance of (4ʲ − 1)/3 pixels². Every level keeps the full grid.
"""

from __future__ import annotations

from functools import cached_property

import ducc0
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..errors import InputError
from ..operators.healpix import Healpix, nside_of
from ..operators.smoothing import five_taps
from ..system.arrays import is_good

MAX_LEVELS = 16
REACH = 0.05  # a level has a value where at least this much of its kernel lies on observed pixels


class Pyramid:
    """Splits maps into scales.

    Under a mask each level is the kernel-weighted mean of the observed pixels, so nothing hidden leaks in.

    Args:
        shape: (rows, columns) of a flat patch, whose edges reflect, or (npix,) of a HEALPix map in RING order.
        levels: J, the number of smoothings.
        mask: True where observed.
    """

    def __init__(self, shape: tuple[int, ...], levels: int = 4, mask: ArrayLike | None = None) -> None:
        self.shape = tuple(np.atleast_1d(shape).tolist())
        self.levels = levels
        if levels not in range(MAX_LEVELS + 1):
            raise InputError(f"a pyramid has from 0 to {MAX_LEVELS} levels, not {levels!r}")
        self._kernels: _PatchKernels | _SphereKernels
        if len(self.shape) == 2 and min(self.shape) > 0:
            self._kernels = _PatchKernels(self.shape, levels)
        elif len(self.shape) == 1 and (nside := nside_of(self.shape[0])):
            self._kernels = _SphereKernels(nside)
        else:
            raise InputError(f"the shape {self.shape} is neither a flat patch nor one HEALPix map")
        self.mask = np.ones(self.shape, bool) if mask is None else np.asarray(mask, bool)
        if self.mask.shape != self.shape:
            raise InputError(f"the mask has shape {self.mask.shape}, but the pyramid {self.shape}")
        self._coverage: dict[int, np.ndarray] = {}

    def gaussian(self, values: ArrayLike) -> np.ndarray:
        """c_0 … c_J, stacked along a new first axis. Hidden pixels are NaN."""
        return self._stacked([self.smooth(values, level) for level in range(self.levels + 1)])

    def laplacian(self, values: ArrayLike) -> np.ndarray:
        """w_j = c_j − c_{j+1} for j < J, and then c_J. They sum to the map (Eq. 15)."""
        stack = self.gaussian(values)
        stack[:-1] -= stack[1:].copy()
        return stack

    def gaussian_variance(self, variance: ArrayLike) -> np.ndarray:
        """The noise variance of each pixel of `gaussian`, for noise that is independent between the map's pixels."""
        return self._stacked([self.covariance(variance, level, level) for level in range(self.levels + 1)])

    def laplacian_variance(self, variance: ArrayLike) -> np.ndarray:
        """The noise variance of each pixel of `laplacian`."""
        stack = self.gaussian_variance(variance)
        for level in range(self.levels):
            stack[level] += stack[level + 1] - 2 * self.covariance(variance, level, level + 1)
        return np.maximum(stack, 0)

    def smooth(self, values: ArrayLike, level: int) -> np.ndarray:
        """One level c_j. It extends into the mask as far as the kernel reaches, and is NaN beyond."""
        observed = self._observed(values)
        return (self._kernels.apply(observed, level) if level else observed) / self._covered(level)

    def covariance(self, variance: ArrayLike, level: int, other: int) -> np.ndarray:
        """The covariance of the noise in two levels at the same pixel: the diagonal of K_j N K_kᵀ."""
        observed = self._observed(variance)
        if observed.min() < 0:
            raise InputError("a variance cannot be negative")
        return self._kernels.apply_product(observed, level, other) / (self._covered(level) * self._covered(other))

    def fill(self, values: ArrayLike) -> np.ndarray:
        """The map with each hidden pixel taken from the finest level that reaches it, or else from the mean."""
        filled = self.smooth(values, 0)
        for level in range(1, self.levels + 1):
            if np.isnan(filled).any():
                filled = np.where(np.isnan(filled), self.smooth(values, level), filled)
        return np.nan_to_num(filled, nan=self._observed(values).sum() / max(self.mask.sum(), 1))

    def _observed(self, values: ArrayLike) -> np.ndarray:
        array: np.ndarray = np.ma.filled(np.ma.asarray(values, dtype=float), np.nan)
        if array.shape not in ((), self.shape):
            raise InputError(f"the map has shape {array.shape}, but the pyramid {self.shape}")
        observed = np.where(self.mask, array, 0.0)
        if not is_good(observed).all():
            raise InputError("the map has NaN, infinite or UNSEEN pixels; leave them out with the pyramid's `mask`")
        return observed

    def _covered(self, level: int) -> np.ndarray:
        """K_j applied to the mask, and NaN where that is too small to divide by."""
        if level not in range(self.levels + 1):
            raise InputError(f"the pyramid has the levels 0 to {self.levels}, not {level!r}")
        if level not in self._coverage:
            mask = self.mask.astype(float)
            covered = self._kernels.apply(mask, level) if level else mask
            self._coverage[level] = np.where(self.mask | (covered >= REACH), covered, np.nan)
        return self._coverage[level]

    def _stacked(self, maps: list[np.ndarray]) -> np.ndarray:
        return np.where(self.mask, maps, np.nan)


class _PatchKernels:
    """K_j is the product of one matrix along the rows and one along the columns."""

    def __init__(self, shape: tuple[int, ...], levels: int) -> None:
        self._filters = [[five_taps(size, 2**level) for size in shape] for level in range(levels)]
        self._shape = shape

    @cached_property
    def _composed(self) -> list[list[sparse.csr_array]]:
        composed = [[sparse.eye_array(size, format="csr") for size in self._shape]]
        for filters in self._filters:
            composed.append([step @ kernel for step, kernel in zip(filters, composed[-1], strict=True)])
        return composed

    def apply(self, values: np.ndarray, level: int) -> np.ndarray:
        for rows, columns in self._filters[:level]:
            values = rows @ values @ columns.T
        return values

    def apply_product(self, values: np.ndarray, level: int, other: int) -> np.ndarray:
        """Apply the entrywise product of two kernels."""
        rows, columns = (a * b for a, b in zip(self._composed[level], self._composed[other], strict=True))
        return rows @ values @ columns.T


class _SphereKernels:
    """K_j(p, q) = Ω Σ_l b_l (2l + 1)/4π P_l(p·q), with Gaussian b_l up to l = 3 nside − 1."""

    def __init__(self, nside: int) -> None:
        self._sphere = Healpix(nside)

    def _transfer(self, level: int) -> np.ndarray:
        transfer = self._sphere.smoothing(self._sphere.lmax) ** ((4**level - 1) / 3)
        return transfer[transfer > 1e-14]

    def _convolve(self, values: np.ndarray, transfer: np.ndarray) -> np.ndarray:
        lmax = len(transfer) - 1
        synthesis = self._sphere.synthesis(lmax)
        table = self._sphere.pixel_area * transfer
        return synthesis.apply(table[self._sphere.modes(lmax).degree] * synthesis.apply_adjoint(values))

    def _profile(self, level: int, cosines: np.ndarray) -> np.ndarray:
        transfer = self._transfer(level)
        return np.polynomial.legendre.legval(cosines, transfer * (2 * np.arange(len(transfer)) + 1) / (4 * np.pi))

    def apply(self, values: np.ndarray, level: int) -> np.ndarray:
        return self._convolve(values, self._transfer(level))

    def apply_product(self, values: np.ndarray, level: int, other: int) -> np.ndarray:
        """Apply the entrywise product of two kernels. It is isotropic too, with the sum of their band limits."""
        area = self._sphere.pixel_area
        if level == 0 or other == 0:
            return values * (area * self._profile(level + other, np.ones(1)) if level + other else 1)
        lmax = len(self._transfer(level)) + len(self._transfer(other)) - 2
        cosines = np.cos(ducc0.misc.GL_thetas(lmax + 1))
        weighted = ducc0.misc.GL_weights(lmax + 1, 1) * self._profile(level, cosines) * self._profile(other, cosines)
        transfer = np.empty(lmax + 1)
        previous, legendre = np.zeros_like(cosines), np.ones_like(cosines)
        for ell in range(lmax + 1):
            transfer[ell] = area * (weighted @ legendre)
            previous, legendre = legendre, ((2 * ell + 1) * cosines * legendre - ell * previous) / (ell + 1)
        return self._convolve(values, transfer)
