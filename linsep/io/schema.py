"""What a run file may say. File names stay as written here; `assemble` resolves and reads them."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from .entries import (
    Angle,
    Beam,
    Convention,
    Map,
    Noise,
    NoiseSpectra,
    NumberOrMap,
    Numbers,
    Passbands,
    SEDTable,
    Spectrum,
    Stokes,
    Width,
)
from .sections import (
    LOWER,
    Columns,
    Count,
    Label,
    NotNegative,
    Number,
    NumberList,
    Positive,
    Section,
    Text,
    Whole,
    form,
    nearest,
    one_or_list,
)
from .seds import SEDS, sed_called

NOISE_LEVELS = ("variance", "rms", "inverse_variance", "ivar", "depth")
"""The keys that state a band's noise with no need for `sigma0`."""


class BandSection(Section):
    """The keywords of `linsep.io.bands.read_band`, with `map` for the path."""

    heading = "under [bands.NAME] or [every_band]"
    exclusive = ((*NOISE_LEVELS, "hits"), ("beam", "fwhm"))

    map: Text | None = None
    frequency: Positive | None = None
    preset: Text | None = None
    stokes: Stokes | None = None
    column: Columns | None = None
    hdu: Label | None = None
    unit: Text | None = None
    ordering: Text | None = None
    coordinates: Text | None = None
    convention: Convention | None = None
    pixel_size: Angle | None = None
    flat: bool | None = None
    ignore_wcs: bool = False
    variance: Noise | None = None
    rms: Noise | None = None
    inverse_variance: Noise | None = None
    ivar: Noise | None = None
    hits: Noise | None = None
    sigma0: Numbers | None = None
    depth: Numbers | None = None
    noise_spectrum: NoiseSpectra | None = None
    noise_scale: Positive = 1.0
    gain: Positive = 1.0
    mask: Map | None = None
    polarization_mask: Map | None = None
    mask_threshold: Positive | None = None
    beam: Beam | None = None
    fwhm: Width | None = None
    require_beam: bool = False
    pixel_window: bool | None = None
    bandpass: Passbands | None = None
    bandpass_convention: Annotated[Literal["intensity", "rayleigh-jeans"], LOWER] | None = None
    mjysr_per_kelvin: Positive | None = None
    offsets: Annotated[Literal[True, False, "monopole"], LOWER] = True
    offset_rms: Numbers | None = None
    offset_mean: Number = 0.0
    templates: dict[str, Map] = Field(default_factory=dict)
    same_map: bool = False
    simulations: Text | None = None

    def over(self, defaults: Self) -> Self:
        """This band with the keys it lacks taken from `defaults`. Its own noise or beam displaces theirs."""
        displaced = [key for group in self.exclusive if self.model_fields_set & set(group) for key in group]
        if self.model_fields_set & set(NOISE_LEVELS):
            displaced.append("sigma0")
        elif "sigma0" in self.model_fields_set:
            displaced += NOISE_LEVELS
        return self.model_copy(update=defaults.given(*displaced, *self.model_fields_set))


def _known_sed(name: str) -> str:
    if (known := sed_called(name)) is None:
        raise ValueError(f"must be one of {', '.join(SEDS)}, not {name!r}. {nearest(name, SEDS)}")
    return known


SEDName = Annotated[str, AfterValidator(_known_sed)]


Fit = Annotated[
    Annotated[Annotated[Literal["theta", "slope", "bands", False], LOWER], Tag("<one>")]
    | Annotated[list[Whole], Tag("<list>")],
    Discriminator(one_or_list),
]


SEDFit = Annotated[
    Annotated[Annotated[Literal["free"], LOWER], Tag("<one>")] | Annotated[list[Text], Tag("<list>")],
    Discriminator(one_or_list),
]


class SEDSection(Section):
    sed: (
        Annotated[
            Annotated[SEDName, Tag("<other>")] | NumberList,
            Discriminator(lambda value: form(value).replace("number", "other")),
        ]
        | None
    ) = None
    beta: NumberOrMap | None = None
    curvature: NumberOrMap | None = None
    temperature: NumberOrMap | None = None
    peak: NumberOrMap | None = None
    width: NumberOrMap | None = None
    ratio: Number | None = None
    ratios: list[tuple[Positive, Number]] | None = None
    table: SEDTable | None = None
    pivot: Positive | None = None


class TemplateSection(Section):
    exclusive = (("map", "alm"), ("correlation", "coupling"), ("beam", "fwhm"))

    map: Map | None = None
    alm: Text | None = None
    beam: Beam | None = None
    fwhm: Width | None = None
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

    prior: Annotated[Literal["harmonic", "laplacian", "entropy", "flat"], LOWER] = "harmonic"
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
    fit_sed: SEDFit | None = None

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
    method: Annotated[Literal["cg", "relaxation", "svd"], LOWER] = "cg"
    preconditioner: Text = "auto"
    padding: Whole | None = None
    threads: Annotated[Count, Field(le=4096)] | None = None
    groups: Count = 1
    unknowns: Annotated[Literal["auto", "harmonic", "pixel"], LOWER] = "auto"
    memory_limit: Positive | None = None
    seed: Whole = 0
    checkpoint: bool = True
    checkpoint_interval: NotNegative = 600.0


class OutputSection(Section):
    heading = "under [output]"

    folder: Text | None = None
    nside: Annotated[Count, Field(le=8192)] | None = None
    grid: Text | None = None
    coordinates: Text | None = None
    fwhm: Width | None = None
    pixel_window: bool = False
    precision: Annotated[Literal["single", "double"], LOWER] = "single"
    residuals: bool = True
    inverse_filtered: bool = False
    amplitude_errors: bool | None = None


class SampleSection(Section):
    heading = "under [sample]"

    count: Annotated[Whole, Field(ge=2, le=100_000)] = 20
    keep_draws: bool = True


class EvidenceSection(Section):
    heading = "under [evidence]"

    noise: Annotated[
        Annotated[bool, Tag("<one>")] | Annotated[list[Text], Tag("<list>")], Discriminator(one_or_list)
    ] = False
    knees: list[Text] = Field(default_factory=list)
    gains: list[Text] = Field(default_factory=list)
    probes: Count | None = None
    log_evidence: bool = False


class IndicesSection(Section):
    """The keywords of `Problem.fit_indices`."""

    heading = "under [indices]"

    fit: list[Text] | None = None
    stokes: Stokes | None = None
    method: Annotated[Literal["global", "patches", "pixel", "pyramid", "sparse", "relaxation"], LOWER] = "sparse"
    bounds: dict[str, tuple[Number, Number]] = Field(default_factory=dict)
    spread: dict[str, Positive] = Field(default_factory=dict)
    patch_size: Positive | None = None
    fwhm: Angle | None = None
    sweeps: Count | None = None
    chains: Count | None = None


class SpectraSection(Section):
    """What `linsep spectra` estimates."""

    heading = "under [spectra]"

    edges: dict[Text, Annotated[list[Whole], Field(min_length=2)]] = Field(default_factory=dict)
    probes: Count | None = None
    fit_r: bool = False
    lensing: NotNegative | None = None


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

    title: str = ""
    data_folder: Text = "."
    bands: Annotated[dict[Text, BandSection], Field(min_length=1), BeforeValidator(_by_name)]
    components: Annotated[dict[Text, ComponentSection], Field(min_length=1), BeforeValidator(_by_name)]
    every_band: BandSection = BandSection()
    solve: SolveSection = SolveSection()
    output: OutputSection = OutputSection()
    sample: SampleSection = SampleSection()
    evidence: EvidenceSection = EvidenceSection()
    indices: IndicesSection = IndicesSection()
    spectra: SpectraSection = SpectraSection()
