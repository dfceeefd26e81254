"""A Band from an archive's files."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..model.band import Band
from ..model.band_checks import MASK_THRESHOLD
from ..model.bandpass import Bandpass, Convention
from ..model.noise import NoiseModel
from ..model.presets import Preset, find_preset
from ..model.quantities import refuse_unit
from ..model.units import Unit, is_stated, microkelvin_per_unit, parse_unit
from .band_grid import BandGrid
from .files import FilePath, naming
from .header import Columns, MapInfo
from .noise import choose_noise, read_variance
from .noise_spectra import band_noise_spectrum
from .response import band_bandpass, band_beam, beam_is_known, smoothed_noise, stated_fwhm
from .sources import Source

logger = logging.getLogger(__name__)

# Values themselves; a file; a column of the band's own file; or a table of the fields of `Source`.
MapOption = ArrayLike | FilePath | Mapping[str, Any]
BandpassOption = Bandpass | FilePath | Mapping[str, Any]


def read_band(
    path: FilePath,
    *,
    frequency: float | None = None,
    preset: str | None = None,
    name: str | None = None,
    stokes: str | None = None,
    column: Columns | None = None,
    hdu: int | str | None = None,
    unit: str | None = None,
    ordering: str | None = None,
    coordinates: str | None = None,
    convention: str | None = None,
    pixel_size: float | None = None,
    flat: bool | None = None,
    ignore_wcs: bool = False,
    variance: MapOption | None = None,
    rms: MapOption | None = None,
    inverse_variance: MapOption | None = None,
    ivar: MapOption | None = None,
    hits: MapOption | None = None,
    sigma0: ArrayLike | None = None,
    depth: ArrayLike | None = None,
    noise_spectrum: Any = None,
    noise: NoiseModel | None = None,
    noise_scale: float = 1.0,
    gain: float = 1.0,
    mask: MapOption | None = None,
    polarization_mask: MapOption | None = None,
    mask_threshold: float = MASK_THRESHOLD,
    beam: MapOption | None = None,
    fwhm: float | None = None,
    require_beam: bool = False,
    pixel_window: bool | None = None,
    bandpass: BandpassOption | Sequence[BandpassOption] | None = None,
    bandpass_convention: Convention | None = None,
    mjysr_per_kelvin: float | None = None,
    offsets: bool | Literal["monopole"] = True,
    offset_rms: ArrayLike | None = None,
    offset_mean: float = 0.0,
    templates: Mapping[str, MapOption] | None = None,
    same_map: bool = False,
) -> Band:
    """Read a HEALPix map, a CAR map or a flat patch, as a Band in µK_CMB, RING order and the COSMO convention.

    An option that takes a map accepts an array in RING order, a file, the name of a column in the band's own file,
    or a dict with the keys file, column, hdu, ordering, unit, coordinates and convention. Other options are `Band`'s.

    Args:
        frequency: In GHz. By default the preset's, or else the header's FREQ.
        preset: A band of Planck or WMAP, such as "planck-143". It needs a `bandpass`, which may be "none".
        stokes: "I", "QU" or "IQU". The default is I, unless the file has only Q and U or `column` names several.
        column, hdu: Where the data are, by name or number.
        unit, ordering, coordinates, convention, pixel_size: These replace what the header says.
        flat: Whether an image is a flat patch, or a CAR map on the sphere. By default a CAR image is on the sphere
            unless it is one small plane that is flat to 1.5%.
        ignore_wcs: Take an image as a flat patch that matches the others pixel for pixel, whatever its WCS says.
        variance, rms, inverse_variance, hits: The noise per pixel, in at most one form. Numbers and arrays are in
            the map's unit. The default is the file's own II_COV (or all its covariances), SERROR or N_OBS.
        ivar: Another name for `inverse_variance`.
        sigma0: With hits, the rms of one hit in the map's unit: a number, or one per Stokes parameter.
        depth: The noise in µK_CMB·arcmin, in place of those.
        noise_spectrum: What `Band` takes; a file of n_l; a dict of knee and slope, of smoothed, or of file; or
            "white". By default it is white, unless a preset's map is known to be smoothed.
        noise: A noise model in µK_CMB and RING order, in place of those.
        mask, polarization_mask: Of any nside. A pixel is observed where the mask is at least `mask_threshold`.
            `mask` also holds for Q and U unless they have their own.
        beam: b_l, a file, or a dict of file and the options of `read_beam`.
        fwhm: In arcmin. With neither it nor `beam`, the header's FWHM is used, or else the preset's.
        require_beam: Refuse a map whose beam is not known, or only as WMAP's rough Gaussian.
        bandpass: A Bandpass, a file, a dict of file and the options of `read_bandpass`, or "none". A list is of
            detectors, which are averaged.
        bandpass_convention: That of a bandpass file, "intensity" or "rayleigh-jeans".
        offsets: As the zero levels of real maps are arbitrary, the monopole and dipole are fitted by default.
        offset_rms, offset_mean: A prior on them, in the map's unit.
    """
    data = Source(path, column, hdu, ordering, unit, coordinates, convention, ignore_wcs)
    known = None if preset is None else find_preset(preset)
    if frequency is None:
        frequency = known.frequency if known else data.info.frequency
    if frequency is None:
        raise InputError(f"{path}: the header gives no frequency. Set `frequency` in GHz, or a `preset`.")
    if fwhm is None and beam is None:
        if require_beam and not beam_is_known(path, data.info, known):
            raise InputError(
                f"{path}: its beam is not known. Set `beam` to a file of B_l, or `fwhm` in arcmin (0 if it has none)."
            )
        fwhm = stated_fwhm(path, data.info, known)
        if pixel_window is None and data.info.fwhm is not None:
            pixel_window = data.info.pixel_window
    # A Band without its maps checks the plain options, before anything large is read.
    band = Band(
        frequency=frequency,
        data=(),
        variance=1.0,
        noise_scale=noise_scale,
        gain=gain,
        name=known.name if known and name is None else name,
        fwhm=fwhm,
        pixel_window=pixel_window,
        pixel_size=pixel_size,
        offsets=offsets,
        same_map=same_map,
    )
    with naming(f"band {band.label!r}"):
        with naming(path):
            stokes = _stokes(data, stokes)
            grid = BandGrid.of(data, stokes, flat, band.pixel_size)
            data_unit = _data_unit(data, stokes, known)
        if mjysr_per_kelvin is None and known:
            mjysr_per_kelvin = known.mjysr_per_kelvin
        passband = band_bandpass(bandpass, bandpass_convention, known, band.frequency, mjysr_per_kelvin)
        to_microkelvin = partial(microkelvin_per_unit, frequency=band.frequency, bandpass=passband)
        beam = band_beam(beam, stokes, known)
        if noise_spectrum is None and noise is None:
            noise_spectrum = smoothed_noise(path, known, band.fwhm)

        if ivar is not None and inverse_variance is not None:
            raise InputError("`ivar` is another name for `inverse_variance`. Keep one.")
        weights = inverse_variance if ivar is None else ivar
        forms = {"variance": variance, "rms": rms, "inverse_variance": weights, "hits": hits}
        if sigma0 is not None and hits is None:
            forms["hits"] = {}
        form = pixel_variance = None
        if (noise is None and depth is None) or any(value is not None for value in forms.values()):
            form, given = choose_noise(data, forms)
            per_hit = _sigma0(sigma0, to_microkelvin(data_unit), known, stokes)
            pixel_variance = read_variance(grid, stokes, form, given, per_hit, data_unit, to_microkelvin)
        seen = grid.masks(stokes, mask, polarization_mask, mask_threshold)
        maps = data.read_stokes(stokes)
        maps *= to_microkelvin(data_unit)
        band = replace(
            band,
            data=maps,
            variance=pixel_variance,
            depth=depth,
            noise_spectrum=band_noise_spectrum(noise_spectrum),
            noise=noise,
            mask=seen,
            beam=beam,
            bandpass=passband,
            templates={key: grid.template(value, stokes) for key, value in (templates or {}).items()},
            coordinates=data.frame,
            **_offset_prior(offset_rms, offset_mean, to_microkelvin(data_unit)),
            **grid.band_fields,
        )
    return _with_smoothed_hits(band, grid) if form == "hits" else band


def _offset_prior(rms: Any, mean: Any, scale: float) -> dict[str, Any]:
    """`Band`'s fields in µK_CMB, of which `scale` make the map's unit."""
    refuse_unit([rms, mean], "`offset_rms` and `offset_mean`", "the map's unit")
    try:
        return {"offset_rms": None if rms is None else np.multiply(rms, scale).tolist(), "offset_mean": mean * scale}
    except TypeError:
        raise InputError(f"`offset_rms` and `offset_mean` must be numbers, not {rms!r} and {mean!r}.") from None


def _with_smoothed_hits(band: Band, grid: BandGrid) -> Band:
    """σ₀²/hits is the variance before any smoothing, and a band's `variance` is that of the map as it is."""
    area = grid.pixel_area
    shares = [
        area / spectrum.effective_area(area, band.has_pixel_window) if spectrum else 1.0
        for spectrum in (band.noise_spectra.get(part) for part in ("I", "QU") if part in band.stokes)
    ]
    if not np.allclose(shares[0], shares[-1]):
        raise band.error("hit counts need the same smoothing in I as in Q and U; give the noise as `variance`")
    variance = np.asarray(band.variance)
    return band if np.all(shares[0] == 1) else replace(band, variance=(variance * shares[0]).astype(variance.dtype))


def header_unit(written: str, info: MapInfo, preset: Preset | None) -> Unit:
    """WMAP's bare "mK" is always thermodynamic."""
    is_wmap = info.telescope == "WMAP" or (preset is not None and preset.name.startswith("wmap"))
    return parse_unit(written, "K_CMB" if is_wmap and written == "mK" else None)


def _stokes(data: Source, stokes: str | None) -> str:
    if stokes is not None:
        if stokes.upper() not in ("I", "QU", "IQU"):
            raise InputError(f'`stokes` must be "I", "QU" or "IQU", not {stokes!r}.')
        return stokes.upper()
    if data.column is None:
        return "QU" if data.info.stokes == "QU" else "I"
    count = len(data.info.select(data.column))
    if count > 3:
        raise InputError(f"a band has one, two or three columns of data (I, QU or IQU), not {count}.")
    return ("I", "QU", "IQU")[count - 1]


def _data_unit(data: Source, stokes: str, preset: Preset | None) -> Unit:
    if data.unit is None:
        return _written_unit(data, stokes, preset)
    stated = parse_unit(data.unit)
    with suppress(InputError):  # a header that leaves the unit open contradicts nothing
        if _written_unit(data, stokes, preset) != stated:
            logger.warning("%s is read as %s, although its header says otherwise", data.file, data.unit)
    return stated


def _written_unit(data: Source, stokes: str, preset: Preset | None) -> Unit:
    positions = data.info.select(data.column, "I" if data.is_cut_sky else stokes)
    written = [unit for position in positions if is_stated(unit := data.info.units[position])]
    units = {header_unit(unit, data.info, preset) for unit in written or [data.info.unit]}
    if len(units) > 1:
        raise InputError(f"its columns are in different units, {written}. If the header is wrong, set `unit`.")
    return units.pop()


def _sigma0(given: ArrayLike | None, scale: float, preset: Preset | None, stokes: str) -> np.ndarray | None:
    """The rms of one hit in µK_CMB: a number, or one per Stokes parameter."""
    if given is None:
        if preset is None or preset.sigma0 is None:
            return None
        return np.array([preset.sigma0[parameter != "I"] for parameter in stokes], float).squeeze()
    refuse_unit(given, "`sigma0`", "the map's unit")
    values = np.asarray(given, float).squeeze()
    if values.shape not in ((), (len(stokes),)) or not np.all((values > 0) & np.isfinite(values)):
        raise InputError(f"`sigma0` must be a positive number, or one for each of {stokes}, not {given}.")
    return values * scale
