"""A band once it has been checked: its grid, its noise, and its data in µK_CMB."""

import logging
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..model.band import Band
from ..operators import kernels
from ..operators.base import Operator
from ..operators.geometry import FIELDS, Geometry
from ..operators.noise import Noise
from ..operators.templates import MarginalisedNoise, TemplateMaps
from .arrays import is_good
from .band_filter import band_filter
from .band_maps import BandMaps
from .band_noise import band_noise
from .band_templates import with_templates
from .band_vectors import observed_vector, whole_maps
from .beams import beam_table
from .correlated_noise import CorrelatedNoise, split_noise

log = logging.getLogger("linsep")


@dataclass(frozen=True, eq=False)
class Observation:
    """One band as the linear system sees it. Its vectors hold the Stokes parameters end to end.

    Attributes:
        noise: N⁻¹ of all that is not among the unknowns: `own_noise` and `unresolved`, marginalised over the
            amplitudes of any offsets and templates.
        own_noise: N⁻¹ of the band's white noise alone, or that of its noise model. It includes `noise_scale`.
        correlated: The rest of a noise spectrum, for I and for Q and U. The system solves for it.
        unresolved: For each Stokes parameter, the variance in µK² of the sky past the components' lmax.
        template_names: The names of the amplitudes. Those of `with_template_tails` follow them, and have none.
        filter: What the band's own processing does to the sky's maps, if anything.
    """

    band: Band
    maps: BandMaps
    noise: Noise
    own_noise: Noise
    correlated: tuple[CorrelatedNoise, ...]
    unresolved: np.ndarray
    template_names: tuple[str, ...] = ()
    filter: Operator | None = None

    @classmethod
    def of(cls, band: Band, geometry: Geometry) -> "Observation":
        maps = BandMaps(band, geometry)
        unmasked = maps.unmasked()
        data = maps.read_rows(band.data, "data")
        usable = kernels.entrywise(lambda kept, values: kept & is_good(values), bool, unmasked, data)
        noise, correlated = _own_noise(band, maps, usable)
        if noise.count == 0:
            raise band.error("no pixel is observed: the mask, NaN or UNSEEN cover the whole map")
        if lost := maps.count((unmasked & (noise.weights == 0)).any(axis=0)):
            log.warning("band %r: %d NaN, infinite or UNSEEN pixels outside the mask get no weight", band.label, lost)
        unresolved = np.zeros(len(band.stokes))
        marginalised, names = with_templates(maps, noise)
        return cls(band, maps, marginalised, noise, correlated, unresolved, names, band_filter(maps))

    def with_band(self, **changes: Any) -> "Observation":
        """The same band with another `gain`, `noise_scale` or `noise_spectrum`. It shares the work on its maps."""
        changes = {name: value for name, value in changes.items() if value is not getattr(self.band, name)}
        if not changes:
            return self
        band = replace(self.band, **changes)
        if "noise_spectrum" in changes:
            noise, correlated = _own_noise(band, self.maps, self.seen)
        elif (factor := band.noise_scale / self.band.noise_scale) != 1:
            noise, correlated = _scaled(self.own_noise, self.correlated, factor)
        else:
            return replace(self, band=band)
        return replace(self, band=band, own_noise=noise, correlated=correlated)._with_noise_summed()

    def with_noise_scaled(self, factor: float) -> "Observation":
        """The same band with `factor` times the covariance of its own noise."""
        return self.with_band(noise_scale=float(self.noise_scale * factor))

    def with_unresolved(self, variances: np.ndarray) -> "Observation":
        """The same band with these variances in place of `unresolved`."""
        if np.array_equal(variances, self.unresolved):
            return self
        return replace(self, unresolved=variances)._with_noise_summed().with_template_tails([], np.zeros(0))

    def with_template_tails(self, columns: Sequence[np.ndarray], variances: np.ndarray) -> "Observation":
        """The same band, whose noise holds these maps with amplitudes of these variances, in place of earlier ones."""
        noise = self.noise
        if not isinstance(noise, MarginalisedNoise):
            return self
        precision = np.concatenate([noise.precision[: len(self.template_names)], 1 / variances])
        if np.array_equal(precision, noise.precision) and all(map(operator.is_, columns, noise.templates.tails)):
            return self
        templates = TemplateMaps(noise.domain, noise.templates.zero_levels, self.templates, columns)
        return replace(self, noise=MarginalisedNoise(noise.plain, templates, precision))

    @property
    def templates(self) -> Sequence[np.ndarray]:
        """The band's own fitted templates, as vectors."""
        noise = self.noise
        return noise.templates.fixed if isinstance(noise, MarginalisedNoise) else ()

    def _with_noise_summed(self) -> "Observation":
        noise = self.own_noise.plus_white(self.unresolved) if self.unresolved.any() else self.own_noise
        return replace(self, noise=self.noise.over(noise))

    @property
    def noise_scale(self) -> float:
        return self.band.noise_scale

    @property
    def geometry(self) -> Geometry:
        return self.maps.geometry

    @property
    def name(self) -> str:
        return self.band.label

    @cached_property
    def stokes(self) -> str:
        return self.band.stokes

    @property
    def seen(self) -> np.ndarray:
        """(Stokes, pixel): where the data have weight."""
        return kernels.entrywise(lambda weights: weights > 0, bool, self.noise.weights)

    @property
    def needed(self) -> np.ndarray | None:
        """The pixels of the sky's maps that matter, or None for all: a filter may read those under the mask."""
        return self.seen if self.filter is None else None

    def filtered(self, to_maps: Operator) -> Operator:
        """An operator that gives the band's maps, followed by the band's filter."""
        return to_maps if self.filter is None else self.filter @ to_maps

    @property
    def calls_users_code(self) -> bool:
        return self.band.noise is not None or self.filter is not None

    @cached_property
    def sky_fraction(self) -> float:
        """The share of the sky, or of the patch, that is observed in the first Stokes parameter."""
        return self.geometry.area_of(self.noise.weights[0]) / self.geometry.sky_area

    @cached_property
    def mean_weight(self) -> np.ndarray:
        """Per Stokes parameter, the weight per steradian of `noise`, averaged over the observed pixels."""
        return self._mean_weight(self.noise)

    @cached_property
    def own_weight(self) -> np.ndarray:
        """`mean_weight` without the unresolved sky."""
        return self._mean_weight(self.own_noise) if self.unresolved.any() else self.mean_weight

    def _mean_weight(self, noise: Noise) -> np.ndarray:
        areas = np.array([self.geometry.area_of(row) for row in noise.weights])
        return self.geometry.pixels.sum(noise.weights, axis=1) / np.where(areas > 0, areas, 1)

    @property
    def unresolved_share(self) -> float:
        """The variance of the unresolved sky over that of the band's own white noise, in a typical pixel."""
        return self.share_of_noise(self.unresolved)

    def share_of_noise(self, variances: np.ndarray) -> float:
        """The largest ratio of these variances, one per Stokes parameter, to the typical ones of `own_noise`."""
        return float((variances * self.own_weight).max() * self.geometry.pixel_area)

    def total_variance(self) -> np.ndarray:
        """(Stokes, pixel): the variance in µK² of the band's noise as it was stated, white and correlated together.

        It is zero where there is no weight, and leaves out the unresolved sky.
        """
        variance = self.own_noise.variances()
        for part in self.correlated:
            variance[part.rows] *= part.total / part.white
        return variance

    def fits_degree(self, degree: int) -> bool:
        """Whether the band's offsets absorb every intensity mode of this degree. With a prior they do not."""
        if not self.band.offsets or self.band.offset_rms is not None or "I" not in self.stokes:
            return False
        return degree == 0 or (degree == 1 and self.band.offsets != "monopole" and not self.geometry.is_flat)

    def data(self, values: Any = None) -> np.ndarray:
        """The band's data, or other `values` in the same form, as a vector that is zero where there is no weight.

        The prior's mean of the band's offset is taken off.
        """
        rows = self.maps.read_rows(self.band.data if values is None else values, "data")
        vector = observed_vector(self.maps, rows, self.noise.weights, "data")
        if self.offset_mean:
            vector[: rows.shape[1]] -= self.offset_mean * self.seen[0]
        return vector

    @property
    def offset_mean(self) -> float:
        """In µK_CMB."""
        return float(self.band.offset_mean * self.maps.scale[0, 0])

    def as_map(self, vector: np.ndarray, root: int | None = None) -> np.ndarray:
        """Whole RING maps, with UNSEEN (NaN on a patch) where there is no weight."""
        rows = np.where(self.seen, vector.reshape(self.noise.weights.shape), self.geometry.blank)
        return whole_maps(self.geometry, rows, root)

    def transfer(self, lmax: int) -> np.ndarray:
        """The table (degree, field) of the beam times the pixel window."""
        band = self.band
        kinds = FIELDS[self.stokes]
        table = beam_table(band.beam, band.fwhm, kinds, self.geometry, lmax, band.error)
        if band.has_pixel_window:
            table = table * np.column_stack([self.geometry.pixel_window(lmax, 2 * (kind != "T")) for kind in kinds])
        return table

    def synthesis(self, lmax: int, needed: np.ndarray | None = None) -> Operator:
        """From fields that hold the band's `transfer` to its maps, at least in the `needed` pixels."""
        geometry = self.geometry
        transform = geometry.windowed_synthesis if self.band.has_pixel_window else geometry.synthesis
        return transform(lmax, self.stokes, needed)


def _own_noise(band: Band, maps: BandMaps, usable: np.ndarray) -> tuple[Noise, tuple[CorrelatedNoise, ...]]:
    return _scaled(*split_noise(band, maps.geometry, band_noise(band, maps, usable)), band.noise_scale)


def _scaled(
    white: Noise, correlated: tuple[CorrelatedNoise, ...], factor: float
) -> tuple[Noise, tuple[CorrelatedNoise, ...]]:
    if factor == 1:
        return white, correlated
    return white.scaled(factor), tuple(part.scaled(factor) for part in correlated)


def finest_geometry(observations: Sequence[Observation]) -> Geometry:
    return min((observation.geometry for observation in observations), key=lambda grid: grid.pixel_area)
