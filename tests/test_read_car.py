"""CAR images and cubes from files, and masks that come on other grids."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from runs import save

import linsep as ls
from linsep.io import assemble
from linsep.io.runfile import read_run_file
from linsep.operators.car_layout import CarLayout

LAYOUT = CarLayout((9, 14), 18.0, 4.0, 25.0, -90, "C")  # latitudes −72° to −40°, across RA 0
RNG = np.random.default_rng(0)
SKY = RNG.normal(size=(3, *LAYOUT.shape))
WEIGHT = RNG.uniform(1, 2, LAYOUT.shape)


def write(path, values, layout=LAYOUT, **cards):
    fits.writeto(path, values, fits.Header(layout.cards() | cards), overwrite=True)
    return path


def read(path, **options):
    return ls.Band.from_fits(path, frequency=98, unit="uK_CMB", **options)


@pytest.mark.parametrize(
    ("cards", "sign"),
    [({}, 1), ({"POLCCONV": "IAU"}, -1), ({"CTYPE3": "STOKES"}, -1), ({"CTYPE3": "STOKES", "POLCCONV": "COSMO"}, 1)],
)
def test_a_cube_with_one_plane_of_weights(tmp_path, cards, sign):
    path = write(tmp_path / "map.fits", SKY, **cards)
    ivar = write(tmp_path / "ivar.fits", WEIGHT)
    band = read(path, stokes="IQU", ivar=ivar)
    assert band.layout.matches(LAYOUT) and band.coordinates == "C"
    np.testing.assert_array_equal(band.data, [SKY[0], SKY[1], sign * SKY[2]])
    np.testing.assert_allclose(band.variance, [1 / WEIGHT, 2 / WEIGHT, 2 / WEIGHT])
    np.testing.assert_array_equal(read(path, ivar=ivar).data, SKY[0])


@pytest.mark.parametrize(("stokes", "rows"), [("I", 0), ("QU", slice(1, 3)), ("IQU", slice(0, 3))])
def test_a_cube_of_weight_matrices(tmp_path, stokes, rows):
    matrix = np.array([[4, 1, 0.5], [1, 2, 0.3], [0.5, 0.3, 2]])
    ivar = write(tmp_path / "ivar.fits", np.multiply.outer(matrix, WEIGHT))
    band = read(write(tmp_path / "map.fits", SKY), stokes=stokes, ivar=ivar)
    np.testing.assert_allclose(band.variance, np.multiply.outer(np.linalg.inv(matrix)[rows, rows], 1 / WEIGHT))


def test_a_galactic_healpix_mask_on_an_equatorial_map(tmp_path):
    path = write(tmp_path / "map.fits", SKY[0])
    mask = 1.0 * (hp.pix2ang(64, np.arange(49152), lonlat=True)[1] < -55)
    hp.write_map(tmp_path / "mask.fits", mask, coord="G", dtype=np.float32)
    y, x = np.indices(LAYOUT.shape)
    latitude = LAYOUT.wcs().pixel_to_world(x, y).galactic.b.degree
    seen = read(path, rms=1, mask=tmp_path / "mask.fits").mask
    assert seen[latitude < -59].all() and not seen[latitude > -55].any() and 20 < seen.sum() < 100
    hp.write_map(tmp_path / "mask.fits", mask, dtype=np.float32, overwrite=True)
    with pytest.raises(ls.InputError, match="names no coordinates"):
        read(path, rms=1, mask=tmp_path / "mask.fits")


def test_noise_on_other_pixels_and_a_curved_image_as_flat_are_refused(tmp_path):
    path = write(tmp_path / "map.fits", SKY[0])
    with pytest.raises(ls.InputError, match="does not have the map's pixels"):
        read(path, ivar=write(tmp_path / "ivar.fits", WEIGHT, CRVAL1=40.0))
    with pytest.raises(ls.InputError, match="not flat"):
        read(path, rms=1, flat=True)


def test_a_small_image_is_flat_unless_a_band_beside_it_is_on_the_sphere(tmp_path):
    path = write(tmp_path / "small.fits", SKY[0], CarLayout((9, 14), 4.0, 0.5, 25.0, -720, "C"))
    assert (read(path, rms=1).pixel_size, read(path, rms=1, flat=False).pixel_size) == (pytest.approx(30), None)
    write(tmp_path / "large.fits", SKY[1])
    settings = {
        "components": ["cmb"],
        "every_band": {"frequency": 98, "unit": "uK_CMB", "depth": 10},
        "bands": {name: {"map": f"{name}.fits"} for name in ("small", "large")},
    }
    run = read_run_file(save(tmp_path, settings | {"output": {"grid": "large.fits"}}))
    bands = [reader() for reader in assemble.band_readers(run).values()]
    assert assemble.output_grid(run, bands).matches(LAYOUT)
    assert run.moved_to(tmp_path / "results")["output"] == {"grid": "../large.fits"}
    assert [(band.layout is not None, band.depth) for band in bands] == [(True, 10), (True, 10)]
