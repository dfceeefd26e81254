"""The stated error bounds the true one, on random combinations of all that can leave a mode weak."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st

import linsep as ls
from linsep.preconditioners import base

PATCH = (7, 9)
FEATURES = ["mask", "masks differ", "faint pixels", "offsets", "template", "free modes", "beam", "warm start"]


def random_problem(kind, features, brightness, rng):
    """One or two components in two bands. The data need not come from the prior, so they are a sum of patterns."""
    flat = kind.endswith("patch")
    shape = PATCH if flat else (3, 192) if kind == "polarised" else (192,)
    position = np.indices(PATCH).reshape(2, -1) / 4 - 1 if flat else np.array(hp.pix2vec(4, np.arange(192)))
    area = np.radians(1) ** 2 if flat else hp.nside2pixarea(4)

    def pattern():
        return np.sin(rng.normal(0, 2, len(position)) @ position + rng.uniform(0, 6)).reshape(PATCH if flat else -1)

    components = []
    for name, column in list(zip("ab", ([1.0, 1.0], [0.2, 3.0]), strict=True))[: rng.integers(1, 3)]:
        ell = np.arange(260.0 if flat else 6.0 if kind == "polarised" else 10.0)
        cl = brightness * area * (1 + ell / (25 if flat else 1)) ** rng.uniform(-4, -1)
        if "free modes" in features:
            cl[: 2 if flat else rng.integers(1, 4)] = np.inf
        if kind == "polarised":
            finite = np.where(np.isinf(cl), cl[-1], cl)
            cl = np.array([cl, 0.1 * finite, 1e-3 * finite, 0.1 * finite])
        prior = ls.LaplacianPrior(1 / brightness) if kind.startswith("pixel") else ls.HarmonicPrior(cl)
        components.append(ls.Component(name, column, prior))

    skies = [brightness**0.5 * pattern() * pattern() for _ in components]
    shared = pattern() > (-0.5 if "mask" in features else -2)
    bands = []
    for index in range(2):
        variance = np.exp(pattern())
        if "faint pixels" in features and index == 0:
            variance.flat[rng.integers(variance.size, size=2)] *= 10 ** rng.uniform(4, 14)
        signal = sum(c.sed[index] * sky for c, sky in zip(components, skies, strict=True))
        band = ls.Band(
            frequency=100.0 + index,
            data=signal + np.sqrt(variance) * rng.normal(size=shape),
            variance=variance,
            mask=shared & (rng.random(shared.shape) > (0.1 if "masks differ" in features else 0)),
            pixel_size=60.0 if flat else None,
            offsets="offsets" in features,
        )
        if "template" in features:
            band = replace(band, templates={"t": np.exp(pattern())})
        if "beam" in features and not kind.startswith("pixel"):
            band = replace(band, fwhm=rng.uniform(1, 3) * np.degrees(area**0.5) * 60)
        bands.append(band)
    return ls.Problem(bands, components, padding=1 if kind == "patch" else None)


def true_error(system, x):
    """By a dense solve for the residual, on the subspace that is solved for."""
    restriction = system.restriction.dense()
    k = restriction.T @ system.matrix.dense() @ restriction
    residual = restriction.T @ (system.rhs() - system.matrix @ x)
    scale = np.divide(1, np.sqrt(np.diag(k)), out=np.zeros(len(k)), where=np.diag(k) > 0)
    values, vectors = np.linalg.eigh(k * np.outer(scale, scale))
    kept = values > 1e-14 * values[-1]
    return np.linalg.norm(vectors[:, kept].T @ (scale * residual) / np.sqrt(values[kept]))


@pytest.mark.parametrize("may_factorise", [True, False])
@settings(
    max_examples=20, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(
    kind=st.sampled_from(["sphere", "polarised", "patch", "pixel patch", "pixel sphere"]),
    features=st.sets(st.sampled_from(FEATURES), min_size=2),
    log_brightness=st.integers(-1, 7),
    seed=st.integers(0, 2**16),
)
def test_random_problems(monkeypatch, may_factorise, kind, features, log_brightness, seed):
    if not may_factorise:  # as for a large problem
        monkeypatch.setattr(base, "LARGEST_FACTORISED", 0)
    rng = np.random.default_rng(seed)
    try:
        problem = random_problem(kind, features, 10.0**log_brightness, rng)
    except ls.InputError:
        assume(False)
    start = problem.with_components(problem.components).solve(30.0).x if "warm start" in features else None
    solution = problem.solve(start=start)
    assert true_error(problem.system, solution.x) <= max(solution.error, 1e-3) <= 0.1


def test_a_faint_pixel_in_one_band(monkeypatch):
    monkeypatch.setattr(base, "ALWAYS_PROBED", 0)
    monkeypatch.setattr(base, "LARGEST_FACTORISED", 0)
    rng = np.random.default_rng(0)
    variance = np.ones((2, *PATCH))
    variance[0, 3, 4] = 1e12
    sky = 1e4 * rng.normal(size=(2, *PATCH))
    mixing = np.array([[1.0, 1.0], [1.0, 10.0]])
    data = np.einsum("bc,cyx->byx", mixing, sky) + rng.normal(size=variance.shape)
    bands = [ls.Band(frequency=100.0 + i, data=data[i], variance=variance[i], pixel_size=60.0) for i in range(2)]
    prior = ls.HarmonicPrior(np.full(260, 1e8 * np.radians(1) ** 2))
    problem = ls.Problem(bands, [ls.Component(n, c, prior) for n, c in zip("ab", mixing.T, strict=True)], padding=0)
    solution = problem.solve()
    assert true_error(problem.system, solution.x) <= solution.error


def test_a_small_problem_that_cg_finds_hard_is_factorised():
    problem = random_problem("patch", {"mask", "masks differ", "beam"}, 1e10, np.random.default_rng(1))
    solution = problem.solve()
    assert true_error(problem.system, solution.x) <= 0.1
    assert solution.iterations <= 3
