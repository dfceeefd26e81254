"""The mean over random probes, with its standard error."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from ..errors import InputError
from ..operators.spaces import Space
from .lockstep import Task, run_together
from .requests import check_seed

log = logging.getLogger("linsep")

DEFAULT_PROBES = 32
FEWEST_FOR_ACCURACY = 16  # fewer give so rough a scatter that stopping on it would understate the error
MOST_PROBES = 10_000
PILOT_PROBES = 4
BIAS_PER_ERROR = 0.2  # an unfinished iteration may move the mean by this share of the standard error
LARGEST_BATCH = 16  # probes of a user's matrix that run in step,
BATCH_ENTRIES = 2**24  # if they have no more entries than this between them

# (probe numbers, allowed bias) -> for each probe, its value and an estimate of the bias that is left in it
Sampler = Callable[[range, float], Sequence[tuple[float, float]]]


@dataclass(frozen=True)
class Estimate:
    """A stochastic estimate, its standard error, and how many probes it took."""

    value: float
    error: float
    probes: int

    def __str__(self) -> str:
        return f"{self.value:.10g} ± {self.error:.2g}"


def generator(seed: int, *labels: int) -> np.random.Generator:
    """The random numbers of one probe. They depend on nothing else, such as the order of the work."""
    return np.random.default_rng([seed, *labels, len(labels)])


def check_request(seed: int, accuracy: float | None, probes: int | None, fewest: int = 2) -> None:
    check_seed(seed)
    if accuracy is not None and not 0 < accuracy < np.inf:
        raise InputError(f"`accuracy` is the standard error that is wanted, so it must be positive, not {accuracy}")
    if probes is not None and not (isinstance(probes, int | np.integer) and fewest <= probes <= MOST_PROBES):
        raise InputError(f"`probes` must be a whole number from {fewest} to {MOST_PROBES:,}, not {probes!r}")


def run_in_batches(tasks: Iterable[Task[Any]], size: int) -> list[Any]:
    """The results of the tasks, of which `size` at a time run in step."""
    remaining = iter(tasks)
    results = []
    while batch := list(islice(remaining, size)):
        results += run_together(batch)
    return results


def sampler_of(probe: Callable[[int, float], Task[tuple[float, float]]], space: Space) -> Sampler:
    """The sampler that runs the task `probe(number, bias)` for several numbers in step."""
    size = int(np.clip(BATCH_ENTRIES // space.whole_size, 1, LARGEST_BATCH))
    return lambda numbers, bias: run_in_batches((probe(number, bias) for number in numbers), size)


def average(sample: Sampler, size: int, accuracy: float | None, probes: int | None) -> Estimate:
    """Average until the standard error is `accuracy`, with at most `probes` probes; without one, take them all.

    How far the iteration behind a probe must run depends on the scatter between probes. A pilot measures that, and
    is run again if it was cut too short. `size`, the order of the matrix, gives the first guess.
    """
    limit = probes or (DEFAULT_PROBES if accuracy is None else MOST_PROBES)
    count = limit if accuracy is None else min(limit, FEWEST_FOR_ACCURACY)
    allowed = BIAS_PER_ERROR * min((size / count) ** 0.5, accuracy or np.inf)
    rounding = 1e-12 * size
    upto = min(PILOT_PROBES, count)
    values: list[float] = []
    bias = 0.0
    while True:
        for value, left in sample(range(len(values), upto), allowed):
            values.append(value)
            bias = max(bias, left)
        scatter = float(np.std(values, ddof=1))
        if accuracy is not None and len(values) == count and scatter > accuracy * count**0.5:
            needed = (scatter / accuracy) ** 2
            if probes is None and needed > 2 * MOST_PROBES:
                raise InputError(
                    f"an accuracy of {accuracy:g} would take about {needed:.1e} probes, and the limit is "
                    f"{MOST_PROBES:,}; {count} probes gave {scatter / count**0.5:.3g}, so ask for less"
                )
            count = int(min(limit, np.ceil(1.05 * needed)))
        error = scatter / count**0.5
        wanted = max(BIAS_PER_ERROR * error, rounding)
        if bias > 2 * wanted and allowed > rounding:
            values = []
            bias = 0.0
            allowed = max(min(wanted, allowed / 2), rounding)
        elif len(values) < count:
            allowed = min(allowed, wanted)
            upto = count
        else:
            if accuracy is not None and error > accuracy:
                log.warning("%d probes give a standard error of %.3g, not the %.3g asked for", count, error, accuracy)
            return Estimate(float(np.mean(values)), max(error, rounding), count)
