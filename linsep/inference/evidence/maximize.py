"""A fit from end to end: the request, the start, the climb, and when to give up."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import Any

import numpy as np

from ...errors import ConvergenceError, InputError
from ...posterior import Posterior
from ...solvers.cg import CGResult
from ...solvers.requests import check_tolerance
from ...solvers.sampling import check_request
from .climb import Climb, Position
from .family import Family, Point
from .local_model import LocalModel, Regions
from .record import Record
from .refusals import require_measurable
from .request import Bands, Noise, Priors, Request, Seds
from .result import Fitted
from .score import Score
from .simulation import require_term_roots
from .solves import MOST_ITERATIONS, Solves
from .start import spectral_start, suits
from .summary import describe

DEFAULT_STEPS = 100
ROUGH = 3.0  # how near a smooth fit must come before bins of l are chosen, in standard errors
PATIENCE = 10  # steps that bring the maximum no nearer, after which the climb has stalled
NEARER = 0.7
GOOD_ENOUGH_STALLED = 1.0  # standard errors from the maximum. A climb that stalls nearer than this has a result.
MOST_UNSETTLED_STEPS = 3


@dataclass(frozen=True)
class Step:
    """How far the climb has come. `distance` is that from the maximum, in standard errors, after the last step."""

    number: int
    distance: float
    probes: int
    applications: int

    @property
    def text(self) -> str:
        where = "" if self.distance == np.inf else f", {self.distance:.3g} σ from the maximum"
        return f"step {self.number}{where}, {self.applications} applications of K"


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The arguments of `Problem.maximize_evidence`.

    Attributes:
        saved: What an earlier run of the same fit handed to `save`.
        save: Called after every step with all that is needed to go on.
    """

    seed: int = 0
    fit: Priors = None
    noise: Noise = False
    seds: Seds = None
    gains: Bands = False
    probes: int | None = None
    tol: float = 0.1
    maxiter: int | None = None
    solve: bool = True
    progress: Callable[[Step], None] | None = None
    saved: Mapping[str, np.ndarray] = field(default_factory=dict)
    save: Callable[[Mapping[str, Any]], None] = lambda _: None

    def check(self) -> None:
        check_request(self.seed, None, self.probes, fewest=1)
        check_tolerance(self.tol, "standard errors")
        if self.maxiter is not None and not (isinstance(self.maxiter, int | np.integer) and self.maxiter >= 1):
            raise InputError(f"`maxiter` must be a whole number of steps from 1 up, not {self.maxiter!r}")


def maximize_evidence(posterior: Posterior, options: FitOptions) -> Fitted:
    """Find the priors, noise levels, SEDs and gains that the data favour."""
    return GaussianFit(posterior, options).run()


class GaussianFit:
    """One fit. MaxEnt derives from it, with other statistics and another solver."""

    def __init__(self, posterior: Posterior, options: FitOptions) -> None:
        options.check()
        settings = (options.seed, options.probes, options.tol, options.maxiter, options.solve)
        posterior.groups.require_same(settings, "seed and options of the evidence")
        require_term_roots(posterior.system, "a fit of the evidence")
        self.posterior = posterior
        self.options = options
        self._now = Step(0, np.inf, 1, 0)

    def score(self, point: Point) -> Score:
        return Score(point.posterior, point.directions)

    def mean(self, posterior: Posterior, start: np.ndarray | None) -> CGResult:
        """The most probable components under the fitted values."""
        return posterior.mean(self.options.tol, start=start, progress=lambda _: self.tick())

    def tick(self) -> None:
        """Count an application of K."""
        self._now = replace(self._now, applications=self._now.applications + 1)
        if self.options.progress is not None:
            self.options.progress(self._now)

    def run(self) -> Fitted:
        options = self.options
        family = Family.around(self.posterior)
        basis = family.point(family.zero).basis
        request = Request.of(family.origin, basis, options.fit, options.noise, options.seds, options.gains)
        self._record = Record(f"{request}, seed {options.seed}, probes {options.probes}", options.saved, options.save)
        family = replace(family, parameters=request.parameters)
        values = family.zero
        if request.to_bin:
            family, values = self._with_chosen_bins(family, request)
        solves = Solves(options.seed, self.tick)
        family, point, solves.sky = self._start(family, values, "start")
        require_measurable(family, point)
        last, failure = (point, None) if self._record.has_ended(options.tol) else self._climb(family, point, solves)

        position = self._record.position
        assert position is not None
        point = family.point(position.values, last.posterior, is_last=True)
        start = None if solves.sky is None else point.basis.carried(solves.sky, last.basis)
        del solves, last
        maximum = describe(family, point, position, self._record.steps)
        posterior = replace(point.posterior.with_system(point.posterior.system), components=maximum.components)
        mean = self.mean(posterior, start) if options.solve and failure is None else None
        maximum = replace(maximum, applications=self._now.applications, converged=failure is None)
        fitted = Fitted(maximum, posterior, mean, start, {i: own for i, own in enumerate(point.model.changes) if own})
        if failure is not None:
            raise ConvergenceError(
                f"the evidence is about {position.distance:.3g} σ from its maximum {failure}", fitted
            )
        return fitted

    def _start(self, family: Family, values: np.ndarray, stage: str) -> tuple[Family, Point, np.ndarray | None]:
        """The family with its lmax settled, where to climb from, and a rough solution there if one was found."""
        point = family.point(values)
        if not suits(point):
            return family, point, None
        if (saved := self._record.values(stage)) is not None:
            family = family.with_lmax_for(saved)
            return family, family.point(saved), None
        point, x = spectral_start(family, point, self.tick)
        self._record.add_values(stage, point.values)
        return family.with_lmax_for(point.values), point, x

    def _with_chosen_bins(self, family: Family, request: Request) -> tuple[Family, np.ndarray]:
        """The family that has bins of l on top of a smooth fit, and the values at that fit."""
        family, point, _ = self._start(family, family.zero, "smooth_start")
        if not suits(point):
            if (values := self._record.values("smooth")) is None:
                climb = Climb(family, self.score, Solves(self.options.seed, self.tick), 1, ROUGH)
                values = [position.values for position in islice(climb.steps(point), PATIENCE)][-1]
                self._record.add_values("smooth", values)
            point = family.point(values)
        model = LocalModel(point.directions, Regions.of(point.basis))
        bins = request.bins(point.model, point.basis, self.posterior.agreed(np.einsum("lii->li", model.information)))
        is_replaced = np.array([request.is_replaced_by_bins(parameter) for parameter in family.parameters])
        kept = list(compress(family.parameters, ~is_replaced))
        binned = Family(self.posterior, family.model(point.values * is_replaced), [*bins, *kept])
        return binned, np.append(np.zeros(len(bins)), point.values[~is_replaced])

    def _climb(self, family: Family, point: Point, solves: Solves) -> tuple[Point, str | None]:
        """Take steps and record them. It gives the point of the last solves, and the reason if that is no maximum."""
        options = self.options
        record = self._record
        if record.position is not None:
            point = family.point(record.position.values)
        climb = Climb(family, self.score, solves, options.probes, options.tol)
        watchdog = _Watchdog(options.maxiter or DEFAULT_STEPS)
        self._now = replace(self._now, number=record.steps + 1)
        for position in climb.steps(point):
            failure = None if position.converged else watchdog.reason_to_stop(position)
            if watchdog.has_stalled and position.distance < GOOD_ENOUGH_STALLED:
                record.add_step(replace(position, converged=True), options.tol)
                break
            record.add_step(position, options.tol)
            if failure is not None:
                return climb.point, failure
            self._now = Step(
                record.steps + (not position.converged), position.distance, position.probes, self._now.applications
            )
        return climb.point, None


class _Watchdog:
    """Ends a climb that is getting nowhere, or has taken the `most` steps."""

    def __init__(self, most: int) -> None:
        self._left = most
        self._nearest = np.inf
        self._idle = 0
        self._unsettled = 0

    @property
    def has_stalled(self) -> bool:
        return self._idle >= PATIENCE and not self._unsettled

    def reason_to_stop(self, position: Position) -> str | None:
        """Call it after every step that has not converged."""
        self._left -= 1
        self._unsettled = self._unsettled + 1 if position.was_cut_short else 0
        self._idle += 1
        if position.distance < NEARER * self._nearest:
            self._nearest = position.distance
            self._idle = 0
        if self._unsettled >= MOST_UNSETTLED_STEPS:
            return (
                f"and its solves do not settle in {MOST_UNSETTLED_STEPS * MOST_ITERATIONS} iterations. The "
                "signal-to-noise is probably far above 1 at some lmax. Check the beams, lmax and the noise, "
                "which needs noise_spectrum=Smoothed(fwhm) if the maps were smoothed"
            )
        if self.has_stalled:
            return f"and has come no nearer in {PATIENCE} steps; fit fewer of the parameters that trade with each other"
        return None if self._left else "when its steps have run out; raise `maxiter`"
