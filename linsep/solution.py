"""The result of a solve."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from .inference.amplitudes import amplitude_errors
from .inference.verdict import Verdict, judge
from .model.quantities import in_unit
from .posterior import Posterior
from .solvers.stop_rule import Spectrum
from .system import HarmonicSystem, PixelSystem, System
from .system.grids import requested_grid
from .system.residuals import BandFit, band_fits, residual
from .system.unknowns import Unknowns


@dataclass(frozen=True)
class ChiSquared:
    """One band's χ² at the solution, over `count` data. The fit absorbs noise, so `reduced` is usually below 1."""

    value: float
    count: int

    @property
    def reduced(self) -> float:
        return self.value / max(self.count, 1)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DetachedSolution:
    """The most probable components, or one posterior draw. Under MPI, reading any map, alm or statistic is collective.

    Attributes:
        x: This rank's share of the unknowns, as a vector of `unknowns.space`.
        unknowns: What `x` holds. Its `kind` is "harmonic" or "pixels".
        contents: The name, unit, lmax and prior of each component, as text.
        error: An upper estimate of ‖s − s*‖_K. No linear statistic is off by more, in posterior standard deviations.
        history: That estimate at the start and after each iteration.
        seconds: The wall time of the solve, with any set-up that it needed.
    """

    x: np.ndarray
    unknowns: Unknowns
    contents: Sequence[tuple[str, ...]]
    iterations: int
    error: float
    tol: float
    history: np.ndarray
    converged: bool = True
    seconds: float = 0.0

    @property
    def alm(self) -> Mapping[str, np.ndarray]:
        """Each component's coefficients in healpy's order, to its lmax, with no beam; (T, E, B) if polarised."""
        return _Coefficients(self)

    def map(
        self,
        name: str,
        nside: int | None = None,
        fwhm: float | None = None,
        *,
        grid: Any = None,
        coordinates: str | None = None,
        pixel_window: bool = False,
        root: int | None = None,
    ) -> np.ndarray:
        """A component's map, (I, Q, U) if it is polarised, smoothed by `fwhm` arcmin, on the finest band's grid.

        `nside` asks for a HEALPix RING map, in the solution's `coordinates` or in others ("G", "E" or "C"). `grid`
        asks for the pixels of a band, of an enmap, or of a CAR geometry (shape, wcs).
        With `pixel_window` each value is the mean over its pixel, as in an observed map, and not that at its centre.
        Under MPI, `root` is the rank of each group that needs the map; the others may get an empty array.
        """
        where = requested_grid(self.unknowns.geometry, nside, grid, coordinates)
        share = self.unknowns.map_share(self.x, name, where, in_unit(fwhm, "arcmin", "`fwhm`"), pixel_window)
        return self.unknowns.join(share, where, root)

    @property
    def coordinates(self) -> str | None:
        """Those of `alm` and of HEALPix maps: "G", "E" or "C", or None if no band names any."""
        return self.unknowns.geometry.whole_sky(0).coordinates

    def multipoles(self, name: str) -> np.ndarray:
        """The l of each entry of `spectrum`. On a patch, every mode has its own."""
        return self.unknowns.geometry.modes(self.unknowns.lmax[name]).ell

    def spectrum(self, name: str) -> np.ndarray:
        """The power of the result itself, which lacks what the data did not constrain: C_l, or TT, EE, BB and TE."""
        return self.unknowns.spectrum(self.x, name)

    @property
    def undetermined(self) -> int:
        """How many pixels the data leave undetermined. Only pixel unknowns with a flat prior can have any."""
        return self.unknowns.undetermined

    def _summary(self) -> tuple[str, list[tuple[str, ...]]]:
        state = "converged" if self.converged else "NOT converged"
        headline = (
            f"Solution: {state} in {self.iterations} iterations ({self.seconds:.3g} s), "
            f"error {self.error:.2g} σ (tolerance {self.tol:g})"
        )
        if self.undetermined:
            headline += f", {self.undetermined} undetermined pixels"
        return headline, [("component", "unit", "lmax", "prior"), *self.contents]

    def __repr__(self) -> str:
        headline, rows = self._summary()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return "\n  ".join([headline, *(line.rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        headline, rows = self._summary()
        lines = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(rows, ["th", *["td"] * len(rows)], strict=False)
        ]
        return f"<p>{html.escape(headline)}</p><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Solution(DetachedSolution):
    """The components with the `Problem` that they solve, which gives residuals, χ² and the bands' amplitudes.

    Attributes:
        data: The maps that were solved for, if they were not the bands' own.
        known: What the solve has learnt of its own convergence. A warm start from this solution uses it.
    """

    problem: Any
    data: Sequence[Any] | None = None
    known: Spectrum = field(default_factory=Spectrum)

    @property
    def posterior(self) -> Posterior:
        return self.problem.posterior

    @property
    def system(self) -> System:
        return self.posterior.system

    def detach(self) -> DetachedSolution:
        """The components alone, to keep or to pickle. It lets go of the bands' maps and the preconditioner."""
        return DetachedSolution(**{item.name: getattr(self, item.name) for item in fields(DetachedSolution)})

    def inverse_filtered(self, name: str) -> np.ndarray:
        """C⁻¹(s − μ) as alm: the inverse-variance filtered field that lensing estimators start from."""
        system = self.system
        return system.alm(system.prior.operator.apply(self.x if system.mean is None else self.x - system.mean), name)

    def prior_spectrum(self, name: str) -> np.ndarray | None:
        """The prior's C_l with θ applied, shaped like `spectrum`. It is None if the unknowns are pixels."""
        system = self.system
        if not isinstance(system, HarmonicSystem):
            return None
        index = {system.fields[i].kind: i for i in system.indices(name)}
        table = system.prior.covariance[: len(self.multipoles(name))]
        rows = [
            table[:, index[a], index[b]] if a in index and b in index else np.zeros(len(table))
            for a, b in map(tuple, ["TT", "EE", "BB", "TE"] if "E" in index else ["TT"])
        ]
        return rows[0].copy() if len(rows) == 1 else np.array(rows)

    def residual(self, band: str | int, *, root: int | None = None) -> np.ndarray:
        """A band's data less the sky, offsets and templates, in µK_CMB. `band` is its name or its index.

        It holds all the noise, correlated or not, and the sky past lmax.
        """
        index = self.problem.band_index(band)
        return self.system.observations[index].as_map(residual(self.system, self.x, index, self.data), root)

    @cached_property
    def _fits(self) -> dict[str, BandFit]:
        names = (observation.name for observation in self.system.observations)
        return dict(zip(names, band_fits(self.system, self.x, self.data), strict=True))

    @property
    def chi_squared(self) -> dict[str, ChiSquared]:
        """By band."""
        return {name: ChiSquared(fit.chi_squared, fit.count) for name, fit in self._fits.items()}

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the model fits, and if not the likely cause. For a posterior mean; it costs a third of a solve."""
        return judge(self.posterior, self.x, self.data)

    @property
    def amplitudes(self) -> dict[str, dict[str, float]]:
        """By band, its fitted offsets in µK_CMB and its templates' amplitudes in µK_CMB per unit of the template."""
        return {name: fit.amplitudes for name, fit in self._fits.items() if fit.amplitudes}

    @cached_property
    def amplitude_errors(self) -> dict[str, dict[str, float]]:
        """The posterior standard deviations of `amplitudes`, good to 1%. Each costs a short solve."""
        return amplitude_errors(self.posterior)

    @property
    def rank(self) -> np.ndarray | None:
        """For pixel unknowns, the map of how many combinations of the components the bands measure. Otherwise None."""
        return self.system.rank if isinstance(self.system, PixelSystem) else None


class _Coefficients(Mapping[str, np.ndarray]):
    """Converts on demand, so that a solution holds its unknowns once."""

    def __init__(self, solution: DetachedSolution) -> None:
        self._solution = solution
        self._names = list(solution.unknowns.lmax)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._solution.unknowns.alm(self._solution.x, name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<alm of {self._names}>"
