"""Spectral indices that vary over the sky (Eq. 23 to 31). `fit_indices` lists the methods and their options."""

from .fit import fit_indices
from .request import METHODS
from .result import IndexFit

__all__ = ["METHODS", "IndexFit", "fit_indices"]
