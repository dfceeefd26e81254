"""Fixed maps whose amplitudes in a band are unknown, such as its zero levels."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from . import kernels
from .base import Operator
from .columns import Columns
from .noise import Noise
from .spaces import ProductSpace, Space

_levels_by_grid: WeakValueDictionary[tuple[int, int], Columns] = WeakValueDictionary()


class TemplateMaps(Operator):
    """T, from amplitudes to a band's maps: first the columns of `zero_levels` in the intensity, then `fixed`.

    Every rank holds all the amplitudes.
    """

    def __init__(self, maps: ProductSpace, zero_levels: Operator | None, fixed: Sequence[np.ndarray]) -> None:
        self.zero_levels = zero_levels
        self.fixed = fixed
        self.level_count = 0 if zero_levels is None else zero_levels.domain.size
        super().__init__(Space("template amplitudes", self.level_count + len(fixed)), maps)
        self._fixed = Columns(maps, fixed)

    def apply(self, x: np.ndarray) -> np.ndarray:
        if self.zero_levels is None:
            return self._fixed.apply(x)
        out = intensity = self._levels_for(x).apply(x[: self.level_count])
        if intensity.size < self.target.size:
            out = np.zeros_like(intensity, shape=self.target.size)
            out[: intensity.size] = intensity
        self._fixed.add_to(out, x[self.level_count :])
        return out

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        amplitudes = self._fixed.apply_adjoint(y)
        if self.zero_levels is None:
            return amplitudes
        return np.concatenate([self._levels_for(y).apply_adjoint(y[: self.zero_levels.target.size]), amplitudes])

    def _levels_for(self, vector: np.ndarray) -> Operator:
        """The CPU works the zero levels out as it goes, and a GPU keeps their maps."""
        assert self.zero_levels is not None
        return self.zero_levels if isinstance(vector, np.ndarray) else self._stored_levels

    @cached_property
    def _stored_levels(self) -> Columns:
        levels = self.zero_levels
        assert levels is not None
        pixels = levels.target
        key = id(pixels), self.level_count
        stored = _levels_by_grid.get(key)
        if stored is None:
            maps = np.stack([pixels.device.put(levels.apply(unit)) for unit in np.eye(self.level_count)])
            stored = _levels_by_grid[key] = Columns(pixels, maps)
        return stored


class MarginalisedNoise(Noise):
    """N⁻¹ − N⁻¹T (TᵀN⁻¹T)⁻¹ TᵀN⁻¹: noise that is infinite along the templates T.

    Solving with it gives the components of the joint fit with the amplitudes, and adds no unknowns to CG.
    The amplitudes have unit flat priors, which fixes the constant in `log_determinant`.
    """

    def __init__(self, plain: Noise, templates: TemplateMaps) -> None:
        super().__init__(plain.domain, plain.weights)
        self.plain = plain
        self.templates = templates

    @cached_property
    def gram(self) -> np.ndarray:
        """TᵀN⁻¹T."""
        return (self.templates.T @ self.plain @ self.templates).dense()

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the amplitudes if the components were known."""
        scale = np.outer(*[np.diag(self.gram) ** -0.5] * 2)
        return scale * np.linalg.inv(scale * self.gram)

    def _times_covariance(self, amplitudes: np.ndarray) -> np.ndarray:
        return kernels.project(amplitudes, self.covariance)

    def amplitudes(self, residual: np.ndarray) -> np.ndarray:
        """Those of the templates' best fit to `residual`."""
        return self._times_covariance(self.templates.apply_adjoint(self.plain.apply(residual)))

    def remove(self, x: np.ndarray) -> np.ndarray:
        """`x` less its best fit by the templates."""
        fit = self.templates.apply(self.amplitudes(x))
        kernels.combine(fit, -1, x, 1)
        return fit

    def _remove_adjoint(self, y: np.ndarray) -> np.ndarray:
        return y - self.plain.consume(self.templates.apply(self._times_covariance(self.templates.apply_adjoint(y))))

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.plain.consume(self.remove(x))

    def chi_squared(self, residual: np.ndarray) -> float:
        # Taken after the fit, so that a large offset costs no digits.
        return self.plain.chi_squared(self.remove(residual))

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self._remove_adjoint(self.plain.colour(white))

    @property
    def log_determinant(self) -> float:
        return self.plain.log_determinant + float(np.linalg.slogdet(self.gram)[1])

    @cached_property
    def count(self) -> int:
        return self.plain.count - self.templates.domain.size

    def scaled(self, factor: float) -> Noise:
        return self.over(self.plain.scaled(factor))

    def over(self, plain: Noise) -> "MarginalisedNoise":
        """The same templates on top of other noise."""
        return MarginalisedNoise(plain, self.templates)
