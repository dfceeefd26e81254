"""K s = b, whatever the unknowns are."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..operators.base import BlockDiagonal, Operator
from ..operators.geometry import Geometry
from ..operators.precision import Precision
from ..operators.spaces import ProductSpace
from .observation import Observation


@dataclass(frozen=True)
class Field:
    """One scalar field among the unknowns: the T, E or B of a component."""

    component: str
    kind: str
    lmax: int


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class System(ABC):
    """−ln p = ½ (d − As)ᵀN⁻¹(d − As) + ½ (s − μ)ᵀS (s − μ) + sᵀΛt, so K = AᵀN⁻¹A + S and b = AᵀN⁻¹d + Sμ − Λt.

    A is `mixing`, from the unknowns to a product with one part per band, followed by each band's `sampler`.
    `dataclasses.replace` gives the system with another prior or other noise.

    Attributes:
        geometry: The finest band's.
        space: The unknowns, with one part per field.
        mean: μ, or None for zero.
        pull: Λt, or None for zero.
    """

    geometry: Geometry
    fields: tuple[Field, ...]
    space: ProductSpace
    observations: tuple[Observation, ...]
    mixing: Operator
    samplers: tuple[Operator, ...]
    prior: Precision
    mean: np.ndarray | None = None
    pull: np.ndarray | None = None

    @cached_property
    def response(self) -> Operator:
        """A."""
        return BlockDiagonal(self.samplers) @ self.mixing

    @cached_property
    def noise_inverse(self) -> Operator:
        """N⁻¹."""
        return self._per_band(observation.noise for observation in self.observations)

    @cached_property
    def data_term(self) -> Operator:
        """AᵀN⁻¹A, a band at a time, so that only one map is ever in memory."""
        pairs = zip(self.samplers, self.observations, strict=True)
        return self.mixing.T @ self._per_band(y.T @ observation.noise @ y for y, observation in pairs) @ self.mixing

    @cached_property
    def matrix(self) -> Operator:
        """K."""
        return self.data_term + self.prior.operator

    @property
    def has_noise_model(self) -> bool:
        """Whether some band's N⁻¹ is the user's own."""
        return any(observation.band.noise is not None for observation in self.observations)

    def _per_band(self, blocks: Iterable[Operator]) -> Operator:
        return BlockDiagonal(list(blocks), concurrent=not self.has_noise_model)

    @cached_property
    def band_space(self) -> ProductSpace:
        """What `mixing` gives, with one part per band."""
        return ProductSpace(sampler.domain for sampler in self.samplers)

    def back_project(self, maps: Iterable[np.ndarray]) -> np.ndarray:
        """Aᵀ of one vector per band. They are taken one at a time, so a generator saves memory."""
        stacked = np.empty(self.band_space.size)
        for part, sampler, vector in zip(self.band_space.split(stacked), self.samplers, maps, strict=True):
            part[:] = sampler.apply_adjoint(vector)
        return self.mixing.apply_adjoint(stacked)

    def back_project_band(self, band: int, vector: np.ndarray) -> np.ndarray:
        """Aᵀ of a vector in one band alone."""
        stacked = self.band_space.zeros()
        stacked[self.band_space.slices[band]] = self.samplers[band].apply_adjoint(vector)
        return self.mixing.apply_adjoint(stacked)

    def predict(self, x: np.ndarray, bands: Iterable[int] | None = None) -> Iterable[np.ndarray]:
        """A x, one band after another. It is valid on the observed pixels."""
        parts = self.band_space.split(self.mixing.apply(x))
        return (self.samplers[band].apply(parts[band]) for band in (range(len(parts)) if bands is None else bands))

    def rhs(self, data: Iterable[np.ndarray] | None = None) -> np.ndarray:
        """b, for the bands' own data or for one other vector per band."""
        vectors = (observation.data() for observation in self.observations) if data is None else data
        b = self.back_project(o.noise.apply(d) for o, d in zip(self.observations, vectors, strict=True))
        if self.mean is not None:
            self.prior.operator.add_to(b, self.mean)
        return b if self.pull is None else b - self.pull

    def indices(self, component: str) -> list[int]:
        """Which of the fields belong to `component`."""
        found = [index for index, field in enumerate(self.fields) if field.component == component]
        if not found:
            names = list(dict.fromkeys(field.component for field in self.fields))
            raise KeyError(f"there is no component {component!r}; the components are {names}")
        return found

    def restrict(self, x: np.ndarray) -> np.ndarray:
        """`x` with zero in the entries that are not solved for. CG would leave them as they are."""
        return x

    @abstractmethod
    def from_alm(self, alm: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `alm`, for a start. Components that are not named are zero."""

    @abstractmethod
    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        """The component's coefficients, as users hold them."""

    @abstractmethod
    def map(self, x: np.ndarray, component: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        """The component's whole map, as users hold it, smoothed by a Gaussian of `fwhm` arcmin."""

    def map_share(
        self, x: np.ndarray, component: str, nside: int | None, fwhm: float | None, pixel_window: bool = False
    ) -> np.ndarray:
        """This rank's pixels of `map`, which `join` puts together. A system that is not spread has them all."""
        if pixel_window:
            raise InputError("the unknowns are pixels, which take no further pixel window")
        return self.map(x, component, nside, fwhm)

    def join(self, share: np.ndarray, nside: int | None, root: int | None = None) -> np.ndarray:
        return share

    @abstractmethod
    def spectrum(self, x: np.ndarray, component: str) -> np.ndarray:
        """The component's power per degree: one row, or the rows TT, EE, BB and TE."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.space.whole_size} unknowns, {len(self.observations)} bands>"
