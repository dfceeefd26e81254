"""Published facts about the Planck and WMAP bands, looked up by name."""

from dataclasses import dataclass

from ..errors import InputError
from .bandpass import Convention


@dataclass(frozen=True)
class Preset:
    """One band of a real instrument.

    Attributes:
        frequency: In GHz. For Planck's HFI it is the nominal frequency, to which maps in MJy/sr refer.
        fwhm: A Gaussian approximation to the beam, in arcmin.
        mjysr_per_kelvin: The published MJy/sr per K_CMB.
        sigma0: The noise of one observation in I and in Q or U, in µK_CMB.
        extensions: The names of its beam and its bandpass in the instrument model (RIMO).
        convention: That of its bandpass as the archive keeps it.
    """

    name: str
    frequency: float
    fwhm: float
    mjysr_per_kelvin: float | None = None
    sigma0: tuple[float, float] | None = None
    extensions: tuple[str, str] | None = None
    convention: Convention | None = None


def _lfi(band: int, frequency: float, fwhm: float) -> Preset:
    extensions = f"BEAMWF_{band:03}X{band:03}", f"BANDPASS_{band:03}"
    return Preset(f"planck-{band}", frequency, fwhm, extensions=extensions, convention="rayleigh-jeans")


def _hfi(band: int, fwhm: float, mjysr_per_kelvin: float) -> Preset:
    extensions = f"BEAMWF_{band}X{band}", f"BANDPASS_F{band}"
    return Preset(f"planck-{band}", band, fwhm, mjysr_per_kelvin, extensions=extensions, convention="intensity")


def _wmap(band: str, frequency: float, fwhm: float, sigma0: tuple[float, float]) -> Preset:
    return Preset(f"wmap-{band}", frequency, fwhm, sigma0=sigma0, convention="rayleigh-jeans")


# Beams are from Planck 2018 I, unit factors from Planck 2013 IX, and WMAP's figures are those of nine years.
PRESETS = {
    preset.name: preset
    for preset in (
        _lfi(30, 28.4, 32.29),
        _lfi(44, 44.1, 27.94),
        _lfi(70, 70.4, 13.08),
        _hfi(100, 9.66, 244.1),
        _hfi(143, 7.22, 371.74),
        _hfi(217, 4.90, 483.69),
        _hfi(353, 4.92, 287.45),
        _hfi(545, 4.67, 58.04),
        _hfi(857, 4.22, 2.27),
        _wmap("K", 22.8, 52.8, (1429, 1435)),
        _wmap("Ka", 33.0, 39.6, (1466, 1472)),
        _wmap("Q", 40.7, 30.6, (2188, 2197)),
        _wmap("V", 60.8, 21.0, (3131, 3141)),
        _wmap("W", 93.5, 13.2, (6544, 6560)),
    )
}


def find_preset(name: str) -> Preset:
    """The preset called `name`, in any letter case: "planck-30", "Planck_030" and "wmap Ka" all work."""
    key = str(name).lower().replace("_", "-").replace(" ", "-").replace("-0", "-")
    for preset in PRESETS.values():
        if preset.name.lower() == key:
            return preset
    raise InputError(f"there is no preset {name!r}. The presets are {', '.join(PRESETS)}.")
