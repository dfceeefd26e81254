from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
from dense import degrees, distance, ragged_mask, red_spectrum, synthesis, to_alm, to_real
from numpy.testing import assert_allclose

import linsep as ls

NSIDE, NPIX, LMAX = 4, 192, 9
ELL = degrees(LMAX)
CL = red_spectrum(LMAX) * np.array([[1.0], [0.2], [0.05], [0.3]])
Y = scipy.linalg.block_diag(synthesis(NSIDE, LMAX), np.hstack([synthesis(NSIDE, LMAX, kind) for kind in "EB"]))
ROWS = {"I": [0], "QU": [1, 2], "IQU": [0, 1, 2]}


def polarised_sky(seed=0):
    """An I/Q/U band with 3×3 noise, a Q/U band with 2×2 noise, one with a variance per Stokes, and an intensity one."""
    rng, bands = np.random.default_rng(seed), []
    for index, stokes in enumerate(["IQU", "QU", "IQU", "I"]):
        count = len(stokes)
        root = np.eye(count) + 0.3 * rng.normal(size=(NPIX, count, count))
        variance = (
            (root @ root.mT + 0.1 * np.eye(count)).transpose(1, 2, 0) if index < 2 else rng.uniform(1, 2, (count, NPIX))
        )
        mask = np.array([ragged_mask(NSIDE, rng, 0.2), ragged_mask(NSIDE, rng, 0.3)])
        beam = np.array([hp.gauss_beam(width, LMAX) for width in (0.1 + 0.05 * index, 0.15)])
        data = 3 * rng.normal(size=(count, NPIX))
        mask = {"IQU": mask, "QU": mask[1], "I": mask[0]}[stokes]
        bands.append(
            ls.Band(frequency=50.0 + index, data=data, variance=variance, mask=mask, beam=beam, pixel_window=False)
        )
    components = [
        ls.Component("cmb", [1.0, 1, 1, 1], ls.HarmonicPrior(CL, theta=(1, 2, 3))),
        ls.Component(
            "dust", [0.1, 0.4, 1, 3], ls.HarmonicPrior(CL * [[0], [1], [1], [0]]), polarized_sed=[0.2, 0.5, 2, 3]
        ),
        ls.Component("free", [2, 1, 0.3, 0.1], ls.HarmonicPrior(CL[0])),
    ]
    return bands, components


def dense_system(bands, components):
    """K and b over (T, E, B) of every component, with a unit diagonal on the modes that are fixed at zero."""
    covariances = []
    for component in components:
        tt, ee, bb, te = np.pad(np.atleast_2d(component.prior.cl), ((0, 3), (0, 0)))[:4, ELL] * [
            ELL >= 0,
            *[ELL >= 2] * 3,
        ]
        zero, scale = 0 * tt, np.broadcast_to(component.prior.theta, 3).repeat(ELL.size) ** -0.5
        table = [[tt, te, zero], [te, ee, zero], [zero, zero, bb]]
        covariances.append(np.block([[np.diag(entry) for entry in row] for row in table]) * np.outer(scale, scale))
    covariance = scipy.linalg.block_diag(*covariances)
    live = np.diag(covariance) > 0
    matrix, rhs = np.linalg.inv(covariance + np.diag(~live)), 0
    for index, band in enumerate(bands):
        rows, beam = ROWS[band.stokes], np.concatenate([band.beam[i][ELL] for i in (0, 1, 1)])
        seds = [np.repeat([c.sed[index], *[(c.polarized_sed or c.sed)[index]] * 2], ELL.size) for c in components]
        response = (
            (np.hstack([Y * beam * sed for sed in seds]) * live).reshape(3, NPIX, -1)[rows].reshape(-1, live.size)
        )
        blocks = band.variance if band.variance.ndim == 3 else band.variance * np.eye(len(rows))[:, :, None]
        seen = (band.mask[[0, 1, 1]] if band.mask.ndim == 2 else np.tile(band.mask, len(rows))).ravel()
        noise = np.block([[np.diag(entry) for entry in row] for row in blocks])[seen][:, seen]
        weighted = np.linalg.solve(noise, response[seen]).T
        matrix, rhs = matrix + weighted @ response[seen], rhs + weighted @ band.data.ravel()[seen]
    return matrix, rhs


def vector(solution):
    rows = [np.pad(np.atleast_2d(alm), ((0, 2), (0, 0)))[:3] for alm in solution.alm.values()]
    return np.concatenate([to_real(row) for stack in rows for row in stack])


@pytest.mark.parametrize("seed", range(3))
def test_mixed_bands_and_components_agree_with_the_dense_solve(seed):
    bands, components = polarised_sky(seed)
    solution = ls.Problem(bands, components).solve(1e-4)
    assert distance(*dense_system(bands, components), vector(solution)) <= 1e-4
    assert [alm.shape for alm in solution.alm.values()] == [(3, 55), (3, 55), (55,)]
    assert_allclose(solution.map("cmb"), hp.alm2map(solution.alm["cmb"], NSIDE), atol=1e-10)
    assert_allclose(
        solution.map("cmb", fwhm=900), hp.alm2map(solution.alm["cmb"], NSIDE, fwhm=np.radians(15)), atol=1e-10
    )
    assert_allclose(solution.spectrum("cmb"), hp.alm2cl(solution.alm["cmb"])[:4], atol=1e-12)


def test_draws_have_the_dense_covariance():
    bands, components = polarised_sky()
    matrix, rhs = dense_system(bands, components)
    misses = np.array(
        [vector(draw) - np.linalg.solve(matrix, rhs) for draw in ls.Problem(bands, components).sample(30)]
    )
    modes = np.count_nonzero(np.abs(misses[0]) > 1e-12)
    assert modes == 2 * 100 + 4 * 96
    assert np.sum(misses @ matrix * misses) / (30 * modes) == pytest.approx(1, abs=4 * np.sqrt(2 / (30 * modes)))


def test_an_iau_copy_gives_the_same_answer():
    bands, components = polarised_sky()
    flipped = []
    for band in bands:
        sign = np.array([[-1.0 if parameter == "U" else 1.0] for parameter in band.stokes])
        variance = band.variance * sign * sign[:, None] if band.variance.ndim == 3 else band.variance
        flipped.append(replace(band, data=band.data * sign, variance=variance, convention="IAU"))
    assert distance(*dense_system(bands, components), vector(ls.Problem(flipped, components).solve(1e-4))) <= 1e-4


def test_a_masked_pure_e_sky_gives_no_spurious_b():
    rng, nside, lmax = np.random.default_rng(0), 16, 32
    ee = red_spectrum(lmax, 1.0, -2)
    e = to_alm(rng.normal(size=33**2) * np.sqrt(ee[degrees(lmax)]) * (degrees(lmax) > 1), lmax)
    maps = hp.alm2map([0 * e, e, 0 * e], nside)[1:] + 0.02 * rng.normal(size=(2, 3072))
    band = ls.Band(frequency=100, data=maps, variance=4e-4, mask=ragged_mask(nside, rng))
    cmb = ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior([0 * ee, ee, 1e-8 * ee, 0 * ee]))
    solution = ls.Problem([band], [cmb]).solve()
    assert np.linalg.norm(solution.alm["cmb"][2]) < 1e-5 * np.linalg.norm(e)
    assert np.std((solution.map("cmb")[1:] - maps)[:, band.mask]) < 0.021


def test_a_polarised_template_and_mean():
    bands, (cmb, *others) = polarised_sky()
    t = np.random.default_rng(1).normal(size=(3, ELL.size)) * [ELL >= 0, ELL >= 2, ELL >= 2]
    maps = hp.alm2map([to_alm(row, LMAX) for row in t], 16)
    coupling = np.outer([1, -2, 3], np.ones(LMAX + 1))
    solution = ls.Problem(bands, [replace(cmb, template=ls.Template(map=maps, coupling=coupling)), *others]).solve(1e-3)
    matrix, rhs = dense_system(bands, [cmb, *others])
    rhs[:300] -= (coupling[:, ELL] * t).ravel()
    assert distance(matrix, rhs, vector(solution)) <= 1e-3


def test_a_template_of_the_intensity_informs_e_through_te():
    t, r, (tt, ee, bb, te) = np.random.default_rng(1).normal(size=ELL.size), 0.8, CL * (np.arange(LMAX + 1) >= 2)
    template = ls.Template(alm=to_alm(t, LMAX), correlation=r, cl=4 * tt)
    cmb = ls.Component("cmb", [1.0], ls.HarmonicPrior([tt, ee, bb, te]), template=template)
    solution = ls.Problem(polarised_sky()[0][:1], [cmb]).solve()
    left = [tt * (1 - r**2), ee - r**2 * te**2 / CL[0], bb, te * (1 - r**2)]
    assert_allclose(solution.prior_spectrum("cmb"), left)
    assert_allclose(solution.system.mean.reshape(3, -1), r / 2 * t * (np.array([tt, te, 0 * bb]) / CL[0])[:, ELL])


def test_polarised_spectra_with_intensity_data_give_the_intensity():
    bands, components = polarised_sky()
    assert ls.Problem(bands[3:], [replace(components[0], sed=[1.0])]).solve().alm["cmb"].shape == (55,)


def test_polarised_data_that_no_component_fits_give_a_warning(caplog):
    bands, components = polarised_sky()
    ls.Problem(bands, components)
    assert not caplog.text
    ls.Problem(bands, components[2:])
    assert "no component is polarised" in caplog.text


def test_a_fitted_template_of_one_map_is_in_the_intensity():
    (band, *others), components = polarised_sky()
    t = np.random.default_rng(2).normal(size=NPIX)
    one, three = (
        ls.Problem([replace(band, templates={"co": values}), *others], components).solve()
        for values in (t, [t, 0 * t, 0 * t])
    )
    assert one.amplitudes == three.amplitudes


def test_bad_polarised_input():
    bands, components = polarised_sky()
    variance = bands[0].variance.copy()
    pixels = np.flatnonzero(bands[0].mask.all(axis=0))[:4]
    variance[0, 2, pixels] = variance[2, 0, pixels] = 100
    with pytest.raises(ls.InputError, match=r"'50 GHz'.*not positive definite in 4 "):
        ls.Problem([replace(bands[0], variance=variance), *bands[1:]], components)
    excess = CL.copy()
    excess[3, 5] *= 2
    with pytest.raises(ls.InputError, match=r"'cmb'.*TE² > TT·EE at l = 5"):
        ls.Problem(bands, [replace(components[0], prior=ls.HarmonicPrior(excess))])
    with pytest.raises(ls.InputError, match="no polarisation"):
        ls.Problem([ls.Band(frequency=1, data=np.ones((3, 4, 4)), variance=1.0, pixel_size=1.0)], components[:1])
