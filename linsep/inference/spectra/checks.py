"""Refusing band powers that the data cannot measure or tell apart, before any solve."""

from __future__ import annotations

import numpy as np

from ...errors import InputError
from ...operators.small_matrices import scaled_inverse
from .binning import Binning, Layout
from .model import SkyModel

FAINTEST = 1e-8  # a mode of which the data determine a smaller share than this is not measured
MOST_INFLATION = 4.0  # of a band power's variance by its neighbours
# On a round patch, bins of this width over √(area in sr) about double each other's variance. At 2.4 it is 40 times.
RESOLUTION = 3.5
ALIKE = 1e-6  # spectra count as the same if a combination of them keeps less of its information than this


def with_guards(binning: Binning, model: SkyModel) -> Binning:
    """The bins with their guards, once it is clear that the data can measure them."""
    modes = model.fields.count
    rows = list(binning.fields.values())
    for span in binning.spans:
        if not modes[span].any():
            raise _too_narrow(binning, span, model)
        for kind, row in binning.fields.items():
            if model.determined[span, row].max() < FAINTEST:
                raise binning.component.error(
                    f"the bands cannot measure its {kind}{kind} from l = {span.start} to {span.stop}: beams, noise "
                    "or other components hide it; end the bands of l before that"
                )
    usable = (model.determined[:, rows] >= FAINTEST).all(axis=1) | (modes == 0)
    guarded = binning.guarded(usable, _resolved_width(binning, model))
    return guarded if all(modes[span].any() for span in guarded.spans) else binning


def check_separable(layout: Layout, model: SkyModel, fisher: np.ndarray) -> None:
    """`fisher` is the model's matrix. On a flat patch it has no coupling between bins, so their width must tell."""
    is_flat = model.fields.system.geometry.is_flat
    for binning in layout.binnings:
        spans = binning.spans[binning.wanted]
        narrowest = min(spans, key=lambda span: span.stop - span.start)
        if is_flat and narrowest.stop - narrowest.start < _resolved_width(binning, model):
            raise _too_narrow(binning, narrowest, model)
        for kind in binning.fields:
            places = layout.places[binning.component.name, 2 * kind]
            block = fisher[np.ix_(places, places)]
            inflation = (np.diag(block) * np.diag(scaled_inverse(block, ALIKE)))[binning.wanted]
            if inflation.max() > MOST_INFLATION:
                raise _too_narrow(binning, spans[inflation.argmax()], model)
    scale = np.diag(fisher) ** -0.5
    values, vectors = np.linalg.eigh(fisher * np.outer(scale, scale))
    if values[0] < ALIKE:
        weights = {key: np.sum(vectors[places, 0] ** 2) for key, places in layout.places.items()}
        alike = [f"{xy} of {name!r}" for (name, xy), weight in weights.items() if weight > 0.01]
        raise InputError(f"the bands cannot tell apart the spectra {' and '.join(alike)}; estimate fewer components")


def _resolved_width(binning: Binning, model: SkyModel) -> int:
    least = min(model.effective_area(row, span) for row in binning.fields.values() for span in binning.spans)
    return int(np.ceil(RESOLUTION / np.sqrt(least)))


def _too_narrow(binning: Binning, span: slice, model: SkyModel) -> InputError:
    """A long, thin patch resolves less than its area implies, so the advice is always wider than what failed."""
    enough = max(_resolved_width(binning, model), int(np.ceil(1.5 * (span.stop - span.start))))
    return binning.component.error(
        f"its band from l = {span.start} to {span.stop} is too narrow for the observed sky to tell from its "
        f"neighbours; bands {enough} or more multipoles wide would do"
    )
