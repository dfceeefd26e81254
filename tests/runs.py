"""Small skies on disk with their run files, and the command line run in this process."""

import json

import healpy as hp
import numpy as np
import tomli_w
from astropy.io import fits
from typer.testing import CliRunner

import linsep as ls
from linsep.cli.app import app
from linsep.io.spectra import write_spectrum
from linsep.model.lcdm import lcdm
from linsep.report import pictures
from linsep.simulate import draw_sky

NSIDE, LMAX = 8, 12
FREQUENCIES = {"low": 70.0, "mid": 143.0, "high": 353.0}
RMS, FWHM = 5.0, 400.0


def linsep(*arguments, status=0):
    """Run a command, check its exit status, and return all that it printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert "Traceback" not in result.output
    return result.output


def power_law(amplitude, lmax, slope=-2.7):
    return amplitude * 2 * np.pi / (80 * 81) * (np.maximum(np.arange(lmax + 1), 1) / 80) ** slope


def dust_sed(beta=1.55):
    return ls.sed.Dust(beta=beta, temperature=19.6, pivot=353.0)


def sphere_run(folder, polarized=False, band_limited=False):
    """Write three bands and a mask. Returns the sky, whose bands and components equal the settings returned.

    Unless it is `band_limited`, the CMB goes on past its lmax, where it outweighs the noise.
    """
    seen = np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))[2]) > 0.15
    blank = np.zeros((3, seen.size) if polarized else seen.size)
    bands = [
        ls.Band(name=name, frequency=frequency, data=blank, variance=RMS**2, mask=seen, fwhm=FWHM)
        for name, frequency in FREQUENCIES.items()
    ]
    dust = np.outer([1, 0.1, 0.05, 0], power_law(2.0, LMAX)) if polarized else power_law(2.0, LMAX)
    cmb = lcdm(polarized=polarized)[..., : LMAX + 1 if band_limited else None]
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cmb), LMAX),
        ls.Component("dust", dust_sed(), ls.HarmonicPrior(dust), LMAX),
    ]
    sky = draw_sky(bands, components, seed=1)
    for band in sky.bands:
        header = [("FREQ", band.frequency)]
        hp.write_map(folder / f"{band.name}.fits", band.data, column_units="uK_CMB", coord="G", extra_header=header)
    hp.write_map(folder / "mask.fits", seen, dtype=np.uint8)
    settings = {
        "every_band": {"mask": "mask.fits", "rms": RMS, "fwhm": FWHM, "offsets": False},
        "bands": {name: {"map": f"{name}.fits"} for name in FREQUENCIES},
        "components": {"cmb": {"lmax": LMAX}, "dust": {"lmax": LMAX, "spectrum": {"amplitude": 2.0}}},
    }
    if band_limited:
        write_spectrum(folder / "cmb.txt", cmb)
        settings["components"]["cmb"]["spectrum"] = "cmb.txt"
    if polarized:
        settings["every_band"]["stokes"] = "IQU"
        settings["components"]["dust"]["spectrum"] |= {"ee": 0.2, "bb": 0.1}
    return sky, settings


def patch_run(folder, shape=(18, 24), frequencies=FREQUENCIES, beta=1.55):
    """Write FITS images with a WCS and no beam. Returns their bands, and settings with Laplacian priors."""
    rng = np.random.default_rng(2)
    y, x = np.indices(shape) / 5
    cmb, dust = 60 * np.sin(x) * np.cos(0.7 * y), 100 + 50 * np.cos(0.5 * x + y)
    header = {"BUNIT": "uK_CMB", "CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN", "CDELT1": -0.1, "CDELT2": 0.1}
    header |= {"CRVAL1": 120.0, "CRVAL2": 40.0, "CRPIX1": 12.0, "CRPIX2": 9.0}
    bands = []
    for name, frequency in frequencies.items():
        data = cmb + dust_sed(beta).response(frequency) * dust + rng.normal(0, RMS, shape)
        data[4:7, 5:9] = np.nan
        fits.writeto(folder / f"{name}.fits", data, fits.Header(header | {"FREQ": frequency}))
        bands.append(ls.Band(name=name, frequency=frequency, data=data, variance=RMS**2, pixel_size=6.0))
    return bands, {
        "every_band": {"rms": RMS, "offsets": False},
        "bands": {name: {"map": f"{name}.fits"} for name in frequencies},
        "components": {"cmb": {"prior": "laplacian", "theta": 0.1}, "dust": {"prior": "laplacian", "theta": 0.2}},
    }


def save(folder, settings, name="run.toml"):
    (folder / name).write_text(tomli_w.dumps(settings), encoding="utf-8")
    return folder / name


def summary(folder):
    return json.loads((folder / "summary.json").read_text(encoding="utf-8"))


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def skip_figures(monkeypatch):
    """Drawing takes most of a small run's time. The captions still reach the page."""
    for name in (
        "spectrum_figure",
        "convergence_figure",
        "residual_figure",
        "fitted_spectrum_figure",
        "profile_figure",
    ):
        monkeypatch.setattr(f"linsep.report.plots.{name}", lambda *arguments, **options: None)
    for name in ("of_map", "of_figure"):
        monkeypatch.setattr(pictures, name, lambda caption, *arguments, **options: pictures.Picture(caption, ""))
