"""`linsep demo`: a simulated sky, written as an analyst would hold it and separated by `linsep solve`."""

import zlib
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.atomic import atomic_write
from ..io.fits_output import write_map
from ..io.maps import read_map
from ..io.output import OutputFolder
from ..io.spectra import write_spectrum
from ..model.band import Band
from ..model.presets import PRESETS
from ..model.priors import HarmonicPrior
from ..report import plots
from ..report.preview import preview
from ..report.tables import Table, amplitude_unit
from ..simulate import Sky, draw_sky, planck_like
from .job import Job, Request
from .session import Session
from .solve import solve
from .terminal import Terminal

# The model sky has the faint low-frequency foregrounds of high latitudes, which would make a dull picture.
_BRIGHTENING = {"synchrotron": 30, "freefree": 20}
_SIGNATURE = b"# Written by `linsep demo`"
_GALACTIC = {"COORDSYS": ("G", ""), "CREATOR": ("linsep demo", "a simulation")}


def run_demo(
    terminal: Terminal, folder: Path, nside: int, seed: int, *, polarized: bool, overwrite: bool, threads: int | None
) -> None:
    run_file = folder / "run.toml"
    if nside & (nside - 1):
        raise InputError(f"the demo's nside must be a power of two, not {nside}.")
    _make_room(terminal, run_file, overwrite)
    with terminal.task(f"Simulating nine Planck-like bands at nside {nside} in {folder}"):
        sky = simulate(nside, seed, polarized=polarized)
        write_inputs(sky, folder / "sky", nside, seed)
        with atomic_write(run_file) as stream:
            stream.write(_signed(run_file_text(sky, nside).encode()))
    terminal.say(f"$ linsep solve {run_file}", "bold")
    results = solve(Job(Session(terminal), Request(run_file, overwrite=True, solve={"threads": threads})))
    terminal.table(_compare(sky, results, folder / "demo.png"))
    terminal.say(f"\n{folder / 'demo.png'} shows truth, estimate and difference.")
    terminal.say(f"Next, try `linsep check`, `linsep sample` or `linsep evidence` on {run_file}.")


def _make_room(terminal: Terminal, run_file: Path, overwrite: bool) -> None:
    """Refuse a folder whose files are not the demo's, and keep a run file that was edited."""
    folder = run_file.parent
    text = run_file.read_bytes() if run_file.is_file() else b""
    if not text.startswith(_SIGNATURE):
        for file in (run_file, folder / "demo.png", *([] if overwrite else [folder / "sky", folder / "results"])):
            if file.exists():
                raise InputError(f"{file} exists, and may not be the demo's. Move it away, or use --output.")
    elif not _is_unchanged(text):
        if not overwrite:
            raise InputError(
                f"{run_file} is not as the demo left it. `linsep solve {run_file} --overwrite` runs your version, "
                "and `linsep demo --overwrite` sets it aside and starts afresh."
            )
        kept = next(file for number in count(1) if not (file := folder / f"run-edited-{number}.toml").exists())
        kept.write_bytes(text)
        terminal.say(f"Your edited run file is kept as {kept}.")


def simulate(nside: int, seed: int, *, polarized: bool) -> Sky:
    """The Planck-like sky, with brighter foregrounds at low frequencies."""
    model = planck_like(nside, seed=seed, polarized=polarized)
    components = []
    for component in model.components:
        assert isinstance(component.prior, HarmonicPrior)
        cl = np.asarray(component.prior.cl) * _BRIGHTENING.get(component.name, 1) ** 2
        components.append(replace(component, prior=HarmonicPrior(cl)))
    return draw_sky(model.bands, components, seed)


def _signed(text: bytes) -> bytes:
    """The run file under a line that lets a later demo tell whether anyone has edited it."""
    return _SIGNATURE + b" (checksum %08x). Edit it freely.\n" % zlib.crc32(text) + text


def _is_unchanged(text: bytes) -> bool:
    return _signed(text.partition(b"\n")[2]) == text


def _band_file(band: Band) -> str:
    return f"band_{band.frequency:03.0f}GHz.fits"


def write_inputs(sky: Sky, path: Path, nside: int, seed: int) -> None:
    """Maps in the layout of Planck's archive, a mask, the components' spectra and their true maps."""
    names = ["mask.fits", *map(_band_file, sky.bands)]
    names += [f"{name}_{kind}" for name in sky.truth for kind in ("spectrum.txt", "truth.fits")]
    folder = OutputFolder(path, names, overwrite=True)
    try:
        for band in sky.bands:
            data = np.atleast_2d(band.data)
            variance = np.atleast_2d(np.asarray(band.variance))
            pairs = [a + b for i, a in enumerate(band.stokes) for b in band.stokes[i:]]
            covariance = [variance[band.stokes.index(a)] * (a == b) for a, b in map(tuple, pairs)]
            write_map(
                folder.stage(_band_file(band)),
                np.vstack([data * 1e-6, np.array(covariance) * 1e-12]),
                columns=[f"{parameter}_STOKES" for parameter in band.stokes] + [f"{pair}_COV" for pair in pairs],
                unit=["K_CMB"] * len(data) + ["K_CMB^2"] * len(pairs),
                cards={**_GALACTIC, "FREQ": (band.frequency, "[GHz]")},
                dtype=np.float64,
            )
        mask = np.asarray(sky.bands[-1].mask)
        write_map(folder.stage("mask.fits"), mask, columns=["MASK"], unit="", cards=_GALACTIC, dtype=np.uint8)
        for component in sky.components:
            assert isinstance(component.prior, HarmonicPrior)
            write_spectrum(folder.stage(f"{component.name}_spectrum.txt"), np.asarray(component.prior.cl))
            truth = folder.stage(f"{component.name}_truth.fits")
            write_map(truth, sky.map(component.name), unit=component.unit, cards=_GALACTIC)
        folder.publish({"nside": nside, "seed": seed})
    finally:
        folder.close()


def run_file_text(sky: Sky, nside: int) -> str:
    lines = [
        'title = "A simulated Planck-like sky"',
        "",
        "[every_band]",
        'mask = "sky/mask.fits"',
        "offsets = false       # the simulation has no arbitrary zero levels",
        "pixel_window = false  # and its pixels are point samples",
        "",
        "# The frequency, the unit and the noise come from each file. The beams are Planck's, in arcmin,",
        f"# widened {2048 // nside} times to suit nside {nside}.",
        "[bands]",
    ]
    for band in sky.bands:
        fwhm = PRESETS[f"planck-{band.frequency:g}"].fwhm * 2048 / nside
        stokes = ', stokes = "IQU"' * (band.stokes == "IQU")
        lines.append(f'"{band.label}" = {{ map = "sky/{_band_file(band)}", fwhm = {fwhm:.10g}{stokes} }}')
    lines += ["", "# A component's name chooses its SED, unless `sed` does."]
    for component in sky.components:
        lines.append(f"[components.{component.name}]")
        for key in ("beta", "temperature", "pivot"):
            if getattr(component.sed, key, None) is not None:
                lines.append(f"{key} = {getattr(component.sed, key)}")
        lines += [f'spectrum = "sky/{component.name}_spectrum.txt"', ""]
    return "\n".join([*lines, "[output]", 'folder = "results"', ""])


def _compare(sky: Sky, results: Path, picture: Path) -> Table:
    """Draw the maps that were written against the truth, and tabulate how far apart they are."""
    seen = np.asarray(sky.bands[-1].mask)
    panels = {}
    rows = []
    for component in sky.components:
        truth = np.atleast_2d(sky.map(component.name))
        stokes = "IQU"[: len(truth)]
        estimate = np.atleast_2d(read_map(results / f"{component.name}_map.fits", stokes=stokes))
        for parameter, true, found in zip(stokes[:2], truth, estimate, strict=False):
            title = f"{component.name} {parameter}" if len(truth) > 1 else component.name
            difference = np.where(seen, found - true, np.nan)
            panels[title] = ([preview(values) for values in (true, found, difference)], component.unit)
            correlation = np.corrcoef(true[seen], found[seen])[0, 1]
            figures = (f"{true[seen].std():.3g}", f"{np.nanstd(difference):.3g}", f"{correlation:.3f}")
            rows.append((title, amplitude_unit(component), *figures))
    with atomic_write(picture) as stream:
        plots.comparison_figure(panels).savefig(stream, format="png", dpi=110)
    return Table("Against the truth, outside the mask", ("", "unit", "true rms", "error rms", "correlation"), rows)
