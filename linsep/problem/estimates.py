"""A problem's estimates of spectral indices and of power spectra."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .solving import Solving

if TYPE_CHECKING:
    from ..inference.indices import IndexFit


class Estimates(Solving):
    """The part of `Problem` that measures the components' spectra, in frequency and in l."""

    def fit_indices(self, names: str | Sequence[str], **options: Any) -> IndexFit:
        """Fit a map of the spectral index of each named component. `linsep.inference.indices` lists the options."""
        from ..inference.indices import fit_indices  # it loads scipy.interpolate, which is slow

        return fit_indices(self, names, **options)
