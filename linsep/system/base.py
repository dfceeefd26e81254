"""K s = b, whatever the unknowns are."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from ..model.component import Component
from ..model.term import Term
from ..operators import kernels
from ..operators.base import BlockDiagonal, Operator, Sum
from ..operators.geometry import Geometry
from ..operators.precision import Precision
from ..operators.spaces import ProductSpace
from .observation import Observation
from .terms import PlacedTerm, place_term
from .unknowns import Field, Unknowns


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class System(ABC):
    """−ln p = ½ (d − As)ᵀN⁻¹(d − As) + ½ (s − μ)ᵀS (s − μ) + sᵀΛt, so K = AᵀN⁻¹A + S and b = AᵀN⁻¹d + Sμ − Λt.

    A is `mixing`, from the unknowns to a product with one part per band, followed by each band's synthesis.
    `dataclasses.replace` gives the system with another prior or other noise.

    Attributes:
        geometry: The finest band's.
        space: The unknowns, with one part per field.
        mean: μ, or None for zero.
        coupling: Λt, or None for zero.
        terms: Users' own, each of which adds to K and b.
        lmax_reasons: By component, why it ends where it does. Pixel unknowns have none.
    """

    geometry: Geometry
    fields: tuple[Field, ...]
    space: ProductSpace
    observations: tuple[Observation, ...]
    mixing: Operator
    syntheses: tuple[Operator, ...]
    prior: Precision
    mean: np.ndarray | None = None
    coupling: np.ndarray | None = None
    terms: tuple[PlacedTerm, ...] = ()
    lmax_reasons: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    @abstractmethod
    def assemble(cls, observations: Sequence[Observation], components: Sequence[Component]) -> Self:
        """The system of these components, whose priors must all have their weights."""

    def with_terms(self, terms: Sequence[Term]) -> Self:
        if not terms:
            return self
        return replace(self, terms=tuple(place_term(term, self.unknowns, self.restriction) for term in terms))

    @property
    @abstractmethod
    def unknowns(self) -> Unknowns:
        """What turns a vector of `space` into maps."""

    @property
    @abstractmethod
    def restriction(self) -> Operator:
        """The projector on what is solved for. CG would leave the rest as it is."""

    @property
    @abstractmethod
    def typical_root(self) -> Operator:
        """The root of the diagonal that K would have if the bands were observed everywhere."""

    @property
    @abstractmethod
    def variances(self) -> np.ndarray:
        """The prior's variances in some fixed order: zero for dead modes, and ∞ for free ones."""

    def drift_from(self, other: "System") -> float:
        """The largest change in the logarithm of a prior's or a band's variance. It is ∞ if other modes are held."""
        mine, theirs = (np.concatenate([s.variances, *(o.mean_weight for o in s.observations)]) for s in (self, other))
        if self.fields != other.fields or mine.shape != theirs.shape:
            return np.inf
        moved = mine != theirs
        with np.errstate(divide="ignore"):
            return float(np.abs(np.log(mine[moved]) - np.log(theirs[moved])).max(initial=0))

    @cached_property
    def response(self) -> Operator:
        """A."""
        return BlockDiagonal(self.syntheses) @ self.mixing

    @cached_property
    def noise_inverse(self) -> Operator:
        """N⁻¹ of the white noise."""
        return self._per_band(observation.noise for observation in self.observations)

    @cached_property
    def data_term(self) -> Operator:
        """AᵀN⁻¹A, a band at a time, so that only one map is ever in memory."""
        pairs = zip(self.syntheses, self.observations, strict=True)
        return self.mixing.T @ self._per_band(y.T @ observation.noise @ y for y, observation in pairs) @ self.mixing

    @cached_property
    def fixed_term(self) -> Operator:
        """All of K but the components' priors."""
        return reduce(Sum, (term.matrix for term in self.terms), self.data_term)

    @cached_property
    def matrix(self) -> Operator:
        """K."""
        return self.fixed_term + self.prior.operator

    @property
    def calls_users_code(self) -> bool:
        """Whether some band's noise or filter, or some term, is the user's own. Nothing is known of its weak modes."""
        return bool(self.terms) or any(observation.calls_users_code for observation in self.observations)

    def _per_band(self, blocks: Iterable[Operator]) -> Operator:
        return BlockDiagonal(list(blocks), concurrent=not self.calls_users_code)

    @cached_property
    def band_space(self) -> ProductSpace:
        """What `mixing` gives, with one part per band."""
        return ProductSpace(synthesis.domain for synthesis in self.syntheses)

    def back_project(self, maps: Iterable[np.ndarray]) -> np.ndarray:
        """Aᵀ of one vector per band. They are taken one at a time, so a generator saves memory."""
        stacked = np.empty(self.band_space.size)
        for part, synthesis, vector in zip(self.band_space.split(stacked), self.syntheses, maps, strict=True):
            kernels.multiply(synthesis.apply_adjoint(vector), 1.0, part)
        return self.mixing.apply_adjoint(stacked)

    def back_project_band(self, band: int, vector: np.ndarray) -> np.ndarray:
        """Aᵀ of a vector in one band alone."""
        stacked = self.band_space.zeros()
        stacked[self.band_space.slices[band]] = self.syntheses[band].apply_adjoint(vector)
        return self.mixing.apply_adjoint(stacked)

    def predict(self, x: np.ndarray, bands: Iterable[int] | None = None) -> Iterable[np.ndarray]:
        """A x with any correlated noise in `x`, one band after another. It is valid on the observed pixels."""
        parts = self.band_space.split(self.mixing.apply(x))
        return (self.syntheses[band].apply(parts[band]) for band in (range(len(parts)) if bands is None else bands))

    def sky(self, x: np.ndarray) -> np.ndarray:
        """`x` without the bands' correlated noise. It is `x` itself if they have none."""
        first = next((index for index, own in enumerate(self.fields) if own.band is not None), None)
        if first is None:
            return x
        sky = x.copy()
        sky[self.space.slices[first].start :] = 0
        return sky

    def noise_chi_squared(self, x: np.ndarray) -> np.ndarray:
        """By band, what its correlated noise n in `x` adds to the χ² of the white rest: nᵀC⁻¹n.

        At the solution the sum is rᵀN⁻¹r, for the data less the sky and the covariance of the whole noise.
        """
        shares = np.zeros(len(self.observations))
        if any(own.band is not None for own in self.fields):
            pairs = zip(self.space.split(x), self.space.split(self.prior.operator.apply(x)), strict=True)
            for own, part, pair in zip(self.fields, self.space.parts, pairs, strict=True):
                if own.band is not None:
                    shares[own.band] += part.dot(*pair)
        return shares

    def rhs(self, data: Iterable[np.ndarray] | None = None) -> np.ndarray:
        """b, for the bands' own data or for one other vector per band."""
        return self._with_prior_rhs(self.back_project(self._weighted(data)))

    def fluctuation_rhs(self, rng: np.random.Generator) -> np.ndarray:
        """AᵀN^(−½)ξ₁ + Uᵀξ₂ for white ξ. Its covariance is K, so that of its solution is K⁻¹."""
        return self._with_prior_noise(self.back_project(self.weighted_noise(rng)), rng)

    def draw_rhs(self, rng: np.random.Generator) -> np.ndarray:
        """`rhs` plus `fluctuation_rhs`, with one transform per band. Its solution is a draw from the posterior."""
        maps = map(np.add, self._weighted(None), self.weighted_noise(rng))
        return self._with_prior_noise(self._with_prior_rhs(self.back_project(maps)), rng)

    def _weighted(self, data: Iterable[np.ndarray] | None) -> Iterable[np.ndarray]:
        vectors = (observation.data() for observation in self.observations) if data is None else data
        return (o.noise.apply(d) for o, d in zip(self.observations, vectors, strict=True))

    def weighted_noise(self, rng: np.random.Generator) -> Iterable[np.ndarray]:
        """N⁻¹n for a simulated noise n, band by band. It is the first thing that `fluctuation_rhs` draws."""
        return (o.noise.colour(o.noise.domain.normal(rng)) for o in self.observations)

    def _with_prior_rhs(self, b: np.ndarray) -> np.ndarray:
        if self.mean is not None:
            self.prior.operator.add_to(b, self.mean)
        if self.coupling is not None:
            b -= self.coupling
        return sum((term.rhs for term in self.terms if term.rhs is not None), b)

    def _with_prior_noise(self, b: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        for root in (self.prior.root, *(term.root for term in self.terms if term.root is not None)):
            b += root.apply_adjoint(root.target.normal(rng))
        return b

    def require_roots(self, purpose: str) -> None:
        """Refuse, naming the band or the term, if some part of K has no root."""
        self.require_noise_part("root", purpose)
        for term in self.terms:
            if term.root is None:
                raise term.given.error(f"it needs a `root` for {purpose}")

    def require_noise_part(self, part: str, purpose: str) -> None:
        """Refuse, naming the band, if a user's noise model lacks `part` ("root" or "log_determinant")."""
        member = "inverse_root" if part == "root" else part
        for band in (observation.band for observation in self.observations):
            if band.noise is not None and not hasattr(band.noise, member):
                raise band.error(f"its noise model needs `{member}` for {purpose}")

    def indices(self, component: str) -> list[int]:
        """Which of the fields belong to `component`."""
        return self.unknowns.indices(component)

    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        """The component's coefficients in the vector `x`, as users hold them."""
        return self.unknowns.alm(x, component)

    def restrict(self, x: np.ndarray) -> np.ndarray:
        return self.restriction.apply(x)

    @abstractmethod
    def from_alm(self, alm: Mapping[str, np.ndarray]) -> np.ndarray:
        """The inverse of `alm`, for a start. Components that are not named are zero."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.space.whole_size} unknowns, {len(self.observations)} bands>"
