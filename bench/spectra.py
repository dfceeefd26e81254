"""Band powers and r on the ground experiment of `linsep.simulate`.

python -m bench.spectra pulls       band powers against the truth, and the coverage of the intervals of r
python -m bench.spectra scatter     the scatter of BB beside NaMaster's purified estimate on the same skies
python -m bench.spectra time        the time of one estimate, with its set-up

`scatter` needs NaMaster. Name the Python that has it with --peer, if it is not this one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import linsep as ls
from linsep.model.lcdm import lcdm
from linsep.simulate import draw_sky, ground_like

from .measure import machine, peak_gib

EDGES = np.array([10, 20, 30, 40, 50, 70, 90, 110, 140, 170, 200, 250, 300, 400, 500, 600, 800, 1000, 1200])
LEVELS = (0.68, 0.95)
ALONE = slice(2, 3)  # the CMB alone is seen in the deepest band, so that the peer gets the very same map


def edges_for(sky):
    return EDGES[sky.lmax["cmb"] + 1 >= EDGES]


def row(title, values, form="7.2f"):
    print(f"{title:24}", *(format(value, form) for value in values), flush=True)


def print_pulls(nside, count, tensor_count, whole):
    """Every sky is weighted with the priors for r = 0, so one set-up serves all."""
    simulate = partial(ground_like, nside, one_over_f=whole)
    model = simulate()
    edges = edges_for(model)
    ratios = np.repeat([0.0, 0.01], [count, tensor_count])
    skies = ([band.data for band in simulate(seed, r=r).bands] for seed, r in enumerate(ratios))
    results = list(ls.Problem(model.bands, model.components).estimate_spectra_many({"cmb": edges}, skies))
    print(f"nside {nside}, {count} skies at r = 0 and {tensor_count} at 0.01, {results[0].solves} solves of set-up")
    row("bin from l =", edges[:-1], "7d")
    expected = results[0].predict("cmb", lcdm(polarized=True))
    row("BB over BB + noise", expected["BB"] / results[0].total["cmb"]["B"])
    for xy in expected:
        pulls = np.array(
            [(powers.dl["cmb"][xy] - expected[xy]) / powers.error["cmb"][xy] for powers in results[:count]]
        )
        row(f"{xy} pulls: mean", pulls.mean(axis=0))
        row(f"{xy} pulls: spread", pulls.std(axis=0))
    for r in (0.0, 0.01):
        for lensing in (None, 1.0):
            fits = [powers.fit_r(lensing=lensing) for powers, own in zip(results, ratios, strict=True) if own == r]
            values = [fit.value["r"] for fit in fits]
            intervals = np.array([[fit.interval("r", level) for level in LEVELS] for fit in fits])
            covered = np.mean((intervals[..., 0] <= r) & (r <= intervals[..., 1]), axis=0)
            print(
                f"r = {r}, lensing {'fitted' if lensing is None else 'fixed'}: mean {np.mean(values):.5f}, scatter "
                f"{np.std(values):.5f}, stated {np.mean([fit.error['r'] for fit in fits]):.5f}; "
                f"the 68% interval covers {covered[0]:.1%}, the 95% one {covered[1]:.1%}"
            )


def cmb_alone(nside):
    sky = ground_like(nside, foregrounds=False, one_over_f=False)
    return replace(sky, bands=sky.bands[ALONE])


def print_scatter(nside, count, peer, probes):
    model = cmb_alone(nside)
    (band,) = model.bands
    edges = edges_for(model)
    maps = np.array([draw_sky([band], model.components, seed).bands[0].data for seed in range(count)], np.float32)
    problem = ls.Problem([band], model.components)
    results = list(problem.estimate_spectra_many({"cmb": edges}, maps[:, None], probes=probes))
    bb = model.components[0].prior.cl[2]
    estimates = np.array([powers.dl["cmb"]["BB"] for powers in results])
    ours = estimates.std(axis=0)
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "given.npz"), Path(folder, "found.npy")
        np.savez(given, maps=maps, weight=band.mask / band.variance, fwhm=band.fwhm, edges=edges, bb=bb)
        subprocess.run([peer, Path(__file__).with_name("namaster_peer.py"), given, found], check=True)
        peers = np.load(found)
    theirs = peers[:, :-1].std(axis=1)
    print(f"nside {nside}, {count} skies: the scatter of D_l in BB, in 1e-3 µK²")
    row("bin from l =", edges[:-1], "7d")
    row("linsep", 1e3 * ours, "7.3f")
    row("linsep, as it states", 1e3 * results[0].error["cmb"]["BB"], "7.3f")
    for number, scatter in enumerate(theirs):
        row(f"NaMaster, weighting {number}", 1e3 * scatter, "7.3f")
    row("its best over linsep", theirs.min(axis=0) / ours)
    best = peers[theirs.argmin(axis=0), :-1, np.arange(len(ours))].T
    resampled = np.random.default_rng(0).integers(count, size=(500, count))
    row("± by bootstrap", np.std(best[resampled].std(axis=1) / estimates[resampled].std(axis=1), axis=0))
    # The two weigh the multipoles of a bin differently, so the same sky gives them different signals.
    signal = results[0].predict("cmb", {"BB": bb})["BB"]
    row("the same, per signal", (theirs / peers[:, -1]).min(axis=0) / (ours / signal))


def ending_at(lmax, sky):
    """Another sky in the same bands, whose spectra stop at `lmax`."""
    components = [replace(c, prior=ls.HarmonicPrior(c.prior.cl[:, : lmax + 1])) for c in sky.components]
    return draw_sky(sky.bands, components)


def print_time(nside, lmax, whole):
    sky = ground_like(nside) if whole else cmb_alone(nside)
    sky = sky if lmax is None else ending_at(lmax, sky)
    began = time.perf_counter(), time.process_time()
    powers = ls.Problem(sky.bands, sky.components).estimate_spectra({"cmb": edges_for(sky)})
    wall, cpu = np.subtract((time.perf_counter(), time.process_time()), began)
    noise = np.sqrt(np.diag(powers.probe_covariance) / np.diag(powers.covariance))
    print(
        f"nside {nside}, lmax {sky.lmax['cmb']}, {len(sky.bands)} band(s): {wall:.0f} s, {cpu:.0f} s of CPU, "
        f"{powers.solves} solves, {peak_gib():.2f} GiB; the probes' noise is at most {noise.max():.2f} σ; "
        f"{machine()}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("pulls", "scatter", "time"))
    parser.add_argument("--nside", type=int)
    parser.add_argument("--lmax", type=int, help="for `time`: where the sky ends, if before 2.35 nside")
    parser.add_argument("--skies", type=int)
    parser.add_argument("--tensor-skies", type=int, help="with r = 0.01, if not as many")
    parser.add_argument("--probes", type=int)
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--whole", action="store_true", help="the whole experiment, with 1/f noise")
    options = parser.parse_args()
    if options.what == "pulls":
        count = options.skies or 300
        print_pulls(options.nside or 32, count, options.tensor_skies or count, options.whole)
    elif options.what == "scatter":
        print_scatter(options.nside or 128, options.skies or 200, options.peer, options.probes)
    else:
        print_time(options.nside or 128, options.lmax, options.whole)


if __name__ == "__main__":
    main()
