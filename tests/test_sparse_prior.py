"""Priors that are given as sparse matrices on the pixels."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
from dense import distance
from dense_pixels import PATCH, SPHERE, dense_laplacian, pixel_sky
from scipy import sparse

import linsep as ls
from linsep.operators.patch import Patch
from linsep.operators.sparse_precision import SparsePrecision


def graph_laplacian(shape, along_rows=1.0):
    rows, columns = (np.diff(np.eye(size), axis=0) for size in shape)
    return sparse.kronsum(along_rows * sparse.csr_array(columns.T @ columns), sparse.csr_array(rows.T @ rows), "csr")


def matrices(shape):
    graph = graph_laplacian(shape)
    weights = sparse.diags_array(np.exp(np.linspace(-2, 2, graph.shape[0])))
    return {
        "graph": graph,
        "anisotropic": graph_laplacian(shape, 0.05),
        "weighted": graph @ weights @ graph / 10,
        "proper": graph + 0.1 * sparse.eye_array(graph.shape[0]),
    }


def dense_system(bands, components, priors):
    mixing = np.array([component.sed for component in components]).T
    k, b = scipy.linalg.block_diag(*priors), 0
    for band, row in zip(bands, mixing, strict=True):
        weights = (band.mask / band.variance).ravel()
        k = k + np.kron(np.outer(row, row), np.diag(weights))
        b = b + np.kron(row, weights * band.data.ravel())
    return k, b


@pytest.mark.parametrize("name", matrices(PATCH))
def test_the_root_the_rank_and_the_determinant(name):
    matrix = matrices(PATCH)[name].toarray()
    precision = SparsePrecision(matrix, Patch(PATCH, 10.0))
    root, values = precision.root.dense(), np.linalg.eigvalsh(matrix)
    np.testing.assert_allclose(root.T @ root, matrix, atol=1e-9)
    assert precision.rank == np.count_nonzero(values > 1e-10)
    assert precision.log_determinant[0] == pytest.approx(np.log(values[values > 1e-10]).sum(), abs=1e-3)


@pytest.mark.parametrize(("shape", "name"), [*((PATCH, name) for name in matrices(PATCH)), (SPHERE, "graph")])
def test_a_sparse_prior_beside_a_laplacian_one(shape, name):
    bands, components = pixel_sky(shape, (0.5, 2.0))
    matrix = matrices(shape if shape == PATCH else (12, 16))[name]
    components[0] = replace(components[0], prior=ls.SparsePrior(matrix, 0.5))
    k, b = dense_system(
        bands, components, [0.5 * matrix.toarray(), 2 * dense_laplacian(shape) @ dense_laplacian(shape)]
    )
    solution = ls.Problem(bands, components).solve()
    assert distance(k, b, solution.x) <= solution.error


@pytest.mark.parametrize("name", ["graph", "proper"])
def test_draws_and_the_evidence(name):
    bands, (component,) = pixel_sky(PATCH, (0.5,))
    matrix = matrices(PATCH)[name]
    problem = ls.Problem(bands, replace(component, prior=ls.SparsePrior(matrix, 0.5)))
    values = np.linalg.eigvalsh(matrix.toarray())
    held = values[values > 1e-10]

    def log_evidence(theta):
        k, b = dense_system(bands, [component], [theta * matrix.toarray()])
        noise = sum(np.sum((x.data**2 / x.variance + np.log(2 * np.pi * x.variance))[x.mask]) for x in bands)
        volume = np.log(theta * held).sum() - np.linalg.slogdet(k)[1] + (len(k) - len(held)) * np.log(2 * np.pi)
        return (b @ np.linalg.solve(k, b) - noise + volume) / 2

    k, b = dense_system(bands, [component], [0.5 * matrix.toarray()])
    white = (np.array([draw.x for draw in problem.sample(16)]) - np.linalg.solve(k, b)) @ np.linalg.cholesky(k)
    assert (white**2).mean() == pytest.approx(1, abs=0.08)
    found = problem.log_evidence()
    assert abs(found.value - log_evidence(0.5)) < 4 * found.error < 6
    fit, thetas = problem.maximize_evidence(), np.geomspace(0.02, 5, 140)
    best = thetas[np.argmax([log_evidence(theta) for theta in thetas])]
    assert abs(np.log(fit.theta["cmb"] / best)) < 0.7 * fit.theta_error["cmb"]


@pytest.mark.parametrize("name", ["anisotropic", "weighted"])
def test_multigrid_keeps_the_iterations_low_in_a_wide_hole(name):
    bands, components = pixel_sky((96, 96), (0.05,))
    problem = ls.Problem(bands, replace(components[0], prior=ls.SparsePrior(matrices((96, 96))[name], 0.05)))
    solution = problem.solve()
    error = solution.x - problem.solve(1e-4).x
    assert error @ (problem.system.matrix @ error) <= solution.error**2
    assert solution.iterations <= 40


@pytest.mark.parametrize(
    ("matrix", "change", "cause"),
    [
        (sparse.eye_array(5), {}, "has shape"),
        (sparse.eye_array(187) + sparse.eye_array(187, k=1), {}, "not symmetric"),
        (-graph_laplacian(PATCH), {}, "not positive"),
        (graph_laplacian(PATCH), {"fwhm": 30.0}, "needs pixel unknowns"),
        (sparse.diags_array(1.0 * (np.arange(187) < 5)), {}, "undetermined"),
    ],
)
def test_refusals_name_the_component(matrix, change, cause):
    bands, (component,) = pixel_sky(PATCH, (0.5,), **change)
    with pytest.raises(ls.InputError, match=f"(?=.*'cmb').*{cause}"):
        ls.Problem(bands, replace(component, prior=ls.SparsePrior(matrix)))
