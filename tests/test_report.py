"""The report's pieces: previews, the verdict, file names and the progress bar."""

import io

import healpy as hp
import numpy as np
import pytest
from rich.console import Console

from linsep.cli.terminal import Terminal
from linsep.io.atomic import atomic_write
from linsep.io.output import OutputFolder, file_stems
from linsep.report import preview, verdict
from linsep.solution import ChiSquared
from linsep.solvers.cg import Progress


def test_a_preview_is_the_mean_of_the_observed_pixels(monkeypatch):
    monkeypatch.setattr(preview, "NSIDE", 4)
    monkeypatch.setattr(preview, "_CHUNK", 256)
    monkeypatch.setattr(preview, "PATCH_SIDE", 2)
    values = np.random.default_rng(0).normal(size=12 * 16**2)
    values[:300] = hp.UNSEEN
    expected = hp.ud_grade(values, 4)
    np.testing.assert_allclose(preview.preview(values, patch=False), np.where(hp.mask_bad(expected), np.nan, expected))
    patch = np.array([[1, 3, 5], [np.nan, 5, 7], [0, 2, np.nan]])
    np.testing.assert_array_equal(preview.preview(patch, patch=True), [[3, 6], [1, np.nan]])


@pytest.mark.parametrize(
    ("value", "count", "unknowns", "level"),
    [
        (1e6, 10**6, 1000, "good"),
        (1.3e6, 10**6, 1000, "bad"),
        (70, 50, 10, "good"),  # high, but by chance
        (3e5, 10**6, 750_000, "good"),  # the fit absorbs the rest
        (3e5, 10**6, 1000, "caution"),
        (1e-9, 1000, 1000, "caution"),
        (np.nan, 1000, 10, "bad"),
    ],
)
def test_the_verdict_on_chi_squared(value, count, unknowns, level):
    assert verdict.judge_bands({"band": ChiSquared(value, count)}, unknowns).level == level


def test_file_stems_are_distinct_and_harmless():
    stems = file_stems(["a b", "a/b", "A_B", "a_b-2", "..", "", "-rf", "poussière", "poussie\u0300re", "é" * 300])
    assert list(stems.values())[:-1] == [
        *("a_b", "a_b-2", "A_B-3", "a_b-2-2", "unnamed", "unnamed-2", "rf", "poussière", "poussière-2")
    ]
    assert len(stems["é" * 300].encode()) < 200


def test_a_failed_atomic_write_changes_nothing(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), atomic_write(tmp_path / "file") as stream:
        stream.write(b"new")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def test_two_runs_into_one_folder_both_survive(tmp_path):
    first, second = (OutputFolder(tmp_path, ["map"]) for _ in range(2))
    first.stage("map").write_text("first")
    second.stage("map").write_text("second")
    first.publish({})
    with pytest.raises(ValueError, match="This run's are in"):
        second.publish({})
    second.discard()
    assert sorted(file.read_text() for file in tmp_path.rglob("map")) == ["first", "second"]
    assert (tmp_path / "map").read_text() == "first"


def test_the_bar_on_a_terminal_is_logarithmic_in_the_error():
    terminal, screen = Terminal(), io.StringIO()
    terminal.console = Console(file=screen, force_terminal=True, force_interactive=True, width=100)
    with terminal.task("Solving [bold]") as task:
        for iteration, error in enumerate([np.inf, 1000.0, 10.0]):
            task.solver(Progress(iteration, error, 0.1, np.zeros(1)))
        assert task._bar.tasks[0].percentage == pytest.approx(50)
    assert "iteration 2: error 10 σ" in screen.getvalue()
    assert "Solving [bold]" in screen.getvalue()
