"""The evidence's accuracy and cost: python -m bench.evidence {pulls,bias,cost,methods,logdet,wmap}."""

import argparse
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import linsep as ls
from linsep.inference.evidence.basis import basis_of
from linsep.simulate import planck_like
from tests.dense_evidence import CASES, DenseEvidence, flat, laplacian_sky, small_problem

from .measure import machine, warm_up


def timed(function, *arguments, **options):
    began = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - began


def pulls(options: argparse.Namespace) -> None:
    """(estimate − dense value) / stated error, over seeds of the probes."""
    print(f"{options.seeds} seeds, {options.probes or 'default'} probes: mean and spread of the pulls")
    for case in options.cases or CASES:
        problem = small_problem(case)
        dense = DenseEvidence(problem)
        value, gradient = dense.value(), dense.gradient()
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
        found, errors, printed, steps = [], [], [], []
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
                printed.append([0.5 / np.mean((problem.system.prior.laplacian @ s) ** 2) for s in fitted] / truth)
        pull = np.log(found) / errors
        print(
            f"S/N {ratio:<4} θ/truth {np.mean(found):.3f} ± {np.std(found) / pull.size**0.5:.3f}   "
            f"scatter {np.log(found).std():.3f}   stated {np.mean(errors):.3f}   "
            f"pulls {pull.mean():+.2f} {pull.std():.2f}   steps {np.mean(steps):.1f} (most {max(steps)})"
            + (f"   Eq. 18 as printed {np.mean(printed):.3f}" if printed else ""),
            flush=True,
        )


def cost(options: argparse.Namespace) -> None:
    """Four θ on the Planck-like sky, started off by a factor up and down in turn, in units of one plain solve."""
    warm_up()
    sky = planck_like(options.nside, options.case)
    plain, plain_seconds = timed(ls.Problem(sky.bands, sky.components).solve)
    wrong = [replace(c, prior=replace(c.prior, theta=options.off ** (-1) ** i)) for i, c in enumerate(sky.components)]
    fit, seconds = timed(ls.Problem(sky.bands, wrong).maximize_evidence)
    print(f"{options.case}, nside {options.nside}; {machine()}\n{fit}")
    print("ln θ in standard errors:", np.round(np.log(flat(fit.theta)) / flat(fit.theta_error), 2))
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
        system = ls.Problem(*laplacian_sky(options.size, 1.0, 0, masked)).system
        blocks = [[scipy.sparse.diags_array(entry) for entry in row] for row in system.information]
        matrix = scipy.sparse.csr_matrix(scipy.sparse.block_array(blocks) + system.prior.sparse())
        factors = scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        exact = np.log(factors.U.diagonal()).sum()
        ls.log_determinant(system.matrix, basis_of(system).reference(), probes=2)  # compiles
        found, seconds = timed(
            lambda system=system: ls.log_determinant(
                system.matrix, basis_of(system).reference(), accuracy=options.accuracy
            )
        )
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
    scaled, known = scipy.sparse.csr_matrix(scale @ matrix @ scale.T), np.linalg.slogdet(blocks)[1].sum()
    scaled.sort_indices()
    for degree in (5, 10, 20, 40, 80, 160, 320):
        settings = {"min_num_samples": 16, "max_num_samples": 10_000, "error_atol": accuracy, "error_rtol": 0}
        (value, info), seconds = timed(
            imate.logdet, scaled, method="slq", lanczos_degree=degree, confidence_level=0.6827,
            outlier_significance_level=0, seed=0, return_info=True, **settings,
        )  # fmt: skip
        miss, probes = value + known - exact, info["convergence"]["num_samples_used"]
        print(f"  imate   off by {miss:+.1f} at degree {degree}, {probes} probes, {seconds:.2f} s", flush=True)
        if abs(miss) < 2 * accuracy:
            return


def wmap(options: argparse.Namespace) -> None:
    """Run docs/examples/wmap-evidence.toml, and score its CMB against Planck's SMICA map outside the mask."""
    import healpy as hp

    from linsep.cli.app import app
    from linsep.io.runfile import read_run_file

    run = Path(__file__).parents[1] / "docs" / "examples" / "wmap-evidence.toml"
    data = read_run_file(run).data_folder
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(options.output or scratch)
        app(["evidence", str(run), "-o", str(folder)], standalone_mode=False)
        cmb = hp.read_map(folder / "cmb_map.fits", dtype=float)
    smica = hp.read_map(data / "cmb_reference_n128" / "map_smica_nside_128.fits", dtype=float)
    kept = hp.read_map(data / "masks" / "com_mask_cutoff_0.9_nside_128.fits") > 0.5
    print(f"rms difference from SMICA: {hp.remove_dipole(np.where(kept, cmb - smica, hp.UNSEEN))[kept].std():.2f} µK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    settings = {
        pulls: {"--seeds": {"type": int, "default": 50}, "--probes": {"type": int}, "cases": {"nargs": "*"}},
        bias: {"--size": 64, "--skies": 30, "--masked": {"action": "store_true"}},
        cost: {"--nside": 256, "--case": "planck", "--off": 10.0},
        methods: {"--nside": 32, "--case": "planck", "--probes": 4},
        logdet: {"--size": 96, "--accuracy": 5.0},
        wmap: {"--output": {"help": "where to keep the results"}},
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
