"""The system whose unknowns are harmonic coefficients: Eq. 5 and 9, and Eq. 17 with beams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...errors import InputError
from ...model.component import Component
from ...model.priors import EntropyPrior
from ...operators.base import Operator
from ...operators.geometry import FIELDS, Geometry
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.healpix import LARGEST_NSIDE, Healpix
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ..base import Field, System
from ..mixing import mixing_matrix
from ..observation import Observation, whole_maps
from ..prior_maps import prior_terms
from ..variation import Deviation, add_variation, find_deviations
from . import spectra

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
        covariance, mean, pull = _prior_tables(components, fields, space, geometry)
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
            samplers=samplers,
            prior=prior,
            mean=None if mean is None else prior.restrict(mean),
            pull=None if pull is None else prior.restrict(pull),
            blocks=blocks,
            rows=rows,
            band_lmax=band_lmax,
            deviations=deviations,
        )

    @cached_property
    def uniform(self) -> "HarmonicSystem":
        """The nearest system whose SEDs do not vary over the sky, for preconditioners and checks."""
        if not self.deviations:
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
        prior = HarmonicPrecision(self.space, covariance)
        return replace(self, mixing=mixing, samplers=samplers, prior=prior, deviations=())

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

    def restrict(self, x: np.ndarray) -> np.ndarray:
        return self.prior.restrict(x)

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

    def _stack(self, x: np.ndarray, component: str) -> tuple[list[np.ndarray], int]:
        """The rows T, or T, E and B, with zeros for the T of a component that is only polarised."""
        indices = self.indices(component)
        parts, lmax = {self.fields[i].kind: x[self.space.slices[i]] for i in indices}, self.fields[indices[0]].lmax
        return [parts.get(kind, self.geometry.modes(lmax).zeros()) for kind in ("TEB" if "E" in parts else "T")], lmax

    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        alm = [self.geometry.to_alm(row, lmax) for row in rows]
        return alm[0] if len(alm) == 1 else np.array(alm)

    def map(self, x: np.ndarray, component: str, nside: int | None = None, fwhm: float | None = None) -> np.ndarray:
        return self.join(self.map_share(x, component, nside, fwhm), nside)

    def map_share(
        self, x: np.ndarray, component: str, nside: int | None, fwhm: float | None, pixel_window: bool = False
    ) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        stokes, grid = "IQU" if len(rows) == 3 else "I", output_grid(self.geometry, nside, fwhm)
        transform = grid.synthesis(lmax, stokes)
        if fwhm or pixel_window:
            spins = [2 * (kind != "T") for kind in FIELDS[stokes]]
            beams = np.column_stack([grid.gaussian(fwhm or 0, lmax, spin) for spin in spins])
            if pixel_window:
                beams *= np.column_stack([grid.pixel_window(lmax, spin) for spin in spins])
            transform = transform @ PerDegree(beams[:, :, None] * np.eye(len(rows)), transform.domain)
        return transform.apply(np.concatenate(rows)).reshape(len(rows), grid.pixels.size)

    def join(self, share: np.ndarray, nside: int | None, root: int | None = None) -> np.ndarray:
        return whole_maps(output_grid(self.geometry, nside, None), share, root)

    def spectrum(self, x: np.ndarray, component: str) -> np.ndarray:
        rows, lmax = self._stack(x, component)
        modes = self.geometry.modes(lmax)
        if len(rows) == 1:
            return modes.spectrum(rows[0])
        return np.array([*(modes.spectrum(row) for row in rows), modes.spectrum(rows[0], rows[1])])


def output_grid(geometry: Geometry, nside: int | None, fwhm: float | None) -> Geometry:
    """The grid on which a map was asked for."""
    if fwhm is not None and not 0 <= fwhm < np.inf:
        raise InputError(f"`fwhm` must be zero or a positive number of arcmin, not {fwhm}")
    if nside is None:
        return geometry
    if not isinstance(geometry, Healpix):
        raise InputError("a flat patch has no nside; its maps keep their shape")
    if not (isinstance(nside, int | np.integer) and 1 <= nside <= LARGEST_NSIDE):
        raise InputError(f"nside must be a whole number from 1 to {LARGEST_NSIDE}, not {nside}")
    return geometry if nside == geometry.nside else Healpix(nside, geometry.ranks)


def _mean_response(
    blocks: np.ndarray,
    space: ProductSpace,
    observations: Sequence[Observation],
    band_lmax: Sequence[int],
    dtype: type | None = None,
) -> tuple[Operator, tuple[Operator, ...]]:
    pairs = zip(observations, band_lmax, strict=True)
    samplers = tuple(o.geometry.synthesis(lmax, o.stokes, o.seen) for o, lmax in pairs)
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
        limit = 2 * component.prior.m / component.prior.weight if isinstance(component.prior, EntropyPrior) else 1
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
    power = np.where(prior.held, np.einsum("lii->li", prior.covariance), 0)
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
