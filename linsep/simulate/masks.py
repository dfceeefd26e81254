"""A synthetic mask with the statistics of Planck's: a ragged Galactic cut, clouds and source holes."""

import ducc0
import numpy as np

from ..io.maps import regrade

# Spurs on the northern and the southern rim: Galactic longitude, height and half-width, in degrees.
_SPURS = (((5, 21, 17), (335, 10, 8), (112, 9, 18), (160, 4, 20)), ((178, 29, 21), (210, 9, 9), (300, 10, 9)))
_HALF_WIDTH = 13.1
# Holes over the whole sky: how many, and their least and greatest radius in arcmin.
_HOLES = ((4100, 8, 13), (400, 14, 45), (130, 50, 170))


def planck_like_mask(nside: int) -> np.ndarray:
    """A RING map that is true on about 67% of the sky. It is the same sky at every nside.

    The holes keep their real angular size, so a coarse grid loses the small ones, as it does those of a real mask.
    """
    fine = nside if nside & (nside - 1) else max(nside, min(4 * nside, 1024))
    grid = ducc0.healpix.Healpix_Base(fine, "RING")
    rng = np.random.default_rng(2018)
    seen = np.ones(grid.npix(), bool)

    longitude = np.linspace(0, 360, 4097)
    north, south = (_rim(longitude, spurs, rng) for spurs in _SPURS)
    rings = grid.sht_info()
    for theta, count, phi0, start in zip(*(rings[key] for key in ("theta", "nphi", "phi0", "ringstart")), strict=True):
        latitude = 90 - np.degrees(theta)
        rim = np.interp(np.degrees(phi0) + np.arange(count) * 360 / count, longitude, north if latitude > 0 else south)
        seen[start : start + count] = abs(latitude) > rim

    for count, least, greatest in _HOLES:
        centres = np.column_stack([np.arccos(rng.uniform(-1, 1, count)), rng.uniform(0, 2 * np.pi, count)])
        radii = 1 / rng.uniform(1 / greatest, 1 / least, count)
        for centre, radius in zip(centres, np.radians(radii / 60), strict=True):
            for first, stop in grid.query_disc(centre, radius):
                seen[first:stop] = False
    return regrade(seen, nside) >= 0.5


def _rim(longitude: np.ndarray, spurs: tuple[tuple[int, int, int], ...], rng: np.random.Generator) -> np.ndarray:
    """The cut's distance from the Galactic plane, in degrees."""
    rim = np.full(longitude.shape, _HALF_WIDTH)
    for centre, height, width in spurs:
        rim += height * np.exp(-0.5 * (((longitude - centre + 180) % 360 - 180) / width) ** 2)
    waves = np.arange(3, 400)
    phases = np.outer(waves, np.radians(longitude)) + rng.uniform(0, 2 * np.pi, (waves.size, 1))
    return rim + 4.0 * waves**-1.3 @ np.cos(phases)
