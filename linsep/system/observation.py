"""A band once it has been checked: its grid, its noise, and its data in µK_CMB."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..model.band import Band
from ..operators.base import Operator
from ..operators.geometry import FIELDS, Geometry
from ..operators.noise import Noise
from ..operators.patch import Patch
from ..operators.templates import MarginalisedNoise, TemplateMaps
from .arrays import UNSEEN, beam_table, is_good
from .band_filter import band_filter
from .band_maps import BandMaps
from .band_noise import band_noise

log = logging.getLogger("linsep")


@dataclass(frozen=True, eq=False)
class Observation:
    """One band as the linear system sees it. Its vectors hold the Stokes parameters end to end.

    Attributes:
        noise: N⁻¹, marginalised over the amplitudes of any offsets and templates.
        template_names: The names of those amplitudes.
        noise_scale: The factor that its covariance includes: the band's own, times any that were applied since.
        filter: What the band's own processing does to the sky's maps, if anything.
    """

    maps: BandMaps
    noise: Noise
    template_names: tuple[str, ...] = ()
    noise_scale: float = 1.0
    filter: Operator | None = None

    @classmethod
    def of(cls, band: Band, geometry: Geometry) -> "Observation":
        maps = BandMaps(band, geometry)
        unmasked = maps.unmasked()
        noise = band_noise(maps, unmasked & is_good(maps.read_rows(band.data, "data")))
        if noise.count == 0:
            raise band.error("no pixel is observed: the mask, NaN or UNSEEN cover the whole map")
        if lost := maps.count((unmasked & (noise.weights == 0)).any(axis=0)):
            log.warning("band %r: %d NaN, infinite or UNSEEN pixels outside the mask get no weight", band.label, lost)
        noise = noise if band.noise_scale == 1 else noise.scaled(band.noise_scale)
        return cls(maps, noise, noise_scale=band.noise_scale, filter=band_filter(maps))._with_templates()

    @property
    def band(self) -> Band:
        return self.maps.band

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
        return self.noise.weights > 0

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
        return self.maps.count(self.noise.weights[0]) / float(np.prod(self.geometry.shape))

    @cached_property
    def mean_weight(self) -> np.ndarray:
        """Per Stokes parameter, the weight per steradian averaged over the observed pixels."""
        weights, ranks = self.noise.weights, self.geometry.pixels.ranks
        total, count = ranks.sum(weights.sum(axis=1, dtype=np.float64)), ranks.sum(np.count_nonzero(weights, axis=1))
        return total / np.maximum(count, 1) / self.geometry.pixel_area

    def fits_degree(self, degree: int) -> bool:
        """Whether the band's offsets absorb every intensity mode of this degree."""
        if not self.band.offsets or "I" not in self.stokes:
            return False
        return degree == 0 or (degree == 1 and self.band.offsets != "monopole" and not isinstance(self.geometry, Patch))

    def data(self, values: Any = None) -> np.ndarray:
        """The band's data, or other `values` in the same form, as a vector that is zero where there is no weight."""
        return self._vector(self.maps.read_rows(self.band.data if values is None else values, "data"), "data")

    def _vector(self, rows: np.ndarray, what: str) -> np.ndarray:
        seen = self.seen
        if holes := self.maps.count(seen & ~is_good(rows)):
            raise self.band.error(f"the {what} has {holes} NaN, infinite or UNSEEN values outside the band's mask")
        return np.multiply(rows, self.maps.scale, out=np.zeros(seen.shape), where=seen).reshape(-1)

    def as_map(self, vector: np.ndarray, root: int | None = None) -> np.ndarray:
        """Whole RING maps, with UNSEEN (NaN on a patch) where there is no weight."""
        rows = np.where(self.seen, vector.reshape(self.noise.weights.shape), blank(self.geometry))
        return whole_maps(self.geometry, rows, root)

    def transfer(self, lmax: int) -> np.ndarray:
        """The table (degree, field) of the beam times the pixel window."""
        band, kinds = self.band, FIELDS[self.stokes]
        table = beam_table(band.beam, band.fwhm, kinds, self.geometry, lmax, band.error)
        if band.has_pixel_window:
            table = table * np.column_stack([self.geometry.pixel_window(lmax, 2 * (kind != "T")) for kind in kinds])
        return table

    def with_noise_scaled(self, factor: float) -> "Observation":
        """The same band with `factor` times the noise covariance."""
        return replace(self, noise=self.noise.scaled(factor), noise_scale=self.noise_scale * factor)

    def _with_templates(self) -> "Observation":
        band, levels, names = self.band, None, []
        if band.offsets and "I" in self.stokes and self.sky_fraction > 0:
            levels = self.geometry.zero_levels(dipole=band.offsets != "monopole")
            names = ["monopole", "dipole_x", "dipole_y", "dipole_z"][: levels.domain.size]
        if clash := set(names) & set(band.templates):
            raise band.error(f"a template cannot be called {clash.pop()!r} while offsets are fitted")
        if not (names := [*names, *band.templates]):
            return self
        # A template has a unit of its own, so its amplitude is in µK_CMB per that unit.
        unit = abs(self.maps.scale[0, 0])
        given = {f"template {name!r}": values for name, values in band.templates.items()}
        fixed = [
            self._vector(self.maps.read_rows(t, what, or_intensity=True), what) / unit for what, t in given.items()
        ]
        noise = MarginalisedNoise(self.noise, TemplateMaps(self.noise.domain, levels, fixed))
        norms = np.sqrt(np.diag(noise.gram))
        for count, name in enumerate(names, 1):
            scale = np.outer(norms[:count], norms[:count])
            if norms[count - 1] == 0 or np.linalg.eigvalsh(noise.gram[:count, :count] / scale)[0] < 1e-11:
                raise band.error(
                    f"on the observed pixels, {name!r} is zero or a combination of {names[: count - 1]}, "
                    "so its amplitude is undetermined; drop it or fit fewer `offsets`"
                )
        return replace(self, noise=noise, template_names=tuple(names))


def whole_maps(geometry: Geometry, rows: np.ndarray, root: int | None = None) -> np.ndarray:
    """One map or a stack of them, from this rank's pixels. Given a `root`, the other ranks get empty ones."""
    is_spread = geometry.pixels.ranks.size > 1
    maps = [geometry.pixels.gather(row, root) if is_spread else geometry.to_map(row) for row in rows]
    return maps[0] if len(maps) == 1 else np.array(maps)


def blank(geometry: Geometry) -> float:
    """What marks a pixel with no value."""
    return np.nan if isinstance(geometry, Patch) else UNSEEN
