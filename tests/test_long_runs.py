"""Checkpoints, and the refusal of solves that cannot fit."""

import errno
import os
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dense import Dense, sphere_sky

import linsep as ls
from linsep.operators import recycling
from linsep.simulate import planck_like

BANDS, COMPONENTS = sphere_sky(noise=1e-3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.npz"


def solve(path, bands=BANDS, components=COMPONENTS, **options):
    return ls.Problem(bands, components).solve(checkpoint=path, **options)


def assert_resumes(path, done):
    seen = []
    solution = solve(path, progress=seen.append)
    assert seen[0].iteration == done
    assert len(solution.history) == solution.iterations + 1
    assert Dense(BANDS, COMPONENTS).error(solution) <= 0.1


def test_a_killed_run_resumes(path):
    script = (
        "import os, signal, sys, dense, linsep\n"
        "die = lambda now: now.iteration == 5 and os.kill(os.getpid(), signal.SIGKILL)\n"
        "problem = linsep.Problem(*dense.sphere_sky(noise=1e-3))\n"
        "problem.solve(checkpoint=sys.argv[1], checkpoint_interval=0, progress=die)"
    )
    run = subprocess.run([sys.executable, "-c", script, path], cwd=Path(__file__).parent, check=False)
    assert run.returncode == -signal.SIGKILL
    assert_resumes(path, 5)


def test_ctrl_c_and_the_iteration_limit_save_at_once(path):
    def interrupt(now):
        if now.iteration == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(path, progress=interrupt)
    with pytest.raises(ls.ConvergenceError) as caught:
        solve(path, maxiter=2)
    assert caught.value.last.iterations == 5
    assert_resumes(path, 5)


def test_finished_draws_are_not_drawn_again(path):
    def draws(seed=3, tol=0.1, interval=0):
        steps = []
        saving = {"checkpoint": path, "checkpoint_interval": interval}
        found = ls.Problem(BANDS, COMPONENTS).sample(3, seed, tol, progress=steps.append, **saving)
        steps.clear()  # those of the mean
        return found, steps

    draws(interval=600)[0][0]
    assert list(path.parent.iterdir()) == [path]
    first = draws()[0][:2]
    again, steps = draws()
    np.testing.assert_allclose([draw.x for draw in again[:2]], [draw.x for draw in first], atol=1e-4)
    assert not steps
    for other, steps in (draws(seed=4), draws(tol=1e-3)):
        assert other[0].error <= other[0].tol
        assert steps


def test_a_finished_solve_is_not_repeated(path):
    assert solve(path, tol=0.01).iterations == solve(path).iterations


def changed(array, where, factor):
    array = array.copy()
    array[where] *= factor
    return array


PIXEL = np.flatnonzero(BANDS[0].mask)[7]


@pytest.mark.parametrize(
    "other",
    [
        {"bands": [replace(BANDS[0], data=changed(BANDS[0].data, PIXEL, 1.001)), *BANDS[1:]]},
        {"bands": [replace(BANDS[0], mask=changed(BANDS[0].mask, PIXEL, False)), *BANDS[1:]]},
        {"bands": [replace(BANDS[0], beam=changed(BANDS[0].beam, 9, 0.999)), *BANDS[1:]]},
        {"components": [COMPONENTS[0], replace(COMPONENTS[1], prior=replace(COMPONENTS[1].prior, theta=1.001))]},
        {"components": [COMPONENTS[0], replace(COMPONENTS[1], lmax=9)]},
    ],
)
def test_a_checkpoint_from_other_inputs_is_refused_and_kept(path, other):
    solve(path)
    before = path.read_bytes()
    with pytest.raises(ls.InputError, match="other inputs"):
        solve(path, **other)
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:2500] + b"oops" + b[2504:]])
def test_a_damaged_checkpoint_is_refused(path, damage):
    solve(path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ls.InputError, match=r"state.npz is damaged.*delete it"):
        solve(path)


def test_a_later_format_is_refused(path):
    np.savez(path, format_version=2)
    with pytest.raises(ls.InputError, match="format version 2"):
        solve(path)


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(path, monkeypatch):
    with pytest.raises(ls.ConvergenceError):
        solve(path, maxiter=4)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"cannot write the checkpoint.*No space left"):
            solve(path, checkpoint_interval=0)
    assert list(path.parent.iterdir()) == [path]
    assert_resumes(path, 4)


def test_a_missing_folder_is_refused_before_the_solve(path):
    with pytest.raises(ls.InputError, match="does not exist"):
        solve(path / "state.npz")


def test_a_solve_that_cannot_fit_is_refused_before_its_set_up():
    needed = ls.Problem(BANDS, COMPONENTS).estimate_resources().memory_bytes
    problem = ls.Problem(BANDS, COMPONENTS, memory_limit=needed - 1)
    with pytest.raises(ls.InputError, match="GiB more memory"):
        problem.solve()
    assert "solver" not in vars(problem)
    assert ls.Problem(BANDS, COMPONENTS, memory_limit=needed).solve().converged


@pytest.mark.parametrize("polarized", [False, True])
def test_the_estimate_counts_what_a_solve_allocates(polarized, restore_threads):
    def problem(nside):
        sky = planck_like(nside, polarized=polarized)
        return ls.Problem(sky.bands, sky.components)

    ls.set_threads(1)  # small bands would otherwise run side by side
    problem(64).solve(tol=1e9)  # compiles the kernels
    recycling._idle.clear()
    fresh = problem(128)
    tracemalloc.start()
    fresh.solve(tol=1e3)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 < fresh.estimate_resources().memory_bytes / allocated < 1.2


def test_the_estimate_counts_the_vectors_of_templates_and_dead_modes():
    def memory(bands=BANDS, components=COMPONENTS):
        return ls.Problem(bands, components).estimate_resources().memory_bytes

    cmb, dust = COMPONENTS
    dead = replace(cmb, prior=ls.HarmonicPrior(cmb.prior.cl * (np.arange(15) > 1)))
    fitted = replace(BANDS[0], templates={"t": np.arange(192.0)})
    assert memory(components=[dead, dust]) - memory() == 4 * 4 * 346
    assert memory([fitted, *BANDS[1:]]) - memory() == 3 * 8 * 346
