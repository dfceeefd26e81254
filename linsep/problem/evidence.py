"""A problem's evidence."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import last_as
from ..fitted import EvidenceFit, LogEvidence
from ..inference.evidence import Fitted, Request, Step, log_evidence, maximize_evidence
from ..inference.maxent import maximize_alpha
from .solving import Solving


class Evidence(Solving):
    """The part of `Problem` that gives ln Z and its maximum."""

    def log_evidence(
        self,
        seed: int = 0,
        *,
        accuracy: float | None = None,
        probes: int | None = None,
        method: str = "auto",
        progress: Callable[[int], None] | None = None,
    ) -> LogEvidence:
        """Estimate ln Z. Problems of the same size get the same probes from a seed, so much of the error cancels.

        Args:
            accuracy: The standard error that is wanted. Probes are added until it is reached.
            probes: How many to take: 32 by default, or 12 from 100,000 unknowns up. With `accuracy`, the most to take.
            method: For ln det K: "lanczos" alone, or a "path" of traces from a stiffer prior. "auto" takes the cheaper.
            progress: Called with the count of every application of K.
        """
        began = time.perf_counter()
        self.require_memory()
        value, mean = log_evidence(
            self.posterior, seed, accuracy=accuracy, probes=probes, method=method, progress=progress
        )
        return LogEvidence(solution=self._solution(mean, max(mean.error, 0.1), began), **vars(value))

    def maximize_evidence(
        self,
        seed: int = 0,
        *,
        fit: Request = None,
        noise: bool | str | Sequence[str | int] = False,
        probes: int | None = None,
        tol: float = 0.1,
        maxiter: int | None = None,
        progress: Callable[[Step], None] | None = None,
    ) -> EvidenceFit:
        """Find the priors, and the noise levels, that the data favour. For an entropy prior that is its α.

        Args:
            fit: The components whose priors are fitted; by default all that have one. A dictionary also says what to
                fit of each: "theta", "slope" (with θ), "bands" (one θ per band of l), or the edges of those bands.
                Otherwise it is θ, or for a `PowerLawPrior` θ and the slope.
            noise: The bands whose noise variance gets a fitted scale, by name or index, or True for all.
            probes: How many random probes estimate the traces. By default, enough that they widen the errors by little.
            tol: In standard errors, for the parameters, and in posterior σ, for the solution.
            maxiter: The most steps; 100 by default.
            progress: Called with every application of K.

        Raises:
            ConvergenceError: With the fit so far in its `last`.
        """
        began = time.perf_counter()

        def wrap(fitted: Fitted) -> EvidenceFit | None:
            if not isinstance(fitted, Fitted):  # a solve on the way has failed, so there is no fit so far
                return None
            problem = self._changed(fitted.band_changes)
            problem.posterior = fitted.posterior
            return EvidenceFit(solution=problem._solution(fitted.mean, tol, began), **vars(fitted.values))

        self.require_memory()
        maximize = maximize_evidence if self.posterior.is_gaussian else maximize_alpha
        options: dict[str, Any] = {"fit": fit, "noise": noise, "probes": probes, "tol": tol, "maxiter": maxiter}
        with last_as(wrap):
            result = wrap(maximize(self.posterior, seed, progress=progress, **options))
        assert result is not None
        return result
