"""`linsep init`: a commented run file from what the maps' headers and names say. What they omit is asked for."""

import math
import re
from pathlib import Path
from typing import Any

import tomli_w

from ..errors import InputError
from ..io.atomic import atomic_write
from ..io.bands import header_unit, preset_fwhm
from ..io.maps import MapInfo, describe, mask_column_to_suggest
from ..io.runfile import path_from, toml_key
from ..model.presets import PRESETS, Preset
from .terminal import Terminal

NEEDED = "NEEDED"
_ARCHIVE_NAMES = {
    "planck": re.compile(r"(?:[LH]FI_SkyMap|npipe6v20)_0?(\d{2,3})(?:\D.*)?"),
    "wmap": re.compile(r"wmap_band_.*_9yr_(K|Ka|Q|V|W)_v.*"),
}
_ORDERING = f'ordering = "RING"  # {NEEDED}: or "NESTED"; the header does not say'
_PLACEHOLDER = f"""[bands.first]
# map = "sky.fits"  # {NEEDED}: a HEALPix map or a FITS image. Add a table like this for each band.
# frequency = 143.0  # GHz
# rms = 1e-5  # noise per pixel, in the map's unit, unless the file holds it
# fwhm = 7.2  # beam, in arcmin
"""
_COMPONENTS = {
    "cmb": '# spectrum = "lcdm"  # the default; or a file from CAMB or Planck\n',
    "synchrotron": "beta = -3.0\npivot = 30.0  # GHz; the map is in uK_RJ at this frequency\n",
    "free-free": "beta = -2.14\npivot = 30.0\n",
    "dust": "beta = 1.55\ntemperature = 19.6\npivot = 353.0\n",
}
_ENDING = """[solve]
tol = 0.1  # no pixel or a_lm is off by more than this many posterior standard deviations

[output]
# folder = "results"  # by default, the run file's name with "-results"
# fwhm = 60.0  # smooth the component maps, in arcmin; by default they have no beam
# nside = 512  # by default, that of the finest band
"""


def write_run_file(
    terminal: Terminal, maps: list[Path], path: Path, mask: Path | None, *, polarized: bool, overwrite: bool
) -> None:
    # *.fits also matches the mask.
    maps = [file for file in dict.fromkeys(maps) if mask is None or file.resolve() != mask.resolve()]
    headers = [describe(file) for file in maps]
    if path.exists():
        if path.is_dir() or any(path.samefile(file) for file in [*maps, mask] if file):
            raise InputError(f"{path} is a folder or one of the maps. Give --output the name of a new run file.")
        if not overwrite:
            raise InputError(f"{path} already exists. Replace it with --overwrite, or name another with --output.")
    presets = [_preset(file) for file in maps]
    frequencies = [preset.frequency if preset else h.frequency for preset, h in zip(presets, headers, strict=True)]
    bands = sorted(zip(frequencies, maps, headers, presets, strict=True), key=lambda band: band[0] or math.inf)
    blocks = [
        "# A linsep run file. Paths are relative to this file, and `linsep check` shows what they mean.\n",
        _every_band(_mask(mask, path), any(presets)),
    ]
    names: list[str] = []
    for _, file, header, preset in bands:
        name = stem = preset.name if preset else re.sub(r"(?i)\.fits?(\.gz)?$", "", file.name)
        while name in names:
            name = f"{stem}-{len(names) + 1}" if name == stem else f"{name}+"
        names.append(name)
        blocks.append(_band(name, path_from(path.parent, file), header, preset, polarized))
    if not maps:
        blocks.append(_PLACEHOLDER)
    text = "\n".join([*blocks, _components(frequencies), _ENDING])
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="replace"))
    terminal.say(f"Wrote {path} with {len(maps)} band{'s' * (len(maps) != 1)}.")
    missing = dict.fromkeys(re.findall(rf"(?m)^# ([\w.]+) = .*# {NEEDED}", text))
    if missing:
        terminal.say(
            f"The files do not say everything. Fill in the lines marked {NEEDED}: {', '.join(missing)}.", "yellow"
        )
    terminal.say(f"Then run `linsep check {path}` and `linsep solve {path}`.")


def _preset(file: Path) -> Preset | None:
    """The band that an archive's own file name stands for."""
    for mission, pattern in _ARCHIVE_NAMES.items():
        if match := pattern.fullmatch(file.name):
            return PRESETS.get(f"{mission}-{match[1]}")
    return None


def _setting(key: str, value: Any) -> str:
    return tomli_w.dumps({key: value}).strip()


def _mask(file: Path | None, run_file: Path) -> list[str]:
    if file is None:
        return ['# mask = "mask.fits"  # 1 where the sky is used; of any nside']
    header, needed = describe(file), []
    if example := mask_column_to_suggest(header):
        needed.append(f"# mask.{_setting('column', example)}  # {NEEDED}: one of {list(header.columns)}")
    if header.nside is not None and header.ordering is None:
        needed.append(f"# mask.{_ORDERING}")
    return ["mask." * bool(needed) + _setting("file" if needed else "mask", path_from(run_file.parent, file)), *needed]


def _every_band(mask: list[str], has_presets: bool) -> str:
    lines = ["[every_band]  # these hold wherever a band does not say otherwise", *mask]
    lines.append("# offsets = false  # by default each band's monopole and dipole are fitted")
    if has_presets:
        lines += [
            "# Give each band that has a preset its bandpass file, or choose to go without: that takes the band as",
            "# one frequency, which misjudges foregrounds by about 10%.",
            f'# bandpass = "none"  # {NEEDED}, unless each band names a file',
        ]
    return "\n".join([*lines, ""])


def _band(name: str, file: str, header: MapInfo, preset: Preset | None, polarized: bool) -> str:
    lines = [f"[bands.{toml_key(name)}]", _setting("map", file)]
    if preset:
        lines.append(_setting("preset", preset.name) + "  # from the file's name: frequency, beam and calibration")
    elif header.frequency:
        lines.append(_setting("frequency", header.frequency) + "  # GHz, from the header")
    else:
        lines.append(f"# frequency = 100.0  # {NEEDED}: in GHz")
    if not header.stokes:
        lines.append(f"# column = 0  # {NEEDED}: one of {list(header.columns)}")
    elif header.stokes == "IQU":
        lines.append('stokes = "IQU"' if polarized else '# stokes = "IQU"  # the file also has Q and U')
    if not _has_unit(header, preset):
        said = f"the header's {header.unit!r} is not enough" if header.unit else "the header has none"
        lines.append(f'# unit = "uK_CMB"  # {NEEDED}: {said}; or K_CMB, mK_CMB, uK_RJ, MJy/sr')
    if header.nside is not None and header.ordering is None:
        lines.append(f"# {_ORDERING}")
    if header.nside is None and header.pixel_size is None:
        lines.append(f"# pixel_size = 5.0  # {NEEDED}: in arcmin")
    if header.noise is None:
        unit = repr(header.unit) if _has_unit(header, preset) else "the map's unit"
        lines.append(f"# rms = 1.0  # {NEEDED}: noise per pixel, in {unit}; a number, a column or a file")
    elif header.noise[0] == "hits" and not (preset and preset.sigma0):
        lines.append(f"# sigma0 = 1.0  # {NEEDED}: the rms of one hit of {header.noise[1]}, in the map's unit")
    else:
        lines.append(f"# The noise is read from the column {header.noise[1]}.")
    if preset:
        lines.append(f'# beam = "beam.fits"  # B_l, in place of a Gaussian of {preset_fwhm(preset, file)} arcmin')
    else:
        lines.append('# fwhm = 60.0  # the beam in arcmin, or beam = "a file of B_l"; by default there is none')
    return "\n".join([*lines, ""])


def _has_unit(header: MapInfo, preset: Preset | None) -> bool:
    try:
        header_unit(header.unit, header, preset)
    except InputError:
        return False
    return True


def _components(frequencies: list[float | None]) -> str:
    """The foregrounds that these bands can separate. The others are there as comments."""
    low = sum(frequency is None or frequency < 80 for frequency in frequencies)
    high = sum(frequency is None or frequency >= 80 for frequency in frequencies)
    wanted = {"synchrotron": low >= 1, "dust": high >= 1, "free-free": low >= 3}
    chosen = ["cmb", *(name for name in wanted if wanted[name])][: max(len(frequencies), 1)]
    blocks = [
        "# A component's name chooses its SED. A foreground's power spectrum is learnt from the data, unless you give\n"
        "# spectrum = { amplitude = 100.0, slope = -2.7 }, which is D_l at l = 80 and the slope of C_l, or a file.\n"
        "# Each ends at l = 3 nside - 1 unless you give `lmax`. A lower one is much faster, and loses nothing if the\n"
        "# component is below the noise from there on."
    ]
    for name, body in _COMPONENTS.items():
        table = f"[components.{name}]\n{body}"
        blocks.append(table if name in chosen else re.sub(r"(?m)^(?=.)", "# ", table))
    return "\n".join(blocks)
