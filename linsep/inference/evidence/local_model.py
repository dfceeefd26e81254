"""The evidence if each part of the sky were a whole sky of its own depth, which makes it a sum over multipoles.

That is close wherever a mode is small beside the features of the mask. The model steers: it gives the Fisher matrix
wherever the probes bear it out, and it is their control variate. Where the maximum lies does not depend on it.

For one mode, let z hold the white sky and the white noise. The fit leaves of it the residual ρ = Pz, where P is the
projector 1 − (U; −B) K⁻¹ (U; −B)ᵀ and B = N^(−½)A. The statistic of each element is (aᵀρ)(bᵀρ) for two vectors a and b.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...operators.small_matrices import scaled_inverse
from ...system import System
from .basis import Basis, basis_of
from .directions import Directions

SAMPLED_PIXELS = 4096
MOST_PATTERNS = 8  # of which bands observe a pixel
DEPTHS = 6  # shared among the patterns by their area
RIDGE = 1e-13  # for free modes where nothing is observed


@dataclass(frozen=True)
class Regions:
    """Classes of pixels: each one's `area` as a share of the sky, and its `depths`, each row's weight over the mean."""

    area: np.ndarray
    depths: np.ndarray

    @classmethod
    def of(cls, basis: Basis) -> Regions:
        weights = _sampled_weights(basis) / basis.weights.clip(1e-300)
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


def _sampled_weights(basis: Basis) -> np.ndarray:
    """(pixel, row): the weight per steradian, at pixels spread evenly over the sky."""
    sky = basis.system.geometry.whole_sky(basis.sky_lmax)
    size = sky.pixels.whole_size
    steps = np.arange(SAMPLED_PIXELS)
    chosen = np.arange(size) if size <= len(steps) else ((steps + steps * 0.618034 % 1) * size / len(steps)).astype(int)
    columns = []
    for band, kind in basis.rows:
        observation = basis.system.observations[band]
        weights = observation.noise.weights
        own = (weights[0] if kind == "T" else weights[-2:].mean(axis=0)) / observation.geometry.areas
        columns.append(sky.pixels.gather(observation.geometry.values_at(own, sky))[chosen].astype(np.float64))
    return np.column_stack(columns)


def residual_projector(basis: Basis, response: np.ndarray) -> np.ndarray:
    """The table of P for the whitened `response` B."""
    stack = np.concatenate([basis.root, -response], axis=1)
    projector = np.eye(stack.shape[1]) - stack @ scaled_inverse(stack.mT @ stack, RIDGE) @ stack.mT
    return projector @ projector  # which restores the digits of the entries that are nearly zero


class EvenSky:
    """A whole sky with the same `weights` everywhere, which are given per row, or per shell and row.

    Attributes:
        first, second: The tables (shell, entry of z, element) of Pa and Pb.
        seen: The table (shell, row) of the modes in which the bands measure something of the model.
        counted: The table (shell, element) of the statistics that `first` and `second` stand for.
    """

    def __init__(self, directions: Directions, weights: np.ndarray) -> None:
        basis = directions.basis
        self.response = basis.whitened_response(weights)
        self.projector = residual_projector(basis, self.response)
        self.seen = np.asarray(self.response.any(axis=2))
        self._directions = directions
        fields = directions.priors
        rows = directions.noise
        mixing = directions.mixing
        a = np.zeros((len(basis.ell), rows.stop, mixing.stop))
        a[:, fields, fields] = basis.field_axes[0]
        a[:, rows, rows] = self.seen[:, :, None] * np.eye(len(basis.rows))
        b = a.copy()
        b[:, fields, fields] = basis.field_axes[1].mT
        if directions.moves_mixing:
            a[:, rows, mixing] = (np.sqrt(weights) * basis.shell_transfer)[:, :, None] * directions.row_changes.T
            b[:, fields, mixing] = 2 * basis.inverse_root_table.mT @ directions.field_changes.T
        self.first = self.projector @ a
        self.second = self.projector @ b
        self.counted = np.ones(directions.table.shape[:2], bool)
        self.counted[:, fields] = basis.held

    @property
    def mean(self) -> np.ndarray:
        """The table of the statistics' mean per mode."""
        return self.counted * np.einsum("lze,lze->le", self.first, self.second)

    def statistics(self, products: np.ndarray) -> np.ndarray:
        """Their table for modes whose Σ z zᵀ is the table `products`."""
        return np.einsum("lze,lze->le", self.first, products @ self.second)

    @cached_property
    def information(self) -> np.ndarray:
        """The table (shell, element, element) of the Fisher matrix per mode."""
        first = self.first * self.counted[:, None, :]
        mixed = first.mT @ self.second
        return ((first.mT @ first) * (self.second.mT @ self.second) + mixed * mixed.mT) / 4


class LocalModel:
    """The `skies` of all the `regions` together."""

    def __init__(self, directions: Directions, regions: Regions) -> None:
        self.directions = directions
        self.basis = basis = directions.basis
        self.area = regions.area
        self.skies = [EvenSky(directions, depths * basis.weights) for depths in regions.depths]
        self.modes = self.area[:, None] * basis.multiplicity  # (region, shell)
        # Pixels in excess of the modes hold noise alone. They are entered under the first row of their band.
        counted = np.einsum("kl,klr->r", self.modes, [sky.seen for sky in self.skies])
        data = [observation.noise.count for observation in basis.system.observations]
        self._excess = np.zeros(len(basis.rows))
        self._excess[basis.first_rows] = np.maximum(data - np.bincount(basis.row_bands, counted), 0)

    def _summed(self, tables: list[np.ndarray]) -> np.ndarray:
        return np.einsum("kl,kl...->l...", self.modes, tables)

    @cached_property
    def mean(self) -> np.ndarray:
        """The table of the statistics' mean over skies drawn from the model. For a prior it is γ."""
        rows = self.directions.noise
        lacking = self.basis.noise_deficit[:, :, None]
        table = self._summed(
            [s.mean - (s.first[:, rows] * s.second[:, rows] * lacking).sum(axis=1) for s in self.skies]
        )
        table[0, rows] += self._excess
        return table

    @cached_property
    def information(self) -> np.ndarray:
        """The table (shell, element, element) of the Fisher matrix."""
        table = self._summed([sky.information for sky in self.skies])
        table[0, self.directions.noise, self.directions.noise] += np.diag(self._excess) / 2
        return table

    def fisher(self, mean_products: np.ndarray | None = None) -> np.ndarray:
        """That of the parameters. `mean_products` is the table of Σ c cᵀ, if an element moves the mean of z by c a."""
        information = self.information
        if mean_products is not None:
            overlaps = np.tensordot(self.area, [sky.first.mT @ sky.first for sky in self.skies], 1)
            information = information + overlaps * mean_products
        return self.directions.between(information)

    def control(self, products: np.ndarray) -> np.ndarray:
        """By how much the statistics of a probe should exceed their mean, given its `Basis.random_products`."""
        rows = self.directions.noise
        amplitude = np.ones(products.shape[:2])
        amplitude[:, rows] = np.sqrt(1 - self.basis.noise_deficit)
        products = products * amplitude[:, :, None] * amplitude[:, None, :]
        table = np.tensordot(self.area, [sky.counted * sky.statistics(products) for sky in self.skies], 1)
        # The χ² of the signs themselves is fixed, so only what the fit takes from it varies.
        seen = np.tensordot(self.area, [sky.seen for sky in self.skies], 1)
        table[:, rows] -= seen * np.einsum("lii->li", products)[:, rows]
        return table

    @cached_property
    def uncontrolled_share(self) -> np.ndarray:
        """For each parameter, the variance of a probe after the control, over the statistical variance."""
        table = self.directions.table
        roots = [np.sqrt(np.abs((table * (sky.information @ table)).sum(axis=1))) for sky in self.skies]
        controlled = self.basis.multiplicity @ np.tensordot(self.area, roots, 1) ** 2
        whole = self._summed([root**2 for root in roots]).sum(axis=0)
        return np.maximum(whole - controlled, 0) / np.diag(self.fisher()).clip(1e-300)

    def determined(self) -> tuple[np.ndarray, np.ndarray]:
        """Of W, the share of each white mode that the data determine: its table, and that of its diagonal squared."""
        fields = self.directions.priors
        held = self.basis.held[:, :, None] * self.basis.held[:, None, :]
        mean = np.tensordot(self.area, [sky.projector[:, fields, fields] for sky in self.skies], 1)
        squared = 2 * np.einsum("lii->li", self.information)[:, fields] / self.basis.multiplicity[:, None]
        return held * mean, squared


def whole_sky_inverse_covariance(system: System, weights: np.ndarray) -> np.ndarray:
    """The table (degree, field, field) of AᵀΣ⁻¹A on a whole sky whose rows have these `weights` per steradian."""
    basis = basis_of(system, range(max(field.lmax for field in system.fields) + 1))
    fields = slice(len(basis.fields))
    determined = residual_projector(basis, basis.whitened_response(weights))[:, fields, fields]
    return (basis.root.mT @ determined @ basis.root)[basis.shell]
