"""Each benchmark sky as FITS files with a run file, so that every checkout and both doors get the same input."""

import tomllib
from pathlib import Path

import healpy as hp
import numpy as np
import tomli_w
from astropy.io import fits

import linsep as ls
from linsep.cli import demo
from linsep.io.spectra import write_spectrum
from linsep.simulate import planck_like
from linsep.simulate.varying import varying_sky

from ..laplacian_problem import laplacian_problem
from .features import SIMULATIONS

_SED_NAMES = {ls.sed.CMB: "cmb", ls.sed.Dust: "dust", ls.sed.FreeFree: "free-free", ls.sed.PowerLaw: "power-law"}


def write_sky(kind: str, size: int, seed: int, mask: np.ndarray | None, folder: Path) -> Path:
    """Write the sky unless it is there already, and return its run file."""
    run_file = folder / "run.toml"
    if not run_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        run_file.write_text(tomli_w.dumps(SKIES[kind](folder, size, seed, mask)), encoding="utf-8")
    return run_file


def _planck(folder, nside, seed, mask, case="planck", polarized=False):
    sky = planck_like(nside, case, seed=seed, mask=mask, polarized=polarized)
    return _settings(folder, sky.bands, sky.components)


def _template(folder, nside, seed, mask):
    """Eq. 9: the dust has a template, which is its true map plus as much again of another sky."""
    sky, other = (planck_like(nside, seed=own, mask=mask) for own in (seed, seed + 1))
    settings = _settings(folder, sky.bands, sky.components)
    template = _write(folder / "template.fits", sky.map("dust") + other.map("dust"), None)
    settings["components"]["dust"]["template"] = {"map": template, "correlation": 0.5**0.5}
    return settings


def _entropy(folder, nside, seed, mask):
    settings = _planck(folder, nside, seed, mask)
    settings["components"]["dust"] |= {"prior": "entropy", "m": 0.1, "alpha": 0.4}
    return settings


def _simulations(folder, nside, seed, mask):
    settings = _planck(folder, nside, seed, mask)
    for number, band in enumerate(settings["bands"].values()):
        band["simulations"] = f"simulation_{number}_*.fits"
        for copy in range(SIMULATIONS):
            (folder / f"simulation_{number}_{copy}.fits").symlink_to(band["map"])
    return settings


def _demo(folder, nside, seed, mask):
    """The demo's own files with the defaults for real maps: offsets, and the foregrounds' spectra learnt."""
    sky = demo.simulate(nside, seed, polarized=False)
    demo.write_inputs(sky, folder / "sky", nside, seed)
    settings = tomllib.loads(demo.run_file_text(sky, nside))
    del settings["every_band"]["offsets"], settings["output"]
    for name in settings["components"].keys() - {"cmb"}:
        del settings["components"][name]["spectrum"]
    return settings


def _varying(folder, nside, seed, mask):
    sky = varying_sky(nside=nside, bands=9, seed=seed)
    return _settings(folder, sky.bands, sky.components)


SKIES = {
    "planck": _planck,
    "polarised": lambda *arguments: _planck(*arguments, polarized=True),
    "single": lambda *arguments: _planck(*arguments, case="single"),
    "template": _template,
    "entropy": _entropy,
    "simulations": _simulations,
    "demo": _demo,
    "varying": _varying,
    "laplacian patch": lambda folder, side, seed, _: _settings(folder, *laplacian_problem(side, seed=seed)),
    "laplacian sphere": lambda folder, nside, seed, _: _settings(
        folder, *laplacian_problem(nside, sphere=True, seed=seed)
    ),
}


def _settings(folder, bands, components):
    return {
        "every_band": {"offsets": False, "pixel_window": False, "unit": "uK_CMB"},
        "bands": {band.label: _band(folder, number, band) for number, band in enumerate(bands)},
        "components": {component.name: _component(folder, component) for component in components},
    }


def _band(folder, number, band):
    table = {"frequency": float(band.frequency), "stokes": band.stokes}
    maps = {"map": band.data, "variance": np.broadcast_to(band.variance, np.shape(band.data)), "mask": band.mask}
    for key, values in maps.items():
        if values is not None:
            table[key] = _write(folder / f"{key}_{number}.fits", values, band.pixel_size)
    if band.pixel_size is not None:
        table["pixel_size"] = band.pixel_size
    if band.beam is None:
        return table | {"fwhm": float(band.fwhm or 0)}
    np.savetxt(folder / f"beam_{number}.txt", list(enumerate(band.beam)), ["%d", "%.17g"])
    return table | {"beam": f"beam_{number}.txt"}


def _component(folder, component):
    sed = component.sed
    prior = component.prior
    table = {"sed": _SED_NAMES[type(sed)], "stokes": component.stokes, "lmax": component.lmax}
    table |= {key: getattr(sed, key, None) for key in ("beta", "temperature", "pivot")}
    if prior is None:
        table["prior"] = "flat"
    elif prior.spectra() is None:
        table |= {"prior": "laplacian", "theta": prior.theta}
    else:
        table["spectrum"] = f"{component.name}.txt"
        write_spectrum(folder / table["spectrum"], np.asarray(prior.spectra()))
    return {key: value for key, value in table.items() if value is not None}


def _write(path, values, pixel_size):
    values = np.asarray(values, np.float32 if np.asarray(values).dtype == bool else None)
    if pixel_size is None:
        hp.write_map(path, values, dtype=values.dtype.type, coord="G")
    else:
        fits.writeto(path, values)
    return path.name
