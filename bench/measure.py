"""The units of the benchmarks."""

import platform
import resource
import sys
import time

import ducc0
import numpy as np

import linsep as ls
from linsep.operators.healpix import nside_of
from linsep.operators.threads import thread_count


def seconds_per_pass(bands: list[ls.Band], lmax: int, repeats: int = 5) -> float:
    """A *pass* is one bare ducc0 synthesis and adjoint per band, in double precision, to lmax or the beam's end.

    It is what any solver would spend on applying K once. A polarised band adds a pair at spin 2.
    """
    kinds = [
        (nside_of(band.shape[-1]), min(lmax, int(np.flatnonzero(np.atleast_2d(band.beam)[0])[-1])), spin)
        for band in bands
        for spin in {"I": [0], "QU": [2], "IQU": [0, 2]}[band.stokes]
    ]
    return sum(kinds.count(kind) * _seconds_per_pair(*kind, repeats) for kind in set(kinds))


def _seconds_per_pair(nside: int | None, lmax: int, spin: int, repeats: int) -> float:
    settings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    settings.update(lmax=lmax, spin=spin, nthreads=thread_count())
    alm, laps = np.ones((2 if spin else 1, (lmax + 1) * (lmax + 2) // 2), complex), []
    for _ in range(repeats):
        began = time.perf_counter()
        ducc0.sht.adjoint_synthesis(map=ducc0.sht.synthesis(alm=alm, **settings), **settings)
        laps.append(time.perf_counter() - began)
    return min(laps)


def peak_gib(usage: resource.struct_rusage | None = None) -> float:
    """The most memory that this process has held, or the one whose `usage` is given."""
    usage = usage or resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def machine() -> str:
    return f"{platform.machine()}, {thread_count()} threads, linsep {ls.__version__}, ducc0 {ducc0.__version__}"


def warm_up(polarized: bool = False) -> None:
    """Get imports and compilation out of the way."""
    from linsep.simulate import planck_like

    sky = planck_like(64, polarized=polarized)
    ls.Problem(sky.bands, sky.components).solve()
