"""The prior's mean, which moves with θ when it comes from a template."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ...operators.harmonic import PerDegree
from ...posterior import Posterior
from ...system import HarmonicSystem, System
from .basis import Basis


def coupled_mean(system: System) -> np.ndarray | None:
    """−C Λt: the mean that a coupling gives to the modes that the prior holds."""
    if system.coupling is None:
        return None
    assert isinstance(system, HarmonicSystem)
    held = system.prior.held
    table = np.where(held[:, :, None] & held[:, None, :], system.prior.covariance, 0)
    return PerDegree(-table, system.space).apply(system.coupling)


def white_mean(system: System) -> np.ndarray | float:
    """U times the whole mean."""
    terms = [term for term in (system.mean, coupled_mean(system)) if term is not None]
    return system.prior.root.apply(np.sum(terms, axis=0)) if terms else 0.0


@dataclass(frozen=True)
class PriorMean:
    """μ = `fixed` + `correlated`. The latter is r √(C/Cᵗ) t, so it grows as the root of the prior's variance."""

    fixed: np.ndarray | None
    correlated: np.ndarray | None

    @classmethod
    def of(cls, posterior: Posterior) -> PriorMean:
        mean, components = posterior.system.mean, posterior.components
        if mean is None or not any(c.template is not None and c.template.coupling is None for c in components):
            return cls(mean, None)
        if all(c.mean is None for c in components):
            return cls(None, mean)
        assert isinstance(posterior.system, HarmonicSystem)
        fixed = HarmonicSystem.assemble(posterior.observations, [replace(c, template=None) for c in components]).mean
        assert fixed is not None
        return cls(fixed, mean - fixed)

    def rescaled(self, basis: Basis, change: np.ndarray) -> PriorMean:
        if self.correlated is None:
            return self
        factors = np.exp(change / 2)[:, :, None] * np.eye(change.shape[1])
        return replace(self, correlated=basis.operator(factors).apply(self.correlated))

    @property
    def total(self) -> np.ndarray | None:
        if self.fixed is None or self.correlated is None:
            return self.fixed if self.correlated is None else self.correlated
        return self.fixed + self.correlated
