"""Iterations on the Planck-like sky when a spectral index varies: python -m bench.varying [NSIDE]."""

import argparse
import time
from dataclasses import replace

import numpy as np

import linsep as ls
from linsep.operators.healpix import Healpix
from linsep.simulate import observe, planck_like

from .measure import machine, peak_gib, warm_up


def index_variation(nside: int, lmax: int, seed: int) -> np.ndarray:
    """A Gaussian map of unit rms, with the spectrum l⁻³ up to `lmax`."""
    grid = Healpix(nside)
    modes = grid.modes(lmax)
    x = modes.normal(np.random.default_rng(seed)) * np.append(0, modes.ell[1:] ** -1.5)[modes.degree]
    values = grid.synthesis(lmax).apply(x)
    return values / values.std()


def varying_problem(nside: int, case: str, spreads: dict[str, float], lmax: int, seed: int = 0) -> ls.Problem:
    """The sky of `planck_like`, observed with each named component's index varying by its rms in `spreads`."""
    sky = planck_like(nside, case, seed)
    components = [
        replace(c, sed=replace(c.sed, beta=c.sed.beta + spreads[c.name] * index_variation(nside, lmax, seed + number)))
        if c.name in spreads
        else c
        for number, c in enumerate(sky.components)
    ]
    return ls.Problem(observe(sky.bands, components, alm=sky.truth, seed=seed).bands, components)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nside", type=int, nargs="?", default=128)
    parser.add_argument("--case", default="planck")
    options = parser.parse_args()
    nside = options.nside
    rows = {
        "constant": ({}, 0),
        "dust ± 0.1 to l = nside/4": ({"dust": 0.1}, nside // 4),
        "dust ± 0.1 to l = 2 nside": ({"dust": 0.1}, 2 * nside),
        "and synchrotron ± 0.2": ({"dust": 0.1, "synchrotron": 0.2}, 2 * nside),
    }
    warm_up()
    print(f"{options.case}, nside {nside}; {machine()}")
    print(f"{'index':28}{'iterations':>11}{'error':>8}{'true error':>12}{'seconds':>9}{'peak GiB':>10}")
    for label, (spreads, lmax) in rows.items():
        problem = varying_problem(nside, options.case, spreads, lmax)
        began = time.perf_counter()
        solution = ls.Problem(problem.bands, problem.components).solve()  # timed with the products' set-up
        seconds = time.perf_counter() - began
        miss = solution.x - solution.problem.solve(1e-3, start=solution).x
        error = np.sqrt(miss @ problem.system.matrix.apply(miss))
        print(f"{label:28}{solution.iterations:11}{solution.error:8.3f}{error:12.3f}{seconds:9.1f}{peak_gib():10.2f}")


if __name__ == "__main__":
    main()
