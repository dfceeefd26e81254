"""Which of the gaps, where only some bands are hidden, need a correction of their own."""

import numpy as np

from .coverage import Coverage, View
from .uniform import UniformModel

TOLERATED = 5.0  # by this factor the variance in a gap may pass what the chosen corrections give it
MOST_CORRECTIONS = 12


def choose_gaps(model: UniformModel, coverage: Coverage) -> list[frozenset[View]]:
    """Greedily, the sets of lost views whose gaps hold the most modes that nothing else corrects.

    A correction also acts in every gap that has lost those views and more.
    """
    gaps = coverage.gaps
    if not gaps:
        return []
    degrees = np.unique(np.geomspace(1, len(model.ell), 24).round().astype(int)) - 1
    posterior = model.without((), degrees)
    norm = np.sqrt(np.einsum("lii->li", posterior))
    dead = (norm == 0)[:, :, None] * np.eye(norm.shape[1])
    norm[norm == 0] = 1
    scale = norm[:, :, None] * norm[:, None, :]
    gains = {gap.lost: (model.without(gap.lost, degrees) - posterior) / scale for gap in gaps}
    base = posterior / scale + dead
    chosen: list[frozenset[View]] = []
    while len(chosen) < MOST_CORRECTIONS:
        scores = []
        for gap in gaps:
            covered = base + sum(gains[lost] for lost in chosen if lost <= gap.lost)
            excess = np.linalg.eigvals(np.linalg.solve(covered, base + gains[gap.lost])).real.max(axis=1)
            fits = model.ell[degrees] * gap.width > 0.5
            scores.append(gap.area * np.log(max(excess[fits].max(initial=1) / TOLERATED, 1)))
        if max(scores) == 0:
            break
        chosen.append(gaps[int(np.argmax(scores))].lost)
    return chosen
