"""Any sparse precision matrix on the pixels of one map."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from .base import FromMatrix, Operator
from .geometry import Geometry

# Q may be singular, so it is factorised with this share of its mean diagonal added. That is far above rounding, and
# below the lowest eigenvalue of a biharmonic on 1024² pixels.
RIDGE = 1e-12
SPECTRUM_SAMPLES = 12  # scales at which `root_spectrum` is measured; it only steers the evidence


class SparsePrecision:
    """A `MapPrecision` for the symmetric, positive semidefinite `matrix`.

    The root, the rank and the determinant come from a sparse factorisation, which only draws and the evidence need.
    """

    def __init__(self, matrix: Any, geometry: Geometry) -> None:
        self._matrix = sparse.csr_array(matrix, dtype=np.float64)
        self._geometry = geometry
        self.operator: Operator = FromMatrix(self._matrix, geometry.pixels)
        self.diagonal = self._matrix.diagonal()
        self._ridge = RIDGE * self.diagonal.mean()

    def stand_in(self) -> sparse.csr_array:
        return self._matrix

    def _factors(self, ridge: float) -> Any:
        """Without pivoting, LU of a symmetric matrix is LDLᵀ, and U is DLᵀ."""
        shifted = (self._matrix + ridge * sparse.eye_array(len(self.diagonal))).tocsc()
        return splu(shifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})

    @cached_property
    def _upper(self) -> tuple[sparse.csc_array, np.ndarray]:
        factors = self._factors(self._ridge)
        return sparse.csc_array(factors.U), factors.perm_c

    @cached_property
    def root(self) -> Operator:
        upper, order = self._upper
        # Rows go back to the order of the pixels too, which keeps the root near the symmetric one.
        root = (sparse.diags_array(upper.diagonal() ** -0.5) @ upper).tocsr()[order][:, order]
        return FromMatrix(root, self._geometry.pixels)

    @cached_property
    def _with_ridge(self) -> tuple[float, float]:
        """ln det (Q + ε), and the dimension of the null space, each direction of which adds ln ε to that."""
        once = float(np.log(self._upper[0].diagonal()).sum())
        twice = float(np.log(self._factors(2 * self._ridge).U.diagonal()).sum())
        return once, (twice - once) / np.log(2)

    @property
    def rank(self) -> int:
        return len(self.diagonal) - round(self._with_ridge[1])

    @property
    def log_determinant(self) -> tuple[float, float]:
        shifted, nullity = self._with_ridge
        return shifted - round(nullity) * np.log(self._ridge), abs(nullity - round(nullity))

    @cached_property
    def root_spectrum(self) -> np.ndarray:
        """From the mean of Q over random maps of one scale each."""
        synthesis = self._geometry.synthesis(self._geometry.lmax)
        modes = self._geometry.modes(self._geometry.lmax)
        noise = modes.normal(np.random.default_rng(0))
        edges = np.unique(np.geomspace(1, modes.degrees, SPECTRUM_SAMPLES + 1).round().astype(int))
        ell, values = [], []
        for first, last in zip(np.append(0, edges[:-1]), edges, strict=True):
            waves = synthesis.apply(noise * ((first <= modes.degree) & (modes.degree < last)))
            ell.append(modes.ell[first:last].mean())
            values.append(max(waves @ self._matrix @ waves / (waves @ waves), 0.0) ** 0.5)
        return np.interp(modes.ell, ell, values)
