"""The geometry of each band, and of the maps that users ask for. This is the one place that knows the kinds of grid."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.band_checks import checked_coordinates
from ..operators.car import Car
from ..operators.car_layout import CarLayout
from ..operators.geometry import Geometry
from ..operators.healpix import LARGEST_NSIDE, Healpix, nside_of
from ..operators.memory import require_memory
from ..operators.patch import Patch
from ..operators.ranks import ALONE, Ranks
from ..operators.rotation import Frame
from ..operators.sphere import Sphere

log = logging.getLogger("linsep")


def geometries(bands: Sequence[Band], ranks: Ranks, padding: int) -> list[Geometry]:
    """One geometry per band. Bands on the same grid share one object."""
    _check_alike(bands)
    first = bands[0]
    if first.pixel_size is not None:
        padded = math.prod(side + 2.0 * padding for side in first.shape)
        require_memory(padded * (64 + 40 * len(bands)), f"a patch with a margin of {padding} pixels", "lower `padding`")
        return [Patch(first.shape, first.pixel_size, padding)] * len(bands)
    sky = sky_coordinates(bands)
    grids: list[Geometry] = []
    for index, band in enumerate(bands):
        earlier = (grid for other, grid in zip(bands[:index], grids, strict=True) if on_one_grid(band, other, sky))
        grids.append(next(earlier, None) or band_sphere(band, ranks, sky))
    return grids


def band_sphere(band: Band, ranks: Ranks = ALONE, sky: str | None = None) -> Sphere:
    """The grid of a band that is no flat patch, for modes in the coordinates `sky`."""
    if band.layout is not None:
        return Car(band.layout, ranks, sky)
    return Healpix(_nside(band), ranks, Frame(band.coordinates, sky))


def on_one_grid(band: Band, other: Band, sky: str | None) -> bool:
    """Whether the two have the same pixels, if one that names no coordinates lies in those of the `sky`."""
    if band.layout is not None and other.layout is not None:
        return band.layout.matches(other.layout)
    if band.layout is not None or other.layout is not None:
        return False
    return band.shape[-1:] == other.shape[-1:] and (band.coordinates or sky) == (other.coordinates or sky)


def sky_coordinates(bands: Sequence[Band]) -> str | None:
    """Those of the unknowns: of the finest HEALPix band, or else of the finest CAR band. None if no band names any.

    Prior means, templates and the maps of SEDs are HEALPix maps, which users hold as they do their HEALPix bands.
    """
    stated = [band for band in bands if band.coordinates is not None]
    if not stated:
        return None
    healpix = [band for band in stated if band.layout is None]
    if healpix:
        return max(healpix, key=lambda band: band.shape[-1]).coordinates
    return min(stated, key=lambda band: band_sphere(band).pixel_area).coordinates


def requested_grid(own: Geometry, nside: Any = None, grid: Any = None, coordinates: str | None = None) -> Geometry:
    """The grid on which a map was asked for, with the modes of the unknowns' `own`.

    Args:
        nside: That of a HEALPix map.
        grid: A band, an enmap or a pair (shape, wcs), whose pixels the map is to have.
        coordinates: "G", "E" or "C", for a HEALPix map that is not to lie in the coordinates of the unknowns.
    """
    if nside is None and grid is None and coordinates is None:
        return own
    if not isinstance(own, Sphere):
        raise InputError("a flat patch has no nside and no other grid; its maps keep their shape")
    sky = own.sky_frame.own
    if grid is not None:
        if nside is not None or coordinates is not None:
            raise InputError("`grid` settles the pixels and their coordinates, so give no `nside` or `coordinates`")
        found = _grid_like(grid, own.ranks, sky)
    else:
        if nside is None and not isinstance(own, Healpix):
            raise InputError("`coordinates` are those of a HEALPix map, so give its `nside`; or give a `grid`")
        nside = getattr(own, "nside", None) if nside is None else nside
        if not (isinstance(nside, int | np.integer) and 1 <= nside <= LARGEST_NSIDE):
            raise InputError(f"nside must be a whole number from 1 to {LARGEST_NSIDE}, not {nside}")
        found = Healpix(int(nside), own.ranks, Frame(coordinates and checked_coordinates(coordinates), sky))
    if sky is None and found.coordinates is not None:
        raise InputError("no band names its coordinates, so no map can be placed on the sky; give them `coordinates`")
    return own if (found.pixels, found.coordinates) == (own.pixels, own.coordinates) else found


def _grid_like(grid: Any, ranks: Ranks, sky: str | None) -> Sphere:
    if isinstance(grid, Band) and grid.pixel_size is None:
        return band_sphere(grid, ranks, sky)
    if isinstance(grid, CarLayout):
        return Car(grid, ranks, sky)
    if hasattr(grid, "shape") and getattr(grid, "wcs", None) is not None:
        grid = (grid.shape, grid.wcs)
    if not (isinstance(grid, tuple | list) and len(grid) == 2):
        raise InputError("`grid` must be a band on the sphere, an enmap, or a pair (shape, wcs)")
    try:
        return Car(CarLayout.of(grid[1], tuple(grid[0])), ranks, sky)
    except InputError as cause:
        raise InputError(f"no map can be made on this `grid`: {cause}") from None


def default_padding(bands: Sequence[Band]) -> int:
    """A quarter of the patch, and at least two of the widest beam, so that mirror images are hardly correlated."""
    first = bands[0]
    if first.pixel_size is None:
        return 0
    widest = max(band.fwhm or 0.0 for band in bands) / first.pixel_size
    return int(max(max(first.shape, default=0) / 4, min(2 * widest, max(first.shape, default=0)), 2))


def _nside(band: Band) -> int:
    nside = nside_of(band.shape[-1])
    if nside is None:
        raise band.error(
            f"{band.shape[-1]} pixels is no HEALPix size (12 nside²); a CAR map needs its `wcs`, and a flat patch "
            "needs `pixel_size`"
        )
    if nside > LARGEST_NSIDE:
        raise band.error(f"nside {nside} is above the limit of {LARGEST_NSIDE}")
    if band.nest and nside & (nside - 1):
        raise band.error(f"a NESTED map needs an nside that is a power of two, not {nside}")
    return nside


def _check_alike(bands: Sequence[Band]) -> None:
    first = bands[0]
    for band in bands:
        if (band.pixel_size is None) != (first.pixel_size is None):
            raise InputError(
                f"bands {first.label!r} and {band.label!r} mix a flat patch with a HEALPix or CAR map; a CAR image "
                "lies on the sphere if it is read with `flat=False`"
            )
        if not band.stokes or 0 in band.shape:
            raise band.error("the map is empty")
        if band.nest and (band.pixel_size is not None or band.layout is not None):
            raise band.error("`nest` has no meaning for a flat patch or a CAR map")
        if band.pixel_size is None or first.pixel_size is None:
            continue
        if band.shape != first.shape or abs(band.pixel_size / first.pixel_size - 1) > 1e-6:
            raise band.error(
                f"its patch has shape {band.shape} and {band.pixel_size:g}′ pixels, but that of {first.label!r} "
                f"has shape {first.shape} and {first.pixel_size:g}′ pixels; all patches must share one grid"
            )
    _check_coordinates(bands)


def _check_coordinates(bands: Sequence[Band]) -> None:
    """A band that names no coordinates is taken to lie as the others do, which needs them to agree."""
    stated = {band.coordinates: band.label for band in bands if band.coordinates is not None}
    unstated = [band for band in bands if band.coordinates is None]
    listing = ", ".join(f"{label!r} in {system}" for system, label in stated.items())
    if len(stated) > 1 and bands[0].pixel_size is not None:
        raise InputError(f"the patches are in different coordinate systems ({listing}); reproject them into one first")
    if len(stated) > 1 and unstated:
        raise unstated[0].error(f"the other bands are in different coordinate systems ({listing}); give `coordinates`")
    if unstated and all(band.layout is not None for band in bands if band.coordinates is not None) and stated:
        log.warning(
            "band %r names no coordinates, so it is taken to lie as the CAR maps do (%s). Planck's and WMAP's maps "
            'need coordinates="G"',
            unstated[0].label,
            listing,
        )
