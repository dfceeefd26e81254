"""Fixed maps whose amplitudes in a band are unknown, such as its zero levels."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from . import kernels
from .base import Operator
from .columns import Columns
from .noise import Noise
from .spaces import ProductSpace, Space


class TemplateMaps(Operator):
    """T, from amplitudes to a band's maps: the columns of `zero_levels` in the intensity, `fixed`, then `tails`.

    `fixed` are the band's own templates, and `tails` their parts past lmax. Every rank holds all the amplitudes.
    """

    def __init__(
        self,
        maps: ProductSpace,
        zero_levels: Operator | None,
        fixed: Sequence[np.ndarray],
        tails: Sequence[np.ndarray] = (),
    ) -> None:
        self.zero_levels = zero_levels
        self.fixed = fixed
        self.tails = tails
        self.level_count = 0 if zero_levels is None else zero_levels.domain.size
        super().__init__(Space("template amplitudes", self.level_count + len(fixed) + len(tails)), maps)
        self._fixed = Columns(maps, [*fixed, *tails])

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = self.target.zeros()
        self.add_to(out, x)
        return out

    def add_to(self, total: np.ndarray, x: np.ndarray) -> None:
        if self.zero_levels is not None:
            self.zero_levels.add_to(total[: self.zero_levels.target.size], x[: self.level_count])
        self._fixed.add_to(total, x[self.level_count :])

    def apply_adjoint(self, y: np.ndarray) -> np.ndarray:
        amplitudes = self._fixed.apply_adjoint(y)
        if self.zero_levels is None:
            return amplitudes
        return np.concatenate([self.zero_levels.apply_adjoint(y[: self.zero_levels.target.size]), amplitudes])


class MarginalisedNoise(Noise):
    """N⁻¹ − N⁻¹T (TᵀN⁻¹T + P)⁻¹ TᵀN⁻¹: noise that includes the templates T, with amplitudes of prior precision P.

    Solving with it gives the components of the joint fit with the amplitudes, and adds no unknowns to CG.
    `precision` is the diagonal of P. Where it is zero, the default, the amplitude has a unit flat prior, which fixes
    the constant in `log_determinant`.
    """

    def __init__(self, plain: Noise, templates: TemplateMaps, precision: np.ndarray | None = None) -> None:
        super().__init__(plain.domain, plain.weights)
        self.plain = plain
        self.templates = templates
        self.precision = np.zeros(templates.domain.size) if precision is None else precision

    @cached_property
    def gram(self) -> np.ndarray:
        """TᵀN⁻¹T + P."""
        return (self.templates.T @ self.plain @ self.templates).dense() + np.diag(self.precision)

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
        return self._less(x, self.amplitudes(x))

    def _less(self, x: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        left = x.copy()
        self.templates.add_to(left, -amplitudes)
        return left

    def apply(self, x: np.ndarray) -> np.ndarray:
        return self.consume(x.copy())

    def consume(self, x: np.ndarray) -> np.ndarray:
        """The result has the precision of `x`, so that the transform that follows can be a batched one."""
        self.templates.add_to(x, -self.amplitudes(x))
        return self.plain.consume(x)

    def chi_squared(self, residual: np.ndarray) -> float:
        # Taken after the fit, so that a large offset costs no digits.
        amplitudes = self.amplitudes(residual)
        return self.plain.chi_squared(self._less(residual, amplitudes)) + float(self.precision @ amplitudes**2)

    def colour(self, white: np.ndarray) -> np.ndarray:
        y = self.plain.colour(white)
        return y - self.plain.consume(self.templates.apply(self._share_removed @ self.templates.apply_adjoint(y)))

    @cached_property
    def _share_removed(self) -> np.ndarray:
        """X, for which 1 − N⁻¹T X Tᵀ gives this covariance: 2X − X TᵀN⁻¹T X = (TᵀN⁻¹T + P)⁻¹."""
        # With covariance = W Wᵀ and WᵀPW diagonal, each column's share p of prior gives (1 − √p) / (1 − p).
        lower = np.linalg.cholesky(self.covariance)
        shares, vectors = np.linalg.eigh(lower.T * self.precision @ lower)
        columns = lower @ vectors
        return columns / (1 + np.sqrt(shares.clip(0))) @ columns.T

    @property
    def log_determinant(self) -> float:
        prior = np.log(self.precision[self.precision > 0]).sum()
        return self.plain.log_determinant + float(np.linalg.slogdet(self.gram)[1] - prior)

    @cached_property
    def count(self) -> int:
        return self.plain.count - int(np.count_nonzero(self.precision == 0))

    def scaled(self, factor: float) -> Noise:
        return self.over(self.plain.scaled(factor))

    def over(self, plain: Noise) -> Noise:
        return MarginalisedNoise(plain, self.templates, self.precision)
