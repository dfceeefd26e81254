"""Predict the planck case on a cluster from pieces measured on one machine: python -m bench.cost_model

The case is the same at every nside but for a change of scale, so a small solve lists the transforms of a large one.
One rank's part of each is then timed at full size. docs/mpi.md gives the model and its assumptions.
"""

import argparse
import json
import tempfile
import time
import tracemalloc
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import linsep as ls
from linsep.operators import ranks as messages
from linsep.operators import synthesis
from linsep.operators.base import BlockDiagonal
from linsep.operators.gauss_legendre import GaussLegendre
from linsep.operators.healpix import Healpix
from linsep.operators.memory import GIB
from linsep.simulate import planck_like

from .measure import machine, warm_up
from .mpi import ONE_CORE, launch, load_inputs, write_inputs

SAMPLED_RINGS = 256  # one rank's part is timed on a job so large that it has about this many rings


class Transform(NamedTuple):
    is_healpix: bool
    rings: int
    lmax: int

    def grid(self, scale: int, ranks: messages.Ranks):
        if self.is_healpix:
            return Healpix((self.rings + 1) // 4 * scale, ranks)
        return GaussLegendre(2 * self.rings * scale - 2, ranks)


class Batch(NamedTuple):
    """Transforms that run together."""

    transforms: tuple[Transform, ...]
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class _Unconnected(messages.Ranks):
    """One rank of a job whose other ranks do not exist. It lists the bytes that each exchange would send."""

    sent: list[int] = field(default_factory=list)

    def collect(self, value):
        return [value] * self.size

    def exchange(self, outgoing, incoming):
        self.sent.append(sum(piece.nbytes for piece in outgoing if piece is not None))
        for piece in incoming:
            if piece is not None:
                piece.fill(1)


def batch_cost(batch: Batch, scale: int) -> np.ndarray:
    """In one direction: the processor seconds and the bytes sent of all ranks together, and one rank's exchanges."""
    size = max(2, max(transform.rings for transform in batch.transforms) * scale // SAMPLED_RINGS)
    ranks = _Unconnected(None, size, size // 2)
    grids = {transform[:2]: transform.grid(scale, ranks) for transform in batch.transforms}
    operator = BlockDiagonal([grids[t[:2]].synthesis(t.lmax * scale) for t in batch.transforms])
    x = np.ones(operator.domain.size, batch.dtype)
    for _ in range(2):  # the first makes the tables
        ranks.sent.clear()
        began = time.process_time()
        operator.apply_adjoint(operator.apply(x))
    return np.array([size * (time.process_time() - began), size * sum(ranks.sent), len(ranks.sent)]) / 2


class Trace(NamedTuple):
    """The batches of transforms in a part of a solve, and the processor seconds of everything else."""

    batches: Counter[Batch]
    rest: float


def traced_solve(nside: int) -> tuple[Trace, Trace, int]:
    """The set-up, all the iterations, and their number."""
    sky = planck_like(nside)
    run, batches, spent, marks = synthesis._run, [], [], []

    def traced(jobs, *, adjoint):
        began = time.process_time()
        run(jobs, adjoint=adjoint)
        spent.append(time.process_time() - began)
        parts = (job.transform for job in jobs)
        transforms = (Transform(isinstance(p.grid, Healpix), len(p.grid.theta), p.lmax) for p in parts)
        batches.append(Batch(tuple(transforms), jobs[0].fields.dtype))

    def mark(_=None):
        marks.append((len(batches), time.process_time() - sum(spent)))

    with patch.object(synthesis, "_run", traced):
        mark()
        iterations = ls.Problem(sky.bands, sky.components).solve(progress=mark).iterations
        mark()
    (_, began), (first, started), (_, ended) = marks[0], marks[1], marks[-1]
    return (
        Trace(Counter(batches[:first]), started - began),
        Trace(Counter(batches[first:]), ended - started),
        iterations,
    )


def time_messages() -> None:
    """On two ranks: the seconds of a roll call, of each further message, and of each byte."""
    from mpi4py import MPI

    ranks = messages.Ranks.of(MPI.COMM_WORLD)

    def seconds(length: int, pieces: int = 1) -> float:
        messages.LONGEST_MESSAGE = length // pieces
        buffers = [[None if rank == ranks.rank else np.ones(length, np.uint8) for rank in range(2)] for _ in range(2)]
        laps = []
        for _ in range(200):
            began = time.perf_counter()
            ranks.exchange(*buffers)
            laps.append(time.perf_counter() - began)
        return min(laps)

    found = {"call": seconds(8), "message": seconds(8 * 200, 200) / 200, "byte": seconds(1 << 24) / (1 << 24)}
    if ranks.rank == 0:
        print(json.dumps(found))


def measure_memory(nside: int) -> tuple[float, float, float]:
    """In GiB: an idle process, what a solve from files adds on one rank, and the peak of reading one band."""
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(nside, Path(folder))
        run = launch(ONE_CORE, "bench.mpi", "--work", folder, "--maxiter=3")
        tracemalloc.start()
        ls.Band.from_fits(**load_inputs(Path(folder))[0][-1])
        reading = tracemalloc.get_traced_memory()[1] / GIB
        tracemalloc.stop()
    return run["peak"] - run["added"], run["added"], reading


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--base", type=int, default=256, help="the nside of the solve that is run")
    parser.add_argument("--nside", type=int, nargs="+", default=[2048, 8192], help="of the solves to predict")
    parser.add_argument("--iterations", type=int, default=56, help="assumed, as at nside 2048 under Planck's mask")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 4, 16, 64], help="a row for each")
    parser.add_argument("--ranks-per-node", type=int, default=4, help="MPI ranks")
    parser.add_argument("--threads", type=int, default=16, help="per rank")
    parser.add_argument("--efficiency", type=float, default=0.6, help="assumed, of several threads; see bench.mpi")
    parser.add_argument("--network", type=float, default=5.0, help="assumed GB/s out of a node when all send to all")
    parser.add_argument("--messages", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = arguments()
    if options.messages:
        time_messages()
        return
    ls.set_threads(1)
    warm_up()
    small_set_up, small_steps, small_count = traced_solve(16)
    repeated = small_set_up.rest + small_steps.rest * options.iterations / small_count
    set_up, steps, count = traced_solve(options.base)
    stretch = options.iterations / count
    batches = set_up.batches + Counter({batch: stretch * times for batch, times in steps.batches.items()})
    rest = set_up.rest + stretch * steps.rest - repeated
    link = launch((2, 1), "bench.cost_model", "--messages")
    idle, added, reading = measure_memory(options.base)
    print(
        f"Measured on {machine()}. At nside {options.base}, taken to {options.iterations} iterations: "
        f"{batches.total():.0f} batches of transforms, {rest:.1f} s of other work on maps and vectors and "
        f"{repeated:.1f} s that every rank repeats; {idle:.2f} GiB idle, {added:.3f} GiB for the solve and "
        f"{reading:.3f} GiB to read a band. Between two ranks: {link['call'] * 1e6:.0f} µs an exchange, "
        f"{link['message'] * 1e6:.1f} µs a further message and {1e-9 / link['byte']:.1f} GB/s.\n"
    )
    print("| nside | Nodes | Ranks | Computing (s) | Messages (s) | Solve (s) | GiB per rank | On a rank that reads |")
    print("|---" * 8 + "|")
    for nside in options.nside:
        scale = nside // options.base
        work, volume, exchanges = sum(times * batch_cost(batch, scale) for batch, times in batches.items())
        work += rest * scale**2
        for nodes in options.nodes:
            ranks = nodes * options.ranks_per_node
            computing = repeated + work / ranks / (options.threads * options.efficiency if options.threads > 1 else 1)
            sending = volume * (1 - 1 / ranks) / ranks * link["byte"]
            sending += volume * (1 - 1 / nodes) / nodes / (options.network * 1e9)
            sending += exchanges * (link["call"] * np.log2(ranks) + link["message"] * (ranks - 1))
            memory = idle + added * scale**2 / ranks
            times = f"{computing:,.0f} | {sending:,.1f} | {computing + sending:,.0f}"
            print(f"| {nside} | {nodes} | {ranks} | {times} | {memory:.1f} | {memory + reading * scale**2:.1f} |")


if __name__ == "__main__":
    main()
