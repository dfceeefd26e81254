"""What tests/test_mpi.py runs under mpiexec: `mpi_cases.py FOLDER [CASE ...]`. Each rank saves what it found."""

import pickle
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import linsep as ls
from linsep.operators import ranks as messages
from linsep.operators import transpose
from linsep.operators.halo import Halo
from linsep.operators.healpix import Healpix
from linsep.simulate import planck_like
from linsep.simulate.varying import varying_sky

TOL = 0.1


class BandedNoise:
    """N⁻¹ = UᵀU, where U couples each pixel to the next in the map."""

    def __init__(self, weights):
        self.weights = weights

    def inverse(self, maps):
        scaled = np.sqrt(self.weights) * maps
        return self.inverse_root(scaled + 0.2 * np.roll(scaled, 1))

    def inverse_root(self, white):
        return np.sqrt(self.weights) * (white + 0.2 * np.roll(white, -1))


@cache
def intensity():
    sky = planck_like(16, "nested")
    return sky.bands, sky.components


def polarisation():
    sky = planck_like(8, polarized=True, stokes_covariance=True)
    return sky.bands[2:7], sky.components


def extras():
    """Offsets, both kinds of template, a prior mean, a NESTED band and a noise model of the user's."""
    sky, rng = planck_like(8, "ground"), np.random.default_rng(1)
    bands, (cmb, dust) = list(sky.bands), sky.components
    order = Healpix(8).base.nest2ring(np.arange(768))
    bands[0] = replace(bands[0], offsets=True, templates={"zodi": rng.normal(size=768)})
    bands[1] = replace(bands[1], nest=True, **{k: getattr(bands[1], k)[order] for k in ("data", "variance", "mask")})
    bands[2] = replace(bands[2], variance=None, noise=BandedNoise(bands[2].mask / bands[2].variance))
    dust = replace(dust, template=ls.Template(map=sky.map("dust"), correlation=0.5))
    return bands, [replace(cmb, mean=0.1 * sky.truth["cmb"]), dust]


def varying():
    sky = planck_like(8, "ground")
    cmb, dust = sky.components
    beta = 1.55 + 0.05 * np.cos(np.arange(192) / 40)
    return sky.bands, [cmb, replace(dust, sed=replace(dust.sed, beta=beta))]


def tiny():
    """Two orders and two pairs of rings, so that a third rank has neither."""
    band = ls.Band(frequency=100.0, data=np.arange(12.0), variance=1.0, mask=np.arange(12) != 5)
    return [band], [ls.Component("cmb", sed=ls.sed.CMB(), prior=ls.HarmonicPrior(np.full(2, 30.0)))]


def patch():
    sky = varying_sky((12, 10), index="constant")
    return sky.bands, sky.components


def pixels():
    sky = planck_like(4, "ground")
    bands = [replace(band, beam=None) for band in sky.bands]
    return bands, [replace(c, prior=ls.LaplacianPrior(1e-3), lmax=None) for c in sky.components]


def real_noise():
    """Shared 1/f noise of uneven depth, smoothed noise, a prior on offsets, and a sky that goes on past lmax."""
    sky = planck_like(8, "ground")
    knee = ls.Knee(8, -2.5, shared="air", correlation=0.8)
    noise = [
        {"noise_spectrum": knee},
        {"noise_spectrum": knee, "offsets": True, "offset_rms": 5.0},
        {"noise_spectrum": ls.Smoothed(900.0)},
        {},
    ]
    cmb, dust = sky.components
    return [replace(b, **changes) for b, changes in zip(sky.bands, noise, strict=True)], [cmb, replace(dust, lmax=10)]


SKIES = {sky.__name__: sky for sky in (intensity, polarisation, extras, varying, tiny, patch, pixels, real_noise)}


def solves(comm, folder):
    found = {}
    for name, sky in SKIES.items():
        solution = ls.Problem(*sky(), comm).solve(TOL)
        first = next(iter(solution.alm))
        space = solution.system.space
        residual = solution.system.typical_root.apply(space.normal(np.random.default_rng(0)))
        found[name] = {
            "x": space.gather(solution.x),
            "preconditioned": space.gather(solution.problem.solver.preconditioner.apply(residual)),
            "iterations": solution.iterations,
            "alm": solution.alm[first],
            "map": solution.map(first, fwhm=300.0),
            "map at root": comm.bcast(solution.map(first, root=0)),
            "spectrum": solution.spectrum(first),
            "residual": solution.residual(0),
            "chi_squared": solution.chi_squared,
            "amplitudes": solution.amplitudes,
        }
    return found


@mock.patch.object(messages, "LONGEST_MESSAGE", 200)
@mock.patch.object(transpose, "SHORTEST_MESSAGE", 3)
def primitives(comm, folder):
    ranks, rng = messages.Ranks.of(comm), np.random.default_rng(0)
    grid, coarse = Healpix(8, ranks), Healpix(2, ranks)
    transform = grid.synthesis(13, "IQU", grid.to_vector(np.arange(768) < 200))
    maps = transform.apply(transform.domain.normal(rng))
    children = grid.base.nest2ring(16 * coarse.nested_index()[:, None] + np.arange(16))
    numbers, halo = grid.pixels.indices().astype(float), Halo(grid, coarse.pixel_area**0.5, coarse)
    return {
        "synthesis": transform.target.gather(maps),
        "adjoint": transform.domain.gather(transform.apply_adjoint(maps)),
        "coarser": coarse.to_map(halo.extend(numbers)[halo.locate(children)].sum(axis=1)),
        "sum": ranks.sum(np.arange(5000.0) * (np.arange(5000) % ranks.size == ranks.rank)),
        "at root": ranks.broadcast(grid.pixels.gather(numbers, root=ranks.size - 1), ranks.size - 1),
    }


def stencils(comm, folder):
    ranks, found = messages.Ranks.of(comm), {}
    grids = [Healpix(nside, ranks) for nside in (1, 2, 3, 7, 8, 13, 32)]
    for grid in grids:
        numbers = grid.pixels.indices().astype(float)
        around = grid.neighbours(numbers, np.arange(numbers.size))
        found[grid.nside] = np.array([grid.to_map(column) for column in around.T])
        for other in grids:
            found[grid.nside, other.nside] = other.to_map(grid.resampler(other)(numbers))
    return found


def noise(comm, folder):
    large, rng = Healpix(128, messages.Ranks.of(comm)).pixels, np.random.default_rng(0)
    return {"normal": large.gather(large.normal(rng)), "signs": large.gather(large.signs(rng))}


def draws(comm, folder):
    sky, found = planck_like(8, "single"), {}
    for groups in {1, comm.size, 2 if comm.size == 4 else 1}:
        problem = ls.Problem(sky.bands, sky.components, comm, groups=groups)
        sample, computed = problem.sample(4, seed=3), []

        def simulate(seed, problem=problem, computed=computed):
            computed.append(seed)
            data = [np.random.default_rng(seed).normal(size=768)]
            return problem.sample(1, seed, data=data)[0].spectrum("cmb")

        found[groups] = {
            "x": [problem.system.space.gather(draw.x) for draw in sample],
            "error map": sample.error_map("cmb", nside=4),
            "simulations": problem.groups.map(simulate, range(3)),
            "computed": problem.groups.world.collect(computed),
        }
    return found


def own_problems(comm, folder):
    """A new problem for each item, on groups of ranks; then the same with a callback that fails on the last rank."""
    groups = ls.Groups(comm, max(1, comm.size // 2))

    def solve(seed, progress=None):
        sky = planck_like(4, "single", seed)
        return ls.Problem(sky.bands, sky.components, groups.comm).solve(progress=progress).alm["cmb"]

    try:
        groups.map(lambda seed: solve(seed, lambda now: 1 / (comm.size - 1 - comm.rank)), range(2))
    except ZeroDivisionError:
        return np.array(groups.map(solve, range(3)))
    return None


def outer_loops(comm, folder):
    """The evidence with ranks sharing each probe and taking their own, and MaxEnt."""
    sky, found = planck_like(4, "single"), {}
    for name, groups in (("shared", 1), ("grouped", comm.size)):
        problem = ls.Problem(sky.bands, sky.components, comm, groups=groups)
        fit = problem.maximize_evidence(seed=1, probes=3)
        found[name] = [fit.theta["cmb"], fit.theta_error["cmb"], problem.log_evidence(seed=1, probes=3).value]
    (cmb,) = sky.components
    entropy = replace(cmb, prior=ls.EntropyPrior(cmb.prior.cl, m=3.0))
    found["maxent"] = ls.Problem(sky.bands, [entropy], comm).solve().alm["cmb"]
    return found


def shares(comm, folder):
    bands, components = extras()
    found = {}
    for name, own, groups in (
        ("shared", [band.share(comm) for band in bands], 1),
        ("regrouped", [band.share(comm) for band in bands], comm.size),
    ):
        solution = ls.Problem(own, components, comm, groups=groups).solve(TOL)
        found[name] = solution.system.space.gather(solution.x)
    columns = {"column": ["II_COV", "QQ_COV", "UU_COV"]}
    band = ls.Band.from_fits(folder / "band.fits", frequency=100.0, stokes="IQU", variance=columns, comm=comm)
    held = sum(getattr(maps, "values", maps).size for maps in (band.data, band.variance))
    (observation,) = ls.Problem([band], polarisation()[1][:1], comm).observations
    return found | {
        "held": comm.allgather(held),
        "data": observation.as_map(observation.data()),
        "weights": observation.as_map(observation.noise.weights),
    }


def checkpoints(comm, folder):
    """Finish the solve that the run before left, and leave one for the next."""
    problem, handed_on = ls.Problem(*intensity(), comm), folder / "checkpoint.npz"
    seen = []
    solution = problem.solve(TOL, checkpoint=handed_on, progress=lambda now: seen.append(now.iteration))
    found = {"x": problem.system.space.gather(solution.x), "history": solution.history, "first iteration": seen[0]}
    if comm.rank == 0:
        handed_on.unlink()
    try:
        ls.Problem(*intensity(), comm).solve(TOL, 4, checkpoint=handed_on, checkpoint_interval=0)
    except ls.ConvergenceError as stopped:
        found["left"] = stopped.last.iterations
    return found


def errors(comm, folder):
    """Only the last rank goes wrong. Every rank must hear of it, and be able to carry on."""
    (band,), components = tiny()
    last = comm.rank == comm.size - 1

    def crash(now):
        if last and now.iteration == 1:
            raise ZeroDivisionError("in a callback")

    def work(item):
        if item == comm.size - 1:
            raise KeyError("in a group")

    attempts = {
        "variance": lambda: ls.Problem([replace(band, variance=np.ones(7) if last else 1.0)], components, comm),
        "pixel": lambda: ls.Problem([replace(band, variance=np.where(np.arange(12) == 6, -1, 1))], components, comm),
        "callback": lambda: ls.Problem([band], components, comm).solve(progress=crash),
        "group": lambda: ls.Groups(comm, comm.size).map(work, range(4)),
        "file": lambda: ls.Band.from_fits(folder / "absent.fits", frequency=100.0, comm=comm),
        "groups": lambda: ls.Groups(comm, 5),
        "bands": lambda: ls.Problem([replace(band, frequency=100.0 + comm.rank)], components, comm),
        "data": lambda: ls.Problem([replace(band, data=band.data + comm.rank)], components, comm),
        "seed": lambda: ls.Problem([band], components, comm).sample(seed=comm.rank),
    }
    found = {}
    for name, attempt in attempts.items():
        try:
            attempt()
        except Exception as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


CASES = {
    case.__name__: case
    for case in (primitives, stencils, noise, errors, solves, draws, own_problems, outer_loops, shares, checkpoints)
}

if __name__ == "__main__":
    from mpi4py import MPI

    world, place = MPI.COMM_WORLD, Path(sys.argv[1])
    results = {name: CASES[name](world, place) for name in sys.argv[2:] or CASES}
    (place / f"rank {world.rank} of {world.size}").write_bytes(pickle.dumps(results))
