"""What every geometry promises, and the CAR grid against pixell. Under mpiexec, this file compares ranks with one."""

import pickle

import healpy as hp
import numpy as np
import pytest
from astropy.wcs import WCS
from mpi_jobs import mpiexec, needs_mpi
from numpy.testing import assert_allclose, assert_array_equal

import linsep as ls
from linsep.operators.base import apply_each
from linsep.operators.car import Car
from linsep.operators.car_layout import CarLayout
from linsep.operators.check import check_operator
from linsep.operators.gauss_legendre import GaussLegendre
from linsep.operators.harmonic import PerDegree
from linsep.operators.healpix import Healpix
from linsep.operators.patch import Patch
from linsep.operators.ranks import Ranks
from linsep.operators.rotation import Frame

LAYOUTS = {
    "Fejér": CarLayout((18, 36), 8.5, 10.0, 175.0, -36, "C"),
    "Clenshaw-Curtis": CarLayout((19, 36), 9.0, -10.0, 0.0, 36, "C"),
    "cut-out": CarLayout((9, 14), 18.0, 4.0, 25.0, -90, "C"),  # at −56°, across RA 0
    "lopsided strip": CarLayout((30, 77), 11.3, 3.1, 3.0, 77, "G"),
    "fine cut-out": CarLayout((150, 333), 110.5, 0.5, 80.0, -720, "C"),
}
GEOMETRIES = [
    Healpix(6),
    Healpix(4, frame=Frame("G", "C")),
    GaussLegendre(24),
    Patch((9, 12), 30.0),
    Patch((9, 12), 30.0, padding=3),
    *(Car(layout) for layout in list(LAYOUTS.values())[:4]),
    Car(LAYOUTS["cut-out"], sky="E"),
]
every_geometry = pytest.mark.parametrize("grid", GEOMETRIES, ids=repr)
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS.keys())


def random_fields(grid, lmax, stokes="IQU"):
    """As a vector and as users' alm."""
    space = grid.fields(lmax, stokes)
    x = space.normal(np.random.default_rng(0))
    return x, np.array([grid.to_alm(part, lmax) for part in space.split(x)])


def as_maps(grid, vector, count=3):
    return np.array([grid.to_map(row) for row in vector.reshape(count, grid.pixels.size)])


@every_geometry
def test_operators_are_linear_with_true_adjoints_and_survive_pickling(grid):
    stokes, lmax = "I" if grid.is_flat else "IQU", grid.lmax // 2
    transforms = grid.synthesis(lmax, stokes), grid.windowed_synthesis(lmax, stokes), grid.zero_levels(dipole=True)
    for operator in transforms:
        check_operator(operator, tolerance=1e-12)
        x = operator.domain.normal(np.random.default_rng(0))
        assert_array_equal(pickle.loads(pickle.dumps(operator)).apply(x), operator.apply(x))
    assert pickle.loads(pickle.dumps(grid)).pixels == grid.pixels


@every_geometry
def test_users_arrays_go_there_and_back(grid):
    maps = np.random.default_rng(0).normal(size=(2, *grid.shape))
    for vectors in (grid.to_vector(maps), grid.extend(maps)):
        assert_array_equal([grid.to_map(vector) for vector in vectors], maps)
    x, (alm,) = random_fields(grid, grid.lmax, "I")
    assert alm.ndim == grid.alm_ndim
    assert grid.alm_reach(alm) >= grid.lmax
    assert_allclose(grid.from_alm(alm, grid.lmax), x)
    for table in (grid.gaussian(60, 7), grid.pixel_window(7), grid.smoothing(7), grid.sample(np.ones(9), 7)):
        assert table.shape == (grid.modes(7).degrees,)
        assert table[0] == pytest.approx(1)


@every_geometry
def test_areas_add_up_and_the_quadrature_grid_is_exact(grid):
    everywhere = np.ones(grid.pixels.size)
    assert grid.area_of(everywhere) == pytest.approx(grid.pixel_area * grid.pixels.size)
    assert grid.area_of(everywhere) == pytest.approx(np.sum(grid.areas * everywhere))
    assert grid.area_of(grid.to_vector(np.ones(grid.shape))) <= grid.sky_area * (1 + 1e-12)
    exact = grid.quadrature_grid(2 * grid.lmax)
    transform = exact.synthesis(grid.lmax)
    x = transform.domain.normal(np.random.default_rng(0))
    assert_allclose(transform.apply_adjoint(exact.areas * transform.apply(x)), x, atol=1e-11)


@pytest.mark.parametrize("grid", [grid for grid in GEOMETRIES if not isinstance(grid, GaussLegendre)], ids=repr)
def test_a_smooth_field_lands_in_the_same_place_on_the_whole_sky(grid):
    whole = grid.whole_sky(grid.lmax)
    assert not whole.is_rotated
    assert np.ndim(whole.areas) == 0
    assert whole.neighbours(np.ones(whole.pixels.size), np.arange(3)).shape == (3, 8)
    lmax = grid.lmax // 10 if grid.is_flat else 1
    x = grid.modes(lmax).normal(np.random.default_rng(1))
    own, wanted = grid.synthesis(lmax).apply(x), whole.synthesis(lmax).apply(x)
    covered = pickle.loads(pickle.dumps(grid.resampler(whole)))(np.ones(grid.pixels.size))
    assert covered.sum() * whole.pixel_area == pytest.approx(grid.area_of(own), rel=0.05)
    within = grid.values_within(own, whole)
    assert 0.8 * covered.sum() < np.count_nonzero(within) <= covered.sum()
    for found in (grid.resampler(whole)(own), grid.values_at(own, whole), within):
        assert_allclose(found[within != 0], wanted[within != 0], atol=0.2 * np.abs(wanted).max())


@pytest.mark.parametrize("grid", [Healpix(8), Car(LAYOUTS["cut-out"], sky="G"), Patch((40, 48), 60.0).halved], ids=repr)
def test_a_filter_spreads_a_pixel_into_its_radial_profile(grid):
    lmax = grid.lmax
    ell, centre = grid.modes(lmax).ell, grid.pixels.size // 2 + grid.shape[-1] // 2 % 100
    table = np.exp(-0.5 * (4.5 * ell / lmax) ** 2)
    transform = grid.synthesis(lmax)
    spread = transform @ PerDegree(table, transform.domain) @ transform.T @ (np.arange(grid.pixels.size) == centre)
    points = grid.positions(np.arange(grid.pixels.size))
    profile = grid.radial_profiles(ell, table[None], np.linalg.norm(points - points[centre], axis=1))[0]
    assert_allclose(profile, spread, atol=5e-3 * spread.max())


@pytest.mark.parametrize("name", ["Fejér", "Clenshaw-Curtis"])
def test_a_whole_car_sky_can_be_analysed_and_a_part_cannot(name):
    grid = Car(LAYOUTS[name])
    assert grid.grid_of((3, *grid.shape)) == (grid, (3,))
    x, _ = random_fields(grid, grid.analysable_lmax, "I")
    assert_allclose(grid.analyse(grid.synthesis(grid.analysable_lmax).apply(x), grid.analysable_lmax), x, atol=1e-6)
    part = Car(LAYOUTS["cut-out"])
    assert part.grid_of((48,))[0].shape == (48,)
    with pytest.raises(ValueError, match="must cover the sky"):
        part.grid_of(part.shape)


@every_layout
def test_the_car_transform_is_pixells(layout):
    curvedsky, enmap = (pytest.importorskip(f"pixell.{name}") for name in ("curvedsky", "enmap"))
    grid = Car(CarLayout.of(layout.wcs(), layout.shape))
    assert grid.layout.matches(layout)
    x, alm = random_fields(grid, 40)
    wanted = curvedsky.alm2map(alm, enmap.zeros((3, *layout.shape), layout.wcs()))
    assert_allclose(as_maps(grid, grid.synthesis(40, "IQU").apply(x)), wanted, rtol=0, atol=1e-10)
    assert_allclose(grid.to_map(grid.areas), wanted.pixsizemap(), rtol=1e-9)


@pytest.mark.parametrize("lmax", [9, 30])
@pytest.mark.parametrize("name", ["Fejér", "cut-out", "lopsided strip"])
def test_the_car_pixel_window_is_the_average_over_each_rectangle(name, lmax):
    layout = LAYOUTS[name]
    grid, (nodes, weights) = Car(layout), np.polynomial.legendre.leggauss(8)
    x, _ = random_fields(grid, lmax)
    wanted = 0
    for up, up_weight in zip(nodes / 2, weights / 2, strict=True):
        for along, weight in zip(nodes / 2 * layout.longitude_step, weights / 2, strict=True):
            moved = vars(layout) | {
                "equator_row": layout.equator_row + up,
                "first_longitude": layout.first_longitude + along,
            }
            wanted += up_weight * weight * Car(CarLayout(**moved)).synthesis(lmax, "IQU").apply(x)
    windowed = PerDegree(grid.pixel_window(lmax), grid.fields(lmax, "IQU")).apply(x)
    assert_allclose(grid.windowed_synthesis(lmax, "IQU").apply(windowed), wanted, atol=1e-8 * np.abs(wanted).max())


@pytest.mark.parametrize(("sky", "own"), ["CG", "GC", "EG"])
def test_a_rotated_grid_sees_the_sky_as_healpy_rotates_it(sky, own):
    grid = Healpix(8, frame=Frame(own, sky))
    x, alm = random_fields(grid, 12)
    wanted = hp.alm2map(hp.Rotator(coord=[sky, own]).rotate_alm(alm), 8)
    assert_allclose(as_maps(grid, grid.synthesis(12, "IQU").apply(x)), wanted, atol=1e-6)


def in_both_precisions(ranks):
    """Whole results of transforms that go in one batch."""
    fine, polar = LAYOUTS["fine cut-out"], CarLayout((121, 240), 60.0, 1.5, 0.0, 240, "C")
    cut, whole, turned = Car(fine, ranks, "G"), Car(polar, ranks), Healpix(32, ranks, Frame("C", "G"))
    transforms = [
        cut.synthesis(200, "IQU"),
        cut.windowed_synthesis(150, "IQU", cut.per_pixel(cut.theta > 1.5)),
        whole.windowed_synthesis(110, "IQU"),
        turned.synthesis(60),
    ]
    found = []
    for operators in (transforms, [transform.T for transform in transforms]):
        vectors = [operator.domain.normal(np.random.default_rng(0)) for operator in operators]
        singles = apply_each(operators, [x.astype(np.float32) for x in vectors])
        for operator, x, single in zip(operators, vectors, singles, strict=True):
            found.append([operator.target.gather(result) for result in (operator.apply(x), single)])
    sky, field = cut.whole_sky(20), cut.pixels.normal(np.random.default_rng(0))
    found.append([sky.to_map(cut.resampler(sky)(field))] * 2)
    return [*found, [cut.to_map(cut.to_vector(cut.to_map(field)))] * 2]


def assert_near(found, wanted, share):
    assert np.linalg.norm(found - wanted) <= share * np.linalg.norm(wanted)


def test_single_precision_follows_on_car_and_rotated_grids():
    for double, single in in_both_precisions(Ranks.of(None)):
        assert_near(single, double, 3e-6)


@needs_mpi
def test_ranks_share_car_and_rotated_grids():
    job = mpiexec(3, __file__)
    assert job.returncode == 0, job.stderr


@pytest.mark.parametrize(
    ("cards", "message"),
    [
        ({"CTYPE1": "RA---CEA", "CTYPE2": "DEC--CEA", "PV2_1": 1.0}, "projection is CEA.*reproject"),
        ({"CTYPE1": "DEC--CAR", "CTYPE2": "RA---CAR"}, "transpose"),
        ({"CROTA2": 10.0}, "rotated.*reproject"),
        ({"CRVAL2": -20.0}, "oblique.*reproject"),
        ({"CDELT1": -3.7}, "does not divide 360°.*reproject"),
        ({"CDELT1": -30.0}, "keep the first 12"),
        ({"CRPIX2": 30.0}, "beyond a pole"),
        ({"RADESYS": "FK4", "EQUINOX": 1950.0}, "not J2000"),
    ],
)
def test_other_images_are_refused_with_the_remedy(cards, message):
    layout = LAYOUTS["cut-out"]
    with pytest.raises(ls.InputError, match=message):
        CarLayout.of(WCS(layout.cards() | cards), layout.shape)


def test_a_step_that_the_header_rounded_is_whole():
    cards = LAYOUTS["cut-out"].cards() | {"CDELT1": -0.008333333, "CDELT2": 0.008333333}
    layout = CarLayout.of(WCS(cards), (9, 14))
    assert (layout.circle, layout.latitude_step) == (-43200, 1 / 120)


if __name__ == "__main__":
    from mpi4py import MPI

    for (double, single), (alone, _) in zip(
        *map(in_both_precisions, map(Ranks.of, (MPI.COMM_WORLD, None))), strict=True
    ):
        assert_near(double, alone, 1e-12)
        assert_near(single, alone, 3e-6)
