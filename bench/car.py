"""Three I/Q/U bands on a CAR strip of 40% of the sky: python -m bench.car [LMAX] [--healpix | --planck].

At the default lmax of 2000 the pixels are 4′. A lower one widens them, the beams and the holes in proportion.
"""

import argparse
import time

import ducc0
import numpy as np

import linsep as ls
from linsep.model.lcdm import lcdm
from linsep.operators.car import Car
from linsep.operators.car_layout import CarLayout
from linsep.operators.geometry import ARCMIN
from linsep.operators.healpix import Healpix
from linsep.operators.sphere import Sphere
from linsep.operators.threads import thread_count
from linsep.simulate import draw_sky

from .measure import machine, peak_gib, warm_up

SOUTH, NORTH = -45.0, 5.5  # degrees of declination
# GHz, the beam in arcmin, and the noise of I in µK·arcmin. They are near those of ACT's wide survey.
BANDS = ((98.0, 2.1, 17.0), (150.0, 1.4, 18.0), (220.0, 1.0, 70.0))
GALACTIC_BANDS = ((100.0, 9.7, 77.0), (353.0, 4.9, 154.0))  # Planck's
SOURCES = 2000  # holes on the whole sky at 4′, each of two pixels' radius


def strip(lmax: int) -> CarLayout:
    circle = round(2.7 * lmax)
    step = 360 / circle
    return CarLayout((round((NORTH - SOUTH) / step), circle), round(-SOUTH / step) - 0.5, step, 180.0, -circle, "C")


def survey(grid: Sphere, stretch: float) -> tuple[np.ndarray, np.ndarray]:
    """The mask, and the variance for a mean depth of 1 µK·arcmin. It is twice as large in places, or half."""
    theta, phi = grid.angles(np.arange(grid.pixels.size))
    declination = 90 - np.degrees(theta)
    mask = (declination > SOUTH) & (declination < NORTH)
    sources = np.random.default_rng(0).normal(size=(int(SOURCES / stretch**2), 3))
    for source in sources / np.linalg.norm(sources, axis=1, keepdims=True):
        radius = 8 * stretch * ARCMIN
        near = np.arange(*np.searchsorted(theta, np.arccos(source[2]) + np.array([-radius, radius])))
        mask[near[grid.positions(near) @ source > np.cos(radius)]] = False
    variance = ARCMIN**2 / grid.areas * np.exp(0.5 * np.sin(2 * phi) + 0.4 * np.sin(np.radians(declination + 20) * 3))
    return grid.to_map(mask), grid.to_map(variance.astype(np.float32))


def bands_on(grid: Sphere, table: tuple, stretch: float, mask: np.ndarray | None, variance: np.ndarray, **place):
    blank = np.broadcast_to(np.float32(0), (3, *grid.shape))
    by_stokes = np.multiply.outer(np.array([1, 2, 2], np.float32), variance)
    return [
        ls.Band(
            frequency=ghz,
            data=blank,
            variance=by_stokes * np.float32((depth * stretch) ** 2),
            mask=mask,
            fwhm=fwhm * stretch,
            **place,
        )
        for ghz, fwhm, depth in table
    ]


def components(lmax: int) -> list[ls.Component]:
    """The spectra end at `lmax`. Stretched in l as the pixels are, they keep their signal-to-noise per mode."""
    stretch = 2000 / lmax
    ell = np.maximum(np.arange(lmax + 1) * stretch, 2)
    cmb = np.array([np.interp(ell, np.arange(2001), row) for row in lcdm(2000, polarized=True)])
    dust = np.outer([150, 2, 1, 0], 2 * np.pi / 80**2 * (ell / 80) ** -2.5)  # µK_RJ² at 353 GHz
    seds = {"cmb": (ls.sed.CMB(), cmb), "dust": (ls.sed.Dust(beta=1.55, temperature=19.6, pivot=353.0), dust)}
    held = stretch**2 * (np.arange(lmax + 1) > 1)
    return [ls.Component(name, sed, ls.HarmonicPrior(cl * held), lmax) for name, (sed, cl) in seds.items()]


def seconds_per_pass(layout: CarLayout, lmax: int) -> float:
    """One bare ducc0 synthesis and adjoint at spin 0 and 2 on the strip's rows, for each of the three bands."""
    grid = Car(layout)
    rings = {"theta": grid.theta, "phi0": grid.phi0, "nphi": grid.nphi.astype(np.uint64)}
    rings |= {"ringstart": grid.ring_starts.astype(np.uint64), "lmax": lmax, "nthreads": thread_count()}
    alm = np.ones((2, (lmax + 1) * (lmax + 2) // 2), complex)
    laps = []
    for _ in range(3):
        began = time.perf_counter()
        for spin, rows in ((0, alm[:1]), (2, alm)):
            ducc0.sht.adjoint_synthesis(map=ducc0.sht.synthesis(alm=rows, spin=spin, **rings), spin=spin, **rings)
        laps.append(time.perf_counter() - began)
    return len(BANDS) * min(laps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lmax", type=int, nargs="?", default=2000)
    parser.add_argument("--healpix", action="store_true", help="observe the same strip on HEALPix instead")
    parser.add_argument("--planck", action="store_true", help="add two whole-sky HEALPix bands in Galactic coordinates")
    options = parser.parse_args()
    lmax, stretch = options.lmax, 2000 / options.lmax
    layout = strip(lmax)
    healpix = Healpix(2 ** int(np.ceil(np.log2(lmax / 2.05))))
    grid, place = (healpix, {"coordinates": "C"}) if options.healpix else (Car(layout), {"wcs": layout.wcs()})
    bands = bands_on(grid, BANDS, stretch, *survey(grid, stretch), **place)
    if options.planck:
        even = np.float32(ARCMIN**2 / healpix.pixel_area)
        bands += bands_on(healpix, GALACTIC_BANDS, stretch, None, even, coordinates="G")
    warm_up(polarized=True)
    sky = draw_sky(bands, components(lmax), compact=True)
    del bands
    one_pass = seconds_per_pass(layout, lmax)
    began = time.perf_counter()
    solution = ls.Problem(sky.bands, sky.components).solve()
    seconds = time.perf_counter() - began
    print(f"{machine()}\n{grid}, to l = {lmax}")
    print(f"{solution.iterations} iterations, {seconds:.1f} s, {seconds / one_pass:.0f} passes, {peak_gib():.2f} GiB")


if __name__ == "__main__":
    main()
