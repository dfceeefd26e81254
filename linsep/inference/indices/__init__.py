"""Spectral indices and temperatures that vary over the sky (Eq. 23 to 31). `Problem.fit_indices` is the way in."""

from .fit import fit_indices
from .request import METHODS, IndexOptions
from .result import IndexFit

__all__ = ["METHODS", "IndexFit", "IndexOptions", "fit_indices"]
