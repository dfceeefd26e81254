"""The assembly of K and b from bands and components."""

from .base import Field, System
from .harmonic.system import HarmonicSystem
from .observation import Observation
from .pixel.system import PixelSystem

__all__ = ["Field", "HarmonicSystem", "Observation", "PixelSystem", "System"]
