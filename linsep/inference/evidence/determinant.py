"""ln det K.

The good preconditioner has no known determinant. One that has, P, leaves a condition number as large as the
signal-to-noise ratio under a mask, and Lanczos needs its root in steps. So the prior is first stiffened until P is
good, and the way back is an integral of traces, which can use the good preconditioner:

    ln det K = ln det(F + eᵀS) − ∫₀ᵀ tr[(F + eᵗS)⁻¹ eᵗS] dt
"""

from functools import partial

import numpy as np

from ...operators.base import BlockDiagonal, FromFunctions, Operator
from ...operators.harmonic import PerDegree
from ...operators.patch import Patch
from ...operators.per_pixel import PerPixel
from ...solvers.cg import ConjugateGradient
from ...solvers.logdet import Reference, probe_logarithm
from ...solvers.sampling import Estimate, average, generator
from ...solvers.trace import probe_inverse
from ...system import HarmonicSystem, PixelSystem, System
from .local_model import LocalModel
from .surface import Surface

METHODS = ("auto", "lanczos", "path")
PATH_ABOVE = 3e3  # the condition number from which the path is cheaper than Lanczos alone
PATH_ENDS_AT = 30.0
NODE_SPACING = 1.6  # the integrand's poles are π from the axis, so Gauss-Legendre errs by about exp(−4π / spacing)
LANCZOS_PROBE, PATH_PROBE = 3, 4  # labels of the random streams


def log_determinant_of(
    surface: Surface, method: str, seed: int, accuracy: float | None, probes: int | None
) -> Estimate:
    condition, groups = _condition(surface), surface.posterior.groups
    harmonic = isinstance(surface.posterior.system, HarmonicSystem)
    by_path = harmonic and condition > {"auto": PATH_ABOVE, "lanczos": np.inf, "path": PATH_ENDS_AT}[method]
    length = float(np.log(condition / PATH_ENDS_AT)) if by_path else 0.0
    nodes, weights = np.polynomial.legendre.leggauss(int(length / NODE_SPACING) + 2) if by_path else ((), ())
    stiffer = np.append(-np.ones(surface.basis.rank.size), np.zeros(surface.bands))
    anchor = surface.system(length * stiffer)
    reference = reference_for(anchor)
    lanczos = ConjugateGradient(anchor.matrix, reference.inverse)

    def at_anchor(bias: float, number: int) -> tuple[float, float]:
        vector = reference.root.apply(anchor.space.signs(generator(seed, number, LANCZOS_PROBE)))
        value, left = probe_logarithm(lanczos, vector, bias, surface.tick)
        return reference.log_determinant + value, left

    def along_path(index: int, numbers: range, bias: float) -> np.ndarray:
        """Each node has its own probes, so that their errors average out along the path."""
        point = length * (nodes[index] + 1) / 2 * stiffer
        system, basis = surface.system(point), surface.basis
        solver = surface.solver(system)
        table = basis.held[:, :, None] * np.eye(len(system.fields))
        table = table - LocalModel.of(system, basis, surface.regions).determined
        control, known = basis.operator(table), basis.multiplicity @ np.einsum("lii->l", table)

        def probe(number: int) -> tuple[float, float]:
            signs = system.space.signs(generator(seed, number, PATH_PROBE, index))
            value, left = probe_inverse(solver, system.prior.root.apply_adjoint(signs), bias, surface.tick)
            return -(known + value - system.space.dot(signs, control.apply(signs))), left

        return length * weights[index] / 2 * np.array(groups.map(probe, numbers))

    def sample(numbers: range, bias: float) -> tuple[list[float], float]:
        total = np.array(groups.map(partial(at_anchor, bias / (2 if by_path else 1)), numbers))
        for index in range(len(nodes)):
            total += along_path(index, numbers, bias / 2 / length)
        return total[:, 0].tolist(), float(total[:, 1].max())

    return average(sample, anchor.space.whole_size, accuracy, probes)


def _condition(surface: Surface) -> float:
    """About that of P⁻¹K among the held modes: how far the worst region falls short of the mean weight."""
    basis, regions = surface.basis, surface.regions
    root = basis.root(surface.posterior.system)
    precision = np.einsum("lij,lij->lj", root, root)
    weight = np.einsum("pr,lrf->plf", regions.weights, basis.response**2) + precision
    return float(np.max((np.tensordot(regions.area, weight, 1)[basis.held] / weight[:, basis.held]), initial=1))


def _factorised(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inverse, a root and ln det of each block, leaving out the rows whose diagonal is zero."""
    norm = np.sqrt(np.einsum("...ii->...i", blocks))
    live = norm > 0
    norm = np.where(live, norm, 1)
    lower = np.linalg.cholesky(
        blocks / norm[:, :, None] / norm[:, None, :] + (1e-14 + ~live[:, None]) * np.eye(len(norm.T))
    )
    whitener = np.linalg.inv(lower) * (live / norm)[:, None, :]
    log_determinants = 2 * np.log(np.einsum("...ii->...i", lower) * norm).sum(axis=1)
    return whitener.mT @ whitener, lower * (live * norm)[:, :, None], log_determinants


def reference_for(system: System) -> Reference:
    """P: K with each band's weight spread evenly over the sky, or failing that, with each pixel on its own."""
    if isinstance(system, HarmonicSystem):
        inverse, root, logarithms = _factorised(system.uniform.even_table)
        known = float(system.modes.multiplicity @ logarithms)
        return Reference(PerDegree(inverse, system.space), PerDegree(root, system.space), known)
    assert isinstance(system, PixelSystem)
    geometry, live, theta = system.geometry, system.flat.live, np.diag(system.prior.theta)
    if isinstance(geometry, Patch) and live.all():
        blocks = system.information.mean(axis=2) + system.prior.laplacian.eigenvalues[:, None, None] ** 2 * theta
        inverse, root, logarithms = _factorised(blocks)
        dct = BlockDiagonal([geometry.synthesis(geometry.lmax)] * len(theta))
        pair: list[Operator] = [dct @ PerDegree(t * geometry.pixel_area, dct.domain) @ dct.T for t in (inverse, root)]
    else:
        blocks = (system.information.transpose(2, 0, 1) + 0.8 * theta) * (live.T[:, :, None] & live.T[:, None, :])
        inverse, root, logarithms = _factorised(blocks)
        pair = [PerPixel(table.transpose(1, 2, 0), geometry.pixels) for table in (inverse, root)]
    return _without_lost_modes(Reference(pair[0], pair[1], float(logarithms.sum())), system)


def _without_lost_modes(reference: Reference, system: PixelSystem) -> Reference:
    """P on the subspace Qᵀx = 0 that offsets leave to the components, where det P gains the factor det(QᵀP⁻¹Q)."""
    if system.absorbed is None or not system.absorbed.lost_count:
        return reference
    space, projector, rng = system.space, system.absorbed.projector, np.random.default_rng(0)
    trials = [space.normal(rng) for _ in range(system.absorbed.lost_count)]
    constraints = np.linalg.qr(np.column_stack([x - projector.apply_adjoint(x) for x in trials])).Q.T
    images = np.array([reference.inverse.apply(np.ascontiguousarray(row)) for row in constraints])
    gram = images @ constraints.T
    solved = np.linalg.solve(gram, images)

    def project(r: np.ndarray) -> np.ndarray:
        return r - (solved @ r) @ constraints

    inverse = FromFunctions(space, space, project, lambda x: x - (constraints @ x) @ solved)
    known = reference.log_determinant + float(np.linalg.slogdet(gram)[1])
    return Reference(inverse.T @ reference.inverse @ inverse, inverse @ reference.root, known)
