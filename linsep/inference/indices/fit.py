"""`Problem.fit_indices`: check the request, fit the indices pixel by pixel, then solve the full model at them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ConvergenceError
from .atoms import Dictionary
from .coarse_to_fine import descend
from .grids import Grid, patch_labels, resample
from .likelihood import Estimate, Likelihood
from .offsets import remove_offsets
from .pursuit import pursue
from .regions import fit_regions, unconstrained
from .relaxation import R_HAT_LIMIT, relax
from .request import Options, check_overlap, check_size, split_model
from .resolution import CommonResolution, grid_of
from .result import IndexFit
from .spectra import describe_index, mixing_columns, with_index

if TYPE_CHECKING:
    from ...problem import Problem

log = logging.getLogger("linsep")

SMALLEST_POOL = 8  # pixels across: the multi-scale methods pool at least this much data, however large the pixels


def fit_indices(
    problem: Problem,
    names: str | Sequence[str],
    *,
    method: str = "sparse",
    bounds: Mapping[str, tuple[float, float]] | None = None,
    spread: Mapping[str, float] | None = None,
    patch_size: float = 10.0,
    fwhm: float | None = None,
    sweeps: int = 200,
    chains: int = 2,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
    tol: float = 0.1,
    maxiter: int | None = None,
) -> IndexFit:
    """Fit a map of the spectral index of each component in `names`, starting from its SED's `beta`.

    The indices are fitted to the intensity, with free amplitudes in every pixel. The components' priors enter only
    the final solve.

    Args:
        method: "sparse" (the most probable map under the basis-pursuit prior), "relaxation" (its posterior mean, with
            errors), "pyramid" (coarse to fine), or one index per "global" map, per "patches" or per "pixel".
        bounds: (lower, upper) by name. The defaults are (1, 2.2) for dust and (−4.5, −1.5) for a falling power law.
        spread: The rms by which each index is expected to vary. The defaults are 0.1 for dust and 0.2 otherwise.
        patch_size: In degrees.
        fwhm: Smooth the bands to at least this beam, in arcmin, and fit on pixels to match.
        sweeps: The length of each chain of "relaxation".
        chains: How many it runs.
        seed: For "relaxation".
        progress: Called with the work done and the work expected.
        tol: For the final solve.
        maxiter: For the final solve.

    Raises:
        ConvergenceError: If a minimisation or the final solve stops short. Its `last` is the `IndexFit` so far.
    """
    options = Options(
        method,
        {} if bounds is None else bounds,
        {} if spread is None else spread,
        patch_size,
        fwhm,
        sweeps,
        chains,
        seed,
        tol,
        maxiter,
        progress,
    )
    found = problem.groups.from_leader(_fit_maps(problem, names, options))  # ranks must agree to the last bit
    components = [
        replace(c, sed=with_index(c.sed, found["beta"][c.name])) if c.name in found["beta"] else c
        for c in problem.components
    ]
    try:
        fit = IndexFit(solution=problem.with_components(components).solve(tol, maxiter), **found)
    except ConvergenceError as failure:
        failure.last = replace(IndexFit(solution=failure.last, **found), converged=False)
        raise
    if not fit.converged and method == "relaxation":
        log.warning("the chains have not converged (R̂ is often above %g); run more `sweeps`", R_HAT_LIMIT)
    elif not fit.converged:
        raise ConvergenceError(
            f"the {method} index fit was still moving after {fit.iterations} steps, at χ²/dof = "
            f"{fit.chi2 / fit.dof:.3g}; check the components, the units and the bounds",
            fit,
        )
    return fit


def _fit_maps(problem: Problem, names: str | Sequence[str], options: Options) -> dict[str, Any]:
    """Everything in an `IndexFit` but the solution."""
    observations, fixed, fitted = split_model(problem, names, options)
    bands, others = [observation.band for observation in observations], [c.sed for c in (*fixed, *fitted)]
    indices = tuple(
        describe_index(c, bands, options.bounds.get(c.name), options.spread.get(c.name), others) for c in fitted
    )
    resolution = CommonResolution(observations, options.fwhm)
    grid, finest = resolution.grid, grid_of(problem.system.geometry)
    check_size(options.method, grid, len(bands))
    common = resolution.bands()
    likelihood = Likelihood(common.data, common.weight, mixing_columns(fixed, fitted, bands, grid), indices)
    check_overlap(likelihood, common.fwhm)
    seds: list[Any] = [component.sed for component in fitted]
    start = np.stack([resample(sed.beta, grid) for sed in seds], axis=1)
    if common.nuisance:
        likelihood = remove_offsets(likelihood, start, common.nuisance, grid)

    regions = _regions(grid, options)
    estimate = _estimate(likelihood, start, grid, regions, options)
    local, (low, high), parents = likelihood.expand(estimate.beta), likelihood.bounds, finest.cells(grid)

    def by_name(maps: np.ndarray | None) -> dict[str, np.ndarray]:
        if maps is None:
            return {}
        return {index.name: maps[parents, i].reshape(finest.shape) for i, index in enumerate(indices)}

    beta = by_name(estimate.beta)
    if grid.shape != finest.shape:
        # Only the change is interpolated, so that a start finer than the fit keeps its detail.
        for index, sed, change in zip(indices, seds, (estimate.beta - start).T, strict=True):
            smooth = resample(sed.beta, finest) + resample(change.reshape(grid.shape), finest)
            beta[index.name] = np.clip(smooth, *index.bounds).reshape(finest.shape)
    return {
        "method": options.method,
        "beta": beta,
        "error": by_name(estimate.error),
        "unconstrained": by_name(unconstrained(likelihood, local, regions)),
        "at_bound": by_name((estimate.beta <= low) | (estimate.beta >= high)),
        "r_hat": by_name(estimate.r_hat),
        "acceptance": estimate.acceptance,
        "converged": estimate.converged,
        "iterations": estimate.iterations,
        "chi2": float(local.chi2.sum() * common.overcount),
        "dof": int(likelihood.spare_bands.sum()),
        "fwhm": common.fwhm,
    }


def _regions(grid: Grid, options: Options) -> np.ndarray:
    """Number the pixels by the area over which the method pools its data."""
    if options.method == "global":
        return np.zeros(grid.size, int)
    if options.method == "pixel":
        return np.arange(grid.size)
    smallest = 0 if options.method == "patches" else SMALLEST_POOL * grid.pixel_size / 60
    return patch_labels(grid, max(options.patch_size, smallest))


def _estimate(likelihood: Likelihood, start: np.ndarray, grid: Grid, regions: np.ndarray, options: Options) -> Estimate:
    if options.method == "sparse":
        return pursue(likelihood, start, Dictionary(grid), options.progress).estimate
    if options.method == "relaxation":
        return relax(
            likelihood, start, Dictionary(grid), options.sweeps, options.chains, options.seed, options.progress
        )
    if options.method == "pyramid":
        return descend(likelihood, start, grid, options.progress)
    return fit_regions(likelihood, start, regions, options.progress)
