"""Eq. 17 with pixel unknowns, beside SciPy's CG as it comes and pyamg at its best.

    python -m bench.laplacian                    # 512², 2048² and nside 512
    python -m bench.laplacian 256 nside32 --limit 5

Every solver runs in a process of its own, so that the peak memory is its own (with the inputs, which are the same).
Times include set-up. The error is ‖s − s*‖_K in posterior σ, from the residual at the end. SciPy and pyamg know nothing
of that norm, so they are stopped, at no charge, by a check that needs the answer: at 0.1 σ or at the time limit.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyamg
from scipy import sparse
from scipy.sparse.linalg import cg

import linsep as ls
from linsep.preconditioners.pixel.assembly import pixel_blocks
from linsep.system import PixelSystem

from .laplacian_problem import laplacian_problem
from .measure import machine, peak_gib

TOL = 0.1
SETUP_ALLOWANCE = 3  # a peer that has not reported after this many time limits is stopped


def _problem(case: str) -> tuple[list[ls.Band], list[ls.Component]]:
    return laplacian_problem(int(case.removeprefix("nside")), sphere=case.startswith("nside"))


def _norm(system: PixelSystem, x: np.ndarray) -> float:
    return system.space.dot(x, system.matrix.apply(x)) ** 0.5


def _linsep(case: str, answer: Path, _: float) -> tuple[int, float, float, float]:
    ls.Problem(*_problem("nside16" if case.startswith("nside") else "160")).solve()  # compiles the kernels
    inputs, began = _problem(case), time.perf_counter()
    problem = ls.Problem(*inputs)
    solution = problem.solve(TOL)
    seconds, memory = time.perf_counter() - began, peak_gib()
    exact = problem.solve(TOL / 30, start=solution).x
    np.save(answer, exact)
    return solution.iterations, seconds, memory, _norm(problem.system, solution.x - exact)


class _Stop(Exception):
    pass


def _peer(case: str, answer: Path, limit: float, precondition: Callable | None) -> tuple[int, float, float, float]:
    system = ls.Problem(*_problem(case)).system
    exact = np.load(answer, mmap_mode="r")
    _norm(system, system.space.zeros())
    began, count, unpaid = time.perf_counter(), 0, 0.0

    def check(x: np.ndarray) -> None:
        nonlocal count, unpaid
        count, now = count + 1, time.perf_counter()
        late = now - began - unpaid > limit
        if (late or count % (1 + count // 20) == 0) and ((error := _norm(system, x - exact)) <= TOL or late):
            raise _Stop(count, now - began - unpaid, peak_gib(), error)
        unpaid += time.perf_counter() - now

    try:
        preconditioner = precondition and precondition(system)
        cg(system.matrix, system.rhs(), rtol=0.0, maxiter=10**9, M=preconditioner, callback=check)
    except _Stop as stop:
        return stop.args
    raise AssertionError("SciPy's CG stopped by itself")


def _smoothed_aggregation(system: PixelSystem) -> Callable:
    """pyamg at its best: one scalar hierarchy on the hidden pixels, which all the components share, plus the blocks.

    It is smoothed aggregation with energy smoothing, a W-cycle and the near-null vectors 1, x and y, on the 13-point
    biharmonic over 10.
    """
    hidden = np.flatnonzero(system.weights[0] == 0)
    smooth = system.geometry.zero_levels(dipole=True).dense()[hidden]
    biharmonic = system.prior.parts[0].stand_in()[hidden][:, hidden]
    hierarchy = pyamg.smoothed_aggregation_solver(
        biharmonic, smooth, smooth="energy", max_coarse=300, coarse_solver="splu"
    )
    cycle = hierarchy.aspreconditioner("W")
    blocks = pixel_blocks(system)

    def precondition(r: np.ndarray) -> np.ndarray:
        z = blocks.apply(r)
        for goal, part, theta in zip(system.space.split(z), system.space.split(r), system.prior.theta, strict=True):
            goal[hidden] += cycle @ part[hidden] / theta
        return z

    return sparse.linalg.LinearOperator(system.matrix.shape, precondition, dtype=float)


def _scipy(case: str, answer: Path, limit: float) -> tuple[int, float, float, float]:
    return _peer(case, answer, limit, None)


def _pyamg(case: str, answer: Path, limit: float) -> tuple[int, float, float, float]:
    return _peer(case, answer, limit, _smoothed_aggregation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["512", "2048", "nside512"], help="a patch's side, or nsideN")
    parser.add_argument("--limit", type=float, default=30.0, help="seconds for each peer; 0 leaves them out")
    options = parser.parse_args()
    print(machine())
    print(f"{'case':10}{'solver':12}{'iterations':>11}{'seconds':>9}{'µs/pixel':>10}{'peak GiB':>10}{'error (σ)':>11}")
    peers = {"SciPy CG": _scipy, "pyamg": _pyamg} if options.limit else {}
    for case in options.cases:
        sphere = case.startswith("nside")
        pixels = int(case.removeprefix("nside")) ** 2 * (12 if sphere else 1)
        with tempfile.TemporaryDirectory() as folder:
            for name, solver in ({"linsep": _linsep} | peers).items():
                print(f"{case:10}{name:12}", end="", flush=True)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    job = pool.apply_async(solver, (case, Path(folder, "answer.npy"), options.limit))
                    wait = None if solver is _linsep else 20 + SETUP_ALLOWANCE * options.limit
                    try:
                        iterations, seconds, memory, error = job.get(wait)
                    except multiprocessing.TimeoutError:
                        print(f"stopped: no iteration within {wait:.0f} s")
                        continue
                print(f"{iterations:11}{seconds:9.2f}{1e6 * seconds / pixels:10.2f}{memory:10.2f}{error:11.2g}")


if __name__ == "__main__":
    main()
