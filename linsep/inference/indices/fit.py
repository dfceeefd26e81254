"""`Problem.fit_indices`: check the request, fit the indices pixel by pixel, then solve the full model at them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...errors import ConvergenceError, InputError
from .atoms import Dictionary
from .coarse_to_fine import descend
from .grids import Grid, patch_labels, resample
from .likelihood import Estimate, Likelihood
from .offsets import remove_offsets
from .pursuit import pursue
from .regions import fit_regions, unconstrained
from .relaxation import R_HAT_LIMIT, relax
from .request import check_options, check_size, split_model
from .resolution import CommonResolution, grid_of
from .result import IndexFit
from .spectra import describe_index, mixing_columns

if TYPE_CHECKING:
    from ...problem import Problem

log = logging.getLogger("linsep")

SMALLEST_PATCH = 4  # pixels across: a slope needs some contrast inside the patch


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
    check_options(method, patch_size, fwhm, sweeps, chains, seed, tol)
    bounds, spread = ({} if given is None else given for given in (bounds, spread))
    observations, fixed, fitted = split_model(problem, names, bounds=bounds, spread=spread)
    bands = [observation.band for observation in observations]
    indices = tuple(describe_index(c, bands, bounds.get(c.name), spread.get(c.name)) for c in fitted)
    seds: list[Any] = [component.sed for component in fitted]

    resolution = CommonResolution(observations, fwhm)
    grid, finest = resolution.grid, grid_of(problem.system.geometry)
    check_size(method, grid, len(bands))
    common = resolution.bands()
    columns = mixing_columns(fixed, fitted, bands, grid)
    likelihood = Likelihood(common.data, common.weight, columns, indices)
    if likelihood.spare_bands.max() < len(indices):
        smoothed = "" if common.fwhm is None else f", at more than a beam of {common.fwhm:.4g}′ from any mask or edge"
        raise InputError(
            f"no pixel is observed in {columns.shape[1] + len(indices)} bands{smoothed}, which "
            f"{columns.shape[1]} amplitudes and {len(indices)} indices need; the bands must overlap"
        )
    start = np.stack([resample(sed.beta, grid) for sed in seds], axis=1)
    patches = patch_labels(grid, max(patch_size, SMALLEST_PATCH * grid.pixel_size / 60))
    if common.nuisance:
        likelihood = remove_offsets(likelihood, start, common.nuisance, grid, patches)

    if method == "sparse":
        regions, estimate = patches, pursue(likelihood, start, Dictionary(grid), progress).estimate
    elif method == "relaxation":
        regions, estimate = patches, relax(likelihood, start, Dictionary(grid), sweeps, chains, seed, progress)
    elif method == "pyramid":
        regions, estimate = patches, descend(likelihood, start, grid, progress)
    else:
        regions = patch_labels(grid, patch_size if method == "patches" else 0)
        if method == "global":
            regions = np.zeros_like(regions)
        estimate = fit_regions(likelihood, start, regions, progress)

    report = _report(likelihood, estimate, regions, grid, finest)
    report["chi2"] *= common.overcount
    # Only the change is interpolated, so that a start finer than the fit keeps its detail.
    beta = {
        index.name: np.clip(resample(sed.beta, finest) + resample(change.reshape(grid.shape), finest), *index.bounds)
        for index, sed, change in zip(indices, seds, (estimate.beta - start).T, strict=True)
    }
    beta = {name: values.reshape(finest.shape) for name, values in beta.items()}
    del likelihood, resolution
    result = partial(IndexFit, method=method, beta=beta, fwhm=common.fwhm, **report)
    del common

    varying = {c.name: replace(c, sed=replace(sed, beta=beta[c.name])) for c, sed in zip(fitted, seds, strict=True)}
    try:
        fit = result(
            solution=problem.with_components([varying.get(c.name, c) for c in problem.components]).solve(tol, maxiter)
        )
    except ConvergenceError as failure:
        failure.last = result(solution=failure.last, converged=False)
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


def _report(
    likelihood: Likelihood, estimate: Estimate, regions: np.ndarray, grid: Grid, finest: Grid
) -> dict[str, Any]:
    """The flags and diagnostics of an `IndexFit`."""
    local, (low, high) = likelihood.expand(estimate.beta), likelihood.bounds
    parents = finest.cells(grid)

    def by_name(maps: np.ndarray | None) -> dict[str, np.ndarray]:
        if maps is None:
            return {}
        return {index.name: maps[parents, i].reshape(finest.shape) for i, index in enumerate(likelihood.indices)}

    return {
        "error": by_name(estimate.error),
        "unconstrained": by_name(unconstrained(likelihood, local, regions)),
        "at_bound": by_name((estimate.beta <= low) | (estimate.beta >= high)),
        "r_hat": by_name(estimate.r_hat),
        "acceptance": estimate.acceptance,
        "converged": estimate.converged,
        "iterations": estimate.iterations,
        "chi2": float(local.chi2.sum()),
        "dof": int(likelihood.spare_bands.sum()),
    }
