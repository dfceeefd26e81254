"""Which unknowns a problem has, and its system in those unknowns."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..model.priors import LaplacianPrior
from .base import System
from .grids import default_padding
from .harmonic.checks import check_system
from .harmonic.system import HarmonicSystem
from .observation import Observation
from .pixel.checks import check_pixel_system
from .pixel.system import PixelSystem

log = logging.getLogger("linsep")


@dataclass(frozen=True)
class Layout:
    """Whether the unknowns are pixels, whether ranks share them, and the margin around a flat patch."""

    pixels: bool
    spread: bool
    padding: int


def choose_layout(bands: Sequence[Band], components: Sequence[Component], padding: int | None) -> Layout:
    if padding is not None and not (isinstance(padding, int | np.integer) and padding >= 0):
        raise InputError(f"`padding` must be a whole number of pixels from 0 up, not {padding!r}")
    pixels = has_pixel_unknowns(bands, components)
    if padding is None:
        # Nothing would hold a component with a flat prior in the margin.
        flat = any(c.prior is None or not np.all(getattr(c.prior, "theta", 1) != 0) for c in components)
        padding = 0 if pixels or flat else default_padding(bands)
    return Layout(pixels, not pixels and bands[0].pixel_size is None, padding)


def has_pixel_unknowns(bands: Sequence[Band], components: Sequence[Component]) -> bool:
    """Pixels serve when nothing in the model is a function of l."""
    sharp = not any(band.has_beam or band.has_pixel_window for band in bands)
    one_grid = len({band.shape[-1:] for band in bands}) == 1
    local = all(
        (c.prior is None or isinstance(c.prior, LaplacianPrior)) and c.lmax is None and c.template is None
        for c in components
    )
    return sharp and one_grid and local


def assemble(layout: Layout, observations: Sequence[Observation], components: Sequence[Component]) -> System:
    if layout.pixels:
        pixel_system = PixelSystem.assemble(observations, components)
        check_pixel_system(pixel_system)
        return pixel_system
    system = HarmonicSystem.assemble(observations, components)
    check_system(system.uniform)
    if any(kind != "T" for _, kind in system.rows) and all(field.kind == "T" for field in system.fields):
        log.warning("no component is polarised, so nothing fits Q and U; give a prior with EE and BB, or `stokes`")
    return system
