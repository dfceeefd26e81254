"""From a run file to bands and components."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..model import sed
from ..model.band import Band
from ..model.component import Component, Template
from ..model.lcdm import lcdm
from ..model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior, PowerLawPrior, Prior
from ..model.units import amplitude_per_unit, parse_unit
from . import schema
from .alm import read_alm
from .bands import read_band
from .files import naming
from .instrument import read_beam
from .runfile import RunFile
from .sections import Section, nearest
from .sources import Source
from .spectra import read_spectrum

logger = logging.getLogger(__name__)

SEDS: dict[str, tuple[Callable[..., sed.SED], dict[str, float | None]]] = {
    "cmb": (sed.CMB, {}),
    "synchrotron": (sed.PowerLaw, {"beta": -3.0, "pivot": 30.0}),
    "free-free": (sed.FreeFree, {"beta": -2.14, "pivot": 30.0}),
    "dust": (sed.Dust, {"beta": 1.55, "temperature": 19.6, "pivot": 353.0}),
    "power-law": (sed.PowerLaw, {"beta": None, "pivot": None}),
}
"""Each named SED's class, and its parameters with their defaults."""

_MAP_KEYS = ("variance", "rms", "inverse_variance", "hits", "mask", "polarization_mask")


def band_readers(run: RunFile) -> dict[str, Callable[[], Band]]:
    """For each band, the call that reads it. Every file is found first, so a wrong path costs no reading."""
    readers: dict[str, Callable[[], Band]] = {}
    for name in run.settings.bands:
        with naming(f"band {name!r}"):
            source = band_source(run, name)
            options = run.settings.bands[name].over(run.settings.every_band).given("map")
            for key in options.keys() & _MAP_KEYS:
                options[key] = _band_map(run, options[key], source)
            for key in options.keys() & ("beam", "bandpass"):
                if key == "beam" or not _is_word(options[key], "none"):
                    options[key] = _file(run, options[key])
            for label, template in options.pop("templates", {}).items():
                options.setdefault("templates", {})[label] = _band_map(run, template, source)
            readers[name] = partial(read_band, source.file, name=name, **options)
    return readers


def warn_of_slips(run: RunFile) -> None:
    """What no band shows alone: a map that is used twice, and patches that lie in different places."""
    first_with: dict[tuple[Any, ...], str] = {}
    sources = {name: band_source(run, name) for name in run.settings.bands}
    for name, source in sources.items():
        stokes = run.settings.bands[name].over(run.settings.every_band).stokes
        first = first_with.setdefault((Path(source.file).resolve(), source.info.hdu, str(source.column), stokes), name)
        if first != name:
            logger.warning("the bands %r and %r are the same map, %s", first, name, source.file)
        next(iter(sources.values())).warn_if_displaced(source)


def band_source(run: RunFile, name: str) -> Source:
    section = run.settings.bands[name].over(run.settings.every_band)
    if section.map is None:
        raise InputError('`map` is missing. Name the FITS file, as in map = "sky.fits".')
    return Source(run.locate(section.map), section.column, section.hdu, unit=section.unit)


def band_unit(run: RunFile, name: str) -> str:
    """The unit that a band's map is read in."""
    source = band_source(run, name)
    header = source.info
    return source.unit or (header.unit if source.column is None else header.units[header.select(source.column)[0]])


def build_components(run: RunFile, bands: Sequence[Band]) -> list[Component]:
    """The components. One whose spectrum is to be learnt (see `names_to_learn`) starts from a power law."""
    return [_component(run, name, section, bands) for name, section in run.settings.components.items()]


def names_to_learn(run: RunFile) -> list[str]:
    """The components with a harmonic prior that are given no spectrum. The CMB has the built-in one."""
    names = []
    for name, section in run.settings.components.items():
        with naming(f"component {name!r}"):
            if _sed_name(name, section) != "cmb" and section.prior == "harmonic" and section.spectrum is None:
                if section.fit is False:
                    raise InputError("with fit = false its spectrum cannot be learnt. Give it a `spectrum`.")
                names.append(name)
    return names


def _is_word(entry: Any, word: str) -> bool:
    """Whether a keyword stands in place of a file's name."""
    return isinstance(entry, str) and entry.lower() == word


def _file(run: RunFile, entry: str | Section) -> dict[str, Any]:
    """A file's path and its reader's options."""
    options = {"file": entry} if isinstance(entry, str) else entry.given()
    return options | {"file": run.locate(options["file"])} if "file" in options else options


def _band_map(run: RunFile, entry: Any, own: Source) -> Any:
    is_column = isinstance(entry, str) and own.info.has(entry)
    return entry if is_column or isinstance(entry, float | list) else _file(run, entry)


def _component(run: RunFile, name: str, section: schema.ComponentSection, bands: Sequence[Band]) -> Component:
    with naming(f"component {name!r}"):
        kind = _sed_name(name, section)
        observed = "".join(parameter for parameter in "IQU" if any(parameter in band.stokes for band in bands))
        stokes = section.stokes or ("I" if kind == "free-free" else observed)
        emission = _sed(run, kind, section, bands)
        in_polarization = None
        if section.polarized_sed is not None:
            same_kind = section.polarized_sed.sed in (None, kind)
            changed = section.polarized_sed
            merged = section.model_copy(update=changed.given()) if same_kind else changed
            in_polarization = _sed(run, changed.sed or kind, merged, bands)
        spectrum = None
        if section.spectrum is not None or kind == "cmb":
            lmax = _finest_multipole(bands) if section.lmax is None else section.lmax
            spectrum = _spectrum(run, section.spectrum or "lcdm", lmax, stokes != "I", getattr(emission, "pivot", None))
        return Component(
            name,
            sed=emission,
            prior=_prior(section, spectrum),
            lmax=section.lmax,
            template=None if section.template is None else _template(run, section.template, stokes, bands),
            mean=None if section.mean is None else _mean(run, section.mean, stokes, emission, bands),
            polarized_sed=in_polarization,
            stokes=stokes,
        )


def _sed_name(name: str, section: schema.SEDSection) -> str | list[float]:
    """The SED that is stated, or else the one that the component is named after."""
    if section.sed is not None:
        return section.sed
    for known in SEDS:
        if re.sub(r"[\s_-]", "", name.lower()) == known.replace("-", ""):
            return known
    raise InputError(
        f"`sed` is missing, and the name is not that of an SED. {nearest(name, SEDS)} "
        f"Set it to one of {', '.join(SEDS)}, or to a list with one number for each band."
    )


def _sed(run: RunFile, kind: str | list[float], section: schema.SEDSection, bands: Sequence[Band]) -> Any:
    given = {key: value for key in ("beta", "temperature", "pivot") if (value := getattr(section, key)) is not None}
    make, defaults = (partial(np.array, kind), {}) if isinstance(kind, list) else SEDS[kind]
    for key in given.keys() - defaults.keys():
        raise InputError(f"the SED {kind!r} has no `{key}`")
    for key in defaults.keys() - given.keys():
        if defaults[key] is None:
            raise InputError(f"the SED {kind!r} needs `{key}`")
    maps = {key: _source(run, value, bands).read() for key, value in given.items() if not isinstance(value, float)}
    return make(**(defaults | given | maps))


def _prior(section: schema.ComponentSection, spectrum: np.ndarray | None) -> Prior | None:
    options = {key: value for key, value in section.given().items() if key in ("theta", "m", "alpha")}
    if isinstance(section.theta, list):
        options["theta"] = tuple(section.theta)
    if section.prior == "laplacian":
        return LaplacianPrior(**options)
    if section.prior == "flat":
        return None
    if spectrum is None:
        if section.prior == "entropy" or options:
            raise InputError(f"{'an entropy prior' if section.prior == 'entropy' else '`theta`'} needs a `spectrum`")
        return PowerLawPrior()
    return (HarmonicPrior if section.prior == "harmonic" else EntropyPrior)(spectrum, **options)


def _finest_multipole(bands: Sequence[Band]) -> int:
    """The highest l that any band's grid holds: on a patch, the corner of the Fourier plane."""
    return max(
        int(np.sqrt(2) * 10800 / band.pixel_size) + 2
        if band.pixel_size
        else 3 * round((band.shape[-1] / 12) ** 0.5) - 1
        for band in bands
    )


def _spectrum(run: RunFile, entry: Any, lmax: int, polarized: bool, pivot: float | None = None) -> np.ndarray:
    if _is_word(entry, "lcdm"):
        return lcdm(polarized=polarized)
    if not isinstance(entry, schema.PowerLawSpectrum):
        options = _file(run, entry)
        return read_spectrum(options.pop("file"), polarized=polarized, pivot=pivot, **options)
    ell = np.maximum(np.arange(lmax + 1), 1)  # the power law has no value at l = 0, which takes the dipole's
    shape = 2 * np.pi / (entry.at * (entry.at + 1)) * (ell / entry.at) ** entry.slope
    if not polarized:
        return entry.amplitude * shape
    if entry.ee is None or entry.bb is None:
        raise InputError('the bands are polarised, so give the spectrum `ee` and `bb` too, or set stokes = "I"')
    return np.outer([entry.amplitude, entry.ee, entry.bb, 0], shape)


def _source(run: RunFile, entry: Any, bands: Sequence[Band]) -> Source:
    """Where a component's map is kept."""
    options = _file(run, entry)
    if "file" not in options:
        raise InputError("a map's table needs `file`")
    source = Source(**options)
    for band in bands:
        if source.frame and band.coordinates and source.frame != band.coordinates:
            raise InputError(
                f"{source.file} is in {source.frame} coordinates, but band {band.label!r} is in {band.coordinates}. "
                "Rotate the map or, if its header is wrong, set `coordinates` beside `file`."
            )
    return source


def _stokes_maps(source: Source, stokes: str) -> np.ndarray:
    """I, Q and U if the component is polarised and the file has them, and otherwise one map."""
    count = len(source.info.stokes) if source.column is None else len(source.info.select(source.column))
    return source.read("IQU" if stokes != "I" and count == 3 else None)


def _template(run: RunFile, section: schema.TemplateSection, stokes: str, bands: Sequence[Band]) -> Template:
    options = section.given("spectrum")
    if section.map is not None:
        options["map"] = _stokes_maps(_source(run, section.map, bands), stokes)
    if section.alm is not None:
        options["alm"] = read_alm(run.locate(section.alm), polarized=stokes != "I")
    polarized = stokes != "I" and np.ndim(options.get("map", options.get("alm", 0))) > 1
    if section.beam is not None:
        beam = _file(run, section.beam)
        options["beam"] = read_beam(beam.pop("file"), polarized=polarized, **beam)
    if section.spectrum is not None:
        options["cl"] = _spectrum(run, section.spectrum, _finest_multipole(bands), polarized)
    return Template(**options)


def _mean(run: RunFile, section: schema.MeanSection, stokes: str, emission: Any, bands: Sequence[Band]) -> np.ndarray:
    """The prior's mean, converted from its file's unit to the component's."""
    from astropy.io import fits

    if section.alm is not None:
        path = run.locate(section.alm)
        values, unit = read_alm(path, polarized=stokes != "I"), fits.getheader(path, 1).get("TUNIT2")
    elif section.map is not None:
        source = _source(run, section.map, bands)
        values, unit = _stokes_maps(source, stokes), source.unit or source.info.unit
    else:
        raise InputError("`mean` needs `map` or `alm`")
    with naming("`mean`"):
        unit = section.unit or unit
        kind, scale = parse_unit(unit)
        pivot = getattr(emission, "pivot", None)
        if pivot is not None:
            return values * amplitude_per_unit(unit, pivot)
        if kind != "K_CMB":
            raise InputError(f"this component is in thermodynamic units, so its mean cannot be in {unit}")
        return values * (1e6 * scale)
