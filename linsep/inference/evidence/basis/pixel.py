"""Pixel unknowns as tables. A prior on pixels has one θ, so a sum over a map is entered under the first shell."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.fft

from ....errors import InputError
from ....operators.base import BlockDiagonal, Diagonal, FromFunctions, Operator
from ....operators.harmonic import PerDegree
from ....operators.patch import Patch
from ....operators.per_pixel import PerPixel
from ....operators.smoothing import SquaredLaplacian
from ....solvers.logdet import Reference
from ....system import PixelSystem, System
from .base import Basis, factorised, joined_products

DIAGONAL_SHARE = 0.8  # the diagonal of LᵀL, which `prior.diagonal` puts at 1


class PixelBasis(Basis):
    """A HEALPix map has more pixels than modes up to its lmax. The rest form a last shell."""

    is_per_degree = False
    system: PixelSystem

    def __init__(self, system: PixelSystem, edges: Iterable[float]) -> None:
        geometry = system.geometry
        rows = [(band, "T") for band in range(len(system.observations))]
        super().__init__(system, geometry.modes(geometry.lmax), rows, edges)
        roots = system.prior.root_spectrum[self.middle]
        self._has_rest = geometry.pixels.whole_size > self.multiplicity.sum()
        if self._has_rest:
            self.multiplicity = np.append(self.multiplicity, geometry.pixels.whole_size - self.multiplicity.sum())
            self.ell = np.append(self.ell, self.ell[-1] + 1)
            self.first_ell = np.append(self.first_ell, self.ell[-1])
            roots = np.vstack([roots, roots[-1]])
        identity = np.broadcast_to(np.eye(len(self.fields)), (len(roots), *[len(self.fields)] * 2))
        self.root = roots[:, None, :] * identity
        self.field_axes = identity, identity
        self.held = roots > 1e-9 * roots.max(axis=0)
        # A coefficient is √Ω times an orthonormal combination of pixels.
        mixing = system.mixing.blocks.mean(axis=2) * geometry.pixel_area**0.5
        self.response = np.broadcast_to(mixing, (len(self.ell), *mixing.shape))

    @cached_property
    def _rank(self) -> np.ndarray:
        """For each field, the number of modes that its prior holds."""
        lost = np.bincount([field for field, _ in self._lost_dipoles], minlength=len(self.fields))
        return self.system.prior.ranks_by_map - lost

    @cached_property
    def unheld(self) -> np.ndarray:  # type: ignore[override]
        removed = [len(patterns) for patterns in self._unheld_patterns]
        return self.system.prior.held * (self.system.geometry.pixels.whole_size - self._rank - removed)

    @cached_property
    def _unheld_patterns(self) -> list[np.ndarray]:
        """For each field, orthonormal white maps that no sky gives: the constant, and L⁺ of the lost dipoles."""
        system = self.system
        geometry = system.geometry
        ones = np.ones(system.space.size)
        sizes = np.abs(self._maps(system.prior.root.apply_adjoint(ones))).max(axis=1)
        patterns = []
        for field, size in enumerate(sizes):
            is_null = system.prior.held[field] and size < 1e-9 * self.root[:, field, field].max()
            own = [self._maps(ones)[0]] if is_null else []
            own += [geometry.synthesis(geometry.lmax).apply(image) for image in self._whitened_dipoles(field)]
            patterns.append(np.linalg.qr(np.reshape(own, (len(own), geometry.pixels.size)).T).Q.T)
        return patterns

    def _whitened_dipoles(self, field: int) -> np.ndarray:
        """The coefficients of U⁺Q, as rows, for orthonormal maps Q of the field's lost dipoles."""
        geometry = self.system.geometry
        patterns = [pattern for own, pattern in self._lost_dipoles if own == field]
        if not patterns:
            return np.zeros((0, self.modes.size))
        inverse_root = np.append(0, geometry.pixel_area**0.5 / self.system.prior.root_spectrum[1:, field])
        analysis = PerDegree(inverse_root, self.modes) @ geometry.synthesis(geometry.lmax).T
        return np.ascontiguousarray((analysis @ np.linalg.qr(np.column_stack(patterns)).Q).T)

    @cached_property
    def _lost_dipoles(self) -> list[tuple[int, np.ndarray]]:
        """(field, map) for each dipole that the bands' offsets take from a component that has a prior."""
        system = self.system
        if system.absorbed is None or not system.absorbed.lost_count:
            return []
        levels = system.geometry.zero_levels(dipole=True)
        lost = []
        for field in np.flatnonzero(system.prior.held):
            for pattern in map(levels.apply, np.eye(levels.domain.size)[1:]):
                x = system.space.zeros()
                x[system.space.slices[field]] = pattern
                if np.abs(system.restrict(x)[system.space.slices[field]]).max() < 1e-3:
                    lost.append((int(field), pattern))
            if not isinstance(system.prior.parts[field], SquaredLaplacian):
                raise InputError(
                    f"component {self.fields[field].component!r}: the evidence cannot take its sparse prior while the "
                    "bands' offsets absorb some of the sky's modes; leave out the offsets of one band"
                )
        return lost

    def _maps(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(self.fields), -1)

    def _field_signs(self, field: int, rng: np.random.Generator) -> np.ndarray:
        return self.system.geometry.pixels.signs(rng)

    def operator(self, table: np.ndarray) -> Operator:
        geometry = self.system.geometry
        synthesis = BlockDiagonal([geometry.synthesis(geometry.lmax)] * len(self.fields))
        excess = PerDegree((table - table[-1])[self.shell] * geometry.pixel_area, synthesis.domain)
        return synthesis @ excess @ synthesis.T + PerPixel(table[-1][:, :, None], geometry.pixels)

    def only_held(self, white: np.ndarray) -> np.ndarray:
        maps = self._maps(white) * self.system.prior.held[:, None]
        for own, patterns in zip(maps, self._unheld_patterns, strict=True):
            own -= (patterns @ own) @ patterns
        return maps.reshape(-1)

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        table = np.zeros(self.held.shape)
        table[0] = np.einsum("fp,fp->f", self._maps(a), self._maps(b))
        return table

    def scaled(self, factors: np.ndarray, white: np.ndarray, transposed: bool = False) -> np.ndarray:
        return (self._maps(white) * factors[0][:, None]).reshape(-1)

    def random_products(self, white: np.ndarray, noise: Iterable[np.ndarray]) -> np.ndarray:
        observation = self.system.observations[0]
        maps = np.vstack([self._maps(white), *noise])
        modes = (self.coefficients(observation, row * observation.geometry.pixel_area**0.5)[0] for row in maps)
        products = joined_products(self, modes)
        if self._has_rest:
            products = np.concatenate([products, [maps @ maps.T - products.sum(axis=0)]])
        return products - self.multiplicity[:, None, None] * np.eye(len(maps))

    def carried(self, x: np.ndarray, earlier: Basis, growth: np.ndarray | None = None) -> np.ndarray:
        return self.system.restrict(x if growth is None else self.scaled(growth, x))

    def stiffened(self, factor: float) -> System:
        return replace(self.system, prior=self.system.prior.scaled(np.array(factor)))

    def by_coverage(self, hidden: np.ndarray, slope: np.ndarray, mean: float) -> tuple[Operator, float]:
        grid = self.system.geometry
        coverage = np.mean([observation.seen[0] for observation in self.system.observations], axis=0)
        modes = self.multiplicity * coverage.mean()  # on the sphere, the modes of one l are spread evenly
        if isinstance(grid, Patch):
            down, across = (scipy.fft.dct(np.eye(size), axis=0, norm="ortho") ** 2 for size in grid.grid)
            modes = np.bincount(self.shell, grid.from_alm(down @ coverage.reshape(grid.grid) @ across.T, grid.lmax))
        operator, trace = super().by_coverage(hidden, slope, 0.0)
        where_seen = self.operator(slope) @ Diagonal(self.system.space, np.tile(coverage, len(self.fields)))
        return operator + where_seen, trace + float(modes @ np.einsum("lii->l", slope))

    @property
    def has_even_reference(self) -> bool:
        return not self._has_rest and bool(self.system.flat.live.all())

    def reference(self) -> Reference:
        """K with each band's weight spread evenly over the sky, or failing that, with each pixel on its own."""
        reference = self._even_reference() if self.has_even_reference else self._local_reference()
        return _without_lost_modes(reference, self.system)

    def _even_reference(self) -> Reference:
        geometry = self.system.geometry
        prior = self.system.prior.root_spectrum[:, None, :] ** 2 * np.eye(len(self.fields))
        inverse, root, logarithms = factorised(self.system.information.mean(axis=2) + prior)
        transform = BlockDiagonal([geometry.synthesis(geometry.lmax)] * len(self.fields))

        def on_pixels(table: np.ndarray) -> Operator:
            return transform @ PerDegree(table * geometry.pixel_area, transform.domain) @ transform.T

        return Reference(on_pixels(inverse), on_pixels(root), float(logarithms.sum()))

    def _local_reference(self) -> Reference:
        system = self.system
        live = system.flat.live.T
        prior = DIAGONAL_SHARE * system.prior.diagonal.T[:, None, :] * np.eye(len(self.fields))
        blocks = (system.information.transpose(2, 0, 1) + prior) * (live[:, :, None] & live[:, None, :])
        inverse, root, logarithms = factorised(blocks)

        def on_pixels(table: np.ndarray) -> Operator:
            return PerPixel(table.transpose(1, 2, 0), system.geometry.pixels)

        return Reference(on_pixels(inverse), on_pixels(root), float(logarithms.sum()))

    @property
    def free_modes(self) -> int:
        return int(self.system.dimension - self._rank.sum())

    def prior_log_determinant(self) -> float:
        """Without the dipoles Q, the determinant gains the factor det(QᵀS⁺Q)."""
        images = map(self._whitened_dipoles, range(len(self.fields)))
        return float(self.system.prior.log_determinant + sum(np.linalg.slogdet(own @ own.T)[1] for own in images))


def _without_lost_modes(reference: Reference, system: PixelSystem) -> Reference:
    """P on the subspace Qᵀx = 0 that offsets leave to the components, where det P gains the factor det(QᵀP⁻¹Q)."""
    if system.absorbed is None or not system.absorbed.lost_count:
        return reference
    space = system.space
    rng = np.random.default_rng(0)
    trials = [space.normal(rng) for _ in range(system.absorbed.lost_count)]
    lost = np.column_stack([x - system.absorbed.projector.apply_adjoint(x) for x in trials])
    constraints = np.linalg.qr(lost).Q.T
    images = np.array([reference.inverse.apply(np.ascontiguousarray(row)) for row in constraints])
    gram = images @ constraints.T
    solved = np.linalg.solve(gram, images)

    def project(r: np.ndarray) -> np.ndarray:
        return r - (solved @ r) @ constraints

    projector = FromFunctions(space, space, project, lambda x: x - (constraints @ x) @ solved)
    known = reference.log_determinant + float(np.linalg.slogdet(gram)[1])
    return Reference(projector.T @ reference.inverse @ projector, projector @ reference.root, known)
