"""What a run says about itself, in FITS headers and in the JSON summary."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from .. import __version__
from ..io.fits_output import Cards
from ..io.output import file_stems
from ..model.component import Component
from ..report.tables import Amplitudes
from ..report.verdict import Finding
from ..solution import Solution
from .job import Job


class Record:
    """`stems` and `band_stems` give the start of each component's and each band's file names."""

    def __init__(self, job: Job, command: str) -> None:
        self._job, self._settings, self._command = job, job.settings, command
        self.stems, self.band_stems = file_stems(job.settings.components), file_stems(job.settings.bands)
        self.date = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")

    def run_cards(self, solution: Solution) -> Cards:
        solve = self._settings.solve
        return {
            "COORDSYS": (next(filter(None, (band.coordinates for band in solution.problem.bands)), None), ""),
            "CREATOR": (f"linsep {self._command}", ""),
            "VERSION": (__version__, "of linsep"),
            "DATE": (self.date, "UTC"),
            "RUNFILE": (self._job.run.path.name, "summary.json holds its settings"),
            "METHOD": (solve.method, "solver"),
            "PRECOND": (solve.preconditioner, "preconditioner"),
            "SEED": (solve.seed, "of draws, probes and chains"),
            "CONVERGE": (bool(solution.converged), "whether the solve reached its tolerance"),
            "TOL": (float(solution.tol), "tolerance, in posterior sigma"),
            "ERROR": (float(solution.error), "estimated solver error, in posterior sigma"),
            "NITER": (int(solution.iterations), "iterations"),
        }

    def component_cards(self, solution: Solution, component: Component) -> Cards:
        sed, prior = component.sed, component.prior
        scalars = {name: getattr(sed, name, None) for name in ("beta", "temperature")}
        scalars = {name: "map" if isinstance(value, np.ndarray) else value for name, value in scalars.items()}
        theta = getattr(prior, "theta", None)
        return {
            "COMPNAME": (component.name, "component"),
            "SED": ("column" if isinstance(sed, np.ndarray) else type(sed).__name__, "spectral energy distribution"),
            "PIVOT": (getattr(sed, "pivot", None), "[GHz] frequency of the amplitude"),
            "BETA": (scalars["beta"], "spectral index"),
            "TEMP": (scalars["temperature"], "[K] temperature of the SED"),
            "PRIOR": ("flat" if prior is None else type(prior).__name__, ""),
            "THETA": (theta and (" ".join(map(str, theta)) if np.ndim(theta) else float(theta)), "the prior's weight"),
            "LMAX": (int(solution.problem.lmax[component.name]), "highest multipole"),
            "FWHM": ((self._settings.output.fwhm or 0.0) / 60, "[deg] Gaussian beam of this map"),
            "PIXWIN": (self._settings.output.pixel_window, "whether a pixel window is applied"),
        }

    def summary(self, solution: Solution, errors: Amplitudes, findings: list[Finding]) -> dict[str, Any]:
        problem = solution.problem
        bands = {
            seen.name: {
                "frequency": seen.band.frequency,
                "stokes": seen.stokes,
                "sky_fraction": seen.sky_fraction,
                "chi_squared": solution.chi_squared[seen.name].value,
                "data": solution.chi_squared[seen.name].count,
                "mixing": dict(zip(problem.lmax, row, strict=True)),
                "amplitudes": solution.amplitudes.get(seen.name, {}),
                "amplitude_errors": errors.get(seen.name, {}),
                "stem": self.band_stems[seen.name],
            }
            for seen, row in zip(problem.observations, problem.mixing_matrix, strict=True)
        }
        components = {
            component.name: {
                "unit": component.unit,
                "pivot": getattr(component.sed, "pivot", None),
                "stokes": component.stokes,
                "lmax": problem.lmax[component.name],
                "theta": getattr(component.prior, "theta", None),
                "stem": self.stems[component.name],
            }
            for component in problem.components
        }
        return {
            "version": __version__,
            "command": self._command,
            "date": self.date,
            "run_file": self._job.run.path.resolve(),
            **{key: getattr(solution, key) for key in ("converged", "iterations", "error", "tol", "seconds")},
            "fit": findings[0].level,
            "findings": [f"{finding.headline} {finding.detail}".strip() for finding in findings],
            "warnings": self._job.terminal.warnings,
            "unknowns": solution.system.space.whole_size,
            "undetermined": solution.undetermined,
            "pixels_by_rank": None if solution.rank is None else np.bincount(solution.rank.ravel()),
            "components": components,
            "bands": bands,
            "history": solution.history,
            "settings": self._settings.model_dump(exclude_unset=True) | {"solve": dict(self._settings.solve)},
        }
