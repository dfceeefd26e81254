"""Fits that can have no answer, refused before much work goes into them."""

import numpy as np

from ...errors import InputError
from .family import Family, Point
from .local_model import LocalModel, Regions
from .parameters import Gain
from .scoring import RIDGE


def require_measurable(family: Family, point: Point) -> None:
    """Refuse if some change in SEDs or gains, with the other parameters' help, leaves the data's covariance as is."""
    basis = point.basis
    is_mixing = family.is_mixing
    if not is_mixing.any() or basis.has_free_scales:
        return
    fisher = LocalModel(point.directions, Regions.of(basis)).fisher()
    norm = np.sqrt(np.diag(fisher)).clip(1e-150)
    strengths, axes = np.linalg.eigh(fisher / np.outer(norm, norm))
    involved = is_mixing & (np.linalg.norm(axes[:, strengths < RIDGE / 100], axis=1) > 0.01)
    if involved.any():
        chosen = [parameter for parameter, flag in zip(family.parameters, involved, strict=True) if flag]
        names = [f"{'the gain of band' if isinstance(p, Gain) else 'the SED of component'} {p.owner!r}" for p in chosen]
        raise InputError(
            f"the bands cannot fix {', '.join(dict.fromkeys(names))} along with all else that is fitted: some "
            "combination changes nothing in the data. Hold one of them, or a level, fixed"
        )
