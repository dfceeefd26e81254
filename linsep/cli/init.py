"""`linsep init`: a commented run file from what the maps' headers and names say. What they omit is asked for."""

import hashlib
import os
import re
from pathlib import Path

from ..errors import InputError
from ..io.atomic import atomic_write
from ..io.header import describe
from ..io.maps import mask_column_to_suggest
from ..io.runfile import LARGEST, path_from
from .init_bands import NEEDED, ORDERING, MapFile, band_tables, setting, sort_files
from .init_components import component_tables
from .terminal import Terminal

_OPENING = "# A linsep run file. Paths are relative to this file, and `linsep check` shows what they mean.\n"
_PLACEHOLDER = f"""[bands.first]
# map = "sky.fits"  # {NEEDED}: a HEALPix map or a FITS image. Add a table like this for each band.
# frequency = 143.0  # GHz
# rms = 1e-5  # noise per pixel, in the map's unit; by default the file's own, or else it is learnt
# fwhm = 7.2  # beam, in arcmin
"""
_ENDING = """[solve]
tol = 0.1  # no pixel or a_lm is off by more than this many posterior standard deviations

[output]
# folder = "results"  # by default, the run file's name with "-results"
# fwhm = 60.0  # smooth the component maps, in arcmin; by default they have no beam
# pixel_window = true  # give them the pixel window too, as observed maps have
# nside = 512  # by default, that of the finest band
"""


def write_run_file(
    terminal: Terminal, maps: list[Path], path: Path, mask: Path | None, *, polarized: bool, overwrite: bool
) -> None:
    """Write the run file `path` for `maps`, and say what is left to fill in."""
    # *.fits also matches the mask.
    files = [file for file in dict.fromkeys(maps) if mask is None or file.resolve() != mask.resolve()]
    _refuse_to_replace(path, [*files, mask], overwrite)
    bands, unused = sort_files(files)
    tables = band_tables(bands, path.parent, polarized) or [_PLACEHOLDER]
    components = component_tables([band.facts for band in bands])
    text = "\n".join([_OPENING, _every_band(_mask(mask, path), bands), *tables, components, _ENDING])
    try:
        content = text.encode()
    except UnicodeEncodeError:
        raise InputError("a file's or folder's name is not UTF-8, so a run file cannot name it. Rename it.") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as stream:
        stream.write(content + _seal(content))
    terminal.say(f"Wrote {path} with {len(bands)} band{'s' * (len(bands) != 1)}.")
    if unused:
        terminal.say(f"Left out, as noise maps that no band needs: {', '.join(file.name for file in unused)}.")
    missing = dict.fromkeys(re.findall(rf"(?m)^# ([\w.]+) = .*# {NEEDED}", text))
    if missing:
        terminal.say(
            f"The files do not say everything. Fill in the lines marked {NEEDED}: {', '.join(missing)}.", "yellow"
        )
    terminal.say(f"Then run `linsep check {path}` and `linsep solve {path}`.")


def _seal(content: bytes) -> bytes:
    """A last line that proves that `init` wrote `content` and that nobody has changed it."""
    digest = hashlib.sha256(content).hexdigest()[:16]
    return f"\n# {digest}: by this checksum `linsep init --overwrite` knows that the file is not edited.\n".encode()


def _refuse_to_replace(path: Path, inputs: list[Path | None], overwrite: bool) -> None:
    if not os.path.lexists(path):
        if re.search(r"(?i)\.(fits?|gz)$", path.name):
            raise InputError(f"--output names the run file to write, which is TOML text, not {path}.")
        return
    if not path.is_file() or any(file and file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is a folder or one of the maps. Give --output the name of a new run file.")
    if not overwrite:
        raise InputError(f"{path} already exists. Replace it with --overwrite, or name another with --output.")
    content = path.read_bytes() if path.stat().st_size <= LARGEST else b""
    body = content[: -len(_seal(b""))]
    if content != body + _seal(body):
        raise InputError(
            f"{path} is not as `linsep init` wrote it, so it is not replaced. Move it away, or name another with "
            "--output."
        )


def _mask(file: Path | None, run_file: Path) -> list[str]:
    if file is None:
        return ['# mask = "mask.fits"  # 1 where the sky is used; of any nside']
    header = describe(file)
    needed = []
    if example := mask_column_to_suggest(header):
        needed.append(f"# mask.{setting('column', example)}  # {NEEDED}: one of {list(header.columns)}")
    if header.nside is not None and header.ordering is None:
        needed.append(f"# mask.{ORDERING}")
    name = path_from(run_file.parent, file)
    return [f"mask.{setting('file', name)}" if needed else setting("mask", name), *needed]


def _every_band(mask: list[str], bands: list[MapFile]) -> str:
    lines = ["[every_band]  # these hold wherever a band does not say otherwise", *mask]
    lines.append("# offsets = false  # by default each band's monopole and dipole are fitted")
    if any(band.fwhm is None for band in bands):
        lines.append("require_beam = true  # refuse a band whose beam is not stated")
    if any(band.preset for band in bands):
        lines += [
            "# Give each band that has a preset its `bandpass` and `bandpass_convention`, or choose to go without:",
            "# that takes the band as one frequency, which misjudges foregrounds by about 10%.",
            f'# bandpass = "none"  # {NEEDED}, unless each band names a file',
        ]
    return "\n".join([*lines, ""])
