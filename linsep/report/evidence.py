"""A fit by the evidence, as the report shows it."""

from collections.abc import Iterator

from ..fitted import EvidenceFit
from . import plots
from .findings import Finding
from .page import Section
from .tables import Table, listed


def findings(fit: EvidenceFit) -> Iterator[Finding]:
    for name in fit.undetected:
        yield Finding(
            "caution", f"{name} is not detected.", "The data do not need it: its power is within 2.5σ of none."
        )
    for name, others in fit.confused.items():
        detail = "These bands fix their sum, but not the share of each, so do not read their maps apart."
        yield Finding("caution", f"{name} cannot be told from {listed(others)}.", detail)


def section(fit: EvidenceFit, *, profiles: bool) -> Section:
    """The fitted values, and each spectrum with its data. With `profiles`, also ln Z against each θ."""
    found = Section(
        "Evidence",
        "The parameters that make the data most probable, which the other results use. θ multiplies a prior's "
        "precision, so a small θ means a bright component. The points on a fitted spectrum are what the data say in "
        "each band of l; a triangle is an upper limit at 2σ.",
        [Table("Fitted by evidence", ("parameter", "value"), fit.table()[1])],
    )
    spectra = fit.spectra
    for component in fit.components:
        if (name := component.name) in spectra:
            cl = spectra[name][..., : fit.problem.lmax[name] + 1]
            points = fit.band_powers.get(name) or fit.data_powers.get(name, [])
            found.show(f"{name}: fitted spectrum", plots.fitted_spectrum_figure(cl, points, component.unit))
    if profiles and fit.profiles:
        found.introduction += " Each curve of ln Z is the one expected about the fit, with all else held fixed."
        for name, kinds in fit.profiles.items():
            if curves := {kind: fit.profile(name, kind) for kind in kinds}:
                found.show(f"{name}: ln Z against θ", plots.profile_figure(curves))
    return found
