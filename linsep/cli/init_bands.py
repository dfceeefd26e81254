"""The bands of `linsep init`: what their files' headers and names say, and the lines that ask for the rest."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from ..errors import InputError
from ..io.band_grid import lies_on_sphere
from ..io.bands import header_unit
from ..io.header import MapInfo, describe
from ..io.response import beam_is_known, stated_fwhm
from ..io.runfile import path_from, toml_key
from ..model.presets import PRESETS, Preset
from .init_components import BandFacts

NEEDED = "NEEDED"
ORDERING = f'ordering = "RING"  # {NEEDED}: or "NESTED"; the header does not say'

_ARCHIVE_NAMES = {
    "planck": re.compile(r"(?:[LH]FI_SkyMap|npipe6v20[AB]?)_0?(\d{2,3})(?:\D.*)?"),
    "wmap": re.compile(r"wmap_band_.*_9yr_(K|Ka|Q|V|W)_v.*"),
}
# NPIPE and ACT keep the noise of STEM_map.fits in files beside it. The first of these that is there is used.
_NOISE_FILES = {"variance": r"w?cov\w*", "inverse_variance": "ivar", "hits": "hmap|hits"}


@dataclass(frozen=True)
class MapFile:
    """A band's file. `noise` is the key and the file of a noise map that came with it."""

    path: Path
    header: MapInfo
    preset: Preset | None
    noise: tuple[str, Path] | None

    @property
    def frequency(self) -> float | None:
        return self.preset.frequency if self.preset else self.header.frequency

    @property
    def fwhm(self) -> float | None:
        """The beam in arcmin, if it can be relied on."""
        about = self.path, self.header, self.preset
        return stated_fwhm(*about) if beam_is_known(*about) else None

    @property
    def facts(self) -> BandFacts:
        return BandFacts(self.frequency, self.fwhm, self.header.stokes != "QU")


def sort_files(files: list[Path]) -> tuple[list[MapFile], list[Path]]:
    """The bands among `files` in order of frequency, and the noise maps that none of them uses."""
    noise = {
        (match[1], key): file
        for file in files
        for key, ending in _NOISE_FILES.items()
        if (match := re.fullmatch(rf"(.+?)_(?:{ending})", _stem(file)))
    }
    endings = "|".join(_NOISE_FILES.values())
    maps = [file for file in files if not re.fullmatch(rf".+_(?:{endings})", _stem(file))]
    bands = []
    for file in maps:
        stem = re.sub(r"_map(_\w+)?$", "", _stem(file))
        own = next(((key, noise[stem, key]) for key in _NOISE_FILES if (stem, key) in noise), None)
        bands.append(MapFile(file, describe(file), _preset(file), own))
    used = {*maps, *(band.noise[1] for band in bands if band.noise)}
    return sorted(bands, key=lambda band: band.frequency or math.inf), [file for file in files if file not in used]


def band_tables(bands: list[MapFile], folder: Path, polarized: bool) -> list[str]:
    """The text of each band, for a run file in `folder`."""
    tables: dict[str, str] = {}
    for band in bands:
        name = stem = band.preset.name if band.preset else _stem(band.path)
        while name in tables:
            name = f"{stem}-{len(tables) + 1}" if name == stem else f"{name}+"
        lines = [f"[bands.{toml_key(name)}]", setting("map", path_from(folder, band.path))]
        lines += [*_layout(band, polarized), _noise(band, folder), _beam(band), *_bandpass(band)]
        tables[name] = "\n".join([*lines, ""])
    return list(tables.values())


def setting(key: str, value: Any) -> str:
    return tomli_w.dumps({key: value}).strip()


def _stem(file: Path) -> str:
    return re.sub(r"(?i)\.fits?(\.gz)?$", "", file.name)


def _preset(file: Path) -> Preset | None:
    """The band that an archive's own file name stands for."""
    for mission, pattern in _ARCHIVE_NAMES.items():
        if match := pattern.fullmatch(file.name):
            return PRESETS.get(f"{mission}-{match[1]}")
    return None


def _layout(band: MapFile, polarized: bool) -> list[str]:
    """The frequency, and how the pixels are to be read."""
    header = band.header
    if band.preset:
        lines = [setting("preset", band.preset.name) + "  # from the file's name: frequency and calibration"]
    elif header.frequency:
        lines = [setting("frequency", header.frequency) + "  # GHz, from the header"]
    else:
        lines = [f"# frequency = 100.0  # {NEEDED}: in GHz"]
    if not header.stokes:
        lines.append(f"# column = 0  # {NEEDED}: one of {list(header.columns)}")
    elif header.stokes == "IQU":
        lines.append('stokes = "IQU"' if polarized else '# stokes = "IQU"  # the file also has Q and U')
    try:
        header_unit(header.unit, header, band.preset)
    except InputError:
        said = f"the header's {header.unit!r} is not enough" if header.unit else "the header has none"
        lines.append(f'# unit = "uK_CMB"  # {NEEDED}: {said}; or K_CMB, mK_CMB, uK_RJ, MJy/sr')
    if header.nside is not None and header.ordering is None:
        lines.append(f"# {ORDERING}")
    if not lies_on_sphere(header) and header.pixel_size is None:
        lines.append(f"# pixel_size = 5.0  # {NEEDED}: in arcmin")
    return lines


def _noise(band: MapFile, folder: Path) -> str:
    learn_sigma0 = "# sigma0 = 1.0  # the rms of one hit, in the map's unit; by default it is learnt"
    if band.noise is not None:
        key, file = band.noise
        lines = [setting(key, path_from(folder, file))]
        if len(describe(file).columns) == 6:
            lines = [f"{key}.{setting('file', path_from(folder, file))}"]
            lines.append(f"{key}.column = [0, 1, 2, 3, 4, 5]  # II, IQ, IU, QQ, QU, UU")
        return "\n".join([*lines, *[learn_sigma0] * (key == "hits")])
    if band.header.noise is None:
        return (
            "# rms = 1.0  # noise per pixel, in the map's unit: a number, a column or a file; by default it is learnt"
        )
    form, column = band.header.noise
    if form == "hits" and not (band.preset and band.preset.sigma0):
        return learn_sigma0
    return f"# The noise is read from the column {column}."


def _beam(band: MapFile) -> str:
    if band.fwhm is not None:
        return f'# beam = "beam.fits"  # B_l, in place of a Gaussian of {band.fwhm:g} arcmin'
    if band.preset and band.header.fwhm is None:
        rough = f"{NEEDED}: this Gaussian is up to 48% off, so rather give"
        return f'# fwhm = {band.preset.fwhm}  # {rough} beam = "wmap_ampl_bl_....txt"'
    return f'# fwhm = 60.0  # {NEEDED}: the beam in arcmin, or 0 if the map has none; or beam = "a file of B_l"'


def _bandpass(band: MapFile) -> list[str]:
    if band.preset is None:
        return []
    example = '"RIMO.fits"' if band.preset.extensions else '["radiometer1.cbp", "radiometer2.cbp"]'
    return [
        f"# bandpass = {example}",
        f'# bandpass_convention = "{band.preset.convention}"  # that of the archive\'s tables',
    ]
