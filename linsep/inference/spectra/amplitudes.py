"""A spectrum as a sum of fixed shapes, fitted to band powers, with intervals that are right near zero.

The amplitudes are a linear, unbiased function of the band powers. Their scatter is not Gaussian and depends on the
truth: a band power with its noise is close to a χ² variable, whose width is in proportion to its mean. An interval
follows Feldman and Cousins (1998) for that distribution, and for an amplitude that cannot be negative.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from ...errors import InputError
from ...operators.small_matrices import scaled_inverse

LEAST_POWER = 0.05  # a model leaves a bin at least this share of the priors' total power
DEGENERATE = 1e-10
DEVIATES = ndtri((np.arange(4000) + 0.5) / 4000)  # evenly spaced quantiles of the unit normal
FURTHEST = 1e6  # in σ: an interval that has not ended by then has no upper end


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Band powers in one vector, and what their scatter would be on another sky.

    Attributes:
        prior: Their mean on the sky for which `covariance` holds.
        total: That sky's power with the noise; for a cross-spectrum the geometric mean of its two fields'.
        autos: (2, band power): where the auto-spectra of its two fields lie in the vector, or −1.
    """

    values: np.ndarray
    covariance: np.ndarray
    prior: np.ndarray
    total: np.ndarray
    autos: np.ndarray

    def growth(self, model: np.ndarray) -> np.ndarray:
        """The factor on each error if the band powers had the mean `model`."""
        factors = np.append(np.maximum(1 + (model - self.prior) / self.total, LEAST_POWER), 1)
        return np.sqrt(factors[self.autos].prod(axis=0))

    def third_cumulants(self, model: np.ndarray) -> np.ndarray:
        """That of a χ² variable is 2σ⁴ over its mean. A cross-spectrum is about symmetric."""
        is_auto = (self.autos == np.arange(len(model))).all(axis=0)
        return is_auto * 2 * np.diag(self.covariance) ** 2 / self.total * self.growth(model) ** 3


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AmplitudeFit:
    """The amplitudes of fixed shapes of a spectrum.

    Attributes:
        value: By name. It is unbiased, and so may be negative.
        covariance: Of `value` in its order, on the sky that fits best with no negative amplitude.
        chi2: Of the band powers about the fit.
        dof: The number of band powers, less the amplitudes.
    """

    value: dict[str, float]
    covariance: np.ndarray
    chi2: float
    dof: int
    _measurements: Measurements
    _shapes: np.ndarray
    _offset: np.ndarray
    _weights: np.ndarray

    @classmethod
    def of(cls, measurements: Measurements, shapes: Mapping[str, np.ndarray], offset: np.ndarray) -> AmplitudeFit:
        """Generalised least squares, for band powers whose mean is `offset` + Σ amplitude × shape."""
        design = np.array(list(shapes.values()))
        weighted = design @ scaled_inverse(measurements.covariance)
        information = weighted @ design.T
        for name, own in zip(shapes, np.diag(information), strict=True):
            if not own > 0:
                raise InputError(f"the shape {name!r} has no power in the bands of l, so it cannot be measured")
        if np.linalg.eigvalsh(information / np.sqrt(np.outer(*[np.diag(information)] * 2)))[0] < DEGENERATE:
            raise InputError(f"these {len(offset)} band powers cannot tell the shapes {list(shapes)} apart")
        weights = scaled_inverse(information) @ weighted
        values = weights @ (measurements.values - offset)
        growth = measurements.growth(offset + _allowed(values, information) @ design)
        residual = (measurements.values - offset - values @ design) / growth
        return cls(
            value=dict(zip(shapes, values.tolist(), strict=True)),
            covariance=(weights * growth) @ measurements.covariance @ (weights * growth).T,
            chi2=float(residual @ scaled_inverse(measurements.covariance) @ residual),
            dof=len(offset) - len(shapes),
            _measurements=measurements,
            _shapes=design,
            _offset=offset,
            _weights=weights,
        )

    @property
    def error(self) -> dict[str, float]:
        """One σ of `value`."""
        return dict(zip(self.value, np.sqrt(np.diag(self.covariance)).tolist(), strict=True))

    def interval(self, name: str, level: float = 0.68) -> tuple[float, float]:
        """The confidence interval of an amplitude that cannot be negative, with the others free.

        It holds the true amplitude on the share `level` of skies, whatever that is. A lower end of zero makes it an
        upper limit.
        """
        from scipy.optimize import brentq

        if name not in self.value:
            raise InputError(f"there is no amplitude {name!r}; the amplitudes are {list(self.value)}")
        if not 0.1 <= level <= 0.999:
            raise InputError(f"`level` is a probability from 0.1 to 0.999, such as 0.95, not {level!r}")
        number = list(self.value).index(name)
        best = max(self.value[name], 0.0)
        step = self.error[name]

        def margin(amplitude: float) -> float:
            return self._p_value(number, amplitude) - (1 - level)

        lower = 0.0 if margin(0.0) >= 0 else brentq(margin, 0.0, best, xtol=1e-4 * step)
        reach = step
        while margin(best + reach) > 0:
            if (reach := 2 * reach) > FURTHEST * step:
                return lower, np.inf
        return lower, brentq(margin, best, best + reach, xtol=1e-4 * step)

    def _distribution(self, number: int, amplitude: float) -> tuple[float, float, float]:
        """The mean, σ and skewness of an amplitude's estimate if that is its truth, and the others fit best with it."""
        values = np.array(list(self.value.values()))
        values += self.covariance[number] / self.covariance[number, number] * (amplitude - values[number])
        model = self._offset + np.maximum(values, 0) @ self._shapes
        weights = self._weights[number]
        scaled = weights * self._measurements.growth(model)
        sigma = np.sqrt(scaled @ self._measurements.covariance @ scaled)
        return amplitude, sigma, weights**3 @ self._measurements.third_cumulants(model) / sigma**3

    def _p_value(self, number: int, amplitude: float) -> float:
        """The chance of an estimate that speaks more against `amplitude` than ours, beside the best allowed one."""
        ours = np.array(list(self.value.values()))[number]
        tested = self._distribution(number, amplitude)
        zero = self._distribution(number, 0.0)

        def objection(estimates: np.ndarray) -> np.ndarray:
            return _deviate(estimates, *tested) ** 2 - np.minimum(_deviate(estimates, *zero), 0) ** 2

        if amplitude == 0:
            # All low estimates agree with zero equally well, so they are taken from the lowest up.
            return float(ndtr(-_deviate(ours, *tested)))
        possible = _from_deviate(DEVIATES, *tested)
        return float(np.mean(objection(possible) >= objection(ours)))

    def summary(self) -> str:
        """Each amplitude with its error and its intervals, as text."""
        lines = [f"χ² = {self.chi2:.3g} for {self.dof} degrees of freedom"]
        for name, value in self.value.items():
            ranges = (
                f"{level:.0%}: {{:.3g}} to {{:.3g}}".format(*self.interval(name, level)) for level in (0.68, 0.95)
            )
            lines.append(f"  {name} = {value:.3g} ± {self.error[name]:.2g} ({', '.join(ranges)})")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()


def _allowed(values: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The amplitudes that fit best with none negative. Where two trade with each other, clipping would add power."""
    from scipy.optimize import nnls

    scale = np.sqrt(np.diag(information))
    root = np.linalg.cholesky(information / np.outer(scale, scale)).T
    return nnls(root, root @ (scale * values))[0] / scale


def _deviate(values: np.ndarray, mean: float, sigma: float, skewness: float) -> np.ndarray:
    """The unit normal deviate of a shifted χ² variable: Wilson and Hilferty's cube root."""
    bend = np.copysign(max(abs(skewness), 1e-6), skewness) / 6
    return (np.cbrt(1 + 3 * bend * (values - mean) / sigma) - 1) / bend + bend


def _from_deviate(deviates: np.ndarray, mean: float, sigma: float, skewness: float) -> np.ndarray:
    bend = np.copysign(max(abs(skewness), 1e-6), skewness) / 6
    return mean + sigma * ((1 + bend * (deviates - bend)) ** 3 - 1) / (3 * bend)
