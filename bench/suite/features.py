"""What is timed. A feature's Python door uses public names only, so that older checkouts can run it too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

INDEX_METHODS = {
    "global": (16, 128),
    "patches": (16, 128),
    "pixel": (16, 128),
    "pyramid": (16, 128),
    "sparse": (16, 128),
    "relaxation": (8, 32),
}
DRAWS = 8
SIMULATIONS = 8


@dataclass(frozen=True)
class Feature:
    """One job on the sky that `inputs.SKIES` calls `sky`.

    Attributes:
        sizes: The small and the large nside, or side of a patch.
        python: Does the job, given a new `Problem` and the size. Making the problem is timed too.
        command: The arguments of `linsep`, which the run file follows.
        stage: The command is timed from the line of output that starts with this, and not from its start.
    """

    sky: str
    sizes: tuple[int, int]
    python: Callable | None
    command: Callable[[int], list[str]] | None
    stage: str | None = None


def _solve(problem, size):
    return problem.solve()


def _learn(problem, size):
    return problem.maximize_evidence(fit=[c.name for c in problem.components if c.name != "cmb"]).solution


def _solve_many(problem, size):
    return list(problem.solve_many([[band.data for band in problem.bands]] * SIMULATIONS))[-1]


def _edges(nside):
    return np.linspace(2, 1.5 * nside, 7).astype(int).tolist()


def _fit_indices(method):
    return lambda problem, size: problem.fit_indices(["dust", "synchrotron"], method=method)


def _fixed(*arguments):
    return lambda size: [str(argument) for argument in arguments]


_SOLVE = _fixed("solve")
_LOG_EVIDENCE = _fixed("evidence", "--log-evidence")

# "start-up", "reading" and "writing" come before or after a problem, so the worker has their Python doors.
FEATURES = {
    "start-up": Feature("planck", (8, 8), None, _fixed("check")),
    "reading": Feature("planck", (64, 1024), None, _fixed("check"), stage="Reading the bands"),
    "writing": Feature("planck", (64, 256), None, None),
    "report": Feature("planck", (64, 256), None, _SOLVE, stage="Writing the results"),
    "solve": Feature("planck", (64, 512), _solve, _SOLVE),
    "polarised": Feature("polarised", (32, 256), _solve, _SOLVE),
    "eq9": Feature("template", (64, 256), _solve, _SOLVE),
    "eq17-patch": Feature("laplacian patch", (96, 512), _solve, _SOLVE),
    "eq17-sphere": Feature("laplacian sphere", (16, 128), _solve, _SOLVE),
    "draws": Feature(
        "planck", (32, 256), lambda problem, _: problem.sample(DRAWS).error_map("cmb"), _fixed("sample", "-n", DRAWS)
    ),
    "simulations": Feature("simulations", (32, 256), _solve_many, _fixed("batch")),
    "verdict": Feature("planck", (64, 256), lambda problem, _: problem.solve().verdict, None),
    "learning": Feature("demo", (32, 256), _learn, _SOLVE),
    "lnz": Feature("planck", (8, 64), lambda problem, _: problem.log_evidence(), _LOG_EVIDENCE),
    "lnz-patch": Feature("laplacian patch", (32, 96), lambda problem, _: problem.log_evidence(), _LOG_EVIDENCE),
    "spectra": Feature(
        "single",
        (16, 128),
        lambda problem, nside: problem.estimate_spectra({"cmb": _edges(nside)}),
        lambda nside: ["spectra", "--edges", "cmb=" + ",".join(map(str, _edges(nside)))],
    ),
    "maxent": Feature("entropy", (16, 128), _solve, _SOLVE),
    **{
        f"indices-{method}": Feature(
            "varying",
            sizes,
            _fit_indices(method),
            _fixed("indices", "--fit", "dust", "--fit", "synchrotron", "--method", method),
        )
        for method, sizes in INDEX_METHODS.items()
    },
}
