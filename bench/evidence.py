"""The evidence's accuracy and cost: python -m bench.evidence {pulls,bias,skies,cost,methods,logdet}."""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec

import healpy as hp
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import linsep as ls
from linsep.inference.evidence.determinant import Determinant
from linsep.operators.smoothing import Laplacian
from linsep.simulate import draw_sky, planck_like
from linsep.solvers.sampling import average
from tests.dense_evidence import CASES, DenseEvidence, flat, laplacian_sky, red, small_problem

from .measure import machine, warm_up

FREQUENCIES = (30.0, 70.0, 100.0, 143.0, 217.0, 353.0)


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def pulls(options: argparse.Namespace) -> None:
    """(estimate − dense value) / stated error, over seeds of the probes."""
    print(f"{options.seeds} seeds, {options.probes or 'default'} probes: mean and spread of the pulls")
    for case in options.cases or CASES:
        problem = small_problem(case)
        dense = DenseEvidence(problem)
        value = dense.value()
        gradient = dense.gradient()
        runs = [problem.log_evidence(seed, probes=options.probes) for seed in range(options.seeds)]
        of_value = np.array([(run.value - value) / run.error for run in runs])
        of_gradient = np.array([(flat(run.gradient) - gradient) / flat(run.gradient_error) for run in runs])
        print(
            f"{case:22} ln Z {of_value.mean():+.2f} {of_value.std(ddof=1):.2f}   "
            f"gradient {of_gradient.mean():+.2f} {of_gradient.std(ddof=1):.2f}   (σ of ln Z {runs[0].error:.2f})",
            flush=True,
        )


def bias(options: argparse.Namespace) -> None:
    """θ of three Laplacian components on skies drawn from their priors, from starts that are 100 times off."""
    print(f"{options.size}² pixels, {options.skies} skies, {'masked' if options.masked else 'no mask'}")
    for ratio in (10, 1, 0.1):
        found = []
        errors = []
        printed = []
        steps = []
        for seed in range(options.skies):
            bands, components = laplacian_sky(options.size, ratio, seed, options.masked)
            truth = np.array([component.prior.theta for component in components])
            starts = truth * 100.0 ** (-1) ** (np.arange(3) + seed)
            wrong = [replace(c, prior=ls.LaplacianPrior(theta)) for c, theta in zip(components, starts, strict=True)]
            problem = ls.Problem(bands, wrong)
            fit = problem.maximize_evidence(seed)
            found.append(flat(fit.theta) / truth)
            errors.append(flat(fit.theta_error))
            steps.append(fit.steps)
            if not options.masked:
                fitted = problem.with_components(replace(c, prior=None) for c in components).solve().x.reshape(3, -1)
                laplacian = Laplacian(problem.system.geometry)
                printed.append([0.5 / np.mean((laplacian @ s) ** 2) for s in fitted] / truth)
        pull = np.log(found) / errors
        print(
            f"S/N {ratio:<4} θ/truth {np.mean(found):.3f} ± {np.std(found) / pull.size**0.5:.3f}   "
            f"scatter {np.log(found).std():.3f}   stated {np.mean(errors):.3f}   "
            f"pulls {pull.mean():+.2f} {pull.std():.2f}   steps {np.mean(steps):.1f} (most {max(steps)})"
            + (f"   Eq. 18 as printed {np.mean(printed):.3f}" if printed else ""),
            flush=True,
        )


def skies(options: argparse.Namespace) -> None:
    """(fit − truth) / stated error for every kind of parameter at once, over masked skies, from wrong starts."""
    sed = ls.sed.Dust(beta=1.55, temperature=20.0, pivot=353.0)
    lmax = 2 * options.nside
    cmb = ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(red(lmax, 30.0)))
    dust = ls.Component("dust", sed, ls.HarmonicPrior(red(lmax, 10.0, -2.6)))
    x, _, z = hp.pix2vec(options.nside, np.arange(12 * options.nside**2))
    shared = {"data": 0 * z, "variance": 1.5 - z**2, "mask": np.abs(z - 0.15 * x) > 0.25, "fwhm": 3000 / options.nside}
    noise = {100.0: ls.Knee(10.0, -2.0), 143.0: ls.Smoothed(7000 / options.nside)}
    blank = [ls.Band(frequency=f, noise_spectrum=noise.get(f), offsets=True, **shared) for f in FREQUENCIES]
    guess = replace(dust, sed=sed.with_parameters(beta=1.9), prior=ls.HarmonicPrior(red(lmax, 100.0, -2.0)))
    found = defaultdict(list)
    for seed in range(options.skies):
        bands = draw_sky(blank, [cmb, dust], seed).bands
        bands[:4] = [replace(band, noise_scale=3.0) for band in bands[:4]]
        bands[1] = replace(bands[1], gain=1.1)
        bands[2] = replace(bands[2], noise_spectrum=ls.Knee(20.0, -2.0))
        fit = ls.Problem(bands, [cmb, guess], preconditioner="multigrid").maximize_evidence(
            seed,
            fit={"cmb": "theta", "dust": "slope"},
            noise={"30 GHz": "level", "70 GHz": "level", "100 GHz": "knee", "143 GHz": "level"},
            seds={"dust": "beta"},
            gains="70 GHz",
            probes=options.probes,
            solve=False,
        )
        found["steps"].append(fit.steps)
        found["θ"].append(np.log(fit.theta["cmb"]) / fit.theta_error["cmb"])
        found["slope"].append((fit.slope["dust"] + 2.6) / fit.slope_error["dust"])
        found["β"].append((fit.sed_parameters["dust"]["beta"] - 1.55) / fit.sed_parameters_error["dust"]["beta"])
        found["gain"].append((fit.gain["70 GHz"] - 1) / fit.gain_error["70 GHz"])
        found["knee"].append(np.log(fit.knee["100 GHz"] / 10) / fit.knee_error["100 GHz"])
        for label, band in (("white noise", "70 GHz"), ("smoothed noise", "143 GHz")):
            found[label].append(np.log(3 * fit.noise_scale[band]) / fit.noise_scale_error[band])
    print(f"{options.skies} skies at nside {options.nside}, {options.probes} probe(s): mean and spread")
    for label, values in found.items():
        print(f"{label:15} {np.mean(values):+.2f} {np.std(values, ddof=1):.2f}")


def cost(options: argparse.Namespace) -> None:
    """Learning three foreground spectra on the Planck-like sky, in units of one plain solve."""
    warm_up()
    sky = planck_like(options.nside, options.case)
    plain, plain_seconds = timed(lambda: ls.Problem(sky.bands, sky.components).solve())
    cmb, *others = sky.components
    unknown = [cmb, *(replace(component, prior=ls.PowerLawPrior()) for component in others)]
    fit, seconds = timed(lambda: ls.Problem(sky.bands, unknown).maximize_evidence(fit=[c.name for c in others]))
    print(f"{options.case}, nside {options.nside}; {machine()}\n{fit}")
    print(
        f"a plain solve takes {plain.iterations} iterations; the fit takes {fit.applications / plain.iterations:.1f} "
        f"plain solves by applications of K, and {seconds / plain_seconds:.1f} by time with set-up"
    )


def methods(options: argparse.Namespace) -> None:
    """ln Z on the Planck-like sky by Lanczos alone and by the path of traces."""
    warm_up()
    sky = planck_like(options.nside, options.case)
    problem = ls.Problem(sky.bands, sky.components)
    for method in ("path", "lanczos"):
        value, seconds = timed(problem.log_evidence, probes=options.probes, method=method)
        print(f"{method:8} {value}, {seconds:.1f} s", flush=True)


def logdet(options: argparse.Namespace) -> None:
    """The time to a given standard error of ln det K for Eq. 17 on a patch, beside imate where that is installed."""
    print(f"{options.size}² pixels, three components, standard error {options.accuracy}; {machine()}")
    for masked in (False, True):
        problem = ls.Problem(*laplacian_sky(options.size, 1.0, 0, masked))
        system = problem.system
        laplacian = Laplacian(system.geometry).sparse()
        blocks = [[scipy.sparse.diags_array(entry) for entry in row] for row in system.information]
        prior = scipy.sparse.kron(scipy.sparse.diags_array(system.prior.theta), laplacian @ laplacian)
        matrix = scipy.sparse.csr_matrix(scipy.sparse.block_array(blocks) + prior)
        factors = scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        exact = np.log(factors.U.diagonal()).sum()
        problem.solve()  # compiles
        determinant = Determinant(problem.posterior, "auto", 0, lambda: None)
        found, seconds = timed(average, determinant.sample, system.space.size, options.accuracy, None)
        print(f"{'masked' if masked else 'no mask'}: exact {exact:.1f}")
        print(
            f"  linsep  off by {found.value - exact:+.1f} ± {found.error:.1f}, {found.probes} probes, {seconds:.2f} s"
        )
        if find_spec("imate") is None:
            print("  imate   skipped: pip install imate")
        else:
            _imate(matrix, system, exact, options.accuracy)


def _imate(matrix, system, exact: float, accuracy: float) -> None:
    """It takes no preconditioner, so it gets K scaled by the pixels' blocks, and the truth to choose its degree."""
    import imate

    blocks = system.information.transpose(2, 0, 1) + 0.8 * np.diag(system.prior.theta)
    whitener = np.linalg.inv(np.linalg.cholesky(blocks)).transpose(1, 2, 0)
    scale = scipy.sparse.block_array([[scipy.sparse.diags_array(entry) for entry in row] for row in whitener])
    scaled = scipy.sparse.csr_matrix(scale @ matrix @ scale.T)
    known = np.linalg.slogdet(blocks)[1].sum()
    scaled.sort_indices()
    for degree in (5, 10, 20, 40, 80, 160, 320):
        settings = {"min_num_samples": 16, "max_num_samples": 10_000, "error_atol": accuracy, "error_rtol": 0}
        (value, info), seconds = timed(
            imate.logdet, scaled, method="slq", lanczos_degree=degree, confidence_level=0.6827,
            outlier_significance_level=0, seed=0, return_info=True, **settings,
        )  # fmt: skip
        miss = value + known - exact
        probes = info["convergence"]["num_samples_used"]
        print(f"  imate   off by {miss:+.1f} at degree {degree}, {probes} probes, {seconds:.2f} s", flush=True)
        if abs(miss) < 2 * accuracy:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    settings = {
        pulls: {"--seeds": {"type": int, "default": 50}, "--probes": {"type": int}, "cases": {"nargs": "*"}},
        bias: {"--size": 64, "--skies": 30, "--masked": {"action": "store_true"}},
        skies: {"--nside": 16, "--skies": 50, "--probes": 1},
        cost: {"--nside": 256, "--case": "planck"},
        methods: {"--nside": 32, "--case": "planck", "--probes": 4},
        logdet: {"--size": 96, "--accuracy": 5.0},
    }
    for function, arguments in settings.items():
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.set_defaults(run=function)
        for name, form in arguments.items():
            command.add_argument(name, **(form if isinstance(form, dict) else {"type": type(form), "default": form}))
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
