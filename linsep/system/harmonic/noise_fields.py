"""The bands' correlated noise as fields among the unknowns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ...operators.geometry import FIELDS
from ..correlated_noise import CorrelatedNoise
from ..observation import Observation
from ..unknowns import Field

# Perfect correlation leaves the precision undefined. This gives each band a millionth of its own.
LARGEST_CORRELATION = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class NoiseField:
    """Where one band's correlated `noise` lies among the unknowns: `fields` holds the index of T, or of E and B."""

    band: int
    fields: range
    noise: CorrelatedNoise

    @property
    def stokes(self) -> str:
        return self.noise.stokes


def place_noise(observations: Sequence[Observation], first: int) -> tuple[NoiseField, ...]:
    """The noise fields follow the components', band by band, from the index `first`."""
    placed = []
    for band, observation in enumerate(observations):
        for noise in observation.correlated:
            placed.append(NoiseField(band, range(first, first + len(noise.stokes)), noise))
            first += len(noise.stokes)
    return tuple(placed)


def fields_of(placed: Sequence[NoiseField], observations: Sequence[Observation]) -> list[Field]:
    return [
        Field(f"noise of {observations[own.band].name}", kind, own.noise.lmax, own.band)
        for own in placed
        for kind in FIELDS[own.stokes]
    ]


def enter_noise(
    placed: Sequence[NoiseField], rows: Sequence[tuple[int, str]], blocks: np.ndarray, covariance: np.ndarray
) -> None:
    """Fill in the fields' columns of the tables of the response, which has no beam, and of the prior."""
    for own in placed:
        power = own.noise.power
        for field, kind, column in zip(own.fields, FIELDS[own.stokes], power.T, strict=True):
            blocks[: len(power), rows.index((own.band, kind)), field] = 1
            covariance[: len(power), field, field] = column
    for one, other in permutations(placed, 2):
        spectra = one.noise.spectrum, other.noise.spectrum
        if spectra[0].shared is not None and (spectra[0].shared, one.stokes) == (spectra[1].shared, other.stokes):
            correlation = min(np.sqrt(spectra[0].correlation * spectra[1].correlation), LARGEST_CORRELATION)
            for i, j in zip(one.fields, other.fields, strict=True):
                covariance[:, i, j] = correlation * np.sqrt(covariance[:, i, i] * covariance[:, j, j])


def check_noise_spectra(observations: Sequence[Observation], lmax: int) -> None:
    """Refuse a table that ends before the components do at `lmax`."""
    spectra = [(o, spectrum) for o in observations for spectrum in o.band.noise_spectra.values()]
    for observation, spectrum in spectra:
        needed = min(lmax, observation.geometry.lmax)
        if spectrum.last_multipole < needed:
            raise observation.band.error(
                f"its noise spectrum is too short: it ends at l = {spectrum.last_multipole}, but is needed to "
                f"l = {needed}"
            )
