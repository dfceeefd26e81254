"""The values that a run file's keys take when they are more than one number: files, spectra and their options."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from ..model.band_checks import WIDEST_BEAM
from .sections import (
    UPPER,
    Columns,
    Count,
    Label,
    NotNegative,
    Number,
    NumberList,
    OneNumber,
    Positive,
    Section,
    Text,
    Whole,
    form,
    nearest,
    one_or_list,
    spelt,
)

Width = Annotated[NotNegative, Field(le=WIDEST_BEAM)]
Angle = Annotated[Positive, Field(le=WIDEST_BEAM)]
Stokes = Annotated[Literal["I", "QU", "IQU"], UPPER]
Convention = Annotated[Literal["COSMO", "IAU"], UPPER]


class MapFile(Section):
    """A map in a file. Under a band, `file` defaults to the band's own."""

    file: Text | None = None
    column: Columns | None = None
    hdu: Label | None = None
    ordering: Text | None = None
    unit: Text | None = None
    coordinates: Text | None = None
    convention: Convention | None = None
    ignore_wcs: bool = False


class TableFile(Section):
    file: Text
    column: Columns | None = None
    hdu: Label | None = None


class BeamFile(TableFile):
    first_multipole: Whole | None = None


class BandpassFile(TableFile):
    unit: Text | None = None


class SEDFile(BandpassFile):
    frequency_unit: Text | None = None


class SpectrumFile(BeamFile):
    quantity: Annotated[Literal["Dl", "Cl"], spelt(str.capitalize)] | None = None
    unit: Text | None = None


class PowerLawSpectrum(Section):
    """C_l ∝ l^slope, with D_l = `amplitude` at l = `at`. `ee` and `bb` are the same amplitude for E and B."""

    amplitude: Positive
    slope: Annotated[Number, Field(ge=-8, le=4)] = -2.7
    at: Count = 80
    ee: NotNegative | None = None
    bb: NotNegative | None = None


class NoiseSpectrumTable(Section):
    """1/f noise, smoothed noise, or a file of n_l."""

    exclusive = (("knee", "smoothed", "file"),)

    knee: Positive | None = None
    slope: Number | None = None
    smoothed: Width | None = None
    file: Text | None = None
    column: Label | None = None
    hdu: Label | None = None
    first_multipole: Whole | None = None
    shared: Text | None = None
    correlation: Number | None = None


def _name_or_table(value: Any) -> str:
    return "<name>" if isinstance(value, str) else "<table>"


def _noise_form(value: Any) -> str:
    return "<columns>" if isinstance(value, list) and all(form(name) == "<other>" for name in value) else form(value)


def _spectrum_form(value: Any) -> str:
    if isinstance(value, dict):
        return "<table>" if value.keys() & SpectrumFile.model_fields.keys() or nearest("file", value) else "<power law>"
    return "<power law>" if isinstance(value, PowerLawSpectrum) else _name_or_table(value)


Name = Annotated[Text, Tag("<name>")]
Map = Annotated[Name | Annotated[MapFile, Tag("<table>")], Discriminator(_name_or_table)]
Beam = Annotated[Name | Annotated[BeamFile, Tag("<table>")], Discriminator(_name_or_table)]
Passband = Annotated[Name | Annotated[BandpassFile, Tag("<table>")], Discriminator(_name_or_table)]
Passbands = Annotated[
    Annotated[Passband, Tag("<one>")] | Annotated[list[Passband], Tag("<list>")], Discriminator(one_or_list)
]
Spectrum = Annotated[
    Name | Annotated[SpectrumFile, Tag("<table>")] | Annotated[PowerLawSpectrum, Tag("<power law>")],
    Discriminator(_spectrum_form),
]
Noise = Annotated[
    OneNumber | NumberList | Annotated[list[Text], Tag("<columns>")] | Annotated[Map, Tag("<other>")],
    Discriminator(_noise_form),
]
NumberOrMap = Annotated[
    OneNumber | Annotated[Map, Tag("<other>")], Discriminator(lambda value: form(value).replace("list", "number"))
]
Numbers = Annotated[OneNumber | NumberList, Discriminator(lambda value: form(value).replace("other", "number"))]
_NoiseSpectrum = Annotated[Name | Annotated[NoiseSpectrumTable, Tag("<table>")], Discriminator(_name_or_table)]
NoiseSpectra = Annotated[
    Annotated[_NoiseSpectrum, Tag("<one>")]
    | Annotated[list[_NoiseSpectrum], Field(min_length=2, max_length=2), Tag("<list>")],
    Discriminator(one_or_list),
]
SEDTable = Annotated[Name | Annotated[SEDFile, Tag("<table>")], Discriminator(_name_or_table)]
