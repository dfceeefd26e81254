"""What fitted offsets and templates take from the components, when the unknowns are pixels.

Marginalising over their amplitudes a turns K₀ into K = K₀ − VΓ⁻¹Vᵀ, with V = AᵀN⁻¹T and Γ = TᵀN⁻¹T. By Woodbury,

    K⁻¹ = K₀⁻¹ + R Σ⁻¹ Rᵀ,        R = K₀⁻¹V,        Σ = Γ − VᵀR.

R a is the sky that best mimics T a. Here it is sought among all maps for a flat component, and among the templates'
own patterns for a Laplacian one. That is exact wherever the mimicry is, which is where K is weak or singular.
"""

import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
import scipy.linalg

from ...operators.base import BlockDiagonal, Diagonal, FromFunctions, FromMatrix, Operator
from ...operators.per_pixel import Elimination, PerPixel
from ...operators.pixel_precision import PixelPrecision
from ...operators.small_matrices import scaled_inverse
from ...operators.spaces import Space
from ...operators.templates import MarginalisedNoise, TemplateMaps
from ..arrays import is_good
from ..observation import Observation

log = logging.getLogger("linsep")

UNMEASURED = 1e-10  # an amplitude that keeps less than this share of its information has none


class AbsorbedModes:
    """The rule: a mode of the components that the amplitudes can absorb whole is *lost*, and is left to them.

    So a component with a constant SED has no monopole, or no dipole, if every band that sees it fits one.

    Attributes:
        lost_count: The number of lost modes.
    """

    def __init__(
        self,
        observations: Sequence[Observation],
        mixing: PerPixel,
        information: np.ndarray,
        flat: Elimination,
        prior: PixelPrecision,
    ) -> None:
        self._observations = observations
        self._mixing = mixing
        self._information = information
        self._flat = flat
        self._prior = prior
        self._geometry = observations[0].geometry
        self._held = np.flatnonzero(prior.held)
        self._templates = {
            band: o.noise.templates for band, o in enumerate(observations) if isinstance(o.noise, MarginalisedNoise)
        }
        self._level_count = max(templates.level_count for templates in self._templates.values())
        self._patterns = self._distinct_patterns()
        # The few unknowns are y = (c, a): each pattern in each Laplacian component, then each band's amplitudes.
        self._coarse = len(self._held) * len(self._patterns)
        sizes = [len(self._patterns)] * len(self._held) + [t.domain.size for t in self._templates.values()]
        self._slices = [slice(end - size, end) for end, size in zip(np.cumsum(sizes), sizes, strict=True)]
        self._space = Space("patterns and amplitudes", sum(sizes))
        self._lost, self._measured = self._split(*self._small_system(flat))
        self.lost_count = self._lost.shape[1]

    def _distinct_patterns(self) -> np.ndarray:
        """The zero levels come first. A template goes on under the mask, where a cut would be rough."""
        levels = self._geometry.zero_levels(dipole=True)
        patterns = [levels.apply(unit) for unit in np.eye(levels.domain.size)[: self._level_count]]
        if not self._held.size:
            return np.array(patterns).reshape(-1, self._geometry.pixels.size)
        # Where an SED varies, a zero level leaves the imprint of its index, which other components can take up.
        for response in self._mixing.blocks.transpose(1, 0, 2):
            spread = np.ptp(response, axis=1) / np.maximum(np.abs(response).max(axis=1), np.finfo(float).tiny)
            if spread.any():
                imprint = response[np.argmin(np.where(spread > 0, spread, np.inf))]
                patterns += [level * (imprint - imprint.mean()) for level in patterns[: self._level_count]]
        for observation in self._observations:
            for values in observation.band.templates.values():
                pattern = observation.maps.read_rows(values, "template")[0].astype(np.float64)
                pattern[~is_good(pattern)] = np.mean(pattern, where=observation.seen[0])
                if not any(np.array_equal(pattern, known) for known in patterns):
                    patterns.append(pattern)
        return np.array(patterns)

    def _maps(self, templates: TemplateMaps) -> np.ndarray:
        levels = self._patterns[: templates.level_count]
        return np.vstack([levels, *templates.fixed]) if templates.fixed else levels

    def _weight(self, band: int) -> np.ndarray:
        return self._observations[band].noise.weights[0]

    def _small_system(self, flat: Elimination) -> tuple[np.ndarray, np.ndarray]:
        """The joint system of y once the flat components are eliminated, and the same before (Γ in its a block)."""
        bands = list(self._templates)
        held = len(self._held)
        maps = [self._patterns] * held + [self._maps(templates) for templates in self._templates.values()]

        def coupling(group: int) -> np.ndarray:
            """Per pixel, the group's column of the joint matrix, in the rows of the components."""
            if group < held:
                return self._information[:, self._held[group]]
            return self._mixing.blocks[bands[group - held]] * self._weight(bands[group - held])

        before, taken = np.zeros((2, self._space.size, self._space.size))
        for g, h in combinations_with_replacement(range(len(maps)), 2):
            block = self._slices[g], self._slices[h]
            if g < held or g == h:
                weight = coupling(h)[self._held[g]] if g < held else self._weight(bands[g - held])
                before[block] = (maps[g] * weight) @ maps[h].T
            if flat.chosen.any():
                if g == h:
                    fitted = np.einsum("ijp,jp->ip", flat.inverse, coupling(g))
                taken[block] = (maps[g] * np.einsum("ip,ip->p", fitted, coupling(h))) @ maps[h].T
        for part, component in zip(self._slices, self._held, strict=False):
            rough = self._prior.parts[component].operator.apply_many(list(self._patterns))
            before[part, part] += self._prior.theta[component] * (self._patterns @ np.transpose(rough))
        after, before = (np.triu(m) + np.triu(m, 1).T for m in (before - taken, before))
        return after, before

    def _zero_levels_lost(self) -> np.ndarray:
        """As columns y. They are found from the model, because a Laplacian prior holds a dipole, if only just."""
        columns = []
        for component, level in np.ndindex(self._mixing.blocks.shape[1], self._level_count):
            response = self._mixing.blocks[:, component]
            seen = np.flatnonzero(response.any(axis=1)).tolist()
            fits = [band in self._templates and self._templates[band].level_count > level for band in seen]
            if all(fits) and not np.ptp(response, axis=1).any():
                y = self._space.zeros()
                for part, held in zip(self._slices, self._held, strict=False):
                    y[part.start + level] = held == component
                for part, band in zip(self._slices[len(self._held) :], self._templates, strict=True):
                    if band in seen:
                        y[part.start + level] = -response[band, 0]
                columns.append(y)
        return np.array(columns).reshape(-1, self._space.size).T

    def _split(self, after: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lost modes as columns y, and those of the other amplitudes, which are orthonormal under Σ."""
        c, a = slice(self._coarse), slice(self._coarse, None)
        scale = np.outer(*[np.sqrt(np.diag(before)[c])] * 2)
        inverse = np.linalg.pinv(after[c, c] / scale, hermitian=True, rtol=1e-13) / scale
        mimic = np.vstack([-inverse @ after[c, a], np.eye(self._space.size - self._coarse)])
        lost, root = self._zero_levels_lost(), scipy.linalg.cholesky(before[a, a])
        others = np.linalg.qr(root @ lost[a], mode="complete").Q[:, lost.shape[1] :]
        mimic = mimic @ scipy.linalg.solve_triangular(root, others)
        shares, vectors = np.linalg.eigh(mimic.T @ after @ mimic)
        modes, gone = mimic @ vectors, shares < UNMEASURED
        if gone.any():
            log.warning(
                "%d combination(s) of the bands' offsets and templates look exactly like the components, "
                "and are left out of the components",
                gone.sum(),
            )
        return np.hstack([lost, modes[:, gone]]), modes[:, ~gone] / np.sqrt(shares[~gone])

    def accuracy(self, least_squares: Elimination) -> float:
        """A lower bound on the true Σ over the one used here, from its value with no priors at all."""
        a = slice(self._coarse, None)
        unaided = self._small_system(least_squares)[0][a, a]
        return float(np.linalg.eigvalsh(self._measured[a].T @ unaided @ self._measured[a]).min(initial=1))

    @cached_property
    def _sky(self) -> Operator:
        """From y to the components: the patterns, and the flat components that best cancel them and T a."""
        pixels = self._geometry.pixels
        space = self._prior.space
        c = slice(self._coarse)

        def draw(y: np.ndarray) -> np.ndarray:
            maps = np.zeros((len(space.parts), pixels.size))
            for part, component in zip(self._slices, self._held, strict=False):
                np.matmul(y[part], self._patterns, out=maps[component])
            return maps.reshape(-1)

        def project(x: np.ndarray) -> np.ndarray:
            y, maps = self._space.zeros(), space.split(x)
            y[c] = np.ravel([self._patterns @ maps[component] for component in self._held])
            return y

        patterns = FromFunctions(self._space, space, draw, project)
        if not self._flat.chosen.any():
            return patterns
        nothing = FromFunctions(Space("no amplitudes", 0), pixels, lambda _: pixels.zeros(), lambda _: np.zeros(0))
        weighted = BlockDiagonal(
            [
                Diagonal(pixels, self._weight(band)) @ self._templates.get(band, nothing)
                for band in range(len(self._observations))
            ]
        )
        amplitudes = FromMatrix(np.eye(self._space.size)[self._coarse :], self._space, weighted.domain)
        source = self._mixing.T @ weighted @ amplitudes
        fit = PerPixel(-self._flat.inverse, pixels)
        if not self._coarse:
            return fit @ source
        return patterns + fit @ (source + PerPixel(self._information, pixels) @ patterns)

    @cached_property
    def correction(self) -> Operator:
        """R Σ⁻¹ Rᵀ, which turns a preconditioner for K₀ into one for K."""
        return self._sky @ FromMatrix(self._measured @ self._measured.T, self._space, self._space) @ self._sky.T

    @cached_property
    def projector(self) -> Operator:
        """Takes the lost modes out, so that the components are orthogonal to them over the determined pixels."""
        space = self._prior.space
        if not self.lost_count:
            return Diagonal(space)
        modes = self._sky @ FromMatrix(self._lost, Space("lost modes", self.lost_count), self._space)
        # Each component counts by its typical information, so that units do not matter. The floor is for a mode that
        # lies wholly on undetermined pixels.
        counted = self._flat.determined & self._geometry.to_vector(np.ones(self._geometry.shape, bool))
        typical = np.einsum("iip->i", self._information)[:, None]
        overlap = modes.T @ Diagonal(space, (typical * np.maximum(counted, 1e-12)).reshape(-1))
        gram = (overlap @ modes).dense()
        return Diagonal(space) - modes @ FromMatrix(scaled_inverse(gram), modes.domain) @ overlap
