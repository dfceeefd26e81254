"""The part of the sky that is not random: the prior's mean and the free modes. Parameters move it too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...model.component import Component
from ...system import System
from .basis import Basis, joined_products
from .directions import Directions


def white_mean(basis: Basis) -> np.ndarray | float:
    """U times the whole mean."""
    parts = [part for part in (basis.system.mean, basis.coupled_mean()) if part is not None]
    return basis.system.prior.root.apply(np.sum(parts, axis=0)) if parts else 0.0


def fixed_mean(system: System, components: Sequence[Component]) -> np.ndarray | float | None:
    """The part of μ that stays as a fit goes on, or None if all of it does.

    A template's is r √(C/Cᵗ) t, which grows with the prior's C. That of an entropy prior is fixed.
    """
    follows = [
        c.template is not None and c.template.coupling is None and c.prior_or_flat.is_gaussian for c in components
    ]
    if system.mean is None or not any(follows):
        return None
    others = [replace(c, template=None) if moves else c for c, moves in zip(components, follows, strict=True)]
    if all(c.mean is None and c.template is None for c in others):
        return 0.0
    mean = system.assemble(system.observations, others).mean
    return 0.0 if mean is None else mean


@dataclass(frozen=True)
class MovingMean:
    """Uμ for a `correlated` template and for a `coupled` one. They grow as the variance to the powers ½ and 1."""

    correlated: np.ndarray | None
    coupled: np.ndarray | None

    @classmethod
    def of(cls, basis: Basis, components: Sequence[Component]) -> MovingMean:
        system = basis.system
        fixed = fixed_mean(system, components)
        coupled = basis.coupled_mean()
        return cls(
            None if fixed is None or system.mean is None else system.prior.root.apply(system.mean - fixed),
            None if coupled is None else system.prior.root.apply(coupled),
        )

    def __bool__(self) -> bool:
        return self.correlated is not None or self.coupled is not None

    def products(self, directions: Directions, fixed_sky: np.ndarray | None) -> np.ndarray | None:
        """For `LocalModel.fisher`: how far each element moves the mean. None if no element does."""
        if not self and fixed_sky is None:
            return None
        basis = directions.basis
        system = basis.system
        motion = system.space.zeros()
        for share, mean in ((0.5, self.correlated), (1.0, self.coupled)):
            motion += 0.0 if mean is None else share * mean
        in_sigmas = system.space.split(basis.operator(basis.field_axes[1]).apply(motion))
        vectors = [basis.on_modes(x, field.lmax) for x, field in zip(in_sigmas, basis.fields, strict=True)]
        moved = np.arange(directions.priors.stop)
        if fixed_sky is not None:
            vectors += [
                basis.on_modes(x, basis.sky_lmax) for x in directions.split_by_element(directions.of_sky @ fixed_sky)
            ]
            moved = np.append(moved, np.arange(directions.mixing.start, directions.mixing.stop))
        table = np.zeros((len(basis.ell), directions.mixing.stop, directions.mixing.stop))
        table[:, moved[:, None], moved] = joined_products(basis, vectors)
        return table
