"""The hidden image of one component, and its positive and negative entropy (Hobson et al. 1998)."""

from __future__ import annotations

import numpy as np

from ...model.priors import EntropyPrior
from ...operators.base import Diagonal
from ...operators.harmonic import PerDegree
from ...system import HarmonicSystem

# Rings of the sphere's hidden grid per multipole. One is enough for exact quadrature, but a source that falls between
# so few points is not sparse on them.
OVERSAMPLING = 1.5
STEEPEST = 200.0  # a slope that no image reaches, and whose sinh is still finite


class HiddenImage:
    """s = C^½ Q u, where the rows of Q are orthonormal, so that white u gives s the spectrum C.

    The entropy is an integral, so a pixel counts by its area a relative to the mean. The unknowns are u = √a h.

    Attributes:
        field: The component's place among the system's fields.
        alpha: The weight of the entropy.
        held: The table of the modes that come from the image. Free modes are solved for directly.
        root, inverse_root: The tables of C^½ and C^-½ on those modes.
        analysis: Q, with zeros on the modes that are not `held`.
    """

    def __init__(self, system: HarmonicSystem, name: str, prior: EntropyPrior) -> None:
        (self.field,) = system.indices(name)
        lmax = system.fields[self.field].lmax
        self.name = name
        self.m = prior.m
        self.alpha = prior.weight
        self.held = system.prior.held[:, self.field]
        # The system holds the Gaussian limit, C 2m/α.
        limit = system.prior.held_variance[:, self.field]
        self.root = np.sqrt(limit * self.alpha / (2 * self.m))
        self.inverse_root = np.divide(1, self.root, out=np.zeros_like(self.root), where=self.held)
        grid = system.geometry.quadrature_grid(int(2 * OVERSAMPLING * lmax))
        self.space = grid.pixels
        transform = grid.synthesis(lmax)
        self._scale = np.sqrt(grid.areas / grid.pixel_area)
        weighted = transform.T @ Diagonal(self.space, np.sqrt(grid.areas))
        self.analysis = PerDegree(self.held.astype(float), transform.domain) @ weighted

    def entropy(self, u: np.ndarray) -> float:
        """𝒮 = Σ a [ψ − 2m − h asinh(h/2m)], in a form that keeps its digits when h ≪ m."""
        h = u / self._scale
        return self.space.dot(u * self._scale, h / (self.psi(u) + 2 * self.m) - np.arcsinh(h / (2 * self.m)))

    def slope(self, u: np.ndarray) -> np.ndarray:
        """−∇𝒮."""
        return self._scale * np.arcsinh(u / (2 * self.m * self._scale))

    def psi(self, u: np.ndarray) -> np.ndarray:
        """ψ = √(h² + 4m²). The Hessian of −𝒮 is diag(1/ψ)."""
        return np.sqrt((u / self._scale) ** 2 + 4 * self.m**2)

    def secant(self, u: np.ndarray, goal: np.ndarray) -> np.ndarray:
        """The mean of 1/ψ between `u` and the image whose `slope` is `goal`."""
        here = self.slope(u) / self._scale
        there = np.clip(goal / self._scale, -STEEPEST, STEEPEST)
        half = np.abs(here - there) / 2 + 1e-100
        return half / (2 * self.m * np.cosh((here + there) / 2) * np.sinh(half))

    def stride(self, u: np.ndarray, step: np.ndarray) -> float:
        """The largest |δh|/ψ, which bounds the relative change of the Hessian over a step."""
        return self.space.max(np.abs(step) / (self._scale * self.psi(u)))
