"""The figure and the tables of band powers."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, ScalarFormatter

from ..inference.spectra import AmplitudeFit, BandPowers
from .plots import finished, spectrum_axes
from .tables import Table, pretty_unit

LEVELS = (0.68, 0.95)


def band_power_figure(powers: BandPowers, name: str, spectrum: str, unit: str) -> Figure:
    """The band powers against the prior. The axes are linear, since an estimate may be negative."""
    axes = spectrum_axes(unit)
    axes.set(xscale="linear", yscale="linear")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(AutoLocator())
        axis.set_major_formatter(ScalarFormatter())
    axes.ticklabel_format(axis="y", scilimits=(-2, 4))
    axes.yaxis.get_offset_text().set(size=8, x=0.02, verticalalignment="top")
    edges = powers.edges[name]
    axes.axhline(0, color="0.7", linewidth=0.6)
    axes.stairs(powers.predict(name, {})[spectrum], edges - 0.5, baseline=None, color="C1", label="prior, binned")
    values, errors = powers.dl[name][spectrum], powers.error[name][spectrum]
    axes.errorbar(powers.ell[name], values, errors, fmt=".", color="C0", linewidth=0.9, label=spectrum)
    return finished(axes)


def band_power_table(powers: BandPowers, name: str, unit: str) -> Table:
    edges = powers.edges[name]
    dl = powers.dl[name]
    rows = [
        (f"{low}-{high - 1}", *(f"{dl[xy][b]:.4g} ± {powers.error[name][xy][b]:.2g}" for xy in dl))
        for b, (low, high) in enumerate(np.column_stack([edges[:-1], edges[1:]]))
    ]
    return Table(f"Band powers of {name}: D_ℓ in ({pretty_unit(unit)})²", ("ℓ", *dl), rows)


def amplitude_table(fit: AmplitudeFit) -> Table:
    rows = [
        (
            name,
            f"{value:.3g} ± {fit.error[name]:.2g}",
            *("{:.3g} to {:.3g}".format(*fit.interval(name, level)) for level in LEVELS),
        )
        for name, value in fit.value.items()
    ]
    headings = ("amplitude", "estimate", *(f"{level:.0%} interval" for level in LEVELS))
    return Table(f"Fit to BB: χ² = {fit.chi2:.3g} for {fit.dof} degrees of freedom", headings, rows)
