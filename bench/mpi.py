"""The planck case from FITS files on several single-threaded ranks, against one: python -m bench.mpi --nside 512

Time runs from the first file read to the last map on rank 0. Memory is the peak of the whole process. Cores slow each
other down, so the ceiling of the speed-up is measured too, by as many whole one-rank jobs running side by side.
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


def work(folder: Path, apart: bool) -> None:
    """One rank's part, or the whole job if the ranks work `apart`. Rank 0 prints the largest of each measure."""
    from mpi4py import MPI

    world, comm = MPI.COMM_WORLD, MPI.COMM_SELF if apart else MPI.COMM_WORLD
    options, components = load_inputs(folder)
    warm_up()
    import_module("astropy.io.fits")
    idle = peak_gib()
    ls.Groups(world).world.meet()
    began = time.perf_counter()
    bands = ls.read_in_turn([partial(ls.Band.from_fits, **band) for band in options], comm)
    solution = ls.Problem(bands, components, comm).solve()
    for name in solution.alm:
        solution.map(name, root=0)
    measured = {"seconds": time.perf_counter() - began, "peak": peak_gib()}
    every = world.gather(measured | {"added": measured["peak"] - idle, "iterations": solution.iterations})
    if world.rank == 0:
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
    parser.add_argument("--repeats", type=int, default=3, help="rounds of all the jobs; medians are printed")
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--apart", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        return work(arguments.work, arguments.apart)
    together: dict[int, list[dict[str, float]]] = {count: [] for count in (1, *arguments.ranks)}
    apart: dict[int, list[float]] = {count: [] for count in together}
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(arguments.nside, Path(folder))
        job = ("bench.mpi", "--work", folder)
        for _ in range(arguments.repeats):
            for count, runs in together.items():
                runs.append(launch(count, *job))
                apart[count].append((runs[-1] if count == 1 else launch(count, *job, "--apart"))["seconds"])
    print(f"planck, nside {arguments.nside}, one thread per rank ({machine()})\n")
    print(
        "| Ranks | Iterations | Seconds | Speed-up | Range | Ceiling | Peak GiB per rank | Ratio | Above idle | Ratio |"
    )
    print("|---" * 10 + "|")
    table = {count: {key: np.array([run[key] for run in runs]) for key in runs[0]} for count, runs in together.items()}
    for count, row in table.items():
        speed_up, ceiling = table[1]["seconds"] / row["seconds"], count * table[1]["seconds"] / apart[count]
        cells = [str(count), f"{np.median(row['iterations']):.0f}", f"{np.median(row['seconds']):.1f}"]
        cells += [
            f"{np.median(speed_up):.2f}",
            f"{min(speed_up):.2f} to {max(speed_up):.2f}",
            f"{np.median(ceiling):.2f}",
        ]
        for key in ("peak", "added"):
            cells += [f"{np.median(row[key]):.2f}", f"{np.median(row[key] / table[1][key]):.2f}"]
        print(f"| {' | '.join(cells)} |")
    return None


if __name__ == "__main__":
    main()
