"""The two kinds of made-up data that are solved for: a simulated sky, and the change in one along a parameter."""

from __future__ import annotations

import numpy as np

from ...operators.base import Diagonal
from ...operators.harmonic import PerDegree
from ...solvers.sampling import generator
from ...solvers.square_root import times_square_root
from ...system import System
from .basis.base import times_root_area
from .score import Lever, Score, Source

SKY, NOISE, TERM = 1, 2, 3  # labels of the random streams


def require_term_roots(system: System, purpose: str) -> None:
    for term in system.terms:
        if term.root is None:
            raise term.given.error(f"it needs a `root` for {purpose}")


class Simulation(Source):
    """A sky and noise drawn from the model, with signs in place of Gaussian numbers, which scatter less.

    What is solved for is the fit less the true sky. That is as large as the posterior's spread however bright the sky.
    `roots` keeps what is costly to draw again.
    """

    def __init__(self, score: Score, seed: int, number: int, roots: dict[tuple[int, int], np.ndarray]) -> None:
        self._score = score
        self._seed = seed
        self._number = number
        self._roots = roots
        system = score.system
        self.white = score.only_held(score.signs(seed, number, SKY))
        sky = system.back_project(map(self._weighted_noise, range(len(system.observations))))
        for index, term in enumerate(system.terms):
            assert term.root is not None
            sky += term.root.apply_adjoint(term.root.target.signs(generator(seed, number, TERM, index)))
        self.rhs = score.from_sky(sky) - score.root.apply_adjoint(self.white)

    def _signs(self, band: int) -> np.ndarray:
        return self._score.system.observations[band].noise.domain.signs(
            generator(self._seed, self._number, NOISE, band)
        )

    def random_products(self) -> np.ndarray:
        score = self._score
        sky = score.white_modes(score.signs(self._seed, self._number, SKY))
        return score.basis.random_products(sky, map(self._signs, range(len(score.system.observations))))

    def _weighted_noise(self, band: int) -> np.ndarray:
        """N⁻¹n."""
        observation = self._score.system.observations[band]
        noise = observation.noise
        signs = self._as_smooth_as_the_data(band, self._signs(band))
        if observation.band.noise is None or hasattr(observation.band.noise, "inverse_root"):
            return noise.colour(signs)
        scale = np.sqrt(noise.weights.reshape(-1), dtype=np.float64)
        if (self._number, band) not in self._roots:
            whiten = Diagonal(noise.domain, np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0))
            self._roots[self._number, band] = times_square_root(whiten @ noise @ whiten, signs)
        return scale * self._roots[self._number, band]

    def _as_smooth_as_the_data(self, band: int, white: np.ndarray) -> np.ndarray:
        """The solves assume a white floor under smoothed noise. The data lack it, and so must a simulation."""
        basis = self._score.basis
        if (deficit := basis.band_deficit(band)) is None:
            return white
        observation = basis.system.observations[band]
        grid = observation.geometry
        amplitude = np.sqrt(1 - deficit)
        transform = grid.synthesis(grid.lmax, observation.stokes)
        excess = PerDegree((amplitude - amplitude[-1])[:, :, None] * np.eye(deficit.shape[1]), transform.domain)
        smooth = (transform @ excess @ transform.T).apply(times_root_area(grid, white))
        return times_root_area(grid, smooth) + (white.reshape(deficit.shape[1], -1) * amplitude[-1, :, None]).reshape(
            -1
        )

    def band_residual(self, band: int, model: np.ndarray) -> tuple[np.ndarray, float]:
        noise = self._score.system.observations[band].noise
        drawn = self._weighted_noise(band)
        weighted = drawn - noise.apply(model)
        return weighted, noise.count - noise.domain.dot(model, drawn + weighted)  # nᵀN⁻¹n is the count on average


class Change(Source):
    """The vector w of a `lever`, for the table `factors` of a change in the elements.

    Over simulations, the mean of ½ wᵀPw′ is the Fisher matrix. The χ² that it gives is r′ᵀN⁻¹r, with r the lever's.
    """

    def __init__(self, score: Score, lever: Lever, factors: np.ndarray) -> None:
        directions = score.directions
        self._score = score
        self._lever = lever
        self._noise_factors = factors[0, directions.noise][score.basis.first_rows]
        self._band_skies = None
        priors = factors[:, directions.priors]
        white = (score.scaled(priors, lever.white) + score.scaled(priors, lever.white, transposed=True)) / 2
        if lever.correlated is not None:
            white += score.scaled(priors, lever.correlated)
        if lever.sky is not None and lever.residual.bands is not None:
            mixing = factors[0, directions.mixing]
            of_bands = directions.weighted_by_element(mixing, directions.of_bands.apply(lever.residual.bands))
            white += score.basis.inverse_root.apply_adjoint(directions.of_sky.apply_adjoint(of_bands))
            of_sky = directions.weighted_by_element(mixing, directions.of_sky.apply(lever.sky))
            self._band_skies = directions.band_modes.split(directions.of_bands.apply_adjoint(of_sky))
        self.white = white
        self.rhs = -score.root.apply_adjoint(white)
        if directions.needs_band_residuals:
            maps = (self.band_residual(band, 0.0)[0] for band in range(len(self._noise_factors)))
            self.rhs += score.from_sky(score.system.back_project(maps))

    def band_residual(self, band: int, model: np.ndarray | float) -> tuple[np.ndarray, float]:
        score = self._score
        noise = score.system.observations[band].noise
        residual = self._lever.residual
        assert residual.weighted is not None and residual.chi_squared is not None
        maps = np.zeros(noise.domain.size) - model
        if self._band_skies is not None:
            maps += score.directions.syntheses[band].apply(self._band_skies[band])
        factor = self._noise_factors[band]
        overlap = factor * residual.chi_squared[band] + noise.domain.dot(maps, residual.weighted[band])
        return noise.apply(maps) + factor * residual.weighted[band], overlap
