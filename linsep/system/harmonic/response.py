"""A as operators: the mixing, from the unknowns to each band's coefficients, and the syntheses of their maps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...operators.base import BlockDiagonal, Diagonal, Operator
from ...operators.geometry import FIELDS
from ...operators.harmonic import PerDegree
from ...operators.overlay import Layer, overlay
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace
from ..observation import Observation
from ..unknowns import Field
from ..variation import Deviation
from .noise_fields import NoiseField
from .varying import Variation


@dataclass(frozen=True, eq=False)
class Response:
    """What A is made of. `HarmonicSystem` describes the attributes."""

    blocks: np.ndarray
    rows: Sequence[tuple[int, str]]
    prior: HarmonicPrecision
    fields: Sequence[Field]
    observations: Sequence[Observation]
    band_lmax: Sequence[int]
    deviations: Sequence[Deviation]
    layered: Sequence[NoiseField]

    def operators(self, dtype: type | None = None) -> tuple[Operator, tuple[Operator, ...]]:
        """The mixing, whose results have the precision `dtype`, and one synthesis per band."""
        variation = Variation.of(self.deviations, self.fields, self.observations, self.band_lmax)
        bands = range(len(self.observations))
        skies = [o.synthesis(lmax, o.needed) for o, lmax in zip(self.observations, variation.band_lmax, strict=True)]
        layers = [[self._layer(field) for field in self.layered if field.band == band] for band in bands]
        # Each band's part of the target holds its sky, and then any noise that has transforms of its own.
        transforms = [[sky, *(layer.to_maps for layer in own)] for sky, own in zip(skies, layers, strict=True)]
        target = ProductSpace(transform.domain for own in transforms for transform in own)
        mixing: Operator = PerDegree(self._table(), self.prior.space, target, dtype)
        if variation.in_pixels:
            first: list[list[Operator]] = [[Diagonal(transform.domain) for transform in own] for own in transforms]
            for band in variation.in_pixels:
                first[band][0] = skies[band]
                skies[band] = Diagonal(skies[band].target)
            mixing = BlockDiagonal([operator for own in first for operator in own]) @ mixing
        syntheses = tuple(overlay(self.observations[band].filtered(skies[band]), layers[band]) for band in bands)
        if self.deviations:
            band_space = ProductSpace(synthesis.domain for synthesis in syntheses)
            mixing += variation.mixing(self.prior, band_space, [sky.domain.size for sky in skies], dtype)
        return mixing, syntheses

    def _layer(self, field: NoiseField) -> Layer:
        observation = self.observations[field.band]
        noise = field.noise
        grid = observation.geometry
        lmax = min(noise.lmax, self.band_lmax[field.band])
        part = slice(noise.rows.start * grid.pixels.size, noise.rows.stop * grid.pixels.size)
        assert noise.modulation is not None
        return Layer(grid.synthesis(lmax, noise.stokes, observation.seen[noise.rows]), part, noise.modulation.ravel())

    def _table(self) -> np.ndarray:
        """`blocks`, with the columns of layered noise moved to rows of their own, after those of their band."""
        if not self.layered:
            return self.blocks
        every = np.arange(len(self.fields))
        is_sky = ~np.isin(every, [index for field in self.layered for index in field.fields])
        table = []
        for band, observation in enumerate(self.observations):
            kinds = FIELDS[observation.stokes]
            table += [self.blocks[:, self.rows.index((band, kind))] * is_sky for kind in kinds]
            for index in (index for field in self.layered if field.band == band for index in field.fields):
                table.append(self.blocks[:, self.rows.index((band, self.fields[index].kind))] * (every == index))
        return np.stack(table, axis=1)
