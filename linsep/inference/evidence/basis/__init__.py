"""What the evidence needs to know of a system's unknowns, for each of the two kinds."""

from collections.abc import Iterable

from ....system import System
from .base import Basis, joined_products
from .harmonic import HarmonicBasis
from .pixel import PixelBasis

__all__ = ["Basis", "basis_of", "joined_products"]

_BY_KIND = {"harmonic": HarmonicBasis, "pixels": PixelBasis}


def basis_of(system: System, edges: Iterable[float] = ()) -> Basis:
    """A new shell begins at each of the `edges`, which are multipoles."""
    return _BY_KIND[system.unknowns.kind](system, edges)
