"""One small block per multipole: the exact inverse of K for uniform noise on the whole sky."""

import numpy as np

from ...operators.harmonic import PerDegree
from ...system import HarmonicSystem
from ...system.harmonic.checks import offset_weights


def invert_blocks(blocks: np.ndarray) -> np.ndarray:
    """The inverse of each positive block, with zero in the rows and columns whose diagonal is zero."""
    norm = np.sqrt(np.einsum("...ii->...i", blocks))
    scale = np.divide(1, norm, out=np.zeros_like(norm), where=norm > 0)
    both = scale[..., :, None] * scale[..., None, :]
    return both * np.linalg.inv(both * blocks + (norm == 0)[..., None] * np.eye(blocks.shape[-1]))


def uniform_table(system: HarmonicSystem) -> np.ndarray:
    """The table of P, which is K with each band's weight spread evenly over the sky."""
    coverage = [o.noise.count / o.noise.domain.whole_size for o in system.observations]
    return system.prior.blocks + system.information(offset_weights(system) * [coverage[b] for b, _ in system.rows])


def per_degree_blocks(system: HarmonicSystem) -> PerDegree:
    return PerDegree(invert_blocks(uniform_table(system)), system.space)
