"""Real jobs on 1, 2 and 3 ranks give the same results. tests/mpi_cases.py is what they run."""

import pickle

import healpy as hp
import mpi_cases
import numpy as np
import pytest
from mpi_cases import SKIES, TOL
from mpi_jobs import mpiexec, needs_mpi

import linsep as ls
from linsep.simulate import planck_like

pytestmark = needs_mpi
several = pytest.mark.parametrize("ranks", [2, 3])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("mpi"), np.random.default_rng(0)
    columns = [*(1e3 * rng.normal(size=(3, 768))), *rng.uniform(1e6, 2e6, (3, 768))]
    names, units = ["I_STOKES", "Q_STOKES", "U_STOKES", "II_COV", "QQ_COV", "UU_COV"], ["uK_CMB"] * 3 + ["uK_CMB^2"] * 3
    hp.write_map(folder / "band.fits", columns, nest=True, column_names=names, column_units=units, dtype=np.float32)
    return folder


def run(folder, ranks, *cases):
    job = mpiexec(ranks, mpi_cases.__file__, folder, *cases)
    assert job.returncode == 0, job.stderr
    first, *others = (pickle.loads((folder / f"rank {rank} of {ranks}").read_bytes()) for rank in range(ranks))
    for other in others:
        np.testing.assert_equal(other, first)
    return first


@pytest.fixture(scope="module")
def found(folder):
    """By number of ranks. Each job resumes the checkpoint of the one before."""
    return {ranks: run(folder, ranks) for ranks in (1, 3, 2)} | {4: run(folder, 4, "draws", "own_problems")}


def distance(sky, a, b):
    return np.sqrt((a - b) @ ls.Problem(*sky).system.matrix.apply(a - b))


def close(actual, expected, share):
    scale = np.abs(expected[np.abs(expected) < 1e20]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * scale)


@several
def test_transforms_in_batches_and_messages_in_pieces_are_exact(found, ranks):
    for name, expected in found[1]["primitives"].items():
        close(found[ranks]["primitives"][name], expected, 1e-14)


@several
def test_neighbours_and_changes_of_grid_are_the_same_on_any_ranks(found, ranks):
    for name, expected in found[1]["stencils"].items():
        np.testing.assert_array_equal(found[ranks]["stencils"][name], expected)


def test_white_noise_drawn_run_by_run_is_white_and_the_same_on_any_ranks(found):
    for name in ("normal", "signs"):
        values = found[3]["noise"][name]
        np.testing.assert_array_equal(values, found[1]["noise"][name])
        spectrum = hp.anafast(values, lmax=100, iter=0) * values.size / (4 * np.pi)
        assert np.average(spectrum, weights=2 * np.arange(101) + 1) == pytest.approx(1, abs=0.05)
        assert values.var() == pytest.approx(1, abs=0.015)


@several
@pytest.mark.parametrize("sky", SKIES)
def test_the_same_solution_in_as_many_iterations(found, ranks, sky):
    spread, alone = found[ranks]["solves"][sky], found[1]["solves"][sky]
    assert distance(SKIES[sky](), spread["x"], alone["x"]) <= 2 * TOL
    # Rounding moves the templates' part of M by 1e-3, and that can move a long solve by a few iterations.
    assert spread["iterations"] == pytest.approx(alone["iterations"], abs=2, rel=0.15)
    for name in ("preconditioned", "alm", "map", "map at root", "spectrum", "residual"):
        close(spread[name], alone[name], 1e-2)
    for band, chi_squared in alone["chi_squared"].items():
        assert spread["chi_squared"][band].count == chi_squared.count
        assert spread["chi_squared"][band].value == pytest.approx(chi_squared.value, rel=1e-3)
    for band, amplitudes in alone["amplitudes"].items():
        assert spread["amplitudes"][band] == pytest.approx(amplitudes, rel=1e-2, abs=1e-2)


@pytest.mark.parametrize(("ranks", "groups"), [(2, 1), (2, 2), (3, 1), (3, 3), (4, 2)])
def test_the_same_draws_however_the_ranks_are_grouped(found, ranks, groups):
    spread, alone, sky = found[ranks]["draws"][groups], found[1]["draws"][1], planck_like(8, "single")
    for a, b in zip(spread["x"], alone["x"], strict=True):
        assert distance((sky.bands, sky.components), a, b) <= 0.1 * TOL
    close(spread["error map"], alone["error map"], 1e-3)
    close(np.array(spread["simulations"]), np.array(alone["simulations"]), 1e-3)
    assert spread["computed"] == [list(range(rank * groups // ranks, 3, groups)) for rank in range(ranks)]


def test_groups_make_problems_of_their_own_and_survive_an_error(found):
    close(found[4]["own_problems"], found[1]["own_problems"], 1e-3)


@several
def test_the_same_evidence_and_maximum_entropy_solution(found, ranks):
    spread, alone = found[ranks]["outer_loops"], found[1]["outer_loops"]
    for name in ("shared", "grouped"):
        theta, error, log_evidence = spread[name]
        assert abs(np.log(theta / alone[name][0])) < 0.1 * error
        assert log_evidence == pytest.approx(alone[name][2], abs=0.02)
    close(spread["maxent"], alone["maxent"], 1e-2)


@several
def test_a_rank_keeps_only_its_share_of_a_band(found, ranks):
    spread, alone = found[ranks]["shares"], found[1]["shares"]
    assert sum(spread["held"]) == alone["held"][0]
    assert max(spread["held"]) < 1.15 * alone["held"][0] / ranks
    for name in ("data", "weights"):
        np.testing.assert_array_equal(spread[name], alone[name])
    for name in ("shared", "regrouped"):
        assert distance(mpi_cases.extras(), spread[name], found[1]["solves"]["extras"]["x"]) <= 2 * TOL


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 2)])
def test_a_checkpoint_resumes_on_another_number_of_ranks(found, before, after):
    resumed, whole = found[after]["checkpoints"], found[1]["checkpoints"]
    assert found[before]["checkpoints"]["left"] == 4
    np.testing.assert_allclose(resumed["history"][:4], whole["history"][:4], rtol=1e-3)
    assert resumed["first iteration"] == 4
    assert distance(mpi_cases.intensity(), resumed["x"], whole["x"]) <= 2 * TOL


@several
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("variance", "InputError: band '100 GHz': the variance has shape (7,)"),
        ("pixel", "InputError: band '100 GHz': the variance is zero or negative in 1 observed"),
        ("callback", "ZeroDivisionError: in a callback"),
        ("group", "KeyError: 'in a group'"),
        ("file", "absent.fits"),
        ("groups", "do not make 5 equal groups"),
        ("bands", "InputError: all ranks need the same bands"),
        ("data", "InputError: band '100 GHz': its data differ between ranks"),
        ("seed", "InputError: all ranks need the same number of draws and seed"),
    ],
)
def test_an_error_on_one_rank_is_raised_on_all(found, ranks, case, message):
    assert message in found[ranks]["errors"][case]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (
            "ls.Groups(comm); ls.Band(frequency=1.0 - 2 * comm.rank, data=[0.0], variance=1.0); comm.Barrier()",
            "must be a positive",
        ),
        ("solution = ls.Problem(*tiny(), comm).solve(); comm.rank or solution.map('cmb')", "ranks are out of step"),
    ],
    ids=["an error before any problem", "a result read on one rank"],
)
def test_a_script_that_would_hang_ends_with_a_message(script, message):
    prelude = "import linsep as ls; from mpi_cases import tiny; from mpi4py.MPI import COMM_WORLD as comm; "
    job = mpiexec(2, "-c", prelude + script)
    assert job.returncode != 0
    assert message in job.stderr
