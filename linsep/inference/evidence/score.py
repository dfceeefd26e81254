"""The gradient of ln Z is ½ (q − its mean), where q is a sum of squares of what the fit leaves of the data.

For a prior q is θ times the sky's power and its mean is γ; for a band's noise, q is its χ². The same function of a
simulated sky has that mean, so one solve of K estimates it for every parameter at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...operators.base import Operator
from ...posterior import Posterior
from ...solvers.cg import ConjugateGradient
from .directions import Directions
from .prior_mean import MovingMean, white_mean


@dataclass(frozen=True)
class Residual:
    """What the fit leaves of some data. The last three are None if only priors are fitted.

    Attributes:
        white: u = U(x − μ).
        chi_squared: For each band.
        weighted: N⁻¹r for each band, if it was asked to be kept.
        bands: g = YᵀN⁻¹r, if A is fitted.
    """

    white: np.ndarray
    chi_squared: np.ndarray | None = None
    weighted: list[np.ndarray] | None = None
    bands: np.ndarray | None = None


class Source(ABC):
    """Data to be fitted: the right-hand side `rhs`, and the `white` residual that x = 0 would leave."""

    rhs: np.ndarray
    white: np.ndarray | float

    @abstractmethod
    def band_residual(self, band: int, model: np.ndarray) -> tuple[np.ndarray, float]:
        """N⁻¹r and χ² in one band, where the fit predicts the maps `model`."""


class Data(Source):
    """The bands' own."""

    def __init__(self, score: Score) -> None:
        self._observations = score.system.observations
        self.rhs = score.system.rhs()
        self.white = -score.white_mean

    def band_residual(self, band: int, model: np.ndarray) -> tuple[np.ndarray, float]:
        observation = self._observations[band]
        residual = observation.data() - model
        weighted = observation.noise.apply(residual)
        return weighted, observation.noise.domain.dot(residual, weighted)


@dataclass(frozen=True)
class Lever:
    """A residual with a share of the means added. Each element turns it into the vector w for which q = wᵀρ.

    Attributes:
        white: u, with that share of twice the coupled mean.
        correlated: That share of the correlated mean, or None.
        sky: U⁺u, with that share of twice the fixed sky, if A is fitted.
    """

    residual: Residual
    white: np.ndarray
    correlated: np.ndarray | None
    sky: np.ndarray | None


class Score:
    """The statistics of one posterior. A subclass may solve for other unknowns than the sky's, as MaxEnt does.

    Attributes:
        is_modelled: Whether the local model knows all that goes into the data's covariance.
        moves_mean: Whether the parameters move the data's mean too, for which that model is only rough.
    """

    def __init__(self, posterior: Posterior, directions: Directions) -> None:
        self.posterior = posterior
        self.system = posterior.system
        self.directions = directions
        self.basis = directions.basis
        self.moving_mean = MovingMean.of(self.basis, posterior.components)
        self.is_modelled = not self.system.calls_users_code
        self.moves_mean = bool(self.moving_mean) or self.needs_fixed_sky

    @property
    def solver(self) -> ConjugateGradient:
        return self.posterior.solver

    @property
    def root(self) -> Operator:
        """From the unknowns to white vectors."""
        return self.system.prior.root

    def to_sky(self, x: np.ndarray) -> np.ndarray:
        return x

    def from_sky(self, rhs: np.ndarray) -> np.ndarray:
        """The transpose of `to_sky`."""
        return rhs

    def signs(self, seed: int, *labels: int) -> np.ndarray:
        return self.basis.signs(seed, *labels)

    def only_held(self, signs: np.ndarray) -> np.ndarray:
        """A white sky made of `signs`."""
        return self.basis.only_held(signs)

    def white_modes(self, white: np.ndarray) -> np.ndarray:
        """A white vector as the basis knows it."""
        return white

    def lifted(self, white: np.ndarray) -> np.ndarray:
        """A white vector of the basis, such as a mean, as one of these unknowns."""
        return white

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.basis.inner(a, b)

    def scaled(self, factors: np.ndarray, white: np.ndarray, transposed: bool = False) -> np.ndarray:
        return self.basis.scaled(factors, white, transposed)

    def carried(self, x: np.ndarray, earlier: Directions, growth: np.ndarray | None) -> np.ndarray:
        """A solution for other values of the parameters, as a start here."""
        return self.basis.carried(x, earlier.basis, growth)

    def solved_data(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The sky and the data's statistics, if they were found in making this object."""
        return None

    @cached_property
    def needs_fixed_sky(self) -> bool:
        """Whether A is fitted, and acts on a mean or on free modes past the dipole."""
        if not self.directions.moves_mixing:
            return False
        return self.system.mean is not None or self.system.coupling is not None or self.basis.has_free_scales

    @cached_property
    def white_mean(self) -> np.ndarray | float:
        return white_mean(self.basis)

    def fixed_sky(self, x: np.ndarray) -> np.ndarray:
        """The mean and the free modes in the data's solution `x`."""
        return x - self.basis.inverse_root.apply(self.root.apply(x) - self.white_mean)

    def residual(self, source: Source, x: np.ndarray, keep: bool = False) -> Residual:
        directions = self.directions
        white = self.root.apply(x) + source.white
        if not directions.needs_band_residuals:
            return Residual(white)
        chi_squared = []
        kept = []
        bands = []
        for band, model in enumerate(self.system.predict(self.to_sky(x))):
            weighted, value = source.band_residual(band, model)
            chi_squared.append(value)
            kept += [weighted] * keep
            if directions.moves_mixing:
                bands.append(directions.syntheses[band].apply_adjoint(weighted))
        return Residual(white, np.array(chi_squared), kept, np.concatenate(bands) if bands else None)

    def lever(self, residual: Residual, share: float, fixed_sky: np.ndarray | None) -> Lever:
        mean = self.moving_mean
        white = residual.white
        if share and mean.coupled is not None:
            white = white + 2 * share * self.lifted(mean.coupled)
        correlated = share * self.lifted(mean.correlated) if share and mean.correlated is not None else None
        sky = None
        if self.directions.moves_mixing:
            sky = self.basis.inverse_root.apply(residual.white) + (0 if fixed_sky is None else 2 * share * fixed_sky)
        return Lever(residual, white, correlated, sky)

    def products(self, lever: Lever, residual: Residual) -> np.ndarray:
        """The table of wᵀρ."""
        directions = self.directions
        table = directions.zeros()
        priors = self.inner(lever.white, residual.white)
        if lever.white is not residual.white:
            priors = (priors + self.inner(residual.white, lever.white)) / 2
        if lever.correlated is not None:
            priors += self.inner(residual.white, lever.correlated)
        table[:, directions.priors] = priors
        if residual.chi_squared is not None:
            table[0, directions.noise.start + self.basis.first_rows] = residual.chi_squared
        if residual.bands is not None:
            assert lever.sky is not None and lever.residual.bands is not None
            table[0, directions.mixing] = directions.mixing_products(residual.bands, lever.sky)
            sky = self.basis.inverse_root.apply(residual.white)
            table[0, directions.mixing] += directions.mixing_products(lever.residual.bands, sky)
        return table

    def of_data(self, source: Source, x: np.ndarray) -> np.ndarray:
        """The table of q for the bands' own data, whose solution is `x`."""
        residual = self.residual(source, x)
        fixed_sky = self.fixed_sky(x) if self.directions.moves_mixing else None
        return self.products(self.lever(residual, 1.0, fixed_sky), residual)

    def of_simulation(self, source: Source, x: np.ndarray) -> np.ndarray:
        """The table of q for a simulated sky of zero mean."""
        residual = self.residual(source, x)
        table = self.products(self.lever(residual, 0.0, None), residual)
        table[0, self.directions.priors] -= self.basis.unheld
        return table
