"""A start for the climb that needs no probe: the maximum of a likelihood that treats each multipole on its own.

A rough solve fills the holes in the maps smoothly, so that bright large scales do not leak into small ones. The cross
spectra of the filled maps are then taken for those of a whole sky of even depth, with fewer modes. That likelihood is
so cheap that it can be climbed from any distance, through any curved valley.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...operators.harmonic import PerDegree
from ...operators.spaces import ProductSpace
from ...solvers.lockstep import run_alone
from ...solvers.trace import Watch, solve_until_settled
from .basis import Basis, joined_products
from .basis.base import factorised
from .directions import Directions
from .family import Family, Point
from .local_model import EvenSky, Regions

MOST_ROUNDS = 4  # of filling the holes and fitting
NEW_ROUND_ABOVE = 2.5  # the change in the logarithm of a variance that makes the filling out of date
FILL_TOLERANCE = 0.03  # of the power in each field of the rough solution
MOST_FILL_ITERATIONS = 40
MOST_STEPS = 60
CLOSE_ENOUGH = 0.1  # standard errors
STEP_LENGTHS = (1.0, 0.3, 0.1, 0.03)
FEWEST_EXCESS_PIXELS = 0.2  # as a share of the data: with fewer, the χ² outside the fitted modes is too uncertain


def suits(point: Point) -> bool:
    """Whether the bands' spectra alone say what the model does."""
    system = point.posterior.system
    has_mean = system.mean is not None or system.coupling is not None
    return point.basis.is_per_degree and point.posterior.is_gaussian and not (system.calls_users_code or has_mean)


def spectral_start(family: Family, point: Point, each: Callable[[], None]) -> tuple[Point, np.ndarray | None]:
    """That maximum, found from a `point` that it `suits`, and a rough solution there.

    `each` is called with every application of K.
    """
    regions = Regions.of(point.basis)
    x = point.posterior.first_guess()
    for _ in range(MOST_ROUNDS):
        x = _rough_solution(point, x, each)
        likelihood = _Likelihood(family, point, regions, x)
        values = likelihood.maximum()
        values, change = point.posterior.groups.from_leader((values, likelihood.change_in_power(values)))
        earlier = point
        point = family.with_lmax_for(values).point(values, earlier.posterior)
        x = point.basis.carried(x, earlier.basis)
        if change < NEW_ROUND_ABOVE:
            break
    return point, x


def _rough_solution(point: Point, start: np.ndarray | None, each: Callable[[], None]) -> np.ndarray:
    system = point.posterior.system

    def power(x: np.ndarray) -> np.ndarray:
        white = system.space.split(system.prior.root.apply(x))
        return system.space.dots(zip(white, white, strict=True))

    watch = Watch(
        power, lambda now: FILL_TOLERANCE * now + 1, np.inf, most_steps=MOST_FILL_ITERATIONS, is_rough=True, each=each
    )
    return run_alone(solve_until_settled(point.posterior.solver, system.rhs(), watch, start)).x


@dataclass(frozen=True)
class _Evaluation:
    value: float
    gradient: np.ndarray
    fisher: np.ndarray


class _Likelihood:
    """That of the cross spectra of the maps, filled with the sky `x` of a `point`."""

    def __init__(self, family: Family, point: Point, regions: Regions, x: np.ndarray) -> None:
        self._family = family
        self._point = point
        basis = point.basis
        observations = basis.system.observations
        observed = regions.area @ (regions.depths > 0)
        resolved = np.array([observation.geometry.resolved_lmax for observation in observations])[basis.row_bands]
        self._usable = (basis.ell[:, None] <= resolved) & (observed > 0) & (basis.noise_deficit == 0)
        self._usable[:2] = False  # offsets take the first modes
        self._modes = observed.max() * basis.multiplicity
        self._mixing = point.model.mixing(basis) if family.is_mixing.any() else None
        self._unit = np.stack([parameter.variance_change(basis) for parameter in family.parameters], axis=-1)

        skies = ProductSpace([basis.modes] * len(basis.rows))
        filled = skies.split(PerDegree(basis.system.blocks, basis.system.space, skies).apply(x))  # type: ignore[attr-defined]
        # χ² and the number of data outside the usable modes, under the first row of each band
        self._excess = np.zeros((2, len(basis.rows)))
        for band, (observation, model) in enumerate(zip(observations, basis.system.predict(x), strict=True)):
            residual = observation.data() - model
            weighted = observation.noise.apply(residual)
            rows = np.flatnonzero(basis.row_bands == band)
            excess = np.array([observation.noise.domain.dot(residual, weighted), observation.noise.count])
            for row, coefficients in zip(rows, basis.coefficients(observation, weighted), strict=True):
                if observed[row]:
                    power = np.bincount(basis.shell, basis.modes.sum_by_degree(coefficients**2)) / basis.weights[row]
                    excess -= np.array([power, observed[row] * basis.multiplicity]) @ self._usable[:, row]
                    filled[row] += coefficients * (np.sqrt(observed.max() / observed[row]) / basis.weights[row])
            is_white = not basis.noise_deficit[:, rows].any()
            if is_white and excess[1] > FEWEST_EXCESS_PIXELS * observation.noise.count:
                self._excess[:, rows[0]] = np.maximum(excess, 0)
        self._products = joined_products(basis, filled)

    def _sky(self, values: np.ndarray) -> tuple[Directions, EvenSky]:
        family = self._family
        basis = self._point.basis
        change = self._unit @ (values - self._point.values)
        model = family.model(values * family.is_mixing)
        response_change: np.ndarray | float = 0.0
        if self._mixing is not None:
            is_live = basis.held | basis.response.any(axis=1)
            response_change = basis.shell_transfer[:, :, None] * (model.mixing(basis) - self._mixing) * is_live[:, None]
        moved = basis.moved(change[:, : len(basis.fields)], change[0, len(basis.fields) :], response_change)
        directions = Directions(family.parameters, model, moved, scored=False)
        return directions, EvenSky(directions, moved.weights * self._usable)

    def _log_determinants(self, basis: Basis, sky: EvenSky) -> np.ndarray:
        """ln det Σ for a mode of each shell, but for a constant."""
        of_k = factorised(basis.root.mT @ basis.root + sky.response.mT @ sky.response)[2]
        of_prior = 2 * np.log(np.where(basis.held, np.einsum("lij,lji->li", basis.field_axes[1], basis.root), 1))
        return of_k - of_prior.sum(axis=1) - self._usable @ np.log(basis.weights.clip(1e-300))

    def _evaluate(self, values: np.ndarray) -> _Evaluation:
        directions, sky = self._sky(values)
        basis = directions.basis
        rows = directions.noise
        amplitude = np.sqrt(basis.weights * self._usable)
        products = np.zeros(sky.projector.shape)
        products[:, rows, rows] = self._products * amplitude[:, :, None] * amplitude[:, None, :]
        deeper = (basis.weights / self._point.basis.weights.clip(1e-300)).clip(1e-300)
        misfit = sky.statistics(products) - self._modes[:, None] * sky.mean
        # A mode that the model does not reach is noise, though `sky` has no statistic for it.
        is_noise = self._usable & ~sky.seen
        misfit[:, rows] += is_noise * (np.einsum("lii->li", products)[:, rows] - self._modes[:, None])
        misfit[0, rows] += self._excess[0] * deeper - self._excess[1]
        information = self._modes[:, None, None] * sky.information
        information[0, rows, rows] += np.diag(self._excess[1] + self._modes @ is_noise) / 2
        twice = np.vdot(sky.projector, products) + self._modes @ self._log_determinants(basis, sky)
        twice += self._excess[0] @ deeper - self._excess[1] @ np.log(deeper)
        return _Evaluation(-twice / 2, directions.along(misfit) / 2, directions.between(information))

    def maximum(self) -> np.ndarray:
        """The variances go first. A is fitted only if the prior holds all that it acts on."""
        is_mixing = self._family.is_mixing
        basis = self._point.basis
        values = self._climb(self._point.values, held=is_mixing)
        return values if basis.has_free_scales or not is_mixing.any() else self._climb(values, held=None)

    def _climb(self, values: np.ndarray, held: np.ndarray | None) -> np.ndarray:
        scoring = self._family.scoring(values)
        here = self._evaluate(values)
        is_unseen = np.diag(here.fisher) <= 0
        for _ in range(MOST_STEPS):
            change, distance = scoring.propose(
                here.gradient, here.fisher, is_unseen if held is None else is_unseen | held
            )
            if distance < CLOSE_ENOUGH:
                break
            for length in STEP_LENGTHS:
                trial = scoring.after(length * change)
                there = self._evaluate(trial)
                if there.value + scoring.log_prior(trial) > here.value + scoring.log_prior(scoring.values):
                    scoring.values = trial
                    here = there
                    break
            else:
                break
        return scoring.values

    def change_in_power(self, values: np.ndarray) -> float:
        """The largest change since the point in the logarithm of a variance, as far as the data feel it."""
        before, after = (self._sky(own) for own in (self._point.values, values))
        fields = before[0].priors
        felt = np.maximum(before[1].mean, after[1].mean)[:, fields]
        of_priors = np.abs(self._unit[:, fields] @ (values - self._point.values)) * felt
        of_noise = np.log(after[0].basis.weights.clip(1e-300) / before[0].basis.weights.clip(1e-300))
        return float(max(of_priors.max(), np.abs(of_noise).max()))
