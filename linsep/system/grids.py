"""The geometry of each band."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..operators.geometry import Geometry
from ..operators.healpix import LARGEST_NSIDE, Healpix, nside_of
from ..operators.memory import require_memory
from ..operators.patch import Patch
from ..operators.ranks import Ranks


def geometries(bands: Sequence[Band], ranks: Ranks, padding: int) -> list[Geometry]:
    """One geometry per band. Bands on the same grid share one object."""
    _check_alike(bands)
    first = bands[0]
    if first.pixel_size is not None:
        padded = np.prod(np.add(first.shape, 2.0 * padding))
        require_memory(padded * (64 + 40 * len(bands)), f"a patch with a margin of {padding} pixels", "lower `padding`")
        return [Patch(first.shape, first.pixel_size, padding)] * len(bands)
    nsides = [band_nside(band) for band in bands]
    grids = {nside: Healpix(nside, ranks) for nside in sorted(set(nsides))}
    return [grids[nside] for nside in nsides]


def default_padding(bands: Sequence[Band]) -> int:
    """A quarter of the patch, and at least two of the widest beam, so that mirror images are hardly correlated."""
    first = bands[0]
    if first.pixel_size is None:
        return 0
    widest = max(band.fwhm or 0.0 for band in bands) / first.pixel_size
    return int(max(max(first.shape, default=0) / 4, min(2 * widest, max(first.shape, default=0)), 2))


def band_nside(band: Band) -> int:
    nside = nside_of(band.shape[-1])
    if nside is None:
        raise band.error(f"{band.shape[-1]} pixels is no HEALPix size (12 nside²); a flat patch needs `pixel_size`")
    if nside > LARGEST_NSIDE:
        raise band.error(f"nside {nside} is above the limit of {LARGEST_NSIDE}")
    if band.nest and nside & (nside - 1):
        raise band.error(f"a NESTED map needs an nside that is a power of two, not {nside}")
    return nside


def _check_alike(bands: Sequence[Band]) -> None:
    first = bands[0]
    for band in bands:
        if (band.pixel_size is None) != (first.pixel_size is None):
            raise InputError(f"bands {first.label!r} and {band.label!r} mix a flat patch with a HEALPix map")
        if not band.stokes or 0 in band.shape:
            raise band.error("the map is empty")
        if band.pixel_size is not None and first.pixel_size is not None:
            if band.shape != first.shape or abs(band.pixel_size / first.pixel_size - 1) > 1e-6:
                raise band.error(
                    f"its patch has shape {band.shape} and {band.pixel_size:g}′ pixels, but that of {first.label!r} "
                    f"has shape {first.shape} and {first.pixel_size:g}′ pixels; all patches must share one grid"
                )
            if band.nest:
                raise band.error("`nest` has no meaning for a flat patch")
    stated = {band.coordinates: band.label for band in bands if band.coordinates is not None}
    if len(stated) > 1:
        listing = ", ".join(f"{label!r} in {system}" for system, label in stated.items())
        raise InputError(f"the bands are in different coordinate systems ({listing}); rotate them into one first")
