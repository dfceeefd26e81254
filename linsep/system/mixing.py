"""The mixing matrix: how bright each component is in each band."""

from collections.abc import Sequence

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component
from ..model.sed import SED
from .arrays import as_real


def band_response(component: Component, bands: Sequence[Band], index: int, polarized: bool = False) -> np.ndarray:
    """µK_CMB in one band per unit amplitude, with its gain: a number, or a map where the SED varies."""
    sed = component.polarized_sed if polarized and component.polarized_sed is not None else component.sed
    band = bands[index]
    if isinstance(sed, SED):
        try:
            response = np.asarray(sed.response(band.frequency, band.bandpass))
        except InputError as cause:
            raise component.error(str(cause)) from None
    elif callable(sed):
        raise component.error("`sed` must be an SED object, such as sed.CMB() or sed.Function(f, pivot=...)")
    else:
        column = as_real(sed, "SED column", component.error)
        if column.shape != (len(bands),):
            raise component.error(f"its SED column has shape {column.shape}, but there are {len(bands)} bands")
        response = np.asarray(column[index], dtype=np.float64)
    if not np.isfinite(response).all():
        raise component.error(f"its SED is not finite in band {band.label!r}")
    return response if band.gain == 1 else response * band.gain


def mixing_matrix(bands: Sequence[Band], components: Sequence[Component], polarized: bool = False) -> np.ndarray:
    """(band, component), averaged over the sky where an SED varies."""
    return np.array([[band_response(c, bands, b, polarized).mean() for c in components] for b in range(len(bands))])
