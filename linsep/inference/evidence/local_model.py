"""The evidence if each part of the sky were a whole sky of its own depth, which makes it a sum over multipoles.

That is close wherever a mode is small beside the features of the mask. The model steers: it is the control variate of
the probes, and the Fisher matrix until they have measured it. Where the maximum lies does not depend on it.

*Cells* are the variances that can change, in one vector: the prior's per (group, field), then each band's noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...operators.healpix import Healpix, pixels_holding
from ...operators.small_matrices import scaled_inverse
from ...system import System
from .basis import Basis, basis_of

SAMPLED_PIXELS = 4096
MOST_PATTERNS = 8  # of which bands observe a pixel
DEPTHS = 6  # shared among the patterns by their area
RIDGE = 1e-13  # for free modes where nothing is observed


@dataclass(frozen=True)
class Regions:
    """Classes of pixels: the `area` of each as a share of the sky, and its `weights` per steradian in each row."""

    area: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, system: System, basis: Basis) -> "Regions":
        weights = _sampled_weights(system, basis)
        patterns, which, counts = np.unique(weights > 0, axis=0, return_inverse=True, return_counts=True)
        common = np.argsort(-counts, kind="stable")[:MOST_PATTERNS]
        nearest = (patterns[:, None] != patterns[common]).sum(axis=2).argmin(axis=1)[which.reshape(-1)]
        classes = []
        for index, pattern in enumerate(patterns[common]):
            members = weights[nearest == index]
            depth = (members[:, pattern] / members[:, pattern].mean(axis=0)).sum(axis=1)
            parts = int(np.ceil(DEPTHS * len(members) / len(weights))) if np.ptp(depth) > 1e-3 else 1
            classes += [part * pattern for part in np.array_split(members[np.argsort(depth)], min(parts, len(depth)))]
        return cls(np.array([len(c) / len(weights) for c in classes]), np.array([c.mean(axis=0) for c in classes]))


def _sampled_weights(system: System, basis: Basis) -> np.ndarray:
    """(pixel, row), at pixels spread evenly over the finest grid."""
    finest, size = system.geometry, system.geometry.pixels.whole_size
    steps = np.arange(SAMPLED_PIXELS)
    chosen = np.arange(size) if size <= len(steps) else ((steps + steps * 0.618034 % 1) * size / len(steps)).astype(int)
    columns = []
    for band, kind in basis.rows:
        weights, grid, pixels = system.observations[band].noise.weights, system.observations[band].geometry, chosen
        if isinstance(grid, Healpix) and isinstance(finest, Healpix) and grid is not finest:
            pixels = pixels_holding(grid.nside, finest.nside, chosen)
        own = weights[0] if kind == "T" else weights[-2:].mean(axis=0)
        columns.append(grid.pixels.gather(own)[pixels].astype(np.float64) / grid.pixel_area)
    return np.column_stack(columns)


@dataclass(frozen=True)
class Information:
    """The Fisher matrix of the logarithms of the cells, with no coupling between groups.

    Attributes:
        prior: (group, field, field).
        cross: (group, field, band).
        noise: (band, band).
    """

    prior: np.ndarray
    cross: np.ndarray
    noise: np.ndarray

    def between(self, directions: np.ndarray) -> np.ndarray:
        """The matrix of the parameters that move the cells along the columns of `directions`."""
        groups, fields, bands = self.cross.shape
        first, last = directions[:-bands], directions[-bands:]
        cross = first.T @ self.cross.reshape(-1, bands) @ last
        within = first.T @ (self.prior @ first.reshape(groups, fields, -1)).reshape(first.shape)
        return within + cross + cross.T + last.T @ self.noise @ last

    def plus(self, prior: np.ndarray) -> "Information":
        return replace(self, prior=self.prior + prior)


@dataclass(frozen=True)
class LocalModel:
    """With W = Π − U K⁻¹Uᵀ, the share of each white mode that the data determine:

    Attributes:
        determined: The table of W, averaged over the sky.
        squared: The table (cell, field) of the squares of its diagonal, likewise.
        probed: (group, field, field): the model's value of `Column.squares`.
        trace: Per cell, γ = tr W for the prior and n − tr(K⁻¹F) for a band: what χ² would be on average.
    """

    determined: np.ndarray
    squared: np.ndarray
    probed: np.ndarray
    trace: np.ndarray
    information: Information

    @classmethod
    def of(cls, system: System, basis: Basis, regions: Regions, noise: np.ndarray | None = None) -> "LocalModel":
        """`noise` holds each band's variance over that which `regions` saw, and is None unless some are fitted."""
        root, bands = basis.root(system), len(system.observations)
        cells, fields = basis.held.shape
        held, precision = basis.held[:, :, None] * np.eye(fields), root.mT @ root
        to_band = np.eye(bands)[[band for band, _ in basis.rows]]
        a, b = basis.twist or (np.eye(fields),) * 2
        determined, prior, probed = np.zeros((3, cells, fields, fields))
        cross, within, absorbed = np.zeros((cells, fields, bands)), np.zeros((bands, bands)), np.zeros(bands)
        counted = np.zeros(bands)
        for area, weights in zip(regions.area, regions.weights, strict=True):
            response = basis.response * np.sqrt(weights / (1 if noise is None else to_band @ noise))[:, None]
            covariance = scaled_inverse(precision + response.mT @ response, RIDGE)
            w = held - root @ covariance @ root.mT
            mixed = a.mT @ w @ b.mT
            determined += area * w
            prior += area * ((a.mT @ w @ a) * (b @ w @ b.mT) + mixed * mixed.mT) / 4
            probed += area * (a.mT @ w) * (b @ w)
            if noise is not None:
                leak, fitted = root @ covariance @ response.mT, response @ covariance @ response.mT
                seen, count = response.any(axis=2), area * basis.multiplicity
                cross += area * ((a.mT @ leak) * (b @ leak)) @ to_band / 2
                left = seen[:, :, None] * np.eye(len(weights)) - fitted
                within += to_band.T @ np.tensordot(count, left**2, 1) @ to_band / 2
                absorbed += count @ np.einsum("lrr->lr", fitted) @ to_band
                counted += count @ seen @ to_band
        data = np.array([observation.noise.count for observation in system.observations])
        within += np.diag(np.maximum(data - counted, 0)) / 2  # pixels in excess of the modes hold noise alone
        gamma = basis.by_group(np.einsum("lii->li", b @ determined @ a))
        information = Information(basis.by_group(prior), basis.by_group(cross), within)
        return cls(
            determined,
            2 * np.einsum("lii->li", prior),
            basis.by_group(probed),
            np.append(gamma, np.maximum(data - absorbed, 1)),
            information,
        )


def whole_sky_inverse_covariance(system: System, weights: np.ndarray) -> np.ndarray:
    """The table (degree, field, field) of AᵀΣ⁻¹A on a whole sky whose rows have these `weights` per steradian."""
    basis = basis_of(system)
    root = basis.root(system)
    determined = LocalModel.of(system, basis, Regions(np.ones(1), weights[None])).determined
    return (root.mT @ determined @ root)[basis.cell]
