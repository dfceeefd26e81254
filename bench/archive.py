"""The run that an analyst would make: `linsep solve` on nine Planck-like FITS files, from start-up to the report.

    python -m bench.archive FOLDER --beams BEAM_FOLDER --mask mask.fits      # with the spectra given, then learnt
    python -m bench.archive FOLDER --nside 256 --spectra learnt

The maps are NESTED and in single precision, as the archive's are. Each has a pixel window and offsets, the CMB has no
monopole or dipole, and every component goes on to l = 4 nside. All else is left to linsep's defaults. FOLDER keeps the
inputs, which are used again if they are there: 2.7 GB at nside 2048, and as much again for each run's results.
Below nside 2048 every angle is stretched, as in `planck_like`.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import healpy as hp
import numpy as np
import tomli_w

import linsep as ls
from linsep.io.instrument import read_beam
from linsep.io.maps import read_mask
from linsep.io.spectra import write_spectrum
from linsep.model.presets import PRESETS
from linsep.operators.geometry import gaussian_beam
from linsep.simulate import draw_sky
from linsep.simulate.planck import planck_bands, planck_component

from .measure import machine, peak_gib

COMPONENTS = ("cmb", "synchrotron", "freefree", "dust")
REACH = 4  # the sky ends at l = this × nside
OFFSET_RMS = 30.0  # µK, of each band's monopole and of each part of its dipole
KELVIN = 1e-6  # per µK


def beam_of(frequency: int, nside: int, folder: Path | None) -> np.ndarray:
    """From the folder's file that has the frequency in its name, as in Bl_npipe6v20_545GHzx545GHz.fits."""
    ell = np.arange(REACH * nside + 1) * 2048 / nside
    if folder is None:
        return gaussian_beam(PRESETS[f"planck-{frequency}"].fwhm, ell)
    (file,) = folder.glob(f"*{frequency:03}GHz*")
    beam = read_beam(file)
    return np.interp(ell[ell < len(beam)], np.arange(len(beam)), beam)


def component_of(name: str, nside: int) -> ls.Component:
    component = planck_component(name, nside, lmax=REACH * nside)
    cl = np.array(component.prior.cl)
    if name == "cmb":
        cl[:2] = 0
    return replace(component, prior=ls.HarmonicPrior(cl), lmax=None)


def write_band(folder: Path, band: ls.Band, rng: np.random.Generator) -> dict[str, str]:
    nside = hp.get_nside(band.data)
    monopole, *dipole = rng.normal(0, OFFSET_RMS, 4)
    data = band.data + monopole + np.dot(dipole, hp.pix2vec(nside, np.arange(band.data.size)))
    files = {"map": f"map_{band.frequency:03.0f}.fits", "beam": f"beam_{band.frequency:03.0f}.txt"}
    hp.write_map(
        folder / files["map"],
        hp.reorder([data * KELVIN, band.variance * KELVIN**2], r2n=True),
        nest=True,
        dtype=np.float32,
        coord="G",
        column_names=["I_STOKES", "II_COV"],
        column_units=["K_CMB", "K_CMB^2"],
        extra_header=[("FREQ", band.frequency)],
        overwrite=True,
    )
    np.savetxt(folder / files["beam"], list(enumerate(band.beam)), ["%d", "%.9g"])
    return files


def write_inputs(options: argparse.Namespace) -> None:
    folder, nside = options.folder, options.nside
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(options.seed)
    bands = [
        replace(band, beam=beam_of(int(band.frequency), nside, options.beams), pixel_window=True)
        for band in planck_bands(nside, "planck", rng, options.mask and read_mask(options.mask))
    ]
    sky = draw_sky(bands, [component_of(name, nside) for name in COMPONENTS], rng, compact=True)
    hp.write_map(folder / "mask.fits", bands[-1].mask, dtype=np.uint8, coord="G", overwrite=True)
    np.save(folder / "true_cmb.npy", sky.map("cmb").astype(np.float32))
    settings = {"every_band": {"mask": "mask.fits"}, "components": {}}
    settings["bands"] = {band.label: write_band(folder, band, rng) for band in sky.bands}
    for component in sky.components:
        write_spectrum(folder / f"{component.name}.txt", np.asarray(component.prior.cl))
        sed = {key: getattr(component.sed, key, None) for key in ("beta", "temperature", "pivot")}
        table = {key: value for key, value in sed.items() if value is not None}
        settings["components"][component.name] = table | {"spectrum": f"{component.name}.txt"}
    (folder / "given.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")
    for name in COMPONENTS[1:]:
        del settings["components"][name]["spectrum"]
    (folder / "learnt.toml").write_text(tomli_w.dumps(settings), encoding="utf-8")


def run(folder: Path, spectra: str) -> None:
    """Echo the command's output with the time of each line, and sum it up."""
    command = [sys.executable, "-u", "-m", "linsep", "solve", folder / f"{spectra}.toml", "--overwrite", "--restart"]
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            print(f"{time.perf_counter() - began:7.1f} s  {line}", end="", flush=True)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit("linsep solve failed")
    results = folder / f"{spectra}-results"
    summary = json.loads((results / "summary.json").read_text(encoding="utf-8"))
    seen = hp.read_map(folder / "mask.fits") > 0
    error = (hp.read_map(results / "cmb_map.fits") - np.load(folder / "true_cmb.npy"))[seen].std()
    stated = summary["components"]["cmb"]["error_rms"]["I"]
    print(
        f"spectra {spectra}: {seconds:.0f} s, peak {peak_gib(usage):.2f} GiB; "
        f"the CMB's error is {error:.3g} µK, and {stated:.3g} is stated",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nside", type=int, default=2048)
    parser.add_argument("--beams", type=Path, help="a folder of Planck's beam files, in place of Gaussians")
    parser.add_argument("--mask", help="a HEALPix mask in place of the simulated one")
    parser.add_argument("--spectra", nargs="*", choices=("given", "learnt"), default=["given", "learnt"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(machine(), flush=True)
    if not (options.folder / "learnt.toml").exists():
        with ProcessPoolExecutor(1) as pool:  # so that its memory is free again for the runs
            pool.submit(write_inputs, options).result()
    for spectra in options.spectra:
        run(options.folder, spectra)


if __name__ == "__main__":
    main()
