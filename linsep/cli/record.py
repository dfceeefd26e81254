"""What a run says about itself, in FITS headers and in the JSON summary."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from .. import __version__
from ..inference.verdict import Verdict
from ..io.fits_output import Cards
from ..model.component import Component
from ..model.sed import SED
from ..report.findings import Finding
from ..report.tables import Amplitudes
from ..solution import Solution
from .job import Job


class Record:
    """`verdict` and `finding`, its summing up with the command's own doubts, are set before any file is written."""

    verdict: Verdict
    finding: Finding

    def __init__(self, job: Job, command: str) -> None:
        self._job = job
        self._settings = job.settings
        self._command = command
        self.date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")

    def _run_cards(self, solution: Solution, kind: str) -> Cards:
        solve = self._settings.solve
        return {
            "PRODUCT": (kind, "what this file holds"),
            "CREATOR": (f"linsep {self._command}", ""),
            "VERSION": (__version__, "of linsep"),
            "DATE": (self.date, "UTC"),
            "RUNFILE": (self._job.run.path.name, "summary.json holds its settings"),
            "METHOD": (solve.method, "solver"),
            "PRECOND": (solve.preconditioner, "preconditioner"),
            "UNKNOWNS": (solution.problem.unknowns, "what was solved for"),
            "SEED": (solve.seed, "of draws, probes and chains"),
            "CONVERGE": (bool(solution.converged), "whether the solve reached its tolerance"),
            "TOL": (float(solution.tol), "tolerance, in posterior sigma"),
            "ERROR": (float(solution.error), "estimated solver error, in posterior sigma"),
            "NITER": (int(solution.iterations), "iterations"),
            "FIT": (self.finding.level, "of the model: good, caution or bad"),
            "FITCAUSE": (self.finding.cause, "the likely cause of the misfit"),
        }

    def component_cards(self, solution: Solution, name: str, kind: str) -> Cards:
        component = component_of(solution, name)
        sed = component.sed
        prior = component.prior
        parameters = _sed_parameters(component)
        theta = getattr(prior, "theta", None)
        return {
            **self._run_cards(solution, kind),
            "COMPNAME": (name, "component"),
            "SED": ("column" if isinstance(sed, np.ndarray) else type(sed).__name__, "spectral energy distribution"),
            "PIVOT": (getattr(sed, "pivot", None), "[GHz] frequency of the amplitude"),
            "BETA": (parameters.pop("beta", None), "spectral index"),
            "TEMP": (parameters.pop("temperature", None), "[K] temperature of the SED"),
            **{f"SEDPAR{number}": (value, key) for number, (key, value) in enumerate(parameters.items(), 1)},
            "PRIOR": ("flat" if prior is None else type(prior).__name__, ""),
            "THETA": (theta and (" ".join(map(str, theta)) if np.ndim(theta) else float(theta)), "the prior's weight"),
            "LMAX": (int(solution.problem.lmax[name]), "highest multipole"),
            "FWHM": ((self._settings.output.fwhm or 0.0) / 60, "[deg] Gaussian beam of this map"),
            "PIXWIN": (self._settings.output.pixel_window, "whether a pixel window is applied"),
        }

    def residual_cards(self, solution: Solution, name: str) -> Cards:
        band = solution.problem.bands[solution.problem.band_index(name)]
        fit = self.verdict.bands[name]
        return {
            **self._run_cards(solution, "residual"),
            "BAND": (name, ""),
            "FREQ": (float(band.frequency), "[GHz]"),
            "FWHM": (band.fwhm and band.fwhm / 60, "[deg] the band's beam"),
            "CHI2": (fit.chi_squared, ""),
            "CHI2EXP": (fit.expected, "the CHI2 of a right model"),
            "NDATA": (fit.count, "number of data in CHI2"),
        }

    def summary(
        self,
        solution: Solution,
        errors: Amplitudes,
        findings: list[Finding],
        stems: Mapping[str, str],
        band_stems: Mapping[str, str],
    ) -> dict[str, Any]:
        problem = solution.problem
        bands = {}
        for seen, row in zip(problem.observations, problem.mixing_matrix, strict=True):
            fit = self.verdict.bands[seen.name]
            bands[seen.name] = {
                "frequency": seen.band.frequency,
                "stokes": seen.stokes,
                "sky_fraction": seen.sky_fraction,
                "unresolved_share": seen.unresolved_share,
                "fit": fit.level,
                "chi_squared": fit.chi_squared,
                "expected_chi_squared": fit.expected,
                "data": fit.count,
                "residual_power": {"edges": fit.edges, **fit.power_ratio},
                "mixing": dict(zip(problem.lmax, row, strict=False)),
                "amplitudes": solution.amplitudes.get(seen.name, {}),
                "amplitude_errors": errors.get(seen.name, {}),
                "stem": band_stems[seen.name],
            }
        components = {
            component.name: {
                "unit": component.unit,
                "pivot": getattr(component.sed, "pivot", None),
                "sed": _sed_parameters(component),
                "stokes": component.stokes,
                "lmax": problem.lmax[component.name],
                "theta": getattr(component.prior, "theta", None),
                "stem": stems[component.name],
            }
            for component in problem.components
        }
        return {
            "version": __version__,
            "command": self._command,
            "date": self.date,
            "run_file": self._job.run.path.resolve(),
            **{key: getattr(solution, key) for key in ("converged", "iterations", "error", "tol", "seconds")},
            "fit": self.finding.level,
            "cause": self.finding.cause,
            "findings": [f"{finding.headline} {finding.detail}".strip() for finding in findings],
            "warnings": self._job.terminal.warnings,
            "unknowns": solution.system.space.whole_size,
            "unknowns_kind": problem.unknowns,
            "undetermined": solution.undetermined,
            "pixels_by_rank": None if solution.rank is None else np.bincount(solution.rank.ravel()),
            "components": components,
            "bands": bands,
            "history": solution.history,
            "settings": self._settings.model_dump(exclude_unset=True) | {"solve": dict(self._settings.solve)},
        }


def _sed_parameters(component: Component) -> dict[str, float | str]:
    parameters = component.sed.parameters if isinstance(component.sed, SED) else {}
    return {name: "map" if np.ndim(found.value) else float(found.value) for name, found in parameters.items()}


def component_of(solution: Solution, name: str) -> Component:
    return next(component for component in solution.problem.components if component.name == name)
