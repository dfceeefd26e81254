"""The batched transform's speed per map over ducc0's: python -m bench.transforms [NSIDE ...]."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from linsep.operators.healpix import Healpix

from .measure import machine

COUNTS = (1, 2, 6, 12)


def least_seconds(call: Callable[[], object], repeats: int = 4) -> float:
    """Of processor time, summed over threads. The first call also makes tables and compiles."""
    laps = []
    for _ in range(repeats):
        began = time.process_time()
        call()
        laps.append(time.process_time() - began)
    return min(laps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nsides", type=int, nargs="*", default=[64, 256, 512])
    print(f"{machine()}\n\n| Transforms at once | {' | '.join(map(str, COUNTS))} |\n|{'---|' * (len(COUNTS) + 1)}")
    for nside in parser.parse_args().nsides:
        for stokes in ("I", "QU"):
            transform = Healpix(nside).synthesis(2 * nside, stokes)
            both = transform.T @ transform
            x = transform.domain.normal(np.random.default_rng(0))
            exact = least_seconds(partial(both.apply, x))
            batches = ([x.astype(np.float32) for _ in range(count)] for count in COUNTS)
            speeds = (len(batch) * exact / least_seconds(partial(both.apply_many, batch)) for batch in batches)
            print(f"| nside {nside}, {stokes} | {' | '.join(f'{speed:.1f}' for speed in speeds)} |")


if __name__ == "__main__":
    main()
