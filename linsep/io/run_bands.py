"""The bands of a run file."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.band_checks import same_map_error
from ..model.presets import find_preset
from ..operators.car_layout import CarLayout
from .band_grid import lies_on_sphere
from .bands import read_band
from .files import FilePath, naming
from .header import describe
from .noise_spectra import knee_settings
from .rough_noise import with_rough_noise
from .runfile import RunFile
from .schema import NOISE_LEVELS
from .sections import is_word
from .sources import Source

_MAP_KEYS = ("variance", "rms", "inverse_variance", "ivar", "hits", "mask", "polarization_mask")
# The keys that name a table, each with the word that may stand in its place.
_TABLE_KEYS = {"beam": "", "bandpass": "none", "noise_spectrum": "white"}
_GRID_KEYS = {"flat", "pixel_size", "ignore_wcs"}
# The keys that say how a file's numbers become a band's `data`.
_DATA_KEYS = {"frequency", "preset", "stokes", "column", "hdu", "unit", "ordering", "convention", "pixel_size"}
_DATA_KEYS |= {"flat", "ignore_wcs", "bandpass", "bandpass_convention", "mjysr_per_kelvin"}


def band_readers(run: RunFile) -> dict[str, Callable[[], Band]]:
    """For each band, the call that reads it. Every file is found first, so a wrong path costs no reading."""
    readers: dict[str, Callable[[], Band]] = {}
    for name in run.settings.bands:
        with naming(f"band {name!r}"):
            source = band_source(run, name)
            options = {
                key: _option(run, key, entry, source)
                for key, entry in run.band(name).given("map", "simulations").items()
            }
            if source.info.layout is not None and not options.keys() & _GRID_KEYS and _has_band_on_sphere(run):
                options["flat"] = False
            if (key := _unknown_level(run, name)) is None:
                readers[name] = partial(read_band, source.file, name=name, **options)
            else:
                readers[name] = partial(_read_with_rough_noise, source.file, name=name, **options, **{key: 1.0})
    _refuse_repeated_files(run)
    return readers


def bands_to_learn(run: RunFile) -> list[str]:
    """The bands whose noise level is stated neither by the run file nor by their own files."""
    return [name for name in run.settings.bands if _unknown_level(run, name)]


def _noise_level_settings(run: RunFile, name: str, noise_scale: float) -> dict[str, float]:
    """The keys that make the run file give the band `name` this `Band.noise_scale`, with nothing left to learn."""
    if (key := _unknown_level(run, name)) is None:
        return {"noise_scale": noise_scale}
    return {key: (noise_scale / run.band(name).noise_scale) ** 0.5}


def fitted_band_settings(run: RunFile, name: str, fitted: Band) -> dict[str, Any]:
    """The keys that make the run file give the band `name` the noise level, knee and gain of `fitted`."""
    section = run.band(name)
    settings: dict[str, Any] = {}
    if fitted.noise_scale != section.noise_scale or _unknown_level(run, name):
        settings |= _noise_level_settings(run, name, float(fitted.noise_scale))
    if fitted.gain != section.gain:
        settings["gain"] = float(fitted.gain)
    knees = [knee_settings(fitted.noise_spectra.get(stokes)) for stokes in ("I", "QU")]
    if any(knees):
        given: Any = (
            section.noise_spectrum if isinstance(section.noise_spectrum, list) else [section.noise_spectrum] * 2
        )
        pair = [
            entry if isinstance(entry, str) else entry.given() | knee for entry, knee in zip(given, knees, strict=True)
        ]
        settings["noise_spectrum"] = pair if fitted.stokes == "IQU" else pair[fitted.stokes == "QU"]
    return settings


def output_grid(run: RunFile, bands: Sequence[Band]) -> Band | CarLayout | None:
    """The pixels that `grid` under [output] asks for: those of a band, or those of a CAR file."""
    name = run.settings.output.grid
    if name is None:
        return None
    if name in run.settings.bands:
        return bands[list(run.settings.bands).index(name)]
    with naming("[output] `grid`"):
        info = describe(run.locate(name))
        if info.layout is None:
            raise InputError(f"{name} is neither a band's name nor a CAR map: {info.layout_fault}.")
    return info.layout


def simulation_readers(run: RunFile) -> list[tuple[str, Callable[[], list[np.ndarray]]]]:
    """For each simulated data set, a label and the call that reads it: one map per band, like that band's `data`.

    The n-th files that the bands' `simulations` match make one set. The label is the name of the first band's.
    """
    files = {}
    readers: list[Callable[..., Band]] = []
    for name in run.settings.bands:
        with naming(f"band {name!r}"):
            section = run.band(name)
            if section.simulations is None:
                raise InputError('`simulations` is missing. Name its simulated maps, as in "sims/143_*.fits".')
            files[name] = run.locate_all(section.simulations)
            own = band_source(run, name)
            options = {
                key: _option(run, key, entry, own) for key, entry in section.given().items() if key in _DATA_KEYS
            }
            if section.preset is None:
                options.setdefault("frequency", own.info.frequency)
            readers.append(partial(read_band, name=name, rms=1.0, fwhm=0.0, **options))
    counts = {name: len(found) for name, found in files.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"the bands' `simulations` must match equally many files, but match {counts}.")

    def read(paths: tuple[Path, ...]) -> list[np.ndarray]:
        return [np.asarray(reader(path).data) for reader, path in zip(readers, paths, strict=True)]

    sets = zip(*files.values(), strict=True)
    return [(Path(paths[0].name.removesuffix(".gz")).stem, partial(read, paths)) for paths in sets]


def _unknown_level(run: RunFile, name: str) -> str | None:
    """The key that would state the band's noise level, if nothing does: "sigma0" given hit counts, or else "rms"."""
    section = run.band(name)
    if section.model_fields_set & {*NOISE_LEVELS, "sigma0"}:
        return None
    in_file = band_source(run, name).info.noise
    form = "hits" if section.hits is not None else in_file and in_file[0]
    if form == "hits":
        return None if section.preset and find_preset(section.preset).sigma0 else "sigma0"
    return None if form else "rms"


def _has_band_on_sphere(run: RunFile) -> bool:
    """Then no other band can be a flat patch."""
    return any(lies_on_sphere(band_source(run, name).info) for name in run.settings.bands)


def _read_with_rough_noise(path: FilePath, **options: Any) -> Band:
    return with_rough_noise(read_band(path, **options))


def _refuse_repeated_files(run: RunFile) -> None:
    """Refuse one map named for two bands, which their values may not show once each is converted from its unit."""
    first_with: dict[tuple[Any, ...], str] = {}
    for name in run.settings.bands:
        source = band_source(run, name)
        identity = (Path(source.file).resolve(), source.info.hdu, str(source.column), run.band(name).stokes)
        if not run.band(name).same_map and first_with.setdefault(identity, name) != name:
            raise same_map_error(first_with[identity], name)


def band_source(run: RunFile, name: str) -> Source:
    section = run.band(name)
    if section.map is None:
        raise InputError('`map` is missing. Name the FITS file, as in map = "sky.fits".')
    return Source(run.locate(section.map), section.column, section.hdu, unit=section.unit)


def band_unit(run: RunFile, name: str) -> str:
    """The unit that a band's map is read in."""
    source = band_source(run, name)
    header = source.info
    return source.unit or (header.unit if source.column is None else header.units[header.select(source.column)[0]])


def _option(run: RunFile, key: str, entry: Any, own: Source) -> Any:
    """A band's key as `read_band` takes it, with its files found."""
    if key in _MAP_KEYS:
        return _map(run, entry, own)
    if key == "templates":
        return {label: _map(run, template, own) for label, template in entry.items()}
    if key in _TABLE_KEYS:
        if isinstance(entry, list):
            return [_option(run, key, one, own) for one in entry]
        return entry if is_word(entry, _TABLE_KEYS[key]) else run.file_options(entry)
    return entry


def _map(run: RunFile, entry: Any, own: Source) -> Any:
    is_column = isinstance(entry, str) and own.info.has(entry)
    return entry if is_column or isinstance(entry, float | list) else run.file_options(entry)
