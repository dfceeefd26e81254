"""A command's results: FITS files, the JSON summary and the report, made one map at a time.

Reading a result is collective under MPI, so every rank runs this code, and only the leader keeps anything.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np

from .. import __version__
from ..errors import ConvergenceError
from ..inference.verdict import Trial, judge, run_trials
from ..io.fits_output import Cards
from ..io.output import OutputFolder
from ..model.sed import CMB
from ..operators.geometry import Geometry
from ..report import findings, page, pictures, plots, sections, tables
from ..report.errors import ErrorEstimate
from ..report.findings import Finding
from ..report.page import Section
from ..report.preview import Power, preview, stokes_maps
from ..resources import Work
from ..solution import Solution
from . import cost
from .destination import Destination
from .files import Files
from .job import Job
from .record import Record, component_of

REPORT = "report.html"
FITTED = "fitted.toml"


class Results:
    """A command works inside `pending`, calls `assess` before it writes any map, and ends with `finish`.

    Args:
        kinds: The maps that the command may write for each component, beyond those of a solve.
        names: Any other files of its own.
        components: Those that have the `kinds`, if not all.
        fits_priors: Whether it fits priors even when the run file leaves nothing to learn.

    Attributes:
        sections, findings, summary: The command's own part of the report and of the JSON summary.
        error: The error of the CMB, if the model has one, to which a command may add draws.
    """

    def __init__(
        self,
        job: Job,
        command: str,
        kinds: Sequence[str] = (),
        names: Iterable[str] = (),
        *,
        components: Iterable[str] | None = None,
        fits_priors: bool = False,
    ) -> None:
        self.job = job
        self.command = command
        self.terminal = job.terminal
        self.destination = Destination(job, command)
        self.path = self.destination.path
        self.sections: list[Section] = []
        self.findings: list[Finding] = []
        self.summary: dict[str, Any] = {}
        self.error: ErrorEstimate | None = None
        self._trials: list[Trial] = []
        self._options = job.settings.output
        self._record = Record(job, command)
        self.files = Files(job, self.destination, self._record)
        self._extra_maps = list(product(components or job.settings.components, kinds))
        self._names = [REPORT, *self.files.names(self._extra_maps), *names]
        if fits_priors or job.learns:
            self._names += [FITTED, *map(self.spectrum_file, self.files.stems)]

    @property
    def folder(self) -> OutputFolder | None:
        """Where files are staged. Only the leader has one."""
        return self.destination.folder

    def spectrum_file(self, name: str) -> str:
        return f"{self.files.stems[name]}_spectrum.txt"

    @contextmanager
    def pending(self, *work: Work) -> Iterator[None]:
        """Surround the `work`, which is refused at once if its results could not be written or it would not fit."""
        with self.destination.open(self._names):
            size = self.files.size(self._extra_maps)
            if self.folder is not None:
                self.folder.reserve(size)
            if FITTED in self._names:
                self.job.require_nameable_inputs(self.path)
            cost.refuse_early(self.job, work)
            cost.announce(self.job, work, size)
            try:
                yield
            except ConvergenceError as error:
                if isinstance(error.last, Solution):
                    finding = Finding("bad", "The solve did not converge.", f"No results were written: {error}.")
                    text = self._page([finding], [sections.convergence(error.last)])
                    self.destination.leave_failure_report(text, error)
                raise

    def assess(self, solution: Solution, doubts: Sequence[Finding] = ()) -> None:
        """Judge the posterior mean, since every header holds the verdict. `doubts` keep it from being a good one."""
        with self.job.task("Judging the fit"):
            self._trials = run_trials(solution.posterior, self.job.settings.solve.seed)
            self._record.verdict = judge(solution.posterior, solution.x, trials=self._trials)
        self._record.finding, *others = findings.summing_up(self._record.verdict, doubts)
        self.findings[:0] = others
        if names := [c.name for c in solution.problem.components if isinstance(c.sed, CMB)]:
            self.error = ErrorEstimate(solution, names[0], self._options.fwhm)

    def component_map(
        self,
        solution: Solution,
        name: str,
        kind: str,
        values: np.ndarray,
        *,
        grid: Geometry | None = None,
        unit: str | None = None,
        cards: Cards | None = None,
        show: tuple[Section, str] | None = None,
    ) -> None:
        """Write a map of component `name`, by default on the output's grid and in its own unit.

        `show` is its section of the report and its caption.
        """
        grid = grid or self.job.output_grid
        unit = component_of(solution, name).unit if unit is None else unit
        self.files.write_map(solution, name, kind, values, grid, unit, cards)
        if show is not None:
            previews = self._previews(values, grid, component_of(solution, name).stokes)
            _show(*show, previews, unit, centred=kind.startswith(("draw", "sim")))

    def finish(self, solution: Solution) -> None:
        """Add the solution itself, publish everything, and tell the user what was found."""
        with self.terminal.task("Writing the results") as task:
            task.update("components")
            errors = self._errors()
            opening, maps, spectra = self._components(solution, errors)
            task.update("residuals")
            residuals = self._residuals(solution)
            amplitude_errors = {}
            if solution.amplitudes:
                if self._wants_amplitude_errors(solution):
                    task.update("errors of the fitted amplitudes")
                    amplitude_errors = solution.amplitude_errors
                residuals.tables.append(tables.amplitudes_table(solution.amplitudes, amplitude_errors))
            if solution.rank is not None:
                residuals.tables.append(tables.rank_table(solution.rank))
            self.job.session.share_warnings()
            found = [self._record.finding, *self.findings, *findings.of_convergence(solution)]
            model = Section("Model", tables=self.job.model_tables(solution.problem), listing=self.job.run.text)
            summary = self._record.summary(solution, amplitude_errors, found, self.files.stems, self.files.band_stems)
            if self.folder is None:
                return
            if self.error is not None and errors:
                summary["components"][self.error.name]["error_rms"] = {key: rms for key, (rms, _) in errors.items()}
            task.update("report")
            parts = [*self.sections, maps, residuals, spectra, sections.convergence(solution), model]
            text = self._page([*found, *findings.of_warnings(self.terminal.warnings)], parts, opening)
            self.folder.stage(REPORT).write_bytes(text)
            files = self.folder.publish(summary | self.summary)
        for section in (residuals, *self.sections):
            for table in section.tables:
                self.terminal.table(table)
        self.terminal.say()
        for finding in found:
            self.terminal.finding(finding)
        if self.error is not None and errors:
            name = self.error.name
            self.terminal.say(
                sections.error_sentence(name, component_of(solution, name).unit, errors, self._options.fwhm)
            )
        self.terminal.say(f"Wrote {len(files) + 1} files in {self.path}. Open {self.path / REPORT} to look at them.")

    def _errors(self) -> dict[str, tuple[float, np.ndarray]]:
        """The CMB's error, from the command's own draws or else from the verdict's."""
        if self.error is None:
            return {}
        if not self.error.count:
            for trial in self._trials:
                self.error.add(trial.error)
        self._trials.clear()
        return self.error.result() if self.error.count else {}

    def _components(
        self, solution: Solution, errors: dict[str, tuple[float, np.ndarray]]
    ) -> tuple[Section | None, Section, Section]:
        """Write each component, and make the report's opening and its sections of maps and spectra."""
        options = self._options
        opening = None
        maps = sections.components(options.fwhm)
        spectra = sections.spectra()
        for component in solution.problem.components:
            name = component.name
            caption = tables.with_pivot(name, component)
            values = self.job.component_map(solution, name)
            self.files.write_map(solution, name, "map", values, self.job.output_grid, component.unit)
            previews = self._previews(values, self.job.output_grid, component.stokes)
            del values
            if self.error is not None and name == self.error.name:
                opening = sections.opening(name, component.unit, previews, errors, self.error.count, options.fwhm)
            else:
                _show(maps, caption, previews, component.unit)
            if not solution.system.geometry.is_flat:
                self.files.write_alm(solution, name, "alm", solution.alm[name], component.unit)
            if options.inverse_filtered:
                filtered = solution.inverse_filtered(name)
                self.files.write_alm(solution, name, "filtered-alm", filtered, f"1/{component.unit}")
            power = Power.of(solution, name)
            # A prior with a mean holds only the scatter about it, and an entropy prior has no fixed power.
            has_mean = component.mean is not None or component.template is not None
            if not has_mean and component.prior_or_flat.is_gaussian:
                self.findings += findings.of_prior(name, power)
            if self.folder is not None:
                caption += " (the prior is the scatter about its mean)" * has_mean
                spectra.show(caption, plots.spectrum_figure(power, component.unit))
        return opening, maps, spectra

    def _residuals(self, solution: Solution) -> Section:
        section = sections.residuals(solution, self._record.verdict, draws=self.folder is not None)
        for observation in solution.problem.observations:
            values = solution.residual(observation.name, root=0)
            if self._options.residuals:
                self.files.write_residual(solution, observation.name, values)
            _show(section, observation.name, self._previews(values, observation.geometry), "uK_CMB")
        return section

    def _previews(self, values: np.ndarray, grid: Geometry, stokes: str | None = None) -> dict[str, np.ndarray]:
        """On the leader, a map by Stokes parameter, without the I of a component whose `stokes` have none."""
        if self.folder is None:
            return {}
        rows = stokes_maps(values, grid)
        absent = "I" if stokes == "QU" and len(rows) > 1 else ""
        return {parameter: preview(row) for parameter, row in rows.items() if parameter != absent}

    def _wants_amplitude_errors(self, solution: Solution) -> bool:
        """Each error costs a short solve, so unless the run file decides, they come only with fitted templates."""
        wanted = self._options.amplitude_errors
        return any(band.templates for band in solution.problem.bands) if wanted is None else wanted

    def _page(self, found: list[Finding], parts: list[Section], opening: Section | None = None) -> bytes:
        run = self.job.run
        date = self._record.date.replace("T", " ")
        subtitle = f"linsep {self.command} {run.path.name} · version {__version__} · {date} UTC"
        return page.render(run.settings.title or run.path.name, subtitle, found, parts, opening)


def _show(section: Section, caption: str, previews: dict[str, np.ndarray], unit: str, *, centred: bool = True) -> None:
    for parameter, values in previews.items():
        label = f"{caption}, {parameter}" if len(previews) > 1 else caption
        section.pictures.append(pictures.of_map(label, values, unit, centred=centred))
