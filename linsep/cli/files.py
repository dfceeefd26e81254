"""The FITS files of a run: their names, their headers and their writing. Only the leader writes."""

from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from ..io import fits_output
from ..io.assemble import band_source
from ..io.fits_output import Cards
from ..io.output import file_stems
from ..operators.geometry import Geometry
from ..solution import Solution
from ..system.grids import sky_coordinates
from .destination import Destination
from .job import Job
from .record import Record

_ALM_BYTES = 10  # in a file, for each real unknown: half of an index and of a complex number


class Files:
    """`stems` and `band_stems` give the start of each component's and each band's file names."""

    def __init__(self, job: Job, destination: Destination, record: Record) -> None:
        self._job = job
        self._options = job.settings.output
        self._destination = destination
        self._record = record
        self.stems = file_stems(job.settings.components)
        self.band_stems = file_stems(job.settings.bands)

    def names(self, extra: Iterable[tuple[str, str]]) -> list[str]:
        """The files of a solve, and the `extra` ones, each given by its component and its kind."""
        kinds = ["map", "alm", *["filtered-alm"] * self._options.inverse_filtered]
        components = [f"{self.stems[name]}_{kind}.fits" for name, kind in (*product(self.stems, kinds), *extra)]
        return components + [f"{stem}_residual.fits" for stem in self.band_stems.values()]

    def size(self, extra: Iterable[tuple[str, str]] = ()) -> int:
        """About how many bytes those files take."""
        problem = self._job.problem
        options = self._options
        pixels = np.prod(self._job.output_grid.shape)
        rows = {component.name: 1 if component.stokes == "I" else 3 for component in problem.components}
        values = pixels * sum(rows[name] for name in (*rows, *(name for name, _ in extra)))
        values += options.residuals * sum(np.prod(band.shape) for band in problem.bands)
        coefficients = problem.system.space.whole_size * (1 + options.inverse_filtered)
        return int(values * np.dtype(self._dtype).itemsize + _ALM_BYTES * coefficients)

    def write_map(
        self,
        solution: Solution,
        name: str,
        kind: str,
        values: np.ndarray,
        grid: Geometry,
        unit: str,
        cards: Cards | None = None,
    ) -> None:
        """A map of the component `name`."""
        if path := self._staged(self.stems[name], kind):
            header = {**self._record.component_cards(solution, name, kind), **(cards or {})}
            self._write(path, values, grid, unit, header, next(iter(self._job.settings.bands)))

    def write_alm(
        self, solution: Solution, name: str, kind: str, alm: np.ndarray, unit: str, cards: Cards | None = None
    ) -> None:
        """The coefficients of the component `name`. Those of a patch are an image."""
        if path := self._staged(self.stems[name], kind):
            cards = {**self._record.component_cards(solution, name, kind), **(cards or {})}
            cards |= {"FWHM": (0.0, "[deg] no beam"), "PIXWIN": (False, "")}
            cards["COORDSYS"] = (sky_coordinates(solution.problem.bands), "")
            pixel_size = solution.problem.bands[0].pixel_size
            if pixel_size is None:
                fits_output.write_alm(path, alm, unit=unit, cards=cards)
            else:
                fits_output.write_patch(path, alm, unit=unit, pixel_size=pixel_size, cards=cards, dtype=np.float64)

    def write_residual(self, solution: Solution, band: str, values: np.ndarray) -> None:
        if path := self._staged(self.band_stems[band], "residual"):
            grid = solution.problem.observations[solution.problem.band_index(band)].geometry
            self._write(path, values, grid, "uK_CMB", self._record.residual_cards(solution, band), band)

    @property
    def _dtype(self) -> type:
        return np.float32 if self._options.precision == "single" else np.float64

    def _staged(self, stem: str, kind: str) -> Path | None:
        folder = self._destination.folder
        return None if folder is None else folder.stage(f"{stem}_{kind}.fits")

    def _write(self, path: Path, values: np.ndarray, grid: Geometry, unit: str, cards: Cards, band: str) -> None:
        """A patch takes its place on the sky from `band`."""
        problem = self._job.problem
        cards = {"COORDSYS": (grid.coordinates or sky_coordinates(problem.bands), ""), **cards}
        if pixel_size := problem.bands[0].pixel_size:
            source = band_source(self._job.run, band)
            cards = {**fits_output.world_coordinates(source.file, source.info.hdu), **cards}
            fits_output.write_patch(path, values, unit=unit, pixel_size=pixel_size, cards=cards, dtype=self._dtype)
        elif layout := getattr(grid, "layout", None):
            fits_output.write_car(path, values, unit=unit, layout=layout, cards=cards, dtype=self._dtype)
        else:
            fits_output.write_map(path, values, unit=unit, cards=cards, dtype=self._dtype)
