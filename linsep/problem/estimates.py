"""A problem's estimates of spectral indices and of power spectra."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ..inference.indices import IndexFit, IndexOptions, fit_indices
from ..model.component import Component
from ..operators.groups import collective
from ..solution import Solution
from .solving import Solving


class Estimates(Solving):
    """The part of `Problem` that measures the components' spectra, in frequency and in l."""

    @collective
    def fit_indices(
        self,
        names: str | Sequence[str],
        *,
        method: str = "sparse",
        stokes: str | None = None,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        spread: Mapping[str, float] | None = None,
        patch_size: float = 10.0,
        fwhm: float | None = None,
        sweeps: int = 200,
        chains: int = 2,
        seed: int = 0,
        progress: Callable[[int, int], object] | None = None,
        tol: float = 0.1,
        maxiter: int | None = None,
    ) -> IndexFit:
        """Fit maps of the SEDs' parameters, starting from their present values, and solve the problem at those maps.

        Args:
            names: "dust" stands for that component's index β, and "dust.temperature" for its temperature in K.
            method: "sparse" (the most probable map under the basis-pursuit prior), "relaxation" (its posterior mean,
                with errors), "pyramid" (coarse to fine), or one value per "global" map, per "patches" or per "pixel".
            stokes: "I", "QU" or "IQU": the maps that are fitted. The default is "I" if there is intensity, else "QU".
            bounds: (lower, upper) by name. The defaults are the usual ranges, and widen where the data ask for it.
            spread: By name, the rms by which the parameter is expected to vary over the sky.
            patch_size: In degrees.
            fwhm: Smooth the bands to at least this beam, in arcmin, and fit on pixels to match.
            sweeps: The length of each chain of "relaxation".
            chains: How many chains it runs.
            seed: For "relaxation".
            progress: Called with the work done and the work expected.
            tol: For the final solve.
            maxiter: For the final solve.

        Raises:
            ConvergenceError: If a minimisation or the final solve stops short. Its `last` is the `IndexFit` so far.
        """
        options = IndexOptions(
            method=method,
            stokes=stokes,
            bounds=bounds,
            spread=spread,
            patch_size=patch_size,
            fwhm=fwhm,
            sweeps=sweeps,
            chains=chains,
            seed=seed,
            progress=progress,
            tol=tol,
            maxiter=maxiter,
        )

        def solve(components: list[Component]) -> Solution:
            return self.with_components(components).solve(tol, maxiter)

        return fit_indices(self.posterior, names, options, solve)
