"""HEALPix and CAR maps, patches and alm as FITS files that healpy, HEALPix and astropy read as they are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..model.band import STOKES_BY_ROWS
from ..operators.car_layout import CarLayout
from .files import FilePath, open_fits

Cards = Mapping[str, tuple[Any, str]]
"""Header keywords with their values and comments. A value of None leaves the card out."""

_CARD_TEXT = 68  # characters of text that fit on one card


def write_map(
    path: Path,
    values: np.ndarray,
    *,
    unit: str | Sequence[str],
    cards: Cards,
    columns: Sequence[str] | None = None,
    dtype: DTypeLike = np.float32,
) -> None:
    """Write RING maps, by default as the Stokes parameters I, Q/U or I/Q/U."""
    import healpy

    rows = np.atleast_2d(values)
    names = list(columns or [f"{parameter}_STOKES" for parameter in STOKES_BY_ROWS[len(rows)]])
    polarized = "Q_STOKES" in names
    layout = {
        "BAD_DATA": (healpy.UNSEEN, "value of pixels without data"),
        "POLAR": (polarized, "whether Q and U are present"),
        "POLCCONV": ("COSMO" if polarized else None, "sign convention of U"),
    }
    healpy.write_map(
        str(path),
        list(rows),
        dtype=[np.dtype(dtype).type] * len(rows),
        column_names=names,
        column_units=unit if isinstance(unit, str) else list(unit),
        extra_header=_card_list({**layout, **cards}),
    )


def write_patch(
    path: Path, values: np.ndarray, *, unit: str, pixel_size: float, cards: Cards, dtype: DTypeLike = np.float32
) -> None:
    """Write a flat patch as an image. `pixel_size` is in arcmin, and `cards` may hold a full WCS in its place."""
    from astropy.io import fits

    grid = {"BUNIT": (unit, "")}
    if not any(key.startswith("CDELT") for key in cards):
        grid |= {f"CUNIT{axis}": ("deg", "") for axis in (1, 2)}
        cards = {f"CDELT{axis}": (pixel_size / 60, "pixel size") for axis in (1, 2)} | dict(cards)
    fits.PrimaryHDU(values.astype(dtype), fits.Header(_card_list({**grid, **cards}))).writeto(path)


def write_car(
    path: Path, values: np.ndarray, *, unit: str, layout: CarLayout, cards: Cards, dtype: DTypeLike = np.float32
) -> None:
    """Write a CAR map, or a cube of Q/U or I/Q/U, as an image that pixell reads as it is."""
    from astropy.io import fits

    place = {keyword: (value, "") for keyword, value in layout.cards().items()}
    contents = {"BUNIT": (unit, ""), "POLCCONV": ("COSMO" if values.ndim == 3 else None, "sign convention of U")}
    fits.PrimaryHDU(values.astype(dtype), fits.Header(_card_list({**place, **contents, **cards}))).writeto(path)


def write_alm(path: Path, alm: np.ndarray, *, unit: str, cards: Cards) -> None:
    """Write alm, given in healpy's order, as HEALPix's tables: one extension for each of T, E and B."""
    import healpy
    from astropy.io import fits

    rows = np.atleast_2d(alm)
    lmax = healpy.Alm.getlmax(rows.shape[1])
    index = np.concatenate([(ell := np.arange(m, lmax + 1)) * (ell + 1) + m + 1 for m in range(lmax + 1)])
    layout = {
        "MAX-LPOL": (lmax, "highest l"),
        "MAX-MPOL": (lmax, "highest m"),
        "POLAR": (len(rows) > 1, "whether E and B are present"),
        "POLCCONV": ("COSMO" if len(rows) > 1 else None, "sign convention of U"),
    }
    for field, row in zip({1: "T", 2: "EB", 3: "TEB"}[len(rows)], rows, strict=True):
        columns = [
            fits.Column("index", "J", "l*l+l+m+1", array=index),
            fits.Column("real", "D", unit, array=row.real),
            fits.Column("imag", "D", unit, array=row.imag),
        ]
        table = fits.BinTableHDU.from_columns(columns, fits.Header(_card_list({**layout, **cards})), name=field)
        with fits.open(path, mode="append") as file:
            file.append(table)


def world_coordinates(path: FilePath, hdu: int) -> Cards:
    """The celestial WCS of an image, so that results land on the same place in the sky."""
    from astropy.wcs import WCS

    with open_fits(path) as hdus:
        system = WCS(hdus[hdu].header, fix=False)
    if not system.has_celestial:
        return {}
    return {card.keyword: (card.value, card.comment) for card in system.celestial.to_header().cards}


def _card_list(cards: Cards) -> list[tuple[str, Any, str]]:
    listed = []
    for keyword, (value, comment) in cards.items():
        if isinstance(value, str):
            value = _header_text(value)
            # A comment that does not fit beside its value would be cut off with a warning.
            comment = comment if max(len(value), 20) + value.count("'") + len(comment) + 3 <= _CARD_TEXT else ""
        if value is not None and not (isinstance(value, float) and not np.isfinite(value)):
            listed.append((keyword, value, comment))
    return listed


def _header_text(text: str) -> str:
    r"""FITS allows printable ASCII only, so the rest is written as Python's escapes: é is \xe9.

    Quotes and ampersands are escaped too, since readers differ on them where a value runs over several cards.
    """
    return text.encode("unicode_escape").decode("ascii").replace("'", r"\x27").replace("&", r"\x26")
