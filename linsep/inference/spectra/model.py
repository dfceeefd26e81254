"""A model of H that is cheap to apply, and whose traces are known exactly.

Each part of the sky is taken as a whole sky of its own depth k, where H is a table h_k. With smooth windows w_k,

    H̃ = Σ_k G_k Yᵀ w_k Y G_kᵀ,    G_k G_kᵀ = h_k

and Y the scalar transform. Probes then measure only H − H̃, so the model lowers their noise and cannot bias them.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import ducc0
import numpy as np
from numpy.polynomial import legendre

from ..evidence.local_model import whole_sky_inverse_covariance
from .binning import Layout, dl_to_cl
from .fields import Fields

# Three depths interpolate h to a few per cent. They span these quantiles of the observed pixels,
DEPTH_QUANTILES = (0.1, 0.97)
DEPTHS = 3
EVEN = 1.5  # unless those differ by less than this factor, when one depth does.


class SkyModel:
    """H̃ for some `Fields`.

    Attributes:
        area: The share of the sky under each window.
        tables: (depth, multipole, field, field): h_k.
        scale: The table (multipole, field) of the root of H̃'s diagonal, on the observed sky.
    """

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        geometry = fields.system.geometry
        depths, windows = _depth_windows(fields)
        self._weighted_windows = windows * geometry.areas
        self.solid_angle = geometry.pixels.whole_size * geometry.pixel_area if geometry.is_flat else geometry.sky_area
        self.area = geometry.pixels.sum(self._weighted_windows, axis=1) / self.solid_angle
        self._overlap = geometry.pixels.sum(windows[:, None] * self._weighted_windows, axis=2) / self.solid_angle
        self.tables = np.array([_uniform_sky(fields, depth) for depth in depths])
        self.scale = np.sqrt(np.einsum("k,klii->li", self.area, self.tables) / self.area.sum())
        # The root is taken of the correlations, so that fields in very different units lose no digits.
        inverse = np.divide(1, self.scale, out=np.zeros_like(self.scale), where=self.scale > 0)
        values, vectors = np.linalg.eigh(self.tables * inverse[:, :, None] * inverse[:, None, :])
        self._roots = self.scale[:, :, None] * ((vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT)
        # On a flat patch the traces of a window have no closed form, so there it counts as its mean.
        self._is_isotropic = not geometry.is_flat

    def apply(self, stack: np.ndarray) -> np.ndarray:
        fields = self.fields
        transform = fields.system.geometry.synthesis(len(fields.count) - 1)
        total = np.zeros(stack.shape)
        for root, window, area in zip(self._roots, self._weighted_windows, self.area, strict=True):
            rows = fields.multiply(root.mT, stack)
            if self._is_isotropic:
                rows = np.array(transform.T.apply_many([window * row for row in transform.apply_many(list(rows))]))
            else:
                rows *= area
            total += fields.multiply(root, rows)
        return total

    @property
    def trace(self) -> np.ndarray:
        """The table (multipole, field, field) of Σ_m H̃."""
        return self.fields.count[:, None, None] * np.tensordot(self.area, self._roots @ self._roots.mT, 1)

    @cached_property
    def determined(self) -> np.ndarray:
        """The table (multipole, field) of the share of each mode's variance that the data determine."""
        return self.scale**2 * np.einsum("lii->li", self.fields.covariance)

    def total_power(self, field: int, spans: list[slice]) -> np.ndarray:
        """The D_l of signal and noise together in each bin of one field. Adding as much again doubles its error."""
        inverse_power = self.tables[:, :, field, field] * dl_to_cl(len(self.fields.count))
        squares, cubes = (self.fields.count * (self.area @ inverse_power**power) for power in (2, 3))
        return np.array([squares[span].sum() / cubes[span].sum() for span in spans])

    def effective_area(self, field: int, span: slice) -> float:
        """In steradians, the evenly observed area that would measure a bin of one field as well."""
        level = self.tables[:, span, field, field].sum(axis=1)
        level = level / level.max() if level.any() else np.ones(len(level))
        return float(self.solid_angle * (level @ self.area) ** 2 / (level @ self._overlap @ level))

    def fisher(self, layout: Layout) -> np.ndarray:
        """(band power, spectrum, multipole): ½ tr(P_a H̃ P_l H̃), where P_l raises one C_l of one spectrum."""
        first, second = np.transpose(layout.pairs)
        shape = dl_to_cl(layout.multipoles)
        rows = np.zeros((layout.size, len(first), layout.multipoles))
        for left, right, coupling in self._couplings():
            for (binning, xy), places, symmetry in zip(
                layout.spectra, layout.places.values(), layout.symmetry, strict=True
            ):
                f, g = binning.spectra[xy]
                sources = shape[:, None, None] * left[:, f, :, None] * right[:, g, None, :]
                for place, span in zip(places, binning.spans, strict=True):
                    spread = coupling(sources, span)
                    products = left @ spread @ right.mT
                    rows[place] += (
                        symmetry * layout.symmetry * (products[:, first, second] + products[:, second, first]).T
                    )
        return rows

    def _couplings(self) -> Iterator[tuple[np.ndarray, np.ndarray, _Coupling]]:
        for j, k in product(range(len(self._roots)), repeat=2):
            if self._is_isotropic:
                yield self._roots[j], self._roots[k], _Coupling(self._coupling_matrix(j, k))
            else:
                yield self._roots[j], self._roots[k], _Coupling(self.fields.count * self.area[j] * self.area[k])

    def _coupling_matrix(self, j: int, k: int) -> np.ndarray:
        """Σ_mm' (Yᵀw_jY)(Yᵀw_kY) = (2l + 1)(2l' + 1)/8π ∫ P_l P_l' ξ dx, with ξ the windows' correlation function."""
        cosines, weights, polynomials = self._quadrature
        modes, coefficients = self._window_coefficients
        correlation = legendre.legval(cosines, modes.sum_by_degree(coefficients[j] * coefficients[k]))
        return (polynomials.T * (weights * correlation / (8 * np.pi))) @ polynomials

    @cached_property
    def _quadrature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Gauss-Legendre nodes and weights that are exact for that integral, and (2l + 1) P_l at the nodes."""
        count = self.fields.count
        nodes = 2 * len(count)
        cosines = np.cos(ducc0.misc.GL_thetas(nodes))
        return (
            cosines,
            ducc0.misc.GL_weights(nodes, 1) / (2 * np.pi),
            legendre.legvander(cosines, len(count) - 1) * count,
        )

    @cached_property
    def _window_coefficients(self) -> tuple:
        geometry = self.fields.system.geometry
        lmax = 2 * (len(self.fields.count) - 1)
        return geometry.modes(lmax), list(map(geometry.synthesis(lmax).apply_adjoint, self._weighted_windows))


class _Coupling:
    """A matrix between multipoles, or its diagonal alone, applied to the part `span` of a table."""

    def __init__(self, matrix: np.ndarray) -> None:
        self._matrix = matrix

    def __call__(self, table: np.ndarray, span: slice) -> np.ndarray:
        if self._matrix.ndim == 2:
            return np.tensordot(self._matrix[:, span], table[span], 1)
        result = np.zeros(table.shape)
        result[span] = self._matrix[span, None, None] * table[span]
        return result


def _depth_windows(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """A few depths relative to the bands' means, and for each the map (depth, pixel) that interpolates linearly."""
    system = fields.system
    pixels = system.geometry.pixels
    relative = [
        weights / (mean * system.geometry.areas)
        for observation in system.observations
        if observation.geometry.pixels == pixels
        for weights, mean in zip(observation.noise.weights, observation.mean_weight, strict=True)
        if mean > 0
    ]
    depth = sum(relative, np.zeros(pixels.size)) / len(relative)
    whole = pixels.gather(depth)
    shallow, deep = np.quantile(whole[whole > 0], DEPTH_QUANTILES)
    if deep < EVEN * shallow:
        return np.ones(1), (depth > 0)[None] * 1.0
    depths = np.geomspace(max(shallow, deep / 30), deep, DEPTHS)
    return depths, np.array([np.interp(depth, [0, *depths], unit) for unit in np.eye(DEPTHS + 1)[1:]])


def _uniform_sky(fields: Fields, depth: float) -> np.ndarray:
    """The table of H on a whole sky on which every band has `depth` times its mean weight."""
    table = fields.table(whole_sky_inverse_covariance(fields.system, depth * fields.system.row_weights))
    is_seen = np.einsum("lii->li", table) > 0
    return table * is_seen[:, :, None] * is_seen[:, None, :]
