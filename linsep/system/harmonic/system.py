"""The system whose unknowns are harmonic coefficients: Eq. 5 and 9, and Eq. 17 with beams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...operators.base import Operator
from ...operators.geometry import FIELDS
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ..base import System
from ..observation import Observation, finest_geometry
from ..unknowns import Field, Unknowns
from ..variation import Deviation, find_deviations
from . import spectra, tables
from .noise_fields import NoiseField, check_noise_spectra, enter_noise, fields_of, place_noise
from .reach import lmax_reason, with_default_lmax, with_unresolved_sky
from .response import Response
from .template_tails import with_template_tails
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
        noise_fields: The bands' correlated noise. Its fields come last, and `blocks` holds them at the typical depth.
        layered: Those of them that have transforms of their own, being of uneven depth. `uniform` has none.
    """

    prior: HarmonicPrecision
    blocks: np.ndarray
    rows: tuple[tuple[int, str], ...]
    band_lmax: tuple[int, ...]
    deviations: tuple[Deviation, ...] = ()
    noise_fields: tuple[NoiseField, ...] = ()
    layered: tuple[NoiseField, ...] = ()

    @classmethod
    def assemble(cls, observations: Sequence[Observation], components: Sequence[Component]) -> "HarmonicSystem":
        components = with_default_lmax(observations, components, again=False)
        observations = with_template_tails(with_unresolved_sky(observations, components), components)
        geometry = finest_geometry(observations)
        polarized = any("Q" in observation.stokes for observation in observations)
        sky_fields = [
            Field(component.name, kind, spectra.component_lmax(component, geometry))
            for component in components
            for kind in spectra.field_kinds(component, polarized)
        ]
        check_noise_spectra(observations, max(field.lmax for field in sky_fields))
        noise_fields = place_noise(observations, len(sky_fields))
        fields = (*sky_fields, *fields_of(noise_fields, observations))
        space = ProductSpace(geometry.modes(field.lmax) for field in fields)
        rows = tuple((band, kind) for band, o in enumerate(observations) for kind in FIELDS[o.stokes])

        blocks = tables.response_table(observations, components, fields, rows)
        covariance, mean, coupling = tables.prior_tables(components, fields, space, geometry)
        enter_noise(noise_fields, rows, blocks, covariance)
        deviations = tuple(find_deviations(observations, components, fields))
        layered = tuple(field for field in noise_fields if field.noise.modulation is not None)
        structured = [deviation.fields[0] for deviation in deviations] + [field.fields[0] for field in layered]
        tables.fix_modes_lost_to_offsets(covariance, blocks, observations, rows, structured)
        prior = HarmonicPrecision(space, covariance)
        blocks *= prior.live[:, None, :]

        modes = geometry.modes(max(field.lmax for field in fields))
        signal = _signal_to_noise(blocks, prior, _row_weights(observations, rows), mean)
        chi_squared = modes.multiplicity[:, None] * signal
        band_lmax = _band_lmax(np.cumsum(chi_squared[::-1], axis=0)[::-1] > NEGLIGIBLE_CHI_SQUARED, modes, rows)
        response = Response(blocks, rows, prior, fields, observations, band_lmax, deviations, layered)
        mixing, syntheses = response.operators()
        return cls(
            geometry=geometry,
            fields=fields,
            space=space,
            observations=tuple(observations),
            mixing=mixing,
            syntheses=syntheses,
            prior=prior,
            mean=None if mean is None else prior.restrict(mean),
            coupling=None if coupling is None else prior.restrict(coupling),
            blocks=blocks,
            rows=rows,
            band_lmax=band_lmax,
            deviations=deviations,
            noise_fields=noise_fields,
            layered=layered,
            lmax_reasons={c.name: lmax_reason(c, spectra.component_lmax(c, geometry)) for c in components},
        )

    def _with_response(self, dtype: type | None = None) -> "HarmonicSystem":
        """The system with the operators of its own tables, which `replace` may have changed."""
        parts = self.fields, self.observations, self.band_lmax, self.deviations, self.layered
        mixing, syntheses = Response(self.blocks, self.rows, self.prior, *parts).operators(dtype)
        return replace(self, mixing=mixing, syntheses=syntheses)

    @cached_property
    def uniform(self) -> "HarmonicSystem":
        """The nearest system that is per degree but for its pixels' weights, for preconditioners and checks.

        Its SEDs do not vary over the sky, its bands have no filters, their correlated noise has one depth, and each
        term is the spectra that it states.
        """
        if not (self.deviations or self.layered or self.terms or any(o.filter is not None for o in self.observations)):
            return self
        covariance = self.prior.covariance.copy()
        # Offsets absorb a monopole or dipole, but not its product with a map. A prior stands in for that.
        for band, field, variance in self._imprints():
            observation = self.observations[band]
            weight = observation.mean_weight[0] * observation.sky_fraction * variance
            for degree in np.flatnonzero(self.prior.live[:2, field]).tolist():
                if observation.fits_degree(degree):
                    spectra.narrow(covariance, np.array([degree]), field, weight)
        for term in self.terms:
            covariance = spectra.narrowed_by(term.given, covariance, self.unknowns)
        return replace(
            self,
            prior=HarmonicPrecision(self.space, covariance),
            observations=tuple(o if o.filter is None else replace(o, filter=None) for o in self.observations),
            deviations=(),
            layered=(),
            terms=(),
        )._with_response()

    def _imprints(self) -> Iterator[tuple[int, int, float]]:
        """The band, the T field and the variance of each map that multiplies such a field."""
        for deviation in self.deviations:
            if deviation.stokes == "I":
                yield deviation.band, deviation.fields[0], deviation.variance
        for field in self.layered:
            if field.stokes == "I":
                yield field.band, field.fields[0], field.noise.unevenness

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
        return self.prior.variance.reshape(-1)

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
        """The system whose transforms run in `dtype`, and as far as `matters` (degree, row) is true."""
        band_lmax = tuple(map(min, self.band_lmax, _band_lmax(matters, self.modes, self.rows)))
        return replace(self, band_lmax=band_lmax)._with_response(dtype)

    def information(self, tau: np.ndarray) -> np.ndarray:
        """The table T of the data term, if the weight were a uniform `tau`, per row or per (degree, row)."""
        return self.blocks.mT @ (tau[..., None] * self.blocks)

    def from_alm(self, alm: Mapping[str, np.ndarray]) -> np.ndarray:
        x = self.space.zeros()
        for field, part in zip(self.fields, self.space.split(x), strict=True):
            given = np.asarray(alm.get(field.component, np.zeros((0, 0, 0))))
            rows = given[None] if given.ndim == self.geometry.alm_ndim else given
            if (row := "TEB".index(field.kind)) < len(rows):
                try:
                    part[:] = self.geometry.from_alm(rows[row], field.lmax)
                except ValueError as cause:
                    raise InputError(f"the start for component {field.component!r} does not fit: {cause}") from None
        return self.restrict(x)


def _row_weights(observations: Sequence[Observation], rows: Sequence[tuple[int, str]]) -> np.ndarray:
    weights = [observations[band].mean_weight for band, _ in rows]
    return np.array([w[0] if kind == "T" else w[-2:].mean() for w, (_, kind) in zip(weights, rows, strict=True)])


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
