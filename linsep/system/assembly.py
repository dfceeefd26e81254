"""Which unknowns a problem has, and its system in those unknowns."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..model.term import Term
from ..operators.ranks import ALONE
from .base import System
from .beams import beam_rows, continued_beam
from .grids import default_padding, geometries, on_one_grid, sky_coordinates
from .harmonic.checks import check_system
from .harmonic.system import HarmonicSystem
from .observation import Observation
from .pixel.checks import check_pixel_system
from .pixel.system import PixelSystem

log = logging.getLogger("linsep")

UNKNOWNS = ("auto", "harmonic", "pixels")


# A beam that takes less than this from every mode of the grid leaves the unknowns pixels. Its FWHM is then below a
# tenth of a pixel. Harmonic unknowns would do worse: they lack a quarter of a HEALPix map's degrees of freedom.
NEGLIGIBLE_BEAM = 0.01


@dataclass(frozen=True)
class Layout:
    """Whether the unknowns are pixels and why, whether ranks share them, and the margin around a flat patch."""

    pixels: bool
    spread: bool
    padding: int
    reason: str = field(default="", compare=False)


def choose_layout(bands: Sequence[Band], components: Sequence[Component], padding: int | None, unknowns: str) -> Layout:
    if padding is not None and not (isinstance(padding, int | np.integer) and padding >= 0):
        raise InputError(f"`padding` must be a whole number of pixels from 0 up, not {padding!r}")
    if unknowns not in UNKNOWNS:
        raise InputError(f"`unknowns` must be one of {UNKNOWNS}, not {unknowns!r}")
    obstacle = obstacle_to_pixels(bands, components)
    if unknowns == "pixels" and obstacle is not None:
        raise InputError(f"the unknowns cannot be pixels, since {obstacle}")
    pixels = unknowns != "harmonic" and obstacle is None
    reason = (obstacle or "nothing in the model depends on l") if unknowns == "auto" else "as asked"
    if padding is None:
        # Only a beam lets a band see a component with a flat prior outside the patch.
        is_flat = any(component.prior_or_flat.is_flat for component in components)
        padding = 0 if pixels or (is_flat and not any(map(_smooths, bands))) else default_padding(bands)
    return Layout(pixels, not pixels and bands[0].pixel_size is None, padding, reason)


def obstacle_to_pixels(bands: Sequence[Band], components: Sequence[Component]) -> str | None:
    """Pixels serve when nothing in the model is a function of l. This is the first thing that is, if any."""
    for band in bands:
        if _smooths(band) or band.pixel_window or band.filter is not None:
            return f"band {band.label!r} has a beam, a pixel window or a filter"
        if band.noise_spectra:
            return f"band {band.label!r} has a noise spectrum"
        if band.offset_rms is not None:
            return f"band {band.label!r} has a prior on its offsets"
        if band.layout is not None:
            return f"band {band.label!r} is a CAR map"
        if not on_one_grid(band, bands[0], sky_coordinates(bands)):
            return f"bands {bands[0].label!r} and {band.label!r} are on different grids"
    for component in components:
        if not component.prior_or_flat.is_local or component.lmax is not None or component.template is not None:
            return f"component {component.name!r} has a spectrum, an lmax or a template"
    return None


def _smooths(band: Band) -> bool:
    """Whether the band's beam matters on its grid."""
    if not band.has_beam:
        return False
    (grid,) = geometries([band], ALONE, 0)
    if band.beam is None:
        return bool(grid.gaussian(band.fwhm or 0.0, grid.lmax).min() < 1 - NEGLIGIBLE_BEAM)
    beam = continued_beam(beam_rows(band.beam, "T", band.error), grid.lmax)
    return bool(np.abs(beam - 1).max() > NEGLIGIBLE_BEAM)


def assemble(
    layout: Layout,
    observations: Sequence[Observation],
    components: Sequence[Component],
    terms: Sequence[Term] = (),
    checked: System | None = None,
) -> System:
    """The system, once checked. It needs no checks if a `checked` one holds the same modes by its priors."""
    kind = PixelSystem if layout.pixels else HarmonicSystem
    system = kind.assemble(observations, components).with_terms(terms)
    if checked is not None and system.drift_from(checked) < np.inf:
        return system
    if isinstance(system, PixelSystem):
        check_pixel_system(system)
        return system
    check_system(system)
    if any(kind != "T" for _, kind in system.rows) and all(f.kind == "T" for f in system.fields if f.band is None):
        log.warning("no component is polarised, so nothing fits Q and U; give a prior with EE and BB, or `stokes`")
    return system
