"""Solve Planck-like skies and print iterations, time, passes and peak memory.

    python -m bench.full_resolution                    # nine bands at nside 2048
    python -m bench.full_resolution 256 512 --mask planck_mask.fits

The time includes the checks and the set-up, and the memory the inputs. Give nsides in rising order, because the peak
is that of the whole process. The error is linsep's own upper estimate.
"""

import argparse
import time

import linsep as ls
from linsep.io.maps import read_mask
from linsep.simulate import planck_like
from linsep.simulate.planck import CASES

from .measure import machine, peak_gib, seconds_per_pass, warm_up


def run(nside: int, case: str, options: argparse.Namespace) -> None:
    mask = None if options.mask is None else read_mask(options.mask)
    sky = planck_like(nside, case, options.seed, mask, options.polarized)
    bands, components = sky.bands, sky.components
    del sky, mask
    lmax = max(component.lmax or 0 for component in components)
    one_pass = seconds_per_pass(bands, lmax, repeats=2 if nside > 512 else 7)
    for kind in options.preconditioner:
        began = time.perf_counter()
        problem = ls.Problem(bands, components, preconditioner=kind)

        def report(now: ls.Progress, began: float = began) -> None:
            print(f"  {now.iteration:4d} {time.perf_counter() - began:7.0f} s  {now.error:9.3g} σ", flush=True)

        try:
            solution = problem.solve(maxiter=options.maxiter, progress=report if options.verbose else None)
        except ls.ConvergenceError as failure:
            solution = failure.last
        seconds = time.perf_counter() - began
        print(
            f"{case} {nside} {kind}: {problem.system.space.whole_size:,} unknowns, {solution.iterations} iterations, "
            f"error {solution.error:.2g} σ{'' if solution.converged else ' (NOT converged)'}, {seconds:.1f} s, "
            f"{seconds / one_pass:.0f} passes, peak {peak_gib():.2f} GiB",
            flush=True,
        )
        del problem, solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nside", type=int, nargs="*", default=[2048])
    parser.add_argument("--case", nargs="+", default=["planck"], choices=CASES)
    parser.add_argument("--mask", help="a HEALPix mask in place of the simulated one")
    parser.add_argument("--polarized", action="store_true")
    parser.add_argument("--preconditioner", nargs="+", default=["auto"])
    parser.add_argument("--maxiter", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print every iteration")
    options = parser.parse_args()
    print(machine(), flush=True)
    warm_up(options.polarized)
    for nside in options.nside:
        for case in options.case:
            run(nside, case, options)


if __name__ == "__main__":
    main()
