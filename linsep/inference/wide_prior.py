"""What stands in for a flat prior on a patch whose bands have beams.

A beam lets the pixels near the edge see the sky outside, so the patch needs a margin; and in the margin nothing would
hold a component with no prior. It gets one that is wider, at every l, than the data allow it to be.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..model.component import Component
from ..model.priors import WidePrior
from ..system import Observation
from ..system.harmonic.spectra import component_lmax
from ..system.mixing import band_response

log = logging.getLogger("linsep")

# The prior's variance over the most that the data allow. It moves a mode by at most the inverse of this, in σ.
# At 100 a deep patch took six times the iterations, and its errors at the edge were half as large again.
WIDTH = 10.0
RING_GROWTH = 1.3  # the data's power is averaged over rings that each hold this many times the modes below them,
FIRST_RING = 8  # after a first one of so many
BLANK_BELOW = 1e-6  # of the noise power


def with_wide_priors(observations: Sequence[Observation], components: Sequence[Component]) -> list[Component]:
    """The components, with a `WidePrior` in place of each flat one."""
    return [replace(c, prior=_wide_prior(observations, c)) if c.prior_or_flat.is_flat else c for c in components]


def _wide_prior(observations: Sequence[Observation], component: Component) -> WidePrior:
    grid = observations[0].geometry
    lmax = component_lmax(component, grid)
    bands = [observation.band for observation in observations]
    limit = np.full(grid.modes(lmax).degrees, np.inf)
    for index, observation in enumerate(observations):
        response = np.mean(band_response(component, bands, index) ** 2) * observation.transfer(lmax)[:, 0] ** 2
        with np.errstate(divide="ignore", over="ignore"):
            limit = np.minimum(limit, _power(observation, lmax, component) / response)
    log.info("component %r: to have a margin, it gets a prior %g times wider than the data", component.name, WIDTH)
    # No sky is bluer than white noise, so a limit also holds for all later modes, which the beams may hide.
    return WidePrior(grid.modes(lmax).ell, WIDTH * np.minimum.accumulate(limit))


def _power(observation: Observation, lmax: int, component: Component) -> np.ndarray:
    """The band's power per degree, averaged over rings, and no less than that of its noise."""
    grid = observation.geometry
    seen = observation.seen[0]
    data = observation.data()
    filled = grid.extend(grid.to_map(np.where(seen, data, data[seen].mean())))
    squares = (grid.pixel_area * grid.synthesis(lmax).apply_adjoint(filled)) ** 2 / observation.sky_fraction
    noise = 1 / observation.own_weight[0]
    if squares.mean() < BLANK_BELOW * noise:
        raise component.error(
            f"it has no prior, so the data must bound it in the patch's margin, but band {observation.name!r} is "
            "blank; give it a prior, or pass padding=0 if the sky is the patch's mirror image"
        )
    rings = np.ceil(np.log(np.maximum(np.arange(squares.size) / FIRST_RING, 1)) / np.log(RING_GROWTH)).astype(int)
    return np.maximum(np.bincount(rings, squares)[rings] / np.bincount(rings)[rings], noise)
