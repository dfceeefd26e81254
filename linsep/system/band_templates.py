"""The offsets and templates whose amplitudes a band fits."""

from typing import Any

import numpy as np

from ..io.regrade import regrade_like
from ..operators.healpix import nside_of
from ..operators.noise import Noise
from ..operators.templates import MarginalisedNoise, TemplateMaps
from .arrays import as_real, is_good
from .band_maps import BandMaps
from .band_vectors import observed_vector

OFFSET_NAMES = ("monopole", "dipole_x", "dipole_y", "dipole_z")
DEPENDENT = 1e-11  # the least eigenvalue of the amplitudes' normalised precision that is not rounding


def with_templates(maps: BandMaps, noise: Noise) -> tuple[Noise, tuple[str, ...]]:
    """The band's `noise`, marginalised over the amplitudes of its offsets and templates, and their names."""
    band = maps.band
    levels = None
    names: list[str] = []
    if band.offsets and "I" in band.stokes and maps.count(noise.weights[0]):
        levels = maps.geometry.zero_levels(dipole=band.offsets != "monopole")
        names += OFFSET_NAMES[: levels.domain.size]
    if clash := set(names) & set(band.templates):
        raise band.error(f"a template cannot be called {clash.pop()!r} while offsets are fitted")
    # A template has a unit of its own, so its amplitude is in µK_CMB per that unit.
    unit = abs(maps.scale[0, 0])
    precision = np.zeros(len(names) + len(band.templates))
    if band.offset_rms is not None and names:
        monopole, dipole = np.broadcast_to(band.offset_rms, 2) * unit
        precision[: len(names)] = np.array([monopole, dipole, dipole, dipole])[: len(names)] ** -2.0
    if not (names := [*names, *band.templates]):
        return noise, ()
    fixed = [_template(maps, values, f"template {name!r}", noise) / unit for name, values in band.templates.items()]
    marginalised = MarginalisedNoise(noise, TemplateMaps(noise.domain, levels, fixed), precision)
    gram = marginalised.gram
    norms = np.sqrt(np.diag(gram))
    for count, name in enumerate(names, 1):
        scale = np.outer(norms[:count], norms[:count])
        if norms[count - 1] == 0 or np.linalg.eigvalsh(gram[:count, :count] / scale)[0] < DEPENDENT:
            raise band.error(
                f"on the observed pixels, {name!r} is zero or a combination of {names[: count - 1]}, "
                "so its amplitude is undetermined; drop it or fit fewer `offsets`"
            )
    return marginalised, tuple(names)


def _template(maps: BandMaps, values: Any, what: str, noise: Noise) -> np.ndarray:
    rows = maps.read_rows(_at_the_bands_nside(maps, values, what), what, or_intensity=True)
    return observed_vector(maps, rows, noise.weights, what)


def _at_the_bands_nside(maps: BandMaps, values: Any, what: str) -> Any:
    """A HEALPix template at another nside is regraded. Like the band's other maps, it is NESTED if the band is."""
    band = maps.band
    own = np.shape(values)[-1:]
    is_healpix = band.pixel_size is None and band.layout is None
    if not is_healpix or own in ((), band.shape[-1:]) or (nside := nside_of(own[0])) is None:
        return values
    array = as_real(values, what, band.error)
    array = np.where(is_good(array), array, np.nan)
    if not band.nest:
        return regrade_like(array, nside_of(band.shape[-1]) or nside)
    if nside & (nside - 1):
        raise band.error(f"the {what} must be NESTED like the band, which its nside of {nside} cannot be")
    size = band.shape[-1]
    if own[0] < size:
        return array.repeat(size // own[0], axis=-1)
    return array.reshape(*array.shape[:-1], size, -1).mean(axis=-1)
