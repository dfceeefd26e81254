"""Band powers as a table, and as a SACC file for likelihood codes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError

FORMATS = {".ecsv": "ascii.ecsv", ".csv": "ascii.csv", ".fits": "fits"}
PLAIN_TEXT = "ascii.commented_header"


@dataclass(frozen=True)
class Spectrum:
    """The band powers of one spectrum, such as "BB". `windows` (bin, l) turns a theory's D_l into `dl`."""

    component: str
    name: str
    ell: np.ndarray
    dl: np.ndarray
    windows: np.ndarray


def as_table(edges: Mapping[str, np.ndarray], dl: Mapping[str, Any], error: Mapping[str, Any]) -> Any:
    """One row per band power. Both ends of a bin are included."""
    from astropy.table import Table

    rows = [
        (name, xy, edges[name][b], edges[name][b + 1] - 1, values[b], error[name][xy][b])
        for name, own in dl.items()
        for xy, values in own.items()
        for b in range(len(values))
    ]
    return Table(rows=rows, names=("component", "spectrum", "l_min", "l_max", "D_l", "error"))


def write_table(path: str | PathLike[str], table: Any, overwrite: bool) -> None:
    file = _writable(path, overwrite)
    table.write(file, format=FORMATS.get(file.suffix.lower(), PLAIN_TEXT), overwrite=overwrite)


def write_sacc(path: str | PathLike[str], spectra: Sequence[Spectrum], covariance: np.ndarray, overwrite: bool) -> None:
    """Each component has a tracer "<name>_s0" for T and "<name>_s2" for E and B. `covariance` is that of the D_l."""
    import sacc

    file = _writable(path, overwrite)
    data = sacc.Sacc()
    factors = []
    for spectrum in spectra:
        multipoles = np.arange(spectrum.windows.shape[1])
        tracers = [f"{spectrum.component}_s{0 if kind == 'T' else 2}" for kind in spectrum.name]
        for tracer, kind in zip(tracers, spectrum.name, strict=True):
            if tracer not in data.tracers:
                spin, quantity = (0, "cmb_temperature") if kind == "T" else (2, "cmb_polarization")
                data.add_tracer(
                    "Map", tracer, quantity=quantity, spin=spin, ell=multipoles, beam=np.ones(len(multipoles))
                )
        to_cl = 2 * np.pi / (spectrum.ell * (spectrum.ell + 1))
        weights = to_cl[:, None] * spectrum.windows * multipoles * (multipoles + 1) / (2 * np.pi)
        data_type = "cl_" + spectrum.name.lower().replace("t", "0")
        window = sacc.BandpowerWindow(multipoles, weights.T)
        data.add_ell_cl(data_type, *tracers, spectrum.ell, to_cl * spectrum.dl, window=window)
        factors.append(to_cl)
    scale = np.concatenate(factors)
    data.add_covariance(covariance * np.outer(scale, scale))
    data.save_fits(str(file), overwrite=overwrite)


def _writable(path: str | PathLike[str], overwrite: bool) -> Path:
    file = Path(path)
    if file.exists() and not overwrite:
        raise InputError(f"{file} exists; pass overwrite=True to replace it")
    if not file.parent.is_dir():
        raise InputError(f"cannot write {file}: there is no folder {file.parent}")
    return file
