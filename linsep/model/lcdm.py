"""The built-in CMB spectra: lensed ΛCDM with Planck's 2018 parameters, which the table's header lists."""

from functools import cache
from pathlib import Path

import numpy as np

from ..errors import InputError


def lcdm(lmax: int | None = None, polarized: bool = False) -> np.ndarray:
    """C_l in µK_CMB² from l = 0, where it is zero for l < 2, to `lmax` (at most and by default 10,000).

    `polarized` gives the rows TT, EE, BB and TE.
    """
    cl = _spectra()
    last = cl.shape[1] - 1
    if lmax is not None and not 0 <= lmax <= last:
        raise InputError(f"the built-in ΛCDM spectrum runs from l = 0 to {last}, so it cannot give lmax = {lmax}.")
    cl = cl[:, : None if lmax is None else lmax + 1]
    return (cl if polarized else cl[0]).copy()


@cache
def _spectra() -> np.ndarray:
    from scipy.interpolate import CubicSpline

    table = np.loadtxt(Path(__file__).with_suffix(".txt"))
    ell = np.arange(2, table[-1, 0] + 1)
    dl = CubicSpline(table[:, 0], table[:, 1:])(ell).T
    return np.pad(dl * 2 * np.pi / (ell * (ell + 1)), ((0, 0), (2, 0)))
