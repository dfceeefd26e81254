"""The climb to the maximum of ln Z. It needs traces but no determinant, so it runs on the best preconditioner."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import ConvergenceError, InputError
from ...posterior import Posterior
from ...solvers.requests import check_tolerance
from ...solvers.sampling import check_request
from .parameters import (
    Request,
    Term,
    checked_forms,
    chosen_bands,
    directions,
    given_bands,
    noise_terms,
    probed_fields,
    smooth_terms,
)
from .result import Fitted
from .score import Gauge, Probe
from .scoring import FURTHEST_TILT, Scoring, covariance
from .summary import Peak, describe
from .surface import Surface

log = logging.getLogger("linsep")

DEFAULT_STEPS = 100
NEAR = 10.0  # standard errors from the maximum, within which one probe is no longer enough
ROUGH = 3.0  # how near the smooth fit must come before bands of l are chosen
SOLVE_SHARE = 0.02  # a step's solves may misplace it by this share of its length
LAST_STEP = 0.05  # errors are measured before the last step, and hold only if it changes no logarithm by more
CHEAP = 2e5  # probes cost next to nothing if the unknowns times the iterations of a solve are fewer than this
# The share of each parameter's variance that probe noise may add, and the fewest and the most probes:
PROBE_RULE, PROBE_RULE_IF_CHEAP = (0.5, 1, 4), (0.1, 4, 8)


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


def maximize_evidence(
    posterior: Posterior,
    seed: int = 0,
    *,
    fit: Request = None,
    noise: bool | str | Sequence[str | int] = False,
    probes: int | None = None,
    tol: float = 0.1,
    maxiter: int | None = None,
    progress: Callable[[Step], None] | None = None,
    surface: type[Surface] = Surface,
) -> Fitted:
    """Find the priors, and the noise levels, that the data favour.

    `Problem.maximize_evidence` describes the options. `surface` is the function that is climbed.
    """
    check_request(seed, None, probes, fewest=1)
    check_tolerance(tol, "standard errors")
    if maxiter is not None and not (isinstance(maxiter, int | np.integer) and maxiter >= 1):
        raise InputError(f"`maxiter` must be a whole number of steps from 1 up, not {maxiter!r}")
    posterior.groups.require_same((seed, probes, tol, maxiter), "seed and options of the evidence")
    climb = _Climb(posterior, seed, probes, maxiter or DEFAULT_STEPS, progress, surface)
    basis, components = climb.surface.basis, {component.name: component for component in posterior.components}
    forms, scales = checked_forms(fit, posterior.components, basis), noise_terms(noise, posterior.observations)
    if not (forms or scales):
        raise InputError("there is nothing to fit: name a component that has a prior, or a band's `noise`")
    if scales:
        posterior.system.require_noise_part("root", "a fitted noise scale")
    edged = {
        name: given_bands(components[name], form, basis) for name, form in forms.items() if isinstance(form, tuple)
    }
    smooth = {name: smooth_terms(components[name], form, basis) for name, form in forms.items() if name not in edged}
    chosen = [name for name, form in forms.items() if form == "bands"]

    def run(rough: bool) -> Peak:
        terms = [*(term for name in forms for term in (edged | smooth)[name]), *scales]
        return climb.run(terms, max(ROUGH, tol) if rough else tol, rough)

    peak = run(rough=bool(chosen))
    if chosen and peak.converged:
        information = np.einsum("lii->li", peak.score.model.information.prior)
        smooth.update({name: chosen_bands(components[name], basis, information) for name in chosen})
        peak = run(rough=False)
    for term, value in peak.moves:
        if term.kind == "slope" and abs(value) > 0.999 * FURTHEST_TILT:
            log.warning("component %r: its slope stops %+g from the start; it may be no power law", term.owner, value)
    result = describe(climb.surface, peak, tol)
    if not peak.converged:
        raise ConvergenceError(
            f"the evidence is still about {climb.distance:.3g} σ from its maximum after {peak.steps} steps; raise "
            "`maxiter`, or fit fewer of the parameters that trade against each other",
            result,
        )
    return result


class _Climb:
    """The probes stay the same from step to step, so that the gradient is a smooth function of the parameters."""

    def __init__(
        self,
        posterior: Posterior,
        seed: int,
        probes: int | None,
        limit: int,
        progress: Callable[[Step], None] | None,
        surface: type[Surface],
    ) -> None:
        self.surface = surface(posterior, self._report)
        self._seed, self._fixed_count, self._limit, self._progress = seed, probes, limit, progress
        self._count, self._steps, self._iterations, self.distance = 1, 0, 0, np.inf
        self._moves: list[tuple[Term, float]] = []

    def _report(self) -> None:
        if self._progress is not None:
            self._progress(Step(self._steps, self.distance, self._count, self.surface.applications))

    def run(self, terms: Sequence[Term], tol: float, rough: bool) -> Peak:
        """Climb from where the last run ended. A `rough` run takes no more probes than it has."""
        surface, basis = self.surface, self.surface.basis
        base = surface.origin + sum(directions([t], basis, surface.bands)[:, 0] * value for t, value in self._moves)
        columns = directions(terms, basis, surface.bands)
        bands = [term.targets[0] for term in terms if term.kind == "noise"]
        scoring = Scoring(len(terms), {index: index - 1 for index, term in enumerate(terms) if term.kind == "slope"})
        self.distance = np.inf
        while True:
            self._steps += 1
            score = surface.score(base + columns @ scoring.values, probed_fields(terms, basis), bands)
            precision = max(tol / 3, SOLVE_SHARE * self.distance)
            inverse = covariance(scoring.regularised(surface.fisher(score, columns)))
            gauge = _gauge(columns, inverse, precision)
            misfit, probes = score.misfit(gauge), list[Probe]()
            self._iterations = self._iterations or surface.posterior.groups.across.broadcast(surface.applications)
            while len(probes) < self._count:
                probes = surface.probes(score, self._seed, self._count, gauge, probes)
                gradient = columns.T @ (misfit - np.mean([probe.trace for probe in probes], axis=0)) / 2
                # Groups of ranks may round differently, and must all take the same step.
                gradient, fisher = surface.posterior.groups.across.broadcast(
                    (gradient, surface.fisher(score, columns, probes))
                )
                change, self.distance = scoring.propose(gradient, fisher)
                inverse = covariance(scoring.regularised(fisher))
                scatter = _probe_covariance(columns, inverse, probes)
                if self.distance < max(NEAR, tol) and not rough:
                    self._count = self._enough(np.diag(scatter) / np.diag(inverse))
            converged = self.distance <= tol and precision <= tol
            scoring.take(np.clip(change, -LAST_STEP, LAST_STEP) if converged else change, np.sqrt(np.diag(inverse)))
            if converged or self._steps >= self._limit:
                self._moves += zip(terms, scoring.values.tolist(), strict=True)
                total = inverse + scatter / len(probes)
                return Peak(terms, list(self._moves), total, fisher, score, self._steps, len(probes), converged)
            del score

    def _enough(self, shares: np.ndarray) -> int:
        """The number of probes, given the share of each parameter's variance that a single one would add."""
        if self._fixed_count is not None:
            return self._fixed_count
        cheap = self.surface.posterior.system.space.whole_size * self._iterations <= CHEAP
        share, fewest, most = PROBE_RULE_IF_CHEAP if cheap else PROBE_RULE
        needed = int(np.clip(np.ceil(shares.max() / share), fewest, most))
        return needed if needed > 1.5 * self._count else self._count


def _gauge(columns: np.ndarray, inverse: np.ndarray, precision: float) -> Gauge:
    """Reads the step, in standard errors. Far from the maximum each variance is still wanted to 2%, or to its error."""
    errors = np.sqrt(np.diag(inverse))
    reader = inverse / errors[:, None] / 2

    def tolerance(step: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(SOLVE_SHARE * np.maximum(1 / errors, np.abs(step)), 1), precision)

    slack = min(precision, 1) / np.maximum(np.abs(reader @ columns.T).max(axis=0), 1e-100)
    return Gauge(lambda cells: reader @ (cells @ columns), tolerance, slack)


def _probe_covariance(columns: np.ndarray, inverse: np.ndarray, probes: Sequence[Probe]) -> np.ndarray:
    """A bound on what one probe adds to the parameters' covariance. Unlike a scatter, one probe measures it well."""
    return inverse @ np.mean([probe.scatter.between(columns) for probe in probes], axis=0) @ inverse / 4
