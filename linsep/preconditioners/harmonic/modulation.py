"""Correlated noise under an uneven depth.

A band then sees the sky s and its noise field r as s + m r, where m is the noise level over the typical one. The two
cancel along r = −s/m, in a direction that only their priors hold, and a preconditioner for even depth would misplace it
by many σ. With r = r̃/m the band sees s + r̃, as it does at an even depth. So M = T M̃ Tᵀ, where T divides the strong
modes of each noise field by m, which is continued smoothly into the mask.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...operators.base import BlockDiagonal, Diagonal, Operator
from ...operators.geometry import Geometry
from ...operators.harmonic import PerDegree
from ...operators.precision import HarmonicPrecision
from ...system import HarmonicSystem
from ...system.harmonic.noise_fields import NoiseField
from . import tuning
from .clearance import smoothed
from .coverage import Coverage
from .grids import grid_for, pixel_width, weigh


@dataclass(frozen=True)
class EvenDepth:
    """A system in the unknowns of even depth, and the `transform` T from those to the true ones.

    Attributes:
        lowest: About the lowest eigenvalue of MK that is left where the data are shallowest.
    """

    system: HarmonicSystem
    transform: Operator
    lowest: float


def at_even_depth(system: HarmonicSystem, coverage: Coverage) -> EvenDepth | None:
    """None if no noise field is both uneven and strong enough to need it."""
    uniform = system.uniform
    ell = system.modes.ell
    signal = uniform.prior.variance * (system.row_weights @ uniform.blocks**2)
    strong = np.zeros_like(signal)
    blocks: list[Operator] = []
    fields: list[int] = []
    least = 1.0
    for field in system.layered:
        own = signal[:, field.fields]
        if own.max() < tuning.MODULATED_SIGNAL:
            continue
        finest = coverage.grids[field.band]
        reach = ell[(own > tuning.MODULATED_END).any(axis=1)].max()
        lmax = int(min(max(reach, tuning.LEAST_LEVEL_LMAX * coverage.lowest_ell), field.noise.lmax))
        grid = grid_for(finest, lmax)
        factor = _factor(system, field, grid, coverage)
        transform = grid.synthesis(lmax, field.stokes)
        excess = ((factor - 1) * grid.quadrature()).astype(np.float32)
        blocks.append(transform.T @ weigh([grid], [field.stokes], [excess]) @ transform)
        fields += field.fields
        strong[:, field.fields] = own / (own + tuning.MODULATED_SIGNAL) * (ell <= lmax)[:, None]
        least = min(least, grid.pixels.min(factor))
    if not blocks:
        return None
    middle = BlockDiagonal(blocks)
    select = np.tile(np.eye(len(system.fields))[fields], (len(ell), 1, 1))
    into, out_of = (
        PerDegree(select * share[:, None], system.space, middle.domain, np.float32)
        for share in (strong, system.prior.live)
    )
    # `uniform` allows for m r's monopole, which offsets do not absorb. They do absorb that of r̃.
    covariance = uniform.prior.covariance.copy()
    covariance[:, fields] = system.prior.covariance[:, fields]
    covariance[:, :, fields] = system.prior.covariance[:, :, fields]
    # The prior of r̃ is wider than that of r where the data are shallow, and there M would fall furthest short.
    prior = HarmonicPrecision(system.space, covariance).scaled(1 / (1 + (tuning.WIDER_NOISE - 1) * strong))
    transform = out_of.T @ middle @ into + Diagonal(system.space)
    return EvenDepth(replace(uniform, prior=prior), transform, tuning.WIDER_NOISE * least**2)


def _factor(system: HarmonicSystem, field: NoiseField, grid: Geometry, coverage: Coverage) -> np.ndarray:
    """1/m on `grid`. Smoothing on ever finer scales, with the observed pixels put back each time, fills the mask."""
    key = field.band, field.stokes, grid.pixels
    if key not in coverage.modulations:
        assert field.noise.modulation is not None
        level = field.noise.modulation.mean(axis=0)
        inverse = np.divide(1, level, out=np.zeros(level.size, np.float32), where=level > 0)
        own_grid = system.observations[field.band].geometry
        known, seen = (coverage.resample(values, own_grid, grid) for values in (inverse, level > 0))
        far = tuning.WIDER_NOISE**-0.5  # so that deep in the mask r has its own prior
        factor = known + (1 - seen) * far
        sigma = tuning.FILL_SCALE / coverage.lowest_ell
        while sigma > tuning.FINEST_FILL * pixel_width(grid):
            factor = known + (1 - seen) * (far + smoothed(grid, factor - far, sigma))
            sigma /= tuning.FILL_STEP
        coverage.modulations[key] = np.maximum(factor, tuning.LEAST_FACTOR)
    return coverage.modulations[key]
