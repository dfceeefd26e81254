"""The HEALPix pixel window, computed from the shapes of the pixels.

By the addition theorem, w_l² is the mean of d^l_ss(γ) over all pairs of points that share a pixel, where γ is their
separation and s the spin (d^l_00 = P_l). So one distribution of separations gives every multipole.
"""

from functools import cache, lru_cache

import numpy as np

from ..errors import InputError

_FINEST = 32  # finer grids have the same shapes in the same proportions, only smaller
_POINTS = 10  # Gauss-Legendre points along a pixel's side
_REACH = 8  # those points resolve multipoles up to _REACH × nside
_BINS = 256


def pixel_window(nside: int, lmax: int, polarized: bool = False) -> np.ndarray:
    """w_l for l = 0 to lmax, read-only. The polarised window is that of E and B, and is zero for l < 2."""
    if nside < 1 or lmax < 0:
        raise InputError(f"a pixel window needs nside ≥ 1 and lmax ≥ 0, not {nside} and {lmax}.")
    return _window(int(nside), int(lmax), 2 if polarized else 0)


@lru_cache(maxsize=64)
def _window(nside: int, lmax: int, spin: int) -> np.ndarray:
    sampled = min(nside, _FINEST)
    separations, shares = _separations(sampled)
    last = min(lmax, _REACH * nside)
    window = np.zeros(lmax + 1)
    window[: last + 1] = np.sqrt(_mean_wigner_d(np.cos(separations * sampled / nside), shares, last, spin))
    # Far past the pixel scale only the sharp edges count, and their power falls as l⁻³.
    window[last + 1 :] = window[last] * (last / np.arange(last + 1, lmax + 1)) ** 1.5
    window.flags.writeable = False
    return window


def _mean_wigner_d(cosines: np.ndarray, shares: np.ndarray, lmax: int, spin: int) -> np.ndarray:
    """Σ share × d^l_ss for every l, by the three-term recurrence."""
    means = np.zeros(lmax + 1)
    previous, current = np.zeros_like(cosines), ((1 + cosines) / 2) ** spin
    for ell in range(spin, lmax + 1):
        means[ell] = shares @ current
        shift, back = (spin**2 / (ell * (ell + 1)), (ell**2 - spin**2) / ell) if ell else (0, 0)
        forward = ((ell + 1) ** 2 - spin**2) / (ell + 1)
        previous, current = current, ((2 * ell + 1) * (cosines - shift) * current - back * previous) / forward
    return means


@cache
def _separations(nside: int) -> tuple[np.ndarray, np.ndarray]:
    """A histogram of the angles between points of one pixel, over the whole sphere: (angles, shares)."""
    nodes, weights = np.polynomial.legendre.leggauss(_POINTS)
    across, up = (nodes[:, None] - nodes).ravel() / 2, (nodes[:, None] + nodes).ravel() / 2
    areas = np.outer(weights, weights).ravel()
    pair_weights = np.outer(areas, areas)
    shares, moments = np.zeros(_BINS), np.zeros(_BINS)
    for ring in range(1, 2 * nside + 1):
        # In the HEALPix projection every pixel is a square standing on a corner. The northern rings of one
        # quadrant, up to its middle, hold every shape; in the equatorial belt a ring has only one.
        offsets = np.arange((ring + 1) % 2, ring, 2) if ring <= nside else np.zeros(1)
        copies = np.where(offsets == 0, 1, 2) if ring <= nside else np.array([nside / (2 if ring == 2 * nside else 1)])
        points = _unproject((offsets[:, None] + across) / nside, (ring + up) / nside)
        angles = np.arccos(np.minimum(points @ points.transpose(0, 2, 1), 1)).ravel()
        masses = (copies[:, None, None] * pair_weights).ravel()
        bins = (angles * (nside * _BINS / 2.2)).astype(int)  # no pixel is longer than 2.2 / nside
        shares += np.bincount(bins, masses, _BINS)
        moments += np.bincount(bins, masses * angles**2, _BINS)
    filled = shares > 0
    return np.sqrt(moments[filled] / shares[filled]), shares[filled] / shares.sum()


def _unproject(x: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """Unit vectors of points in the projection: x from the quadrant's middle, σ from the pole, in units of 45°."""
    z = np.where(sigma < 1, 1 - sigma**2 / 3, (2 - sigma) * 2 / 3)
    longitude = np.pi / 4 * x / np.minimum(sigma, 1)
    radius = np.sqrt(1 - z**2)
    return np.stack(np.broadcast_arrays(radius * np.cos(longitude), radius * np.sin(longitude), z), axis=-1)
