"""The system whose unknowns are pixels: Eq. 17, and least squares, for bands without beams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...model.term import Term
from ...operators.base import Diagonal, Operator
from ...operators.geometry import Geometry
from ...operators.per_pixel import Elimination, PerPixel, weighted_gram
from ...operators.pixel_precision import MapPrecision, PixelPrecision
from ...operators.smoothing import Laplacian, SquaredLaplacian
from ..arrays import as_real, is_good
from ..base import System
from ..harmonic.free_modes import DEGENERATE
from ..mixing import mixing_matrix
from ..observation import Observation
from ..prior_maps import coefficients
from ..unknowns import Field, Unknowns
from ..variation import find_deviations
from .offsets import AbsorbedModes
from .unknowns import PixelUnknowns


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PixelSystem(System):
    """One map per component, on the grid that all bands share. A component is *flat* if its θ is zero.

    K is singular on flat components in pixels with too few bands, and on modes that offsets absorb. `restrict` takes
    those directions out; solvers stay in what it leaves, where K is positive definite.
    """

    prior: PixelPrecision
    mixing: PerPixel

    @classmethod
    def assemble(cls, observations: Sequence[Observation], components: Sequence[Component]) -> "PixelSystem":
        _refuse_polarisation(observations, components)
        geometry = observations[0].geometry
        theta = np.array([component.prior_or_flat.weight for component in components], dtype=np.float64)
        prior = PixelPrecision(_map_precisions(components, geometry), theta)
        fields = tuple(Field(component.name, "T", geometry.lmax) for component in components)
        has_mean = any(component.mean is not None for component in components)
        return cls(
            geometry=geometry,
            fields=fields,
            space=prior.space,
            observations=tuple(observations),
            mixing=PerPixel(_mixing_blocks(observations, components, fields), geometry.pixels),
            syntheses=(Diagonal(geometry.pixels),) * len(observations),
            prior=prior,
            mean=np.concatenate([_mean(component, geometry) for component in components]) if has_mean else None,
        )

    @property
    def weights(self) -> list[np.ndarray]:
        """The diagonal of each band's N⁻¹, before offsets and templates are marginalised."""
        return [observation.noise.weights[0] for observation in self.observations]

    @cached_property
    def information(self) -> np.ndarray:
        """F = AᵀWA for those weights, as blocks (component, component, pixel)."""
        return weighted_gram(self.mixing.blocks, self.weights)

    @cached_property
    def flat(self) -> Elimination:
        """F with the flat components eliminated."""
        free = ~self.prior.held
        return Elimination.of(self.information.copy() if free.any() else self.information, free, DEGENERATE)

    @cached_property
    def absorbed(self) -> AbsorbedModes | None:
        """What offsets and templates do to K, if any band has them."""
        if not any(observation.template_names for observation in self.observations):
            return None
        return AbsorbedModes(self.observations, self.mixing, self.information, self.flat, self.prior)

    @cached_property
    def data_term(self) -> Operator:
        if not any(o.calls_users_code or o.template_names for o in self.observations):
            return PerPixel(self.information, self.geometry.pixels)
        return self.mixing.T @ self.noise_inverse @ self.mixing

    @cached_property
    def matrix(self) -> Operator:
        return self.prior.operator + self.fixed_term if self.prior.held.any() else self.fixed_term

    @cached_property
    def unknowns(self) -> Unknowns:
        return PixelUnknowns(self.geometry, self.fields, self.space, self.flat.determined)

    def with_terms(self, terms: Sequence[Term]) -> Self:
        for term in terms:
            if not self.flat.determined[self.unknowns.fields_of(term.components)].all():
                raise term.error(
                    "it acts on pixels that neither the data nor a prior determine; give the component a prior, "
                    "which may be a SparsePrior"
                )
        return super().with_terms(terms)

    @property
    def typical_root(self) -> Operator:
        diagonal = np.einsum("iip->ip", self.information) + self.prior.diagonal
        return self.restriction.T @ Diagonal(self.space, np.sqrt(diagonal).reshape(-1))

    @property
    def variances(self) -> np.ndarray:
        return np.divide(1, self.prior.theta, out=np.full(len(self.fields), np.inf), where=self.prior.held)

    @cached_property
    def rank(self) -> np.ndarray:
        """The map of the rank of A: how many combinations of the components the bands measure in each pixel."""
        return self.geometry.to_map(self.least_squares().live.sum(axis=0))

    def least_squares(self) -> Elimination:
        """F with every component eliminated, as though none had a prior."""
        if not self.prior.held.any():
            return self.flat
        return Elimination.of(self.information.copy(), np.ones(len(self.fields), bool), DEGENERATE)

    @property
    def dimension(self) -> int:
        """The dimension of what `restrict` leaves."""
        return int(np.count_nonzero(self.flat.live)) - (0 if self.absorbed is None else self.absorbed.lost_count)

    @cached_property
    def restriction(self) -> Operator:
        live = Diagonal(self.space, self.flat.live.reshape(-1))
        return live if self.absorbed is None else self.absorbed.projector @ live

    def from_alm(self, alm: Mapping[str, np.ndarray]) -> np.ndarray:
        x = self.space.zeros()
        lmax = self.geometry.lmax
        for field, part in zip(self.fields, self.space.split(x), strict=True):
            if field.component in alm:
                try:
                    given = self.geometry.from_alm(np.asarray(alm[field.component]), lmax)
                except ValueError as cause:
                    raise InputError(f"the start for component {field.component!r} does not fit: {cause}") from None
                part[:] = self.geometry.synthesis(lmax).apply(given)
        return self.restrict(x)


def _map_precisions(components: Sequence[Component], geometry: Geometry) -> list[MapPrecision]:
    """Components that bring no matrix of their own share one Laplacian."""
    shared = SquaredLaplacian(Laplacian(geometry))
    parts = []
    for component in components:
        try:
            parts.append(component.prior_or_flat.on_pixels(geometry) or shared)
        except InputError as cause:
            raise component.error(str(cause)) from None
    return parts


def _mixing_blocks(
    observations: Sequence[Observation], components: Sequence[Component], fields: Sequence[Field]
) -> np.ndarray:
    """A as (band, component, pixel), with one pixel standing for all if no SED varies."""
    geometry = observations[0].geometry
    blocks = mixing_matrix([observation.band for observation in observations], components)[:, :, None]
    if deviations := list(find_deviations(observations, components, fields, beams=False)):
        blocks = blocks.repeat(geometry.pixels.size, axis=2)
        for deviation in deviations:
            blocks[deviation.band, deviation.fields[0]] += deviation.on(geometry)
    return blocks


def _mean(component: Component, geometry: Geometry) -> np.ndarray:
    if component.mean is None:
        return geometry.pixels.zeros()
    is_alm = np.iscomplexobj(component.mean)
    if not is_alm:
        given = as_real(component.mean, "mean", component.error).astype(np.float64)
        if given.shape == geometry.shape and is_good(given).all():
            return geometry.extend(given)
    modes = coefficients(component.mean, "mean", component, "T", geometry, geometry.lmax, is_alm=is_alm)[0]
    return geometry.synthesis(geometry.lmax).apply(modes[0])


def _refuse_polarisation(observations: Sequence[Observation], components: Sequence[Component]) -> None:
    for observation in observations:
        if observation.stokes != "I":
            raise observation.band.error(
                "it is polarised, but with no beams and only Laplacian or flat priors the unknowns are pixels, which "
                "hold intensity alone; pass one Stokes map at a time, or use harmonic priors"
            )
    for component in components:
        if component.stokes == "QU":
            raise component.error("it is only polarised, but no band has Q and U")
