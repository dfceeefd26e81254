"""Fixed maps whose amplitudes in a band are unknown, such as its zero levels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from . import kernels
from .base import FromFunctions, Operator
from .noise import Noise
from .spaces import ProductSpace, Space


class TemplateMaps(Operator):
    """T, from amplitudes to a band's maps: first the columns of `zero_levels` in the intensity, then `fixed`.

    Every rank holds all the amplitudes.
    """

    def __init__(self, maps: ProductSpace, zero_levels: Operator | None, fixed: Sequence[np.ndarray]) -> None:
        self.zero_levels, self.fixed = zero_levels, fixed
        self.level_count = 0 if zero_levels is None else zero_levels.domain.size
        super().__init__(Space("template amplitudes", self.level_count + len(fixed)), maps)

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.zeros(0) if self.zero_levels is None else self.zero_levels.apply(x[: self.level_count])
        if out.size < self.target.size:
            out = np.pad(out, (0, self.target.size - out.size))
        for amplitude, template in zip(x[self.level_count :], self.fixed, strict=True):
            kernels.combine(out, 1, template, amplitude)
        return out

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        levels = self.zero_levels
        first = np.zeros(0) if levels is None else levels.apply_adjoint(y[: levels.target.size])
        return np.array([*first, *(self.target.dot(template, y) for template in self.fixed)])


class MarginalisedNoise(Noise):
    """N⁻¹ − N⁻¹T (TᵀN⁻¹T)⁻¹ TᵀN⁻¹: noise that is infinite along the templates T.

    Solving with it gives the components of the joint fit with the amplitudes, and adds no unknowns to CG.
    The amplitudes have unit flat priors, which fixes the constant in `log_determinant`.
    """

    def __init__(self, plain: Noise, templates: TemplateMaps) -> None:
        super().__init__(plain.domain, plain.weights)
        self.plain, self.templates = plain, templates

    @cached_property
    def gram(self) -> np.ndarray:
        """TᵀN⁻¹T."""
        return (self.templates.T @ self.plain @ self.templates).dense()

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the amplitudes if the components were known."""
        scale = np.outer(*[np.diag(self.gram) ** -0.5] * 2)
        return scale * np.linalg.inv(scale * self.gram)

    def amplitudes(self, residual: np.ndarray) -> np.ndarray:
        return self.covariance @ self.templates.apply_adjoint(self.plain.apply(residual))

    def remove(self, x: np.ndarray) -> np.ndarray:
        """`x` less its best fit by the templates."""
        fit = self.templates.apply(self.amplitudes(x))
        kernels.combine(fit, -1, x, 1)
        return fit

    def _remove_adjoint(self, y: np.ndarray) -> np.ndarray:
        return y - self.plain.consume(self.templates.apply(self.covariance @ self.templates.apply_adjoint(y)))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.plain.consume(self.remove(x))

    @property
    def root(self) -> Operator:
        return self.plain.root @ FromFunctions(self.domain, self.domain, self.remove, self._remove_adjoint)

    @property
    def log_determinant(self) -> float:
        return self.plain.log_determinant + float(np.linalg.slogdet(self.gram)[1])

    @cached_property
    def count(self) -> int:
        return self.plain.count - self.templates.domain.size

    def scaled(self, factor: float) -> Noise:
        return MarginalisedNoise(self.plain.scaled(factor), self.templates)
