"""The run file: what it means, how it refuses, and `linsep init` and `linsep check`."""

import inspect
import re
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from runs import LMAX, NSIDE, linsep, power_law, save, sphere_run

import linsep as ls
from linsep.io import assemble, schema
from linsep.io.bands import read_band
from linsep.io.fits_output import write_alm
from linsep.io.runfile import read_run_file
from linsep.io.sections import Section
from linsep.io.spectra import write_spectrum

SMALL = 'components = ["cmb"]\n[bands.a]\nmap = "a.fits"\n'


def build(path):
    run = read_run_file(path)
    bands = [read() for read in assemble.band_readers(run).values()]
    return bands, assemble.build_components(run, bands)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SMALL + "frequncy = 1", "bands.a: unknown key 'frequncy'. Did you mean 'frequency'?"),
        (SMALL + "FWHM = 1", "Did you mean 'fwhm'?"),
        (SMALL + "tol = 1", "unknown key 'tol'. It belongs under [solve]."),
        (SMALL + "[slove]", "Did you mean 'solve'?"),
        (SMALL + "mask = { flie = 'm.fits' }", "bands.a.mask: unknown key 'flie'. Did you mean 'file'?"),
        (SMALL + "[bands.28.4]", "needs quotes"),
        (SMALL + "frequency = -1", "bands.a.frequency: must be greater than 0, not -1"),
        (SMALL + "frequency = true", "must be a number, not true or false"),
        (SMALL + "rms = nan", "bands.a.rms: must be a finite number"),
        (SMALL + "rms = 1\nvariance = 1", "only one of `variance` and `rms`"),
        (SMALL + "[solve]\nmethod = 'relax'", "Did you mean 'relaxation'?"),
        (SMALL + 'beam = "C:\\data\\b.txt"', "a backslash is special"),
        (SMALL + "fwhm = 7,2", "line 4"),
        ('[bands.a]\n[components.x]\nprior = "flat"\ntheta = 1', '`theta` has no meaning with prior = "flat"'),
        ("[bands.a]\n[components.x]\nspectrum = { amplitud = 1, slope = -2 }", "Did you mean 'amplitude'?"),
        ("[bands.a]\n[components.x]\nspectrum = { amplitud = 1 }", "Did you mean 'amplitude'?"),
        ('components = ["cmb", "cmb"]\n[bands.a]', "'cmb' is listed twice"),
        ('components = ["cmb"]\n[[bands]]\nmap = "a"', "give each entry a heading with its name"),
        ("[bands.a]", "components: is missing"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(ls.InputError, match=re.escape(message)):
        read_run_file(tmp_path / "run.toml")


def test_files_as_windows_saves_them(tmp_path):
    path = tmp_path / "run.toml"
    path.write_bytes(SMALL.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_run_file(path).settings.bands["a"].map == "a.fits"
    path.write_bytes(SMALL.encode("utf-16"))
    with pytest.raises(ls.InputError, match="Save it again as UTF-8"):
        read_run_file(path)


def test_quoted_numbers_and_any_letter_case(tmp_path):
    (tmp_path / "run.toml").write_text('[bands.a]\nrms = "1e-2"\nstokes = "iqu"\n[components.x]\nsed = "CMB"\n')
    settings = read_run_file(tmp_path / "run.toml").settings
    assert (settings.bands["a"].rms, settings.bands["a"].stokes, settings.components["x"].sed) == (0.01, "IQU", "cmb")


def test_band_keys_are_those_of_the_reader():
    keywords = set(inspect.signature(read_band).parameters) - {"path", "name", "noise"}
    assert set(schema.BandSection.model_fields) == keywords | {"map"}


def test_every_key_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "run-file.md").read_text(encoding="utf-8")
    sections = [kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, Section)]
    assert [key for section in sections for key in section.model_fields if not re.search(rf"[`\[]{key}\b", page)] == []


def test_the_manuals_ten_line_run_file_is_complete(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "run-file.md").read_text(encoding="utf-8")
    text, band, component = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert len(text.splitlines()) == 10
    sky = np.random.default_rng(0).normal(0, 0.05, 192)
    hp.write_map(tmp_path / "mask.fits", np.ones(48), dtype=np.uint8)
    for name in re.findall(r'"(wmap_\w+.fits)"', text):
        hp.write_map(tmp_path / name, [sky, 0 * sky + 900], column_names=["TEMPERATURE", "N_OBS"], column_units="mK")
    (tmp_path / "run.toml").write_text(text)
    assert linsep("check", tmp_path / "run.toml").count("learnt by evidence") == 2
    (tmp_path / "run.toml").write_text(band + component)
    assert read_run_file(tmp_path / "run.toml").settings.components["synchrotron"].template.correlation == 0.9


def test_a_band_overrides_the_shared_keys_and_paths_follow_the_file(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    _, settings = sphere_run(tmp_path / "data")
    np.savetxt(tmp_path / "data" / "beam.txt", np.column_stack([np.arange(30), 0.9 ** np.arange(30)]))
    settings["bands"]["mid"] |= {"variance": 4.0, "beam": "beam.txt", "noise_scale": 3.0}
    monkeypatch.chdir(tmp_path / "data")
    (low, mid, _), _ = build(save(tmp_path, settings | {"data_folder": "data"}))
    assert (low.variance, low.fwhm, mid.variance, mid.noise_scale, mid.fwhm) == (25, 400, 4, 3, None)
    np.testing.assert_allclose(mid.beam, 0.9 ** np.arange(30))


def test_a_bands_own_noise_displaces_a_shared_sigma0_and_the_reverse(tmp_path):
    _, settings = sphere_run(tmp_path)
    hp.write_map(tmp_path / "hits.fits", np.full(12 * NSIDE**2, 4.0))
    settings["bands"]["low"] |= {"hits": "hits.fits", "sigma0": 6.0, "bandpass": "None"}
    settings["components"]["cmb"]["spectrum"] = "LCDM"
    assert [np.mean(band.variance) for band in build(save(tmp_path, settings))[0]] == [9, 25, 25]
    settings["bands"]["mid"]["rms"] = settings["every_band"].pop("rms")
    settings["every_band"] |= {"hits": "hits.fits", "sigma0": 2.0}
    assert [np.mean(band.variance) for band in build(save(tmp_path, settings))[0]] == [9, 25, 1]


def test_component_keys_reach_the_model(tmp_path):
    sky, settings = sphere_run(tmp_path)
    beta = np.linspace(1.4, 1.7, 12 * NSIDE**2)
    hp.write_map(tmp_path / "beta.fits", hp.reorder(beta, r2n=True), nest=True)
    hp.write_map(tmp_path / "mean.fits", 1e-6 * sky.map("cmb"), column_units="K_CMB")
    write_alm(tmp_path / "dust.fits", sky.truth["dust"], unit="uK_RJ", cards={})
    write_spectrum(tmp_path / "cl.txt", power_law(3.0, 20))
    settings["components"] = {
        "CMB": {"theta": 2.0, "mean": {"map": "mean.fits"}},
        "warm": {"sed": "dust", "beta": "beta.fits", "spectrum": "cl.txt", "mean": {"alm": "dust.fits"}},
        "Free free": {"prior": "laplacian", "template": {"map": "high.fits", "correlation": 0.9, "fwhm": 60.0}},
        "line": {"sed": [0, 1, 0.5], "prior": "entropy", "spectrum": {"amplitude": 3.0}, "m": 0.1, "lmax": 9},
        "sources": {"sed": "power-law", "beta": -2.5, "pivot": 70, "prior": "flat"},
    }
    _, (cmb, warm, free, line, sources) = build(save(tmp_path, settings))
    assert (cmb.sed, cmb.prior.theta) == (ls.sed.CMB(), 2)
    np.testing.assert_allclose(cmb.mean, sky.map("cmb"))
    np.testing.assert_allclose(warm.sed.beta, beta)
    np.testing.assert_allclose(warm.prior.cl, power_law(3.0, 20))
    np.testing.assert_allclose(warm.mean, sky.truth["dust"])
    assert (free.sed.beta, free.prior, free.template.correlation) == (-2.14, ls.LaplacianPrior(), 0.9)
    assert (list(line.sed), line.prior.m) == ([0, 1, 0.5], 0.1)
    np.testing.assert_allclose(line.prior.cl, power_law(3.0, 9))
    assert (sources.sed, sources.prior) == (ls.sed.PowerLaw(beta=-2.5, pivot=70), None)


@pytest.mark.parametrize(("unit", "factor"), [("mK^2", 1e6), ("uK_RJ^2", 1), ("uK^2_CMB", 12.906**-2)])
def test_a_foregrounds_spectrum_is_converted_at_its_pivot(tmp_path, unit, factor):
    _, settings = sphere_run(tmp_path)
    write_spectrum(tmp_path / "cl.txt", power_law(3.0, 20))
    settings["components"]["dust"]["spectrum"] = {"file": "cl.txt", "unit": unit}
    _, (_, dust) = build(save(tmp_path, settings))
    np.testing.assert_allclose(dust.prior.cl, factor * power_law(3.0, 20), rtol=2e-4)


def test_polarised_components(tmp_path):
    _, settings = sphere_run(tmp_path, polarized=True)
    settings["components"]["dust"]["polarized_sed"] = {"beta": 1.6}
    settings["components"]["dust"]["temperature"] = 21.0
    settings["components"]["free-free"] = {"spectrum": {"amplitude": 1.0}}
    _, (cmb, dust, free) = build(save(tmp_path, settings))
    assert (cmb.stokes, dust.stokes, free.stokes) == ("IQU", "IQU", "I")
    assert (dust.sed.beta, dust.polarized_sed.beta, dust.polarized_sed.temperature) == (1.55, 1.6, 21)
    np.testing.assert_allclose(dust.prior.cl[2], power_law(0.1, LMAX))


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("bands", {"low": {"map": "lwo.fits"}}, "band 'low': there is no file .* Did you mean 'low.fits'?"),
        ("bands", {"low": {}}, "band 'low': `map` is missing"),
        ("components", {"dsut": {}}, "component 'dsut': `sed` is missing.*Did you mean 'dust'?"),
        ("components", {"cmb": {"beta": 1.0}}, "component 'cmb': the SED 'cmb' has no `beta`"),
        ("components", {"x": {"sed": "power-law", "beta": -3}}, "needs `pivot`"),
        ("components", {"dust": {"fit": False}}, "Give it a `spectrum`"),
        ("components", {"dust": {"prior": "entropy"}}, "needs a `spectrum`"),
        ("components", {"cmb": {"mean": {"map": "mask.fits"}}}, "`mean`: the unit is not known"),
        ("components", {"dust": {"prior": "flat", "beta": {"file": "mask.fits", "coordinates": "C"}}}, "Rotate"),
    ],
)
def test_check_refuses_in_one_message(tmp_path, table, change, message):
    _, settings = sphere_run(tmp_path)
    settings[table] |= change
    assert re.search(f"^Error: .*{message}", linsep("check", save(tmp_path, settings), status=2), re.MULTILINE)


def test_check_shows_what_was_understood_and_writes_nothing(tmp_path):
    sky, settings = sphere_run(tmp_path)
    path = save(tmp_path, settings)
    before = set(tmp_path.iterdir())
    output = linsep("check", path)
    assert re.search(rf"mid +143 +I +nside 8 +µK_CMB +{sky.bands[0].mask.mean():.1%} +5 +400′ \+ pixel", output)
    assert re.search(rf"high +1 +{sky.components[1].sed.response(353):.4g}", output)
    assert "memory" in output
    assert set(tmp_path.iterdir()) == before


def test_init_asks_for_what_the_files_omit_and_then_runs(tmp_path):
    (tmp_path / 'the "maps"').mkdir()
    names = ["wmap_band_imap_r9_9yr_K_v5.fits", "HFI_SkyMap_143_2048_R3.01_full.fits", "café [1].fits"]
    files = [tmp_path / 'the "maps"' / name for name in names]
    sky = np.random.default_rng(0).normal(0, 0.03, 192)
    hp.write_map(files[0], [sky, 0 * sky + 900], column_names=["TEMPERATURE", "N_OBS"], column_units=["mK", "counts"])
    hp.write_map(
        files[1], [sky / 1e3, 0 * sky + 1e-10], column_names=["I_STOKES", "II_COV"], column_units=["K_CMB", ""]
    )
    hp.write_map(files[2], 1e3 * sky)
    path = tmp_path / "runs" / "run.toml"
    hp.write_map(tmp_path / "masks.fits", [sky < 1, sky > 0], column_names=["TMASK", "PMASK"], dtype=np.uint8)
    output = linsep("init", *reversed(files), "--mask", tmp_path / "masks.fits", "-o", path)
    assert "NEEDED: mask.column, bandpass, frequency, unit, rms" in output
    assert "needs a `bandpass`" in linsep("check", path, status=2)
    assert "already exists" in linsep("init", *files, "-o", path, status=2)
    assert "one of the maps" in linsep("init", *files, "-o", files[0], "--overwrite", status=2)
    path.write_text(re.sub(r"(?m)^# (.*NEEDED)", r"\1", path.read_text(encoding="utf-8")), encoding="utf-8")
    output = linsep("check", path)
    assert re.search(r"wmap-K +22.8 .* mK +100.0% +47.6 +52.8′", output)
    assert re.search(r"planck-143 +143 .* K_CMB +100.0% +10 ", output)
    assert output.index("wmap-K") < output.index("planck-143") < output.index("café [1]")
    assert "learnt by evidence" in output
