"""Time, memory and accuracy of `Problem.fit_indices`.

python -m bench.indices                        the default method at nside 64, 128 and 256, with nine bands
python -m bench.indices --method relaxation --nside 32 64
python -m bench.indices --accuracy             every method on the test patch and its variants
python -m bench.indices --accuracy --nside 64  every method on the sphere
"""

import argparse
import logging
import multiprocessing
import time

import numpy as np

import linsep as ls
from linsep.inference.indices import METHODS
from linsep.simulate.varying import varying_sky

from .measure import machine, peak_gib

NAMES = ["dust", "synchrotron"]
VARIANTS = {
    "main": {},
    "periodic": {"periodic": True},
    "blobs": {"index": "blobs"},
    "faint": {"brightness": 0.15},
    "bright": {"brightness": 30},
    "zero mean": {"zero_mean": True},
    "nine bands": {"bands": 9},
    "constant": {"index": "constant"},
}


def rms(values):
    return float(np.sqrt(np.mean(values**2)))


def cost(nside, method):
    """Seconds in all, seconds in the final solve, GiB, steps and the CMB's error. It wants a process of its own."""
    small = varying_sky(nside=8, bands=9)
    logging.disable(logging.WARNING)
    ls.Problem(small.bands, small.components).fit_indices(NAMES, method=method, sweeps=12)
    logging.disable(logging.NOTSET)
    sky = varying_sky(nside=nside, bands=9)
    began = time.perf_counter()
    fit = ls.Problem(sky.bands, sky.components).fit_indices(NAMES, method=method)
    seconds, error = time.perf_counter() - began, rms(fit.solution.map("cmb") - sky.amplitude["cmb"])
    return seconds, fit.solution.seconds, peak_gib(), fit.iterations, error


def print_costs(nsides, method):
    print(f"{method}, nine bands, two indices; {machine()}")
    print("nside  seconds  of which the solve  µs/pixel  time ratio  peak GiB  steps  CMB error, µK")
    last = None
    for nside in nsides:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, solve, memory, steps, error = pool.apply(cost, (nside, method))
        ratio = f"{seconds / last:.1f}" if last else ""
        print(
            f"{nside:5} {seconds:8.1f} {solve:19.1f} {1e6 * seconds / (12 * nside**2):9.1f} {ratio:>11} "
            f"{memory:9.2f} {steps:6} {error:14.2f}",
            flush=True,
        )
        last = seconds


def errors(sky, method):
    """The rms errors of the CMB and of each index, and the share of pixels within 2σ of each true index."""
    problem = ls.Problem(sky.bands, sky.true_components if method == "true β" else sky.components)
    if method not in METHODS:
        return [rms(problem.solve().map("cmb") - sky.amplitude["cmb"]), *[np.nan] * 4]
    fit = problem.fit_indices(NAMES, method=method)
    misses = [fit.beta[name] - sky.beta[name] for name in NAMES]
    covered = [
        np.mean(np.abs(miss) < 2 * fit.error[name]) if method == "relaxation" else np.nan
        for name, miss in zip(NAMES, misses, strict=True)
    ]
    return [rms(fit.solution.map("cmb") - sky.amplitude["cmb"]), *map(rms, misses), *covered]


def print_accuracy(nside, variants, methods, seeds):
    print(f"{'64² patch' if nside is None else f'nside {nside}'}, mean of {seeds} seeds")
    print("sky         method      CMB, µK  β dust  β sync  within 2σ")
    for variant in variants or (VARIANTS if nside is None else ["main", "constant"]):
        skies = [varying_sky(nside=nside, seed=seed, **VARIANTS[variant]) for seed in range(seeds)]
        for method in ["true β", "mean β", *methods]:
            cmb, *rest = np.mean([errors(sky, method) for sky in skies], axis=0)
            print(f"{variant:11} {method:11} {cmb:7.2f}", *(f"{x:7.3f}" for x in rest if not np.isnan(x)), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nside", type=int, nargs="+")
    parser.add_argument("--method", choices=METHODS, nargs="+")
    parser.add_argument("--accuracy", action="store_true")
    parser.add_argument("--sky", choices=VARIANTS, nargs="+")
    parser.add_argument("--seeds", type=int, default=4)
    options = parser.parse_args()
    if options.accuracy:
        for nside in options.nside or [None]:
            print_accuracy(nside, options.sky, options.method or METHODS[::-1], options.seeds)
    else:
        for method in options.method or ["sparse"]:
            print_costs(options.nside or [64, 128, 256], method)


if __name__ == "__main__":
    main()
