"""Files that a released version wrote open whole, and give the same answers."""

import runpy
import shutil
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from runs import linsep, skip_figures

import linsep as ls
from linsep.model.lcdm import lcdm

TESTS = Path(__file__).resolve().parent
# The folders beside the checkout hold more, and are used where they are present.
RELEASES = [*TESTS.glob("stored/*/"), *TESTS.parents[1].glob("shared/released/*/")]


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    for file in filter(Path.is_file, request.param.rglob("*")):
        copy = tmp_path / file.relative_to(request.param)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    monkeypatch.chdir(tmp_path)
    skip_figures(monkeypatch)


@pytest.mark.parametrize(
    ("run", "results"), [("run.toml", "results"), ("learnt/evidence/fitted.toml", "learnt/evidence")]
)
def test_a_stored_run_file_gives_its_stored_alm(release, run, results):
    linsep("solve", run, "-o", "again")
    stored = hp.read_alm(f"{results}/cmb_alm.fits")
    np.testing.assert_allclose(hp.read_alm("again/cmb_alm.fits"), stored, atol=1e-3 * abs(stored).max())


def test_a_stored_checkpoint_resumes(release):
    stored = np.load("checkpoint.npz")["history"]
    solution = runpy.run_path("resume.py", run_name="__main__")["solution"]
    np.testing.assert_array_equal(solution.history[:3], stored[:3])


@pytest.mark.parametrize("lmax", [None, 12])
def test_a_checkpoint_that_left_out_the_sky_past_lmax_serves_as_a_start(tmp_path, lmax):
    def problem(rms=0.5):
        files = {"mask": stored / "sky" / "mask.fits", "fwhm": 400.0, "offsets": False}
        band = ls.Band.from_fits(stored / "sky" / "mid.fits", rms=rms, **files)
        return ls.Problem([band], [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(lcdm()), lmax)])

    stored = TESTS / "stored" / "0.1.0"
    path = shutil.copyfile(stored / f"lcdm-lmax-{lmax}.npz", tmp_path / "state.npz")
    with pytest.raises(ls.InputError, match="other inputs"):
        problem(rms=0.6).solve(checkpoint=path)
    resumed, fresh = problem().solve(checkpoint=path), problem().solve()
    np.testing.assert_array_equal(resumed.history[:3], np.load(stored / f"lcdm-lmax-{lmax}.npz")["history"][:3])
    miss = resumed.x - fresh.x
    assert miss @ fresh.system.matrix.apply(miss) <= 0.2**2
