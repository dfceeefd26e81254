"""A sky whose dust and synchrotron indices vary, for trying `Problem.fit_indices`.

The patch and the sphere are alike pixel for pixel: the same noise in a pixel, and the same spectra up to a largest
wavelength of 128 pixels. There are no beams.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..model.sed import CMB, Dust, PowerLaw
from ..operators.healpix import Healpix
from ..operators.patch import Patch

PIXEL_SIZE = 37.5  # arcmin, on a patch
DEPTHS = {30: 150, 44: 162, 70: 210, 100: 77, 143: 33, 217: 47, 353: 154, 545: 820, 857: 19000}  # GHz: µK_CMB arcmin
LARGEST_WAVELENGTH = 128  # pixels
BLOBS = 8  # per 64² pixels

DUST = Dust(beta=1.55, temperature=20.0, pivot=353.0)
SYNCHROTRON = PowerLaw(beta=-3.0, pivot=30.0)


@dataclass(frozen=True)
class VaryingSky:
    """`components` have no priors, and hold the mean indices. `amplitude` and `beta` are the true maps, by name."""

    bands: list[Band]
    components: list[Component]
    amplitude: dict[str, np.ndarray]
    beta: dict[str, np.ndarray]

    @property
    def true_components(self) -> list[Component]:
        """The components with the true index maps. Solving with them gives the least error that a fit can reach."""
        cmb, dust, synchrotron = self.components
        return [
            cmb,
            replace(dust, sed=replace(DUST, beta=self.beta["dust"])),
            replace(synchrotron, sed=replace(SYNCHROTRON, beta=self.beta["synchrotron"])),
        ]


def varying_sky(
    shape: tuple[int, int] = (64, 64),
    *,
    nside: int | None = None,
    seed: int | None = 0,
    index: Literal["random", "blobs", "constant"] = "random",
    bands: int = 7,
    brightness: float = 1.0,
    zero_mean: bool = False,
    periodic: bool = False,
) -> VaryingSky:
    """Draw the CMB, log-normal dust and synchrotron, their indices and the noise.

    Args:
        shape: The patch, in pixels of 37.5′.
        nside: Make a HEALPix sky instead.
        seed: The same seed gives the same amplitudes whatever the other choices.
        index: β_dust is 1.55 ± 0.1 and β_synchrotron −3 ± 0.2, as a field with spectrum k⁻³ or as a few Gaussian
            blobs, or else they are constant.
        bands: How many of Planck's nine frequencies, from 30 GHz up.
        brightness: Scales the foregrounds, whose median is 100 µK_RJ at 353 and 30 GHz.
        zero_mean: Subtract each foreground's mean, so that most of its emission is negative.
        periodic: Draw a patch's fields from Fourier modes, not cosines. Its longest wave is then half as long, which
            leaves more of the variance on small scales: a harder sky.
    """
    if periodic and nside is not None:
        raise InputError("only a patch can be `periodic`")
    if index not in ("random", "blobs", "constant"):
        raise InputError(f'`index` must be "random", "blobs" or "constant", not {index!r}')
    if bands not in range(1, len(DEPTHS) + 1):
        raise InputError(f"`bands` must be from 1 to {len(DEPTHS)}, not {bands!r}")
    rng, index_rng, noise_rng = np.random.default_rng(seed).spawn(3)
    fields = _Fields(shape, nside, periodic)
    cmb, u, v = (_standardised(fields.power_law(slope, rng)) for slope in (-2, -3, -3))
    foregrounds = {"dust": 100 * np.exp(0.8 * u), "synchrotron": 100 * np.exp(0.3 * u + 0.52 * v)}
    amplitude = {"cmb": 70 * cmb} | {name: brightness * (m - zero_mean * m.mean()) for name, m in foregrounds.items()}

    def variation() -> np.ndarray:
        if index == "constant":
            return np.zeros_like(cmb)
        return _standardised(fields.power_law(-3, index_rng) if index == "random" else _blobs(fields, index_rng))

    beta = {
        "dust": np.clip(DUST.beta + 0.1 * variation(), 1.0, 2.2),
        "synchrotron": np.clip(SYNCHROTRON.beta + 0.2 * variation(), -4.5, -1.5),
    }
    seds = {"dust": replace(DUST, beta=beta["dust"]), "synchrotron": replace(SYNCHROTRON, beta=beta["synchrotron"])}
    observed = []
    for frequency, depth in list(DEPTHS.items())[:bands]:
        rms = depth / PIXEL_SIZE
        data = amplitude["cmb"] + sum(sed.response(frequency) * amplitude[name] for name, sed in seds.items())
        data += rms * noise_rng.normal(size=data.shape)
        pixel_size = PIXEL_SIZE if nside is None else None
        observed.append(Band(frequency=float(frequency), data=data, variance=rms**2, pixel_size=pixel_size))
    components = [Component("cmb", CMB()), Component("dust", DUST), Component("synchrotron", SYNCHROTRON)]
    return VaryingSky(observed, components, amplitude, beta)


class _Fields:
    """Gaussian fields on a patch or the sphere, and the positions of its pixels, in pixels."""

    def __init__(self, shape: tuple[int, int], nside: int | None, periodic: bool) -> None:
        self._geometry = Patch(shape, PIXEL_SIZE) if nside is None else Healpix(nside)
        self.shape = self._geometry.shape
        self._periodic = periodic

    @property
    def positions(self) -> np.ndarray:
        if isinstance(self._geometry, Patch):
            return np.indices(self.shape).reshape(2, -1).T
        return self._geometry.base.pix2vec(np.arange(self.shape[0])) / np.sqrt(self._geometry.pixel_area)

    def power_law(self, slope: float, rng: np.random.Generator) -> np.ndarray:
        def root_spectrum(cycles_per_pixel: np.ndarray) -> np.ndarray:
            # A patch's longest modes stand for a ring of wavenumbers, which on the sphere starts a little below them.
            return np.where(cycles_per_pixel < 0.8 / LARGEST_WAVELENGTH, np.inf, cycles_per_pixel) ** (slope / 2)

        if self._periodic:
            cycles = np.hypot.outer(np.fft.fftfreq(self.shape[0]), np.fft.rfftfreq(self.shape[1]))
            return np.fft.irfft2(np.fft.rfft2(rng.normal(size=self.shape)) * root_spectrum(cycles), self.shape)
        geometry = self._geometry
        modes = geometry.modes(geometry.lmax)
        table = root_spectrum(modes.ell * np.sqrt(geometry.pixel_area) / (2 * np.pi))
        return geometry.to_map(
            geometry.synthesis(geometry.lmax).apply(table[modes.degree] * rng.normal(size=modes.size))
        )


def _blobs(fields: _Fields, rng: np.random.Generator) -> np.ndarray:
    from scipy.spatial import KDTree

    positions = fields.positions
    tree = KDTree(positions)
    total = np.zeros(len(positions))
    for centre in rng.choice(positions, max(1, BLOBS * len(positions) // 64**2)):
        width = rng.uniform(2, 8)
        height = rng.choice([-1, 1]) * rng.uniform(0.5, 1.5)
        near = tree.query_ball_point(centre, 5 * width)
        total[near] += height * np.exp(-0.5 * np.sum((positions[near] - centre) ** 2, axis=1) / width**2)
    return total.reshape(fields.shape)


def _standardised(field: np.ndarray) -> np.ndarray:
    return (field - field.mean()) / field.std()
