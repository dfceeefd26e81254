"""A first spectrum for a component that comes with none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..model.component import Component
from ..model.priors import GuessedSpectrum, PowerLawPrior
from ..operators.geometry import FIELDS
from ..system import Observation
from ..system.harmonic.spectra import component_lmax
from ..system.mixing import band_response


def with_power_laws(observations: Sequence[Observation], components: Sequence[Component]) -> list[Component]:
    """The components, with each `PowerLawPrior` written out as a spectrum."""
    return [
        replace(c, prior=_spectrum(observations, c, c.prior)) if isinstance(c.prior, PowerLawPrior) else c
        for c in components
    ]


def _spectrum(observations: Sequence[Observation], component: Component, prior: PowerLawPrior) -> GuessedSpectrum:
    finest = min((o.geometry for o in observations), key=lambda grid: grid.pixel_area)
    lmax = component_lmax(component, finest)
    shape = 2 * np.pi / (prior.at * (prior.at + 1)) * (np.maximum(np.arange(lmax + 1), 1) / prior.at) ** prior.slope
    if prior.amplitude is not None:
        amplitudes = np.pad(np.atleast_1d(prior.amplitude), (0, 3 - np.size(prior.amplitude)))
    else:
        kinds = FIELDS[component.stokes or "IQU"]
        t, e = (_largest_amplitude(observations, component, shape, k == "E") if k in kinds else 0 for k in "TE")
        if not (t or e):
            raise component.error("no band sees it, so the data cannot give it a spectrum")
        amplitudes = np.array([t, e, e])
    return GuessedSpectrum(np.outer([*amplitudes, 0], shape) if amplitudes[1:].any() else amplitudes[0] * shape)


def _largest_amplitude(
    observations: Sequence[Observation], component: Component, shape: np.ndarray, polarized: bool
) -> float:
    """That at which the component alone would give some band all of the power that it has above its noise."""
    bands, lmax, limits = [o.band for o in observations], len(shape) - 1, []
    for index, observation in enumerate(observations):
        rows = [row for row, stokes in enumerate(observation.stokes) if (stokes != "I") == polarized]
        if not rows:
            continue
        grid, data = observation.geometry, observation.data()
        modes, shaped = grid.modes(lmax), observation.seen.shape
        chi_squared = grid.pixels.ranks.sum((data * observation.noise.apply(data)).reshape(shaped)[rows].sum())
        count = max(observation.maps.count(observation.seen[rows]), 1)
        excess = max(chi_squared / count - 1, (2 / count) ** 0.5)
        power = modes.multiplicity * grid.sample(shape, lmax) * observation.transfer(lmax)[:, rows[0]] ** 2
        per_unit = (
            power[modes.ell >= min(2, lmax)].sum() * observation.mean_weight[rows].mean() / grid.pixels.whole_size
        )
        per_unit *= np.mean(band_response(component, bands, index, polarized) ** 2)
        if per_unit > 0:
            limits.append(float(excess / per_unit))
    return min(limits, default=0.0)
