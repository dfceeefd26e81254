"""What a solve will cost, before it starts."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np

from .operators.healpix import Healpix
from .operators.memory import GIB, available_memory, require_memory
from .operators.patch import Patch
from .operators.threads import thread_count
from .preconditioners.harmonic.direct import suits_direct
from .system import HarmonicSystem, System

# Measured on the benchmark problems.
VECTORS_PER_TEMPLATE = 3  # during the set-up
SOLVER_VECTORS = 8  # b, x, r, the direction, and the temporaries of K and M
BYTES_PER_PIXEL, BYTES_PER_CHANNEL_PIXEL = 16, 12  # the preconditioner's maps: the masks', and each channel's
BYTES_PER_HIDDEN_PIXEL_UNKNOWN = 500
ITERATIONS_MASKED, ITERATIONS_FULL_SKY = 35, 8
PRECONDITIONER_SHARE = 0.6  # of the time of K


@dataclass(frozen=True)
class Resources:
    """For this rank: the memory that a solve will add to what the inputs hold, and its rough wall time."""

    memory_bytes: int
    available_bytes: int
    seconds: float

    def __str__(self) -> str:
        duration = f"{self.seconds:.2g} s" if self.seconds < 90 else f"{self.seconds / 60:.0f} min"
        return f"about {self.memory_bytes / GIB:.2g} GiB of {self.available_bytes / GIB:.3g} free, and {duration}"


def estimate_resources(system: System) -> Resources:
    masked = _hidden_share(system) > 0
    seconds = sum(_seconds_per_band(system, band) for band in range(len(system.observations)))
    seconds *= (1 + PRECONDITIONER_SHARE) * (ITERATIONS_MASKED if masked else ITERATIONS_FULL_SKY)
    return Resources(_memory(system), available_memory(system.space.ranks), seconds / system.space.ranks.size)


def refuse_if_too_large(system: System, limit: float | None) -> None:
    """`limit` is in bytes per rank. By default it is the memory that is free."""
    remedy = "lower nside or lmax, spread it over more nodes with MPI, or raise `memory_limit` to try anyway"
    require_memory(_memory(system), "the solve", remedy, system.space.ranks, limit)


def _hidden_share(system: System) -> float:
    return max(1 - o.noise.count / (o.noise.domain.whole_size - len(o.template_names)) for o in system.observations)


def _memory(system: System) -> int:
    hidden = _hidden_share(system) * system.geometry.pixels.size
    # A transform holds its maps, and Legendre coefficients of about twice the size of I, or of Q and U.
    transform = max((len(o.stokes) + 2 * min(len(o.stokes), 2)) * o.geometry.pixels.size for o in system.observations)
    vectors = 8 * (SOLVER_VECTORS * system.space.size + system.band_space.size + transform)
    if isinstance(system, HarmonicSystem):
        vectors += _special_cases(system)
        # A channel's grid has about four pixels per mode, and at most as many as the finest band. E and B share one.
        sizes = [part.size for part, field in zip(system.space.parts, system.fields, strict=True) if field.kind != "B"]
        channels = sum(min(4 * size, system.geometry.pixels.size) for size in sizes)
        return int(vectors + BYTES_PER_PIXEL * system.geometry.pixels.size + BYTES_PER_CHANNEL_PIXEL * channels)
    return int(vectors + (8 * system.space.size + BYTES_PER_HIDDEN_PIXEL_UNKNOWN * hidden) * len(system.fields))


def _special_cases(system: HarmonicSystem) -> int:
    """The bytes that the preconditioner adds for a direct solve, or for templates and the lowest modes if dead."""
    size, observations = system.space.size, system.observations
    if suits_direct(system.uniform):  # the data term, its factor and a temporary; and three copies of a dense Y
        return 3 * 8 * (size**2 + max(y.shape[0] * y.shape[1] for y in system.samplers))
    scalar = [field.kind == "T" for field in system.fields]
    dead = sum(
        system.modes.multiplicity[degree] * np.count_nonzero(~live[scalar])
        for degree, live in enumerate(system.prior.live[:4])
        if not all(o.fits_degree(degree) for o in observations)
    )
    return int(size * (4 * dead + 8 * VECTORS_PER_TEMPLATE * sum(len(o.band.templates) for o in observations)))


def _seconds_per_band(system: System, band: int) -> float:
    """A synthesis and its adjoint: an FFT's work for each pixel, and on the sphere lmax² for each ring."""
    observation = system.observations[band]
    pixels, per_pixel, per_term = observation.noise.domain.whole_size, *_machine_rates(thread_count())
    if isinstance(observation.geometry, Patch):
        return pixels * per_pixel
    lmax = system.band_lmax[band] if isinstance(system, HarmonicSystem) else observation.geometry.lmax
    spin_weight = {"I": 1, "QU": 4, "IQU": 5}[observation.stokes]
    return pixels * per_pixel + spin_weight * np.sqrt(observation.geometry.pixels.whole_size) * lmax**2 * per_term


@cache
def _machine_rates(threads: int) -> tuple[float, float]:
    """Seconds per pixel and per Legendre term, from two small transforms that take a fraction of a second."""
    grid, seconds = Healpix(128), []
    for lmax in (16, 1024):
        transform = grid.synthesis(lmax)
        x, laps = np.ones(transform.domain.size), []
        for _ in range(3):
            began = time.perf_counter()
            transform.apply_adjoint(transform.apply(x))
            laps.append(time.perf_counter() - began)
        seconds.append(min(laps))
    return seconds[0] / grid.pixels.size, seconds[1] / (np.sqrt(grid.pixels.size) * 1024**2) / 2
