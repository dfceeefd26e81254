"""A first spectrum for a component that comes with none, and the lmax that follows from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..model.component import Component
from ..model.priors import HarmonicPrior, PowerLawPrior
from ..operators.geometry import FIELDS
from ..system import Observation
from ..system.beams import isotropic_transfer
from ..system.harmonic.reach import with_default_lmax
from ..system.harmonic.spectra import component_lmax
from ..system.mixing import band_response
from ..system.observation import finest_geometry

# A power law is written out to this many times the last multipole of the grid. A beam or a pixel window leaves next to
# nothing from there on.
REACH = 2


def with_spectra_settled(observations: Sequence[Observation], components: Sequence[Component]) -> list[Component]:
    """The components, with each `PowerLawPrior` written out as a spectrum, and with their default lmax."""
    written = [
        replace(c, prior=_spectrum(observations, c, c.prior)) if isinstance(c.prior, PowerLawPrior) else c
        for c in components
    ]
    return with_default_lmax(observations, written, again=False)


def _spectrum(observations: Sequence[Observation], component: Component, prior: PowerLawPrior) -> HarmonicPrior:
    finest = finest_geometry(observations)
    shape = prior.shape(REACH * max(finest.lmax + 1, component_lmax(component, finest)))
    if prior.amplitude is not None:
        return prior.written_out(shape, prior.amplitude)
    kinds = FIELDS[component.stokes or "IQU"]
    t, e = (_largest_amplitude(observations, component, shape, k == "E") if k in kinds else 0 for k in "TE")
    if not (t or e):
        raise component.error("no band sees it, so the data cannot give it a spectrum")
    return prior.written_out(shape, (t, e, e))


def _largest_amplitude(
    observations: Sequence[Observation], component: Component, shape: np.ndarray, polarized: bool
) -> float:
    """That at which the component alone would give some band all of the power that it has above its noise."""
    bands = [observation.band for observation in observations]
    ell = np.arange(len(shape))
    limits = []
    for index, observation in enumerate(observations):
        rows = [row for row, stokes in enumerate(observation.stokes) if (stokes != "I") == polarized]
        if not rows:
            continue
        grid = observation.geometry
        lowest = max(2, np.pi / grid.sky_area**0.5)  # a patch holds no longer waves
        power = (2 * ell + 1) / (4 * np.pi) * shape * isotropic_transfer(observation.band, grid, ell[-1])[rows[0]] ** 2
        variance = power[ell >= lowest].sum() * np.mean(band_response(component, bands, index, polarized) ** 2)
        per_unit = variance * observation.own_weight[rows].mean() * grid.pixel_area
        if per_unit > 0:
            limits.append(_excess_chi_squared(observation, rows) / per_unit)
    return float(min(limits, default=0.0))


def _excess_chi_squared(observation: Observation, rows: list[int]) -> float:
    """Per datum of these Stokes `rows`, against the band's own white noise. It is at least its standard error."""
    observation = observation.with_unresolved(np.zeros(len(observation.stokes)))
    pixels = observation.geometry.pixels
    data = observation.data()
    chi_squared = pixels.sum((data * observation.noise.apply(data)).reshape(observation.seen.shape)[rows])
    count = max(pixels.count(observation.seen[rows]), 1)
    expected = next((part.total / part.white for part in observation.correlated if part.rows.start == rows[0]), 1.0)
    return max(chi_squared / count - expected, expected * (2 / count) ** 0.5)
