"""A preconditioner for a system whose lowest modes are fixed at zero, from one in which they are not."""

import numpy as np

from ...operators.base import Operator
from ...operators.columns import Columns, UnitColumns
from ...operators.harmonic import HarmonicSpace, PerDegree
from ...operators.spaces import ProductSpace, leaves


def conditioned(covariance: Operator, space: ProductSpace, fixed: np.ndarray, live: np.ndarray) -> Operator:
    """The covariance M, given that the `fixed` modes are zero, and with zero on all modes that are not `live`.

    Conditioning K⁻¹ gives the inverse of K without those modes, so the spectrum of MK gets no wider. With E the unit
    vectors of the modes, it is formed as Π M Πᵀ, Π = 1 − ME (EᵀME)⁻¹ Eᵀ, which rounding cannot make indefinite.
    `fixed` and `live` are tables (degree, field).
    """
    restrict = PerDegree(live[:, :, None] * np.eye(len(space.parts)), space)
    if not fixed.any():
        return restrict @ covariance @ restrict
    units = UnitColumns(space, _entries(space, fixed))
    images = []
    for amplitudes in np.eye(units.domain.size):
        image = covariance.apply(units.apply(amplitudes))
        image /= np.sqrt(amplitudes @ units.apply_adjoint(image))
        images.append(image.astype(np.float32))
    inverse = np.linalg.inv([units.apply_adjoint(image) for image in images])
    # With A the columns of ME (EᵀME)⁻¹, Π = 1 − A Eᵀ. They are stored as −A, so that Π is a plain sum.
    regression = Columns(space, [Columns(space, images).apply(-row).astype(np.float32) for row in inverse])
    after = restrict + restrict @ regression @ units.T
    before = restrict + units @ regression.T @ restrict
    return after @ covariance @ before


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
