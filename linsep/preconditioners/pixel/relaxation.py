"""The paper's own ways to solve for pixel unknowns: relaxation (Eq. 19), and least squares by SVD."""

import numpy as np

from ...errors import InputError
from ...operators.base import Operator
from ...operators.per_pixel import PerPixel
from ...system import PixelSystem, System
from .assembly import pixel_blocks, with_offsets

METHODS = ("cg", "relaxation", "svd")
_CHUNK = 1 << 15  # pixels decomposed at once


def relaxation_step(name: str, system: System) -> Operator:
    """The M of x ← x + M (b − K x), for "relaxation" or "svd"."""
    if name not in METHODS[1:]:
        raise InputError(f"the method must be one of {METHODS}, not {name!r}")
    if not isinstance(system, PixelSystem):
        raise InputError(
            f"the method {name!r} needs pixel unknowns: bands on one grid with no beam or pixel window, and components "
            'with a Laplacian prior or none, and no lmax or template; use method="cg"'
        )
    for observation in system.observations:
        if observation.band.noise is not None:
            raise observation.band.error(f'the method {name!r} needs a `variance`, not a noise model; use method="cg"')
    if system.terms:
        raise system.terms[0].given.error(f'the method {name!r} takes no terms; use method="cg"')
    if name == "svd" and system.prior.held.any():
        held = ", ".join(repr(system.fields[index].component) for index in np.flatnonzero(system.prior.held))
        raise InputError(f'the method "svd" is plain least squares; set the prior of {held} to None, or use "cg"')
    step = _inverse_by_svd(system) if name == "svd" else pixel_blocks(system)
    # After the SVD, a second step is needed only to mend rounding.
    return with_offsets(system, step)


def _inverse_by_svd(system: PixelSystem) -> PerPixel:
    """F⁺ = V Σ⁻² Vᵀ in each pixel, from the whitened A with its columns scaled to unit norm."""
    live, inverse = system.flat.live, np.empty_like(system.information)
    mixing = np.broadcast_to(system.mixing.blocks, (len(system.observations), *live.shape))
    for start in range(0, live.shape[1], _CHUNK):
        part = slice(start, start + _CHUNK)
        norm = np.sqrt(np.einsum("iip->pi", system.information[:, :, part]))
        scale = np.divide(1, norm, out=np.zeros_like(norm), where=live[:, part].T)
        roots = np.sqrt([weights[part] for weights in system.weights], dtype=np.float64)
        whitened = np.einsum("bip,bp,pi->pbi", mixing[:, :, part], roots, scale)
        _, values, rows = np.linalg.svd(whitened, full_matrices=False)
        within_rank = np.arange(values.shape[1]) < live[:, part].sum(axis=0)[:, None]
        root = rows * scale[:, None, :] * np.divide(1, values, out=np.zeros_like(values), where=within_rank)[:, :, None]
        inverse[:, :, part] = np.einsum("pki,pkj->ijp", root, root)
    return PerPixel(inverse, system.geometry.pixels)
