"""ln det K.

The good preconditioner has no known determinant. One that has, P, leaves a condition number as large as the
signal-to-noise ratio under a mask, and Lanczos needs its root in steps. So the prior is first stiffened until P is
good, and the way back is an integral of traces, which can use the good preconditioner:

    ln det K = ln det(F + eᵀS) − ∫₀ᵀ tr[(F + eᵗS)⁻¹ eᵗS] dt
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ...posterior import Posterior
from ...solvers.cg import ConjugateGradient
from ...solvers.lockstep import Task
from ...solvers.logdet import probe_logarithm
from ...solvers.trace import probe_inverse
from .basis import Basis, basis_of
from .basis.base import factorised
from .local_model import Regions, residual_projector
from .solves import in_step

METHODS = ("auto", "lanczos", "path")
PATH_ABOVE = 3e3  # the condition number from which the path is cheaper than Lanczos alone
PATH_ENDS_AT = 30.0
NODE_SPACING = 1.6  # the integrand's poles are π from the axis, so Gauss-Legendre errs by about exp(−4π / spacing)
LANCZOS, PATH = 4, 5  # labels of the random streams


class Determinant:
    """Draws estimates of ln det K. `each` is called with every application of K.

    Attributes:
        length: T, which is zero for Lanczos alone. Models that share it, and a seed, share much of their error.
    """

    def __init__(self, posterior: Posterior, method: str, seed: int, each: Callable[[], None]) -> None:
        self._posterior = posterior
        self._seed = seed
        self._each = each
        self.basis = basis_of(posterior.system)
        self._regions = Regions.of(self.basis)
        condition = self._condition()
        by_path = condition > {"auto": PATH_ABOVE, "lanczos": np.inf, "path": PATH_ENDS_AT}[method]
        self.length = float(np.log(condition / PATH_ENDS_AT)) if by_path else 0.0

    def _condition(self) -> float:
        """About that of P⁻¹K among the held modes: how far the worst region falls short of the mean weight."""
        basis = self.basis
        precision = np.einsum("lij,lij->lj", basis.root, basis.root)
        _, responses = self._stiffened(0.0)
        diagonals = np.array([(response**2).sum(axis=1) + precision for response in responses])[:, basis.held]
        return float(np.max(self._regions.area @ diagonals / diagonals, initial=1))

    def sample(self, numbers: range, bias: float) -> np.ndarray:
        """(probe, 2): each one's estimate, and the bias that is left in it."""
        share = bias / 2 if self.length else bias
        total = np.array(in_step(self._posterior, numbers, lambda number: [self._anchor(number, share)]))
        if self.length:
            nodes, weights = np.polynomial.legendre.leggauss(int(self.length / NODE_SPACING) + 2)
            for index, (node, weight) in enumerate(zip(nodes, weights, strict=True)):
                traces = self._traces(self.length * (node + 1) / 2, index, numbers, share / self.length)
                total += self.length * weight / 2 * traces * [-1, 1]
        return total

    def _stiffened(self, stiffness: float) -> tuple[Basis, list[np.ndarray]]:
        """The basis with a stiffer prior, and its whitened response in each region."""
        basis = basis_of(self.basis.stiffened(np.exp(stiffness))) if stiffness else self.basis
        return basis, [basis.whitened_response(depths * basis.weights) for depths in self._regions.depths]

    @cached_property
    def _anchor(self) -> Callable[[int, float], Task[tuple[float, float]]]:
        """The task of one probe at the stiff end, given its number and its bias: Lanczos on P⁻¹K."""
        basis, responses = self._stiffened(self.length)
        reference = basis.reference()
        lanczos = ConjugateGradient(basis.system.matrix, reference.inverse)
        tables = np.array([basis.root.mT @ basis.root + response.mT @ response for response in responses])
        control = _control(basis, self._regions, _logarithms(tables, self._regions.area))

        def probe(number: int, bias: float) -> Task[tuple[float, float]]:
            signs = basis.signs(self._seed, number, LANCZOS)
            value, left = yield from probe_logarithm(lanczos, reference.root.apply(signs), bias, self._each)
            return reference.log_determinant + value - basis.has_even_reference * control(signs), left

        return probe

    def _traces(self, stiffness: float, node: int, numbers: range, bias: float) -> np.ndarray:
        """tr(K⁻¹S) at one node. Each node has its own probes, so that their errors average out along the path."""
        basis, responses = self._stiffened(stiffness)
        system = basis.system
        solver = self._posterior.with_system(system).solver
        fields = len(basis.fields)
        tables = np.array([np.eye(fields) - residual_projector(basis, own)[:, :fields, :fields] for own in responses])
        control = _control(basis, self._regions, tables)

        def probe(number: int) -> Task[tuple[float, float]]:
            signs = basis.signs(self._seed, number, PATH, node)
            value, left = yield from probe_inverse(solver, system.prior.root.apply_adjoint(signs), bias, self._each)
            return value - control(signs), left

        return np.array(in_step(self._posterior, numbers, lambda number: [probe(number)]))


def _logarithms(tables: np.ndarray, area: np.ndarray) -> np.ndarray:
    """For each region's table of K, that of ln(R⁻¹KR⁻ᵀ), where RRᵀ is their mean."""
    inverse, root, _ = factorised(np.tensordot(area, tables, 1))
    whitener = root.mT @ inverse
    values, vectors = np.linalg.eigh(whitener @ tables @ whitener.mT)
    return vectors * np.log(np.where(values > 1e-14, values, 1))[..., None, :] @ vectors.mT


def _control(basis: Basis, regions: Regions, tables: np.ndarray) -> Callable[[np.ndarray], float]:
    """By how much ωᵀMω should exceed tr M for signs ω, if M is one of the `tables` in each region. Its mean is zero."""
    coverage = (regions.depths > 0).mean(axis=1)
    mean = float(regions.area @ coverage)
    weights = regions.area * (coverage - mean)
    spread = weights @ coverage
    slope = np.tensordot(weights / spread if spread > 1e-12 else 0 * weights, tables, 1)
    operator, trace = basis.by_coverage(np.tensordot(regions.area, tables, 1) - mean * slope, slope, mean)
    return lambda signs: operator.domain.dot(signs, operator.apply(signs)) - trace
