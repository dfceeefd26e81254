"""Which preconditioner harmonic unknowns get, and how far the stop rule may trust it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ...operators.harmonic import PerDegree
from ...operators.small_matrices import scaled_inverse
from ...system import HarmonicSystem
from ...system.harmonic.free_modes import free_reach
from ...system.whole_sky import on_whole_sky
from ..base import TYPICAL_LOWEST, Preconditioner
from .assembly import harmonic_preconditioner
from .cheap_matrix import cheap_matrix
from .coverage import Coverage
from .dealing import dealt
from .direct import direct_inverse, suits_direct
from .modulation import at_even_depth
from .start import filled_start
from .templates import with_templates, without_templates
from .uniform import lowest_ell
from .varying import faintest_share

BASELINES = ("pseudo_inverse", "blocks")  # they ignore masks, and are there for comparisons
# M passes over a few stray pixels that only some bands miss. That is harmless while a band has at most this many
# well-measured modes per pixel, since no mode can then hide in them. It is 1/3 for signal up to l = 2 nside.
MOST_MODES_PER_PIXEL = 0.45
# On less of the sky than this, a free dipole or quadrupole is nearly a sum of the lower modes.
LEAST_SKY_FOR_FREE_MODES = 0.5
LEAST_EIGENVALUE = 1e-14  # of MK, about where rounding hides it


class HarmonicPreconditioners:
    def __init__(self, kind: str, cache: dict[Any, Any]) -> None:
        self._kind = kind
        self._cache = cache

    def __call__(self, system: HarmonicSystem) -> Preconditioner:
        if self._kind in BASELINES:
            return self._baseline(system.uniform)
        if self._kind == "auto" and suits_direct(system):
            return Preconditioner(direct_inverse(system, self._cache), TYPICAL_LOWEST, may_be_replaced=False)
        plain = without_templates(system)
        if plain is not system and not system.calls_users_code:
            return with_templates(system, plain, self(plain), self._coverage(system))
        if system.uniform is not system:
            return self._from_nearest(system)
        operator = dealt(harmonic_preconditioner(system, self._coverage(system)), system)
        return Preconditioner(operator, TYPICAL_LOWEST, _is_modelled(system), cheap_matrix)

    def first_guess(self, system: HarmonicSystem, data: Iterable[np.ndarray]) -> np.ndarray | None:
        if self._kind in BASELINES:
            return None
        coverage = self._coverage(system)
        start = filled_start(system.uniform, coverage, data)
        even = at_even_depth(system, coverage)
        return start if even is None else even.transform.apply(start)

    def _from_nearest(self, system: HarmonicSystem) -> Preconditioner:
        """M from that of the nearest system that is per degree but for its pixels' weights."""
        even = at_even_depth(system, self._coverage(system))
        nearest = self(system.uniform if even is None else even.system)
        if even is not None:
            operator = even.transform @ nearest.operator @ even.transform.T
            nearest = replace(nearest, operator=operator, expected_lowest=min(nearest.expected_lowest, even.lowest))
        return replace(
            nearest,
            expected_lowest=faintest_share(system) * nearest.expected_lowest,
            vouched=nearest.vouched and not system.calls_users_code,
            may_be_replaced=True,
        )

    def _baseline(self, system: HarmonicSystem) -> Preconditioner:
        covariance = scaled_inverse(system.even_table)
        if self._kind == "blocks":
            operator: Any = PerDegree(covariance, system.space)
        else:
            operator = harmonic_preconditioner(system, self._coverage(system), masks=False)
        lowest = TYPICAL_LOWEST
        if any(system.space.any(~observation.seen) for observation in system.observations):
            # In a mask, K is the prior alone.
            prior_shares = np.einsum("lij,lji->li", covariance, system.prior.blocks)
            lowest = float(prior_shares[system.prior.held].clip(LEAST_EIGENVALUE).min(initial=lowest))
        return Preconditioner(operator, lowest, may_be_replaced=False)

    def _coverage(self, system: HarmonicSystem) -> Coverage:
        lmax = len(system.blocks)
        key = (
            "coverage",
            *(o.geometry.whole_sky(lmax).pixels for o in system.observations),
            *(id(observation.maps) for observation in system.observations),
            # The sky above lmax counts as noise, and where it outweighs a band's own, it evens out the depth.
            *(round(np.log2(1 + observation.unresolved_share)) for observation in system.observations),
        )
        if key not in self._cache:
            self._cache[key] = Coverage([on_whole_sky(o, lmax) for o in system.observations], lowest_ell(system))
        return self._cache[key]


def _is_modelled(system: HarmonicSystem) -> bool:
    """Whether the system is of the one kind whose weak modes M is known to cover. Any other is probed."""
    if system.calls_users_code:
        return False
    reach = free_reach(system).max()
    if reach > 2 or (reach > 0 and max(o.sky_fraction for o in system.observations) < LEAST_SKY_FOR_FREE_MODES):
        return False
    response = system.blocks * np.sqrt(system.row_weights)[:, None]
    posterior = scaled_inverse(system.prior.blocks + response.mT @ response)
    modes = system.modes.multiplicity @ np.einsum("lrf,lrf->lr", response @ posterior, response)
    grids = [system.observations[band].geometry for band, _ in system.rows]
    pixels = [max(grid.pixels.whole_size, grid.sky_area / grid.pixel_area) for grid in grids]
    return bool((modes / pixels).max() <= MOST_MODES_PER_PIXEL)
