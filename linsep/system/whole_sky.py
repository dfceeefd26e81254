"""Bands as work that needs equal pixels all over the sky sees them: the preconditioner, and searches for holes."""

from dataclasses import replace

import numpy as np

from ..operators.noise import PixelNoise
from .band_maps import BandMaps
from .observation import Observation


def on_whole_sky(observation: Observation, lmax: int) -> Observation:
    """The band with its weight per steradian moved to its geometry's `whole_sky`, unless it lies there already.

    Only the geometry and the weights of the result have a meaning. Q and U get the mean of theirs, since they may turn.
    """
    own = observation.geometry
    grid = own.whole_sky(lmax)
    if grid is own:
        return observation
    weights = np.empty((len(observation.stokes), grid.pixels.size), np.float32)
    intensity = observation.stokes.count("I")
    for rows in (slice(intensity), slice(intensity, None)):
        if len(given := observation.noise.weights[rows]):
            weights[rows] = own.values_within(given.mean(axis=0) * (grid.pixel_area / own.areas), grid)
    noise = PixelNoise(grid.maps(observation.stokes), weights)
    return replace(observation, maps=BandMaps(observation.band, grid), noise=noise, template_names=(), filter=None)
