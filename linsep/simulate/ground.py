"""A ground-based search for B modes: Q and U in six bands on one round patch, with 1/f noise."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..model.lcdm import lcdm
from ..model.noise import Knee
from ..model.priors import HarmonicPrior
from ..model.sed import CMB, Dust, PowerLaw
from ..operators.geometry import ARCMIN
from ..operators.healpix import LARGEST_NSIDE, Healpix
from .sky import Seed, Sky, draw_sky


class Channel(NamedTuple):
    """One band: GHz, FWHM in arcmin, white noise in µK arcmin at the centre of the patch, and its 1/f spectrum."""

    frequency: float
    fwhm: float
    depth: float
    knee: float
    slope: float


# Like the small telescopes of the Simons Observatory.
CHANNELS = (
    Channel(27, 91, 35, 30, -2.4),
    Channel(39, 63, 22, 30, -2.4),
    Channel(93, 30, 4.0, 50, -2.5),
    Channel(145, 17, 5.1, 50, -3),
    Channel(225, 11, 9.1, 70, -3),
    Channel(280, 9, 23, 100, -3),
)
CENTRE = (140.0, 30.0)  # colatitude and longitude, in degrees
RADIUS = 47.0  # degrees, which is 16% of the sky
TAPER = 50.0  # degrees: the depth falls as cos² to zero at this radius
REACH = 2.35  # the sky ends at l = this × nside
PIVOT = 80

DUST = Dust(beta=1.55, temperature=19.6, pivot=353.0)
SYNCHROTRON = PowerLaw(beta=-3.1, pivot=23.0)
# D_l of EE and of BB at the pivot, in µK_RJ², and the slope of C_l.
DUST_SPECTRUM = (0.06, 0.03, -2.42)
SYNCHROTRON_SPECTRUM = (4.0, 1.5, -2.8)


def ground_like(
    nside: int = 64,
    seed: Seed = 0,
    *,
    r: float = 0.0,
    lensing: float = 1.0,
    foregrounds: bool = True,
    one_over_f: bool = True,
) -> Sky:
    """Draw a polarised sky and observe it. The components' priors are the spectra that it was drawn from.

    Args:
        nside: Of every band. The sky ends at l = 2.35 nside, and the depth per steradian is the same at any nside.
        r: The tensor-to-scalar ratio.
        lensing: The share of the lensing B modes that is left.
        foregrounds: Whether there are dust and synchrotron beside the CMB.
        one_over_f: Whether the noise rises below each band's knee.
    """
    if not (isinstance(nside, int | np.integer) and 4 <= nside <= LARGEST_NSIDE):
        raise InputError(f"nside must be a whole number from 4 to {LARGEST_NSIDE}, not {nside!r}")
    grid = Healpix(nside)
    lmax = int(REACH * nside)
    colatitude, longitude = np.radians(CENTRE)
    centre = np.sin(colatitude) * np.cos(longitude), np.sin(colatitude) * np.sin(longitude), np.cos(colatitude)
    distance = np.degrees(np.arccos(np.clip(grid.base.pix2vec(np.arange(12 * nside**2)) @ centre, -1, 1)))
    hits = np.cos(np.pi / 2 * np.minimum(distance, RADIUS) / TAPER) ** 2
    seen = distance < RADIUS
    bands = [
        Band(
            frequency=float(channel.frequency),
            data=np.broadcast_to(0.0, (2, len(hits))),
            variance=(channel.depth * ARCMIN) ** 2 / grid.pixel_area / hits,
            mask=seen,
            fwhm=float(channel.fwhm),
            pixel_window=False,
            noise_spectrum=Knee(channel.knee, channel.slope) if one_over_f else None,
        )
        for channel in CHANNELS
    ]
    cmb = lcdm(lmax, polarized=True, r=r, lensing=lensing) * np.array([0, 1, 1, 0])[:, None]
    components = [Component("cmb", CMB(), HarmonicPrior(cmb))]
    if foregrounds:
        components.append(Component("dust", DUST, _power_law(*DUST_SPECTRUM, lmax)))
        components.append(Component("synchrotron", SYNCHROTRON, _power_law(*SYNCHROTRON_SPECTRUM, lmax)))
    return draw_sky(bands, components, seed)


def _power_law(ee: float, bb: float, slope: float, lmax: int) -> HarmonicPrior:
    ell = np.arange(lmax + 1)
    shape = (ell >= 2) * 2 * np.pi / (PIVOT * (PIVOT + 1)) * (np.maximum(ell, 2) / PIVOT) ** slope
    return HarmonicPrior(np.outer([0, ee, bb, 0], shape))
