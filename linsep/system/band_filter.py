"""A band's linear filter or observation matrix, as an operator on its maps."""

import numpy as np

from ..errors import InputError
from ..operators.base import FromFunctions, Linear, Operator
from ..operators.check import check_operator
from ..operators.spaces import Space
from .band_maps import BandMaps
from .terms import as_operator_on


def band_filter(maps: BandMaps) -> Operator | None:
    """The user's matrix acts on the whole flattened data, in their own ordering and convention."""
    band = maps.band
    if band.filter is None:
        return None
    flattened = Space("the flattened data", int(np.prod(band.shape)))
    try:
        matrix = as_operator_on(band.filter, "its filter", flattened, flattened)
        check_operator(matrix, name="its filter")
    except InputError as cause:
        raise band.error(str(cause)) from None
    signs = np.sign(maps.scale)

    def through(product: Linear) -> Linear:
        def apply(x: np.ndarray) -> np.ndarray:
            given = maps.write(x.reshape(len(signs), -1) * signs)
            result = product(given.reshape(-1)).reshape(band.shape)
            return (maps.read_rows(result, "filter's result") * signs).reshape(-1)

        return apply

    space = maps.geometry.maps(band.stokes)
    return FromFunctions(space, space, through(matrix.apply), through(matrix.apply_adjoint))
