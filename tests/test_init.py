"""`linsep init`: what it asks for, the model that it proposes, and what it will not replace."""

import re
import tomllib

import healpy as hp
import numpy as np
import pytest
from runs import linsep

from linsep.cli.init_components import BandFacts, proposed_components
from linsep.io import assemble
from linsep.io.runfile import read_run_file
from linsep.model.presets import PRESETS

SKY = np.random.default_rng(0).normal(0, 0.03, (4, 192))


def write(path, columns, units=None):
    hp.write_map(path, list(columns.values()), column_names=list(columns), column_units=units, dtype=np.float64)
    return path


def fill_in(path, keys=r"[\w.]+"):
    text = path.read_text(encoding="utf-8")
    path.write_text(re.sub(rf"(?m)^# (({keys}) = .*NEEDED)", r"\1", text), encoding="utf-8")


def test_init_asks_for_what_the_files_omit_and_then_runs(tmp_path):
    folder = tmp_path / 'the "maps"'
    folder.mkdir()
    files = [
        write(folder / "wmap_band_imap_r9_9yr_K_v5.fits", {"T": SKY[0], "N_OBS": 0 * SKY[0] + 900}, ["mK", "counts"]),
        write(
            folder / "HFI_SkyMap_143_2048_R3.01_full.fits",
            {"I": SKY[1] / 1e3, "II_COV": 0 * SKY[0] + 1e-10},
            ["K_CMB", ""],
        ),
        write(folder / "café [1].fits", {"T": 1e3 * SKY[2]}),
    ]
    masks = write(tmp_path / "masks.fits", {"TMASK": 1.0 * (SKY[0] < 1), "PMASK": 1.0 * (SKY[0] > 0)})
    path = tmp_path / "runs" / "run.toml"
    output = linsep("init", *reversed(files), "--mask", masks, "-o", path)
    assert "NEEDED: mask.column, bandpass, fwhm, frequency, unit." in output
    fill_in(path, "mask.column|bandpass|frequency|unit")
    assert "its beam is not known" in linsep("check", path, status=2)
    fill_in(path)
    run = read_run_file(path)
    wmap, planck, other = (read() for read in assemble.band_readers(run).values())
    assert (wmap.name, wmap.fwhm, wmap.variance[0]) == ("wmap-K", 52.8, pytest.approx(1429**2 / 900))
    assert (planck.name, planck.fwhm, planck.variance[0]) == ("planck-143", 7.22, pytest.approx(100))
    assert assemble.bands_to_learn(run) == [other.name] == ["café [1]"]
    assert "learnt by evidence" in linsep("check", path)


def test_wmaps_smoothed_files_need_only_the_bandpass_whose_advice_works(tmp_path):
    file = write(tmp_path / "wmap_band_smth_imap_r9_9yr_V_v5.fits", {"T": SKY[0]}, "mK, thermodynamic")
    assert "NEEDED: bandpass." in linsep("init", file, "-o", tmp_path / "run.toml")
    for name, centre in (("radiometer1.cbp", 58), ("radiometer2.cbp", 62)):
        np.savetxt(tmp_path / name, [[centre - 1, 1], [centre + 1, 1]])
    text = (tmp_path / "run.toml").read_text(encoding="utf-8")
    (tmp_path / "run.toml").write_text(
        re.sub(r"# (bandpass = \[|bandpass_convention =)", r"\1", text), encoding="utf-8"
    )
    band = assemble.band_readers(read_run_file(tmp_path / "run.toml"))["wmap-V"]()
    assert (band.fwhm, band.bandpass.convention) == (60, "rayleigh-jeans")
    assert band.bandpass.centre == pytest.approx(60, abs=0.1)


def test_npipes_hits_and_covariances_are_noise_and_not_bands(tmp_path):
    files = [
        write(tmp_path / "npipe6v20_143_map.fits", dict(zip("IQU", SKY, strict=False)), "K_CMB"),
        write(tmp_path / "npipe6v20_143_hmap.fits", {"HITS": 0 * SKY[0] + 9}),
        write(tmp_path / "npipe6v20_143_wcov_mcscaled.fits", {f"C{i}": 0 * SKY[0] + 1e-12 * (6 - i) for i in range(6)}),
    ]
    assert "with 1 band." in linsep("init", *files, "-o", tmp_path / "run.toml")
    fill_in(tmp_path / "run.toml")
    band = assemble.band_readers(read_run_file(tmp_path / "run.toml"))["planck-143"]()
    np.testing.assert_allclose(band.variance, 6)


def test_overwrite_replaces_only_an_untouched_run_file(tmp_path):
    first, second = (write(tmp_path / f"{number}.fits", {"T": SKY[number]}) for number in (0, 1))
    path = tmp_path / "run.toml"
    linsep("init", first, "-o", path)
    assert "already exists" in linsep("init", first, "-o", path, status=2)
    linsep("init", first, second, "-o", path, "--overwrite")
    assert list(tomllib.loads(path.read_text(encoding="utf-8"))["bands"]) == ["0", "1"]
    fill_in(path)
    for target in (path, first, second):
        before = target.read_bytes()
        linsep("init", first, "-o", target, "--overwrite", status=2)
        assert target.read_bytes() == before


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("wmap", "cmb synchrotron dust free-free sources dust-correlated"),
        ("planck", "cmb synchrotron dust free-free sources spinning-dust co thermal-sz"),
        ("planck-1", "cmb dust"),
        ("wmap-K", "cmb synchrotron"),
        ("wmap-V", "cmb"),
    ],
)
def test_the_model_suits_the_bands(prefix, expected):
    bands = [BandFacts(band.frequency, band.fwhm, True) for name, band in PRESETS.items() if name.startswith(prefix)]
    assert proposed_components(bands) == expected.split()
    polarized = proposed_components([band._replace(has_intensity=False) for band in bands])
    assert polarized == [name for name in expected.split() if name in ("cmb", "synchrotron", "dust")]
