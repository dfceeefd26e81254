"""A Band from an archive's files."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..model.band import Band, NoiseModel
from ..model.bandpass import Bandpass, Convention
from ..model.presets import Preset, find_preset
from ..model.units import Unit, is_stated, microkelvin_per_unit, parse_unit
from ..system.band_maps import MASK_THRESHOLD
from .files import FilePath, has_extension, is_fits, naming
from .header import Columns, MapInfo
from .instrument import read_bandpass, read_beam
from .maps import observed, read_mask
from .noise import read_variance
from .sources import Source, check_keys

logger = logging.getLogger(__name__)

# Values themselves; a file; a column of the band's own file; or a table of the fields of `Source`.
MapOption = ArrayLike | FilePath | Mapping[str, Any]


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
    variance: MapOption | None = None,
    rms: MapOption | None = None,
    inverse_variance: MapOption | None = None,
    hits: MapOption | None = None,
    sigma0: ArrayLike | None = None,
    noise: NoiseModel | None = None,
    noise_scale: float = 1.0,
    mask: MapOption | None = None,
    polarization_mask: MapOption | None = None,
    mask_threshold: float = MASK_THRESHOLD,
    beam: MapOption | None = None,
    fwhm: float | None = None,
    pixel_window: bool | None = None,
    bandpass: Bandpass | FilePath | Mapping[str, Any] | None = None,
    bandpass_convention: Convention | None = None,
    mjysr_per_kelvin: float | None = None,
    offsets: bool | Literal["monopole"] = True,
    templates: Mapping[str, MapOption] | None = None,
) -> Band:
    """Read a HEALPix map or a flat patch. The Band is in µK_CMB, RING order and the COSMO convention.

    An option that takes a map accepts an array in RING order, a file, the name of a column in the band's own file,
    or a dict with the keys file, column, hdu, ordering, unit, coordinates and convention. Other options are `Band`'s.

    Args:
        frequency: In GHz. By default the preset's, or else the header's FREQ.
        preset: A band of Planck or WMAP, such as "planck-143". It needs a `bandpass`, which may be "none".
        stokes: "I", "QU" or "IQU". The default is I, unless the file has only Q and U or `column` names several.
        column, hdu: Where the data are, by name or number.
        unit, ordering, coordinates, convention, pixel_size: These replace what the header says.
        variance, rms, inverse_variance, hits: The noise per pixel, in at most one form. Numbers and arrays are in
            the map's unit. The default is the file's own II_COV (or all its covariances), SERROR or N_OBS.
        sigma0: With hits, the rms of one hit in the map's unit: a number, or one per Stokes parameter.
        noise: A noise model in µK_CMB and RING order, in place of those.
        mask, polarization_mask: Of any nside. A pixel is observed where the mask is at least `mask_threshold`.
            `mask` also holds for Q and U unless they have their own.
        beam: b_l, a file, or a dict of file and the options of `read_beam`.
        bandpass: A Bandpass, a file, a dict of file and the options of `read_bandpass`, or "none".
        bandpass_convention: That of a bandpass file, "intensity" or "rayleigh-jeans".
        offsets: As the zero levels of real maps are arbitrary, the monopole and dipole are fitted by default.
    """
    data = Source(path, column, hdu, ordering, unit, coordinates, convention)
    info = data.info
    known = None if preset is None else find_preset(preset)
    if frequency is None:
        frequency = known.frequency if known else info.frequency
    if frequency is None:
        raise InputError(f"{path}: the header gives no frequency. Set `frequency` in GHz, or a `preset`.")
    # A Band without its maps checks the plain options, before anything large is read.
    band = Band(
        frequency=frequency,
        data=(),
        variance=1.0,
        noise_scale=noise_scale,
        name=known.name if known and name is None else name,
        fwhm=preset_fwhm(known, path) if known and fwhm is None and beam is None else fwhm,
        pixel_window=pixel_window,
        pixel_size=info.pixel_size if pixel_size is None else pixel_size,
        offsets=offsets,
    )
    with naming(f"band {band.label!r}"):
        with naming(path):
            stokes = _stokes(data, stokes)
            _check_grid(data, band.pixel_size, stokes)
            data_unit = _data_unit(data, stokes, known)
        if mjysr_per_kelvin is None and known:
            mjysr_per_kelvin = known.mjysr_per_kelvin
        passband = _bandpass(bandpass, bandpass_convention, known, band.frequency, mjysr_per_kelvin)
        to_microkelvin = partial(microkelvin_per_unit, frequency=band.frequency, bandpass=passband)
        if isinstance(beam, str | PathLike | Mapping):
            beam = read_beam(**{"polarized": stokes != "I", **_table_options(beam, read_beam, known, 0)})

        forms = {"variance": variance, "rms": rms, "inverse_variance": inverse_variance, "hits": hits}
        if sigma0 is not None and hits is None:
            forms["hits"] = {}
        pixel_variance = None
        if noise is None or any(value is not None for value in forms.values()):
            per_hit = _sigma0(sigma0, to_microkelvin(data_unit), known, stokes)
            pixel_variance = read_variance(data, stokes, forms, per_hit, data_unit, to_microkelvin)
        seen = _masks(data, stokes, mask, polarization_mask, mask_threshold)
        maps = data.read_stokes(stokes)
        maps *= to_microkelvin(data_unit)
        return replace(
            band,
            data=maps,
            variance=pixel_variance,
            noise=noise,
            mask=seen,
            beam=beam,
            bandpass=passband,
            templates={key: _template(data, value, stokes) for key, value in (templates or {}).items()},
            coordinates=data.frame,
        )


def preset_fwhm(preset: Preset, path: FilePath) -> float:
    """The instrument's beam, except in the files that WMAP's archive has smoothed to one degree."""
    return 60.0 if fnmatch(Path(path).name, "wmap_*smth_*") else preset.fwhm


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


def _check_grid(data: Source, pixel_size: float | None, stokes: str) -> None:
    if data.info.nside is not None:
        if pixel_size is not None:
            raise InputError("`pixel_size` is for flat patches, but this is a HEALPix map.")
    elif stokes != "I":
        raise InputError("a flat patch holds intensity only.")
    elif pixel_size is None:
        raise InputError(
            "the header gives no pixel size (CDELT or CD), or its pixels are not square. Set `pixel_size` in arcmin."
        )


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


def _bandpass(
    given: Bandpass | FilePath | Mapping[str, Any] | None,
    convention: Convention | None,
    preset: Preset | None,
    frequency: float,
    mjysr_per_kelvin: float | None,
) -> Bandpass | None:
    if given is None and preset is not None:
        raise InputError(
            f'the preset {preset.name} needs a `bandpass` file, or bandpass="none" to take the band as a single '
            "frequency, which can misjudge a foreground by 10%."
        )
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        if mjysr_per_kelvin is None:
            return None
        bandpass = Bandpass.top_hat(frequency, 1e-6 * frequency)  # one frequency, which can carry a calibration
    elif isinstance(given, Bandpass):
        bandpass = given
    elif isinstance(given, str | PathLike | Mapping):
        options = _table_options(given, read_bandpass, preset, 1)
        if convention is None and preset and preset.extensions and options.get("hdu") == preset.extensions[1]:
            convention = preset.convention
        bandpass = read_bandpass(**{"convention": convention, **options})
    else:
        raise InputError(f'`bandpass` must be a Bandpass, a file or "none", not {given!r}.')
    if not 0.8 < bandpass.centre / frequency < 1.25:
        raise InputError(
            f"the bandpass is centred on {bandpass.centre:.4g} GHz, far from the band's {frequency:g} GHz. "
            "Check the file, and set its `unit` if that is not GHz."
        )
    return bandpass if mjysr_per_kelvin is None else bandpass.calibrated(frequency, mjysr_per_kelvin)


def _table_options(given: Any, reader: Any, preset: Preset | None, which: int) -> dict[str, Any]:
    """Arguments for `reader`. A preset knows which extension of Planck's instrument model is its own."""
    options = dict(given) if isinstance(given, Mapping) else {"file": given}
    check_keys(options, reader)
    if "file" not in options:
        raise InputError(f"{dict(given)} names no `file`.")
    options["path"] = path = Path(options.pop("file"))
    if preset and preset.extensions and is_fits(path) and has_extension(path, preset.extensions[which]):
        options.setdefault("hdu", preset.extensions[which])
    return options


def _sigma0(given: ArrayLike | None, scale: float, preset: Preset | None, stokes: str) -> np.ndarray | None:
    """The rms of one hit in µK_CMB: a number, or one per Stokes parameter."""
    if given is None:
        if preset is None or preset.sigma0 is None:
            return None
        return np.array([preset.sigma0[parameter != "I"] for parameter in stokes], float).squeeze()
    values = np.asarray(given, float).squeeze()
    if values.shape not in ((), (len(stokes),)) or not np.all((values > 0) & np.isfinite(values)):
        raise InputError(f"`sigma0` must be a positive number, or one for each of {stokes}, not {given}.")
    return values * scale


def _masks(data: Source, stokes: str, mask: Any, polarization_mask: Any, threshold: float) -> np.ndarray | None:
    def read(given: Any) -> np.ndarray:
        source = data.companion(given)
        if source is None:
            values = np.atleast_1d(np.ma.filled(np.ma.asarray(given), 0))
            if values.ndim == 2 and data.info.nside is not None:
                return np.stack([observed(row, data.info.nside, threshold) for row in values])
            seen = observed(values, data.info.nside, threshold)
        else:
            choice: dict[str, Any] = {"column": source.column, "hdu": source.hdu, "ordering": source.ordering}
            seen = read_mask(source.file, data.info.nside, threshold, **choice)
        if seen.shape != data.info.shape:
            raise InputError(f"the mask has shape {seen.shape}, but the map has {data.info.shape}.")
        return seen

    if polarization_mask is None or stokes == "I":
        return None if mask is None else read(mask)
    polarization = read(polarization_mask)
    if stokes == "QU":
        return polarization
    return np.stack([np.ones_like(polarization) if mask is None else read(mask), polarization])


def _template(data: Source, given: Any, stokes: str) -> ArrayLike:
    source = data.companion(given)
    return given if source is None else source.read_stokes(stokes)
