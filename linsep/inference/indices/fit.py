"""The course of an index fit: bring the bands to one beam, fit the indices, then solve the full model at them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import ConvergenceError, last_as
from ...model.component import Component
from ...posterior import Posterior
from ...system import System
from .atoms import Dictionary
from .coarse_to_fine import descend
from .correlated import error_growth, noise_draws
from .grids import Grid, grid_of, patch_labels, resample
from .likelihood import Estimate, Likelihood
from .offsets import Offsets, fit_offsets
from .parameters import FittedParameter, mixing_columns, tabulate, with_values
from .pursuit import pursue
from .regions import fit_regions, unconstrained
from .relaxation import R_HAT_LIMIT, relax
from .request import IndexOptions, Request, check_overlap, check_size
from .resolution import CommonBands, CommonResolution
from .result import IndexFit

log = logging.getLogger("linsep")

SMALLEST_POOL = 8  # pixels across: the multi-scale methods pool at least this much data, however large the pixels
PRESSING = 0.01  # a default bound is widened if this share of the pixels that constrain an index sit on it


def fit_indices(
    posterior: Posterior,
    names: str | Sequence[str],
    options: IndexOptions,
    solve: Callable[[list[Component]], Any],
) -> IndexFit:
    """Fit maps of the parameters `names` to the bands. `solve` gives the solution for other components.

    The amplitudes are free in every pixel while the indices are fitted. The components' priors enter only `solve`.

    Raises:
        ConvergenceError: If a minimisation or the final solve stops short. Its `last` is the `IndexFit` so far.
    """
    request = Request.of(posterior.system, posterior.components, names, options)
    found = posterior.groups.from_leader(
        _fit_maps(posterior.system, request, options)
    )  # ranks must agree to the last bit
    with last_as(lambda solution: replace(IndexFit(solution=solution, **found), converged=False)):
        fit = IndexFit(solution=solve([request.updated(c, found["maps"]) for c in posterior.components]), **found)
    for name, share in fit.held_by_bounds.items():
        if share >= PRESSING:
            log.warning(
                "the fit of %r sits on its bounds (%g, %g) in %.0f%% of the pixels that constrain it; give wider "
                "`bounds`, or check the model",
                *(name, *fit.bounds[name], 100 * share),
            )
    if not fit.converged and options.method == "relaxation":
        log.warning("the chains have not converged (R̂ is often above %g); run more `sweeps`", R_HAT_LIMIT)
    elif not fit.converged:
        raise ConvergenceError(
            f"the {options.method} index fit was still moving after {fit.iterations} steps, at χ²/dof = "
            f"{fit.chi2 / fit.dof:.3g}; check the components, the units and the bounds",
            fit,
        )
    return fit


@dataclass(frozen=True)
class _Attempt:
    """A fit within one set of bounds. Maps are (pixels, indices), and `at_bounds` has one for each side."""

    likelihood: Likelihood
    estimate: Estimate
    chi2: float
    unconstrained: np.ndarray
    at_bounds: np.ndarray

    @property
    def pressed(self) -> np.ndarray:
        """(index, side): whether the data ask for more room."""
        known = ~self.unconstrained
        return (np.sum(self.at_bounds & known, axis=1) > PRESSING * known.sum(axis=0)).T


def _fit_maps(system: System, request: Request, options: IndexOptions) -> dict[str, Any]:
    """Everything in an `IndexFit` but the solution."""
    resolution = CommonResolution(request.observations, options.fwhm, request.stokes)
    grid = resolution.grid
    finest = grid_of(system.geometry)
    check_size(options.method, grid, len(request.observations) * len(request.stokes))
    common = resolution.bands()
    start = np.stack([resample(p.start, grid) / p.unit for p in request.parameters], axis=1)

    # One shift of each index comes first. It is cheap, and finds where to expand the SEDs and to set the zero levels.
    centre = start.mean(axis=0)
    one_shift = replace(options, method="global", progress=None)
    parameters, overall = _fit_widening(request, common, start, centre, one_shift, quick=True)
    known = ~overall.unconstrained.all(axis=0)
    centre = np.where(known, overall.estimate.beta.mean(axis=0), centre)
    far = np.abs(centre - start.mean(axis=0)) > 2 * overall.likelihood.spread
    shifted = np.where(far, overall.estimate.beta, start)
    parameters, attempt = _fit_widening(replace(request, parameters=parameters), common, shifted, centre, options)

    estimate = attempt.estimate
    if estimate.error is not None and any(observation.correlated for observation in request.observations):
        noises = (resolution.bands(draw).data for draw in noise_draws(system, options.seed))
        error = estimate.error * error_growth(attempt.likelihood, estimate.beta, _regions(grid, options), noises)
        estimate = replace(estimate, error=np.minimum(error, np.ptp(attempt.likelihood.bounds, axis=0)))
    parents = finest.cells(grid)
    units = np.array([parameter.unit for parameter in parameters])

    def by_name(maps: np.ndarray | None) -> dict[str, np.ndarray]:
        if maps is None:
            return {}
        return {parameter.name: maps[parents, i].reshape(finest.shape) for i, parameter in enumerate(parameters)}

    maps = by_name(estimate.beta * units)
    if grid.shape != finest.shape:
        # Only the change is interpolated, so that a start finer than the fit keeps its detail.
        for parameter, change in zip(parameters, ((estimate.beta - start) * units).T, strict=True):
            smooth = resample(parameter.start, finest) + resample(change.reshape(grid.shape), finest)
            maps[parameter.name] = np.clip(smooth, *parameter.bounds).reshape(finest.shape)
    return {
        "method": options.method,
        "stokes": request.stokes,
        "parameters": {parameter.name: (parameter.component.name, parameter.attribute) for parameter in parameters},
        "maps": maps,
        "bounds": {parameter.name: parameter.bounds for parameter in parameters},
        "error": by_name(None if estimate.error is None else estimate.error * units),
        "unconstrained": by_name(attempt.unconstrained),
        "at_bound": by_name(np.logical_or(*attempt.at_bounds)),
        "r_hat": by_name(estimate.r_hat),
        "acceptance": estimate.acceptance,
        "converged": estimate.converged,
        "iterations": estimate.iterations,
        "chi2": attempt.chi2 * common.overcount,
        "dof": int(attempt.likelihood.spare_bands.sum()),
        "fwhm": common.fwhm,
    }


def _fit_widening(
    request: Request,
    common: CommonBands,
    start: np.ndarray,
    centre: np.ndarray,
    options: IndexOptions,
    quick: bool = False,
) -> tuple[list[FittedParameter], _Attempt]:
    """Fit, and fit again with wider default bounds for as long as the data press against them."""
    while True:
        attempt = _attempt(likelihood_of(request, common, centre), common, start, options, quick)
        wider = [p.widened(*sides) for p, sides in zip(request.parameters, attempt.pressed, strict=True)]
        if [p.bounds for p in wider] == [p.bounds for p in request.parameters]:
            return wider, attempt
        request = replace(request, parameters=wider)


def likelihood_of(request: Request, common: CommonBands, centre: np.ndarray) -> Likelihood:
    """The likelihood whose columns are the SEDs at the indices `centre`."""
    bands = [observation.band for observation in request.observations]
    values = {p.name: float(value * p.unit) for p, value in zip(request.parameters, centre, strict=True)}
    centred = [replace(c, sed=with_values(c.sed, request.values_of(c, values))) for c in request.components]
    columns = []
    for stokes in request.stokes:
        emits = np.array([stokes in request.emitted[component.name] for component in centred])
        columns.append(mixing_columns(centred, bands, common.grid, polarized=stokes != "I") * emits[:, None])
    names = [component.name for component in centred]
    indices = tuple(
        tabulate(p, names.index(p.component.name), bands, request.values_of(p.component, values))
        for p in request.parameters
    )
    likelihood = Likelihood(common.data, common.weight, np.stack(np.broadcast_arrays(*columns)), indices)
    check_overlap(likelihood, common.fwhm)
    return likelihood


def _attempt(
    likelihood: Likelihood, common: CommonBands, start: np.ndarray, options: IndexOptions, quick: bool
) -> _Attempt:
    """A `quick` attempt fits the offsets with the method's own regions, whether or not those describe the sky."""
    grid = common.grid
    regions = _regions(grid, options)
    offsets = None
    if common.nuisance:
        guess = Offsets.guess(likelihood, start, common.nuisance, grid)
        own = regions if options.method in ("global", "patches") else None
        offsets = guess.fitted(start, regions) if quick else fit_offsets(guess, start, grid, own)
        likelihood = offsets.likelihood
    estimate = _estimate(likelihood, start, grid, regions, options)
    if offsets and estimate.error is not None:
        error = np.sqrt(estimate.error**2 + offsets.index_variance(estimate.beta, regions))
        estimate = replace(estimate, error=np.minimum(error, np.ptp(likelihood.bounds, axis=0)))
    local = likelihood.expand(estimate.beta)
    at_bounds = likelihood.at_bounds(estimate.beta) if estimate.at_bounds is None else estimate.at_bounds
    return _Attempt(likelihood, estimate, float(local.chi2.sum()), unconstrained(likelihood, local, regions), at_bounds)


def _regions(grid: Grid, options: IndexOptions) -> np.ndarray:
    """Number the pixels by the area over which the method pools its data."""
    if options.method == "global":
        return np.zeros(grid.size, int)
    if options.method == "pixel":
        return np.arange(grid.size)
    smallest = 0 if options.method == "patches" else SMALLEST_POOL * grid.pixel_size / 60
    return patch_labels(grid, max(options.patch_size, smallest))


def _estimate(
    likelihood: Likelihood, start: np.ndarray, grid: Grid, regions: np.ndarray, options: IndexOptions
) -> Estimate:
    if options.method == "sparse":
        return pursue(likelihood, start, Dictionary(grid), options.progress).estimate
    if options.method == "relaxation":
        return relax(
            likelihood, start, Dictionary(grid), options.sweeps, options.chains, options.seed, options.progress
        )
    if options.method == "pyramid":
        return descend(likelihood, start, grid, options.progress)
    return fit_regions(likelihood, start, regions, options.progress)
