"""A first noise level for a band whose noise nobody stated, for the evidence to start from."""

from dataclasses import replace

import numpy as np

from ..model.band import Band

_ORDER = 4  # of the differences between neighbours. Higher orders leave less of the sky, and little is gained past 4.
_GAIN = 70.0  # the variance of a fourth difference of unit white noise: 1 + 16 + 36 + 16 + 1
_MEDIAN_SQUARE = 0.455  # of a unit Gaussian
_MOST_PIXELS = 1 << 22


def with_rough_noise(band: Band) -> Band:
    """The band with `noise_scale` times the level that its map suggests, relative to its `variance`.

    The level is that of white noise which would scatter the pixels along a ring or row as much. Whatever the sky
    has on that scale adds to it. The band must hold whole maps in RING order, as `read_band` gives them.
    """
    rows = np.reshape(band.data, (len(band.stokes), -1))
    count = rows.shape[1]
    starts = np.arange(0, count - _ORDER, count // _MOST_PIXELS + 1)
    runs = starts[:, None] + np.arange(_ORDER + 1)
    values = rows[0, runs] / np.sqrt(_first_row(band.variance, count)[runs[:, _ORDER // 2], None])
    if band.mask is not None:
        values[~_first_row(band.mask, count)[runs].astype(bool)] = np.nan
    squares = np.diff(values, _ORDER)[:, 0] ** 2
    squares = squares[np.isfinite(squares) & (squares > 0)]
    if not squares.size:
        raise band.error("its noise cannot be learnt, since its pixels show no scatter. Give it as `rms` or `variance`")
    return replace(band, noise_scale=band.noise_scale * float(np.median(squares)) / (_GAIN * _MEDIAN_SQUARE))


def _first_row(values: object, count: int) -> np.ndarray:
    """The first map of a stack, or a number as a map."""
    flat = np.ravel(np.asarray(values))
    return flat[:count] if flat.size >= count else np.broadcast_to(flat[0], count)
