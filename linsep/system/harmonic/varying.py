"""The product of a field with a response that varies over the sky, as each band sees it.

A band with no beam and no pixel window sees the product at its pixels' centres. Any other needs the product's
coefficients, which quadrature gives exactly.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...operators.base import Diagonal, Operator
from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace, Space
from ...operators.varying_mixing import Port, VaryingMixing
from ..beams import BEAM_FLOOR
from ..observation import Observation
from ..unknowns import Field
from ..variation import Deviation, beam_end

log = logging.getLogger("linsep")


@dataclass(frozen=True, eq=False)
class Variation:
    """How far the products reach.

    Attributes:
        in_pixels: The bands for which the mixing gives maps, and not coefficients.
        band_lmax: Where each band's transform ends.
        degree: What the quadrature must integrate.
        cut_short: The names of the bands whose `beam` ends before the product does.
    """

    deviations: Sequence[Deviation]
    fields: Sequence[Field]
    observations: Sequence[Observation]
    in_pixels: list[int]
    band_lmax: list[int]
    degree: int
    cut_short: list[str]

    @classmethod
    def of(
        cls,
        deviations: Sequence[Deviation],
        fields: Sequence[Field],
        observations: Sequence[Observation],
        band_lmax: Sequence[int],
    ) -> "Variation":
        """`band_lmax` is where the bands would end for the mean SEDs."""
        in_pixels = []
        cut_short = []
        lmax = list(band_lmax)
        degree = 0
        for band in sorted({deviation.band for deviation in deviations}):
            if (end := beam_end(observations[band])) is None:
                in_pixels.append(band)
                continue
            # A product reaches the sum of its factors' multipoles.
            spread = max(
                fields[d.fields[0]].lmax + (end if d.lmax is None else d.lmax) for d in deviations if d.band == band
            )
            lmax[band] = max(lmax[band], min(spread, end))
            degree = max(degree, spread + lmax[band])
            if _table_ends_before(observations[band], spread):
                cut_short.append(observations[band].name)
        return cls(deviations, fields, observations, in_pixels, lmax, degree, cut_short)

    def mixing(
        self, prior: HarmonicPrecision, target: ProductSpace, sky_sizes: Sequence[int], dtype: type | None
    ) -> Operator:
        """What the mean SEDs leave out. Each band's part of `target` begins with its sky, of so many entries."""
        if self.cut_short and dtype is None:
            log.warning(
                "the `beam` tables of %s end before the beams do, and count as zero from there on, but an SED that "
                "varies spreads power past their end; give longer tables, or `fwhm`",
                ", ".join(map(repr, self.cut_short)),
            )
        quadrature = self.observations[0].geometry.quadrature_grid(self.degree)
        inlets: dict[tuple[range, Space], Port] = {}
        outlets: dict[tuple[int, str], Port] = {}
        gains = {}
        for deviation in self.deviations:
            band = deviation.band
            grid = self.observations[band].geometry if band in self.in_pixels else quadrature
            if (inlet := (deviation.fields, grid.pixels)) not in inlets:
                inlets[inlet] = self._inlet(prior, deviation.fields, grid)
            if (outlet := (band, deviation.stokes)) not in outlets:
                outlets[outlet] = self._outlet(band, deviation.stokes, grid, target.slices[band].start, sky_sizes[band])
            gain = deviation.on(grid) * (1 if band in self.in_pixels else quadrature.areas)
            gains[list(outlets).index(outlet), list(inlets).index(inlet)] = np.asarray(gain, dtype)
        return VaryingMixing(prior.space, target, list(inlets.values()), list(outlets.values()), gains, dtype)

    def _inlet(self, prior: HarmonicPrecision, which: range, grid: Geometry) -> Port:
        """From the live modes of one component's T, or E and B, to its maps on `grid`."""
        part = slice(prior.space.slices[which[0]].start, prior.space.slices[which[-1]].stop)
        stokes = "I" if len(which) == 1 else "QU"
        return Port(part, _filtered_synthesis(grid, self.fields[which[0]].lmax, stokes, prior.live[:, which]))

    def _outlet(self, band: int, stokes: str, grid: Geometry, start: int, size: int) -> Port:
        """From the `stokes` of a band's sky, which has `size` entries from `start`, to maps on `grid`."""
        observation = self.observations[band]
        first = observation.stokes.index(stokes)
        per_row = size // len(observation.stokes)
        part = slice(start + first * per_row, start + (first + len(stokes)) * per_row)
        if band in self.in_pixels:
            return Port(part, Diagonal(grid.maps(stokes)))
        beams = observation.transfer(self.band_lmax[band])[:, first : first + len(stokes)]
        return Port(part, _filtered_synthesis(grid, self.band_lmax[band], stokes, beams))


def _filtered_synthesis(grid: Geometry, lmax: int, stokes: str, filters: np.ndarray) -> Operator:
    transform = grid.synthesis(lmax, stokes)
    return transform @ PerDegree(filters[:, :, None] * np.eye(len(stokes)), transform.domain)


def _table_ends_before(observation: Observation, ell: int) -> bool:
    """Whether the band's `beam` stops short of `ell`, and of a patch's last mode, while it is not yet negligible."""
    if observation.band.beam is None:
        return False
    table = np.asarray(observation.band.beam)
    needed = min(ell, observation.geometry.last_multipole)
    return bool(table.shape[-1] <= needed and np.abs(table[..., -1]).max() > BEAM_FLOOR)
