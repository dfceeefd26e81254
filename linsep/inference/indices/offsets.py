"""Zero levels and templates, taken out of the bands before the indices are fitted.

An offset looks like a change of index in a faint pixel, but not in a bright one. So offsets are fitted together with
one index per cell of a few pixels, which then rests on the contrast inside the cell, as the slope of a T-T plot does.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linprog

from .grids import Grid
from .likelihood import Likelihood, Projection, diagonal, invert
from .regions import fit_regions, region_sums

log = logging.getLogger("linsep")

MAX_STEPS = 12
TOLERANCE = 1.0  # in χ²
DEGENERATE = 1e-10  # of the information that a combination of offsets would have if the components were known
CELL = 2  # pixels across. The true index varies inside a wider cell, and that leaks into the offsets.
ENVELOPE_CELLS = 256


@dataclass(frozen=True)
class Nuisance:
    """Maps whose amplitudes are unknown, on the grid of the fit.

    Attributes:
        maps: One per amplitude.
        bands: The band in which each acts.
        shared_levels: The zero levels that every band fits. A component's own monopole and dipole can mimic these.
    """

    maps: Sequence[np.ndarray]
    bands: np.ndarray
    shared_levels: Sequence[np.ndarray]

    def subtracted(self, likelihood: Likelihood, amplitudes: np.ndarray) -> Likelihood:
        data = likelihood.data.copy()
        for values, band, amplitude in zip(self.maps, self.bands, amplitudes, strict=True):
            data[:, band] -= amplitude * values
        return replace(likelihood, data=data)


def remove_offsets(likelihood: Likelihood, start: np.ndarray, nuisance: Nuisance, grid: Grid) -> Likelihood:
    """The likelihood of the bands less their offsets. It is the same whatever offsets they came with."""
    labels = grid.cells(grid.coarser(CELL))
    mean_start = np.broadcast_to(start.mean(axis=0), start.shape)
    uniform = replace(likelihood, columns=likelihood.columns.mean(axis=0, keepdims=True))
    own, gram, score, _ = _normal_equations(uniform, mean_start, nuisance, labels)
    scale = np.power(own, -0.5, out=np.zeros_like(own), where=own > 0)
    information, directions = np.linalg.eigh(gram * np.outer(scale, scale))
    visible = scale[:, None] * directions[:, information > DEGENERATE]
    uniform = nuisance.subtracted(uniform, visible @ (visible.T @ score / information[information > DEGENERATE]))
    if nuisance.shared_levels:
        log.warning(
            "every band's offsets are fitted, so the foregrounds' zero levels are a guess, and the index maps are less "
            "certain than the CMB; give offsets=False to the bands whose zero level is known"
        )
        uniform = _anchored(uniform, mean_start, np.transpose(nuisance.shared_levels), grid)

    current, count = replace(likelihood, data=uniform.data), int(labels.max()) + 1
    freedom = np.maximum(np.bincount(labels, likelihood.spare_bands, count), 1)
    for _ in range(MAX_STEPS):
        beta = fit_regions(current, start, labels).beta
        # One index describes a bright cell badly, so such a cell counts by its residuals and not by its noise.
        misfit = np.maximum(np.bincount(labels, current.expand(beta).chi2, count) / freedom, 1)
        robust = replace(current, weight=current.weight / np.sqrt(misfit)[labels, None])
        local = robust.expand(beta)
        _, gram, score, coupling = _normal_equations(robust, beta, nuisance, labels)
        index_information = region_sums(labels, local.information, count)
        diagonal(index_information)[...] += likelihood.spread**-2
        response = invert(index_information) @ coupling  # how each cell's indices would follow the offsets
        gram -= np.einsum("rim,rin->mn", coupling, response)
        score -= np.einsum("ri,rim->m", region_sums(labels, local.score, count), response)
        step = visible @ np.linalg.lstsq(visible.T @ gram @ visible, visible.T @ score, rcond=1e-14)[0]
        current = nuisance.subtracted(current, step)
        if step @ score < TOLERANCE:
            break
    return current


def _normal_equations(
    likelihood: Likelihood, beta: np.ndarray, nuisance: Nuisance, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """diag TᵀN⁻¹T; then, with the components projected out, TᵀN⁻¹T, TᵀN⁻¹d and each region's ∂(TᵀN⁻¹d)/∂β."""
    bands, fitted = nuisance.bands, len(likelihood.indices)

    def sums(part: slice, fit: Projection) -> tuple[np.ndarray, ...]:
        maps = np.transpose([values[part] for values in nuisance.maps]) * likelihood.weight[part][:, bands]
        maps[likelihood.spare_bands[part] == 0] = 0
        absorbed = (fit.basis[..., bands] * maps[:, None]).reshape(-1, len(bands))
        whole = (maps.T @ maps) * (bands[:, None] == bands)
        coupling = fit.amplitude[:, -fitted:, None] * fit.slope[..., bands] * maps[:, None]
        cells, members = np.unique(labels[part], return_inverse=True)
        return (
            np.diag(whole),
            whole - absorbed.T @ absorbed,
            np.einsum("pm,pm->m", maps, fit.residual[:, bands]),
            cells,
            region_sums(members, coupling, len(cells)),
        )

    own, gram, score, cells, couplings = zip(*likelihood.visit(beta, sums), strict=True)
    coupling = region_sums(np.concatenate(cells), np.concatenate(couplings), int(labels.max()) + 1)
    return np.sum(own, axis=0), np.sum(gram, axis=0), np.sum(score, axis=0), coupling


def _anchored(likelihood: Likelihood, beta: np.ndarray, levels: np.ndarray, grid: Grid) -> Likelihood:
    """Choose the zero levels of the fitted components, which the data leave free and on which δβ = w/amplitude rests.

    Emission is positive, and too high a level only mutes δβ, while too low a one makes it diverge. So the lower
    envelope of each amplitude is made flat, and is put as far above zero as the median is above the envelope.
    """
    informative, fitted = likelihood.spare_bands > 0, len(likelihood.indices)
    labels = grid.cells(grid.coarser(max(1.0, np.sqrt(informative.sum() / ENVELOPE_CELLS))))[informative]
    labels = np.unique(labels, return_inverse=True)[1]
    sizes = np.bincount(labels)[:, None]
    shapes = region_sums(labels, levels[informative], len(sizes)) / sizes
    amplitudes = region_sums(labels, likelihood.expand(beta).amplitude[informative], len(sizes)) / sizes
    data = likelihood.data.copy()
    for amplitude, column in zip(amplitudes.T, likelihood.columns[0, -fitted:], strict=True):
        unit = np.abs(amplitude).max() or 1.0
        envelope = unit * linprog(-shapes.T @ sizes[:, 0], shapes, amplitude / unit, bounds=(None, None)).x
        data -= np.outer(levels @ envelope - np.median(amplitude - shapes @ envelope), column)
    return replace(likelihood, data=data)
