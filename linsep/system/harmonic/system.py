"""The system whose unknowns are harmonic coefficients: Eq. 5 and 9, and Eq. 17 with beams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...operators.base import Operator
from ...operators.geometry import FIELDS, Geometry
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ..base import System
from ..mixing import mixing_matrix
from ..observation import Observation
from ..prior_maps import prior_terms
from ..unknowns import Field, Unknowns
from ..variation import Deviation, add_variation, find_deviations
from . import spectra
from .unknowns import HarmonicUnknowns

# A band's transforms stop at the multipole past which all of the expected signal adds less than this to its χ².
# That moves the solution by about 1e-7 σ.
NEGLIGIBLE_CHI_SQUARED = 1e-14


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class HarmonicSystem(System):
    """Tables run over the degrees of `modes`, and are zero for a field past its own lmax.

    Attributes:
        blocks: The table (degree, row, field) of mixing times beams, with one row for each T, E or B of each band.
            It is zero on dead modes. Where an SED varies over the sky, it holds the mean.
        rows: The band's index and the kind ("T", "E" or "B") of each row.
        band_lmax: Where each band's transform ends, for the mean SEDs.
        deviations: What the mean leaves out. If there are any, `mixing` is not per degree, but that of `uniform` is.
    """

    prior: HarmonicPrecision
    blocks: np.ndarray
    rows: tuple[tuple[int, str], ...]
    band_lmax: tuple[int, ...]
    deviations: tuple[Deviation, ...] = ()

    @classmethod
    def assemble(cls, observations: Sequence[Observation], components: Sequence[Component]) -> "HarmonicSystem":
        geometry = min((o.geometry for o in observations), key=lambda grid: grid.pixel_area)
        polarized = any("Q" in observation.stokes for observation in observations)
        fields = tuple(
            Field(component.name, kind, spectra.component_lmax(component, geometry))
            for component in components
            for kind in spectra.field_kinds(component, polarized)
        )
        space = ProductSpace(geometry.modes(field.lmax) for field in fields)
        modes = geometry.modes(max(field.lmax for field in fields))
        rows = tuple((band, kind) for band, o in enumerate(observations) for kind in FIELDS[o.stokes])
        blocks = _response_table(observations, components, fields, rows)
        covariance, mean, coupling = _prior_tables(components, fields, space, geometry)
        deviations = tuple(find_deviations(observations, components, fields))
        _fix_modes_lost_to_offsets(covariance, blocks, observations, rows, deviations)
        prior = HarmonicPrecision(space, covariance)
        blocks *= prior.live[:, None, :]
        signal = _signal_to_noise(blocks, prior, _row_weights(observations, rows), mean)
        chi_squared = modes.multiplicity[:, None] * signal
        band_lmax = _band_lmax(np.cumsum(chi_squared[::-1], axis=0)[::-1] > NEGLIGIBLE_CHI_SQUARED, modes, rows)
        mixing, samplers = _mean_response(blocks, space, observations, band_lmax)
        if deviations:
            mixing, samplers = add_variation(blocks, prior, fields, observations, band_lmax, deviations)
        return cls(
            geometry=geometry,
            fields=fields,
            space=space,
            observations=tuple(observations),
            mixing=mixing,
            samplers=tuple(o.filtered(y) for o, y in zip(observations, samplers, strict=True)),
            prior=prior,
            mean=None if mean is None else prior.restrict(mean),
            coupling=None if coupling is None else prior.restrict(coupling),
            blocks=blocks,
            rows=rows,
            band_lmax=band_lmax,
            deviations=deviations,
        )

    @cached_property
    def uniform(self) -> "HarmonicSystem":
        """The nearest system that is per degree but for its pixels' weights, for preconditioners and checks.

        Its SEDs do not vary over the sky, its bands have no filters, and each term is the spectra that it states.
        """
        if not (self.deviations or self.terms or any(o.filter is not None for o in self.observations)):
            return self
        mixing, samplers = _mean_response(self.blocks, self.space, self.observations, self.band_lmax)
        # Offsets absorb a monopole or dipole, but not its product with a deviation. A prior stands in for that.
        covariance = self.prior.covariance.copy()
        for d in self.deviations:
            observation, field = self.observations[d.band], d.fields[0]
            for degree in np.flatnonzero(self.prior.live[:2, field]):
                if d.stokes == "I" and observation.fits_degree(int(degree)):
                    weight = observation.mean_weight[0] * observation.sky_fraction * d.variance
                    covariance[degree, field, field] = 1 / (1 / covariance[degree, field, field] + weight)
        for term in self.terms:
            covariance = spectra.narrowed_by(term.given, covariance, self.unknowns)
        prior = HarmonicPrecision(self.space, covariance)
        observations = tuple(replace(o, filter=None) if o.filter is not None else o for o in self.observations)
        changes = {"mixing": mixing, "samplers": samplers, "prior": prior, "observations": observations}
        return replace(self, deviations=(), terms=(), **changes)  # type: ignore[arg-type]

    @cached_property
    def unknowns(self) -> Unknowns:
        return HarmonicUnknowns(self.geometry, self.fields, self.space)

    @property
    def restriction(self) -> Operator:
        return self.prior.restriction

    @property
    def typical_root(self) -> Operator:
        table = self.uniform.prior.blocks + self.information(self.row_weights)
        return PerDegree(np.sqrt(table * np.eye(len(self.fields))), self.space)

    @property
    def variances(self) -> np.ndarray:
        return np.einsum("lii->li", self.prior.covariance).reshape(-1)

    @property
    def offset_weights(self) -> np.ndarray:
        """τ per (degree, row), with zero where a band's offsets absorb the whole degree."""
        tau = np.tile(self.row_weights, (len(self.blocks), 1))
        for degree, weights in enumerate(tau[:2]):
            weights *= [kind != "T" or not self.observations[band].fits_degree(degree) for band, kind in self.rows]
        return tau

    @property
    def even_table(self) -> np.ndarray:
        """The table of P, which is K with each band's weight spread evenly over the sky."""
        coverage = [o.noise.count / o.noise.domain.whole_size for o in self.observations]
        return self.prior.blocks + self.information(self.offset_weights * [coverage[band] for band, _ in self.rows])

    @cached_property
    def modes(self) -> HarmonicSpace:
        """The space of the field that reaches furthest."""
        return self.geometry.modes(max(field.lmax for field in self.fields))

    @cached_property
    def row_weights(self) -> np.ndarray:
        """τ for each row: the weight per steradian, averaged over the observed pixels."""
        return _row_weights(self.observations, self.rows)

    @property
    def signal_to_noise(self) -> np.ndarray:
        """The table (degree, row) of the priors' variance over that of the noise; ∞ for free modes."""
        return _signal_to_noise(self.blocks, self.prior, self.row_weights)

    def cut_to(self, matters: np.ndarray, dtype: type) -> "HarmonicSystem":
        """The system with mean SEDs whose transforms run in `dtype`, as far as `matters` (degree, row) is true."""
        band_lmax = tuple(map(min, self.band_lmax, _band_lmax(matters, self.modes, self.rows)))
        mixing, samplers = _mean_response(self.blocks, self.space, self.observations, band_lmax, dtype)
        return replace(self, mixing=mixing, samplers=samplers, band_lmax=band_lmax, deviations=())

    def information(self, tau: np.ndarray) -> np.ndarray:
        """The table T of the data term, if the weight were a uniform `tau`, per row or per (degree, row)."""
        return self.blocks.mT @ (tau[..., None] * self.blocks)

    def from_alm(self, alm: Mapping[str, np.ndarray]) -> np.ndarray:
        x = self.space.zeros()
        for field, part in zip(self.fields, self.space.split(x), strict=True):
            given = np.asarray(alm.get(field.component, np.zeros((0, 0, 0))))
            rows = given[None] if given.ndim == len(self.geometry.shape) else given
            if (row := "TEB".index(field.kind)) < len(rows):
                try:
                    part[:] = self.geometry.from_alm(rows[row], field.lmax)
                except ValueError as cause:
                    raise InputError(f"the start for component {field.component!r} does not fit: {cause}") from None
        return self.restrict(x)


def _mean_response(
    blocks: np.ndarray,
    space: ProductSpace,
    observations: Sequence[Observation],
    band_lmax: Sequence[int],
    dtype: type | None = None,
) -> tuple[Operator, tuple[Operator, ...]]:
    pairs = zip(observations, band_lmax, strict=True)
    samplers = tuple(o.geometry.synthesis(lmax, o.stokes, o.needed) for o, lmax in pairs)
    return PerDegree(blocks, space, ProductSpace(sampler.domain for sampler in samplers), dtype), samplers


def _row_weights(observations: Sequence[Observation], rows: Sequence[tuple[int, str]]) -> np.ndarray:
    weights = [observations[band].mean_weight for band, _ in rows]
    return np.array([w[0] if kind == "T" else w[-2:].mean() for w, (_, kind) in zip(weights, rows, strict=True)])


def _response_table(
    observations: Sequence[Observation],
    components: Sequence[Component],
    fields: Sequence[Field],
    rows: Sequence[tuple[int, str]],
) -> np.ndarray:
    bands, names = [o.band for o in observations], [component.name for component in components]
    mixing = {False: mixing_matrix(bands, components)}
    if any(field.kind != "T" for field in fields):
        mixing[True] = mixing_matrix(bands, components, polarized=True)
    columns = np.array(
        [
            [mixing[kind != "T"][band, names.index(f.component)] if f.kind == kind else 0 for f in fields]
            for band, kind in rows
        ]
    )
    geometry = observations[0].geometry
    blocks = np.zeros((geometry.modes(max(field.lmax for field in fields)).degrees, len(rows), len(fields)))
    for index, observation in enumerate(observations):
        mine = [row for row, (band, _) in enumerate(rows) if band == index]
        # A band's beam is needed only as far as the components that it sees.
        lmax = max((fields[seen].lmax for seen in np.flatnonzero(columns[mine].any(axis=0)).tolist()), default=0)
        transfer = observation.transfer(lmax)
        blocks[: len(transfer), mine] = transfer[:, :, None] * columns[mine]
    return blocks


def _prior_tables(
    components: Sequence[Component], fields: Sequence[Field], space: ProductSpace, geometry: Geometry
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The table of the prior covariance, the mean μ and Λt."""
    degrees = geometry.modes(max(field.lmax for field in fields)).degrees
    covariance = np.zeros((degrees, len(fields), len(fields)))
    vectors: list[np.ndarray | None] = [None, None]
    for component in components:
        mine = [index for index, field in enumerate(fields) if field.component == component.name]
        kinds, lmax = "".join(fields[index].kind for index in mine), fields[mine[0]].lmax
        own = spectra.covariance(component, kinds, geometry, lmax)
        # An entropy prior's Gaussian limit is C 2m/α, but a template is correlated with a field of spectrum C.
        prior = component.prior_or_flat
        limit = 1 if prior.is_gaussian else 1 / prior.precision_factor
        own, *terms = prior_terms(component, kinds, own / limit, geometry, lmax)
        block = slice(mine[0], mine[-1] + 1)
        covariance[: len(own), block, block] = own * limit
        for which, term in enumerate(terms):
            if term is not None:
                vector = vectors[which] = space.zeros() if vectors[which] is None else vectors[which]
                vector[space.slices[mine[0]].start : space.slices[mine[-1]].stop] = term.reshape(-1)  # type: ignore[index]
    return covariance, vectors[0], vectors[1]


def _fix_modes_lost_to_offsets(
    covariance: np.ndarray,
    blocks: np.ndarray,
    observations: Sequence[Observation],
    rows: Sequence[tuple[int, str]],
    deviations: Sequence[Deviation],
) -> None:
    """A monopole or dipole that every band which sees it could absorb in its offsets is fixed at zero."""
    for degree in range(min(2, len(blocks))):
        absorbs = np.array([kind == "T" and observations[band].fits_degree(degree) for band, kind in rows])
        lost = blocks[degree, absorbs].any(axis=0) & ~blocks[degree, ~absorbs].any(axis=0)
        lost[[deviation.fields[0] for deviation in deviations]] = False  # a varying SED gives it structure
        covariance[degree, lost, :] = covariance[degree, :, lost] = 0


def _signal_to_noise(
    blocks: np.ndarray, prior: HarmonicPrecision, tau: np.ndarray, mean: np.ndarray | None = None
) -> np.ndarray:
    power = prior.held_variance
    if mean is not None:
        for own, part, values in zip(power.T, prior.space.parts, prior.space.split(mean), strict=True):
            assert isinstance(part, HarmonicSpace)
            own[: part.degrees] += part.spectrum(values)
    signal = tau * np.einsum("lrf,lf->lr", blocks**2, power)
    signal[((blocks != 0) & prior.free[:, None, :]).any(axis=2)] = np.inf
    return signal


def _band_lmax(matters: np.ndarray, modes: HarmonicSpace, rows: Sequence[tuple[int, str]]) -> tuple[int, ...]:
    """For each band, the last multipole that `matters` (degree, row): wide beams end long before the components do."""
    reach = np.zeros(rows[-1][0] + 1, int)
    np.maximum.at(reach, [band for band, _ in rows], np.ceil((modes.ell[:, None] * matters).max(axis=0)).astype(int))
    return tuple(reach.tolist())
