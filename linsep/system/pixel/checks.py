"""Refusals for pixel unknowns, made before any long work."""

import numpy as np

from ...errors import InputError
from ..harmonic.checks import DEGENERATE, POWER_MISMATCH
from .system import PixelSystem


def check_pixel_system(system: PixelSystem) -> None:
    _check_flat(system)
    _check_bare_pixels(system)
    _check_constants(system)
    _check_power(system)


def _names(system: PixelSystem, indices: np.ndarray) -> str:
    return ", ".join(repr(system.fields[index].component) for index in indices)


def _check_flat(system: PixelSystem) -> None:
    nowhere = np.flatnonzero(~system.flat.determined.any(axis=1))
    if nowhere.size:
        raise InputError(
            f"the model is undetermined: no prior holds {_names(system, nowhere)}, and in no pixel can the "
            f"{len(system.observations)} band(s) separate what is left free; add a prior or a band, or drop a component"
        )


def _check_bare_pixels(system: PixelSystem) -> None:
    bare = (system.prior.diagonal == 0) & system.prior.held[:, None] & (np.einsum("iip->ip", system.information) == 0)
    if bare.any():
        raise InputError(
            f"the model is undetermined: in {bare.any(axis=0).sum()} pixels that no band observes, the sparse prior "
            f"of {_names(system, np.flatnonzero(bare.any(axis=1)))} is zero"
        )


def _check_constants(system: PixelSystem) -> None:
    """A Laplacian prior says nothing about a map's mean, so the data must separate the means."""
    held = np.flatnonzero(system.prior.held)
    if not held.size:
        return
    norm = np.sqrt(np.einsum("iip->i", system.information)[held])
    scale = np.divide(1, norm, out=np.zeros_like(norm), where=norm > 0)
    ones = np.ones(system.geometry.pixels.size)
    costs = np.array([system.prior.parts[index].operator.apply(ones).mean() for index in held])
    typical = np.array([np.mean(system.prior.parts[index].diagonal) for index in held])
    holds_constant = costs > DEGENERATE * typical
    values, vectors = np.linalg.eigh(
        system.flat.complement.sum(axis=2) * np.outer(scale, scale) + np.diag(holds_constant)
    )
    if values[0] < DEGENERATE:
        raise InputError(
            "the model is undetermined: a smoothness prior leaves a map's constant free, and the "
            f"{len(system.observations)} band(s) cannot separate the constant of "
            f"{_names(system, held[np.abs(vectors[:, 0]) > 1e-3])} from the other components; "
            "add a band, use a harmonic prior, or drop a component"
        )


def _check_power(system: PixelSystem) -> None:
    """Data cannot be far fainter than their own noise. These priors set no upper limit."""
    for observation, weights in zip(system.observations, system.weights, strict=True):
        ratio = weights @ observation.data() ** 2 / np.count_nonzero(weights)
        if 0 < ratio < 1 / POWER_MISMATCH:
            raise observation.band.error(
                f"its data have {ratio:.1e} times the power that its noise alone predicts; check the units "
                "(maps are µK_CMB unless `unit` says otherwise, and variances that unit squared)"
            )
