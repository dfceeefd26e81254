"""Newton-CG with a line search for the maximum-entropy images.

A pixel that must fade finds the entropy far stiffer ahead than where it is. Plain Newton overshoots there, and the line
search then shortens the step of every other pixel too. So each step uses the mean curvature on the way to where the
last linear solve pointed, which halves the iterations. At the minimum that is the true curvature.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.optimize

from ...errors import ConvergenceError
from ...posterior import Posterior
from ...solvers.cg import CGResult, Progress
from ...solvers.requests import iteration_limit
from ...system import HarmonicSystem
from .energy import Energy
from .hessian import HessianSolvers

# The tolerance is a distance in the Hessian's norm, so the last step may change the Hessian by this share at most.
LAST_STRIDE = 0.3
# CG gives up a Newton step once its last few iterations gained less than these shares of what all of them gained,
# and of the squared error that the entropy's own curvature will leave anyway.
RECENT = 3
SHARE_OF_GAIN = 0.01
SHARE_OF_REMAINDER = 0.01
SOFTEST = 0.3  # a step's curvature is at least this share of the true one
ROUNDING_STRIDE = 1e-6
LONGEST_STEP = 64.0
MOST_STEPS = 200


class _GoodEnoughError(Exception):
    """Stops CG short of its tolerance."""


class NewtonSolver:
    """Minimises E for a problem with entropy priors. Its `solve` stands in for that of `ConjugateGradient`.

    Attributes:
        z: The unknowns of `energy`, as the last solve left them.
        steps: The Newton steps of the last solve.
    """

    def __init__(self, posterior: Posterior) -> None:
        assert isinstance(posterior.system, HarmonicSystem)
        self.energy = Energy(posterior.system, posterior.components)
        self.solvers = HessianSolvers(self.energy, posterior)
        self.z = self.energy.space.zeros()
        self.steps = 0
        self._history: list[float] = []
        self._used: list[np.ndarray] = []  # this step's curvatures

    def turn_to(self, energy: Energy) -> None:
        """Go on to the same problem with other weights, keeping `z` as the start."""
        self.energy = energy
        self.solvers = self.solvers.for_energy(energy)

    def solve(
        self,
        rhs: np.ndarray,
        tol: float = 0.1,
        maxiter: int | None = None,
        *,
        start: np.ndarray | None = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> CGResult:
        """Go on from `z`, or from the components `start`, until the Newton decrement is below `tol`.

        `maxiter` and the result's `iterations` count the CG iterations of all Newton steps together.

        Raises:
            ConvergenceError: With the last `CGResult` in its `last`.
        """
        limit = iteration_limit(maxiter)
        if start is not None:
            self.z = self.energy.unknowns(start)
        demand = self.energy.demand(rhs)
        self._history = [np.inf]
        self._used = self.energy.curvatures(self.z)
        try:
            for self.steps in range(1, MOST_STEPS + 1):
                if self._step(demand, tol, limit, progress):
                    return self._result(True)
            raise ConvergenceError(f"no convergence in {MOST_STEPS} Newton steps; a larger m makes the entropy milder")
        except ConvergenceError as failure:
            failure.last = self._result(False)
            raise

    def _result(self, converged: bool) -> CGResult:
        history = np.array(self._history)
        return CGResult(self.energy.sky(self.z), len(history) - 1, float(history[-1]), history, converged)

    def _step(self, demand: np.ndarray, tol: float, limit: int, progress: Callable[[Progress], None] | None) -> bool:
        """Take one Newton step, and say whether it ended within `tol` of the minimum."""
        energy = self.energy
        history = self._history
        z = self.z
        descent = energy.descent(z, demand)
        curvatures = energy.curvatures(z)
        done = len(history) - 1
        before = history[-1]
        gains: list[float] = []
        step = energy.space.zeros()

        def watch(now: Progress) -> None:
            nonlocal step
            self.solvers.known = now.spectrum
            step = now.x
            remainder = self._remainder(step, curvatures)
            gains.append(energy.space.dot(descent, step))  # ‖step‖²_H
            history[done + now.iteration :] = [now.error + remainder]
            if progress is not None and (now.iteration or not done):
                progress(Progress(len(history) - 1, history[-1], tol, energy.sky(z + step)))
            if now.error <= now.tol:
                return
            if len(history) > limit:
                self._search(step, gains[-1])
                raise ConvergenceError(
                    f"no convergence in {limit} iterations: the error is about {history[-1]:.3g}, not {tol:.3g}"
                )
            recent = gains[-1] - gains[-1 - RECENT] if len(gains) > RECENT else np.inf
            if remainder > tol / 2 and recent < min(SHARE_OF_GAIN * gains[-1], SHARE_OF_REMAINDER * remainder**2):
                raise _GoodEnoughError

        # An error of √(2αm) is what can move one dark pixel by its ψ, and the stride must not hide in it.
        accuracy = np.clip(min((2 * image.alpha * image.m) ** 0.5 for image in energy.images), tol / 200, tol / 2)
        try:
            solver = self.solvers(self._used)
            linear = solver.solve(descent, accuracy, limit + 1, progress=watch, known=self.solvers.known).error
        except _GoodEnoughError:
            linear = np.inf
        # The gradient after a full step is CG's residual plus the remainder.
        stiffer = max(np.max(used / true, initial=1) for used, true in zip(self._used, curvatures, strict=True))
        stiffer = energy.space.max(stiffer)
        stride = stiffer * max(image.stride(u, change) for image, u, change in energy.each(z, step))
        error = (linear * stiffer**0.5 + self._remainder(step, curvatures)) * (1 + stride) ** 0.5
        if stride <= LAST_STRIDE and error <= tol:
            self.z = z + step
            history[-1] = error
            return True
        if stride < ROUNDING_STRIDE and history[-1] > 0.9 * before:
            raise ConvergenceError(
                f"rounding stops the error at about {history[-1]:.3g}, above the tolerance of {tol:.3g}"
            )
        pairs = zip(energy.each(z, step), self._used, strict=True)
        goals = [image.slope(u) + used * change / image.alpha for (image, u, change), used in pairs]
        self._search(step, gains[-1])
        self._used = [
            image.alpha * np.maximum(image.secant(u, goal), SOFTEST / image.psi(u))
            for (image, u), goal in zip(energy.each(self.z), goals, strict=True)
        ]
        return False

    def _excess(self, step: np.ndarray) -> list[np.ndarray]:
        """For each image, the part of the gradient at z + `step` that the step's curvature does not foresee."""
        return [
            image.alpha * (image.slope(u + change) - image.slope(u)) - used * change
            for (image, u, change), used in zip(self.energy.each(self.z, step), self._used, strict=True)
        ]

    def _remainder(self, step: np.ndarray, curvatures: list[np.ndarray]) -> float:
        """A bound on the Newton decrement that this excess causes, since the Hessian exceeds diag(α/ψ)."""
        parts = zip(self.energy.images, self._excess(step), curvatures, strict=True)
        return float(sum(image.space.dot(excess, excess / d) for image, excess, d in parts)) ** 0.5

    def _search(self, step: np.ndarray, gain: float) -> None:
        """Move z to the minimum of E along `step`. That takes no transform, for CG's steps obey δᵀHδ = −δᵀ∇E."""

        def slope(length: float) -> float:
            parts = zip(self.energy.each(step), self._excess(length * step), strict=True)
            return (length - 1) * gain + sum(image.space.dot(change, excess) for (image, change), excess in parts)

        if gain > 0:
            far = 1.0
            while (short := slope(far) < 0) and far < LONGEST_STEP:
                far *= 2
            self.z = self.z + step * (far if short else scipy.optimize.brentq(slope, 0, far, rtol=1e-6))
