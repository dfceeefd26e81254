"""The built-in CMB spectra: ΛCDM with Planck's 2018 parameters, which the tables' headers list."""

from functools import cache
from pathlib import Path

import numpy as np

from ..errors import InputError

LMAX = 10_000


def lcdm(lmax: int | None = None, polarized: bool = False, *, r: float = 0.0, lensing: float = 1.0) -> np.ndarray:
    """C_l in µK_CMB² from l = 0, where it is zero for l < 2, to `lmax` (at most and by default 10,000).

    Args:
        polarized: Give the rows TT, EE, BB and TE, and not TT alone.
        r: The tensor-to-scalar ratio. It adds that much of `tensor`.
        lensing: Scales the B modes that lensing makes, as delensing does. The other spectra stay fully lensed.
    """
    if not (0 <= r < np.inf and 0 <= lensing < np.inf):
        raise InputError(f"`r` and `lensing` must be finite and not negative, but are {r} and {lensing}.")
    cl = _cut(_spectra("lcdm.txt"), lmax) * np.array([1, 1, lensing, 1])[:, None]
    if r:
        cl += r * tensor(lmax)
    return cl if polarized else cl[0]


def tensor(lmax: int | None = None) -> np.ndarray:
    """The rows TT, EE, BB and TE of C_l in µK_CMB² that tensor modes add for r = 1 at k = 0.05/Mpc, with no tilt.

    They are zero past l = 2,000.
    """
    return _cut(_spectra("lcdm_tensor.txt"), lmax).copy()


def _cut(cl: np.ndarray, lmax: int | None) -> np.ndarray:
    if lmax is not None and not 0 <= lmax <= LMAX:
        raise InputError(f"the built-in ΛCDM spectrum runs from l = 0 to {LMAX}, so it cannot give lmax = {lmax}.")
    return cl[:, : None if lmax is None else lmax + 1]


@cache
def _spectra(name: str) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    table = np.loadtxt(Path(__file__).with_name(name))
    last = int(table[-1, 0])
    ell = np.arange(2, last + 1)
    dl = CubicSpline(table[:, 0], table[:, 1:])(ell).T
    return np.pad(dl * 2 * np.pi / (ell * (ell + 1)), ((0, 0), (2, LMAX - last)))
