"""The spectrum of MK and the iterations on skies that are hard for the harmonic preconditioner.

python -m bench.preconditioner [CASE ...] [--nside 64] [--set WHITE=2.0 ...]

`--set` changes constants of linsep/preconditioners/harmonic/tuning.py for the run.
"""

import argparse
import ast
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.linalg

import linsep as ls
from linsep.model.lcdm import lcdm
from linsep.preconditioners.harmonic import tuning
from linsep.simulate import Sky, draw_sky, ground_like, planck_like, planck_like_mask


def bright(nside: int) -> Sky:
    """Planck's bands, with synchrotron 30 and free-free 20 times brighter."""
    sky = planck_like(nside)
    powers = {"synchrotron": 30**2, "freefree": 20**2}
    components = [replace(c, prior=ls.HarmonicPrior(c.prior.cl * powers.get(c.name, 1))) for c in sky.components]
    return draw_sky(sky.bands, components, 1)


def steep(nside: int) -> Sky:
    """One band whose beam takes the signal-to-noise from 1e9 to 1, with a few lone pixels inside the mask."""
    mask = planck_like_mask(nside) | (np.arange(12 * nside**2) % 1999 == 0)
    variance = mask.size / (4 * np.pi)
    band = ls.Band(frequency=100.0, data=0.0 * mask, variance=variance, mask=mask, fwhm=240 * 64 / nside)
    cl = 1e9 * (np.maximum(np.arange(int(1.7 * nside)), 2) * 32 / nside) ** -2.7
    return draw_sky([band], [ls.Component("sky", [1.0], ls.HarmonicPrior(cl))], 1)


def smoothed(nside: int) -> Sky:
    """WMAP's five bands, whose noise was smoothed with the sky."""
    mask = planck_like_mask(nside)
    fwhm = 60 * 128 / nside
    options = {"variance": 25.0, "mask": mask, "fwhm": fwhm, "noise_spectrum": ls.Smoothed(fwhm)}
    bands = [ls.Band(frequency=ghz, data=0.0 * mask, **options) for ghz in (22.8, 33.0, 40.7, 60.8, 93.5)]
    red = 0.4 * (np.maximum(np.arange(4 * nside), 2) / 80) ** -2.7
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(lcdm(4 * nside))),
        ls.Component("synchrotron", ls.sed.PowerLaw(beta=-3.1, pivot=23.0), ls.HarmonicPrior(red)),
    ]
    return draw_sky(bands, components, 1)


CASES: dict[str, Callable[[int], Sky]] = {
    "planck": planck_like,
    "bright": bright,
    "deep": lambda nside: planck_like(nside, "deep"),
    "steep": steep,
    "smoothed": smoothed,
    "b_modes": lambda nside: ground_like(nside, one_over_f=False),
    "knee": ground_like,
}


def measure(sky: Sky) -> str:
    """The iterations and CPU time of a default solve, and the extreme Ritz values after as many steps from zero."""
    began = time.process_time()
    problem = ls.Problem(sky.bands, sky.components)
    iterations = problem.solve().iterations
    seconds = time.process_time() - began
    values = _ritz_values(problem, iterations)
    return f"{iterations:4d} iterations {seconds:6.1f} s   eigenvalues {values[0]:.2f} to {values[-1]:.1f}"


def _ritz_values(problem: ls.Problem, steps: int) -> np.ndarray:
    """Lanczos on MK, from a vector that has about the same weight in every mode."""
    system = problem.system
    preconditioner = problem.solver.preconditioner
    residual = system.typical_root @ system.space.normal(np.random.default_rng(0))
    previous = 0 * residual
    diagonal, norms = [], []
    for _ in range(steps):
        direction = preconditioner @ residual
        norms.append((residual @ direction) ** 0.5)
        residual /= norms[-1]
        image = system.matrix @ (direction / norms[-1])
        diagonal.append(direction @ image / norms[-1])
        previous, residual = residual, image - diagonal[-1] * residual - norms[-1] * previous
    return scipy.linalg.eigvalsh_tridiagonal(diagonal, norms[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--nside", type=int, default=64)
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()!r}")
    for name, _, value in (setting.partition("=") for setting in arguments.set):
        if not hasattr(tuning, name):
            parser.error(f"there is no constant {name!r}")
        setattr(tuning, name, ast.literal_eval(value))
    for name in arguments.cases or CASES:
        print(f"{name:10}", measure(CASES[name](arguments.nside)), flush=True)


if __name__ == "__main__":
    main()
