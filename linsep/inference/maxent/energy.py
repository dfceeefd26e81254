"""E = ½χ² + the Gaussian priors − Σ α𝒮, as a function of the hidden images and the other unknowns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...model.component import Component
from ...model.priors import EntropyPrior
from ...operators.base import BlockDiagonal, Diagonal, Operator
from ...operators.harmonic import PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ...system import HarmonicSystem
from .hidden import HiddenImage


class Energy:
    """The unknowns are z = (x, u₁, u₂, …): a vector of the system, zero on modes that images give, and the images.

    The components are μ + J z. E is strictly convex, with the Hessian Jᵀ AᵀN⁻¹A J + diag(S, α₁/ψ₁, α₂/ψ₂, …).

    Attributes:
        system: The Gaussian limit, in which each entropy prior has the covariance C 2m/α.
        direct: The table (degree, field) of the modes that x holds.
        gaussian: The prior on those modes.
        to_sky: J.
    """

    def __init__(self, system: HarmonicSystem, components: Sequence[Component]) -> None:
        self.system = system
        self.images = [HiddenImage(system, c.name, c.prior) for c in components if isinstance(c.prior, EntropyPrior)]
        self.space = ProductSpace([system.space, *(image.space for image in self.images)])
        self.direct = system.prior.live.copy()
        for image in self.images:
            self.direct[:, image.field] &= ~image.held
        both = self.direct[:, :, None] & self.direct[:, None, :]
        self.gaussian = HarmonicPrecision(system.space, np.where(both, system.prior.covariance, 0))
        self.analysis = BlockDiagonal([Diagonal(system.space), *(image.analysis for image in self.images)])
        self.to_sky = self.scatter([image.root for image in self.images]) @ self.analysis

    def scatter(self, filters: Sequence[np.ndarray]) -> PerDegree:
        """From the target of `analysis` to the system's space: x, plus each image's coefficients times its filter."""
        count = len(self.system.fields)
        table = self.direct[:, :, None] * np.eye(count, count + len(self.images))
        for column, (image, values) in enumerate(zip(self.images, filters, strict=True), count):
            table[:, image.field, column] = values
        return PerDegree(table, self.analysis.target, self.system.space)

    def each(self, *vectors: np.ndarray) -> Iterator[tuple[Any, ...]]:
        """Each image with its part of every one of the `vectors`."""
        for image, part in zip(self.images, self.space.slices[1:], strict=True):
            yield image, *(vector[part] for vector in vectors)

    def sky(self, z: np.ndarray) -> np.ndarray:
        """μ + J z."""
        x = self.to_sky.apply(z)
        return x if self.system.mean is None else x + self.system.mean

    def unknowns(self, x: np.ndarray) -> np.ndarray:
        """The z with the smallest images that gives the components `x`."""
        inverse = self.scatter([image.inverse_root for image in self.images]) @ self.analysis
        return inverse.apply_adjoint(x if self.system.mean is None else x - self.system.mean)

    def demand(self, rhs: np.ndarray) -> np.ndarray:
        """What the data ask of J z, from the system's right-hand side, which also holds the prior's mean."""
        return rhs if self.system.mean is None else rhs - self.system.matrix.apply(self.system.mean)

    def descent(self, z: np.ndarray, demand: np.ndarray) -> np.ndarray:
        """−∇E."""
        force = self.to_sky.apply_adjoint(demand - self.system.fixed_term.apply(self.to_sky.apply(z)))
        force[self.space.slices[0]] -= self.gaussian.operator.apply(z[self.space.slices[0]])
        for image, u, part in self.each(z, force):
            part -= image.alpha * image.slope(u)
        return force

    def curvatures(self, z: np.ndarray) -> list[np.ndarray]:
        """α/ψ for each image."""
        return [image.alpha / image.psi(u) for image, u in self.each(z)]

    def hessian(self, curvatures: Sequence[np.ndarray]) -> Operator:
        diagonals = (Diagonal(image.space, d) for image, d in zip(self.images, curvatures, strict=True))
        data_term = self.to_sky.T @ self.system.fixed_term @ self.to_sky
        return data_term + BlockDiagonal([self.gaussian.operator, *diagonals])

    def with_even_curvature(self, levels: np.ndarray) -> HarmonicSystem:
        """The Gaussian system that the Hessian would be if each image had one α/ψ everywhere."""
        theta = np.ones(len(self.system.fields))
        for image, level in zip(self.images, levels, strict=True):
            theta[image.field] = level * 2 * image.m / image.alpha
        return replace(self.system, prior=self.system.prior.scaled(theta))
