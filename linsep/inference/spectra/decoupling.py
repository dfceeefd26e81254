"""From the quadratic statistics q to band powers, their covariance and their windows."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from ...operators.small_matrices import scaled_inverse
from .binning import Layout, cl_to_dl, dl_to_cl
from .model import SkyModel
from .moments import Moments
from .result import BandPowers, BySpectrum


def band_powers(q: np.ndarray, moments: Moments, layout: Layout, model: SkyModel) -> BandPowers:
    """Probes leave the Fisher matrix slightly unsymmetric. It is used so, and then each window sums to one."""
    fisher = layout.binned(moments.fisher)
    inverse = scaled_inverse(fisher)
    change = inverse @ (q - moments.mean)
    scaled = inverse * moments.error_scale
    sky_covariance = scaled @ ((fisher + fisher.T) / 2) @ scaled.T
    # The probes' noise in the Fisher matrix matters as far as the sky differs from the priors.
    fisher_noise = [np.sum((scatter @ change) ** 2) for scatter in moments.fisher_scatter]
    probe_covariance = inverse @ (moments.mean_covariance + np.diag(fisher_noise)) @ inverse.T
    windows = np.tensordot(inverse, moments.fisher, 1) * dl_to_cl(layout.multipoles)
    prior = layout.of_blocks(model.fields.covariance) * cl_to_dl(layout.multipoles)

    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    for binning in layout.binnings:
        name = binning.component.name
        tables = {xy: number for number, (own, xy) in enumerate(layout.spectra) if own is binning}
        places = {xy: layout.places[name, xy][binning.wanted] for xy in tables}
        response = {xy: {uv: windows[places[xy], tables[uv]] for uv in tables} for xy in tables}
        expected = {xy: sum(response[xy][uv] @ prior[tables[uv]] for uv in tables) for xy in tables}
        parts["dl"][name] = BySpectrum(name, {xy: expected[xy] + change[places[xy]] for xy in tables})
        parts["edges"][name] = np.array(binning.wanted_edges)
        parts["windows"][name] = BySpectrum(name, {xy: response[xy][xy] for xy in tables})
        parts["leakage"][name] = {xy: {uv: response[xy][uv] for uv in tables if uv != xy} for xy in tables}
        parts["prior"][name] = {xy: prior[number] for xy, number in tables.items()}
        parts["total"][name] = {}
        for kind, row in binning.fields.items():
            # What marginalising the other spectra adds to the error acts as more noise.
            own = np.ix_(*[layout.places[name, 2 * kind]] * 2)
            growth = np.sqrt(np.abs(np.diag(sky_covariance[own]) / np.diag(scaled_inverse(fisher[own]))))
            parts["total"][name][kind] = (growth * model.total_power(row, binning.spans))[binning.wanted]
    wanted = np.ix_(layout.wanted, layout.wanted)
    covariance = (sky_covariance + probe_covariance)[wanted]
    return BandPowers(covariance=covariance, probe_covariance=probe_covariance[wanted], solves=moments.solves, **parts)
