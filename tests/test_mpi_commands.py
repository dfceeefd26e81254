"""The command line under a launcher."""

import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
from mpi_jobs import mpiexec, needs_mpi
from runs import linsep, save, skip_figures, sphere_run, summary

MAIN = "from linsep.cli import main; main()"
WITHOUT_FIGURES = "import pytest, runs; runs.skip_figures(pytest.MonkeyPatch()); "
WITHOUT_MPI4PY = "import sys; sys.modules['mpi4py'] = None; "


@pytest.fixture
def run_file(tmp_path):
    return save(tmp_path, sphere_run(tmp_path)[1])


@needs_mpi
def test_ranks_resume_a_lone_run_and_write_one_set_of_results_that_equals_its(tmp_path, monkeypatch):
    skip_figures(monkeypatch)
    _, settings = sphere_run(tmp_path, band_limited=True)
    del settings["components"]["dust"]["spectrum"]
    settings["bands"]["mid"]["unit"] = "uK_RJ"  # which the second rank reads, and warns of
    run_file, alone, spread = save(tmp_path, settings), tmp_path / "alone", tmp_path / "spread"
    linsep("sample", run_file, "-n", 2, "-o", alone)
    linsep("sample", run_file, "-n", 2, "-o", spread, "--maxiter", 1, "--tol", 1e-9, status=3)
    job = mpiexec(2, "-c", WITHOUT_FIGURES + MAIN, "sample", run_file, "-n", 2, "-o", spread)
    assert job.returncode == 0, job.stderr
    assert (job.stdout + job.stderr).count("Wrote ") == 1
    assert job.stdout.count("although its header says otherwise") == 1
    assert "after 1 iterations" in job.stdout
    assert "on each of 2 ranks" in job.stdout + job.stderr
    assert sorted(file.name for file in spread.iterdir()) == sorted(file.name for file in alone.iterdir())
    assert summary(spread)["fit"] == summary(alone)["fit"]
    for name in ("cmb_map", "dust_error", "cmb_draw-0001", "high_residual"):
        found, expected = (hp.read_map(folder / f"{name}.fits") for folder in (spread, alone))
        np.testing.assert_allclose(found, expected, atol=0.01 * expected[expected != hp.UNSEEN].std())


@needs_mpi
def test_a_file_that_only_the_second_rank_reads_ends_the_job_with_one_message(run_file):
    damaged = run_file.parent / "mid.fits"
    damaged.write_bytes(damaged.read_bytes()[:7000])
    job = mpiexec(2, "-c", MAIN, "solve", run_file, "-o", run_file.parent / "out")
    assert job.returncode == 2
    assert job.stderr.count("mid.fits") == 1
    assert "Rank 1 of 2" in job.stderr
    assert "Traceback" not in job.stderr
    assert not (run_file.parent / "out").exists()


@needs_mpi
def test_a_crash_ends_the_job_even_if_the_other_ranks_never_answer():
    script = """
import os
from linsep.cli.session import session
from linsep.operators import ranks, threads
ranks.PATIENCE = 0.2
with session() as current:
    assert threads.thread_count() == max(1, len(os.sched_getaffinity(0)) // 2) or "OMPI_COMM_WORLD_SIZE" in os.environ
    if current.leader:
        current.comm.recv(source=1)
    raise ZeroDivisionError("on one rank")
"""
    job = mpiexec(2, "-c", script, OMP_NUM_THREADS="")
    assert job.returncode != 0
    assert job.stderr.count("ZeroDivisionError: on one rank") == 1


@needs_mpi
def test_without_mpi4py_several_tasks_refuse_and_say_once_what_to_install(run_file):
    job = mpiexec(2, "-c", WITHOUT_MPI4PY + MAIN, "solve", run_file, "-o", run_file.parent / "out")
    assert job.returncode == 2
    assert job.stderr.count("pip install 'linsep[mpi]'") == 1
    assert not (run_file.parent / "out").exists()


def test_asking_for_mpi_where_it_is_missing_says_what_to_install(run_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install 'linsep[mpi]'" in linsep("solve", run_file, "--mpi", status=2)


@needs_mpi
def test_mpi_starts_only_under_a_launcher_and_refuses_one_that_it_does_not_know():
    script = """
import os, pty, sys
hook = sys.excepthook
os.environ.update(SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="4", SLURM_PTY_PORT="1")
os.dup2(pty.openpty()[1], 0)
from linsep.cli.session import session
with session() as current:  # a shell from srun --pty
    assert current.comm is None and "mpi4py" not in sys.modules and sys.excepthook is hook
del os.environ["SLURM_STEP_NUM_TASKS"], os.environ["SLURM_PTY_PORT"]
os.environ.update(MV2_COMM_WORLD_RANK="0", MV2_COMM_WORLD_SIZE="4")
with session():
    pass
"""
    job = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=240)
    assert job.returncode == 2, job.stderr
    assert "started as 4 tasks" in job.stderr
    assert "each finds itself alone" in job.stderr


def test_a_task_of_a_farm_does_its_own_work(run_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert "Mixing matrix" in linsep("check", run_file)
    assert "works alone" not in linsep("check", run_file, "--no-mpi")
