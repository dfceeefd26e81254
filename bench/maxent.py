"""Maximum entropy against the Wiener filter, in error and in iterations: python -m bench.maxent [NSIDE]."""

import argparse
from dataclasses import replace

import numpy as np

import linsep as ls
from linsep.operators.geometry import Geometry
from linsep.operators.healpix import Healpix
from linsep.operators.patch import Patch
from linsep.simulate import planck_like

SEEDS = 4
M = 0.01


def errors(grid: Geometry, lmax: int, filled: float, noise: float, seed: int) -> tuple[float, float, float]:
    """The error over Wiener's, α and its σ, for a sky of unit variance whose hidden image is `filled` per mode."""
    rng = np.random.default_rng(seed)
    modes = grid.modes(lmax)
    transform = grid.synthesis(lmax)
    cl = 1 / (1 + (np.arange(lmax + 1) / (0.15 * lmax)) ** 2)
    cl *= grid.pixel_area * grid.pixels.size / (modes.multiplicity @ grid.sample(cl, lmax))
    hidden = rng.normal(size=grid.pixels.size) * (rng.random(grid.pixels.size) < filled * modes.size / grid.pixels.size)
    root = np.sqrt(grid.sample(cl, lmax) * grid.pixel_area)[modes.degree]
    truth = grid.to_map(transform.apply(root * transform.apply_adjoint(hidden / hidden.std())))
    data = truth + noise * rng.normal(size=truth.shape)
    band = ls.Band(frequency=100.0, data=data, variance=noise**2, pixel_size=getattr(grid, "pixel_size", None))
    wiener, entropic = (
        ls.Problem([band], [ls.Component("sky", ls.sed.CMB(), prior)], padding=0)
        for prior in (ls.HarmonicPrior(cl), ls.EntropyPrior(cl, m=M))
    )
    fit = entropic.maximize_evidence(seed)
    ratio = (fit.solution.map("sky") - truth).std() / (wiener.solve().map("sky") - truth).std()
    return ratio, fit.components[0].prior.alpha, fit.theta_error["sky"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nside", type=int, nargs="?", default=64)
    nside = parser.parse_args().nside
    patch = Patch((64, 64), 10.0)
    print(f"{'grid':28}{'filled':>7}{'noise':>7}{'error/Wiener':>14}{'α':>7}{'σ(ln α)':>9}{'scatter':>9}")
    skies = [(patch, patch.lmax, 0.02, noise) for noise in (0.3, 1.0, 3.0)] + [(patch, patch.lmax, 1.0, 1.0)]
    for grid, lmax, filled, noise in [*skies, (Healpix(16), 32, 0.02, 1.0)]:
        ratio, alpha, sigma = np.transpose([errors(grid, lmax, filled, noise, seed) for seed in range(SEEDS)])
        row = f"{ratio.mean():14.2f}{alpha.mean():7.3f}{sigma.mean():9.3f}{np.log(alpha).std(ddof=1):9.3f}"
        print(f"{grid!s:28}{filled:7.2f}{noise:7.1f}{row}")
    sky = planck_like(nside)
    *others, dust = sky.components
    print(f"\nplanck, nside {nside}: the dust's prior, and the iterations")
    priors = [ls.EntropyPrior(dust.prior.cl, m, alpha) for m, alpha in ((1.0, 2.0), (0.1, 0.4), (M, 0.15))]
    for prior in (dust.prior, *priors):
        print(prior, ls.Problem(sky.bands, [*others, replace(dust, prior=prior)]).solve().iterations)


if __name__ == "__main__":
    main()
