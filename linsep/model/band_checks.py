"""What a band must satisfy however it was made, from arrays or from files, and what bands must satisfy together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import InputError
from .bandpass import Bandpass
from .quantities import in_unit, refuse_unit

UNSEEN = -1.6375e30  # HEALPix's mark for a pixel with no value
MASK_THRESHOLD = 0.999  # an apodised mask counts as observed from here up
WIDEST_BEAM = 21600.0  # arcmin: once round the sphere

# An apodised mask is 1 over more than half of its weight, and a depth map scaled to a peak of 1 over almost none.
_LEAST_KEPT = 0.25
_SAMPLE = 1 << 18  # pixels that the checks of whole maps look at

_UNITS = {
    "frequency": "GHz",
    "fwhm": "arcmin",
    "pixel_size": "arcmin",
    "mjysr_per_kelvin": "MJy / (sr K)",
    "noise_scale": "",
    "beam": "",
    "mask": "",
}
_COORDINATES = {
    "G": ("G", "GALACTIC", "GLON"),
    "E": ("E", "ECLIPTIC", "ELON"),
    "C": ("C", "Q", "CELESTIAL", "EQUATORIAL", "ICRS", "FK5", "RA"),
}


@dataclass(frozen=True)
class Placement:
    """Where an image lies on the sky: unit vectors to three of its corners."""

    corners: tuple[tuple[float, ...], ...]

    def check_matches(self, other: "Placement", pixel_size: float, names: str) -> None:
        """Images are matched pixel for pixel, which is wrong if they lie in different places. Sizes are in arcmin."""
        chord = np.linalg.norm(np.subtract(self.corners, other.corners), axis=1).max()
        pixels = 60 * np.degrees(chord) / pixel_size
        if pixels > 0.5:
            raise InputError(
                f"by their WCS, {names} lie up to {pixels:.3g} pixels apart. Reproject them onto one grid or, to match "
                "them pixel for pixel all the same, read them with `ignore_wcs`."
            )


def plain_band_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a band's `fields` that have a standard form, in it: no astropy units, and a letter for coordinates."""
    for name, expected in (("data", "`unit`"), ("variance", "the square of `unit`")):
        refuse_unit(fields.get(name), f"`{name}`", expected)
    if isinstance(templates := fields.get("templates"), Mapping):
        for name, template in templates.items():
            refuse_unit(template, f"the template {name!r}", "the unit that its amplitude is to refer to")
    plain = {name: in_unit(fields[name], unit, f"`{name}`") for name, unit in _UNITS.items() if name in fields}
    if fields.get("coordinates") is not None:
        plain["coordinates"] = checked_coordinates(fields["coordinates"])
    return plain


def check_band(band: Any) -> None:
    """Refuse a beam wider than the sky, another band's bandpass, and a mask that is some other kind of map."""
    if band.fwhm is not None and band.fwhm > WIDEST_BEAM:
        raise InputError(f"a beam of {band.fwhm:g} arcmin is wider than the sky; `fwhm` is in arcmin")
    if band.bandpass is not None:
        check_bandpass(band.bandpass, band.frequency)
    if isinstance(band.mask, np.ndarray) and band.mask.dtype.kind in "fiu":
        check_mask(_sample(np.ma.filled(band.mask, 0)), "pass mask > 0 to keep all of it")


def check_bandpass(bandpass: Any, frequency: float) -> None:
    if not isinstance(bandpass, Bandpass):
        raise InputError(f"`bandpass` must be a Bandpass, not {bandpass!r}. `Band.from_fits` also takes a file.")
    if not 0.8 < bandpass.centre / frequency < 1.25:
        raise InputError(
            f"the bandpass is centred on {bandpass.centre:.4g} GHz, far from the band's {frequency:g} GHz. "
            "Check that it is this band's, and the unit of its frequencies."
        )


def check_mask(values: np.ndarray, remedy: str | None) -> None:
    """Refuse a map of the sky and, if there is a `remedy` to offer, a mask whose threshold would drop most of it."""
    negative = values[values < -0.5]  # flags such as -1 and UNSEEN are whole numbers, and ringing is weaker
    if (negative != np.round(negative)).any():
        raise InputError("this is a map of the sky, not a mask, which is 1 where observed and 0 elsewhere.")
    weight = np.minimum(values[values > 0], 1).sum(dtype=float)
    kept = np.count_nonzero(values >= MASK_THRESHOLD)
    if remedy is not None and kept < _LEAST_KEPT * weight:
        raise InputError(
            f"the mask reaches 1 in only {kept / np.count_nonzero(values > 0):.1%} of its footprint, and the rest "
            f"would be dropped. A depth map belongs in the noise; for a mask that is apodised or degraded, {remedy}."
        )


def coordinate_system(name: str) -> str | None:
    """The letter G, E or C for any usual spelling of a coordinate system."""
    return next((letter for letter, names in _COORDINATES.items() if name.strip().upper() in names), None)


def checked_coordinates(name: Any) -> str:
    if (letter := coordinate_system(str(name))) is None:
        raise InputError(f'`coordinates` must be "G", "E" or "C", not {name!r}.')
    return letter


def check_bands_together(bands: Sequence[Any], total: Callable[[np.ndarray], np.ndarray]) -> None:
    """Refuse patches that lie in different places, and one map given for two bands.

    Args:
        total: Sums an array over the ranks, each of which may hold only its share of the maps.
    """
    placed = [band for band in bands if band.placement is not None and band.pixel_size is not None]
    for band in placed[1:]:
        names = f"the bands {placed[0].label!r} and {band.label!r}"
        placed[0].placement.check_matches(band.placement, band.pixel_size, names)

    checked = [band for band in bands if not band.same_map]
    samples = [_sample(getattr(band.data, "values", band.data)) for band in checked]
    pairs = [(i, j) for i, j in combinations(range(len(checked)), 2) if checked[i].shape == checked[j].shape]
    if not pairs:
        return
    counts = total(np.array([[_differ(samples[i], samples[j]), _varies(samples[i])] for i, j in pairs], float))
    for (i, j), (differ, varies) in zip(pairs, counts, strict=True):
        if varies and not differ:  # blank maps, as for a forecast or a simulation, may be shared
            raise same_map_error(checked[i].label, checked[j].label)


def same_map_error(first: str, second: str) -> InputError:
    return InputError(
        f"the bands {first!r} and {second!r} hold the same map, so its noise would count as two independent "
        "measurements. Give each its own or, if that is meant, set `same_map` in one of them."
    )


def _sample(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return np.asarray(array.flat[:: array.size // _SAMPLE | 1])


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    return not np.array_equal(first, second, equal_nan=True)


def _varies(values: np.ndarray) -> bool:
    seen = values[np.isfinite(values) & (np.abs(values) < np.float64(1e20)) & (values != 0)]
    return bool(seen.size and seen.min() != seen.max())
