"""A preconditioner for a system whose lowest modes are fixed at zero, from one in which they are not."""

import numpy as np

from ...operators import kernels
from ...operators.base import Operator, Symmetric
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.precision import HarmonicPrecision
from ...operators.spaces import ProductSpace, leaves


class Conditioned(Symmetric):
    """The covariance M, given that the `fixed` modes (degree, field) are zero, and with zero on all dead modes.

    Conditioning K⁻¹ gives the inverse of K without those modes, so the spectrum of MK gets no wider. With E the unit
    vectors of the modes, it is formed as Π M Πᵀ, Π = 1 − ME (EᵀME)⁻¹ Eᵀ, which rounding cannot make indefinite.
    """

    def __init__(self, covariance: Operator, fixed: np.ndarray, prior: HarmonicPrecision) -> None:
        super().__init__(covariance.domain)
        space, self._covariance = prior.space, covariance
        self._restrict = PerDegree(prior.live[:, :, None] * np.eye(len(space.parts)), space)
        own = _entries(space, fixed)
        counts = space.ranks.collect(own.size)
        self._own, self._count = own, sum(counts)
        self._mine = slice(sum(counts[: space.ranks.rank]), sum(counts[: space.ranks.rank + 1]))
        self._columns, gram = np.empty((self._count, space.size), np.float32), np.empty((self._count, self._count))
        scales = np.empty(self._count)
        for index, unit in enumerate(np.eye(self._count)):
            x = space.zeros()
            x[own] = unit[self._mine]
            column = covariance.apply(x)
            scales[index] = self._read(column)[index] ** -0.5
            self._columns[index] = column * scales[index]
            gram[:, index] = self._read(self._columns[index])
        self._inverse = np.linalg.inv(gram * scales[:, None]) * scales

    def _read(self, x: np.ndarray) -> np.ndarray:
        """Eᵀx, on every rank."""
        values = np.zeros(self._count)
        values[self._mine] = x[self._own]
        return self.domain.ranks.sum(values)

    def apply(self, x: np.ndarray) -> np.ndarray:
        x = self._restrict.apply(x)
        overlaps = self.domain.ranks.sum(np.array([kernels.dot(column, x) for column in self._columns]))
        x[self._own] = -(self._inverse.T @ overlaps)[self._mine]
        z = self._covariance.apply(x)
        for column, amplitude in zip(self._columns, self._inverse @ self._read(z), strict=True):
            kernels.combine(z, 1, column, -amplitude)
        return self._restrict.apply(z)


def _entries(space: ProductSpace, flags: np.ndarray) -> np.ndarray:
    """Where this rank holds the modes of the flagged (degree, field)."""
    found = [np.empty(0, int)]
    for field, part, own in zip(leaves(space), space.slices, flags.T, strict=True):
        assert isinstance(field, HarmonicSpace)
        for order, start in zip(field.orders, field.starts, strict=True):
            if not own[order:].any():
                break
            found.append(part.start + start + np.flatnonzero(own[order:].repeat(2 if order else 1)))
    return np.concatenate(found)
