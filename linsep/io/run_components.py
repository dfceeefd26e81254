"""The components of a run file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..model.band import Band
from ..model.component import Component, Template
from ..model.lcdm import lcdm
from ..model.priors import EntropyPrior, HarmonicPrior, LaplacianPrior, PowerLawPrior, Prior, WhitePrior
from ..model.units import amplitude_per_unit, parse_unit
from ..operators.car import Car
from . import schema
from .alm import read_alm
from .entries import MapFile, PowerLawSpectrum
from .files import naming
from .instrument import read_beam
from .runfile import RunFile
from .sections import is_word
from .seds import SEDS, make_sed, sed_of_component
from .sources import Source
from .spectra import read_spectrum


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


def default_fit(run: RunFile, name: str) -> Any:
    """What the evidence fits of a component's prior: its `fit`, or else θ, and the slope too if that is unknown."""
    section = run.settings.components[name]
    if section.fit is not None:
        return section.fit
    return "slope" if name in names_to_learn(run) and _sed_name(name, section) != "sources" else "theta"


def _component(run: RunFile, name: str, section: schema.ComponentSection, bands: Sequence[Band]) -> Component:
    with naming(f"component {name!r}"):
        kind = _sed_name(name, section)
        observed = "".join(parameter for parameter in "IQU" if any(parameter in band.stokes for band in bands))
        stokes = section.stokes or (observed if isinstance(kind, list) or SEDS[kind].polarized else "I")
        emission = _sed(run, kind, section, bands)
        in_polarization = None
        if section.polarized_sed is not None:
            same_kind = section.polarized_sed.sed in (None, kind)
            changed = section.polarized_sed
            merged = section.model_copy(update=changed.given()) if same_kind else changed
            in_polarization = _sed(run, changed.sed or kind, merged, bands)
        spectrum = None
        if section.spectrum is not None or kind == "cmb":
            # A power law with no end goes on as far as a `PowerLawPrior` does, so that its tail counts as noise.
            lmax = 2 * _finest_multipole(bands) if section.lmax is None else section.lmax
            spectrum = _spectrum(run, section.spectrum or "lcdm", lmax, stokes != "I", getattr(emission, "pivot", None))
        return Component(
            name,
            sed=emission,
            prior=_prior(section, spectrum, is_white=kind == "sources"),
            lmax=section.lmax,
            template=None if section.template is None else _template(run, section.template, stokes, bands),
            mean=None if section.mean is None else _mean(run, section.mean, stokes, emission, bands),
            polarized_sed=in_polarization,
            stokes=stokes,
        )


def _sed_name(name: str, section: schema.SEDSection) -> str | list[float]:
    return sed_of_component(name) if section.sed is None else section.sed


def _sed(run: RunFile, kind: str | list[float], section: schema.SEDSection, bands: Sequence[Band]) -> Any:
    given = {key: value for key, value in section.given("sed").items() if key in schema.SEDSection.model_fields}
    if isinstance(kind, list):
        for key in given:
            raise InputError(f"an SED that is a list of numbers has no `{key}`")
        return np.array(kind)
    for key, value in given.items():
        if key == "table":
            given[key] = run.file_options(value)
        elif isinstance(value, str | MapFile):
            given[key] = _source(run, value, bands).read()
    return make_sed(kind, given)


def _prior(section: schema.ComponentSection, spectrum: np.ndarray | None, *, is_white: bool) -> Prior | None:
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
        return WhitePrior() if is_white else PowerLawPrior()
    return (HarmonicPrior if section.prior == "harmonic" else EntropyPrior)(spectrum, **options)


def _finest_multipole(bands: Sequence[Band]) -> int:
    """The highest l that any band's grid holds: on a patch, the corner of the Fourier plane."""
    return max(map(_last_multipole, bands))


def _last_multipole(band: Band) -> int:
    if band.pixel_size:
        return int(np.sqrt(2) * 10800 / band.pixel_size) + 2
    return Car(band.layout).lmax if band.layout else 3 * round((band.shape[-1] / 12) ** 0.5) - 1


def _spectrum(run: RunFile, entry: Any, lmax: int, polarized: bool, pivot: float | None = None) -> np.ndarray:
    if is_word(entry, "lcdm"):
        return lcdm(polarized=polarized)
    if not isinstance(entry, PowerLawSpectrum):
        options = run.file_options(entry)
        return read_spectrum(options.pop("file"), polarized=polarized, pivot=pivot, **options)
    shape = PowerLawPrior(slope=entry.slope, at=entry.at).shape(lmax)
    if not polarized:
        return entry.amplitude * shape
    if entry.ee is None or entry.bb is None:
        raise InputError('the bands are polarised, so give the spectrum `ee` and `bb` too, or set stokes = "I"')
    return np.outer([entry.amplitude, entry.ee, entry.bb, 0], shape)


def _source(run: RunFile, entry: Any, bands: Sequence[Band]) -> Source:
    """Where a component's map is kept."""
    options = run.file_options(entry)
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
        beam = run.file_options(section.beam)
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
