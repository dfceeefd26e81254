"""Harmonic coefficients from HEALPix's FITS layout."""

import math

import numpy as np

from ..errors import InputError
from ..operators.healpix import LARGEST_NSIDE
from .files import FilePath, open_fits


def read_alm(path: FilePath, polarized: bool = False) -> np.ndarray:
    """Complex alm in healpy's order with mmax = lmax, in the file's unit. `polarized` gives the rows T, E and B."""
    count = 3 if polarized else 1
    with open_fits(path) as hdus:
        tables = [hdu.data for hdu in hdus[1 : count + 1] if not hdu.is_image]
        if len(tables) < count or any(
            [name.upper()[:4] for name in t.names[:3]] != ["INDE", "REAL", "IMAG"] for t in tables
        ):
            wanted = "three extensions (T, E, B)" if polarized else "an extension"
            raise InputError(f"an alm file needs {wanted} with the columns INDEX, REAL and IMAG.")
        indices = [table.field(0).astype(np.int64).ravel() - 1 for table in tables]  # l² + l + m
        if any(not index.size or index.min() < 0 or index.max() >= (4 * LARGEST_NSIDE) ** 2 for index in indices):
            raise InputError(f"its INDEX is empty or lies outside l = 0 to {4 * LARGEST_NSIDE - 1}.")
        lmax = math.isqrt(max(int(index.max()) for index in indices))
        alm = np.zeros((count, (lmax + 1) * (lmax + 2) // 2), complex)
        for row, table, index in zip(alm, tables, indices, strict=True):
            ell = np.sqrt(index).astype(np.int64)
            m = index - ell * (ell + 1)
            if m.min() < 0:
                raise InputError("it lists negative m, which a real field does not need.")
            row[m * (2 * lmax + 1 - m) // 2 + ell] = (table.field(1) + 1j * table.field(2)).ravel()
    return alm if polarized else alm[0]
