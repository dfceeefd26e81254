"""What an image's WCS says: the size of its pixels, its place on the sky, and how far it is from flat."""

import math
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band_checks import Placement
from ..operators.car_layout import CarLayout

_POINTS = 8  # along each side, at which the pixels are measured


def image_geometry(header: Any, shape: tuple[int, ...]) -> dict[str, Any]:
    """The fields pixel_size, placement, distortion and layout of `MapInfo`, as far as the header settles them."""
    from astropy.wcs import WCS
    from astropy.wcs.utils import proj_plane_pixel_scales

    if "CDELT1" not in header and "CD1_1" not in header:
        return {}
    wcs = WCS(header, naxis=2)
    scales = zip(proj_plane_pixel_scales(wcs), wcs.wcs.cunit, strict=True)
    width, height = (float(scale * (unit.to("arcmin") if str(unit) else 60)) for scale, unit in scales)
    pixel_size = width if math.isclose(width, height, rel_tol=1e-4) else None
    if not wcs.has_celestial:
        return {"pixel_size": pixel_size}
    rows, columns = shape[-2:]
    corners = _directions(wcs, np.array([0, columns, 0]), np.array([0, 0, rows]))
    try:
        on_sphere: dict[str, Any] = {"layout": CarLayout.of(wcs, shape)}
    except InputError as fault:
        on_sphere = {"layout_fault": str(fault)}
    return on_sphere | {
        "pixel_size": pixel_size,
        "placement": Placement(tuple(map(tuple, corners.tolist()))),
        "distortion": _distortion(wcs, rows, columns, pixel_size),
    }


def _distortion(wcs: Any, rows: int, columns: int, pixel_size: float | None) -> float:
    """The rms over the image of the worst fractional error of a length, if its pixels are taken as equal squares."""
    fractions = (np.arange(_POINTS) + 0.5) / _POINTS
    x, y = (grid.ravel() for grid in np.meshgrid(fractions * columns - 0.5, fractions * rows - 0.5))
    along_x = _directions(wcs, x + 0.5, y) - _directions(wcs, x - 0.5, y)
    along_y = _directions(wcs, x, y + 0.5) - _directions(wcs, x, y - 0.5)
    steps = np.stack([along_x, along_y], axis=1)
    if not np.isfinite(steps).all():  # part of the image is off the sky, as in Mollweide's corners
        return math.inf
    sides = 60 * np.degrees(np.linalg.svd(steps, compute_uv=False))
    errors = np.abs(sides / (pixel_size or sides.mean()) - 1).max(axis=1)
    return float(np.sqrt(np.mean(errors**2)))


def _directions(wcs: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Unit vectors (point, 3) to pixel positions."""
    world = np.radians(wcs.wcs_pix2world(x, y, 0))
    longitude = world[wcs.wcs.lng]
    latitude = world[wcs.wcs.lat]
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
