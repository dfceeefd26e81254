"""Where the modes that no prior holds are left undetermined."""

import numpy as np

from .system import HarmonicSystem

DEGENERATE = 1e-12  # an eigenvalue of the normalised data term below this is rounding, not information


def weakest_combination(information: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lowest eigenvalue and its vector for each normalised block, among the `free` fields."""
    norm = np.sqrt(np.einsum("...ii->...i", information))
    scale = np.divide(free, norm, out=np.zeros_like(norm), where=norm > 0)
    unit = information * scale[..., :, None] * scale[..., None, :] + ~free[..., None] * np.eye(free.shape[-1])
    values, vectors = np.linalg.eigh(unit)
    return values[..., 0], vectors[..., 0]


def blind_pixels(system: HarmonicSystem, free: np.ndarray) -> np.ndarray:
    """This rank's pixels of the whole sky where the bands that observe cannot separate the `free` fields."""
    grid = system.geometry.whole_sky(len(system.blocks))
    seen = np.empty((len(system.rows), grid.pixels.size), bool)
    for row, (band, kind) in zip(seen, system.rows, strict=True):
        observation = system.observations[band]
        own = observation.seen[0] if kind == "T" else observation.seen[-2] & observation.seen[-1]
        row[:] = observation.geometry.values_at(own, grid)
    packed = np.ascontiguousarray(np.packbits(seen, axis=0).T)
    _, examples, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    first_free = np.argmax(system.prior.free[:, free].all(axis=1))
    response = system.blocks[first_free] * np.sqrt(system.row_weights)[:, None]
    information = np.einsum("rp,ri,rj->pij", seen[:, examples], response, response)
    lowest, _ = weakest_combination(information, np.broadcast_to(free, information.shape[:2]))
    return (lowest < DEGENERATE)[pattern]


def free_reach(system: HarmonicSystem) -> np.ndarray:
    """For each field, the multipole up to which all of its live modes are free. Only these can hide in a hole."""
    first_held = np.argmax(np.vstack([system.prior.held, np.ones(len(system.fields), bool)]), axis=0)
    degree = np.arange(len(system.blocks))[:, None]
    return np.max(system.modes.ell[:, None] * (system.prior.free & (degree < first_held)), axis=0)
