"""Eq. 18 without its factor 2 and its noise bias: 1/θ = ⟨(Lŝ)²⟩ − noise, for the least-squares map ŝ."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..model.component import Component
from ..model.priors import LaplacianPrior
from ..operators.base import Operator
from ..operators.geometry import Geometry
from ..operators.harmonic import PerDegree
from ..operators.smoothing import Laplacian, smoothing
from ..operators.spaces import ProductSpace
from ..posterior import Posterior
from ..system import HarmonicSystem, Observation, PixelSystem
from ..system.assembly import Layout

log = logging.getLogger("linsep")

INTERIOR = 0.99  # L is taken where this much of G's kernel lies on known pixels,
LEAST_INTERIOR = 0.1  # unless less than this share of the known pixels is left
# Undoing a beam also amplifies what leaks from the mask's edge, so multipoles are used only while
LEAST_TRANSFER = 0.1  # a band's beam is above this,
LARGEST_DECONVOLUTION = 10  # and the beams raise a component's noise power by less than this.
NOISIEST = 30  # pixels with this many times the typical variance are left out of a band's spectrum

Samples = tuple[np.ndarray, np.ndarray, np.ndarray]  # (Lŝ)², what noise adds to it, and how many values each averages


def with_starting_theta(
    layout: Layout, observations: Sequence[Observation], components: Sequence[Component]
) -> list[Component]:
    """The components, with a θ in every Laplacian prior that had none."""
    wanted = [c.name for c in components if isinstance(c.prior, LaplacianPrior) and c.prior.theta is None]
    if not wanted:
        return list(components)
    if layout.pixels:
        samples = _in_pixels(layout, observations, [replace(c, prior=None) for c in components], wanted)
    else:
        samples = _in_modes(
            observations, [replace(c, prior=None) if c.name in wanted else c for c in components], wanted
        )
    thetas = {}
    for name, (squares, noise, counts) in zip(wanted, samples, strict=True):
        if not counts.any():
            raise InputError(
                f"component {name!r}: Eq. 18 needs a least-squares map, which is undetermined, since nowhere do the "
                f"{len(observations)} band(s) separate it from the others; give LaplacianPrior(theta), or add a band"
            )
        thetas[name] = 1 / _signal_variance(squares, noise, counts)
        log.info("component %r: Eq. 18 gives θ = %.4g", name, thetas[name])
    return [replace(c, prior=LaplacianPrior(thetas[c.name])) if c.name in thetas else c for c in components]


def _signal_variance(squares: np.ndarray, noise: np.ndarray, counts: np.ndarray) -> float:
    """The mean excess, weighted so that noisy values do not drown it. It is never below its own standard error."""
    signal = float(np.median(squares + noise))
    for _ in range(8):
        weights = counts / (signal + noise) ** 2
        signal = max(weights @ (squares - noise) / weights.sum(), (2 / weights.sum()) ** 0.5)
    return float(signal)


def _roughness(grid: Geometry, smooth: Operator, values: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, ...]:
    """L of a map with holes, from its known pixels alone, and the pixels where that can be trusted."""
    coverage = smooth.apply(known.astype(np.float64))
    interior = known & (coverage >= INTERIOR * smooth.apply(np.ones(known.size)))
    if grid.pixels.count(interior) < LEAST_INTERIOR * grid.pixels.count(known):
        interior = known
    mean = np.divide(smooth.apply(values * known), coverage, out=np.zeros(known.size), where=interior)
    return (values - mean) * interior, interior


def _in_pixels(
    layout: Layout, observations: Sequence[Observation], flat: Sequence[Component], wanted: list[str]
) -> list[Samples]:
    system = PixelSystem.assemble(observations, flat)
    maps = Posterior(system, flat, layout).mean().x
    maps = maps if system.mean is None else maps - system.mean
    laplacian = Laplacian(system.geometry)
    samples = []
    # The noise in L ŝ comes from the pixel itself, times L_pp², and a little from its neighbours.
    share = system.geometry.modes(system.geometry.lmax).multiplicity / system.geometry.pixels.size
    own = (1 - share @ (1 - laplacian.eigenvalues)) ** 2
    total = 1 - share @ (1 - laplacian.eigenvalues**2)
    for (index,) in map(system.indices, wanted):
        known = system.flat.determined[index]
        rough, used = _roughness(system.geometry, laplacian.filter, system.space.split(maps)[index], known)
        variance = system.flat.inverse[index, index] * known
        noise = own * variance + (total - own) * np.maximum(laplacian.filter.apply(variance), 0)
        samples.append((rough[used] ** 2, noise[used], (noise[used] > 0).astype(np.float64)))
    return samples


def _in_modes(observations: Sequence[Observation], components: Sequence[Component], wanted: list[str]) -> list[Samples]:
    """Least squares multipole by multipole, on the sky that all bands share. Other priors count as further noise."""
    system = HarmonicSystem.assemble(observations, components)
    if (measured := _band_coefficients(system)) is None:
        return [(np.zeros(0),) * 3] * len(wanted)
    space, coefficients, tau = measured
    strength = np.abs(system.blocks)
    tau *= (strength > LEAST_TRANSFER * strength.max(axis=0)).any(axis=2)
    matrix = system.prior.blocks + system.information(tau)
    diagonal = np.einsum("lii->li", matrix)
    ridge = np.where(diagonal > 0, 1e-12 * diagonal, 1)[:, None] * np.eye(len(system.fields))
    covariance = np.linalg.inv(matrix + ridge)
    estimator = PerDegree(covariance @ system.blocks.mT * tau[:, None, :], space, system.space)
    fields = system.space.split(estimator.apply(coefficients))

    def samples(index: int) -> np.ndarray:
        grid = system.geometry
        lmax = system.fields[index].lmax
        modes = grid.modes(lmax)
        gain = (1 - grid.smoothing(lmax)) ** 2 / grid.pixel_area
        noise = covariance[: modes.degrees, index, index]
        separation = noise * diagonal[: modes.degrees, index]
        used = (separation > 0) & (separation < 1e9) & (gain > 0)
        used &= noise <= LARGEST_DECONVOLUTION * np.minimum.accumulate(np.where(used, noise, np.inf))
        return np.array([gain * modes.spectrum(fields[index]), gain * noise, modes.multiplicity])[:, used]

    return [tuple(np.hstack([samples(index) for index in system.indices(name)])) for name in wanted]


def _band_coefficients(system: HarmonicSystem) -> tuple[ProductSpace, np.ndarray, np.ndarray] | None:
    """The space and the vector of every band's pseudo-coefficients, and their table τ. None if they share no sky."""
    rough, interiors = zip(*_rough_bands(system), strict=True)
    grids = [observation.geometry for observation in system.observations]
    tau = np.zeros((len(system.blocks), len(system.rows)))
    coefficients = []
    spaces = []
    for band, (observation, grid) in enumerate(zip(system.observations, grids, strict=True)):
        shared = np.all([other.values_at(flags, grid) for other, flags in zip(grids, interiors, strict=True)], axis=0)
        if not (count := grid.pixels.count(shared)):
            return None
        lmax = min(grid.analysable_lmax, int(np.ceil(system.modes.ell[-1])))
        synthesis = grid.synthesis(lmax, observation.stokes)
        high_pass = 1 - grid.smoothing(lmax)[: len(tau)]
        whole_area = max(grid.sky_area, grid.pixel_area * grid.pixels.whole_size)  # with a patch's margin
        undo = np.append(0, 1 / high_pass[1:]) * (whole_area / grid.area_of(shared)) ** 0.5
        pseudo = synthesis.apply_adjoint((rough[band] * shared * grid.areas).reshape(-1))
        coefficients.append(PerDegree(undo, synthesis.domain).apply(pseudo))
        spaces.append(synthesis.domain)
        variance = grid.pixels.sum(1 / observation.noise.weights[:, shared], axis=1) / count
        rows = [row for row, (owner, _) in enumerate(system.rows) if owner == band]
        tau[2 : len(undo), rows] = 1 / (variance * grid.pixel_area)
    return ProductSpace(spaces), np.concatenate(coefficients), tau


def _rough_bands(system: HarmonicSystem) -> list[tuple[np.ndarray, np.ndarray]]:
    """L of each band's maps, which flattens their spectra so that the mask leaks little, and where it holds."""
    expected = system.predict(system.space.zeros() if system.mean is None else system.mean)
    found = []
    for observation, model in zip(system.observations, expected, strict=True):
        grid = observation.geometry
        weights = observation.noise.weights
        data = observation.noise.remove(observation.data() - model)
        known = (weights > observation.mean_weight[:, None] * grid.areas / NOISIEST).all(axis=0)
        rows = [_roughness(grid, smoothing(grid), row, known) for row in data.reshape(weights.shape)]
        found.append((np.array([rough for rough, _ in rows]), rows[0][1]))
    return found
