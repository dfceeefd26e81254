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
from .scoring import Secants, covariance
from .solves import Probe, Solves

NEAR = 10.0  # standard errors from the maximum, within which all the probes are used
STEPS_BY_MODEL = 2  # further off, the model steers narrow bins for this many steps before the probes are asked
STEERING_PROBES = 2  # that measure the Fisher matrix, until the last step needs it for the errors
NOISE_SHARE = 0.5  # of the probes' noise, which is as near as a climb comes
USUAL_TOLERANCE = 0.1  # unless it is asked for less than this
SOLVE_TOLERANCE = 0.4  # the share of the fit's tolerance that its solves may take
SOLVE_SHARE = 0.02  # a step's solves may misplace it by this share of its length,
NEXT_SOLVE_SHARE = 0.01  # and by this share of the length of the step before
FASTEST_CONTRACTION = 0.15  # no step is trusted to leave less than this share of the distance
LAST_STEP = 0.15  # errors are measured before the last step, and hold only if it changes no value by more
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
        covariance: Of the values, with the noise of the probes and the distance that is left.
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


@dataclass(frozen=True)
class _Gradient:
    """The gradient at a point, and what is known of its curvature and its noise.

    Attributes:
        estimates: (probe, parameter): each probe's estimate of the mean of the statistics.
        shares: The variance of one probe over the statistical one, for each parameter.
    """

    value: np.ndarray
    estimates: np.ndarray
    shares: np.ndarray
    modelled: np.ndarray
    fisher: np.ndarray
    trust: Trust


class Climb:
    """Takes steps with the statistics that `scorer` makes of each point. With `probes` None it chooses their number.

    Attributes:
        point: That of the latest step's solves.
    """

    def __init__(
        self, family: Family, scorer: Callable[[Point], Score], solves: Solves, probes: int | None, tol: float
    ) -> None:
        self._family = family
        self._scorer = scorer
        self._solves = solves
        self._tol = tol
        self._fixed_count = probes
        self._is_cheap = family.given.system.space.whole_size <= CHEAP
        self._count = 1
        self._measurement: Measurement | None = None
        self._is_controlled = np.ones(len(family.parameters), bool)
        self._lengths = [np.inf]
        self._probe_noise = 0.0

    @property
    def _tolerance(self) -> float:
        """The probes put the maximum itself off by their noise, so coming much nearer than that gains nothing."""
        return max(self._tol, NOISE_SHARE * self._probe_noise * min(self._tol / USUAL_TOLERANCE, 1))

    def steps(self, point: Point) -> Iterator[Position]:
        """Climb from a `point` until converged."""
        self._scoring = self._family.scoring(point.values)
        self._secants = Secants(self._scoring.is_variance)
        regions = Regions.of(point.basis)
        while True:
            self.point = point
            position = self._take_step(self._scorer(point), LocalModel(point.directions, regions))
            yield position
            if position.converged:
                return
            point = self._family.point(position.values, point.posterior)

    def _take_step(self, score: Score, model: LocalModel) -> Position:
        solves = self._solves
        scoring = self._scoring
        solves.move_to(self.point, score, model)
        precision = max(SOLVE_TOLERANCE * self._tolerance, NEXT_SOLVE_SHARE * self._lengths[-1])
        rough = self._modelled(score, model)
        rough = rough if self._measurement is None else self._measurement.completed_by(rough)
        watch = _step_watch(model, covariance(scoring.regularised(rough)), precision)
        probes, data = solves.run(range(self._count), watch, with_data=True)
        assert data is not None
        while True:  # until the step rests on enough probes, and on a Fisher matrix that can be trusted
            gradient = self._gradient(score, model, data, probes)
            sampling = len(probes), self._is_controlled.sum()
            curvature = self._secants.curvature(gradient.fisher, scoring.values, gradient.value, sampling)
            change, length = scoring.propose(gradient.value, curvature)
            distance = _distance_left(length, self._lengths[-1], change)
            self._probe_noise = float(np.sqrt(gradient.shares.min() / len(probes)))
            converged = max(distance, min(precision, 1)) <= self._tolerance and not solves.was_cut_short
            is_near = length < max(NEAR, self._tol)
            doubted = self._doubted(gradient, is_near, converged)
            if is_near:
                self._count = self._enough(gradient, doubted)
            if len(probes) < self._count:
                probes += solves.run(range(len(probes), self._count), watch, with_data=False)[0]
            elif not self._measure(doubted, gradient, converged):
                break
        self._lengths.append(length)
        self._secants.remember(scoring.values, gradient.value, sampling)
        inverse = covariance(scoring.regularised(gradient.fisher))
        scoring.take(np.clip(change, -LAST_STEP, LAST_STEP) if converged else change, np.sqrt(np.diag(inverse)))
        of_probes = probe_covariance(gradient.fisher, gradient.shares, gradient.estimates) / len(probes)
        of_distance = min(distance, 1) ** 2
        mean = np.mean([probe.statistics - self._is_controlled.all() * probe.control for probe in probes], axis=0)
        position = Position(
            values=scoring.values,
            distance=distance,
            covariance=(1 + of_distance) * inverse + inverse @ of_probes @ inverse,
            fisher=gradient.fisher,
            misfit=(data - mean)[:, model.directions.priors],
            misfit_ell=model.basis.ell,
            probes=len(probes),
            converged=converged,
            was_cut_short=solves.was_cut_short,
        )
        return score.posterior.agreed(position)

    def _modelled(self, score: Score, model: LocalModel) -> np.ndarray:
        """The model's Fisher matrix."""
        return model.fisher(score.moving_mean.products(score.directions, self._solves.fixed_sky()))

    def _gradient(self, score: Score, model: LocalModel, data: np.ndarray, probes: list[Probe]) -> _Gradient:
        """It is the first group's, for groups of ranks may round differently and must all take the same step."""
        along = model.directions.along
        agreed = score.posterior.agreed
        trust = agreed(Trust.of(self._family, model, probes, score.is_modelled and not score.moves_mean))
        self._is_controlled &= ~trust.overshoots
        estimates = np.array([along(p.statistics) - self._is_controlled * along(p.control) for p in probes])
        is_known = self._is_controlled & ~trust.is_off & score.is_modelled
        shares = np.where(is_known, np.minimum(model.uncontrolled_share + LEAST_UNCONTROLLED, 1), 1)
        fisher = modelled = self._modelled(score, model)
        if self._measurement is not None and self._measurement.holds_at(self._scoring.values):
            fisher = self._measurement.completed_by(modelled)
        value = (along(data) - estimates.mean(axis=0)) / 2
        return agreed(_Gradient(value, estimates, shares, modelled, fisher, trust))

    def _doubted(self, gradient: _Gradient, is_near: bool, is_last: bool) -> np.ndarray:
        """The parameters whose information must be measured for this step."""
        trust = gradient.trust
        doubted = trust.refuted.copy()
        if is_near or len(self._lengths) > STEPS_BY_MODEL:
            doubted |= trust.narrow
        if is_last and self._is_cheap:
            doubted |= trust.rough
        return doubted & (np.diag(gradient.modelled) > 1e-100)

    def _measure(self, which: np.ndarray, gradient: _Gradient, is_last: bool) -> bool:
        """Measure some parameters' information unless that has been done nearby, and say whether it was needed."""
        if not which.any():
            return False
        values = self._scoring.values
        count = min(gradient.trust.probes_for(which), self._count, self._count if is_last else STEERING_PROBES)
        known = self._measurement
        if known is not None and known.holds_at(values) and known.covers(which, count):
            return False
        measurement = Measurement.make(self._solves, which, self._scoring.regularised(gradient.modelled), values, count)
        measurement = measurement.blended(gradient.modelled, gradient.trust.weight_of_model(which, count))
        self._measurement = self._family.given.agreed(measurement)
        return True

    def _enough(self, gradient: _Gradient, doubted: np.ndarray) -> int:
        """The number of probes for a step near the maximum."""
        if self._fixed_count is not None:
            return self._fixed_count
        rule = PROBE_RULE_IF_CHEAP if self._is_cheap else PROBE_RULE
        to_measure = gradient.trust.probes_for(doubted) if doubted.any() else 1
        needed = max(np.ceil(gradient.shares.max() / rule.share - 0.1), to_measure, self._count)
        return int(np.clip(needed, rule.fewest, rule.most))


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
