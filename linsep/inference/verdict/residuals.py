"""A band's residual, reduced to the few numbers that the verdict reads.

The residual r is whitened as z = N⁻¹r / √w, where w is the diagonal of N⁻¹. That is r/σ for independent pixels, and it
needs nothing of any other noise but its inverse.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...operators.geometry import FIELDS
from ...system import Observation, System


@dataclass(frozen=True, eq=False)
class Residual:
    """Sums over one band's z. The tables are (field, octave), and are in units of χ².

    Attributes:
        square, fourth: Σz² and Σz⁴.
        power: Each octave's part of Σz².
        low: (field, mode): this rank's coefficients of z at the low multipoles that all the bands share.
    """

    square: float
    fourth: float
    power: np.ndarray
    low: np.ndarray


class Octaves:
    """Spectra on one band's grid, in the bins of l that start at 0, 4, 8, 16, …

    They end at two thirds of the grid's lmax, as far as the transform keeps white noise white.

    Attributes:
        white: Each octave's part of Σz² for unit white noise on the observed pixels.
    """

    def __init__(self, observation: Observation, shared_lmax: int) -> None:
        self.observation = observation
        self.kinds = FIELDS[observation.stokes]
        self.lmax = _highest_multipole(observation)
        self.edges = np.array([0, *2 ** np.arange(2, self.lmax.bit_length()), self.lmax + 1])
        geometry = observation.geometry
        self.modes = geometry.modes(self.lmax)
        self._octave = np.searchsorted(self.edges[1:-1], self.modes.ell, side="right")
        self._is_low = self.modes.ell <= shared_lmax
        # A patch has a margin that its sky fraction leaves out, and a cut-out has fewer pixels than the sphere.
        seen_share = min(observation.noise.count / observation.noise.domain.whole_size, observation.sky_fraction)
        self.white = seen_share * self._binned(self.modes.multiplicity)

    def whiten(self, weighted: np.ndarray) -> np.ndarray:
        """z from N⁻¹r."""
        root = np.sqrt(self.observation.noise.weights.reshape(-1))
        return np.divide(weighted, root, out=np.zeros(root.size), where=root > 0)

    def analyse(self, z: np.ndarray) -> np.ndarray:
        """(field, mode): coefficients whose squares add up to the part of Σz² below `lmax`."""
        geometry = self.observation.geometry
        transform = geometry.synthesis(self.lmax, self.observation.stokes, self.observation.seen)
        rows = z.reshape(len(self.kinds), -1) * np.sqrt(geometry.areas)
        coefficients = transform.apply_adjoint(rows.reshape(-1).astype(np.float32))  # ample for a test, and faster
        return coefficients.astype(np.float64).reshape(len(self.kinds), -1)

    def product(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(field, octave): the inner products of two sets of coefficients."""
        return np.array([self._binned(self.modes.sum_by_degree(row)) for row in first * second])

    def reduce(self, weighted: np.ndarray) -> Residual:
        """`weighted` is N⁻¹r."""
        space = self.observation.noise.domain
        z = self.whiten(weighted)
        coefficients = self.analyse(z)
        z *= z
        low = coefficients[:, self._is_low[self.modes.degree]]
        return Residual(space.sum(z), space.dot(z, z), self.product(coefficients, coefficients), low)

    def redness(self) -> np.ndarray:
        """(field, octave): the least power of the band's whole noise in each octave, over that of its white part."""
        observation = self.observation
        table = np.ones((len(self.kinds), self.modes.degrees))
        for noise in observation.correlated:
            power = noise.power[: self.modes.degrees].T
            table[noise.rows, : power.shape[1]] += power * observation.mean_weight[noise.rows, None]
        least = np.full((len(self.kinds), len(self.white)), np.inf)
        for own, row in zip(least, table, strict=True):
            np.minimum.at(own, self._octave, row)
        return np.where(np.isfinite(least), least, 1.0)

    def low_octaves(self) -> np.ndarray:
        """The octave of each mode in `Residual.low`."""
        degree = self.modes.degree
        return self._octave[degree[self._is_low[degree]]]

    def _binned(self, table: np.ndarray) -> np.ndarray:
        return np.bincount(self._octave, table, len(self.edges) - 1)


def octaves_of(system: System) -> list[Octaves]:
    """One for each band. Bands are compared with each other up to half of the coarsest one's reach."""
    shared_lmax = min(map(_highest_multipole, system.observations)) // 2
    return [Octaves(observation, shared_lmax) for observation in system.observations]


def misfits(system: System, x: np.ndarray, data: Sequence[np.ndarray | None]) -> Iterator[np.ndarray]:
    """For one band after another, r = d − A x. Correlated noise is part of x, so r holds only white noise."""
    for observation, values, model in zip(system.observations, data, system.predict(x), strict=True):
        yield observation.data(values) - model


def _highest_multipole(observation: Observation) -> int:
    return max(int(2 * observation.geometry.lmax // 3), 2)
