"""Model skies with Planck's bands, beams and depths.

At nside 2048 the figures are Planck's. On any other grid every angle but the mask's is stretched by 2048/nside, so that
the signal-to-noise ratio of a pixel stays the same and only the number of pixels changes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import ducc0
import numpy as np

from ..errors import InputError
from ..io.maps import observed
from ..model.band import Band
from ..model.component import Component
from ..model.lcdm import lcdm
from ..model.presets import PRESETS
from ..model.priors import HarmonicPrior
from ..model.radiation import cmb_per_rj
from ..model.sed import CMB, SED, Dust, FreeFree, PowerLaw
from ..operators.geometry import ARCMIN, gaussian_beam
from ..operators.healpix import LARGEST_NSIDE
from .masks import planck_like_mask
from .sky import Sky, draw_sky

CASES = {
    "single": "143 GHz and the CMB alone, under the mask",
    "planck": "nine bands under the mask",
    "fullsky": "nine bands and no mask",
    "partial": "545 and 857 GHz are not masked",
    "nested": "30, 44 and 70 GHz also lose caps of three sizes",
    "deep": "the noise variance is 50 times lower",
    "ground": "100 to 353 GHz on a third of the sky, with a depth that fades to nothing at the rim",
}

# GHz: white noise in I, and in Q and U, in µK_CMB arcmin (Planck 2018 I)
DEPTHS: dict[int, tuple[float, float | None]] = {
    30: (150, 210),
    44: (162, 240),
    70: (210, 300),
    100: (77.4, 118),
    143: (33.0, 70.2),
    217: (46.8, 105),
    353: (153.6, 439),
    545: (806.3, None),
    857: (19031, None),
}


class _Foreground(NamedTuple):
    """Spectra are power laws in l, each given as (D_80 in µK_CMB² at the pivot, slope of C_l)."""

    sed: SED
    lmax_per_nside: float
    tt: tuple[float, float]
    ee: tuple[float, float] = (0, 0)
    bb_per_ee: float = 0
    te_correlation: float = 0


_FOREGROUNDS = {
    "synchrotron": _Foreground(PowerLaw(beta=-3.1, pivot=30.0), 0.5, (300, -3.0), (8, -2.9), 0.35, 0.1),
    "freefree": _Foreground(FreeFree(pivot=30.0), 0.5, (200, -2.6)),
    "dust": _Foreground(Dust(beta=1.55, temperature=19.6, pivot=353.0), 2, (2e4, -2.7), (315, -2.42), 0.53, 0.35),
}
_ECLIPTIC_POLE = (96.38, 29.81)  # Galactic longitude and latitude, degrees
_FIELD_CENTRE = (30.0, -50.0)
_FIELD_RADIUS = np.radians(70)
_CHUNK = 1 << 18


def planck_like(
    nside: int,
    case: str = "planck",
    seed: int = 0,
    mask: np.ndarray | None = None,
    polarized: bool = False,
    *,
    stokes_covariance: bool = False,
) -> Sky:
    """Draw a CMB, synchrotron, free-free and dust from their priors, and observe them as `CASES[case]` describes.

    Args:
        nside: That of the bands from 100 GHz up. The three below have half of it.
        mask: A RING map of any nside in place of `planck_like_mask`. A pixel is kept where at least half of it is.
        polarized: The bands up to 353 GHz hold I, Q and U, every component is polarised, and free-free is left out.
        stokes_covariance: Polarised bands get a full 3×3 noise block in each pixel.
    """
    if case not in CASES:
        raise InputError(f"there is no case {case!r}. The cases are {', '.join(CASES)}.")
    if not isinstance(nside, int | np.integer) or not 4 <= nside <= LARGEST_NSIDE or nside % 2:
        raise InputError(f"a model sky needs an even nside from 4 to {LARGEST_NSIDE}, not {nside!r}.")
    if stokes_covariance and not polarized:
        raise InputError("`stokes_covariance` needs a polarised sky.")
    names = {"single": ["cmb"], "ground": ["cmb", "dust"]}.get(case, ["cmb", *_FOREGROUNDS])
    components = [planck_component(name, nside, polarized) for name in names if not (polarized and name == "freefree")]
    rng = np.random.default_rng(seed)
    bands = planck_bands(nside, case, rng, mask, polarized, stokes_covariance)
    return draw_sky(bands, components, rng, compact=nside >= 1024)


def planck_bands(
    nside: int,
    case: str,
    rng: np.random.Generator,
    mask: np.ndarray | None = None,
    polarized: bool = False,
    stokes_covariance: bool = False,
) -> list[Band]:
    """The bands of `planck_like`, with no data yet."""
    frequencies = {"single": [143], "ground": [100, 143, 217, 353]}.get(case, list(DEPTHS))
    if mask is None and case not in ("fullsky", "ground"):
        mask = planck_like_mask(nside)
    grids = {frequency: nside // 2 if frequency < 100 else nside for frequency in frequencies}
    masks = {} if mask is None else {n: observed(np.asarray(mask), n, 0.5) for n in set(grids.values())}
    bands = []
    for frequency, own in grids.items():
        variance, seen = _coverage(case, frequency, own, masks.get(own), rng)
        intensity, polarization = DEPTHS[frequency]
        variance *= (intensity * ARCMIN * 2048 / nside) ** 2 * 3 * own**2 / np.pi / (50 if case == "deep" else 1)
        rows: tuple[int, ...] = ()
        if polarized and polarization is not None:
            rows = (3,)
            ratio = polarization / intensity
            variance = _stokes_noise(variance, np.array([1, ratio, ratio], np.float32), stokes_covariance, rng)
        ell = np.arange(2 * nside + 1)
        beam = gaussian_beam(PRESETS[f"planck-{frequency}"].fwhm * 2048 / nside, ell) * (ell < 3 * own)
        blank = np.broadcast_to(np.float32(0), (*rows, 12 * own**2))
        bands.append(
            Band(
                frequency=float(frequency),
                data=blank,
                variance=variance,
                mask=seen,
                beam=beam,
                pixel_window=False,
                coordinates="G",
            )
        )
    return bands


def planck_component(name: str, nside: int, polarized: bool = False, lmax: int | None = None) -> Component:
    """A component of `planck_like`. By default it ends about where the bands stop seeing it."""
    stretch = 2048 / nside
    lmax = lmax or int(nside * (1.5 if name == "cmb" else _FOREGROUNDS[name].lmax_per_nside))
    ell = np.maximum(np.maximum(np.arange(lmax + 1), 1) * stretch, 2)
    sed: SED
    if name == "cmb":
        sed = CMB()
        table = lcdm(polarized=True)
        whole = np.arange(table.shape[1])
        cl = np.array([np.interp(ell, whole, row * whole * (whole + 1)) for row in table]) / (ell * (ell + 1))
    else:
        model = _FOREGROUNDS[name]
        sed = model.sed
        assert sed.pivot is not None
        tt, ee = (d80 * 2 * np.pi / (80 * 81) * (ell / 80) ** slope for d80, slope in (model.tt, model.ee))
        cl = np.array([tt, ee, model.bb_per_ee * ee, model.te_correlation * np.sqrt(tt * ee)])
        cl /= cmb_per_rj(sed.pivot) ** 2
    cl[1:, :2] = 0
    return Component(name, sed, HarmonicPrior((cl if polarized else cl[0]) * stretch**2), lmax)


def _coverage(
    case: str, frequency: int, nside: int, mask: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    """The noise variance relative to that of the quoted depth, and the observed pixels."""
    order = list(DEPTHS).index(frequency)
    variance = np.empty(12 * nside**2, np.float32)
    inside = np.ones(variance.size, bool)
    for part, directions in _directions(nside):
        if case == "ground":
            distance = np.arccos(np.clip(directions @ _direction(*_FIELD_CENTRE), -1, 1)) / _FIELD_RADIUS
            inside[part] = distance < 1
            variance[part] = np.where(inside[part], 0.1 / np.cos(np.pi / 2 * distance) ** 4, 1)
        else:
            variance[part] = 1 / _scan_hits(directions, order, rng)
        if case == "nested" and frequency < 100:
            inside[part] = directions[:, 1] < 0.4 + 0.2 * order
    if case != "ground":
        variance /= variance.mean(dtype=float)
    if case == "partial" and frequency >= 545:
        mask = None
    if inside.all():
        return variance, mask
    return variance, inside if mask is None else inside & mask


def _scan_hits(directions: np.ndarray, order: int, rng: np.random.Generator) -> np.ndarray:
    """Great circles through the ecliptic poles, uneven in longitude and from pixel to pixel."""
    pole = _direction(*_ECLIPTIC_POLE)
    node = np.cross(pole, [0, 0, 1]) / np.hypot(*pole[:2])
    x, y, z = (np.array([np.cross(pole, node), node, pole]) @ directions.T).astype(np.float32)
    seasons = 1 + 0.35 * np.sin(2 * np.arctan2(y, x) + 0.3 * order)
    scatter = np.exp(0.15 * rng.standard_normal(len(z), np.float32))
    return seasons * scatter / np.sqrt(1 - z**2 + (0.03 + 0.004 * order) ** 2)


def _stokes_noise(variance: np.ndarray, sigma: np.ndarray, full: bool, rng: np.random.Generator) -> np.ndarray:
    """Variances (3, npix), or blocks (3, 3, npix) with the correlations that uneven polariser angles leave."""
    if not full:
        return sigma[:, None] ** 2 * variance
    block = np.outer(sigma, sigma)[:, :, None] * variance
    for i, j, largest in ((0, 1, 0.1), (0, 2, 0.1), (1, 2, 0.4)):
        block[i, j] *= largest * (2 * rng.random(variance.size, np.float32) - 1)
        block[j, i] = block[i, j]
    return block


def _direction(longitude: float, latitude: float) -> np.ndarray:
    return ducc0.healpix.ang2vec(np.radians([90 - latitude, longitude]))


def _directions(nside: int) -> Iterator[tuple[slice, np.ndarray]]:
    grid = ducc0.healpix.Healpix_Base(nside, "RING")
    for start in range(0, grid.npix(), _CHUNK):
        pixels = np.arange(start, min(start + _CHUNK, grid.npix()))
        yield slice(start, start + _CHUNK), grid.pix2vec(pixels)
