"""A command's results: FITS files, the JSON summary and the report, made one map at a time.

Reading a result is collective under MPI, so every rank runs this code, and only the leader keeps anything.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import __version__
from ..errors import ConvergenceError
from ..io import fits_output
from ..io.assemble import band_source
from ..io.fits_output import Cards
from ..io.output import OutputFolder
from ..model.band import STOKES_BY_ROWS
from ..model.component import Component
from ..model.priors import EntropyPrior
from ..report import page, plots, tables, verdict
from ..report.page import Section
from ..report.preview import Power, preview
from ..report.verdict import Finding
from ..solution import Solution
from .destination import Destination
from .job import Job, duration
from .record import Record

REPORT = "report.html"
FITTED = "fitted.toml"


class Results:
    """Making one checks that the files can be written, before any long work.

    Args:
        kinds: The maps that the command may write for each component, beyond those of a solve.
        fits_priors: Whether it fits priors even when the run file gives every spectrum.

    Attributes:
        sections: The command's own part of the report.
        summary: Its own part of the JSON summary.
    """

    def __init__(self, job: Job, command: str, kinds: Iterable[str] = (), fits_priors: bool = False) -> None:
        self.job, self.command, self.terminal = job, command, job.terminal
        self.destination = Destination(job, command)
        self.path = self.destination.path
        self.sections: list[Section] = []
        self.findings: list[Finding] = []
        self.summary: dict[str, Any] = {}
        self._options = job.settings.output
        self._record = Record(job, command)
        kinds = ["map", "alm", *["filtered-alm"] * self._options.inverse_filtered, *kinds]
        names = [REPORT, *(f"{stem}_{kind}.fits" for stem in self._record.stems.values() for kind in kinds)]
        names += [f"{stem}_residual.fits" for stem in self._record.band_stems.values()]
        if fits_priors or job.learnt:
            names += [FITTED, *map(self.spectrum_file, self._record.stems)]
        self._names = names

    @property
    def folder(self) -> OutputFolder | None:
        return self.destination.folder

    def spectrum_file(self, name: str) -> str:
        return f"{self._record.stems[name]}_spectrum.txt"

    @contextmanager
    def pending(self, extra_maps: int = 0) -> Iterator[None]:
        """Surround the work. If it fails, the folder keeps its earlier results and gains none.

        `extra_maps` is how many maps the command writes for each component, beyond those of a solve.
        """
        with self.destination.open(self._names):
            size = self._size(extra_maps)
            if self.folder is not None:
                self.folder.reserve(size)
            if FITTED in self._names:
                self.job.require_nameable_inputs(self.path)
            self.job.try_output_options()
            self.job.announce_cost()
            try:
                yield
            except ConvergenceError as error:
                if isinstance(error.last, Solution):
                    finding = Finding("bad", "The solve did not converge.", f"No results were written: {error}.")
                    self.destination.leave_failure_report(self._page([finding], [_convergence(error.last)]), error)
                raise

    def component_map(
        self,
        solution: Solution,
        name: str,
        kind: str,
        values: np.ndarray,
        *,
        unit: str | None = None,
        cards: Cards | None = None,
        show: tuple[Section, str] | None = None,
    ) -> None:
        """Write a map of component `name`, by default in its unit. `show` is its section of the report and caption."""
        if self.folder is None:
            return
        component = _component(solution, name)
        header = {
            **self._record.run_cards(solution),
            **self._record.component_cards(solution, component),
            **(cards or {}),
        }
        header |= {"PRODUCT": (kind, "what this file holds")}
        unit = component.unit if unit is None else unit
        self._write(
            f"{self._record.stems[name]}_{kind}.fits", values, unit, header, next(iter(self.job.settings.bands))
        )
        if show is not None:
            self._show(*show, values, unit, centred=kind == "map", skip="I" * (component.stokes == "QU"))

    def finish(self, solution: Solution) -> None:
        """Add the solution itself, publish everything, and tell the user what was found."""
        with self.terminal.task("Writing the results") as task:
            task.update("components")
            maps, spectra, cautions = self._components(solution)
            task.update("residuals")
            residuals = self._residuals(solution)
            fits, amplitudes = solution.chi_squared, solution.amplitudes
            errors = {}
            if amplitudes and self._wants_amplitude_errors(solution):
                task.update("errors of the fitted amplitudes")
                errors = solution.amplitude_errors
            residuals.tables.append(tables.fit_table(fits, [name for name in fits if verdict.fits_badly(fits[name])]))
            if amplitudes:
                residuals.tables.append(tables.amplitudes_table(amplitudes, errors))
            if solution.rank is not None:
                residuals.tables.append(tables.rank_table(solution.rank))
            fit = verdict.judge_bands(fits, solution.system.space.whole_size)
            findings = [fit, *cautions, *self.findings, *_convergence_findings(solution)]
            self.job.session.share_warnings()
            model = Section("Model", tables=self.job.model_tables(solution.problem), listing=self.job.run.text)
            summary = self._record.summary(solution, errors, findings) | self.summary
            if self.folder is None:
                return
            task.update("report")
            warned = "; ".join(self.terminal.warnings)
            warnings = [Finding("caution", "Warnings:", f"{warned}.")] if warned else []
            sections = [*self.sections, maps, residuals, spectra, _convergence(solution), model]
            self.folder.stage(REPORT).write_bytes(self._page([*findings, *warnings], sections))
            files = self.folder.publish(summary)
        for table in [*residuals.tables, *(table for section in self.sections for table in section.tables)]:
            self.terminal.table(table)
        self.terminal.say()
        for finding in findings:
            self.terminal.finding(finding)
        self.terminal.say(f"Wrote {len(files) + 1} files in {self.path}. Open {self.path / REPORT} to look at them.")

    def _components(self, solution: Solution) -> tuple[Section, Section, list[Finding]]:
        options, cautions = self._options, []
        smoothing = f"smoothed to {options.fwhm:g}′" if options.fwhm else "with no beam"
        maps = Section("Components", f"The most probable maps, {smoothing}. Under the mask, the priors fill them in.")
        spectra = Section(
            "Spectra",
            "The power of each solution against its prior. A solution lacks the power that the data do not constrain, "
            "so it falls below its prior under a mask and where noise dominates. It should not lie far above.",
        )
        for component in solution.problem.components:
            name = component.name
            pivot = getattr(component.sed, "pivot", None)
            caption = name + (f" at {pivot:g} GHz" if pivot else "")
            values = solution.map(name, **options.resolution, root=0)
            self.component_map(solution, name, "map", values, show=(maps, caption))
            del values
            if not self._is_patch:
                self._write_alm(solution, component, "alm", solution.alm[name], component.unit)
            if options.inverse_filtered:
                self._write_alm(solution, component, "filtered-alm", solution.inverse_filtered(name), "")
            power = Power.of(solution, name)
            # A prior with a mean holds only the scatter about it, and an entropy prior has no fixed power.
            has_mean = component.mean is not None or component.template is not None
            if not has_mean and not isinstance(component.prior, EntropyPrior):
                cautions.append(verdict.judge_prior(name, power))
            if self.folder is not None:
                caption += " (the prior is the scatter about its mean)" * has_mean
                spectra.show(caption, plots.spectrum_figure(power, component.unit))
        return maps, spectra, [caution for caution in cautions if caution is not None]

    def _residuals(self, solution: Solution) -> Section:
        section = Section("Residuals", "Each band's data less the model. A good fit leaves only noise.")
        for band in solution.problem.bands:
            fit, values = solution.chi_squared[band.label], solution.residual(band.label, root=0)
            if self.folder is None:
                continue
            if self._options.residuals:
                cards = {
                    **self._record.run_cards(solution),
                    "PRODUCT": ("residual", "data less model, offsets and templates"),
                    "BAND": (band.label, ""),
                    "FREQ": (float(band.frequency), "[GHz]"),
                    "FWHM": (band.fwhm and band.fwhm / 60, "[deg] the band's beam"),
                    "CHI2": (fit.value, ""),
                    "NDATA": (fit.count, "number of data in CHI2"),
                }
                self._write(f"{self._record.band_stems[band.label]}_residual.fits", values, "uK_CMB", cards, band.label)
            self._show(section, band.label, values, "uK_CMB")
            del values
        return section

    @property
    def _is_patch(self) -> bool:
        return self.job.problem.bands[0].pixel_size is not None

    def _write(self, file: str, values: np.ndarray, unit: str, cards: Cards, band: str) -> None:
        """Write a map. A patch takes its place on the sky from `band`."""
        assert self.folder is not None
        path, dtype = self.folder.stage(file), np.float32 if self._options.precision == "single" else np.float64
        pixel_size = self.job.problem.bands[0].pixel_size
        if pixel_size is None:
            fits_output.write_map(path, values, unit=unit, cards=cards, dtype=dtype)
            return
        source = band_source(self.job.run, band)
        place = fits_output.world_coordinates(source.file, source.info.hdu)
        fits_output.write_patch(path, values, unit=unit, pixel_size=pixel_size, cards={**place, **cards}, dtype=dtype)

    def _write_alm(self, solution: Solution, component: Component, kind: str, alm: np.ndarray, unit: str) -> None:
        if self.folder is None:
            return
        cards = {**self._record.run_cards(solution), **self._record.component_cards(solution, component)}
        cards |= {"PRODUCT": (kind, "what this file holds"), "FWHM": (0.0, "[deg] no beam"), "PIXWIN": (False, "")}
        path, unit = (
            self.folder.stage(f"{self._record.stems[component.name]}_{kind}.fits"),
            unit or f"1/{component.unit}",
        )
        pixel_size = solution.problem.bands[0].pixel_size
        if pixel_size is None:
            fits_output.write_alm(path, alm, unit=unit, cards=cards)
        else:
            fits_output.write_patch(path, alm, unit=unit, pixel_size=pixel_size, cards=cards, dtype=np.float64)

    def _show(
        self, section: Section, caption: str, values: np.ndarray, unit: str, *, centred: bool = True, skip: str = ""
    ) -> None:
        rows = values[None] if self._is_patch else np.atleast_2d(values)
        for parameter, row in zip(STOKES_BY_ROWS[len(rows)], rows, strict=True):
            if parameter != skip:
                figure = plots.map_figure(preview(row, patch=self._is_patch), unit, centred=centred)
                section.show(f"{caption}, {parameter}" if len(rows) > 1 else caption, figure)

    def _wants_amplitude_errors(self, solution: Solution) -> bool:
        """Each error costs a short solve, so unless the run file decides, they come only with fitted templates."""
        wanted = self._options.amplitude_errors
        return any(band.templates for band in solution.problem.bands) if wanted is None else wanted

    def _page(self, findings: list[Finding], sections: list[Section]) -> bytes:
        run = self.job.run
        date = self._record.date.replace("T", " ")
        subtitle = f"linsep {self.command} {run.path.name} · version {__version__} · {date} UTC"
        return page.render(run.settings.title or run.path.name, subtitle, findings, sections)

    def _size(self, extra_maps: int) -> int:
        """About how many bytes the results take."""
        problem, options = self.job.problem, self._options
        pixels = 12 * options.nside**2 if options.nside else np.prod(problem.system.geometry.shape)
        values = (1 + extra_maps) * pixels * sum(1 if c.stokes == "I" else 3 for c in problem.components)
        values += options.residuals * sum(np.prod(band.shape) for band in problem.bands)
        coefficients = problem.system.space.whole_size * (1 + options.inverse_filtered)
        return int(values * (4 if options.precision == "single" else 8) + 10 * coefficients)


def _component(solution: Solution, name: str) -> Component:
    return next(component for component in solution.problem.components if component.name == name)


def _convergence(solution: Solution) -> Section:
    section = Section(
        "Convergence",
        "The solver's estimate of its own error. No pixel, a_lm or other linear statistic is further than this from "
        "the exact solution, in units of its posterior standard deviation.",
    )
    section.show("Error against iteration", plots.convergence_figure(solution.history, solution.tol))
    return section


def _convergence_findings(solution: Solution) -> Iterator[Finding]:
    if solution.undetermined:
        detail = "The data cannot fix them and the prior is flat, so they are blank in the maps."
        yield Finding("caution", f"{solution.undetermined:,} pixels are undetermined.", detail)
    yield Finding(
        "good",
        "The solve converged.",
        f"The error is at most {solution.error:.2g} σ (tolerance {solution.tol:g}) after {solution.iterations} "
        f"iterations and {duration(solution.seconds)}.",
    )
