"""A fit from end to end: the request, the start, the climb, and when to give up."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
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
from .refusals import require_measurable
from .request import Bands, Noise, Priors, Request, Seds
from .result import Fitted
from .score import Score
from .simulation import require_term_roots
from .solves import MOST_ITERATIONS, Solves
from .start import spectral_start, suits
from .summary import describe

log = logging.getLogger("linsep")

DEFAULT_STEPS = 100
ROUGH = 3.0  # how near a smooth fit must come before bins of l are chosen, in standard errors
PATIENCE = 10  # steps that bring the maximum no nearer, after which the climb has stalled
NEARER = 0.7
GOOD_ENOUGH_STALLED = 1.0  # standard errors from the maximum. A climb that stalls nearer than this has a result.
MOST_UNSETTLED_STEPS = 3
SAVED = ("smooth_start", "smooth", "start", "steps", "tol", *(own.name for own in fields(Position)))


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
        self._record: dict[str, Any] = {key: options.saved[key] for key in SAVED if key in options.saved}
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
        given = family.point(family.zero)
        request = Request.of(family.origin, given.basis, options.fit, options.noise, options.seds, options.gains)
        self._check_record(request)
        family = replace(family, parameters=request.parameters)
        if request.to_bin:
            family = self._with_chosen_bins(family, request)
        solves = Solves(options.seed, self.tick)
        family, point, solves.sky = self._start(family, "start")
        require_measurable(family, point)
        position, last, failure = self._climb(family, point, solves)
        if last is None or not np.array_equal(position.values, last.values):
            point = family.point(position.values, None if last is None else last.posterior)
        start = None if last is None or solves.sky is None else point.basis.carried(solves.sky, last.basis)
        del solves, last
        values = describe(family, point, position, self._now.number)
        posterior = replace(point.posterior.with_system(point.posterior.system), components=values.components)
        mean = self.mean(posterior, start) if options.solve and failure is None else None
        values = replace(values, applications=self._now.applications, converged=failure is None)
        fitted = Fitted(values, posterior, mean, start, {i: own for i, own in enumerate(point.model.changes) if own})
        if failure is not None:
            raise ConvergenceError(failure, fitted)
        return fitted

    def _check_record(self, request: Request) -> None:
        names = [
            (type(p).__name__, p.owner, getattr(p, "form", ""), getattr(p, "name", "")) for p in request.parameters
        ]
        text = repr((names, list(request.to_bin), self.options.seed, self.options.probes))
        self._record["request"] = text
        if self.options.saved and str(self.options.saved.get("request")) != text:
            raise InputError(
                "the checkpoint is that of a solve, or of a fit with other parameters, seed or probes; "
                "delete it to start afresh, or name another file"
            )

    def _remember(self, **arrays: Any) -> None:
        self._record |= arrays
        self.options.save(self._record)

    def _start(self, family: Family, key: str) -> tuple[Family, Point, np.ndarray | None]:
        """The family with its lmax settled, where to climb from, and a rough solution there if one was found."""
        point = family.point(family.zero)
        if not suits(point):
            return family, point, None
        if key in self._record:
            family = family.with_lmax_for(self._record[key])
            return family, family.point(self._record[key]), None
        point, x = spectral_start(family, point, self.tick)
        self._remember(**{key: point.values})
        return family.with_lmax_for(point.values), point, x

    def _with_chosen_bins(self, family: Family, request: Request) -> Family:
        """The family around the smooth fit, with bins of l that the data can measure."""
        family, point, _ = self._start(family, "smooth_start")
        if "smooth" not in self._record:
            values = point.values
            if not suits(point):
                climb = Climb(family, self.score, Solves(self.options.seed, self.tick), 1, ROUGH)
                for _, position in zip(range(PATIENCE), climb.steps(point), strict=False):
                    values = position.values
            self._remember(smooth=values)
        point = family.point(self._record["smooth"])
        model = LocalModel(point.directions, Regions.of(point.basis))
        information = self.posterior.agreed(np.einsum("lii->li", model.information))
        return Family(self.posterior, point.model, request.binned(point.model, point.basis, information))

    def _climb(self, family: Family, point: Point, solves: Solves) -> tuple[Position, Point | None, str | None]:
        """The last position, the point of the last solves, and the reason if that is no maximum."""
        options = self.options
        if "values" in self._record:
            position = Position(*(self._record[own.name][()] for own in fields(Position)))
            self._now = replace(self._now, number=int(self._record["steps"]), probes=int(position.probes))
            if position.converged and (position.distance <= options.tol or self._record["tol"] <= options.tol):
                return position, None, None
            point = family.point(position.values)
        first = self._now.number
        climb = Climb(family, self.score, solves, options.probes, options.tol)
        watchdog = _Watchdog()
        self._now = replace(self._now, number=first + 1)
        for position in climb.steps(point):
            failure = None if position.converged else watchdog.verdict(position)
            if failure is not None and not position.was_cut_short and position.distance < GOOD_ENOUGH_STALLED:
                wider = position.covariance * (1 + position.distance**2)
                position, failure = replace(position, converged=True, covariance=wider), None
            self._remember(**vars(position), steps=self._now.number, tol=options.tol)
            if (
                failure is None
                and not position.converged
                and self._now.number - first >= (options.maxiter or DEFAULT_STEPS)
            ):
                failure = f"after {self._now.number} steps; raise `maxiter`"
            if position.converged or failure is not None:
                break
            self._now = Step(self._now.number + 1, position.distance, position.probes, self._now.applications)
        if failure is not None:
            failure = f"the evidence is still about {position.distance:.3g} σ from its maximum {failure}"
        return position, climb.point, failure


class _Watchdog:
    """Ends a climb that is getting nowhere."""

    def __init__(self) -> None:
        self._nearest = np.inf
        self._idle = 0
        self._unsettled = 0

    def verdict(self, position: Position) -> str | None:
        """The reason to stop, if there is one."""
        self._unsettled = (self._unsettled + 1) * position.was_cut_short
        self._idle += 1
        if position.distance < NEARER * self._nearest:
            self._nearest = position.distance
            self._idle = 0
        if self._unsettled >= MOST_UNSETTLED_STEPS:
            return (
                f"because its solves do not settle in {MOST_UNSETTLED_STEPS * MOST_ITERATIONS} iterations. The "
                "signal-to-noise is probably far above 1 at some lmax. Check the beams, lmax and the noise, "
                "which needs noise_spectrum=Smoothed(fwhm) if the maps were smoothed"
            )
        if self._idle >= PATIENCE:
            return (
                f"and has come no nearer in {PATIENCE} steps; fit fewer of the parameters that trade against each other"
            )
        return None
