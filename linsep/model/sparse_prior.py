"""A prior that is given as a sparse matrix on the pixels."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ..errors import InputError
from ..operators.check import check_operator
from ..operators.geometry import Geometry
from ..operators.sparse_precision import SparsePrecision
from .priors import Prior, check_theta


@dataclass(frozen=True, eq=False)
class SparsePrior(Prior):
    """A Gaussian with precision θQ on a component's pixels: a graph Laplacian, or an anisotropic or weighted B − H.

    It needs pixel unknowns, so bands without beams. With beams, give the matrix as a `Term`.

    Attributes:
        matrix: Q, as a SciPy sparse matrix that is symmetric and positive semidefinite, in the component's unit to the
            power −2. Pixels are in RING order, or row by row on a patch.
        theta: Multiplies it.
    """

    is_local: ClassVar[bool] = True
    has_one_weight: ClassVar[bool] = True

    matrix: Any
    theta: float = 1.0

    def __post_init__(self) -> None:
        check_theta(self.theta, [()])
        if not sparse.issparse(self.matrix):
            raise InputError(f"a sparse prior's matrix must be a SciPy sparse matrix, not {type(self.matrix).__name__}")

    def on_pixels(self, geometry: Geometry) -> SparsePrecision:
        size = geometry.pixels.size
        if self.matrix.shape != (size, size):
            raise InputError(f"its sparse prior has shape {self.matrix.shape}, but the maps have {size} pixels")
        check_operator(self.matrix, name="its sparse prior", positive=True)
        if self.matrix.diagonal().min() < 0 or not self.matrix.diagonal().any():
            raise InputError("its sparse prior is not positive: its diagonal is negative somewhere, or all zero")
        return SparsePrecision(self.matrix, geometry)

    def variances(self, geometry: Geometry, lmax: int) -> np.ndarray:
        raise InputError(
            "a SparsePrior needs pixel unknowns, so bands without beams and no component with a spectrum or an lmax; "
            "otherwise give its matrix as a Term"
        )

    def __repr__(self) -> str:
        return f"SparsePrior(matrix of shape {self.matrix.shape}, theta={self.theta})"
