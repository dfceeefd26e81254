"""The climb to the maximum of ln Z. It needs traces but no determinant, so it runs on the best preconditioner."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...solvers.trace import Watch
from .family import Family, Point
from .fisher import Measurement, Trust, probe_covariance
from .local_model import LocalModel, Regions
from .score import Score
from .scoring import covariance
from .solves import Probe, Solves

NEAR = 10.0  # standard errors from the maximum, within which all the probes are used
STEPS_BY_MODEL = 2  # further off, a refuted model steers for this many steps before the probes are asked
SOLVE_SHARE = 0.02  # a step's solves may misplace it by this share of its length,
NEXT_SOLVE_SHARE = 0.01  # and by this share of the length of the step before
FASTEST_CONTRACTION = 0.15  # no step is trusted to leave less than this share of the distance
LAST_STEP = 0.05  # errors are measured before the last step, and hold only if it changes no value by more
CHEAP = 10_000  # unknowns, up to which probes cost next to nothing
LEAST_UNCONTROLLED = 0.05  # what the model's estimate of a probe's variance misses, as a share of the statistical one


@dataclass(frozen=True)
class ProbeRule:
    """Probe noise may add this `share` to each parameter's variance, as far as the `most` probes can see to it."""

    share: float
    fewest: int
    most: int


PROBE_RULE = ProbeRule(0.5, 1, 4)
PROBE_RULE_IF_CHEAP = ProbeRule(0.1, 4, 10)


@dataclass(frozen=True)
class Position:
    """Where a step ended.

    Attributes:
        distance: From the maximum, in standard errors, as well as it is known.
        covariance: Of the values, with the noise of the probes.
        misfit, misfit_ell: The table of twice the gradient in each prior before the step, and its multipoles.
        was_cut_short: Whether a solve of the step had not settled.
    """

    values: np.ndarray
    distance: float
    covariance: np.ndarray
    fisher: np.ndarray
    misfit: np.ndarray
    misfit_ell: np.ndarray
    probes: int
    converged: bool
    was_cut_short: bool


class Climb:
    """Args:
    scorer: Makes the statistics of a point.
    probes: Their number, or None to choose it.
    """

    def __init__(
        self, family: Family, scorer: Callable[[Point], Score], solves: Solves, probes: int | None, tol: float
    ) -> None:
        self._family = family
        self._scorer = scorer
        self._solves = solves
        self._tol = tol
        self._fixed_count = probes
        is_cheap = family.given.system.space.whole_size <= CHEAP
        self._rule = PROBE_RULE_IF_CHEAP if is_cheap else PROBE_RULE
        self._measures_rough = is_cheap
        self._count = 1
        self._measurement: Measurement | None = None
        self._is_controlled = np.ones(len(family.parameters), bool)
        self._step = 0

    def steps(self, point: Point) -> Iterator[Position]:
        """Climb from a `point` until converged. `self.point` is that of the latest step's solves."""
        self._scoring = self._family.scoring(point.values)
        regions = Regions.of(point.basis)
        before = np.inf
        while True:
            self.point = point
            self._step += 1
            position, before = self._take_step(point, regions, before)
            yield position
            if position.converged:
                return
            point = self._family.point(position.values, point.posterior)

    def _take_step(self, point: Point, regions: Regions, before: float) -> tuple[Position, float]:
        """The position after one step, and the length of that step, given the length of the one `before`."""
        solves = self._solves
        scoring = self._scoring
        directions = point.directions
        score = self._scorer(point)
        model = LocalModel(directions, regions)
        solves.move_to(point, score, model)
        precision = max(self._tol / 3, NEXT_SOLVE_SHARE * before)
        watch = _step_watch(model, covariance(scoring.regularised(self._fisher(score, model)[1])), precision)
        probes, data = solves.run(range(self._count), watch, with_data=True)
        is_modelled = score.is_modelled and not score.moves_mean
        while True:
            trust = Trust.of(self._family, model, probes, is_modelled)
            self._is_controlled &= ~trust.overshoots
            estimates = np.array([self._estimate(point, probe) for probe in probes])
            modelled, fisher = self._fisher(score, model)
            # Groups of ranks may round differently, and must all take the same step.
            shares = np.where(self._is_controlled & score.is_modelled, model.uncontrolled_share + LEAST_UNCONTROLLED, 1)
            gradient = (directions.along(data) - estimates.mean(axis=0)) / 2
            gradient, fisher, trust, shares = point.posterior.agreed((gradient, fisher, trust, shares.clip(0, 1)))
            change, length = scoring.propose(gradient, fisher)
            distance = _distance_left(length, before, change)
            converged = distance <= self._tol and min(precision, 1) <= self._tol and not solves.was_cut_short
            is_near = length < max(NEAR, self._tol)
            doubted = trust.refuted | (trust.rough & (converged and self._measures_rough))
            is_due = doubted.any() and (is_near or self._step > STEPS_BY_MODEL or not is_modelled)
            if is_near:
                self._count = self._enough(shares.max(), trust.probes_for(doubted) if is_due else 1)
            if len(probes) < self._count:
                probes += solves.run(range(len(probes), self._count), watch, with_data=False)[0]
            elif not (is_due and self._measure(doubted, modelled, trust, converged)):
                break
        inverse = covariance(scoring.regularised(fisher))
        scoring.take(np.clip(change, -LAST_STEP, LAST_STEP) if converged else change, np.sqrt(np.diag(inverse)))
        total = inverse + inverse @ probe_covariance(fisher, shares, estimates) @ inverse / len(probes)
        mean = np.mean([probe.statistics - self._is_controlled.all() * probe.control for probe in probes], axis=0)
        misfit = (data - mean)[:, directions.priors], point.basis.ell
        found = Position(scoring.values, distance, total, fisher, *misfit, len(probes), converged, solves.was_cut_short)
        return point.posterior.agreed(found), length

    def _estimate(self, point: Point, probe: Probe) -> np.ndarray:
        """One probe's estimate of the mean of each parameter's statistic."""
        along = point.directions.along
        return along(probe.statistics) - self._is_controlled * along(probe.control)

    def _fisher(self, score: Score, model: LocalModel) -> tuple[np.ndarray, np.ndarray]:
        """The model's Fisher matrix, and the best that is known."""
        modelled = model.fisher(score.moving_mean.products(score.directions, self._solves.fixed_sky()))
        known = self._measurement
        if known is None or not known.serves(known.which, self._scoring.values, 0):
            return modelled, modelled
        return modelled, known.completed_by(modelled)

    def _measure(self, which: np.ndarray, modelled: np.ndarray, trust: Trust, is_last: bool) -> bool:
        """Measure some parameters' information unless that has been done nearby, and say whether it was needed."""
        values = self._scoring.values
        which = which & (np.diag(modelled) > 1e-100)
        if not which.any():
            return False
        count = min(self._count, trust.probes_for(which), self._count if is_last else 2)
        if self._measurement is not None and self._measurement.serves(which, values, count):
            return False
        measurement = Measurement.make(self._solves, which, self._scoring.regularised(modelled), values, count)
        self._measurement = self._family.given.agreed(
            measurement.blended(modelled, trust.weight_of_model(which, count))
        )
        return True

    def _enough(self, share: float, to_measure: int) -> int:
        """The number of probes, if one adds this `share` to a variance, and the Fisher matrix needs `to_measure`."""
        if self._fixed_count is not None:
            return self._fixed_count
        needed = max(np.ceil(share / self._rule.share - 0.1), to_measure, self._count)
        return int(np.clip(needed, self._rule.fewest, self._rule.most))


def _distance_left(length: float, before: float, change: np.ndarray) -> float:
    """After a step of this `length`. A small step leaves about the same share of the way as the one `before` did."""
    if before == np.inf or np.abs(change).max() > LAST_STEP:
        return length
    return length * float(np.clip(2 * length / max(before, 1e-300), FASTEST_CONTRACTION, 1))


def _step_watch(model: LocalModel, inverse: np.ndarray, precision: float) -> Watch:
    """Reads a table of statistics as a step in standard errors. Far off, a value is wanted to 2%, or to its error."""
    directions = model.directions
    errors = np.sqrt(np.diag(inverse))
    reader = inverse / errors[:, None] / 2

    def tolerance(step: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(SOLVE_SHARE * np.maximum(1 / errors, np.abs(step)), 1), precision)

    # An error with ‖e‖²_K = E moves a statistic by about E, or by √E if that is more.
    slack = min(precision, 1) / max(np.abs(directions.table @ reader.T).max(), 1e-100)
    return Watch(lambda table: reader @ directions.along(table - model.mean), tolerance, min(slack, slack**2))
