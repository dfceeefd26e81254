"""The readers against files from the WMAP, Planck and HEALPix archives, with healpy and astropy as referees."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import linsep as ls
from linsep import InputError
from linsep.io.instrument import read_bandpass, read_beam
from linsep.io.maps import describe, read_map, read_mask
from linsep.io.spectra import read_spectrum
from linsep.model.band import Band
from linsep.model.lcdm import lcdm
from linsep.model.units import microkelvin_per_unit
from linsep.operators.pixel_window import pixel_window

RIMO = "bandpasses/planck_rimo/LFI_RIMO_R3.31.fits"


def test_maps(shared_data):
    folders = ("wmap9_n128", "wmap7_n32", "foregrounds_n128", "cmb_reference_n128", "masks", "formats")
    paths = [path for folder in folders for path in (shared_data / folder).iterdir()]
    assert len(paths) > 20
    for path in paths:
        if "10rows" in path.name:
            with pytest.raises(InputError, match="truncated"):
                read_map(path)
        elif "2048" in path.name:
            assert read_mask(path).mean() == pytest.approx(0.67, abs=0.005)
        else:
            expected = hp.read_map(path, field=None, dtype=np.float64)
            found = read_map(path, describe(path).columns)
            np.testing.assert_array_equal(found, np.where(hp.mask_bad(expected), np.nan, expected), err_msg=path.name)


def test_bands(shared_data):
    def read(pattern, **options):
        return Band.from_fits(next(shared_data.glob(pattern)), rms=1, **options)

    wmap = {"preset": "wmap-W", "bandpass": "none", "stokes": "IQU"}
    masked = read("wmap7_n32/*W*masked.fits", unit="mK_CMB", **wmap)
    np.testing.assert_array_equal(read("formats/DERIVED*", **wmap).data, masked.data)
    assert read("formats/justq*", frequency=94, unit="mK_CMB").stokes == "QU"
    assert read("formats/check2synch*").frequency == 30
    assert read("wmap9_n128/*_K_*", frequency=22.8).variance == pytest.approx(1e6)
    lfi = read("formats/check2synch*", preset="planck-30", beam=shared_data / RIMO, bandpass=shared_data / RIMO)
    assert lfi.beam[0] == pytest.approx(0.9896, abs=1e-4)
    assert (lfi.bandpass.centre, lfi.bandpass.convention) == (pytest.approx(28.4, abs=0.3), "rayleigh-jeans")


def test_beams(shared_data):
    for path in shared_data.glob("beams/planck_pr4/*"):
        expected = np.array(fits.getdata(path).tolist()).T.squeeze()
        np.testing.assert_allclose(read_beam(path, polarized=True), expected)
    for path in shared_data.glob("beams/wmap9/*"):
        np.testing.assert_array_equal(read_beam(path), Table.read(path, format="ascii.ipac")["B"])


def test_bandpasses(shared_data):
    for frequency, published in [(100, 244.1), (353, 287.45), (857, 2.27)]:
        bandpass = read_bandpass(next(shared_data.glob(f"bandpasses/planck_txt/*F{frequency}*")), "intensity")
        assert 1e6 / microkelvin_per_unit("MJy/sr", frequency, bandpass) == pytest.approx(published, rel=1e-3)
        assert bandpass.short_rule[0].size < 25
    centres = {"wmap9/*_K.tbl": 22.8, "wmap9/*Ka*": 33, "wmap9/*Q*": 40.7, "wmap9/*V*": 60.8, "wmap9/*W*": 93.5}
    for pattern, centre in (centres | {"planck_txt/LFI*": 28.4}).items():
        bandpass = read_bandpass(next(shared_data.glob(f"bandpasses/{pattern}")), "intensity")
        assert bandpass.centre == pytest.approx(centre, rel=0.03)


def test_spectra_agree_with_the_built_in_one(shared_data):
    paths = list((shared_data / "spectra").iterdir())
    tt, ee, bb, te = lcdm(1900, polarized=True)[:, 30:]
    assert len(paths) == 3
    for path in paths:
        found = read_spectrum(path, polarized=True)[:, 30:1901]
        np.testing.assert_allclose(found[:2], [tt, ee], rtol=0.035, err_msg=path.name)
        np.testing.assert_allclose(found[2], bb, rtol=0.1, err_msg=path.name)
        assert np.abs((found[3] - te) / np.sqrt(tt * ee)).max() < 0.02


@pytest.mark.parametrize("nside", [16, 32, 128, 512, 2048])
def test_pixel_windows(shared_data, nside):
    expected = hp.pixwin(nside, pol=True, lmax=4 * nside, datapath=shared_data / "pixwin")
    found = [pixel_window(nside, 4 * nside, polarized) for polarized in (False, True)]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_offsets_and_the_solar_dipole_do_not_leak_into_wmaps_cmb(shared_data):
    nside, rng = 32, np.random.default_rng(0)
    mask = read_mask(shared_data / "masks/com_mask_cutoff_0.9_nside_128.fits", nside, threshold=0.8)
    bands = []
    for name, frequency in {"K": 22.8, "Ka": 33.0, "Q": 40.7, "V": 60.8, "W": 93.5}.items():
        path = shared_data / f"wmap9_n128/wmap_band_smth_imap_r7_9yr_{name}_v5.fits"
        band = Band.from_fits(path, frequency=frequency, unit="mK_CMB", rms=0.01, fwhm=60.0)
        bands.append(replace(band, data=hp.ud_grade(band.data.astype(float), nside), mask=mask))
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(lcdm(2 * nside))),
        ls.Component("synchrotron", ls.sed.PowerLaw(beta=-3.0, pivot=22.8), ls.PowerLawPrior(390.0), 2 * nside),
        ls.Component("free-free", ls.sed.FreeFree(pivot=22.8), ls.PowerLawPrior(97.0), 2 * nside),
        ls.Component("dust", ls.sed.PowerLaw(beta=1.55, pivot=93.5), ls.PowerLawPrior(1.9), 2 * nside),
    ]
    dipole = 3362 * hp.ang2vec(264.02, 48.25, lonlat=True)
    solar, levels = dipole @ hp.pix2vec(nside, np.arange(mask.size)), rng.choice([-1000, 1000], len(bands))
    shifted = [replace(band, data=band.data + solar + level) for band, level in zip(bands, levels, strict=True)]
    plain, moved = (ls.Problem(these, components).solve() for these in (bands, shifted))
    change = moved.x - plain.x
    assert change @ (plain.system.matrix @ change) < 0.2**2
    assert not moved.spectrum("cmb")[:2].any()  # every band fits offsets, so they hold the degenerate modes
    for name, level in zip(plain.amplitudes, levels, strict=True):
        found = np.subtract(*(list(solution.amplitudes[name].values()) for solution in (moved, plain)))
        np.testing.assert_allclose(found, [level, *dipole], atol=0.01)
    unfitted = ls.Problem([replace(band, offsets=False) for band in bands], components).solve()
    assert plain.iterations <= unfitted.iterations + 3
