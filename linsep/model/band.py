"""One frequency map and what is known about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..operators.car_layout import CarLayout
from .band_checks import UNSEEN, Placement, check_band, plain_band_fields
from .bandpass import Bandpass
from .noise import NoiseModel, NoiseSpectrum, noise_spectra
from .quantities import in_unit, refuse_unit

STOKES_BY_ROWS = {1: "I", 2: "QU", 3: "IQU"}


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Band:
    """A map of the sky at one frequency. A band refers to its arrays: it neither copies nor changes them.

    Attributes:
        frequency: In GHz.
        data: A HEALPix map: (npix,) for I, (2, npix) for Q/U or (3, npix) for I/Q/U. Or, with `pixel_size`, a 2-D
            flat patch. NaN, infinite, UNSEEN and masked-array pixels get no weight.
        variance: Noise variance per pixel, in `unit` squared: a number or a map. Polarised data also take a number
            or a map per Stokes parameter, or the full block (n, n, npix).
        ivar: 1/`variance` as a map, or a map per Stokes parameter, with zero where unobserved. It becomes `variance`.
        depth: The noise in µK_CMB·arcmin, in place of `variance`: a number or a map, or one per Stokes parameter.
        noise_spectrum: For noise that is not white: `Knee`, `Smoothed`, or n_l from l = 0 as the factor on the power
            of white noise. Polarised data also take a pair (intensity, polarisation), of which one may be None.
        noise: A `NoiseModel`, in place of all three.
        noise_scale: Multiplies the noise covariance, whichever way it is given. The evidence can fit it.
        gain: The band's calibration: data = gain × sky + noise. The evidence can fit it.
        mask: True where observed. Polarised data take one map, one per Stokes parameter, or (intensity, polarisation).
        beam: b_l from l = 0. Polarised data take one row, the rows (T, P) or the rows (T, E, B).
        fwhm: A Gaussian beam in arcmin, in place of `beam`.
        pixel_window: Whether the model includes the pixel window. By default it does when there is a beam.
        pixel_size: The side of a flat patch's pixel, in arcmin.
        wcs: The astropy WCS of a CAR map, whose `data` are (rows, columns), or (2 or 3, rows, columns) for Q/U or
            I/Q/U. A pixell enmap brings its own. It also sets `coordinates`.
        name: For messages and results. The default is the frequency, as in "143 GHz".
        unit: The unit of `data`, such as "K_CMB", "uK_RJ" or "MJy/sr".
        nest: Whether the maps are in NESTED order.
        bandpass: Spectra are integrated over it. Without one they are taken at `frequency`.
        mjysr_per_kelvin: A published unit factor, in place of the computed one.
        offsets: Which zero levels of the intensity are fitted: True for monopole and dipole, "monopole", or False.
        offset_rms: A Gaussian prior on the fitted offsets, in `unit`: one standard deviation, or those of the monopole
            and of each component of the dipole. Without it their prior is flat.
        offset_mean: The monopole that is expected, in `unit`. It is taken off the intensity before anything is fitted.
        templates: Fixed maps by name, whose amplitudes in this band are fitted. Each is shaped like `data`, or is one
            map of the intensity alone. HEALPix maps at another nside are regraded.
        filter: A linear filter or observation matrix F, for data = F sky + noise. It is a square array, sparse matrix
            or LinearOperator on the flattened `data`, and acts after the beam.
        coordinates: "G", "E" or "C", if known. Bands on the sphere may differ in them.
        convention: The sign convention of U.
        placement: Where a patch lies on the sky; `from_fits` sets it. Patches in different places are refused.
        same_map: Accept that another band holds the same map.
    """

    frequency: float
    data: ArrayLike
    variance: ArrayLike | None = None
    ivar: ArrayLike | None = None
    depth: ArrayLike | None = None
    noise_spectrum: NoiseSpectrum | ArrayLike | Sequence[NoiseSpectrum | ArrayLike | None] | None = None
    noise: NoiseModel | None = None
    noise_scale: float = 1.0
    gain: float = 1.0
    mask: ArrayLike | None = None
    beam: ArrayLike | None = None
    fwhm: float | None = None
    pixel_window: bool | None = None
    pixel_size: float | None = None
    wcs: Any = None
    name: str | None = None
    unit: str = "uK_CMB"
    nest: bool = False
    bandpass: Bandpass | None = None
    mjysr_per_kelvin: float | None = None
    offsets: bool | Literal["monopole"] = False
    offset_rms: float | tuple[float, float] | None = None
    offset_mean: float = 0.0
    templates: Mapping[str, ArrayLike] = field(default_factory=dict)
    filter: Any = None
    coordinates: str | None = None
    convention: Literal["COSMO", "IAU"] = "COSMO"
    placement: Placement | None = None
    same_map: bool = False

    # These two need files and ranks, which a model knows nothing of, so `linsep.band_methods` supplies them.
    from_fits: ClassVar[Callable[..., Band]]
    share: ClassVar[Callable[[Band, Any], Band]]

    def __post_init__(self) -> None:
        for name, value in plain_band_fields(vars(self)).items():
            object.__setattr__(self, name, value)
        object.__setattr__(self, "depth", in_unit(self.depth, "uK arcmin", "`depth`"))
        object.__setattr__(self, "gain", in_unit(self.gain, "", "`gain`"))
        if not _is_positive(self.frequency):
            raise InputError(f"a band's frequency must be a positive number of GHz, not {self.frequency!r}")
        if self.frequency > 1e5:
            raise self.error("the frequency is above 100 THz; give it in GHz, not Hz")
        self._settle_grid()
        if self.ivar is not None:
            self._invert_weights()
        self._check_noise()
        if not _is_positive(self.gain):
            raise self.error(f"`gain` must be a positive factor on the sky, not {self.gain!r}")
        if self.beam is not None and self.fwhm is not None:
            raise self.error("give either `beam` or `fwhm`, not both")
        if self.fwhm is not None and self.fwhm != 0 and not _is_positive(self.fwhm):
            raise self.error(f"`fwhm` must be zero or a positive number of arcmin, not {self.fwhm!r}")
        self._check_offsets()
        if not isinstance(self.templates, Mapping):
            raise self.error('`templates` must give each map a name, as in {"co": map}')
        if self.convention not in ("COSMO", "IAU"):
            raise self.error(f'`convention` must be "COSMO" or "IAU", not {self.convention!r}')
        try:
            check_band(self)
        except InputError as cause:
            raise self.error(str(cause)) from None

    def _settle_grid(self) -> None:
        if self.pixel_size is not None and not _is_positive(self.pixel_size):
            raise self.error(f"`pixel_size` must be a positive number of arcmin, not {self.pixel_size!r}")
        if self.wcs is None and self.pixel_size is None:
            object.__setattr__(self, "wcs", getattr(self.data, "wcs", None))
        if self.layout is not None:
            if self.coordinates not in (None, self.layout.coordinates):
                raise self.error(f"its WCS is in coordinates {self.layout.coordinates}, not {self.coordinates}")
            object.__setattr__(self, "coordinates", self.layout.coordinates)

    def _invert_weights(self) -> None:
        if self.variance is not None:
            raise self.error("give either `variance` or `ivar`, not both")
        refuse_unit(self.ivar, "`ivar`", "the inverse square of `unit`")
        weights = np.asanyarray(self.ivar)
        if weights.dtype.kind not in "iuf" or weights.ndim > len(self.shape):
            raise self.error("`ivar` must be a real map, or one per Stokes parameter; give full blocks as `variance`")
        weights = np.ma.filled(weights, 0) if np.ma.isMaskedArray(weights) else weights
        weights = weights * (weights > UNSEEN / 2)
        with np.errstate(divide="ignore"):
            object.__setattr__(self, "variance", 1 / (weights + 0.0))
        object.__setattr__(self, "ivar", None)
        if self.mask is None and weights.shape[-1:] == self.shape[-1:]:
            object.__setattr__(self, "mask", weights != 0)

    def _check_offsets(self) -> None:
        if self.offsets not in (True, False, "monopole"):
            raise self.error(f'`offsets` must be True, False or "monopole", not {self.offsets!r}')
        refuse_unit([self.offset_rms, self.offset_mean], "`offset_rms` and `offset_mean`", "`unit`")
        if not (isinstance(self.offset_mean, Real) and np.isfinite(float(self.offset_mean))):
            raise self.error(f"`offset_mean` must be a number, not {self.offset_mean!r}")
        if self.offset_mean and "I" not in self.stokes:
            raise self.error("it has no intensity, and so no `offset_mean`")
        if self.offset_rms is None:
            return
        if not self.offsets:
            raise self.error('`offset_rms` is a prior on fitted offsets, so set `offsets` to True or "monopole"')
        given = np.asarray(self.offset_rms, object)
        if given.shape not in [(), (2,)] or not all(map(_is_positive, given.flat)):
            raise self.error(f"`offset_rms` must be a positive number, or (monopole, dipole); got {self.offset_rms!r}")

    def _check_noise(self) -> None:
        if sum(given is not None for given in (self.variance, self.depth, self.noise)) != 1:
            raise self.error("give either `variance`, a `depth` in µK·arcmin or a `noise` model")
        if not _is_positive(self.noise_scale):
            raise self.error(f"`noise_scale` must be a positive factor on the variance, not {self.noise_scale!r}")
        if self.noise_spectra and self.noise is not None:
            raise self.error("a `noise` model holds its own correlations, so it takes no `noise_spectrum`")

    @property
    def noise_spectra(self) -> dict[str, NoiseSpectrum]:
        """`noise_spectrum` as objects, under "I" and "QU". What is white or not in the data has no entry."""
        spectra = noise_spectra(self.noise_spectrum, self.error)
        return {stokes: spectrum for stokes, spectrum in spectra.items() if stokes in self.stokes}

    @property
    def label(self) -> str:
        return self.name if self.name is not None else f"{self.frequency:g} GHz"

    @property
    def shape(self) -> tuple[int, ...]:
        try:
            return np.shape(self.data)
        except ValueError:
            raise self.error("the rows of `data` differ in length") from None

    @cached_property
    def layout(self) -> CarLayout | None:
        """Where the pixels of a CAR map lie. It is None for a HEALPix map or a flat patch."""
        if self.wcs is None or self.pixel_size is not None:
            return None
        shape = self.shape
        try:
            return CarLayout.of(self.wcs, shape)
        except InputError as cause:
            raise self.error(f"{cause}. A small image can also be taken as flat, with `pixel_size`") from None

    @property
    def stokes(self) -> str:
        """Which Stokes parameters the data hold: "I", "QU" or "IQU"."""
        shape = self.shape
        if self.pixel_size is not None:
            if len(shape) != 2:
                raise self.error(f"a flat patch is one 2-D intensity map, with no polarisation; got shape {shape}")
            return "I"
        rows = shape[: -1 if self.layout is None else -2]
        if shape and rows in ((), (1,), (2,), (3,)):
            return STOKES_BY_ROWS[rows[0] if rows else 1]
        raise self.error(
            f"data of shape {shape} is not an I, Q/U or I/Q/U map; a CAR map needs its `wcs`, and a flat patch "
            "needs `pixel_size`"
        )

    @property
    def has_beam(self) -> bool:
        return self.beam is not None or bool(self.fwhm)

    @property
    def has_pixel_window(self) -> bool:
        return self.has_beam if self.pixel_window is None else self.pixel_window

    def error(self, cause: str) -> InputError:
        return InputError(f"band {self.label!r}: {cause}")

    def __repr__(self) -> str:
        return f"Band({self.label!r}, frequency={self.frequency:g}, shape={self.shape}, unit={self.unit!r})"


def _is_positive(value: Any) -> bool:
    number = value[()] if isinstance(value, np.ndarray) else value
    return isinstance(number, int | float | np.integer | np.floating) and bool(0 < number < np.inf)
