"""ln Z as a function of the cells: the system at any point, with the solver and the warm starts that go with it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import scipy.linalg

from ...posterior import Posterior
from ...solvers.cg import CGResult, ConjugateGradient
from ...system import System
from .basis import basis_of
from .local_model import Information, LocalModel, Regions
from .prior_mean import PriorMean, coupled_mean
from .score import NOISE, Gauge, Probe, Score

REBUILD_AFTER = 0.25  # a preconditioner serves until some variance has changed by this much, in its logarithm


class Surface:
    """A point is the vector of the changes in the cells' logarithms since the problem's own values.

    Attributes:
        applications: How often this group of ranks has applied K.
    """

    leeway = 30.0  # in no direction does the measured Fisher matrix depart from the model's by more than this factor

    def __init__(self, posterior: Posterior, each: Callable[[], None] | None = None) -> None:
        self.posterior = posterior
        self.basis = basis_of(posterior.system)
        self.regions = Regions.of(posterior.system, self.basis)
        self.mean = PriorMean.of(posterior)
        self.applications = 0
        self.bands = len(posterior.observations)
        self.origin = np.zeros(self.basis.rank.size + self.bands)
        self.starts: dict[Any, np.ndarray] = {}
        self._each = each
        self._last = self.origin
        self._latest = posterior

    def tick(self) -> None:
        self.applications += 1
        if self._each is not None:
            self._each()

    def split(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prior's part, as (group, field), and the bands'."""
        return cells[: -self.bands].reshape(self.basis.rank.shape), cells[-self.bands :]

    def system(self, point: np.ndarray) -> System:
        first, (change, noise) = self.posterior.system, self.split(point)
        if not point.any():
            return first
        pairs = zip(first.observations, noise, strict=True)
        return replace(
            first,
            prior=self.basis.rescaled(first.prior, change),
            mean=self.mean.rescaled(self.basis, change).total,
            observations=tuple(o.with_noise_scaled(np.exp(step)) if step else o for o, step in pairs),
        )

    def solver(self, system: System) -> ConjugateGradient:
        self._latest = self._latest.with_system(system, REBUILD_AFTER)
        return self._latest.solver

    def mode(self, fitted: Posterior, tol: float, start: np.ndarray) -> CGResult:
        """The most probable components under the `fitted` values."""
        return fitted.mean(tol, start=start, progress=lambda _: self.tick())

    def score(self, point: np.ndarray, fields: Sequence[int], bands: Sequence[int] = ()) -> Score:
        system, (change, noise) = self.system(point), self.split(point)
        # Uᵀω scales with U. Where the data say little, which is where a solve is slow, K⁻¹ scales with the priors.
        rank = self.basis.rank
        growth = (self.split(point - self._last)[0] * rank).sum(axis=0) / np.maximum(rank.sum(axis=0), 1)
        for key, x in self.starts.items():
            if key != "data" and key[1] != NOISE:
                for field, part in enumerate(system.space.split(x)):
                    part *= np.exp(growth[field] * (field != key[1]) + growth[key[1]] / 2)
        self._last = point
        model = LocalModel.of(system, self.basis, self.regions, np.exp(noise) if bands else None)
        mean = self.mean.rescaled(self.basis, change)
        solver = self.solver(system)
        if "data" not in self.starts:
            guess = self._latest.first_guess()
            self.starts.update({} if guess is None else {"data": guess})
        return Score(system, solver, self.basis, model, mean, fields, bands, self.starts, self.tick)

    def probes(self, score: Score, seed: int, count: int, gauge: Gauge, known: Sequence[Probe] = ()) -> list[Probe]:
        """The first `count` probes, of which some may be `known`. Each solve stays with the same group of ranks."""

        def work(item: tuple[int, int]) -> Any:
            return None if item[0] < len(known) else score.run(seed, *item, gauge)

        results = self.posterior.groups.map(work, product(range(count), score.tasks))
        size = len(score.tasks)
        return [*known, *(score.probe(results[n * size : (n + 1) * size]) for n in range(len(known), count))]

    def fisher(self, score: Score, columns: np.ndarray, probes: Sequence[Probe] = ()) -> np.ndarray:
        """The Fisher matrix of the parameters along `columns`: as the probes measure it, or else the model's."""
        information = self._with_moving_mean(score, score.model.information)
        modelled = information.between(columns)
        if not probes:
            return modelled
        excess = np.mean([probe.squares for probe in probes], axis=0) - score.model.probed
        measured = information.plus((excess + excess.mT) / 4).between(columns)
        # A measured matrix need not be positive.
        scale = np.outer(*[np.sqrt(np.diag(modelled)) + 1e-100] * 2)
        metric = modelled / scale + 1e-9 * np.eye(len(scale))
        ratios, vectors = scipy.linalg.eigh(measured / scale, metric)
        vectors = metric @ vectors
        return vectors * np.clip(ratios, 1 / self.leeway, self.leeway) @ vectors.T * scale

    def _with_moving_mean(self, score: Score, information: Information) -> Information:
        correlated, coupled = score.moving_means
        motions = [factor * mean for factor, mean in ((0.5, correlated), (1.0, coupled)) if mean is not None]
        if not motions:
            return information
        # A mean that moves adds ∂μᵀUᵀW U ∂μ.
        power = self.basis.sums(np.sum(motions, axis=0) ** 2) * self._observed_share
        determined = np.einsum("lii->li", score.model.determined)
        return information.plus((power * determined)[:, :, None] * np.eye(power.shape[1]))

    @cached_property
    def _observed_share(self) -> np.ndarray:
        """Per field, a template's weighted power over what it would be if the mask hid no more of it than its share."""
        system, basis = self.posterior.system, self.basis
        template = np.sum([term for term in (self.mean.correlated, coupled_mean(system)) if term is not None], axis=0)
        even = np.einsum("r,lrf->lf", self.regions.area @ self.regions.weights, basis.response**2)
        expected, shares = (basis.sums(template**2) * even).sum(axis=0), np.ones(len(system.fields))
        for field in np.flatnonzero(expected):
            alone = system.space.zeros()
            alone[system.space.slices[field]] = template[system.space.slices[field]]
            shares[field] = system.space.dot(alone, system.data_term.apply(alone)) / expected[field]
        return shares
