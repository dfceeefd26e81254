"""The preconditioner for harmonic unknowns: a pseudo-inverse, and the prior between windows where bands are masked.

    M = G + Σ_corrections Z [ Yᵀ ν Y − 1 + Yᵀ W Y F Yᵀ W Y ] Zᵀ,    Z = G L

docs/preconditioner.md derives it.
"""

from ...operators.base import Operator
from ...operators.harmonic import PerDegree
from ...system import HarmonicSystem
from .conditioning import conditioned
from .correction import Correction
from .coverage import Coverage
from .gaps import choose_gaps
from .uniform import UniformModel


def harmonic_preconditioner(system: HarmonicSystem, coverage: Coverage, *, masks: bool = True) -> Operator:
    """M. Without `masks` it is the pseudo-inverse alone, as if the hidden pixels had typical weight."""
    model = UniformModel(system, coverage)
    main = Correction(model, coverage, frozenset(coverage.exposures), is_main=True, masks=masks)
    gaps = [Correction(model, coverage, lost) for lost in (choose_gaps(model, coverage) if masks else ())]
    table = model.posterior - main.gain @ main.gain.mT  # the pseudo-inverse takes the place of this part of G
    table[:2] += model.offset_variance
    total: Operator = PerDegree(table, system.space)
    for correction in (main, *gaps):
        for term in correction.terms():
            total = term + total
    coverage.resample.release()
    if model.zero_modes.any():
        return conditioned(total, system.space, model.observed_zero_modes, system.prior.live)
    return total
