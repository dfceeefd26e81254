"""linsep beside other solvers: the same problem, in the same process, to the same true error.

    python -m bench.peers --plot docs/error-against-time.png

Each peer stops as soon as its true error is 0.1 σ, which no real solver knows, or at the limits. linsep stops by its
own rule. The clock includes the set-up and stands still while errors are measured. NIFTy runs if it is installed.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
import scipy.sparse.linalg

import linsep as ls
from linsep.io.maps import read_mask
from linsep.operators.threads import thread_count
from linsep.simulate import Sky, planck_like
from linsep.simulate.planck import CASES
from linsep.solvers.lockstep import run_alone
from linsep.solvers.recurrence import Recurrence

from .measure import machine, seconds_per_pass, warm_up

TOLERANCE = 0.1
Watcher = Callable[[np.ndarray], None]


class Finished(Exception):
    """The referee has seen enough."""


class Referee:
    """Called with every iterate. It keeps (iteration, seconds, true error), sparsely until the goal is near."""

    def __init__(self, exact: ls.Solution, options: argparse.Namespace, stop_at: float) -> None:
        self.exact = exact
        self.options = options
        self.stop_at = stop_at
        self.iteration = 0
        self.track = [(0, 0.0, np.inf)]
        self.zero = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.zero

    def __call__(self, x: np.ndarray) -> None:
        self.iteration += 1
        seconds = self.seconds
        spent = self.iteration >= self.options.iterations or seconds >= self.options.seconds
        last, _, error = self.track[-1]
        if spent or self.iteration >= last * (1.01 if error < 3 * TOLERANCE else 1.1):
            miss = x - self.exact.x
            error = float(miss @ (self.exact.system.matrix @ miss)) ** 0.5
            self.track.append((self.iteration, seconds, error))
            self.zero = time.perf_counter() - seconds
            if spent or error <= self.stop_at:
                raise Finished


def with_linsep(sky: Sky, watch: Watcher) -> None:
    ls.Problem(sky.bands, sky.components).solve(progress=lambda now: watch(now.x) if now.iteration else None)


def with_preconditioner(kind: str) -> Callable[[Sky, Watcher], None]:
    def solve(sky: Sky, watch: Watcher) -> None:
        problem = ls.Problem(sky.bands, sky.components, preconditioner=kind)
        run = Recurrence(problem.solver.preconditioner, problem.system.space.zeros(), problem.system.rhs())
        run_alone(run.turn())
        while run.energy > 0:
            run_alone(run.step(problem.solver.matrix))
            watch(run.x)

    return solve


def with_scipy(sky: Sky, watch: Watcher) -> None:
    """SciPy's CG as it comes, on linsep's K."""
    system = ls.Problem(sky.bands, sky.components).system
    scipy.sparse.linalg.cg(system.matrix, system.rhs(), rtol=0, callback=watch)


def with_nifty(sky: Sky, watch: Watcher) -> None:
    """NIFTy's own transforms and CG, in the standardised variables ξ = C^(−½) s that it is built around."""
    import nifty.cl as ift

    ift.set_nthreads(thread_count())
    problem = ls.Problem(sky.bands, sky.components)
    modes = problem.system.modes  # type: ignore[attr-defined]
    space = ift.LMSpace(modes.degrees - 1)

    def diagonal(table: np.ndarray) -> ift.LinearOperator:
        padded = np.pad(table, (0, max(modes.degrees - len(table), 0)))
        return ift.makeOp(ift.makeField(space, padded[modes.degree]))

    roots = {c.name: diagonal(np.sqrt(c.prior.cl)) for c in sky.components}  # type: ignore[union-attr]
    curvature = source = None
    for band, observation, row in zip(sky.bands, problem.observations, problem.mixing_matrix, strict=True):
        first, *rest = (root.scale(float(f)).ducktape(name) for (name, root), f in zip(roots.items(), row, strict=True))
        transform = ift.SHTOperator(space, ift.HPSpace(observation.geometry.nside))  # type: ignore[attr-defined]
        response = transform @ diagonal(np.sqrt(4 * np.pi) * np.asarray(band.beam)) @ sum(rest, first)
        weights = ift.makeOp(ift.makeField(response.target, observation.noise.weights[0].astype(float)))
        term = ift.SandwichOperator.make(response, weights)
        pull = response.adjoint(weights(ift.makeField(response.target, observation.data())))
        curvature, source = (term, pull) if curvature is None else (curvature + term, source + pull)
    assert curvature is not None

    class Controller(ift.IterationController):
        def start(self, energy: ift.Energy) -> int:
            return self.CONTINUE

        def check(self, energy: ift.Energy) -> int:
            fields = {name: root(energy.position[name]).asnumpy() for name, root in roots.items()}
            watch(np.concatenate([fields[name][modes.degree <= lmax] for name, lmax in problem.lmax.items()]))
            return self.CONTINUE

    curvature = curvature + ift.ScalingOperator(curvature.domain, 1.0)
    ift.ConjugateGradient(Controller())(ift.QuadraticEnergy(ift.full(curvature.domain, 0.0), curvature, source))


SOLVERS = {
    "linsep": with_linsep,
    "pseudo-inverse": with_preconditioner("pseudo_inverse"),
    "per-l blocks": with_preconditioner("blocks"),
    "SciPy CG": with_scipy,
    "NIFTy": with_nifty,
}


def plot(tracks: dict[str, list[tuple[int, float, float]]], title: str, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, track in tracks.items():
        axes.loglog(*np.transpose(track[1:])[1:], label=name, linewidth=2.5 if name == "linsep" else 1.3)
    axes.axhline(TOLERANCE, color="grey", linestyle=":", label="tolerance")
    axes.set(xlabel="seconds, with set-up", ylabel="true error (posterior σ)", title=title)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=CASES, nargs="?", default="planck")
    parser.add_argument("nside", type=int, nargs="?", default=256)
    parser.add_argument("--mask", help="a HEALPix mask in place of the simulated one")
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--plot", help="a PNG of error against time")
    options = parser.parse_args()
    warm_up()
    sky = planck_like(options.nside, options.case, mask=None if options.mask is None else read_mask(options.mask))
    exact = ls.Problem(sky.bands, sky.components).solve(tol=1e-3)
    one_pass = seconds_per_pass(sky.bands, max(exact.problem.lmax.values()))
    tracks = {}
    print(machine(), "", "| Solver | Iterations | Seconds | Passes | True error (σ) |", "|---" * 5 + "|", sep="\n")
    for name, solve in SOLVERS.items():
        if name == "NIFTy" and find_spec("nifty") is None:
            print("| NIFTy | not installed | | | |")
            continue
        referee = Referee(exact, options, 0 if name == "linsep" else TOLERANCE)
        with suppress(Finished):
            solve(sky, referee)
        seconds = referee.seconds
        tracks[name] = referee.track
        cells = f"{referee.iteration} | {seconds:.2f} | {seconds / one_pass:.0f} | {referee.track[-1][2]:.2g}"
        print(f"| {name} | {cells} |", flush=True)
    if options.plot:
        plot(tracks, f"The {options.case} case at nside {options.nside}", options.plot)


if __name__ == "__main__":
    main()
