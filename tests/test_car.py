"""Problems with CAR bands, alone and with HEALPix bands in other coordinates, against dense matrices from pixell."""

import pickle
from dataclasses import replace
from functools import cache

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
from dense import degrees, distance, red_spectrum, to_alm, to_real
from mpi_jobs import mpiexec, needs_mpi
from numpy.testing import assert_allclose

import linsep as ls
from linsep.operators.car import Car
from linsep.operators.car_layout import CarLayout
from linsep.operators.healpix import Healpix
from linsep.simulate import draw_sky

enmap = pytest.importorskip("pixell.enmap")
curvedsky = pytest.importorskip("pixell.curvedsky")

LMAX = 9
CUT_OUT = CarLayout((12, 25), 19.25, 4.0, 50.0, -90, "C")  # centred on declination −55°, across RA 0
SPECTRA = np.outer([1, 0.1, 0.02, 0], red_spectrum(LMAX) * (np.arange(LMAX + 1) > 1))
SKY = [ls.Component("cmb", sed=ls.sed.CMB(), prior=ls.HarmonicPrior(SPECTRA), lmax=LMAX)]
INTENSITY = [replace(SKY[0], prior=ls.HarmonicPrior(SPECTRA[0]))]


def blank(layout, *rows):
    return enmap.zeros((*rows, *layout.shape), layout.wcs())


def car_band(*rows, layout=CUT_OUT, **options):
    rng = np.random.default_rng(0)
    noise = {"variance": rng.uniform(0.05, 0.2, layout.shape), "mask": rng.random(layout.shape) > 0.1}
    return ls.Band(**{"frequency": 150, "data": blank(layout, *rows)} | noise | options)


def galactic_band(*rows):
    return ls.Band(frequency=100, data=np.zeros((*rows, 192)), variance=3.0, coordinates="G")


@cache
def response(rotated):
    """From the real coordinates of T, E and B to I, Q and U on the cut-out. If `rotated`, those are Galactic."""
    columns = []
    for unit in np.eye(3 * (LMAX + 1) ** 2):
        alm = np.array([to_alm(part, LMAX) for part in np.split(unit, 3)])
        alm = hp.Rotator(coord="GC").rotate_alm(alm) if rotated else alm
        columns.append(np.ravel(curvedsky.alm2map(alm, blank(CUT_OUT, 3))))
    return np.array(columns).T


def dense_system(bands, count, templates=None):
    """K, b and the live modes of `count` fields, for a CAR band and perhaps a Galactic one after it."""
    size = count * (LMAX + 1) ** 2
    parts = [response(len(bands) > 1)[: bands[0].data.size, :size]]
    weights = [np.diag(np.broadcast_to(bands[0].mask / bands[0].variance, bands[0].shape).ravel())]
    if templates is not None:
        weighted = weights[0] @ templates
        weights[0] -= weighted @ np.linalg.solve(templates.T @ weighted, weighted.T)
    if len(bands) > 1:
        parts.append(Healpix(4).synthesis(LMAX, bands[1].stokes).dense())
        weights.append(np.eye(len(parts[1])) / 3)
    variance = SPECTRA[:count, degrees(LMAX)].ravel()
    live = variance > 0
    matrix, weight = np.vstack(parts)[:, live], scipy.linalg.block_diag(*weights)
    data = np.concatenate([np.ravel(band.data) for band in bands])
    return matrix.T @ weight @ matrix + np.diag(1 / variance[live]), matrix.T @ weight @ data, live


def vector(solution):
    return np.concatenate([to_real(row) for row in np.atleast_2d(solution.alm["cmb"])])


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
@pytest.mark.parametrize("others", [[], [galactic_band(3)]], ids=["alone", "with a Galactic band"])
def test_the_solve_is_the_dense_one(others, preconditioner):
    bands = draw_sky([car_band(3), *others], SKY).bands
    solution = ls.Problem(bands, SKY, preconditioner=preconditioner).solve(tol=1e-3)
    matrix, rhs, live = dense_system(bands, 3)
    assert distance(matrix, rhs, vector(solution)[live]) < 1e-3
    assert solution.coordinates == ("G" if others else "C")
    wanted = (response(bool(others)) @ vector(solution)).reshape(bands[0].shape)
    assert_allclose(solution.map("cmb"), wanted, atol=1e-6)
    assert_allclose(solution.residual(0), np.where(bands[0].mask, bands[0].data - wanted, np.nan), atol=1e-6)


def test_offsets_and_templates_are_marginalised():
    dec, ra = blank(CUT_OUT).posmap()
    stripes = np.cos(5 * ra)
    bands = draw_sky([car_band(offsets=True, templates={"stripes": stripes}), galactic_band()], INTENSITY).bands
    solution = ls.Problem(bands, INTENSITY, preconditioner="multigrid").solve(tol=1e-3)
    fixed = [1 + 0 * ra, np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec), stripes]
    matrix, rhs, live = dense_system(bands, 1, np.reshape(fixed, (5, -1)).T)
    assert distance(matrix, rhs, vector(solution)[live]) < 1e-3


def test_draws_and_evidence_are_the_dense_ones():
    band, galactic = bands = draw_sky([car_band(), galactic_band()], INTENSITY).bands
    problem = ls.Problem(bands, INTENSITY)
    matrix, rhs, live = dense_system(bands, 1)
    mean, rng = np.linalg.solve(matrix, rhs), np.random.default_rng(0)
    misses = np.array([vector(problem.draw(rng))[live] - mean for _ in range(10)])
    assert np.mean(misses @ matrix * misses) == pytest.approx(1, abs=0.12)
    variances = np.append(band.variance[band.mask], np.full(192, 3.0))
    data = np.append(np.asarray(band.data)[band.mask], galactic.data)
    determinants = np.log(2 * np.pi * variances).sum() + np.log(SPECTRA[0, degrees(LMAX)][live]).sum()
    wanted = -0.5 * (data @ (data / variances) - rhs @ mean + determinants + np.linalg.slogdet(matrix)[1])
    found = problem.log_evidence()
    assert found.value == pytest.approx(wanted, abs=0.01 + 3 * found.error)


def test_either_axis_may_run_backwards_and_u_may_be_iau():
    (band,) = draw_sky([car_band(3, fwhm=600)], SKY).bands
    wanted = ls.Problem([band], SKY).solve(tol=1e-4).map("cmb")
    data = enmap.ndmap(band.data * np.array([1, 1, -1])[:, None, None], band.wcs)[:, ::-1, ::-1]
    noise = {"ivar": (band.mask / band.variance)[::-1, ::-1]}
    solution = ls.Problem([ls.Band(frequency=150, data=data, fwhm=600, convention="IAU", **noise)], SKY).solve(tol=1e-4)
    assert_allclose(solution.map("cmb")[:, ::-1, ::-1], wanted, atol=1e-3)


def test_maps_come_on_any_grid():
    sky = draw_sky([car_band(3), galactic_band(3)], SKY)
    solution = pickle.loads(pickle.dumps(ls.Problem(sky.bands, SKY).solve()))
    alm = solution.alm["cmb"]
    equatorial = hp.Rotator(coord="GC").rotate_alm(alm)
    assert_allclose(solution.map("cmb", grid=sky.bands[1]), hp.alm2map(alm, 4), atol=1e-9)
    assert_allclose(solution.map("cmb", 8, coordinates="C"), hp.alm2map(equatorial, 8), atol=1e-6)
    shape, wcs = enmap.fullsky_geometry(res=np.radians(10))
    wanted = curvedsky.alm2map(equatorial, enmap.zeros((3, *shape), wcs))
    for grid in ((shape, wcs), wanted):
        assert_allclose(solution.map("cmb", grid=grid), wanted, atol=1e-6)


def strip_and_its_healpix_twin(nside=16, noise=1e-4, **options):
    """One footprint at one depth, on pixels of about one size."""
    circle, lmax = 25 * nside // 4, 2 * nside
    layout = CarLayout((nside + 2, circle), 13 * nside / 16 + 0.5, 360 / circle, 179.1, -circle, "C")
    bands = []
    for grid, place in ((Car(layout), {"wcs": layout.wcs()}), (Healpix(nside), {"coordinates": "C"})):
        x, _, z = grid.positions(np.arange(grid.pixels.size)).T
        mask, variance = (z > -0.7) & (z < 0.15) & (x > -0.8), noise / grid.areas * np.exp(x)
        maps = {"data": np.zeros(grid.shape), "mask": grid.to_map(mask), "variance": grid.to_map(variance)}
        bands.append(ls.Band(frequency=150, fwhm=5000 / nside, **maps, **place, **options))
    return bands, [ls.Component("cmb", sed=ls.sed.CMB(), prior=ls.HarmonicPrior(red_spectrum(lmax)), lmax=lmax)]


def test_one_sky_takes_about_as_many_iterations_on_car_as_on_healpix():
    bands, components = strip_and_its_healpix_twin(64, 1e-5)
    on_car, on_healpix = (ls.Problem([band], components).solve() for band in draw_sky(bands, components).bands)
    assert on_car.iterations <= 1.5 * on_healpix.iterations


def test_one_sky_gives_the_same_band_powers_on_car_as_on_healpix():
    bands, components = strip_and_its_healpix_twin()
    problems = [ls.Problem([band], components) for band in draw_sky(bands, components).bands]
    car, healpix = (problem.estimate_spectra({"cmb": [2, 12, 22, 33]}, seed=0) for problem in problems)
    assert (np.abs(car.dl["cmb"]["TT"] - healpix.dl["cmb"]["TT"]) < healpix.error["cmb"]["TT"]).all()
    assert_allclose(car.error["cmb"]["TT"], healpix.error["cmb"]["TT"], rtol=0.25)


def test_red_noise_and_a_learnt_amplitude_on_a_strip():
    (band, _), components = strip_and_its_healpix_twin(noise_spectrum=ls.Knee(10, -2))
    sky = draw_sky([band], components)
    fit = ls.Problem(
        sky.bands, [replace(components[0], prior=ls.HarmonicPrior(5 * red_spectrum(32)))]
    ).maximize_evidence()
    assert fit.theta["cmb"] == pytest.approx(5, rel=0.3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ls.Problem([car_band()], [ls.Component("sky", [1.0])], unknowns="pixels"), "is a CAR map"),
        (lambda: car_band(coordinates="G"), "its WCS is in coordinates C"),
        (lambda: ls.Problem([car_band(4)], SKY), "not an I, Q/U or I/Q/U map"),
        (
            lambda: ls.Problem([car_band(mask=blank(replace(CUT_OUT, equator_row=18.0)) + 1)], SKY),
            "by its WCS, the mask",
        ),
        (lambda: ls.Problem([car_band()], [replace(INTENSITY[0], mean=blank(CUT_OUT))]), "must cover the sky"),
        (
            lambda: ls.Problem(
                [car_band(), galactic_band(), replace(galactic_band(), name="x", coordinates=None)], SKY
            ),
            "'x'.*give `coordinates`",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ls.InputError, match=message):
        make()


def test_a_healpix_band_without_coordinates_beside_a_car_map_gets_a_warning(caplog):
    ls.Problem([car_band(), replace(galactic_band(), coordinates=None)], INTENSITY)
    assert "names no coordinates" in caplog.text


@needs_mpi
def test_ranks_find_the_same_solution():
    job = mpiexec(2, __file__)
    assert job.returncode == 0, job.stderr


if __name__ == "__main__":
    from mpi4py import MPI

    (strip, healpix), parts = strip_and_its_healpix_twin(8, 1e-2, offsets="monopole")
    whole = draw_sky([strip, replace(healpix, frequency=100, coordinates="G")], parts).bands
    alone = ls.Problem(whole, parts, preconditioner="multigrid").solve(tol=0.01)
    shared = ls.Problem(
        [band.share(MPI.COMM_WORLD) for band in whole], parts, preconditioner="multigrid", comm=MPI.COMM_WORLD
    ).solve(tol=0.01)
    assert abs(shared.iterations - alone.iterations) <= 2
    assert_allclose(shared.map("cmb"), alone.map("cmb"), atol=0.02)
    assert_allclose(shared.residual(0), alone.residual(0), atol=0.01)
