"""Zero levels and templates, fitted together with the indices.

An offset looks like a change of index in a faint pixel, but not in a bright one. So offsets are fitted together with
one index per region, which then rests on the contrast inside the region, as the slope of a T-T plot does.

Where every band fits its offsets, a component's own zero level can be traded for them. Such levels are chosen, and
the doubt about them enters the errors of the indices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import chdtri

from .grids import Grid
from .likelihood import Likelihood, Projection, diagonal, invert
from .regions import fit_regions, region_sums

MAX_STEPS = 20
TOLERANCE = 0.1  # in χ²
DEGENERATE = 1e-10  # of the information that a combination of offsets would have if the components were known
CELL = 2  # pixels across. The true index varies inside a wider cell, and that leaks into the offsets.
DISAGREEMENT = 1e-5  # the chance below which two fits of the offsets are taken to differ
ENVELOPE_CELLS = 256


@dataclass(frozen=True)
class Nuisance:
    """Maps whose amplitudes are unknown, on the grid of the fit.

    Attributes:
        maps: One per amplitude, (Stokes, pixels). The rows of Stokes parameters that it lacks at the end are left off.
        bands: The band in which each acts.
        shared_levels: (level, band): which of `maps` is the monopole, or a dipole, for those that every band fits.
            A band without intensity has −1.
    """

    maps: Sequence[np.ndarray]
    bands: np.ndarray
    shared_levels: np.ndarray

    def subtracted(self, likelihood: Likelihood, amplitudes: np.ndarray) -> Likelihood:
        data = likelihood.data.copy()
        for values, band, amplitude in zip(self.maps, self.bands, amplitudes, strict=True):
            data[: len(values), :, band] -= amplitude * values
        return replace(likelihood, data=data)


@dataclass(frozen=True)
class Offsets:
    """The amplitudes of a `Nuisance`, as far as they are known.

    Attributes:
        likelihood: Of the bands less their offsets. It is the same whatever offsets they came with.
        visible: The combinations of amplitudes that the data see, as columns.
        levels: The combinations that are the components' zero levels, as columns of one σ each.
        position: Along `visible`, from the first guess.
        covariance: Of `position`, at the chosen zero levels.
        drift: How `position` would follow each of `levels`.
    """

    nuisance: Nuisance
    likelihood: Likelihood
    visible: np.ndarray
    levels: np.ndarray
    position: np.ndarray
    covariance: np.ndarray
    drift: np.ndarray

    @classmethod
    def guess(cls, likelihood: Likelihood, start: np.ndarray, nuisance: Nuisance, grid: Grid) -> Offsets:
        """The least-squares amplitudes if the indices had their mean start everywhere."""
        mean_start = np.broadcast_to(start.mean(axis=0), start.shape)
        uniform = replace(likelihood, columns=likelihood.columns.mean(axis=1, keepdims=True))
        equations = _normal_equations(uniform, mean_start, nuisance, np.zeros(likelihood.size, int))
        scale = np.power(equations.own, -0.5, out=np.zeros_like(equations.own), where=equations.own > 0)
        information, directions = np.linalg.eigh(equations.gram * np.outer(scale, scale))
        seen = information > DEGENERATE
        visible = scale[:, None] * directions[:, seen] / np.sqrt(information[seen])
        amplitudes = visible @ (visible.T @ equations.score)
        anchor, levels = _zero_levels(nuisance.subtracted(uniform, amplitudes), mean_start, nuisance, grid)
        count = visible.shape[1]
        likelihood = nuisance.subtracted(likelihood, amplitudes + anchor)
        return cls(
            nuisance, likelihood, visible, levels, np.zeros(count), np.eye(count), np.zeros((count, levels.shape[1]))
        )

    def fitted(self, start: np.ndarray, labels: np.ndarray) -> Offsets:
        """Minimise χ² over the visible amplitudes and the indices of each region of `labels`, by Gauss-Newton steps."""
        current = self.likelihood
        position = self.position.copy()
        for _ in range(MAX_STEPS):
            gram, score = _profiled_equations(current, fit_regions(current, start, labels).beta, self.nuisance, labels)
            covariance = invert(self.visible.T @ gram @ self.visible)
            step = covariance @ (self.visible.T @ score)
            position += step
            current = self.nuisance.subtracted(current, self.visible @ step)
            if step @ (self.visible.T @ score) < TOLERANCE:
                break
        drift = -covariance @ (self.visible.T @ gram @ self.levels)
        return replace(self, likelihood=current, position=position, covariance=covariance, drift=drift)

    def admits(self, other: Offsets) -> bool:
        """Whether a fit with larger regions lies within this one's errors, as it does if its model is right."""
        difference = other.position - self.position
        return bool(difference @ invert(self.covariance) @ difference < chdtri(len(difference), DISAGREEMENT))

    def index_variance(self, beta: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """(pixels, indices): what the offsets' errors add to the variance of indices that are pooled over regions."""
        coupling = _normal_equations(self.likelihood, beta, self.nuisance, labels).coupling
        information = region_sums(labels, self.likelihood.expand(beta).information, len(coupling))
        response = _within_bounds(self.likelihood, information) @ coupling
        to_visible = response @ self.visible
        to_levels = response @ (self.levels + self.visible @ self.drift)
        return (np.sum(to_visible @ self.covariance * to_visible, axis=2) + np.sum(to_levels**2, axis=2))[labels]


def fit_offsets(guess: Offsets, start: np.ndarray, grid: Grid, regions: np.ndarray | None) -> Offsets:
    """Fit with small cells, or with the method's own `regions` if the indices are as constant there as it assumes."""
    by_cells = guess.fitted(start, grid.cells(grid.coarser(CELL)))
    if regions is None:
        return by_cells
    by_regions = by_cells.fitted(start, regions)
    return by_regions if by_cells.admits(by_regions) else by_cells


def _profiled_equations(
    likelihood: Likelihood, beta: np.ndarray, nuisance: Nuisance, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The curvature and the downhill slope of ½χ² in the amplitudes, if each region's indices follow them."""
    count = int(labels.max()) + 1
    # One index describes a bright region badly, so such a region counts by its residuals and not by its noise.
    freedom = np.maximum(np.bincount(labels, likelihood.spare_bands, count), 1)
    misfit = np.maximum(np.bincount(labels, likelihood.expand(beta).chi2, count) / freedom, 1)
    robust = replace(likelihood, weight=likelihood.weight / np.sqrt(misfit)[labels, None])
    equations = _normal_equations(robust, beta, nuisance, labels)
    information = region_sums(labels, robust.expand(beta).information, count)
    free = region_sums(labels, likelihood.at_bounds(beta).sum(axis=0), count) == 0
    coupling = equations.coupling * free[:, :, None]
    response = _within_bounds(likelihood, information * free[:, :, None] * free[:, None, :]) @ coupling
    return equations.gram - np.einsum("rim,rin->mn", coupling, response), equations.score


def _within_bounds(likelihood: Likelihood, information: np.ndarray) -> np.ndarray:
    """The covariance of each region's indices, which the bounds keep finite."""
    low, high = likelihood.bounds
    bounded = information.copy()
    diagonal(bounded)[...] += (high - low) ** -2.0
    return invert(bounded)


@dataclass(frozen=True)
class _Equations:
    """For the maps T of a `Nuisance`. All but `own` have the components projected out."""

    own: np.ndarray  # diag TᵀN⁻¹T
    gram: np.ndarray  # TᵀN⁻¹T
    score: np.ndarray  # TᵀN⁻¹d
    coupling: np.ndarray  # (region, index, amplitude): −∂score/∂β


def _normal_equations(likelihood: Likelihood, beta: np.ndarray, nuisance: Nuisance, labels: np.ndarray) -> _Equations:
    bands = nuisance.bands

    def sums(stokes: int, part: slice, fit: Projection) -> tuple[np.ndarray, ...]:
        maps = likelihood.weight[stokes, part][:, bands] * (likelihood.spare_by_stokes[stokes, part, None] > 0)
        for weighted, values in zip(maps.T, nuisance.maps, strict=True):
            weighted *= values[stokes, part] if stokes < len(values) else 0
        absorbed = (fit.basis[..., bands] * maps[:, None]).reshape(-1, len(bands))
        whole = (maps.T @ maps) * (bands[:, None] == bands)
        coupling = fit.amplitude[:, likelihood.fitted_columns, None] * fit.slope[..., bands] * maps[:, None]
        regions, members = np.unique(labels[part], return_inverse=True)
        return (
            np.diag(whole),
            whole - absorbed.T @ absorbed,
            np.einsum("pm,pm->m", maps, fit.residual[:, bands]),
            regions,
            region_sums(members, coupling, len(regions)),
        )

    chunks = (chunk for s in range(len(likelihood.data)) for chunk in likelihood.visit(s, beta, partial(sums, s)))
    own, gram, score, regions, couplings = zip(*chunks, strict=True)
    coupling = region_sums(np.concatenate(regions), np.concatenate(couplings), int(labels.max()) + 1)
    return _Equations(np.sum(own, axis=0), np.sum(gram, axis=0), np.sum(score, axis=0), coupling)


def _zero_levels(
    likelihood: Likelihood, beta: np.ndarray, nuisance: Nuisance, grid: Grid
) -> tuple[np.ndarray, np.ndarray]:
    """The prior of the fitted components' zero levels, as amplitudes of `nuisance`: its mean, and a root of it.

    Emission is positive, and too high a level only mutes δβ = unpredicted emission / amplitude, while too low a one
    makes it diverge. So the mean makes the lower envelope of each amplitude flat, and puts it as far above zero as the
    median is above the envelope. That height is also the prior's width.
    """
    from scipy.optimize import linprog  # it is slow to load

    anchor = np.zeros(len(nuisance.maps))
    if not len(nuisance.shared_levels):
        return anchor, np.zeros((len(anchor), 0))
    informative = likelihood.spare_by_stokes[0] > 0
    labels = grid.cells(grid.coarser(max(1.0, np.sqrt(informative.sum() / ENVELOPE_CELLS))))[informative]
    labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels)[:, None]
    levels = np.transpose([nuisance.maps[number][0, informative] for number in nuisance.shared_levels.max(axis=1)])
    shapes = region_sums(labels, levels, len(sizes)) / sizes
    mean_squares, combinations = np.linalg.eigh(levels.T @ levels / len(levels))
    unit_rms = combinations / np.sqrt(np.maximum(mean_squares, DEGENERATE))
    amplitudes = region_sums(labels, likelihood.expand(beta).amplitude[0, informative], len(sizes)) / sizes

    def as_amplitudes(level: np.ndarray, column: int) -> np.ndarray:
        result = np.zeros(len(anchor) + 1)
        result[nuisance.shared_levels] = np.outer(level, likelihood.columns[0, 0, column])
        return result[:-1]

    root = []
    for column, amplitude in dict(zip(likelihood.fitted_columns, amplitudes.T, strict=True)).items():
        unit = np.abs(amplitude).max() or 1.0
        envelope = unit * linprog(-shapes.T @ sizes[:, 0], shapes, amplitude / unit, bounds=(None, None)).x
        height = np.median(amplitude - shapes @ envelope)
        envelope[0] -= height
        anchor += as_amplitudes(envelope, column)
        root += [as_amplitudes(height * level, column) for level in unit_rms.T]
    return anchor, np.transpose(root)
