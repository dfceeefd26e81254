"""What a run file may say. File names stay as written here; `assemble` resolves and reads them."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator

from ..errors import InputError


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


def _form(value: Any) -> str:
    """Which branch of a union a value takes. The brackets keep these tags out of messages."""
    if isinstance(value, list):
        return "<list>"
    return "<other>" if isinstance(value, str | dict | BaseModel) else "<number>"


def _one_or_list(value: Any) -> str:
    return "<list>" if isinstance(value, list) else "<one>"


Number = Annotated[float, BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Text = Annotated[str, Field(min_length=1)]
Stokes = Literal["I", "QU", "IQU"]
OneNumber = Annotated[Number, Tag("<number>")]
NumberList = Annotated[list[Number], Tag("<list>")]
Label = Annotated[
    Annotated[Text, Tag("<name>")] | Annotated[Whole, Tag("<number>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<number>"),
]
Columns = Annotated[
    Annotated[Label, Tag("<one>")] | Annotated[list[Label], Tag("<list>")],
    Discriminator(_one_or_list),
]


class Section(BaseModel):
    """A table of the run file. An unknown key is refused with its nearest match."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)
    heading: ClassVar[str | None] = None
    exclusive: ClassVar[tuple[tuple[str, ...], ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key in table:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {cls._advice(key)}")
        for group in cls.exclusive:
            given = [f"`{key}`" for key in group if key in table]
            if len(given) > 1:
                raise ValueError(f"give only one of {' and '.join(given)}")
        return table

    @classmethod
    def _advice(cls, key: str) -> str:
        if key[:1].isdigit():
            return 'A name with a dot in it needs quotes, as in [bands."28.4"].'
        homes = [section.heading for section in _HEADED if key in section.model_fields]
        if homes:
            return f"It belongs {' or '.join(map(str, homes))}."
        return nearest(key, cls.model_fields) or f"The keys here are {', '.join(cls.model_fields)}."

    def changed(self, options: dict[str, Any]) -> Self:
        """This table with the command line's options, where they are not None, in place of its own."""
        try:
            return self.model_validate(
                self.given() | {key: value for key, value in options.items() if value is not None}
            )
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"--{first['loc'][0]} {first['msg'].replace('Input should', 'must')}.") from None

    def given(self, *leave_out: str) -> dict[str, Any]:
        """The keys that the file sets."""
        return {key: value for key, value in self if key in self.model_fields_set and key not in leave_out}


def nearest(word: str, known: Iterable[str]) -> str:
    """A question that offers the closest of the `known` words, or nothing if none is close."""
    by_lower = {entry.lower(): entry for entry in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"Did you mean {by_lower[close[0]]!r}?" if close else ""


class MapFile(Section):
    """A map in a file. Under a band, `file` defaults to the band's own."""

    file: Text | None = None
    column: Columns | None = None
    hdu: Label | None = None
    ordering: Text | None = None
    unit: Text | None = None
    coordinates: Text | None = None
    convention: Literal["COSMO", "IAU"] | None = None


class TableFile(Section):
    file: Text
    column: Columns | None = None
    hdu: Label | None = None


class BeamFile(TableFile):
    first_multipole: Whole | None = None


class BandpassFile(TableFile):
    unit: Text | None = None


class SpectrumFile(BeamFile):
    quantity: Literal["Dl", "Cl"] | None = None
    unit: Text | None = None


class PowerLawSpectrum(Section):
    """C_l ∝ l^slope, with D_l = `amplitude` at l = `at`. `ee` and `bb` are the same amplitude for E and B."""

    amplitude: Positive
    slope: Annotated[Number, Field(ge=-8, le=4)] = -2.7
    at: Count = 80
    ee: NotNegative | None = None
    bb: NotNegative | None = None


def _name_or_table(value: Any) -> str:
    return "<name>" if isinstance(value, str) else "<table>"


def _noise_form(value: Any) -> str:
    return "<columns>" if isinstance(value, list) and all(isinstance(name, str) for name in value) else _form(value)


def _spectrum_form(value: Any) -> str:
    if isinstance(value, dict):
        return "<table>" if value.keys() & SpectrumFile.model_fields.keys() or nearest("file", value) else "<power law>"
    return "<power law>" if isinstance(value, PowerLawSpectrum) else _name_or_table(value)


_Name = Annotated[Text, Tag("<name>")]
Map = Annotated[_Name | Annotated[MapFile, Tag("<table>")], Discriminator(_name_or_table)]
Beam = Annotated[_Name | Annotated[BeamFile, Tag("<table>")], Discriminator(_name_or_table)]
Passband = Annotated[_Name | Annotated[BandpassFile, Tag("<table>")], Discriminator(_name_or_table)]
Spectrum = Annotated[
    _Name | Annotated[SpectrumFile, Tag("<table>")] | Annotated[PowerLawSpectrum, Tag("<power law>")],
    Discriminator(_spectrum_form),
]
Noise = Annotated[
    OneNumber | NumberList | Annotated[list[Text], Tag("<columns>")] | Annotated[Map, Tag("<other>")],
    Discriminator(_noise_form),
]
NumberOrMap = Annotated[
    OneNumber | Annotated[Map, Tag("<other>")], Discriminator(lambda value: _form(value).replace("list", "number"))
]
Numbers = Annotated[OneNumber | NumberList, Discriminator(lambda value: _form(value).replace("other", "number"))]


class BandSection(Section):
    """The keywords of `linsep.io.bands.read_band`, with `map` for the path."""

    heading = "under [bands.NAME] or [every_band]"
    exclusive = (("variance", "rms", "inverse_variance", "hits"), ("beam", "fwhm"))

    map: Text | None = None
    frequency: Positive | None = None
    preset: Text | None = None
    stokes: Stokes | None = None
    column: Columns | None = None
    hdu: Label | None = None
    unit: Text | None = None
    ordering: Text | None = None
    coordinates: Text | None = None
    convention: Literal["COSMO", "IAU"] | None = None
    pixel_size: Positive | None = None
    variance: Noise | None = None
    rms: Noise | None = None
    inverse_variance: Noise | None = None
    hits: Noise | None = None
    sigma0: Numbers | None = None
    noise_scale: Positive = 1.0
    mask: Map | None = None
    polarization_mask: Map | None = None
    mask_threshold: Positive | None = None
    beam: Beam | None = None
    fwhm: NotNegative | None = None
    pixel_window: bool | None = None
    bandpass: Passband | None = None
    bandpass_convention: Literal["intensity", "rayleigh-jeans"] | None = None
    mjysr_per_kelvin: Positive | None = None
    offsets: Literal[True, False, "monopole"] = True
    templates: dict[str, Map] = Field(default_factory=dict)

    def over(self, defaults: Self) -> Self:
        """This band with the keys it lacks taken from `defaults`. Its own noise or beam displaces theirs."""
        displaced = [key for group in self.exclusive if self.model_fields_set & set(group) for key in group]
        return self.model_copy(update=defaults.given(*displaced, *self.model_fields_set))


SEDName = Literal["cmb", "synchrotron", "free-free", "dust", "power-law"]


Fit = Annotated[
    Annotated[Literal["theta", "slope", "bands", False], Tag("<one>")] | Annotated[list[Whole], Tag("<list>")],
    Discriminator(_one_or_list),
]


class SEDSection(Section):
    sed: (
        Annotated[
            Annotated[SEDName, Tag("<other>")] | NumberList,
            Discriminator(lambda value: _form(value).replace("number", "other")),
        ]
        | None
    ) = None
    beta: NumberOrMap | None = None
    temperature: NumberOrMap | None = None
    pivot: Positive | None = None


class TemplateSection(Section):
    exclusive = (("map", "alm"), ("correlation", "coupling"), ("beam", "fwhm"))

    map: Map | None = None
    alm: Text | None = None
    beam: Beam | None = None
    fwhm: NotNegative | None = None
    correlation: Numbers | None = None
    coupling: Numbers | None = None
    spectrum: Spectrum | None = None


class MeanSection(Section):
    exclusive = (("map", "alm"),)

    map: Map | None = None
    alm: Text | None = None
    unit: Text | None = None


class ComponentSection(SEDSection):
    heading = "under [components.NAME]"

    prior: Literal["harmonic", "laplacian", "entropy", "flat"] = "harmonic"
    spectrum: Spectrum | None = None
    theta: Numbers | None = None
    m: Positive | None = None
    alpha: Positive | None = None
    lmax: Annotated[Whole, Field(le=100_000)] | None = None
    stokes: Stokes | None = None
    polarized_sed: SEDSection | None = None
    template: TemplateSection | None = None
    mean: MeanSection | None = None
    fit: Fit | None = None

    @model_validator(mode="after")
    def _check_prior(self) -> Self:
        takes = {"harmonic": {"spectrum", "theta"}, "laplacian": {"theta"}, "entropy": {"spectrum", "m", "alpha"}}
        idle = self.model_fields_set & {"spectrum", "theta", "m", "alpha"} - takes.get(self.prior, set())
        if idle:
            raise ValueError(f'`{min(idle)}` has no meaning with prior = "{self.prior}"')
        return self


class SolveSection(Section):
    heading = "under [solve]"

    tol: Positive = 0.1
    maxiter: Count | None = None
    method: Literal["cg", "relaxation", "svd"] = "cg"
    preconditioner: Text = "auto"
    padding: Whole | None = None
    threads: Count | None = None
    groups: Count = 1
    memory_limit: Positive | None = None
    seed: Whole = 0
    checkpoint: bool = True
    checkpoint_interval: NotNegative = 600.0


class OutputSection(Section):
    heading = "under [output]"

    folder: Text | None = None
    nside: Annotated[Count, Field(le=8192)] | None = None
    fwhm: NotNegative | None = None
    pixel_window: bool = False
    precision: Literal["single", "double"] = "single"
    residuals: bool = True
    inverse_filtered: bool = False
    amplitude_errors: bool | None = None

    @property
    def resolution(self) -> dict[str, Any]:
        """The options of `Solution.map`."""
        return {"nside": self.nside, "fwhm": self.fwhm, "pixel_window": self.pixel_window}


class SampleSection(Section):
    heading = "under [sample]"

    count: Annotated[Whole, Field(ge=2, le=100_000)] = 20
    keep_draws: bool = True


class EvidenceSection(Section):
    heading = "under [evidence]"

    noise: Annotated[
        Annotated[bool, Tag("<one>")] | Annotated[list[Text], Tag("<list>")], Discriminator(_one_or_list)
    ] = False
    probes: Count | None = None
    log_evidence: bool = False


class IndicesSection(Section):
    """The keywords of `Problem.fit_indices`."""

    heading = "under [indices]"

    fit: list[Text] | None = None
    method: Literal["global", "patches", "pixel", "pyramid", "sparse", "relaxation"] = "sparse"
    bounds: dict[str, tuple[Number, Number]] = Field(default_factory=dict)
    spread: dict[str, Positive] = Field(default_factory=dict)
    patch_size: Positive | None = None
    fwhm: Positive | None = None
    sweeps: Count | None = None
    chains: Count | None = None


def _by_name(entries: Any) -> Any:
    """Accept a list of names where a table of empty tables is meant."""
    if not isinstance(entries, list):
        return entries
    if not all(isinstance(name, str) for name in entries):
        raise ValueError("give each entry a heading with its name, as in [bands.K] or [components.cmb]")
    if len(set(entries)) < len(entries):
        raise ValueError(f"{max(entries, key=entries.count)!r} is listed twice")
    return {name: {} for name in entries}


class Settings(Section):
    heading = "at the top of the file, before any [heading]"

    title: Text | None = None
    data_folder: Text = "."
    bands: Annotated[dict[Text, BandSection], Field(min_length=1), BeforeValidator(_by_name)]
    components: Annotated[dict[Text, ComponentSection], Field(min_length=1), BeforeValidator(_by_name)]
    every_band: BandSection = BandSection()
    solve: SolveSection = SolveSection()
    output: OutputSection = OutputSection()
    sample: SampleSection = SampleSection()
    evidence: EvidenceSection = EvidenceSection()
    indices: IndicesSection = IndicesSection()


_HEADED: list[type[Section]] = [Settings, BandSection, ComponentSection, SolveSection, OutputSection]
_HEADED += [SampleSection, EvidenceSection, IndicesSection]
