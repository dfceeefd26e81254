"""The residuals that a right model leaves, from simulated skies.

For a sky s drawn from the priors and noise n, the solution's error e = ŝ − s solves K e = AᵀN⁻¹n − S s, and the
residual is n − A e. That is exact under any mask and noise. And e is only about √unknowns posterior σ long, however
bright the sky, so a few iterations find it to a few percent.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...errors import InputError
from ...posterior import Posterior
from ...solvers.lockstep import Task, run_together
from ...solvers.trace import Settled, Watch, solve_until_settled
from .residuals import Residual, octaves_of

# A solve ends when eᵀKe has gained less than this share over its last steps. On the benchmark skies that
# leaves e within 3%, after 6 to 10 steps. What is left raises the expected residuals, so it causes no false alarm.
SETTLED = 0.003
ENOUGH_DATA = 20_000  # trials are repeated until they hold this many data, whose χ² is then good to 1%,
MOST_TRIALS = 4  # or until their scatter adds only an eighth to that of the real data


@dataclass(frozen=True, eq=False)
class Trial:
    """One simulated sky, solved roughly.

    Attributes:
        error: e, as a vector of the unknowns. It is a posterior draw less the mean.
        residuals: By band.
    """

    error: np.ndarray
    residuals: Sequence[Residual]


def run_trials(posterior: Posterior, seed: int = 0) -> list[Trial]:
    """As many trials as the verdict needs, or none if the model has no Gaussian draws."""
    system = posterior.system
    try:
        posterior.require_gaussian("trials need")
        system.require_roots("trials")
    except InputError:
        return []
    data = sum(observation.noise.count for observation in system.observations)
    seeds = np.random.SeedSequence(seed).spawn(min(-(-ENOUGH_DATA // data), MOST_TRIALS))
    errors = [settled.x for settled in run_together([_solve_roughly(posterior, own) for own in seeds])]
    bands = octaves_of(system)
    trials = []
    for own, error in zip(seeds, posterior.agreed(errors), strict=True):
        parts = zip(bands, system.weighted_noise(np.random.default_rng(own)), system.predict(error), strict=True)
        residuals = [band.reduce(noise - band.observation.noise.apply(model)) for band, noise, model in parts]
        trials.append(Trial(error, residuals))
    return trials


def _solve_roughly(posterior: Posterior, seed: np.random.SeedSequence) -> Task[Settled]:
    rhs = posterior.system.fluctuation_rhs(np.random.default_rng(seed))
    energy = partial(posterior.system.space.dot, rhs)
    return solve_until_settled(posterior.solver, rhs, Watch(energy, lambda value: SETTLED * value, harmless=np.inf))
