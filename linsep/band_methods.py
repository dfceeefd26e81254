"""`Band.from_fits` and `Band.share`, which need files and ranks. The package attaches them when it is imported."""

from os import PathLike
from typing import Any

from .model.band import Band
from .operators.groups import Groups
from .system.shares import read_in_turn, shared_among


def from_fits(path: str | PathLike[str], *, comm: Any = None, **options: Any) -> Band:
    """Read a band from a FITS file. The `options` are those of `linsep.io.bands.read_band`.

    With an mpi4py communicator, one rank reads and each rank keeps only its share.
    """
    from .io.bands import read_band  # it loads astropy, which takes longer than all the rest

    with Groups(comm).together():
        if options.get("noise") is not None:  # a noise model may not be fit to send
            return share(read_band(path, **options), comm)
        return read_in_turn([lambda: read_band(path, **options)], comm)[0]


def share(band: Band, comm: Any) -> Band:
    """The band with only this rank's rings of its maps, so that the whole arrays can be freed."""
    return shared_among(Groups(comm).world, band)


def attach() -> None:
    Band.from_fits = staticmethod(from_fits)
    Band.share = share
