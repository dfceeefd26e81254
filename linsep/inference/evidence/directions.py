"""Parameters as directions among a few kinds of *element*, in which all statistics are gathered.

The elements are the logarithm of each field's prior variance, that of each row's white noise, and some changes of A.
A table of statistics is (shell, element). A sum that is not split by multipole is entered under the first shell.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...operators.base import Operator
from ...operators.harmonic import PerDegree
from ...operators.spaces import ProductSpace
from .basis import Basis
from .parameters import FreeParameter, Model


class Directions:
    """Some parameters at one point. Unless `scored`, they are what the model does, not what is compared with data.

    Attributes:
        table: (shell, element, parameter): the change in each element per unit of each parameter.
        priors, noise, mixing: Where the three kinds lie among the elements.
        row_changes, field_changes: An element of the mixing changes A by the outer product of its rows in these.
    """

    def __init__(self, parameters: Sequence[FreeParameter], model: Model, basis: Basis, *, scored: bool = True) -> None:
        self.basis = basis
        fields = len(basis.fields)
        rows = len(basis.rows)
        changes = [(i, *change) for i, p in enumerate(parameters) for change in p.mixing_change(model, basis)]
        self.priors = slice(0, fields)
        self.noise = slice(fields, fields + rows)
        self.mixing = slice(fields + rows, fields + rows + len(changes))
        self.row_changes = np.array([change[1] for change in changes]).reshape(-1, rows)
        self.field_changes = np.array([change[2] for change in changes]).reshape(-1, fields)
        self.table = np.zeros((len(basis.ell), self.mixing.stop, len(parameters)))
        for index, parameter in enumerate(parameters):
            change = parameter.scored_change(basis) if scored else parameter.variance_change(basis)
            self.table[:, : self.mixing.start, index] = change
        self.table[:, self.noise] *= basis.own_share[:, None]
        for element, (index, *_) in enumerate(changes, self.mixing.start):
            self.table[:, element, index] = 1
        self.moves_mixing = bool(changes)
        self.needs_band_residuals = bool(self.table[:, fields:].any())

    def along(self, statistics: np.ndarray) -> np.ndarray:
        """A table of statistics, summed into one number for each parameter."""
        return np.tensordot(statistics, self.table, 2)

    def between(self, information: np.ndarray) -> np.ndarray:
        """The matrix of the parameters, from the table (shell, element, element)."""
        return np.tensordot(self.table, information @ self.table, ((0, 1), (0, 1)))

    def zeros(self) -> np.ndarray:
        return np.zeros(self.table.shape[:2])

    @cached_property
    def syntheses(self) -> list[Operator]:
        """From each band's coefficients to its maps."""
        return [o.filtered(o.synthesis(self.basis.sky_lmax, o.needed)) for o in self.basis.system.observations]

    @cached_property
    def band_modes(self) -> ProductSpace:
        return ProductSpace(synthesis.domain for synthesis in self.syntheses)

    @cached_property
    def _element_modes(self) -> ProductSpace:
        return ProductSpace([self.basis.system.geometry.modes(self.basis.sky_lmax)] * len(self.row_changes))

    @cached_property
    def of_bands(self) -> Operator:
        """From `band_modes` to one field for each element of the mixing. So ∂A = Y `of_bands`ᵀ `of_sky`."""
        return PerDegree(self.basis.transfer[:, None, :] * self.row_changes, self.band_modes, self._element_modes)

    @cached_property
    def of_sky(self) -> Operator:
        """From the unknowns to one field for each element of the mixing."""
        table = np.broadcast_to(self.field_changes, (self.basis.modes.degrees, *self.field_changes.shape))
        return PerDegree(table, self.basis.system.space, self._element_modes)

    def mixing_products(self, bands: np.ndarray, sky: np.ndarray) -> np.ndarray:
        """gᵀ ∂A s for each element of the mixing."""
        space = self._element_modes
        pairs = zip(space.split(self.of_bands.apply(bands)), space.split(self.of_sky.apply(sky)), strict=True)
        return space.dots(pairs)

    def split_by_element(self, x: np.ndarray) -> list[np.ndarray]:
        return self._element_modes.split(x)

    def weighted_by_element(self, weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (x.reshape(len(weights), -1) * weights[:, None]).reshape(-1)
