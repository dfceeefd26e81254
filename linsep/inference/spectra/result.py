"""Band powers as users hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np

from ...errors import InputError
from ...io import band_powers as files
from ...model.lcdm import lcdm, tensor
from .amplitudes import AmplitudeFit, Measurements
from .binning import SPECTRA, cl_to_dl


class UnmeasuredSpectrum(InputError, KeyError):
    """A spectrum was asked for that the bands do not measure."""

    def __str__(self) -> str:
        return str(self.args[0])


class BySpectrum(dict[str, np.ndarray]):
    """One component's results under "TT", "EE" and so on. It says why a spectrum is not among them."""

    def __init__(self, component: str = "", values: Any = ()) -> None:
        super().__init__(values)
        self.component = component

    def __missing__(self, spectrum: str) -> np.ndarray:
        raise self.unmeasured(spectrum)

    def unmeasured(self, spectrum: str) -> UnmeasuredSpectrum:
        if spectrum not in SPECTRA:
            return UnmeasuredSpectrum(f"there is no spectrum {spectrum!r}; the spectra are called {', '.join(SPECTRA)}")
        needs = " and ".join(dict.fromkeys("I" if kind == "T" else "Q and U" for kind in spectrum))
        return UnmeasuredSpectrum(
            f"component {self.component!r}: {spectrum} cannot be measured, since that needs {needs} both in the bands "
            f"and in its prior; these give {', '.join(self)}"
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BandPowers:
    """Signed, unbiased estimates of D_l = l(l + 1) C_l / 2π in bins of l, in each component's unit squared.

    Attributes:
        dl: By component and spectrum ("TT", "EE", "BB", "TE", "TB" or "EB"), one value per bin.
        edges: By component. Bin b holds edges[b] ≤ l < edges[b + 1].
        covariance: Of all the band powers in the order of `labels`, with the probes' noise.
        probe_covariance: That noise alone. It is the same in all data sets that share a set-up.
        windows: Keyed like `dl`, an array (bin, l) from l = 0: a band power's mean is `windows @ D_l`, plus leakage.
        leakage: By component, spectrum and other spectrum, the windows through which that one enters. They sum to
            zero over each bin.
        prior: By component and spectrum, the D_l from l = 0 that weighted the data. `covariance` is for that sky.
        total: By component and field ("T", "E" or "B"), the D_l of that sky and the noise together, per bin.
        solves: How many the probes took. It is zero if the set-up was exact.
    """

    dl: dict[str, BySpectrum]
    edges: dict[str, np.ndarray]
    covariance: np.ndarray
    probe_covariance: np.ndarray
    windows: dict[str, BySpectrum]
    leakage: dict[str, dict[str, dict[str, np.ndarray]]]
    prior: dict[str, dict[str, np.ndarray]]
    total: dict[str, dict[str, np.ndarray]]
    solves: int

    @cached_property
    def labels(self) -> list[tuple[str, str, int]]:
        """The component, the spectrum and the bin of each row of `covariance`."""
        return [(name, xy, b) for name, own in self.dl.items() for xy, dl in own.items() for b in range(len(dl))]

    def index(self, name: str, spectrum: str) -> np.ndarray:
        """The rows of `covariance` that belong to one spectrum."""
        bins = np.arange(len(self._own(name)[spectrum]))
        return self.labels.index((name, spectrum, 0)) + bins

    def only(self, names: Sequence[str]) -> BandPowers:
        """The band powers of some of the components, with the others marginalised."""
        rows = np.concatenate([self.index(name, xy) for name in names for xy in self._own(name)])
        keyed = ("dl", "edges", "windows", "leakage", "prior", "total")
        return BandPowers(
            covariance=self.covariance[np.ix_(rows, rows)],
            probe_covariance=self.probe_covariance[np.ix_(rows, rows)],
            solves=self.solves,
            **{key: {name: getattr(self, key)[name] for name in names} for key in keyed},
        )

    def _own(self, name: str) -> BySpectrum:
        if name not in self.dl:
            raise InputError(f"no spectra of {name!r} were estimated; there are those of {list(self.dl)}")
        return self.dl[name]

    @cached_property
    def error(self) -> dict[str, BySpectrum]:
        """One σ of `dl`."""
        sigma = np.sqrt(np.diag(self.covariance))
        return {
            name: BySpectrum(name, {xy: sigma[self.index(name, xy)] for xy in own}) for name, own in self.dl.items()
        }

    @property
    def ell(self) -> dict[str, np.ndarray]:
        """By component, the middle of each bin."""
        return {name: (edges[:-1] + edges[1:] - 1) / 2 for name, edges in self.edges.items()}

    def predict(self, name: str, cl: Any) -> BySpectrum:
        """The band powers that a theory gives on average, keyed like `dl[name]`.

        Args:
            cl: C_l from l = 0, up to the end of the bins at least: TT alone, the rows TT, EE, BB and TE (and TB and
                EB), or arrays by spectrum. Where it says nothing, the prior stands in; it enters only as leakage.
        """
        given = self._as_dl(name, cl)
        theory = {xy: dl.copy() for xy, dl in self.prior[name].items()}
        for xy, dl in given.items():
            theory[xy][: len(dl)] = dl
        return self._binned(name, theory)

    def _as_dl(self, name: str, cl: Any) -> dict[str, np.ndarray]:
        measured = self._own(name)
        if isinstance(cl, Mapping):
            spectra = {xy: np.asarray(row, float) for xy, row in cl.items()}
            if unknown := [xy for xy in spectra if xy not in SPECTRA]:
                raise InputError(f"there is no spectrum {unknown[0]!r}; the spectra are called {', '.join(SPECTRA)}")
        else:
            rows = np.atleast_2d(np.asarray(cl, float))
            if rows.ndim != 2 or len(rows) not in (1, 4, 6):
                raise InputError(f"a spectrum is TT, or the rows TT, EE, BB and TE, from l = 0; got shape {rows.shape}")
            spectra = dict(zip(SPECTRA, rows, strict=False))
        if spectra and not set(spectra) & set(measured):
            raise measured.unmeasured(next(iter(spectra)))
        size = next(iter(self.windows[name].values())).shape[1]
        result = {}
        for xy in set(spectra) & set(measured):
            row = spectra[xy]
            if row.ndim != 1 or len(row) < self.edges[name][-1] or not np.isfinite(row[2:size]).all():
                raise InputError(f"the theory's {xy} must be finite from l = 2 to {self.edges[name][-1] - 1} at least")
            result[xy] = np.pad(row[2:size], (2, 0)) * cl_to_dl(min(len(row), size))
        return result

    def _binned(self, name: str, theory: Mapping[str, np.ndarray]) -> BySpectrum:
        """The linear part of `predict`, for D_l. What `theory` leaves out is zero."""
        binned = BySpectrum(name)
        for xy, own in self.windows[name].items():
            windows = self.leakage[name][xy] | {xy: own}
            binned[xy] = sum((windows[uv][:, : len(dl)] @ dl for uv, dl in theory.items()), np.zeros(len(own)))
        return binned

    def fit_amplitudes(
        self, name: str, shapes: Mapping[str, Any], *, fixed: Any = None, spectra: Sequence[str] | None = None
    ) -> AmplitudeFit:
        """Fit a component's spectra as `fixed` + Σ amplitude × shape.

        Args:
            shapes: By the name of its amplitude, each shape as C_l in any form that `predict` takes.
            fixed: A part of the theory that has no amplitude, in the same form.
            spectra: Which spectra are compared. The default is all that are measured and that a shape has power in.
        """
        if not isinstance(shapes, Mapping) or not shapes:
            raise InputError('give the shapes by the names of their amplitudes, as in {"r": cl}')
        given = {key: self._as_dl(name, cl) for key, cl in shapes.items()}
        if spectra is None:
            spectra = [xy for xy in self.dl[name] if any(np.any(dl.get(xy, 0)) for dl in given.values())]
        spectra = list(dict.fromkeys([spectra] if isinstance(spectra, str) else spectra))
        if not spectra:
            raise InputError(f"no shape has any power in {list(self.dl[name])}, which the bands measure of {name!r}")

        def vector(values: Mapping[str, np.ndarray]) -> np.ndarray:
            return np.concatenate([values[xy] for xy in spectra])

        def compared(theory: Mapping[str, np.ndarray]) -> np.ndarray:
            return vector(self._binned(name, {xy: dl for xy, dl in theory.items() if xy in spectra}))

        data = vector(self.dl[name])
        leaking = {xy: dl for xy, dl in self.prior[name].items() if xy not in spectra}
        rows = np.concatenate([self.index(name, xy) for xy in spectra])
        bins = len(self.edges[name]) - 1
        total = self.total[name]
        autos = {xy[0]: number * bins + np.arange(bins) for number, xy in enumerate(spectra) if xy[0] == xy[1]}
        measurements = Measurements(
            values=data,
            covariance=self.covariance[np.ix_(rows, rows)],
            prior=vector(self.predict(name, {})),
            total=vector({xy: np.sqrt(total[xy[0]] * total[xy[1]]) for xy in spectra}),
            autos=np.hstack([[autos.get(kind, np.full(bins, -1)) for kind in xy] for xy in spectra]),
        )
        offset = vector(self._binned(name, leaking)) + compared({} if fixed is None else self._as_dl(name, fixed))
        return AmplitudeFit.of(measurements, {key: compared(dl) for key, dl in given.items()}, offset)

    def fit_r(self, name: str = "cmb", *, lensing: float | None = None) -> AmplitudeFit:
        """Fit BB as r × the built-in tensor spectrum + "lensing" × the lensing B modes of the built-in ΛCDM.

        Args:
            lensing: Fix the lensing amplitude at this value, such as 1, in place of fitting it.
        """
        shapes = {"r": {"BB": tensor()[2]}}
        if lensing is None:
            return self.fit_amplitudes(name, shapes | {"lensing": {"BB": lcdm(polarized=True)[2]}})
        return self.fit_amplitudes(name, shapes, fixed={"BB": lcdm(polarized=True, lensing=lensing)[2]})

    def table(self) -> Any:
        """An astropy table with one row per band power, in the order of `labels`."""
        return files.as_table(self.edges, self.dl, self.error)

    def write_table(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write `table` in the format that the name implies, such as .ecsv, .csv or .fits. Others get plain text."""
        files.write_table(path, self.table(), overwrite)

    def write_sacc(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the band powers, their covariance and their windows as a SACC file in FITS.

        The file holds C_l, as likelihood codes expect. A window there cannot span spectra, so the leakage that the
        priors imply is taken out of the values.
        """
        entries = []
        for name, own in self.dl.items():
            for xy, dl in own.items():
                leaked = self._binned(name, {uv: prior for uv, prior in self.prior[name].items() if uv != xy})[xy]
                entries.append(files.Spectrum(name, xy, self.ell[name], dl - leaked, self.windows[name][xy]))
        files.write_sacc(path, entries, self.covariance, overwrite)

    def summary(self) -> str:
        """The band powers with their errors, as text."""
        lines = []
        for name, own in self.dl.items():
            lines += [f"{name}: D_l ± σ", f"{'l':>11}" + "".join(f"{xy:>24}" for xy in own)]
            for b, (low, high) in enumerate(zip(self.edges[name], self.edges[name][1:], strict=False)):
                cells = (f"{own[xy][b]:.4g} ± {self.error[name][xy][b]:.2g}" for xy in own)
                lines.append(f"{f'{low}-{high - 1}':>11}" + "".join(f"{cell:>24}" for cell in cells))
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.summary()
