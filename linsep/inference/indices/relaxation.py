"""Multi-scale stochastic relaxation (Eq. 29 to 31): draws of the indices under the basis-pursuit prior.

The chains sample exp(−E) of `pursuit`, except that λ is one number per index and level, and is drawn too (Eq. 20).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from ...operators.threads import over_ranges
from . import kernels
from .atoms import Dictionary
from .likelihood import Estimate, Likelihood, Projection
from .pursuit import Pursuit, pursue

STEP = 2.4  # in σ of an atom given all the others: the best width of a Gaussian random walk
HYPERPRIOR_RATE = 0.01  # λ has an exponential prior of mean 100
ON_BOUND = 0.5  # an index sits on a bound if this share of its draws do
R_HAT_LIMIT = 1.2
R_HAT_QUANTILE = 0.95


def disjoint_classes(atoms: sparse.csc_array) -> list[np.ndarray]:
    """Split the columns into classes within which no two share a pixel, so that a class can move all at once."""
    colours = kernels.colour(atoms.indptr, atoms.indices, atoms.shape[0])
    return [np.flatnonzero(colours == colour) for colour in range(colours.max() + 1)]


@dataclass(frozen=True)
class _Level:
    """The atoms of one width, and their place among the coefficients."""

    place: slice
    atoms: sparse.csc_array
    classes: list[np.ndarray]


class Chain:
    """One Markov chain. `beta` is (indices, pixels)."""

    def __init__(
        self, likelihood: Likelihood, levels: list[_Level], peak: Pursuit, beta: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._likelihood = likelihood
        self._levels = levels
        self._rng = rng
        self.beta = beta.T.copy()
        self._coefficients = peak.coefficients.T.copy()
        self._penalty = peak.penalty.T.copy()
        self._curvature = peak.curvature.T
        self._stretch_width = np.full((len(self.beta), len(levels)), 0.1)
        stokes, _, components, bands = likelihood.columns.shape
        self._forms = np.empty((likelihood.size, stokes, components + 1, bands))
        self._energy = np.empty(likelihood.size)
        self.accepted = self.proposed = 0

    def sweep(self, tuning: bool) -> None:
        """Offer every atom one move, and draw each λ. Proposals adapt only while `tuning`, whose draws are dropped."""
        for i in range(len(self.beta)):
            self._condition_on_others(i)
            for j, level in enumerate(self._levels):
                self._move_atoms(i, level)
                if level is not self._levels[-1]:
                    alpha = self._coefficients[i, level.place]
                    rate = HYPERPRIOR_RATE + np.abs(alpha).sum()
                    self._penalty[i, level.place] = self._rng.gamma(1 + alpha.size) / rate
                    accepted = self._stretch(i, level, self._stretch_width[i, j])
                    if tuning:
                        self._stretch_width[i, j] = min(self._stretch_width[i, j] * (1.3 if accepted else 0.82), 1)

    def _spectrum(self, i: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        index = self._likelihood.indices[i]
        return self._forms, index.table, np.array(index.bounds)

    def _energies(self, i: int, beta: np.ndarray) -> np.ndarray:
        out = np.empty_like(beta)
        over_ranges(kernels.energies, beta.size, *self._spectrum(i), beta, out, work=self._forms.size)
        return out

    def _condition_on_others(self, i: int) -> None:
        """Project the other components out once, so that χ² at a new β_i costs a few dot products."""
        likelihood = self._likelihood
        own = likelihood.indices[i].column
        columns = np.broadcast_to(likelihood.columns[:, :, own], likelihood.weight.shape)
        for k, index in enumerate(likelihood.indices):
            if k != i and index.column == own:
                columns = columns * kernels.factors(index.table, np.array(index.bounds), self.beta[k])

        def store(stokes: int, part: slice, fit: Projection) -> None:
            column = likelihood.weight[stokes, part] * columns[stokes, part]
            self._forms[part, stokes, 0] = column**2
            self._forms[part, stokes, 1] = column * fit.residual
            self._forms[part, stokes, 2:] = column[:, None] * np.delete(fit.basis, own, axis=1)

        for stokes in range(len(columns)):
            likelihood.visit(stokes, self.beta.T, partial(store, stokes), omitted=own)
        self._energy = self._energies(i, self.beta[i])

    def _move_atoms(self, i: int, level: _Level) -> None:
        alpha, penalty = self._coefficients[i, level.place], self._penalty[i, level.place]
        steps = self._rng.normal(size=alpha.size) * STEP / np.sqrt(self._curvature[i, level.place] + penalty**2 / 2)
        allowances = self._rng.exponential(size=alpha.size) - penalty * (np.abs(alpha + steps) - np.abs(alpha))
        state = (
            *self._spectrum(i),
            self.beta[i],
            self._energy,
            level.atoms.indptr,
            level.atoms.indices,
            level.atoms.data,
        )
        for atoms in level.classes:
            work = self._forms[0].size * level.atoms.nnz * atoms.size // alpha.size
            over_ranges(kernels.metropolis, atoms.size, *state, atoms, steps, allowances, work=work)
        alpha += steps
        self.accepted += int(np.count_nonzero(steps))
        self.proposed += steps.size

    def _stretch(self, i: int, level: _Level, width: float) -> bool:
        """Try (α, λ) → (sα, λ/s) for a whole level.

        Where the data say little of a level, α and λ hold each other in place, and alone they would take thousands
        of sweeps to move. The prior of α is the same after this move, and its Jacobian leaves the factor 1/s.
        """
        alpha, penalty = self._coefficients[i, level.place], self._penalty[i, level.place]
        factor = np.exp(width * self._rng.normal())
        beta = self.beta[i] + level.atoms @ ((factor - 1) * alpha)
        energy = self._energies(i, beta)
        rise = np.sum(energy - self._energy) + np.log(factor) + HYPERPRIOR_RATE * penalty[0] * (1 / factor - 1)
        if rise >= self._rng.exponential():
            return False
        alpha *= factor
        penalty /= factor
        self.beta[i] = beta
        self._energy = energy
        return True


def relax(
    likelihood: Likelihood,
    start: np.ndarray,
    dictionary: Dictionary,
    sweeps: int,
    chains: int,
    seed: int | None,
    progress: Callable[[int, int], object] | None = None,
) -> Estimate:
    """The posterior mean and σ of the indices, from chains that start at the most probable ones.

    The first third of each chain is dropped. R̂ compares the halves of what is left, within and between chains.
    """
    peak = pursue(likelihood, start, dictionary)
    centre = start + dictionary.synthesize(peak.coefficients)
    levels = [
        _Level(place, atoms, disjoint_classes(atoms))
        for place, atoms in zip(dictionary.levels, dictionary.matrices(), strict=True)
    ]
    half = sweeps // 3
    dropped = sweeps - 2 * half
    means, squares = np.zeros((2, 2 * chains, *centre.T.shape))
    draws_at_bounds = np.zeros((2, *centre.shape), np.int32)
    accepted = proposed = 0
    for number, rng in enumerate(np.random.default_rng(seed).spawn(chains)):
        chain = Chain(likelihood, levels, peak, centre, rng)
        for sweep in range(sweeps):
            chain.sweep(tuning=sweep < dropped)
            if sweep >= dropped:
                segment = 2 * number + (sweep - dropped) // half
                change = (np.clip(chain.beta.T, *likelihood.bounds) - centre).T
                draws_at_bounds += likelihood.at_bounds(chain.beta.T)
                means[segment] += change / half
                squares[segment] += change**2 / half
            if progress:
                progress(number * sweeps + sweep + 1, chains * sweeps)
        accepted += chain.accepted
        proposed += chain.proposed

    within = np.maximum((squares - means**2).mean(axis=0), 1e-30)
    variance = within + means.var(axis=0, ddof=1)
    r_hat = np.sqrt(variance / within * (half - 1) / half).T
    informative = r_hat[likelihood.spare_bands > 0]
    converged = bool(np.all(np.quantile(informative, R_HAT_QUANTILE, axis=0) < R_HAT_LIMIT))
    beta = np.clip(centre + means.mean(axis=0).T, *likelihood.bounds)
    at_bounds = draws_at_bounds > ON_BOUND * 2 * half * chains
    return Estimate(beta, chains * sweeps, converged, np.sqrt(variance).T, r_hat, accepted / proposed, at_bounds)
