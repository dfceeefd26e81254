"""Eq. 9, prior means, and fitted offsets and templates."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
from dense import Dense, dct_basis, degrees, distance, sphere_sky, synthesis, to_alm, to_real
from numpy.testing import assert_allclose

import linsep as ls

ELL = degrees(10)
T = np.random.default_rng(7).normal(size=ELL.size) * 3 / (1 + ELL)


def on_dust(values):
    return np.concatenate([np.zeros(15**2), values])


@pytest.mark.parametrize("form", ["alm", "map", "beamed"])
def test_the_papers_coupling(form):
    bands, (cmb, dust) = sphere_sky()
    coupling, beam = -0.5 * np.arange(1, 12), hp.gauss_beam(0.2, 10)
    given = {
        "alm": {"alm": to_alm(T, 10)},
        "map": {"map": synthesis(16, 10) @ T},
        "beamed": {"map": synthesis(16, 10) @ (T * beam[ELL]), "beam": beam},
    }[form]
    solution = ls.Problem(bands, [cmb, replace(dust, template=ls.Template(coupling=coupling, **given))]).solve(0.01)
    dense = Dense(bands, [cmb, dust])
    assert dense.error(solution, dense.rhs - on_dust(coupling[ELL] * T)) <= 0.01


def test_a_correlation_gives_the_coupling_and_the_reduced_spectrum():
    bands, (cmb, dust) = sphere_sky()
    r, own, cl = np.linspace(0.95, -0.3, 11), 9 / np.arange(1, 12) ** 2, dust.prior.cl[:11]
    template = ls.Template(alm=to_alm(T, 10), correlation=r, cl=own)
    solution = ls.Problem(bands, [cmb, replace(dust, template=template)]).solve(0.01)
    dense = Dense(bands, [cmb, replace(dust, prior=ls.HarmonicPrior(cl * (1 - r**2)))])
    coupling = -r / ((1 - r**2) * np.sqrt(cl * own))
    assert dense.error(solution, dense.rhs - on_dust(coupling[ELL] * T)) <= 0.01


@pytest.mark.parametrize("mean", [to_alm(T, 10), synthesis(16, 10) @ T])
def test_a_prior_mean(mean):
    bands, (cmb, dust) = sphere_sky()
    dense = Dense(bands, [cmb, dust])
    solution = ls.Problem(bands, [cmb, replace(dust, mean=mean)]).solve(0.01)
    assert dense.error(solution, dense.rhs + dense.precision * on_dust(T)) <= 0.01


def test_a_component_that_is_pinned_to_its_mean_is_still_subtracted():
    bands, (cmb, dust) = sphere_sky()
    components = [
        replace(cmb, prior=ls.HarmonicPrior(cmb.prior.cl[:5]), lmax=4),
        replace(dust, prior=ls.HarmonicPrior(np.full(11, 1e-20)), mean=to_alm(T, 10)),
    ]
    found = ls.Problem(bands, components).solve(0.01)
    cleaned = [
        replace(b, data=b.data - sed * synthesis(hp.get_nside(b.data), 10) @ (b.beam[ELL] * T))
        for b, sed in zip(bands, dust.sed, strict=True)
    ]
    assert Dense(cleaned, components[:1]).error(found) <= 0.01


@pytest.mark.parametrize("geometry", ["sphere", "patch"])
def test_a_template_with_r_of_09_cuts_the_squared_error_from_050_to_016(geometry):
    """C = Cᵗ = N = 1 per mode. The template's unit is arbitrary and its spectrum is measured."""
    rng = np.random.default_rng(0)
    if geometry == "sphere":
        s, other = rng.normal(size=(2, 97**2))
        area, lmax = 4 * np.pi / 49152, 96
        sky, t = (hp.alm2map(to_alm(x, 96), 64) for x in (s, 0.9 * s + 0.19**0.5 * other))
        where = {}
    else:
        area, lmax, where = np.radians(1.0) ** 2, None, {"pixel_size": 60.0}
        sky, other = rng.normal(size=(2, 80, 110)) / area**0.5
        t = 0.9 * sky + 0.19**0.5 * other
    band = ls.Band(frequency=100, data=sky + rng.normal(size=sky.shape) / area**0.5, variance=1 / area, **where)
    for template, expected in [(None, 0.5), (ls.Template(map=37 * t, correlation=0.9), 0.16)]:
        component = ls.Component("sky", [1.0], ls.HarmonicPrior(np.ones((lmax or 252) + 1)), lmax, template)
        found = ls.Problem([band], [component], padding=0).solve().map("sky")
        error = area * np.sum((found - sky) ** 2) / (sky.size if lmax is None else s.size)
        assert error == pytest.approx(expected, rel=0.05)


def test_the_zero_level_of_a_template_whose_power_is_measured_does_not_matter():
    bands, (cmb, dust) = sphere_sky()
    t = synthesis(16, 10) @ T
    plain, raised = (
        ls.Problem(bands, [cmb, replace(dust, template=ls.Template(map=values, correlation=0.9))]).system
        for values in (t, t + 1000)
    )
    assert np.abs(plain.mean).max() > 1
    assert_allclose(raised.mean, plain.mean, atol=1e-3)


def test_eq_9_on_a_masked_oblong_patch():
    rng, shape = np.random.default_rng(0), (7, 10)
    data, t, mask = *rng.normal(size=(2, *shape)), rng.random(shape) > 0.3
    basis, _ = dct_basis(shape, 60.0)
    band = ls.Band(frequency=100, data=data, variance=0.5, mask=mask, pixel_size=60.0)
    sky = ls.Component("sky", [1.0], ls.HarmonicPrior(np.full(225, 1e-3)), template=ls.Template(map=t, coupling=-900.0))
    solution = ls.Problem([band], [sky], padding=0).solve(0.01)
    matrix = basis.T @ (2 * mask.reshape(-1, 1) * basis) + 1e3 * np.eye(70)
    rhs = basis.T @ (2 * mask * data).ravel() + 900 * np.linalg.solve(basis, t.ravel())
    assert distance(matrix, rhs, solution.alm["sky"].ravel()) <= 0.01


def test_bad_templates():
    bands, (cmb, dust) = sphere_sky()
    for r in (1.0, [0.5, -1.2], np.nan):
        with pytest.raises(ls.InputError, match=r"\|r\| < 1"):
            ls.Template(map=np.ones(768), correlation=r)
    for unit in (1e-3, 1e3):
        slip = ls.Template(alm=to_alm(unit * T, 10), correlation=0.5, cl=9 / np.arange(1, 12) ** 2)
        with pytest.raises(ls.InputError, match=r"'dust'.*times the power of its `cl`"):
            ls.Problem(bands, [cmb, replace(dust, template=slip)])
    for hole in (np.nan, hp.UNSEEN):
        holed = np.where(np.arange(768) == 5, hole, 1.0)
        with pytest.raises(ls.InputError, match=r"'dust'.*1 NaN, infinite or UNSEEN"):
            ls.Problem(bands, [cmb, replace(dust, template=ls.Template(map=holed, correlation=0.5))])
        with pytest.raises(ls.InputError, match=r"353 GHz.*template 'co' has 1 NaN"):
            ls.Problem([*bands[:2], replace(bands[2], mask=None, templates={"co": holed})], [cmb, dust])
    with pytest.raises(ls.InputError, match=r"353 GHz.*'flat'.*undetermined"):
        ls.Problem([*bands[:2], replace(bands[2], offsets=True, templates={"flat": np.ones(768)})], [cmb, dust])


def zero_levels(band):
    return np.column_stack([np.ones(band.data.size), *hp.pix2vec(hp.get_nside(band.data), np.arange(band.data.size))])


@pytest.mark.parametrize("everywhere", [False, True])
def test_amplitudes_and_their_errors_are_those_of_the_joint_fit(everywhere):
    bands, components = sphere_sky()
    extra = np.random.default_rng(3).normal(size=768)
    bands[0] = replace(bands[0], offsets=everywhere)
    bands[1] = replace(bands[1], data=bands[1].data + 1000 + 4 * extra, offsets=True, templates={"extra": extra})
    bands[2] = replace(bands[2], offsets=everywhere or "monopole")
    solution = ls.Problem(bands, components).solve(1e-3)
    if everywhere:  # the stated rule: the components then have no monopole and no dipole
        components = [
            replace(c, prior=ls.HarmonicPrior(c.prior.cl * (np.arange(len(c.prior.cl)) > 1))) for c in components
        ]
    dense = Dense(bands, components)
    columns = scipy.linalg.block_diag(
        zero_levels(bands[0])[:, : 4 * everywhere],
        np.column_stack([zero_levels(bands[1]), extra]),
        zero_levels(bands[2])[:, : 4 if everywhere else 1],
    )
    weighted = dense.weights[:, None] * columns
    cross = dense.response.T @ weighted
    matrix = np.block([[dense.matrix, cross], [cross.T, columns.T @ weighted]])
    amplitudes, errors = (
        [v for band in table.values() for v in band.values()]
        for table in (solution.amplitudes, solution.amplitude_errors)
    )
    assert (
        distance(matrix, np.append(dense.rhs, weighted.T @ dense.data), np.append(dense.vector(solution), amplitudes))
        <= 1e-3
    )
    assert_allclose(errors, np.sqrt(np.diag(np.linalg.inv(matrix))[-len(errors) :]), rtol=0.015)
    assert solution.amplitudes["143 GHz"]["extra"] == pytest.approx(4, abs=0.2)
    assert np.std(solution.residual(1)[bands[1].mask]) < 1.5


def test_offsets_do_not_leak_into_the_cmb():
    bands, components = sphere_sky()
    bands = [replace(band, offsets=True) for band in bands]
    rng = np.random.default_rng(0)
    shifted = [replace(band, data=band.data + zero_levels(band) @ rng.normal(0, 3000, 4)) for band in bands]
    plain, moved = (ls.Problem(these, components).solve() for these in (bands, shifted))
    assert_allclose(to_real(moved.alm["cmb"]), to_real(plain.alm["cmb"]), atol=1e-4)


def test_offsets_on_a_patch_absorb_a_plane():
    rng, (y, x) = np.random.default_rng(0), np.indices((10, 14))
    band = ls.Band(frequency=100, data=rng.normal(size=y.shape), variance=1.0, pixel_size=30.0, offsets=True)
    sky = [ls.Component("sky", [1.0], ls.HarmonicPrior(np.full(600, 1e-4)))]
    plain, moved = (ls.Problem([b], sky).solve() for b in (band, replace(band, data=band.data + 50 + 3 * (x - 6.5))))
    assert_allclose(moved.map("sky"), plain.map("sky"), atol=1e-4)
    change = [moved.amplitudes["100 GHz"][name] - value for name, value in plain.amplitudes["100 GHz"].items()]
    assert_allclose(change, [50, 21, 0], atol=1e-4)


def test_offsets_and_a_free_monopole_in_some_bands_only():
    bands, (cmb, dust) = sphere_sky()
    free = [replace(c, prior=ls.LaplacianPrior(0.1)) for c in (cmb, dust)]
    with pytest.raises(ls.InputError, match=r"undetermined: at l = 0"):
        ls.Problem([bands[0], *(replace(band, offsets=True) for band in bands[1:])], free)


@pytest.mark.parametrize("offsets", [True, "monopole"])
def test_offsets_with_a_prior_are_part_of_a_dense_noise(offsets):
    bands, components = sphere_sky()
    dense = Dense(bands, components)
    rms = np.array([0.4, 0.1, 0.1, 0.1])[: 4 if offsets is True else 1]
    levels = [np.vstack([np.ones(n), *hp.pix2vec(hp.npix2nside(n), np.arange(n))]).T for n in (192, 768, 768)]
    seen = dense.weights > 0
    templates = scipy.linalg.block_diag(*(level[:, : len(rms)] * rms for level in levels))[seen]
    noise = np.diag(1 / dense.weights[seen]) + templates @ templates.T
    response = dense.response[seen]
    covariance = noise + response / dense.precision @ response.T
    weighted = np.linalg.solve(covariance, dense.data[seen])

    prior = {"offsets": offsets, "offset_rms": (4e-4, 1e-4), "offset_mean": 0.007, "unit": "mK_CMB"}
    given = [replace(b, data=b.data / 1e3 + 0.007, variance=b.variance / 1e6, **prior) for b in bands]
    problem = ls.Problem(given, components)
    solution = problem.solve(1e-4)
    assert_allclose(dense.vector(solution), response.T @ weighted / dense.precision, atol=2e-4)
    monopoles = 7 + rms[0] * (templates.T @ weighted)[:: len(rms)]
    assert_allclose([found["monopole"] for found in solution.amplitudes.values()], monopoles, atol=1e-4)
    assert sum(chi.value for chi in solution.chi_squared.values()) == pytest.approx(weighted @ noise @ weighted)

    own = problem.observations[0].noise
    root = np.array([own.colour(unit) for unit in np.eye(192)])
    assert_allclose(root.T @ root, own.dense(), atol=1e-10)
    evidence = problem.log_evidence(probes=8)
    expected = -(dense.data[seen] @ weighted + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    assert evidence.value == pytest.approx(expected, abs=4 * evidence.error + 1e-3)


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("nside", [4, 16])
def test_a_bands_template_at_another_nside_is_regraded(nside, nest):
    bands, components = sphere_sky()
    template = np.random.default_rng(0).normal(size=12 * nside**2)
    regraded = hp.ud_grade(template, 8, order_in="NESTED" if nest else "RING")
    found, expected = (
        ls.Problem([*bands[:2], replace(bands[2], nest=nest, templates={"t": t})], components).observations[2].noise
        for t in (template, regraded)
    )
    assert_allclose(found.templates.fixed, expected.templates.fixed, atol=1e-12)


def test_a_new_prior_starts_the_templates_correction_from_the_last_one():
    bands, components = sphere_sky(noise=0.01)
    mimic = synthesis(8, 10) @ (bands[2].beam[ELL] * T)
    bands[2] = replace(bands[2], templates={"dust": mimic})
    weaker = [replace(c, prior=replace(c.prior, theta=0.4)) for c in components]
    problem = ls.Problem(bands, components, preconditioner="multigrid")
    problem.solve()
    fresh = ls.Problem(bands, weaker, preconditioner="multigrid").solve(1e-4)
    miss = problem.with_components(weaker).solve().x - fresh.x
    assert miss @ fresh.system.matrix.apply(miss) <= 0.1**2
