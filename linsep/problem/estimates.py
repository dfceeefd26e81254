"""A problem's estimates of spectral indices and of power spectra."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from ..inference.indices import IndexFit, IndexOptions, fit_indices
from ..inference.spectra import BandPowers, SpectrumEstimator, estimate_spectra
from ..model.component import Component
from ..operators.groups import collective
from ..solution import Solution
from .solving import Solving


class Estimates(Solving):
    """The part of `Problem` that measures the components' spectra, in frequency and in l."""

    @collective
    def estimate_spectra(
        self,
        edges: Mapping[str, ArrayLike],
        seed: int = 0,
        *,
        probes: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> BandPowers:
        """Quadratic maximum-likelihood band powers in TT, EE, BB, TE, TB and EB, as far as the bands hold them.

        Other components are marginalised under their priors, and so are offsets and templates. The priors of the
        named components only weigh the data; where the data contradict one, better weights are found.

        Args:
            edges: By component, rising multipoles. Bin b holds edges[b] ≤ l < edges[b + 1].
            seed: Of the random probes that measure the noise bias and the Fisher matrix.
            probes: About the most solves to spend on those. The default is 56 on large maps and more on small ones.
                Without it, a problem of up to 5,000 unknowns is done exactly, with no probes.
            progress: Called with the work done and the most that may be needed.

        Returns:
            D_l in each component's unit squared, with its covariance and windows.
        """
        self.require_memory("estimate_spectra")
        return estimate_spectra(self.posterior, edges, seed, probes, progress)

    @collective
    def estimate_spectra_many(
        self,
        edges: Mapping[str, ArrayLike],
        data: Iterable[Iterable[Any]],
        seed: int = 0,
        *,
        probes: int | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> Iterator[BandPowers]:
        """`estimate_spectra` for many data sets, such as simulations, at one solve each after a shared set-up.

        The priors weigh every data set as they are, so the errors are those of skies with the priors' spectra.

        Args:
            data: Each data set is one map per band, as for `solve`. They are read a batch at a time.

        Returns:
            An iterator over the band powers, in order.
        """
        self.require_memory("estimate_spectra")
        estimator = SpectrumEstimator(self.posterior, edges, seed, probes, progress)
        return estimator.estimate_many(self.system.rhs(self._vectors(self._checked_data(maps))) for maps in data)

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
            seed: For "relaxation", and for the simulations of noise that is not white.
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
