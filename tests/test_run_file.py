"""The run file: what it means, how it refuses, and `linsep check`."""

import inspect
import re
from dataclasses import replace
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from runs import LMAX, NSIDE, linsep, power_law, save, sphere_run

import linsep as ls
from linsep.io import assemble, entries, schema
from linsep.io.bands import read_band
from linsep.io.fits_output import write_alm
from linsep.io.runfile import read_run_file
from linsep.io.sections import Section
from linsep.io.spectra import write_spectrum
from linsep.model.noise import Knee, Smoothed
from linsep.model.priors import WhitePrior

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
        (SMALL + "fwhm = 1e300", "bands.a.fwhm: must be less than or equal to 21600"),
        (SMALL + "rms = " + "[" * 5000 + "]" * 5000, "hundreds deep"),
        (SMALL + "hdu = " + "9" * 5000, "not valid TOML"),
        ("[bands.a]\n[components.x]\nsed = 'spining dust'", "Did you mean 'spinning-dust'?"),
    ],
    ids=lambda text: text[-30:],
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
    assert set(schema.BandSection.model_fields) == keywords | {"map", "simulations"}


def test_every_key_is_in_the_manual():
    page = (Path(__file__).parents[1] / "docs" / "run-file.md").read_text(encoding="utf-8")
    defined = (vars(schema) | vars(entries)).values()
    sections = [kind for kind in defined if isinstance(kind, type) and issubclass(kind, Section)]
    assert [key for section in sections for key in section.model_fields if not re.search(rf"[`\[]{key}\b", page)] == []


def test_the_manuals_ten_line_run_file_is_complete(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "run-file.md").read_text(encoding="utf-8")
    text, band, component = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    assert len(text.splitlines()) == 10
    rng = np.random.default_rng(0)
    hp.write_map(tmp_path / "mask.fits", np.ones(48), dtype=np.uint8)
    for name in re.findall(r'"(wmap_\w+.fits)"', text):
        sky = rng.normal(0, 0.05, 192)
        hp.write_map(tmp_path / name, [sky, 0 * sky + 900], column_names=["TEMPERATURE", "N_OBS"], column_units="mK")
    (tmp_path / "run.toml").write_text(text)
    linsep("check", tmp_path / "run.toml")
    assert assemble.names_to_learn(read_run_file(tmp_path / "run.toml")) == ["synchrotron", "dust"]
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
        ("bands", {"low": {"map": "mid.fits"}}, "the bands 'low' and 'mid' hold the same map"),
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


def test_seds_by_name(tmp_path):
    _, settings = sphere_run(tmp_path, polarized=True)
    (tmp_path / "sed.csv").write_text("frequency [MHz],intensity [Jy/sr]\n10e3,1.0\n1000e3,100.0\n")
    settings["components"] = {
        "AME": {"peak": 25},
        "CO": {"ratios": [[143, 2], [353, 1]]},
        "tSZ": {},
        "Radio sources": {},
        "curved synchrotron": {"curvature": -0.1},
        "mine": {"sed": "table", "table": "sed.csv", "pivot": 100},
    }
    path = save(tmp_path, settings)
    ame, co, sz, sources, curved, mine = build(path)[1]
    assert ame.sed == ls.sed.SpinningDust(pivot=30, peak=25)
    assert (co.sed, sz.sed) == (ls.sed.CO({143: 1, 353: 0.5}), ls.sed.ThermalSZ())
    assert curved.sed == ls.sed.CurvedPowerLaw(beta=-3.1, curvature=-0.1, pivot=30)
    assert mine.sed.response(217) == pytest.approx(ls.sed.PowerLaw(beta=-1, pivot=100).response(217))
    assert [c.stokes for c in (ame, co, sz, sources, curved)] == ["I", "I", "I", "I", "IQU"]
    assert sources.prior == WhitePrior()
    assert [assemble.default_fit(read_run_file(path), name) for name in ("AME", "Radio sources")] == ["slope", "theta"]
    assert assemble.sed_settings(co.sed) == {"ratios": [[143, 1], [353, 0.5]]}
    assert assemble.sed_settings(ame.sed) == {"peak": 25, "width": 0.5}


@pytest.mark.parametrize(("key", "has_hits"), [("rms", False), ("sigma0", True)])
def test_noise_that_nobody_states_starts_from_the_maps_own_scatter(tmp_path, key, has_hits):
    z = hp.pix2vec(32, np.arange(12288))[2]
    hits = 5 + 4 * z if has_hits else np.ones_like(z)
    data = 300 * z + 3 * np.random.default_rng(0).normal(size=z.size) / np.sqrt(hits)
    columns = {"T": data, "N_OBS": hits} if has_hits else {"T": data}
    hp.write_map(tmp_path / "a.fits", list(columns.values()), column_names=list(columns), column_units="mK_CMB")
    settings = {"components": ["cmb"], "bands": {"a": {"map": "a.fits", "frequency": 100}}}
    run = read_run_file(save(tmp_path, settings))
    (band,), _ = build(run.path)
    keys = assemble.fitted_band_settings(run, "a", band)
    assert assemble.bands_to_learn(run) == ["a"]
    assert keys == {key: pytest.approx(3, rel=0.05)}
    settings["bands"]["a"] |= keys
    (stated,), _ = build(save(tmp_path, settings))
    assert assemble.bands_to_learn(read_run_file(run.path)) == []
    np.testing.assert_allclose(stated.variance * stated.noise_scale, band.variance * band.noise_scale)


def test_simulations_are_paired_in_numerical_order_and_read_like_their_band(tmp_path):
    _, settings = sphere_run(tmp_path)
    settings["bands"]["mid"]["unit"] = "mK_CMB"
    for name, band in settings["bands"].items():
        band["simulations"] = f"{name}_*.fits"
        for number in (10, 9):
            hp.write_map(
                tmp_path / f"{name}_{number}.fits", np.full(12 * NSIDE**2, 1.0 * number), column_units="uK_CMB"
            )
    run = read_run_file(save(tmp_path, settings))
    found = [(label, [values[0] for values in read()]) for label, read in assemble.simulation_readers(run)]
    assert found == [("low_9", [9, 9000, 9]), ("low_10", [10, 10000, 10])]
    assert run.moved_to(tmp_path / "results")["bands"]["low"]["simulations"] == "../low_*.fits"
    (tmp_path / "high_9.fits").unlink()
    with pytest.raises(ls.InputError, match="equally many"):
        assemble.simulation_readers(run)


def test_noise_spectra_and_gains_reach_the_bands_and_come_back_as_keys(tmp_path):
    _, settings = sphere_run(tmp_path, polarized=True)
    np.savetxt(tmp_path / "noise.txt", np.c_[np.arange(2, 30), 1 + 5 / np.arange(2, 30)])
    settings["bands"]["low"] |= {"noise_spectrum": ["white", {"knee": 8, "slope": -2, "shared": "sky"}], "depth": 30}
    settings["bands"]["mid"] |= {"noise_spectrum": "noise.txt", "gain": 1.02}
    settings["bands"]["high"] |= {"noise_spectrum": {"smoothed": 400}}
    (low, mid, high), _ = build(save(tmp_path, settings))
    assert (low.noise_spectra, low.depth, low.variance) == ({"QU": Knee(8, -2, shared="sky")}, 30, None)
    assert (mid.noise_spectra["I"].values[5], mid.gain) == (2, 1.02)
    assert high.noise_spectra["QU"] == Smoothed(400)
    run = read_run_file(tmp_path / "run.toml")
    assert assemble.fitted_band_settings(run, "mid", mid) == {}
    fitted = replace(low, noise_spectrum=(None, Knee(11, -2.5, shared="sky")), gain=0.9, noise_scale=2.0)
    settings["bands"]["low"] |= assemble.fitted_band_settings(run, "low", fitted)
    (again, _, _), _ = build(save(tmp_path, settings))
    assert (again.noise_spectra, again.gain, again.noise_scale) == (fitted.noise_spectra, 0.9, 2)
