"""The planck case from FITS files on several single-threaded ranks, against one: python -m bench.mpi --nside 512

Time runs from the first file read to the last map on rank 0. Memory is the peak of the whole process.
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

ONE_THREAD = dict.fromkeys(("LINSEP_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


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


def work(folder: Path) -> None:
    """One rank's part. Rank 0 prints what each rank measured."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    options, components = load_inputs(folder)
    warm_up()
    import_module("astropy.io.fits")
    idle = peak_gib()
    ls.Groups(comm).world.meet()
    began, busy = time.perf_counter(), time.process_time()
    bands = ls.read_in_turn([partial(ls.Band.from_fits, **band) for band in options], comm)
    solution = ls.Problem(bands, components, comm).solve()
    for name in solution.alm:
        solution.map(name, root=0)
    measured = {"seconds": time.perf_counter() - began, "cpu": time.process_time() - busy, "peak": peak_gib()}
    every = comm.gather(measured | {"added": measured["peak"] - idle, "iterations": solution.iterations})
    if comm.rank == 0:
        print(json.dumps({key: max(rank[key] for rank in every) for key in every[0]}))


def launch(ranks: int, *arguments: str) -> dict[str, float]:
    """Run a module on single-threaded ranks, and return the JSON that it prints last."""
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if mpiexec is None:
        sys.exit("mpiexec was not found: pip install mpi4py mpich")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", *arguments]
    job = subprocess.run(command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, check=True, text=True)
    return json.loads(job.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2], help="compared with one rank")
    parser.add_argument("--repeats", type=int, default=1, help="of each job; the fastest counts")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.work)
    counts = [1, *arguments.ranks]
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(arguments.nside, Path(folder))
        rounds = [[launch(n, "bench.mpi", "--work", folder) for n in counts] for _ in range(arguments.repeats)]
    best = [min(runs, key=lambda run: run["seconds"]) for runs in zip(*rounds, strict=True)]
    print(f"planck, nside {arguments.nside}, one thread per rank ({machine()})\n")
    print(
        "| Ranks | Iterations | Seconds | Speed-up | CPU s per rank | Peak GiB per rank | Ratio | Above idle | Ratio |"
    )
    print("|---" * 9 + "|")
    for count, run in zip(counts, best, strict=True):
        speed = f"{run['seconds']:.1f} | {best[0]['seconds'] / run['seconds']:.2f} | {run['cpu']:.1f}"
        memory = " | ".join(f"{run[key]:.3f} | {run[key] / best[0][key]:.2f}" for key in ("peak", "added"))
        print(f"| {count} | {run['iterations']} | {speed} | {memory} |")
    return None


if __name__ == "__main__":
    main()
