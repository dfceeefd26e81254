"""The figures. Users' names never enter one: captions are the page's, where they stay text in any script."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, NullLocator, ScalarFormatter

from ..inference.verdict import BandVerdict
from . import pictures
from .preview import Power
from .tables import pretty_unit

SPECTRA = ("TT", "EE", "BB")
_PLOT_SIZE = (3.9, 2.9)
_PLOT_AREA = (0.19, 0.16, 0.78, 0.8)  # fixed, since a layout engine would draw each figure twice


def draw_map(axes: Axes, values: np.ndarray, unit: str, scale: Normalize) -> None:
    """Draw a preview, with a colour bar under it."""
    axes.imshow(pictures.coloured(values, scale))
    axes.set_axis_off()
    colours = ScalarMappable(scale, pictures.colour_map(scale))
    bar = axes.figure.colorbar(colours, cax=axes.inset_axes((0.2, -0.09, 0.6, 0.04)), orientation="horizontal")
    ticks = pictures.colour_ticks(scale)
    bar.set_ticks(list(ticks.values()), labels=list(ticks))
    bar.minorticks_off()
    bar.ax.tick_params(labelsize=8)
    bar.ax.text(1.04, 0.4, pretty_unit(unit), transform=bar.ax.transAxes, va="center", size=8)


def comparison_figure(rows: Mapping[str, tuple[list[np.ndarray], str]]) -> Figure:
    """Truth, estimate and difference. Each row is titled by its key, and holds those three previews and their unit."""
    figure = Figure(figsize=(12, 2.75 * len(rows)))
    grid = figure.subplots(len(rows), 3, squeeze=False)
    figure.subplots_adjust(0.01, 0.17 / len(rows), 0.99, 1 - 0.12 / len(rows), 0.03, 0.4)
    headings = ("truth", "estimate, filled in under the mask", "difference outside the mask")
    for panels, (title, (maps, unit)) in zip(grid, rows.items(), strict=True):
        for axes, values, like, heading in zip(panels, maps, (0, 0, 2), headings, strict=True):
            draw_map(axes, values, unit, pictures.colour_scale(maps[like]))
            axes.set_title(f"{title}: {heading}", size=10)
    return figure


def convergence_figure(history: np.ndarray, tol: float) -> Figure:
    axes = _axes("iteration", "estimated error, in posterior σ")
    axes.semilogy(np.arange(len(history)), history, marker="." if len(history) < 80 else None)
    axes.axhline(tol, color="k", linestyle=":", label=f"tolerance, {tol:g}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return finished(axes)


def spectrum_figure(power: Power, unit: str) -> Figure:
    """D_l of a solution against its prior's."""
    axes = spectrum_axes(unit)
    for row, found in enumerate(power.solution):
        prefix = f"{SPECTRA[row]} " if len(power.solution) > 1 else ""
        _plot_power(axes, power.ell, found, color=f"C{row}", linewidth=1, label=f"{prefix}solution")
        if power.prior is not None:
            _plot_power(axes, power.ell, power.prior[row], color=f"C{row}", linestyle="--", label=f"{prefix}prior")
    low, high = axes.get_ylim()
    axes.set_ylim(max(low, 1e-9 * high), high)  # past the beam, a solution's power falls without end
    return finished(axes)


def fitted_spectrum_figure(cl: np.ndarray, band_powers: Sequence[Any], unit: str) -> Figure:
    """A fitted prior's D_l, with the data's band powers as points, or as upper limits where they are below 2σ."""
    axes = spectrum_axes(unit)
    rows = np.atleast_2d(cl)[:3]
    for row, values in enumerate(rows):
        label = SPECTRA[row] if len(rows) > 1 else "fit"
        _plot_power(axes, np.arange(values.size), values, color=f"C{row}", linewidth=1, label=label)
    low, high = axes.get_ylim()
    for row, kind in enumerate("TEB"):
        points = [(p.ell, p.dl, p.error) for p in band_powers if p.kind == kind and p.lmax >= 2]
        ell, dl, error = np.reshape(points, (-1, 3)).T
        colour = f"C{row}" if len(rows) > 1 else "k"
        clear = dl > 2 * error
        limits = np.maximum(dl, 0) + 2 * error
        telling = ~clear & (limits < 30 * high)
        if clear.any():
            axes.errorbar(ell[clear], dl[clear], error[clear], fmt=".", color=colour, linewidth=0.8)
        axes.plot(ell[telling], limits[telling], "v", color=colour, markersize=3, fillstyle="none")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], low / 30))
    return finished(axes)


def residual_figure(fits: Sequence[tuple[float, BandVerdict]], kind: str) -> Figure:
    """The residual's power in the field `kind` over the expected, for bands given with their frequencies."""
    axes = _multipole_axes("residual power / expected")
    axes.axhline(1, color="k", linestyle=":")
    colours = colormaps["turbo"](np.linspace(0.92, 0.05, len(fits)))
    for (frequency, fit), colour, shift in zip(fits, colours, np.geomspace(0.92, 1.08, len(fits)), strict=True):
        ratio = fit.power_ratio[kind]
        ell = shift * np.sqrt(np.maximum(fit.edges[:-1], 2) * fit.edges[1:])
        spread = np.exp(fit.power_error[kind])
        errors = [ratio - ratio / spread, ratio * spread - ratio]
        axes.errorbar(ell, ratio, errors, fmt=".-", color=colour, lw=0.9, elinewidth=0.4, label=f"{frequency:.3g} GHz")
    low, high = axes.get_ylim()
    axes.set_ylim(np.clip(low, 1e-3, 0.25), 2 * max(high, 4))
    return finished(axes)


def profile_figure(profiles: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Figure:
    """ln Z against θ, for one field or for each of T, E and B."""
    axes = _axes("θ", "ln Z − its maximum")
    for kind, (theta, log_evidence) in profiles.items():
        axes.semilogx(theta, log_evidence, color=f"C{'TEB'.index(kind)}", label=kind if len(profiles) > 1 else None)
    axes.axhline(-0.5, color="k", linestyle=":", label="1 σ")
    low, high = axes.get_xlim()
    if high < 10 * low:
        axes.set_xscale("linear")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    else:
        axes.xaxis.set_minor_formatter(NullFormatter())
    return finished(axes)


def spectrum_axes(unit: str) -> Axes:
    return _multipole_axes(f"ℓ(ℓ+1)Cℓ / 2π, ({pretty_unit(unit)})²")


def _multipole_axes(vertical: str) -> Axes:
    axes = _axes("multipole ℓ", vertical)
    axes.set(xscale="log", yscale="log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter(ScalarFormatter())
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())  # ticks take most of the time of drawing
    return axes


def _plot_power(axes: Axes, ell: np.ndarray, cl: np.ndarray, **style: Any) -> None:
    shown = (ell >= 2) & (cl > 0) & np.isfinite(cl)
    if shown.any():
        axes.plot(ell[shown], (ell * (ell + 1) / (2 * np.pi))[shown] * cl[shown], **style)


def _axes(horizontal: str, vertical: str) -> Axes:
    axes = Figure(figsize=_PLOT_SIZE).add_axes(_PLOT_AREA)
    axes.set_xlabel(horizontal, size=9)
    axes.set_ylabel(vertical, size=9)
    axes.tick_params(which="both", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def finished(axes: Axes) -> Figure:
    low, high = axes.get_ylim()
    if axes.get_yscale() == "log" and high < 300 * low:  # powers of ten alone would be too few
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
    count = len(axes.get_legend_handles_labels()[1])
    if count:
        axes.legend(fontsize=7 if count > 4 else 8, frameon=False, ncols=3 if count > 4 else 1, columnspacing=1)
    assert isinstance(axes.figure, Figure)
    return axes.figure
