"""The commands, end to end on small skies: their results equal the library's, and their failures leave nothing."""

import errno
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from html import escape
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from runs import LMAX, RMS, contents, dust_sed, linsep, patch_run, save, skip_figures, sphere_run, summary

import linsep as ls
from linsep.cli.terminal import Task
from linsep.operators.car_layout import CarLayout
from linsep.operators.pixel_window import pixel_window
from linsep.simulate import draw_sky

EXACT = {"solve": {"tol": 1e-5}, "output": {"precision": "double"}}


@pytest.fixture
def no_figures(monkeypatch):
    skip_figures(monkeypatch)


@pytest.fixture
def never_solves(monkeypatch):
    def start():
        monkeypatch.setattr(ls.Problem, "solve", lambda *arguments, **options: pytest.fail("the solve began"))

    return start


def test_solve_writes_what_the_library_finds(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path)
    settings |= {
        "solve": {"tol": 1e-5},
        "output": {"fwhm": 600.0, "nside": 4, "pixel_window": True, "inverse_filtered": True},
    }
    output = linsep("solve", save(tmp_path, settings), "--seed", 7)
    expected, folder = ls.Problem(sky.bands, sky.components).solve(tol=1e-5), tmp_path / "run-results"
    dust, header = hp.read_map(folder / "dust_map.fits", h=True)
    beam = hp.gauss_beam(np.radians(10), LMAX) * pixel_window(4, LMAX)
    np.testing.assert_allclose(dust, hp.alm2map(hp.almxfl(expected.alm["dust"], beam), 4), atol=1e-4)
    np.testing.assert_allclose(hp.read_alm(folder / "cmb_alm.fits"), expected.alm["cmb"], atol=1e-4)
    filtered = hp.read_alm(folder / "cmb_filtered-alm.fits")
    np.testing.assert_allclose(filtered, expected.inverse_filtered("cmb"), atol=1e-5)
    np.testing.assert_allclose(hp.read_map(folder / "mid_residual.fits"), expected.residual("mid"), 1e-6, 1e-4)
    stated = {"TUNIT1": "uK_RJ", "ORDERING": "RING", "COORDSYS": "G", "FWHM": 10, "PIVOT": 353, "LMAX": LMAX}
    stated |= {"VERSION": ls.__version__, "SEED": 7, "CONVERGE": True, "TOL": 1e-5, "BETA": 1.55}
    assert {key: dict(header)[key] for key in stated} == stated
    found = summary(folder)
    assert (found["converged"], found["fit"], found["history"][-1]) == (True, "good", found["error"])
    assert found["bands"]["mid"]["chi_squared"] == pytest.approx(expected.chi_squared["mid"].value)
    assert {file.name for file in folder.iterdir()} == {*found["files"], "summary.json"}
    errors = [float(error) for error in re.findall(r"iteration \d+: error (\S+) σ", output)]
    assert errors[0] > 1e-5 >= errors[-1]
    assert "\x1b" not in output


def test_polarised_results_have_healpys_layout(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path, polarized=True)
    linsep("solve", save(tmp_path, settings | EXACT), "-o", tmp_path / "out")
    maps, header = hp.read_map(tmp_path / "out" / "dust_map.fits", field=None, h=True)
    alm = hp.read_alm(tmp_path / "out" / "dust_alm.fits", hdu=(1, 2, 3))
    np.testing.assert_allclose(maps, ls.Problem(sky.bands, sky.components).solve(tol=1e-5).map("dust"), atol=1e-4)
    np.testing.assert_allclose(maps, hp.alm2map(alm, 8), atol=1e-9)
    assert (dict(header)["POLCCONV"], dict(header)["TTYPE3"]) == ("COSMO", "U_STOKES")
    assert "<figcaption>dust at 353 GHz, U<" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")


def test_offsets_and_templates_come_back_with_errors(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path, band_limited=True)
    template = np.random.default_rng(3).normal(0, 10, 768)
    hp.write_map(tmp_path / "template.fits", template)
    hp.write_map(tmp_path / "low.fits", sky.bands[0].data + 500 + 2 * template, column_units="uK_CMB", overwrite=True)
    settings["bands"]["low"] |= {"frequency": 70, "offsets": "monopole", "templates": {"spur": "template.fits"}}
    assert "±" in linsep("solve", save(tmp_path, settings))
    low = summary(tmp_path / "run-results")["bands"]["low"]
    for name, true in {"monopole": 500, "spur": 2}.items():
        assert abs(low["amplitudes"][name] - true) < 4 * low["amplitude_errors"][name] < 0.1 * true


@pytest.mark.parametrize("method", ["cg", "relaxation", "svd"])
def test_a_patch_keeps_its_place_on_the_sky(tmp_path, no_figures, method):
    bands, settings = patch_run(tmp_path)
    priors = [ls.LaplacianPrior(0.1), ls.LaplacianPrior(0.2)]
    if method == "svd":
        priors, settings["components"] = [None, None], {"cmb": {"prior": "flat"}, "dust": {"prior": "flat"}}
    output = linsep("solve", save(tmp_path, settings | EXACT | {"solve": {"tol": 1e-5, "method": method}}))
    components = [ls.Component("cmb", ls.sed.CMB(), priors[0]), ls.Component("dust", dust_sed(), priors[1])]
    image, header = fits.getdata(tmp_path / "run-results" / "cmb_map.fits", header=True)
    np.testing.assert_allclose(image, ls.Problem(bands, components).solve(tol=1e-5).map("cmb"), atol=1e-3)
    assert WCS(header).wcs_pix2world(11, 8, 0) == pytest.approx([120, 40])
    assert (header["BUNIT"], header["METHOD"]) == ("uK_CMB", method)
    assert summary(tmp_path / "run-results")["pixels_by_rank"] == [12, 0, 18 * 24 - 12]
    assert ("pixels are undetermined" in output) == (method == "svd")


def test_patches_that_lie_apart_or_are_used_twice_are_refused_unless_the_user_insists(tmp_path, no_figures):
    _, settings = patch_run(tmp_path)
    image, header = fits.getdata(tmp_path / "low.fits", header=True)
    header["CRVAL2"] += 0.3
    fits.append(tmp_path / "low.fits", image, header)
    settings["bands"]["low"]["hdu"] = 1
    assert "pixels apart" in linsep("check", save(tmp_path, settings), status=2)
    settings["bands"]["low"]["ignore_wcs"] = True
    settings["bands"]["again"] = dict(settings["bands"]["mid"])
    assert "hold the same map" in linsep("check", save(tmp_path, settings), status=2)
    settings["bands"]["again"]["same_map"] = True
    linsep("solve", save(tmp_path, settings))
    assert fits.getheader(tmp_path / "run-results" / "cmb_map.fits")["CRVAL2"] == pytest.approx(40.3)


def test_sample_writes_the_librarys_draws_and_errors(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path)
    linsep("sample", save(tmp_path, settings | EXACT), "-n", 3, "--seed", 4)
    draws, folder = ls.Problem(sky.bands, sky.components).sample(3, 4, tol=1e-5), tmp_path / "run-results" / "sample"
    np.testing.assert_allclose(hp.read_map(folder / "cmb_draw-0002.fits"), draws[2].map("cmb"), atol=1e-3)
    np.testing.assert_allclose(hp.read_map(folder / "dust_error.fits"), draws.error_map("dust"), atol=1e-3)
    linsep("sample", tmp_path / "run.toml", "-n", 2, "--overwrite")
    assert not (folder / "cmb_draw-0002.fits").exists()


def test_indices_finds_the_index(tmp_path, no_figures):
    _, settings = patch_run(tmp_path, frequencies={"a": 100.0, "b": 143.0, "c": 217.0, "d": 353.0}, beta=1.7)
    path = save(tmp_path, settings)
    assert "Did you mean 'dust'?" in linsep("indices", path, "--fit", "dusty", status=2)
    linsep("indices", path, "--fit", "dust", "--method", "global")
    folder = tmp_path / "run-results" / "indices"
    assert np.median(fits.getdata(folder / "dust_index.fits")) == pytest.approx(1.7, abs=0.02)
    assert summary(folder)["indices"]["components"]["dust"]["mean"] == pytest.approx(1.7, abs=0.02)
    bounded = save(tmp_path, settings | {"indices": {"bounds": {"dust": [1.2, 1.68]}}})
    output = linsep("indices", bounded, "--fit", "dust", "--method", "global", "--overwrite")
    assert "on a bound in 100%" in output
    assert "The model fits." not in output
    assert fits.getheader(folder / "cmb_map.fits")["FIT"] == "bad"


def test_a_bad_fit_is_said_plainly(tmp_path, no_figures):
    _, settings = sphere_run(tmp_path, band_limited=True)
    settings["bands"]["low"]["rms"] = 2.0
    settings["components"]["dust"]["theta"] = 30.0
    output = linsep("solve", save(tmp_path, settings))
    for file in ("cmb_map", "dust_alm", "mid_residual"):
        assert fits.getheader(tmp_path / "run-results" / f"{file}.fits", 1)["FIT"] == "bad"
    page = (tmp_path / "run-results" / "report.html").read_text(encoding="utf-8")
    for text in (output, page):
        assert re.search(r"The model fits badly.*too high in low \(", text)
        assert "The prior of dust is too tight" in text
    assert summary(tmp_path / "run-results")["fit"] == "bad"


def test_names_stay_text(tmp_path):
    _, settings = sphere_run(tmp_path)
    bands = ["../../é/$\\frac{$", "[bold]x[/red] :smile: \x1b[2J", "../../É/$\\frac{$"]
    names = ["<script>alert('&')</script>" * 5, "/tmp/塵 dust"]
    settings["bands"] = dict(zip(bands, settings["bands"].values(), strict=True))
    cmb, dust = settings["components"].values()
    settings["components"] = {names[0]: cmb | {"sed": "cmb"}, names[1]: dust | {"sed": "dust"}}
    path, folder = save(tmp_path, settings | {"title": "</title>{{ 7 * 7 }}"}), tmp_path / "a" / "b" / "out"
    before = set(contents(tmp_path))
    output = linsep("solve", path, "-o", folder)
    written = {tmp_path / file for file in set(contents(tmp_path)) - before}
    assert {file.parent for file in written} == {folder}
    assert len({file.name.casefold() for file in written}) == 3 + 2 * 2 + 2
    assert "[bold]x[/red] :smile: \\x1b[2J" in output
    page, found = (folder / "report.html").read_text(encoding="utf-8"), summary(folder)
    assert "<script" not in page
    assert escape("</title>{{ 7 * 7 }}") in page
    assert page.count('src="data:image/') == page.count("src=") == 3 + 2 * 2 + 3
    for table, kind, keyword in (("components", "map", "COMPNAME"), ("bands", "residual", "BAND")):
        for name in settings[table]:
            header = fits.getheader(folder / f"{found[table][name]['stem']}_{kind}.fits", 1)
            assert header[keyword].encode().decode("unicode_escape") == name


def test_earlier_results_and_inputs_are_protected_before_the_solve(tmp_path, no_figures, never_solves):
    _, settings = sphere_run(tmp_path)
    path = save(tmp_path, settings)
    linsep("solve", path)
    (tmp_path / "run-results" / "notes.txt").write_text("mine")
    settings["components"]["cmb2"] = settings["components"].pop("cmb") | {"sed": "cmb"}
    linsep("solve", save(tmp_path, settings), "--overwrite")
    left = {file.name for file in (tmp_path / "run-results").glob("[cn]*")}
    assert left == {"cmb2_map.fits", "cmb2_alm.fits", "notes.txt"}
    never_solves()
    settings["components"]["cmb2"]["mean"] = {"map": "run-results/cmb2_map.fits"}
    reuse, too_fine = save(tmp_path, settings, "reuse.toml"), save(tmp_path, patch_settings(tmp_path), "patch.toml")
    before = contents(tmp_path)
    assert "--overwrite" in linsep("solve", path, status=2)
    assert "is an input" in linsep("solve", reuse, "-o", tmp_path / "run-results", "--overwrite", status=2)
    assert "cannot be written" in linsep("solve", path, "-o", tmp_path / "mask.fits" / "out", status=2)
    for command in ("solve", "check"):
        assert "has no nside" in linsep(command, too_fine, status=2)
    assert "--tol must be greater than 0" in linsep("solve", path, "--tol", 0, status=2)
    assert contents(tmp_path) == before
    assert not (tmp_path / "patch-results").exists()


def patch_settings(folder):
    (folder / "patch").mkdir()
    return patch_run(folder / "patch")[1] | {"data_folder": "patch", "output": {"nside": 8}}


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, no_figures, never_solves, monkeypatch):
    path = save(tmp_path, sphere_run(tmp_path)[1])
    linsep("solve", path)
    before = contents(tmp_path)

    def fill_up(file, *arguments, **options):
        Path(file).write_bytes(b"SIMPLE")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("linsep.io.fits_output.write_alm", fill_up)
    assert "No space left on device" in linsep("solve", path, "--overwrite", "--tol", 1, status=1)
    assert contents(tmp_path) == before
    never_solves()
    monkeypatch.setattr("shutil.disk_usage", lambda path: type("Usage", (), {"free": 100}))
    assert "Make room" in linsep("solve", path, "--overwrite", status=2)


def test_no_convergence_leaves_nothing_that_looks_finished(tmp_path, no_figures):
    path = save(tmp_path, sphere_run(tmp_path)[1])
    assert "Not converged" in linsep("solve", path, "--maxiter", 1, status=3)
    assert {file.name for file in (tmp_path / "run-results").iterdir()} == {"not-converged.html", "checkpoint.npz"}
    assert "after 1 iterations" in linsep("solve", path)
    assert not (tmp_path / "run-results" / "not-converged.html").exists()


def test_an_interrupted_run_resumes(tmp_path, no_figures, monkeypatch):
    sky, settings = sphere_run(tmp_path)
    settings |= EXACT | {"solve": {"tol": 1e-5, "checkpoint_interval": 0}}
    path, folder = save(tmp_path, settings), tmp_path / "run-results"

    def press_ctrl_c(self, state):
        if state.iteration == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Task, "solver", press_ctrl_c)
        assert "resumes from" in linsep("solve", path, status=130)
    assert [file.name for file in folder.iterdir()] == ["checkpoint.npz"]
    saved = (folder / "checkpoint.npz").read_bytes()
    assert "after 3 iterations" in linsep("solve", path)
    expected = ls.Problem(sky.bands, sky.components).solve(tol=1e-5).map("cmb")
    np.testing.assert_allclose(hp.read_map(folder / "cmb_map.fits"), expected, atol=1e-3)
    assert not (folder / "checkpoint.npz").exists()

    (folder / "checkpoint.npz").write_bytes(saved)
    settings["every_band"]["rms"] = 6.0
    assert "--restart" in linsep("solve", save(tmp_path, settings), "--overwrite", status=2)
    assert "resuming" not in linsep("solve", path, "--overwrite", "--restart")


def test_learnt_priors_survive_in_the_checkpoint_and_resume_under_another_tolerance(tmp_path, no_figures, monkeypatch):
    _, settings = sphere_run(tmp_path, band_limited=True)
    del settings["components"]["dust"]["spectrum"]
    path, folder = save(tmp_path, settings), tmp_path / "run-results"
    assert "resumes from" in linsep("solve", path, "--maxiter", 1, "--tol", 1e-6, status=3)
    kept = contents(folder)
    linsep("evidence", path, "-o", folder)
    assert all((folder / name).read_bytes() == kept[Path(name)] for name in ("checkpoint.npz", "checkpoint-fit.npz"))
    assert "after 1 iterations" in linsep("solve", path, "--tol", 0.01, "--overwrite")
    assert not list(folder.glob("checkpoint*"))


def test_fitted_seds_and_gains_are_written_down(tmp_path, no_figures):
    _, settings = sphere_run(tmp_path, band_limited=True)
    settings["components"]["dust"] |= {"beta": 1.3, "fit_sed": ["beta"]}
    settings["bands"]["low"]["gain"] = 1.1
    linsep(
        "evidence", save(tmp_path, settings | {"evidence": {"gains": ["low"]}}), "--fit", "dust", "-o", tmp_path / "a"
    )
    found, fitted = summary(tmp_path / "a")["evidence"], tomllib.loads((tmp_path / "a" / "fitted.toml").read_text())
    assert fitted["components"]["dust"]["beta"] == found["sed_parameters"]["dust"]["beta"]
    assert abs(fitted["components"]["dust"]["beta"] - 1.55) < 4 * found["sed_parameters_error"]["dust"]["beta"]
    assert fitted["bands"]["low"]["gain"] == pytest.approx(1, abs=0.03)
    linsep("solve", tmp_path / "a" / "fitted.toml", "-o", tmp_path / "b")
    first, again = (hp.read_map(tmp_path / where / "cmb_map.fits") for where in "ab")
    np.testing.assert_allclose(again, first, atol=0.1)


def test_the_demo_can_be_run_again_and_respects_edits(tmp_path, no_figures, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("linsep.report.plots.draw_map", lambda *arguments: None)
    output = linsep("demo", "--nside", 8)
    assert float(re.search(r"(?m)^cmb .* (\S+) *$", output)[1]) > 0.97
    assert "The model fits." in output
    assert (tmp_path / "linsep-demo" / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert "dust Q" in linsep("demo", "--nside", 8, "--polarized")
    assert not list(tmp_path.rglob("freefree*"))
    with (tmp_path / "linsep-demo" / "run.toml").open("a") as file:
        file.write("fwhm = 60\n")
    assert "--overwrite" in linsep("demo", status=2)
    linsep("demo", "--nside", 8, "--overwrite")
    assert (tmp_path / "linsep-demo" / "run-edited-1.toml").read_text().endswith("fwhm = 60\n")
    assert [file.name for file in tmp_path.iterdir()] == ["linsep-demo"]


def test_files_of_others_are_not_taken_for_earlier_results(tmp_path, no_figures):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "summary.json").write_text('{"files": ["mine.fits"]}')
    (tmp_path / "results" / "mine.fits").write_text("mine")
    assert "may not be the demo's" in linsep("demo", "-o", tmp_path, status=2)
    path = save(tmp_path, sphere_run(tmp_path)[1])
    assert "is not linsep's" in linsep("solve", path, "-o", tmp_path / "results", "--overwrite", status=2)
    assert "may not be the demo's" in linsep("demo", "-o", tmp_path, "--overwrite", status=2)


def test_a_checkpoint_that_a_command_does_not_use_is_left_alone(tmp_path, no_figures):
    path = save(tmp_path, sphere_run(tmp_path)[1] | {"solve": {"checkpoint": False}})
    for name in ("checkpoint.npz", "not-converged.html"):
        (tmp_path / name).write_text("mine")
    linsep("solve", path, "-o", tmp_path, "--restart")
    assert (tmp_path / "checkpoint.npz").read_text() == (tmp_path / "not-converged.html").read_text() == "mine"


def test_a_folder_whose_name_is_not_utf8_serves(tmp_path, no_figures):
    folder = tmp_path / os.fsdecode("données".encode("latin-1"))
    folder.mkdir()
    path = save(folder, sphere_run(folder)[1], os.fsdecode(b"\xe9.toml"))
    linsep("solve", path, "-o", folder / "out")
    assert summary(folder / "out")["run_file"] == str(path)
    assert "not UTF-8" in linsep("evidence", path, "-o", tmp_path / "out", status=2)


def test_the_module_runs_and_survives_a_narrow_encoding():
    environment = {"PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "linsep", "solve", "--help"]
    assert "--overwrite" in subprocess.run(command, capture_output=True, text=True, env=environment, check=True).stdout


def test_wmap_gives_plancks_cmb(tmp_path, shared_data, no_figures):
    for file in (*shared_data.glob("wmap9_n128/*"), *shared_data.glob("masks/com_mask*")):
        (tmp_path / file.name).symlink_to(file)
    run = shutil.copy(Path(__file__).parents[1] / "docs" / "examples" / "wmap.toml", tmp_path)
    linsep("solve", run, "-o", tmp_path / "results")
    smica = hp.read_map(shared_data / "cmb_reference_n128" / "map_smica_nside_128.fits", dtype=float)
    kept = hp.read_map(shared_data / "masks" / "com_mask_cutoff_0.9_nside_128.fits") > 0.5
    difference = np.where(kept, hp.read_map(tmp_path / "results" / "cmb_map.fits") - smica, hp.UNSEEN)
    assert hp.remove_dipole(difference)[kept].std() < 7.0


def test_wmap_polarisation_runs_end_to_end(tmp_path, shared_data, no_figures):
    maps = {name: f"wmap7_n32/wmap_band_iqumap_r9_7yr_{name}_v4_udgraded32.fits" for name in "VW"}
    mask = {"file": "masks/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits", "column": 0}
    settings = {
        "data_folder": str(shared_data),
        "every_band": {"stokes": "IQU", "unit": "mK_CMB", "mask": mask, "rms": [0.02, 0.006, 0.006], "fwhm": 21.0},
        "bands": {name: {"map": maps[name], "frequency": nu} for name, nu in (("V", 60.8), ("W", 93.5))},
        "components": {"cmb": {"lmax": 64}},
    }
    linsep("solve", save(tmp_path, settings))
    cmb = hp.read_map(tmp_path / "run-results" / "cmb_map.fits", field=None)
    seen = hp.read_map(shared_data / mask["file"]) > 0.999
    assert np.corrcoef(cmb[0, seen], hp.read_map(shared_data / maps["W"])[seen])[0, 1] > 0.8
    assert 0 < cmb[1:].std() < 1  # the prior allows a fraction of a µK at these scales


def test_fitted_values_give_the_same_maps_again(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path, band_limited=True)
    settings["components"]["dust"]["theta"] = 10.0
    settings["bands"]["low"]["noise_scale"] = 4.0
    path = save(tmp_path, settings | {"evidence": {"noise": ["low"]}, "solve": {"tol": 0.01}})
    assert "Did you mean 'dust'?" in linsep("evidence", path, "--fit", "dusty=slope", status=2)
    assert "ln Z = " in linsep("evidence", path, "--fit", "dust", "--log-evidence")
    folder = tmp_path / "run-results" / "evidence"
    fitted = summary(folder)["evidence"]
    assert list(fitted["theta"]) == ["dust"]
    assert abs(np.log(fitted["theta"]["dust"])) < 3 * fitted["theta_error"]["dust"]
    assert fitted["noise_scale"]["low"] == pytest.approx(1 / 4, rel=0.2)
    assert "dust: ln Z against θ" in (folder / "report.html").read_text(encoding="utf-8")
    folder = folder.rename(folder.with_name("kept"))
    assert "evidence..." not in linsep("solve", folder / "fitted.toml", "-o", tmp_path / "again")
    first, again = (hp.read_map(where / "dust_map.fits") for where in (folder, tmp_path / "again"))
    np.testing.assert_allclose(again, first, atol=1e-3 * sky.map("dust").std())


def test_a_foreground_with_no_spectrum_learns_one(tmp_path, no_figures):
    _, settings = sphere_run(tmp_path, polarized=True)
    del settings["components"]["dust"]["spectrum"]
    linsep("solve", save(tmp_path, settings))
    fitted = summary(tmp_path / "run-results")["evidence"]
    assert list(fitted["theta"]) == ["dust"]
    assert np.all(np.abs(np.array(fitted["slope"]["dust"]) + 2.7) < 3 * np.array(fitted["slope_error"]["dust"]))
    assert "learnt" not in linsep("check", tmp_path / "run-results" / "fitted.toml")


def test_a_band_with_no_noise_learns_its_level(tmp_path, no_figures):
    _, settings = sphere_run(tmp_path, band_limited=True)
    for name in ("mid", "high"):
        settings["bands"][name]["rms"] = settings["every_band"]["rms"]
    del settings["every_band"]["rms"]
    linsep("solve", save(tmp_path, settings))
    fitted = tomllib.loads((tmp_path / "run-results" / "fitted.toml").read_text(encoding="utf-8"))
    assert fitted["bands"]["low"]["rms"] == pytest.approx(RMS, rel=0.1)


def test_batch_separates_each_simulation_as_the_library_does(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path)
    for band in sky.bands:
        settings["bands"][band.name]["simulations"] = f"{band.name}_?.fits"
        for label, factor in (("a", -1), ("b", 0.5)):
            hp.write_map(tmp_path / f"{band.name}_{label}.fits", factor * band.data, column_units="uK_CMB")
    linsep("batch", save(tmp_path, settings | EXACT), "--component", "cmb")
    folder, expected = tmp_path / "run-results" / "batch", ls.Problem(sky.bands, sky.components).solve(tol=1e-5)
    np.testing.assert_allclose(hp.read_map(folder / "cmb_sim-0000.fits"), -expected.map("cmb"), atol=1e-3)
    np.testing.assert_allclose(hp.read_alm(folder / "cmb_sim-0001-alm.fits"), expected.alm["cmb"] / 2, atol=1e-3)
    assert [row["label"] for row in summary(folder)["batch"]] == ["low_a", "low_b"]
    assert not list(folder.glob("dust_sim*"))


def test_car_and_healpix_bands_each_keep_their_grid(tmp_path, no_figures):
    sky, settings = sphere_run(tmp_path)
    layout = CarLayout((12, 30), 8.0, 5.0, 25.0, -72, "G")
    blank = replace(sky.bands[1], name="ground", data=np.zeros(layout.shape), mask=None, wcs=layout.wcs())
    bands = draw_sky([*sky.bands, blank], sky.components, seed=1).bands
    fits.writeto(tmp_path / "car.fits", bands[-1].data, fits.Header(layout.cards() | {"BUNIT": "uK_CMB"}))
    for band in bands[:-1]:
        hp.write_map(tmp_path / f"{band.name}.fits", band.data, column_units="uK_CMB", coord="G", overwrite=True)
        settings["bands"][band.name] |= {"frequency": band.frequency, "mask": "mask.fits"}
    del settings["every_band"]["mask"]
    settings["bands"]["ground"] = {"map": "car.fits", "frequency": 143.0}
    assert "The model fits." in linsep("sample", save(tmp_path, settings | EXACT), "-n", 2, "-o", tmp_path / "car")
    expected = ls.Problem(bands, sky.components).solve(tol=1e-5)
    image, header = fits.getdata(tmp_path / "car" / "cmb_map.fits", header=True)
    np.testing.assert_allclose(image, expected.map("cmb"), atol=1e-3)
    assert CarLayout.of(WCS(header), image.shape).matches(layout)
    assert fits.getdata(tmp_path / "car" / "ground_residual.fits").shape == layout.shape
    assert hp.read_map(tmp_path / "car" / "low_residual.fits").size == 768
    settings["output"] = {"grid": "low", "precision": "double"}
    linsep("solve", save(tmp_path, settings | {"solve": {"tol": 1e-5}}), "-o", tmp_path / "healpix")
    np.testing.assert_allclose(hp.read_map(tmp_path / "healpix" / "cmb_map.fits"), expected.map("cmb", 8), atol=1e-3)
