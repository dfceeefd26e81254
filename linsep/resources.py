"""What a job will cost, before it starts."""

import time
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter

import numpy as np

from .errors import InputError
from .operators.batches import BATCH_BYTES
from .operators.geometry import Geometry
from .operators.healpix import Healpix
from .operators.memory import GIB, available_memory, require_memory
from .operators.recycling import MOST_KEPT
from .operators.threads import thread_count
from .posterior import LARGEST_BATCH, Posterior
from .preconditioners.harmonic.direct import suits_direct
from .system import HarmonicSystem, System

# Measured on the benchmark problems.
VECTORS_PER_TEMPLATE = 3  # during the set-up
SOLVER_VECTORS = 8  # b, x, r, the direction, and the temporaries of K and M
IDLE_MAPS = {"I": 12, "QU": 16, "IQU": 16}  # whose memory the transforms keep for reuse
TABLE_BYTES = 10  # of a single-precision transform, per order m and per degree or ring
BYTES_PER_PIXEL = 16  # of the preconditioner's maps of the masks
BYTES_PER_CHANNEL_PIXEL = 12  # and of those of each channel
BYTES_PER_HIDDEN_PIXEL_UNKNOWN = 500
ITERATIONS_MASKED = 30
ITERATIONS_FULL_SKY = 8
BATCHED_TIME = 0.6  # of the bands' transforms in single precision, over that of exact ones
MIXING_TIME = 1.4  # in M, for each unknown and component, over a transform's time for each pixel
SECONDS_PER_PART = 7e-4  # of Python's own work in an iteration, for each band and each field
PIXEL_TIME = 8.0  # of an iteration on pixel unknowns, in pairs of transforms for each field


@dataclass(frozen=True)
class Resources:
    """For this rank: the memory that a job will add to what the inputs hold, and its rough wall time."""

    memory_bytes: int
    available_bytes: int
    seconds: float

    def __str__(self) -> str:
        duration = f"{self.seconds:.2g} s" if self.seconds < 90 else f"{self.seconds / 60:.0f} min"
        return f"about {self.memory_bytes / GIB:.2g} GiB of {self.available_bytes / GIB:.3g} free, and {duration}"


@dataclass(frozen=True)
class Work:
    """One kind of job, in units of the solve for the mean.

    Attributes:
        subject: What a refusal calls it.
        solves: Its time, in solves that go one at a time.
        in_step: The most solves that it runs together, if the batch allows.
        vectors, maps: What it holds besides: vectors of the unknowns, and maps of the finest band.
    """

    subject: str
    solves: float
    in_step: int = 1
    vectors: float = 0
    maps: float = 0


# Measured on the demo's sky at nside 64 to 256.
SOLVE = Work("the solve", 1)
VERDICT = Work("the verdict", 0.35, vectors=2, maps=2)
LEARNING = Work("the evidence fit", 3, in_step=4, vectors=12, maps=8)
LOG_EVIDENCE = Work("ln Z", 30, in_step=8, vectors=6, maps=8)
SPECTRA = Work("the estimate of spectra", 30, in_step=LARGEST_BATCH, vectors=6, maps=6)
INDEX_FIT = Work("the index fit", 5, vectors=2, maps=70)
TIME_IN_STEP = 0.4  # of a solve that shares its transforms with many, over that of one alone


def drawing(count: int) -> Work:
    return Work("drawing", count * TIME_IN_STEP, in_step=count, vectors=3, maps=4)


def solving_many(count: int) -> Work:
    return Work("a batch of solves", count * TIME_IN_STEP, in_step=count)


def work_called(name: str, count: int = 1) -> Work:
    """The work of the `Problem` method `name`, for `count` draws or data sets."""
    kinds = {
        "solve": SOLVE,
        "sample": replace(drawing(count), solves=1 + drawing(count).solves),
        "solve_many": solving_many(count),
        "maximize_evidence": LEARNING,
        "log_evidence": LOG_EVIDENCE,
        "estimate_spectra": SPECTRA,
        "fit_indices": INDEX_FIT,
    }
    if name not in kinds:
        raise InputError(f"there is no estimate for {name!r}, only for {', '.join(kinds)}")
    return kinds[name]


def estimate(posterior: Posterior, work: Work = SOLVE) -> Resources:
    system = posterior.system
    iterations = ITERATIONS_MASKED if _hidden_share(system) > 1e-9 else ITERATIONS_FULL_SKY
    sharing = system.space.ranks.size * min(posterior.groups.across.size, work.in_step)
    overhead = SECONDS_PER_PART * (len(system.observations) + len(system.fields)) * system.space.ranks.size
    seconds = work.solves * iterations * (_seconds_per_iteration(system) + overhead) / sharing
    return Resources(_memory(posterior, work), available_memory(), seconds)


def require_room(posterior: Posterior, work: Work, limit: float | None) -> None:
    """Refuse `work` that would not fit. `limit` is in bytes per rank, and by default is the memory that is free."""
    if not (posterior.is_set_up and work is SOLVE):
        remedy = "lower nside or lmax, spread it over more nodes with MPI, or raise `memory_limit` to try anyway"
        require_memory(_memory(posterior, work), work.subject, remedy, posterior.system.space.ranks, limit)


def _memory(posterior: Posterior, work: Work) -> int:
    system = posterior.system
    in_step = min(work.in_step, posterior.batch_size)
    vectors = (work.vectors + in_step * SOLVER_VECTORS) * system.space.size + in_step * system.band_space.size
    maps = work.maps * system.geometry.pixels.size
    return int(8 * (vectors + maps) + _transforms(system, in_step) + _preconditioner(system))


def _hidden_share(system: System) -> float:
    """Of the band that sees least."""
    return max(1 - o.sky_fraction for o in system.observations)


def _transforms(system: System, in_step: int) -> float:
    """The bytes of the transforms' tables and temporaries."""
    observations = system.observations
    # An exact one holds its maps, and Legendre coefficients of about twice the size of I, or of Q and U.
    exact = 8 * max((len(o.stokes) + 2 * min(len(o.stokes), 2)) * o.geometry.pixels.size for o in observations)
    if system.geometry.is_flat or not isinstance(system, HarmonicSystem):
        return exact
    batch = min(4 * in_step * sum(o.noise.domain.size for o in observations), BATCH_BYTES)
    reach = dict(sorted(zip((o.geometry for o in observations), system.band_lmax, strict=True), key=itemgetter(1)))
    tables = sum(TABLE_BYTES * lmax * (lmax + grid.lmax) for grid, lmax in reach.items())
    idle = min(8 * max(IDLE_MAPS[o.stokes] for o in observations) * system.geometry.pixels.size, MOST_KEPT)
    return exact + batch + idle + tables / system.space.ranks.size


def _preconditioner(system: System) -> float:
    """Its bytes. On the sphere its maps cover the whole sky, however little of it the bands hold."""
    if not isinstance(system, HarmonicSystem):
        hidden = _hidden_share(system) * system.geometry.pixels.size
        return (8 * system.space.size + BYTES_PER_HIDDEN_PIXEL_UNKNOWN * hidden) * len(system.fields)
    lmax = max(field.lmax for field in system.fields)
    pixels = system.geometry.whole_sky(lmax).pixels.size
    stand_ins = sum(len(o.stokes) for o in system.observations if o.geometry.whole_sky(lmax) is not o.geometry)
    # A channel's grid has about four pixels per mode, and at most as many as the finest band. E and B share one.
    sizes = [part.size for part, field in zip(system.space.parts, system.fields, strict=True) if field.kind != "B"]
    channels = sum(min(4 * size, pixels) for size in sizes)
    return (BYTES_PER_PIXEL + 4 * stand_ins) * pixels + BYTES_PER_CHANNEL_PIXEL * channels + _special_cases(system)


def _special_cases(system: HarmonicSystem) -> int:
    """The bytes that the preconditioner adds for a direct solve, or for templates and the lowest modes if dead."""
    size = system.space.size
    observations = system.observations
    if suits_direct(system.uniform):  # the data term, its factor and a temporary; and three copies of a dense Y
        return 3 * 8 * (size**2 + max(y.shape[0] * y.shape[1] for y in system.syntheses))
    scalar = [field.kind == "T" for field in system.fields]
    dead = sum(
        system.modes.multiplicity[degree] * np.count_nonzero(~live[scalar])
        for degree, live in enumerate(system.prior.live[:4])
        if not all(o.fits_degree(degree) for o in observations)
    )
    return int(size * (4 * dead + 8 * VECTORS_PER_TEMPLATE * sum(len(o.band.templates) for o in observations)))


def _seconds_per_iteration(system: System) -> float:
    """K transforms each band. M transforms each field on a ladder of grids, and mixes all the fields."""
    observations = system.observations
    if not isinstance(system, HarmonicSystem):  # the data term is local, and the priors smooth each field
        return PIXEL_TIME * len(system.fields) * _seconds_per_pair(system.geometry, "I", system.geometry.lmax)
    reach = system.band_lmax
    bands = sum(_seconds_per_pair(o.geometry, o.stokes, lmax) for o, lmax in zip(observations, reach, strict=True))
    whole_sky = system.geometry.whole_sky(max(reach))
    stokes = {"T": "I", "E": "QU"}
    fields = sum(_seconds_per_pair(whole_sky, stokes[f.kind], f.lmax) for f in system.fields if f.kind in stokes)
    products = system.space.whole_size * len({field.component for field in system.fields})
    mixing = MIXING_TIME * products * _machine_rates(thread_count())[0]
    return BATCHED_TIME * bands + fields + mixing


def _seconds_per_pair(grid: Geometry, stokes: str, lmax: int) -> float:
    """A synthesis and its adjoint: an FFT's work for each pixel, and on the sphere lmax² for each ring."""
    per_pixel, per_term = _machine_rates(thread_count())
    terms = 0 if grid.is_flat else {"I": 1, "QU": 4, "IQU": 5}[stokes] * np.sqrt(grid.pixels.whole_size) * lmax**2
    return float(len(stokes) * grid.pixels.whole_size * per_pixel + terms * per_term)


@cache
def _machine_rates(threads: int) -> tuple[float, float]:
    """Seconds per pixel and per Legendre term, from two small transforms that take a fraction of a second."""
    grid = Healpix(128)
    seconds = []
    for lmax in (16, 1024):
        transform = grid.synthesis(lmax)
        x = np.ones(transform.domain.size)
        laps = []
        for _ in range(3):
            began = time.perf_counter()
            transform.apply_adjoint(transform.apply(x))
            laps.append(time.perf_counter() - began)
        seconds.append(min(laps))
    return seconds[0] / grid.pixels.size, seconds[1] / (np.sqrt(grid.pixels.size) * 1024**2) / 2
