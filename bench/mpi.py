"""The planck case from FITS files on several layouts of ranks and threads, against one core.

    python -m bench.mpi --nside 1024 --layouts 1x16 4x4 16x1     # ranks x threads

Time runs from the first file read to the last map on rank 0, and memory is the peak of the whole process. Cores slow
each other down, so `--ceiling` also runs as many one-core jobs side by side: no layout can do better than they do.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import linsep as ls
from linsep.io.fits_output import write_map
from linsep.simulate import planck_like

from .measure import machine, peak_gib, warm_up

THREAD_VARIABLES = ("LINSEP_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
ONE_CORE = (1, 1)


def write_inputs(nside: int, folder: Path) -> None:
    sky, options = planck_like(nside), []
    for band in sky.bands:
        files = {name: folder / f"{band.frequency:g}-{name}.fits" for name in ("data", "variance", "mask")}
        for (name, path), unit in zip(files.items(), ("uK_CMB", "uK_CMB^2", ""), strict=True):
            write_map(path, np.asarray(getattr(band, name), np.float32), unit=unit, cards={}, dtype=np.float32)
        plain = {"frequency": band.frequency, "beam": band.beam, "pixel_window": False, "offsets": False}
        options.append({"path": files.pop("data"), **files, **plain})
    (folder / "model.pickle").write_bytes(pickle.dumps((options, sky.components)))


def load_inputs(folder: Path) -> tuple[list[dict], list[ls.Component]]:
    """The options of `Band.from_fits` for each band, and the components."""
    return pickle.loads((folder / "model.pickle").read_bytes())


def work(folder: Path, apart: bool, maxiter: int | None) -> None:
    """One rank's part, or the whole job if the ranks work `apart`. Rank 0 prints the largest of each measure."""
    from mpi4py import MPI

    world, comm = MPI.COMM_WORLD, MPI.COMM_SELF if apart else MPI.COMM_WORLD
    options, components = load_inputs(folder)
    warm_up()
    import_module("astropy.io.fits")
    idle = peak_gib()
    ls.Groups(world).world.meet()
    laps = []
    began = time.perf_counter()
    bands = ls.read_in_turn([partial(ls.Band.from_fits, **band) for band in options], comm)
    try:
        solution = ls.Problem(bands, components, comm).solve(
            maxiter=maxiter, progress=lambda _: laps.append(time.perf_counter())
        )
    except ls.ConvergenceError as failure:
        solution = failure.last
    for name in solution.alm:
        solution.map(name, root=0)
    measured = {
        "iterations": solution.iterations,
        "seconds": time.perf_counter() - began,
        "set-up": laps[0] - began,
        "iteration": float(np.median(np.diff(laps))),
        "peak": peak_gib(),
        "added": peak_gib() - idle,
    }
    every = world.gather(measured)
    if world.rank == 0:
        print(json.dumps({key: max(rank[key] for rank in every) for key in measured}))


def launch(layout: tuple[int, int], *arguments: str) -> dict[str, float]:
    """Run a module on so many ranks and threads, and return the JSON that it prints last."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if mpiexec is None:
        sys.exit("mpiexec was not found: pip install mpi4py mpich")
    ranks, threads = map(str, layout)
    command = [mpiexec, "-n", ranks, sys.executable, "-m", *arguments]
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, threads)
    job = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True, text=True)
    return json.loads(job.stdout.splitlines()[-1])


def print_row(name: str, run: dict[str, float], alone: dict[str, float], jobs: int = 1) -> None:
    times = [f"{run[key]:.3g} | {jobs * alone[key] / run[key]:.1f}" for key in ("seconds", "set-up", "iteration")]
    print(f"| {name} | {run['iterations']:.0f} | {' | '.join(times)} | {run['peak']:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--layouts", nargs="+", default=["1x2", "2x1"], help="ranks x threads")
    parser.add_argument("--maxiter", type=int, help="stop each solve early")
    parser.add_argument("--ceiling", action="store_true")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--apart", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(arguments.work, arguments.apart, arguments.maxiter)
        return
    layouts = [tuple(map(int, layout.split("x"))) for layout in arguments.layouts]
    print(f"planck, nside {arguments.nside} ({machine()})\n")
    print(
        "| Ranks × threads | Iterations | Seconds | Speed-up | Set-up | Speed-up | Iteration | Speed-up | GiB a rank |"
    )
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(arguments.nside, Path(folder))
        job = ["bench.mpi", "--work", folder, *([f"--maxiter={arguments.maxiter}"] if arguments.maxiter else [])]
        alone = launch(ONE_CORE, *job)
        print_row("1 × 1", alone, alone)
        for ranks, threads in layouts:
            print_row(f"{ranks} × {threads}", launch((ranks, threads), *job), alone)
        if arguments.ceiling:
            cores = max(ranks * threads for ranks, threads in layouts)
            print_row(f"{cores} jobs", launch((cores, 1), *job, "--apart"), alone, cores)


if __name__ == "__main__":
    main()
