"""A band's beam and bandpass, from its options, its header and its preset."""

import math
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from os import PathLike
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..model.band_checks import check_bandpass
from ..model.bandpass import Bandpass, Convention
from ..model.noise import Smoothed
from ..model.presets import Preset
from .files import FilePath, has_extension, is_fits
from .header import MapInfo
from .instrument import read_bandpass, read_beam
from .sources import check_keys

_WMAP_SMOOTHING = 60.0  # arcmin
_LEAST_SMOOTHING = 1.5  # times an instrument's beam: published figures for one beam differ by far less


def is_smoothed_wmap(path: FilePath) -> bool:
    """Whether the name is that of a file which WMAP's archive has smoothed to one degree."""
    return fnmatch(Path(path).name, "wmap_*smth_*")


def stated_fwhm(path: FilePath, info: MapInfo, preset: Preset | None) -> float | None:
    """The Gaussian beam of a map for which the user gives none, in arcmin: the header's, or else the preset's."""
    if info.fwhm is not None:
        if math.isnan(info.fwhm):
            raise InputError(
                f"{path}: its header has a beam (FWHM or BMAJ) that names no unit or is not round. "
                "Set `fwhm` in arcmin, or `beam`."
            )
        return info.fwhm
    if preset is None:
        return None
    return _WMAP_SMOOTHING if is_smoothed_wmap(path) else preset.fwhm


def beam_is_known(path: FilePath, info: MapInfo, preset: Preset | None) -> bool:
    """Whether `stated_fwhm` can be relied on. WMAP's own beams are up to 48% off a Gaussian."""
    if info.fwhm is not None:
        return not math.isnan(info.fwhm)
    return preset is not None and (is_smoothed_wmap(path) or not preset.name.startswith("wmap"))


def smoothed_noise(path: FilePath, preset: Preset | None, fwhm: float | None) -> Smoothed | None:
    """The noise of an instrument's map whose beam shows that it was smoothed, by the kernel that leads to that beam."""
    if preset is None:
        return None
    if is_smoothed_wmap(path):
        fwhm = max(fwhm or 0, _WMAP_SMOOTHING)
    elif fwhm is None or fwhm < _LEAST_SMOOTHING * preset.fwhm:
        return None
    return Smoothed(round(math.sqrt(fwhm**2 - preset.fwhm**2), 1))


def band_beam(given: Any, stokes: str, preset: Preset | None) -> Any:
    """b_l, read from a file if `given` names one."""
    if not isinstance(given, str | PathLike | Mapping):
        return given
    options = _table_options(given, read_beam, preset.extensions[0] if preset and preset.extensions else None)
    return read_beam(**{"polarized": stokes != "I", **options})


def band_bandpass(
    given: Any, convention: Convention | None, preset: Preset | None, frequency: float, mjysr_per_kelvin: float | None
) -> Bandpass | None:
    """The bandpass, scaled to a published unit factor if there is one."""
    if given is None and preset is not None:
        raise InputError(
            f'the preset {preset.name} needs a `bandpass` file, or bandpass="none" to take the band as a single '
            "frequency, which can misjudge a foreground by 10%."
        )
    if given is None or (isinstance(given, str) and given.lower() == "none"):
        if mjysr_per_kelvin is None:
            return None
        bandpass = Bandpass.top_hat(frequency, 1e-6 * frequency)  # one frequency, which can carry a calibration
    elif isinstance(given, list | tuple):
        bandpass = Bandpass.mean([_one_bandpass(detector, convention, preset) for detector in given])
    else:
        bandpass = _one_bandpass(given, convention, preset)
    check_bandpass(bandpass, frequency)
    return bandpass if mjysr_per_kelvin is None else bandpass.calibrated(frequency, mjysr_per_kelvin)


def _one_bandpass(given: Any, convention: Convention | None, preset: Preset | None) -> Bandpass:
    if isinstance(given, Bandpass):
        return given
    if not isinstance(given, str | PathLike | Mapping):
        raise InputError(f'`bandpass` must be a Bandpass, a file, a list of them or "none", not {given!r}.')
    extension = preset.extensions[1] if preset and preset.extensions else None
    options = _table_options(given, read_bandpass, extension)
    if convention is None and preset and extension and options.get("hdu") == extension:
        convention = preset.convention
    return read_bandpass(**{"convention": convention, **options})


def _table_options(given: Any, reader: Callable[..., Any], extension: str | None) -> dict[str, Any]:
    """Arguments for `reader`. `extension` is the band's own in Planck's instrument model, should that be the file."""
    options = dict(given) if isinstance(given, Mapping) else {"file": given}
    check_keys(options, reader)
    if "file" not in options:
        raise InputError(f"{dict(given)} names no `file`.")
    options["path"] = path = Path(options.pop("file"))
    if extension and is_fits(path) and has_extension(path, extension):
        options.setdefault("hdu", extension)
    return options
