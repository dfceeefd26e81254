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
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

import linsep as ls
from linsep.operators import ranks as messages
from linsep.operators.healpix import Healpix, nside_of
from linsep.operators.sphere import SphericalSynthesis
from linsep.operators.transpose import batch_count
from linsep.simulate import planck_like

from .measure import machine, warm_up
from .mpi import launch, load_inputs, write_inputs

GIB = 2**30
SAMPLED_RINGS = 128  # one rank's part is timed on a job so large that it has about this many rings


@dataclass(frozen=True)
class Transform:
    nside: int
    lmax: int
    dtype: np.dtype

    def scaled(self, factor: int) -> "Transform":
        return Transform(self.nside * factor, self.lmax * factor, self.dtype)

    @property
    def exchanged_bytes(self) -> int:
        return (4 * self.nside - 1) * (self.lmax + 1) * 2 * self.dtype.itemsize

    def exchanges(self, ranks: int) -> int:
        return batch_count(-(-4 * self.nside // ranks) * (self.lmax + 1), ranks)

    def core_seconds(self) -> float:
        """The work of all ranks in one direction, with the packing of messages, from that of a typical one."""
        size = max(1, 4 * self.nside // SAMPLED_RINGS)
        transform = Healpix(self.nside, _Unconnected(None, size, size // 2)).synthesis(self.lmax)
        x, laps = np.ones(transform.domain.size, self.dtype), []
        for _ in range(2):
            began = time.process_time()
            transform.apply_adjoint(transform.apply(x))
            laps.append(time.process_time() - began)
        return size * min(laps) / 2


class _Unconnected(messages.Ranks):
    """One rank of a job whose other ranks do not exist."""

    def exchange(self, outgoing, incoming):
        for piece in incoming:
            if piece is not None:
                piece.fill(1)


def traced_solve(nside: int) -> tuple[Counter[Transform], float, int]:
    """The transforms of a solve and its set-up, the processor time of everything else, and the iterations."""
    sky, counts, spent = planck_like(nside), Counter(), []

    def traced(method):
        def call(self, x):
            began = time.process_time()
            result = method(self, x)
            spent.append(time.process_time() - began)
            lmax = self.domain.parts[0].degrees - 1
            counts[Transform(nside_of(self.target.whole_size), lmax, x.dtype)] += 1
            return result

        return call

    methods = {name: traced(getattr(SphericalSynthesis, name)) for name in ("apply", "apply_adjoint")}
    with patch.multiple(SphericalSynthesis, **methods):
        began = time.process_time()
        iterations = ls.Problem(sky.bands, sky.components).solve().iterations
        return counts, time.process_time() - began - sum(spent), iterations


def time_messages() -> None:
    """On two ranks: the seconds of a roll call, of each further message, and of each byte."""
    from mpi4py import MPI

    ranks = messages.Ranks.of(MPI.COMM_WORLD)

    def seconds(length: int, pieces: int = 1) -> float:
        messages.LONGEST_MESSAGE, laps = length // pieces, []
        buffers = [[None if rank == ranks.rank else np.ones(length, np.uint8) for rank in range(2)] for _ in range(2)]
        for _ in range(50):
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
        run = launch(1, "bench.mpi", "--work", folder)
        tracemalloc.start()
        ls.Band.from_fits(**load_inputs(Path(folder))[0][-1])
        reading = tracemalloc.get_traced_memory()[1] / GIB
        tracemalloc.stop()
    return run["peak"] - run["added"], run["added"], reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", type=int, default=256, help="the nside of the solve that is run")
    parser.add_argument("--nside", type=int, nargs="+", default=[2048, 8192])
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 4, 16, 64])
    parser.add_argument("--ranks-per-node", type=int, default=4)
    parser.add_argument("--threads", type=int, default=16, help="per rank")
    parser.add_argument("--efficiency", type=float, default=0.6, help="assumed, of several threads")
    parser.add_argument("--network", type=float, default=5.0, help="assumed GB/s out of a node when all send to all")
    parser.add_argument("--messages", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.messages:
        return time_messages()

    ls.set_threads(1)
    warm_up()
    fixed = traced_solve(16)[1]
    counts, rest, iterations = traced_solve(options.base)
    link = launch(2, "bench.cost_model", "--messages")
    idle, added, reading = measure_memory(options.base)
    print(
        f"Measured on {machine()}. At nside {options.base}: {iterations} iterations, {counts.total()} transforms, "
        f"{rest - fixed:.1f} s of other work on maps and vectors and {fixed:.1f} s that every rank repeats; "
        f"{idle:.2f} GiB idle, {added:.3f} GiB for the solve and {reading:.3f} GiB to read a band. Between two ranks: "
        f"{link['call'] * 1e6:.0f} µs an exchange, {link['message'] * 1e6:.1f} µs a further message and "
        f"{1e-9 / link['byte']:.1f} GB/s.\n"
    )
    print("| nside | Nodes | Ranks | Computing (s) | Messages (s) | Solve (s) | GiB per rank | On a rank that reads |")
    print("|---" * 8 + "|")
    for nside in options.nside:
        scale = nside // options.base
        large = {transform.scaled(scale): count for transform, count in counts.items()}
        work = sum(count * transform.core_seconds() for transform, count in large.items()) + (rest - fixed) * scale**2
        volume = sum(count * transform.exchanged_bytes for transform, count in large.items())
        for nodes in options.nodes:
            ranks = nodes * options.ranks_per_node
            computing = fixed + work / ranks / (options.threads * options.efficiency if options.threads > 1 else 1)
            sending = volume * (1 - 1 / ranks) / ranks * link["byte"]
            sending += volume * (1 - 1 / nodes) / nodes / (options.network * 1e9)
            exchanges = sum(count * transform.exchanges(ranks) for transform, count in large.items())
            sending += exchanges * (link["call"] * np.log2(ranks) + link["message"] * (ranks - 1))
            memory = idle + added * scale**2 / ranks
            times = f"{computing:,.0f} | {sending:,.1f} | {computing + sending:,.0f}"
            print(f"| {nside} | {nodes} | {ranks} | {times} | {memory:.1f} | {memory + reading * scale**2:.1f} |")
    return None


if __name__ == "__main__":
    main()
