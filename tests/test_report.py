"""The report's pieces: previews and the progress bar."""

import io

import healpy as hp
import numpy as np
import pytest
from rich.console import Console

from linsep.cli.terminal import Terminal
from linsep.report import preview
from linsep.solvers.cg import Progress


def test_a_preview_is_the_mean_of_the_observed_pixels(monkeypatch):
    monkeypatch.setattr(preview, "NSIDE", 4)
    monkeypatch.setattr(preview, "_CHUNK", 256)
    monkeypatch.setattr(preview, "PATCH_SIDE", 2)
    values = np.random.default_rng(0).normal(size=12 * 16**2)
    values[:300] = hp.UNSEEN
    expected = hp.ud_grade(values, 4)
    np.testing.assert_allclose(preview.preview(values), np.where(hp.mask_bad(expected), np.nan, expected))
    patch = np.array([[1, 3, 5], [np.nan, 5, 7], [0, 2, np.nan]])
    np.testing.assert_array_equal(preview.preview(patch), [[3, 6], [1, np.nan]])


def test_the_bar_on_a_terminal_is_logarithmic_in_the_error():
    terminal, screen = Terminal(), io.StringIO()
    terminal.console = Console(file=screen, force_terminal=True, force_interactive=True, width=100)
    with terminal.task("Solving [bold]") as task:
        for iteration, error in enumerate([np.inf, 1000.0, 10.0]):
            task.solver(Progress(iteration, error, 0.1, np.zeros(1)))
        assert task._bar.tasks[0].percentage == pytest.approx(50)
    assert "iteration 2: error 10 σ" in screen.getvalue()
    assert "Solving [bold]" in screen.getvalue()
