"""A problem's evidence."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from os import PathLike

import numpy as np

from ..errors import InputError, last_as
from ..fitted import EvidenceFit, LogEvidence
from ..inference.evidence import Bands, Estimator, FitOptions, Fitted, Noise, Priors, Seds, Step, maximize_evidence
from ..inference.maxent import maximize_alpha
from ..operators.groups import collective
from ..resume import open_checkpoint
from ..solvers.cg import CGResult
from ..solvers.sampling import Estimate
from .solving import Solving


class Evidence(Solving):
    """The part of `Problem` that gives ln Z and its maximum."""

    @collective
    def log_evidence(
        self,
        seed: int = 0,
        *,
        accuracy: float | None = None,
        probes: int | None = None,
        method: str = "auto",
        progress: Callable[[int], None] | None = None,
    ) -> LogEvidence:
        """Estimate ln Z. To compare two models, `log_evidence_ratio` is far more accurate.

        Args:
            accuracy: The standard error that is wanted. Probes are added until it is reached.
            probes: How many to take: 32 by default, or 12 from 100,000 unknowns up. With `accuracy`, the most to take.
            method: For ln det K: "lanczos" alone, or a "path" of traces from a stiffer prior. "auto" takes the cheaper.
            progress: Called with the count of every application of K.
        """
        began = time.perf_counter()
        self.require_memory("log_evidence")
        estimator = Estimator(seed=seed, accuracy=accuracy, probes=probes, method=method, progress=progress)
        value, mean = estimator.log_evidence(self.posterior)
        return LogEvidence(solution=self._solution(mean, max(mean.error, 0.1), began), **vars(value))

    @collective
    def log_evidence_ratio(
        self,
        other: Evidence,
        seed: int = 0,
        *,
        accuracy: float | None = None,
        probes: int | None = None,
        method: str = "auto",
        progress: Callable[[int], None] | None = None,
    ) -> Estimate:
        """ln Z of this model less that of an `other` of the same data: the logarithm of the Bayes factor.

        Components of the same name get the same probes in both, so the error is that of the models' difference alone.
        The other arguments are those of `log_evidence`.

        Returns:
            Its `value`, its standard `error` and the number of `probes`.
        """
        if not isinstance(other, Evidence):
            raise InputError(f"the model to compare with must be a Problem, not {type(other).__name__}")
        self.require_memory("log_evidence")
        estimator = Estimator(seed=seed, accuracy=accuracy, probes=probes, method=method, progress=progress)
        return estimator.log_ratio(self.posterior, other.posterior)

    @collective
    def maximize_evidence(
        self,
        seed: int = 0,
        *,
        fit: Priors = None,
        noise: Noise = False,
        seds: Seds = None,
        gains: Bands = False,
        probes: int | None = None,
        tol: float = 0.1,
        maxiter: int | None = None,
        solve: bool = True,
        progress: Callable[[Step], None] | None = None,
        checkpoint: str | PathLike[str] | None = None,
    ) -> EvidenceFit:
        """Find the priors, noise, SEDs and gains that the data favour. For an entropy prior that is its α.

        Args:
            fit: The components whose priors are fitted; by default all that have one. A dictionary also says what to
                fit of each: "theta", "slope" (with θ), "bands" (one θ per band of l), or the edges of those bands.
                Otherwise it is θ, or for a `PowerLawPrior` θ and the slope.
            noise: The bands whose noise gets a fitted scale, by name or index, or True for all. A dictionary also says
                what to fit of each: "level", or "knee" (with the level).
            seds: By component, the names of the parameters of its SED to fit, or "free" for its whole column of A.
            gains: The bands whose gain is fitted, as for `noise`.
            probes: How many simulated skies estimate the traces. By default, enough to widen the errors by little.
            tol: In standard errors, for the parameters, and in posterior σ, for the solution.
            maxiter: The most steps; 100 by default.
            solve: Whether to end by solving for the maps, which gives the result its `solution`.
            progress: Called with every application of K.
            checkpoint: A file that the values are saved to after every step. If it exists, the fit goes on from it.

        Raises:
            ConvergenceError: With the fit so far in its `last`.
        """
        began = time.perf_counter()

        def wrap(fitted: Fitted) -> EvidenceFit | None:
            if not isinstance(fitted, Fitted):  # a solve on the way has failed, so there is no fit so far
                return None
            problem = self._changed(fitted.band_changes)
            problem.posterior = fitted.posterior
            mean = fitted.mean
            if not fitted.values.converged and fitted.start is not None:
                mean = CGResult(fitted.start, 0, np.inf, np.array([np.inf]), converged=False)
            solution = None if mean is None else problem._solution(mean, tol, began)
            return EvidenceFit(problem=problem, start=fitted.start, _solution=solution, **vars(fitted.values))

        self.require_memory("maximize_evidence")
        options = FitOptions(
            seed=seed,
            fit=fit,
            noise=noise,
            seds=seds,
            gains=gains,
            probes=probes,
            tol=tol,
            maxiter=maxiter,
            solve=solve,
            progress=progress,
        )
        if checkpoint is not None:
            file = open_checkpoint(checkpoint, 0, self.system, self.system.rhs(), [], self.groups.across)
            with file.peers.together():  # no group may save before all have loaded
                options = replace(options, saved=file.read_arrays() or {}, save=file.write_arrays)
        maximize = maximize_evidence if self.posterior.is_gaussian else maximize_alpha
        with last_as(wrap):
            result = wrap(maximize(self.posterior, options))
        assert result is not None
        return result
