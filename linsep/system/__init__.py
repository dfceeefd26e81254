"""The assembly of K and b from bands and components."""

from .base import System
from .harmonic.system import HarmonicSystem
from .observation import Observation
from .pixel.system import PixelSystem
from .unknowns import Field

__all__ = ["Field", "HarmonicSystem", "Observation", "PixelSystem", "System"]
