"""The choice of a preconditioner."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..errors import InputError
from ..operators.patch import Patch
from ..solvers.cg import ConjugateGradient
from ..system import HarmonicSystem, PixelSystem, System
from ..system.harmonic.checks import blind_pixels, free_reach
from .harmonic.assembly import harmonic_preconditioner
from .harmonic.blocks import invert_blocks, per_degree_blocks, uniform_table
from .harmonic.coverage import Coverage
from .harmonic.direct import direct_inverse, suits_direct
from .harmonic.sketch import sketch
from .harmonic.start import filled_start
from .harmonic.templates import with_templates, without_templates
from .harmonic.uniform import lowest_ell
from .harmonic.varying import varying_solver
from .pixel.assembly import pixel_solver

BASELINES = ("pseudo_inverse", "blocks")
KINDS = ("auto", "multigrid", *BASELINES)
# What the stop rule assumes of the lowest eigenvalue of MK until it has seen a lower one.
TYPICAL_LOWEST = 0.3
FREE_LOWEST = 1e-8


class SolverFactory:
    """Makes the solver for a system. Systems on the same bands share the part of the set-up that depends on masks."""

    def __init__(self, kind: str = "auto") -> None:
        if kind not in KINDS:
            raise InputError(f"the preconditioner must be one of {KINDS}, not {kind!r}")
        self.kind = kind
        self.cache: dict[Any, Any] = {}

    def __call__(self, system: System) -> ConjugateGradient:
        if isinstance(system, PixelSystem):
            return pixel_solver(system, self.kind, self.cache)
        assert isinstance(system, HarmonicSystem)
        if self.kind == "auto" and suits_direct(system) and (inverse := direct_inverse(system, self.cache)):
            return ConjugateGradient(system.matrix, inverse, expected_lowest=TYPICAL_LOWEST)
        plain = without_templates(system)
        if system.has_noise_model or (plain is not system and self.kind in BASELINES):
            # The data may say nothing of a few modes that M takes as measured, and Lanczos would find them too late.
            solver = self._iterative(system)
            solver.lowest = min(solver.lowest, _prior_floor(system), FREE_LOWEST if system.prior.free.any() else 1)
            return solver
        if plain is system:
            return self._iterative(system)
        simpler = self(plain)
        preconditioner = with_templates(system, plain, simpler, self._coverage(system))
        cheaper = None if simpler.sketch is None else sketch(system)
        return ConjugateGradient(system.matrix, preconditioner, expected_lowest=simpler.lowest, sketch=cheaper)

    def _iterative(self, system: HarmonicSystem) -> ConjugateGradient:
        if system.deviations:
            return varying_solver(system, self(system.uniform))
        if self.kind == "blocks":
            return ConjugateGradient(system.matrix, per_degree_blocks(system), expected_lowest=_unmasked_floor(system))
        masks = self.kind != "pseudo_inverse"
        lowest = (
            min(TYPICAL_LOWEST, _free_floor(system), _stray_pixel_floor(system)) if masks else _unmasked_floor(system)
        )
        preconditioner = harmonic_preconditioner(system, self._coverage(system), masks=masks)
        return ConjugateGradient(system.matrix, preconditioner, expected_lowest=lowest, sketch=sketch(system))

    def start(self, system: System, data: Iterable[np.ndarray]) -> np.ndarray | None:
        """A first guess from one vector per band, or None to start from zero."""
        if not isinstance(system, HarmonicSystem) or self.kind in BASELINES:
            return None
        return filled_start(system.uniform, self._coverage(system), data)

    def _coverage(self, system: HarmonicSystem) -> Coverage:
        key = ("coverage", *(id(observation.maps) for observation in system.observations))
        if key not in self.cache:
            self.cache[key] = Coverage(system.observations, lowest_ell(system))
        return self.cache[key]


def _free_floor(system: HarmonicSystem) -> float:
    """About the lowest eigenvalue of MK that modes without a prior give, if they can gather where no band sees them."""
    reach = free_reach(system)
    if (free := reach > 2).any() and system.space.ranks.max(blind_pixels(system, free).any()):
        return FREE_LOWEST
    # On a small part of the sphere, a free dipole or quadrupole is nearly a sum of the lower modes.
    seen, top = max(o.sky_fraction for o in system.observations), reach[~free].max(initial=0)
    return max(float(seen ** (2 * top)), FREE_LOWEST)


def _stray_pixel_floor(system: HarmonicSystem) -> float:
    """The same for lone pixels that only some bands miss, which M passes over. A patch has a mode for each pixel."""
    grid, first = system.geometry, system.observations[0]
    if not isinstance(grid, Patch) or all(np.array_equal(o.seen, first.seen) for o in system.observations):
        return np.inf
    from_data = 1 - np.where(system.prior.live, _prior_shares(system), 1)
    return max(TYPICAL_LOWEST * float(1 - from_data.sum(axis=0).max() / grid.pixels.size), FREE_LOWEST)


def _unmasked_floor(system: HarmonicSystem) -> float:
    """The same for a preconditioner that ignores masks: in a mask, K is the prior alone."""
    if all(system.space.ranks.max((~o.seen).any()) == 0 for o in system.observations):
        return TYPICAL_LOWEST
    return min(_prior_floor(system), _free_floor(system))


def _prior_floor(system: HarmonicSystem) -> float:
    """The same if the data can miss any mode that a prior holds."""
    return float(_prior_shares(system)[system.prior.held].clip(1e-14).min(initial=TYPICAL_LOWEST))


def _prior_shares(system: HarmonicSystem) -> np.ndarray:
    """The table (degree, field) of the prior's share in a mode's precision."""
    return np.einsum("lij,lji->li", invert_blocks(uniform_table(system)), system.prior.blocks)
