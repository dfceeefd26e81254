"""CG for the Hessian H of E, preconditioned through the nearest Gaussian problem."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...operators.base import FromFunctions, Operator
from ...operators.harmonic import PerDegree
from ...operators.small_matrices import scaled_inverse
from ...posterior import Posterior
from ...solvers.cg import ConjugateGradient
from ...solvers.stop_rule import Spectrum
from .energy import Energy

DRIFT = 1.5  # the Gaussian preconditioner is rebuilt once a mean curvature has moved by this factor
# Bright pixels come in clusters, which the data hold less firmly than lone ones.
CLUSTERING = 0.3


class HessianSolvers:
    """Makes the solver of each Newton step, and hands on what the last one learnt of its spectrum.

    With one curvature D̄ per image in place of D = α/ψ, H̄ is the K of a Gaussian prior, so the linear solver's own
    preconditioner M serves, masks and all. Bright pixels have D ≪ D̄, and Woodbury's identity adds their share:

        H⁻¹ = H̄⁻¹ + H̄⁻¹ [(D̄ − D)⁻¹ − H̄⁻¹]⁻¹ H̄⁻¹ ≈ M + G diag(c) G

    G is H̄⁻¹ for uniform noise, and c keeps the diagonal of the bracket.
    """

    def __init__(self, energy: Energy, posterior: Posterior) -> None:
        self._energy = energy
        self._posterior = posterior
        self._even: _EvenHessian | None = None
        self.known = Spectrum()

    def for_energy(self, energy: Energy) -> HessianSolvers:
        other = HessianSolvers(energy, self._posterior)
        other.known = self.known
        return other

    def __call__(self, curvatures: Sequence[np.ndarray]) -> ConjugateGradient:
        energy = self._energy
        levels = mean_curvatures(energy, curvatures)
        if self._even is None or np.abs(np.log(levels / self._even.levels)).max() > np.log(DRIFT):
            self._even = None  # free its memory first
            self._even = _EvenHessian(energy, levels, self._posterior)
        lowest = min(self._even.solver.expected_lowest, self.known.lowest)
        preconditioner = self._even.preconditioner(curvatures)
        return ConjugateGradient(energy.hessian(curvatures), preconditioner, expected_lowest=lowest)


def mean_curvatures(energy: Energy, curvatures: Sequence[np.ndarray]) -> np.ndarray:
    pairs = zip(energy.images, curvatures, strict=True)
    return np.array([image.space.sum(d) / image.space.whole_size for image, d in pairs])


class _EvenHessian:
    """H̄. Its inverse is 1/D̄ on each image, plus a term in the images' harmonic coefficients."""

    def __init__(self, energy: Energy, levels: np.ndarray, posterior: Posterior) -> None:
        self._energy = energy
        self.levels = levels
        system = energy.with_even_curvature(levels)
        self.solver = posterior.with_system(system).solver
        uniform = system.uniform
        table = scaled_inverse(uniform.prior.blocks + uniform.information(uniform.offset_weights))
        self._whiten = energy.scatter([image.inverse_root for image in energy.images])
        counted = np.zeros((len(table), self._whiten.blocks.shape[2]))
        self._measured = []
        for column, (image, level) in enumerate(zip(energy.images, levels, strict=True), len(system.fields)):
            counted[:, column] = image.held / level
            share = image.held - level * table[:, image.field, image.field] * image.inverse_root**2
            self._measured.append(system.modes.multiplicity @ share / image.space.whole_size)  # 1 − D̄ (H̄⁻¹)_pp
        counted = counted[:, :, None] * np.eye(counted.shape[1])
        self._uncount = PerDegree(-counted, self._whiten.domain)
        self._uniform = PerDegree(self._whiten.blocks.mT @ table @ self._whiten.blocks - counted, self._whiten.domain)

    def preconditioner(self, curvatures: Sequence[np.ndarray]) -> Operator:
        energy = self._energy
        analysis = energy.analysis
        flat = energy.space.zeros()
        bright = energy.space.zeros()
        for part, d, level, measured in zip(
            energy.space.slices[1:], curvatures, self.levels, self._measured, strict=True
        ):
            lack = np.maximum(level - d, 0)
            flat[part] = 1 / level
            bright[part] = lack / (1 - lack / level * (1 - CLUSTERING * max(measured, 0)))
        masked = self._whiten.T @ self.solver.preconditioner @ self._whiten + self._uncount

        def apply(r: np.ndarray) -> np.ndarray:
            coefficients = analysis.apply(r)
            spikes = bright * (analysis.apply_adjoint(self._uniform.apply(coefficients)) + flat * r)
            total = masked.apply(coefficients)
            self._uniform.add_to(total, analysis.apply(spikes))
            return analysis.apply_adjoint(total) + flat * (r + spikes)

        return FromFunctions(energy.space, energy.space, apply)
