"""Which of the gaps, where only some bands are hidden, need a correction of their own."""

import numpy as np

from . import tuning
from .coverage import Coverage, Exposure
from .uniform import UniformModel


def choose_gaps(model: UniformModel, coverage: Coverage) -> list[frozenset[Exposure]]:
    """Greedily, the sets of lost exposures whose gaps hold the most modes that nothing else corrects.

    A correction also acts in every gap that has lost those exposures and more.
    """
    gaps = coverage.gaps
    if not gaps:
        return []
    degrees = np.unique(np.geomspace(1, len(model.ell), tuning.GAP_DEGREES).round().astype(int)) - 1
    posterior = model.without((), degrees)
    norm = np.sqrt(np.einsum("lii->li", posterior))
    dead = (norm == 0)[:, :, None] * np.eye(norm.shape[1])
    norm[norm == 0] = 1
    scale = norm[:, :, None] * norm[:, None, :]
    gains = {gap.lost: (model.without(gap.lost, degrees) - posterior) / scale for gap in gaps}
    base = posterior / scale + dead
    chosen: list[frozenset[Exposure]] = []
    while len(chosen) < tuning.MOST_CORRECTIONS:
        scores = []
        for gap in gaps:
            covered = base + sum(gains[lost] for lost in chosen if lost <= gap.lost)
            excess = np.linalg.eigvals(np.linalg.solve(covered, base + gains[gap.lost])).real.max(axis=1)
            fits = model.ell[degrees] * gap.width > tuning.GAP_PHASE
            scores.append(gap.area * np.log(max(excess[fits].max(initial=1) / tuning.TOLERATED, 1)))
        if max(scores) == 0:
            break
        chosen.append(gaps[int(np.argmax(scores))].lost)
    return chosen
