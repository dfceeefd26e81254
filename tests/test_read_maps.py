import tracemalloc
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from astropy import units as astropy_units
from astropy.io import fits
from astropy.table import Table

import linsep as ls
from linsep import InputError
from linsep.io.maps import describe, read_map, read_mask, regrade
from linsep.model.band import Band
from linsep.model.noise import Smoothed
from linsep.model.units import cmb_per_rj, mjysr_per_cmb

NSIDE, NPIX = 4, 192
RNG = np.random.default_rng(0)
SKY = 50 * RNG.normal(size=(3, NPIX))  # µK_CMB
ROOTS = RNG.normal(size=(NPIX, 3, 3)) + 4 * np.eye(3)
COVARIANCE = np.moveaxis(ROOTS @ ROOTS.mT, 0, 2)
VARIANCE = COVARIANCE[0, 0]
SEEN = RNG.random(NPIX) < 0.7


@pytest.fixture
def save(tmp_path):
    """Write RING maps, given by column name, and then change or (with None) remove keywords."""

    def write(columns, unit="uK_CMB", file="map.fits", header=(), nest=False, **options):
        maps = [hp.reorder(values, r2n=True) if nest else values for values in columns.values()]
        options = {"dtype": np.float64, "overwrite": True, **options}
        hp.write_map(tmp_path / file, maps, nest=nest, column_names=list(columns), column_units=unit, **options)
        for key, value in dict(header).items():
            if value is None:
                fits.delval(tmp_path / file, key, ext=1)
            else:
                fits.setval(tmp_path / file, key, value=value, ext=1)
        return tmp_path / file

    return write


def read(path, **options):
    return Band.from_fits(path, **{"frequency": 100, **options})


def planck_columns(sign=1):
    signs = np.array([1, 1, sign])
    columns = {f"{name}_STOKES": 1e-6 * s * row for name, s, row in zip("IQU", signs, SKY, strict=True)}
    columns["HITS"] = np.full(NPIX, 7.0)
    for i, j in zip(*np.triu_indices(3), strict=True):
        columns[f"{'IQU'[i]}{'IQU'[j]}_COV"] = 1e-12 * signs[i] * signs[j] * COVARIANCE[i, j]
    return columns, ["Kcmb"] * 3 + [""] + ["Kcmb^2"] * 6


FIVE_WAYS = [
    ("K_CMB", 1e-6, {"nest": True}),
    ("mK, thermodynamic", 1e-3, {"file": "map.fits.gz"}),
    ("uK_CMB", 1, {"partial": True, "nest": True}),
    ("uK_RJ", 1 / cmb_per_rj(100), {"fits_IDL": False}),
    ("MJy/sr", 1e-6 * mjysr_per_cmb(100), {"file": "map.FITS"}),
]


@pytest.mark.parametrize(("unit", "scale", "options"), FIVE_WAYS)
def test_one_sky_saved_five_ways(save, unit, scale, options):
    columns = {"I_Stokes": np.where(SEEN, SKY[0] * scale, hp.UNSEEN), "ii_cov": VARIANCE * scale**2}
    path = save(columns, [unit, f"({unit})^2"], **options)
    band = read(path)
    np.testing.assert_allclose(band.data, np.where(SEEN, SKY[0], np.nan))
    np.testing.assert_allclose(band.variance[SEEN], VARIANCE[SEEN])
    assert read(path, variance=4 * scale**2).variance == pytest.approx(4)
    assert band.offsets is True and band.unit == "uK_CMB"


@pytest.mark.parametrize("squared", ["K2", "K^2_CMB", "K_CMB**2", "MJy2 sr-2", "MJy2/sr2", "MJy^2/sr^2", "(Mjy/sr)^2"])
def test_squared_units_as_they_are_spelt(save, squared):
    scale = 1e-6 * (mjysr_per_cmb(100) if "sr" in squared else 1)
    path = save({"T": SKY[0], "II_COV": VARIANCE * scale**2}, ["uK_CMB", squared])
    np.testing.assert_allclose(read(path).variance, VARIANCE)


def test_single_precision_stays_single(save):
    band = read(save(*planck_columns(), dtype=np.float32, nest=True), stokes="IQU")
    assert band.data.dtype == band.variance.dtype == np.dtype("=f4")
    assert np.isnan(read_map(save({"T": np.full(NPIX, hp.UNSEEN, "f4")}))).all()  # float32's UNSEEN in a double


def test_noise_in_every_form(save):
    hits = np.where(SEEN, 9 / VARIANCE, 0)
    columns = {"TEMPERATURE": SKY[0] / 1e3, "SIGMA": VARIANCE**0.5 / 1e3, "WEIGHT": 1e6 / VARIANCE, "N_OBS": hits}
    path = save(columns, ["mK_CMB", "mK", "mK^-2", "counts"])
    kelvin = save({"T": 1e-12 * VARIANCE}, "(K_CMB)^2", "noise.fits", nest=True)
    no_unit = save({"T": 1e-6 * VARIANCE}, None, "bare.fits")
    for options in [
        {"rms": "sigma"},
        {"rms": {"column": 1}},
        {"inverse_variance": "WEIGHT"},
        {"hits": "N_OBS", "sigma0": 3e-3},
        {"sigma0": 3e-3},
        {"hits": hits, "sigma0": 3e-3},
        {"variance": kelvin},
        {"variance": str(no_unit)},
        {"variance": 1e-6 * VARIANCE},
    ]:
        np.testing.assert_allclose(read(path, **options).variance[SEEN], VARIANCE[SEEN], err_msg=str(options))
    assert np.isinf(read(path, sigma0=3e-3).variance[~SEEN]).all()
    wmap = Band.from_fits(path, preset="wmap-V", bandpass="none")
    np.testing.assert_allclose(wmap.variance[SEEN], 3131**2 / hits[SEEN])
    assert (wmap.frequency, wmap.fwhm, wmap.name) == (60.8, 21.0, "wmap-V")
    smoothed = path.rename(path.with_name("wmap_band_smth_imap_r9_9yr_V_v5.fits"))
    assert Band.from_fits(smoothed, preset="wmap-V", bandpass="none").fwhm == 60


@pytest.mark.parametrize(("convention", "sign"), [("COSMO", 1), ("IAU", -1)])
def test_planck_polarisation(save, convention, sign):
    path = save(*planck_columns(sign), nest=True, header={"POLCCONV": convention})
    for stokes, rows in [("IQU", slice(0, 3)), ("QU", slice(1, 3)), (None, 0)]:
        band = read(path, stokes=stokes)
        np.testing.assert_allclose(band.data, SKY[rows])
        np.testing.assert_allclose(band.variance, COVARIANCE[rows, rows])
    assert read(path, stokes="IQU", rms=[1e-6, 2e-6, 3e-6]).variance == pytest.approx([1, 4, 9])


def test_wmap_polarisation_weights(save):
    path = save(dict(zip(["TEMPERATURE", "Q_POLARISATION", "U-POLARISATION"], SKY / 1e3, strict=True)), "mK")
    weights = np.linalg.inv(np.moveaxis(COVARIANCE[1:, 1:], 2, 0)) * 4
    table = Table({"N_OBS": 9 / VARIANCE, "QQ": weights[:, 0, 0], "QU": weights[:, 0, 1], "UU": weights[:, 1, 1]})
    table.meta["ORDERING"] = "RING"
    with fits.open(path, mode="update") as hdus:
        hdus[0].header["TELESCOP"] = "WMAP"
        hdus.append(fits.table_to_hdu(table))
    band = read(path, stokes="IQU", hits={"hdu": 2, "column": table.colnames}, sigma0=[3e-3, 2e-3, 2e-3])
    expected = COVARIANCE.copy()
    expected[0, 1:] = expected[1:, 0] = 0
    np.testing.assert_allclose(band.variance, expected)
    np.testing.assert_allclose(band.data, SKY)
    np.testing.assert_allclose(read(path, stokes="IQU", sigma0=[3e-3, 2e-3, 2e-3]).variance, expected)
    np.testing.assert_allclose(read(path, stokes="QU", sigma0=2e-3).variance, expected[1:, 1:])


@pytest.mark.parametrize(("stokes", "rows"), [("I", 0), ("QU", slice(1, 3)), ("IQU", slice(0, 3))])
def test_part_of_a_weight_matrix_is_marginalised_over_the_rest(save, stokes, rows):
    path = save(dict(zip("IQU", SKY, strict=True)))
    weights = np.linalg.inv(np.moveaxis(COVARIANCE, 2, 0))
    names = ["UU", "II", "QQ", "IQ", "QU", "IU"]
    file = save({name: weights[:, *map("IQU".index, name)] for name in names}, None, "weights.fits")
    own = [name for name in names if set(name) <= set(stokes)]
    for option in (file, {"file": file, "column": own}, {"file": file, "column": names}):
        np.testing.assert_allclose(read(path, stokes=stokes, inverse_variance=option).variance, COVARIANCE[rows, rows])


def test_singular_weights_leave_unobserved_only_what_they_do_not_fix(save):
    weights = np.linalg.inv(np.moveaxis(COVARIANCE, 2, 0))
    for pixel, angles in enumerate([[0.3, 1.1], [0.3, 0.3 + np.pi / 2], [0.7]]):
        rows = np.array([np.ones(len(angles)), np.cos(2 * np.array(angles)), np.sin(2 * np.array(angles))])
        weights[pixel] = rows @ rows.T
    columns = {"IQU"[i] + "IQU"[j]: weights[:, i, j] for i, j in zip(*np.triu_indices(3), strict=True)}
    file = save(columns, None, "weights.fits", dtype=np.float32)
    variance = read(save(dict(zip("IQU", SKY, strict=True))), stokes="IQU", inverse_variance=file).variance
    # Two crossings at right angles fix I alone.
    np.testing.assert_allclose(np.einsum("iip->pi", variance)[:3], [[np.inf] * 3, [0.5, np.inf, np.inf], [np.inf] * 3])
    np.testing.assert_allclose(variance[..., 3:], COVARIANCE[..., 3:], atol=1e-3)


@pytest.mark.parametrize("nside", [2, 16])
def test_hits_and_templates_of_another_nside_are_regraded(save, nside):
    other = RNG.uniform(2, 9, 12 * nside**2)
    file = save({"T": other}, None, "other.fits")
    for given in (file, other):
        band = read(save({"T": SKY[0]}), hits=given, sigma0=2.0, templates={"other": given})
        np.testing.assert_allclose(band.variance, 4 / hp.ud_grade(other, NSIDE, power=-2))
        np.testing.assert_allclose(band.templates["other"], hp.ud_grade(other, NSIDE))


@pytest.mark.parametrize("card", [("FWHM", 2.0, "[deg] beam"), ("FWHM", 120, "in arcmin"), ("FWHM", "7200 arcsec", "")])
def test_the_headers_beam_is_used_unless_another_is_given(save, card):
    path = save({"T": SKY[0]}, extra_header=[card, ("PIXWIN", False)])
    band = read(path, rms=1, require_beam=True)
    assert (band.fwhm, band.has_pixel_window) == (pytest.approx(120), False)
    assert read(path, rms=1, fwhm=30.0).fwhm == 30


def image_file(path, projection, latitude, side=10.0):
    header = {"CTYPE1": f"RA---{projection}", "CTYPE2": f"DEC--{projection}", "BUNIT": "uK_CMB", "CRPIX1": 8.5}
    header |= {"CDELT1": -side / 16, "CDELT2": side / 16, "CRPIX2": 6.5}
    header |= {"CRVAL2": latitude} if projection == "TAN" else {"CRPIX2": 6.5 - latitude * 16 / side}
    fits.writeto(path, SEEN.reshape(12, 16) * 1.0, fits.Header(header), overwrite=True)
    return path


def test_images_that_are_not_flat_or_lie_elsewhere_are_refused(tmp_path):
    patch = image_file(tmp_path / "patch.fits", "TAN", -55)
    assert read(patch, rms=1).pixel_size == pytest.approx(37.5)
    for projection, latitude, side in [("TAN", 0, 40), ("MOL", 0, 340), ("MER", -55, 10)]:
        curved = image_file(tmp_path / "curved.fits", projection, latitude, side)
        with pytest.raises(InputError, match="not flat"):
            read(curved, rms=1)
        assert read(curved, rms=1, ignore_wcs=True).pixel_size == pytest.approx(60 * side / 16)
    elsewhere = image_file(tmp_path / "mask.fits", "TAN", -54)
    with pytest.raises(InputError, match=r"1\.59 pixels apart"):
        read(patch, rms=1, mask=elsewhere)
    assert read(patch, rms=1, mask=elsewhere, ignore_wcs=True).mask.sum() == SEEN.sum()
    other = read(elsewhere, rms=1, frequency=150, same_map=True)
    cmb = [ls.Component("cmb", ls.sed.CMB(), ls.LaplacianPrior(1.0))]
    with pytest.raises(InputError, match="bands '100 GHz' and '150 GHz' lie up to"):
        ls.Problem([read(patch, rms=1), other], cmb)


def test_a_band_of_arrays_is_checked_like_one_of_files():
    band = Band(frequency=0.1 * astropy_units.THz, data=SKY[0], variance=1.0, fwhm=2 * astropy_units.deg)
    assert (band.frequency, band.fwhm) == pytest.approx((100, 120))
    for change, cause in [
        ({"data": SKY[0] * astropy_units.uK}, "plain numbers"),
        ({"mask": SKY[0]}, "not a mask"),
        ({"mask": np.linspace(0, 1, NPIX)}, "depth map"),
        ({"bandpass": ls.Bandpass.top_hat(143, 40)}, "far from the band's 100 GHz"),
        ({"coordinates": "north"}, "coordinates"),
    ]:
        with pytest.raises(InputError, match=cause):
            replace(band, **change)
    cmb = [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(np.ones(5)))]
    with pytest.raises(InputError, match="same map"):
        ls.Problem([band, replace(band, frequency=150, data=SKY[0].copy())], cmb)
    assert len(ls.Problem([band, replace(band, frequency=150, same_map=True)], cmb).bands) == 2


def test_cut_sky_layout(tmp_path):
    pixels, hdus = np.flatnonzero(SEEN).astype("i2"), [fits.PrimaryHDU()]
    for row, rms in zip(SKY, (1.0, 2.0, 3.0), strict=True):
        columns = {"PIXEL": pixels, "SIGNAL": row[SEEN], "N_OBS": 0 * pixels + 2, "SERROR": 0 * pixels + rms}
        hdus.append(fits.table_to_hdu(Table(columns, meta={"NSIDE": NSIDE, "ORDERING": "RING"})))
    fits.HDUList(hdus).writeto(tmp_path / "cut.fits")
    band = read(tmp_path / "cut.fits", stokes="IQU", unit="uK_CMB")
    np.testing.assert_allclose(band.data, np.where(SEEN, SKY, np.nan))
    np.testing.assert_allclose(band.variance[:, SEEN].mean(axis=1), [1, 4, 9])


def test_masks(save):
    path = save({"I": SKY[0], "Q": SKY[1], "U": SKY[2], "PMASK": ~SEEN * 1.0})
    fine = hp.ud_grade(SEEN * 1.0, 2 * NSIDE)
    spoilt = np.flatnonzero(SEEN)[0]
    fine[hp.nest2ring(2 * NSIDE, 4 * hp.ring2nest(NSIDE, spoilt))] = 0.9
    apodised = save({"T": fine}, None, "fine.fits", nest=True)
    assert list(np.flatnonzero(read(path, rms=1, mask=apodised).mask != SEEN)) == [spoilt]
    np.testing.assert_array_equal(read(path, rms=1, mask=apodised, mask_threshold=0.9).mask, SEEN)
    as_bytes = save({"Binary Mask": 255 * SEEN.astype("u1")}, None, "bytes.fits", dtype=np.uint8)
    np.testing.assert_array_equal(read_mask(as_bytes, 2 * NSIDE), hp.ud_grade(SEEN, 2 * NSIDE))
    band = read(path, rms=1, stokes="IQU", mask=as_bytes, polarization_mask="pmask")
    np.testing.assert_array_equal(band.mask, [SEEN, ~SEEN])
    several = save({"GAL020": ~SEEN * 1.0, "GAL070": SEEN * 1.0}, None, "several.fits")
    np.testing.assert_array_equal(read(path, rms=1, mask={"file": several, "column": "gal070"}).mask, SEEN)
    for hidden in (-1, -0.05, hp.UNSEEN):
        np.testing.assert_array_equal(read(path, rms=1, mask=np.where(SEEN, 1.0, hidden)).mask, SEEN)
    with pytest.raises(InputError, match=r"GAL020, GAL070.*beside its `file`"):
        read(path, rms=1, mask=several)


@pytest.mark.parametrize("nside", [1, 2, 16])
def test_regrade_matches_healpy(nside):
    np.testing.assert_allclose(regrade(SKY[0], nside), hp.ud_grade(SKY[0], nside))


@pytest.mark.parametrize(("own", "nside"), [(12, 6), (16, 12), (6, 16), (8, 7)])
def test_regrade_between_grids_that_do_not_nest(own, nside):
    source, target = (hp.pix2vec(n, np.arange(12 * n**2)) for n in (own, nside))
    moved = np.linalg.norm(np.subtract([regrade(axis, nside) for axis in source], target), axis=0)
    assert moved.max() < 0.75 * hp.nside2resol(min(own, nside))
    assert (regrade(np.ones(12 * own**2, bool), nside) == 1).all()


def test_flat_patch(tmp_path):
    image, header = SKY[0].reshape(12, 16), {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "BUNIT": "K_CMB"}
    header |= {"CD1_1": -0.03, "CD1_2": 0.04, "CD2_1": 0.04, "CD2_2": 0.03}
    noise = fits.ImageHDU(VARIANCE.reshape(12, 16) * 1e-12, name="VARIANCE")
    fits.HDUList([fits.PrimaryHDU(1e-6 * image[None], fits.Header(header)), noise]).writeto(tmp_path / "patch.fits")
    fits.writeto(tmp_path / "mask.fits", SEEN.reshape(12, 16).astype("u1"))
    band = read(tmp_path / "patch.fits", variance="variance", mask=tmp_path / "mask.fits")
    assert (band.pixel_size, band.coordinates) == (pytest.approx(3), "C")
    np.testing.assert_allclose([band.data, band.variance], [image, VARIANCE.reshape(12, 16)])
    np.testing.assert_array_equal(band.mask.ravel(), SEEN)
    with pytest.raises(InputError, match="pixel_size"):
        read(tmp_path / "mask.fits", rms=1, unit="K_CMB")


def test_the_user_overrides_a_wrong_header(save):
    columns = {"T": SKY[0] / 1e3, "II_COV": VARIANCE / 1e6}
    path = save(columns, ["uK", "uK^2"], nest=True, coord="E", header={"ORDERING": "RING", "NSIDE": "4", "FREQ": "70"})
    band = Band.from_fits(path, unit="mK_CMB", ordering="nested", coordinates="galactic")
    np.testing.assert_allclose([band.data, band.variance], [SKY[0], VARIANCE])
    assert (band.frequency, band.coordinates) == (70, "G")
    mixed = read(save({"T": SKY[0] / 1e3, "II_COV": VARIANCE}, ["mK", "uK^2"]), unit="mK_CMB")
    np.testing.assert_allclose(mixed.variance, VARIANCE)


def test_a_unit_that_contradicts_the_header_is_warned_of(save, caplog):
    for written in ("K", "Kcmb", None):
        read(save({"T": SKY[0]}, written), rms=1, unit="K_CMB")
    assert not caplog.records
    read(save({"T": SKY[0]}, "MJy/sr"), rms=1, unit="K_CMB")
    assert "header says otherwise" in caplog.text


def test_noise_keeps_its_unit_beside_a_column_in_another(save):
    path = save({"T": SKY[0] / 1e6, "SMALL": SKY[0], "II_COV": VARIANCE / 1e12}, ["K_CMB", "uK_CMB", "K_CMB^2"])
    band = read(path, column=np.int64(1))
    np.testing.assert_allclose([band.data, band.variance], [SKY[0], VARIANCE])


def test_preset_carries_the_unit_factor_and_asks_about_the_bandpass(save):
    path = save({"I_STOKES": SKY[0]}, "MJy/sr")
    with pytest.raises(InputError, match='bandpass="none"'):
        Band.from_fits(path, preset="planck-857", rms=1)
    band = Band.from_fits(path, preset="planck-857", rms=1, bandpass="none")
    np.testing.assert_allclose(band.data, SKY[0] * 1e6 / 2.27)


@pytest.mark.parametrize(
    ("saved", "options", "cause"),
    [
        ({"header": {"ORDERING": None}}, {}, "Set `ordering`"),
        ({"unit": None}, {}, "State it with `unit`"),
        ({"unit": "mK"}, {}, "mK_CMB"),
        ({"header": {"NSIDE": 8}}, {}, "truncated"),
        ({"header": {"NSIDE": "four"}}, {}, "NSIDE"),
        ({}, {"column": "Q"}, "columns are T, N_OBS"),
        ({}, {"stokes": "IQU"}, "Stokes Q"),
        ({}, {"hdu": 3}, "no extension 3"),
        ({}, {"frequency": None}, "frequency"),
        ({"extra_header": [("FREQ", 408, "[MHz]")]}, {"frequency": None}, "frequency"),
        ({"unit": ["uK_CMB", "uK^-2"]}, {"rms": None, "variance": "N_OBS"}, "`inverse_variance`"),
        ({}, {"rms": 1 * astropy_units.uK}, "plain numbers"),
        ({}, {"rms": None, "sigma0": 1 * astropy_units.uK}, "plain numbers"),
        ({}, {"templates": {"t": SKY[0] * astropy_units.K}}, "plain numbers"),
        ({}, {"mask": np.linspace(0, 1, NPIX)}, "depth map"),
        ({"extra_header": [("FWHM", 7.2)]}, {}, "names no unit"),
        ({}, {"require_beam": True}, "beam is not known"),
        ({}, {"variance": 1}, "twice"),
        ({}, {"rms": None}, "sigma0"),
        ({}, {"rms": None, "sigma0": 1}, "only 0 and 1"),
        ({}, {"mask": "missing.fits"}, "no such file"),
        ({}, {"mask": "T"}, "not a mask"),
        ({}, {"mask": 1}, "not a HEALPix map"),
        ({}, {"mask": {"colum": 1}}, "'colum'"),
        ({"coord": "G"}, {"mask": {"column": 1, "coordinates": "E"}}, "coordinates"),
    ],
)
def test_refusals(save, saved, options, cause):
    with pytest.raises(InputError, match=cause):
        read(save({"T": SKY[0], "N_OBS": np.ones(NPIX)}, **saved), **{"rms": 1, **options})


@pytest.mark.parametrize("file", ["map.fits", "map.fits.gz"])
def test_truncated_and_foreign_files(save, file):
    path = save({"T": np.tile(RNG.normal(size=NPIX * 4), 4), "Q": RNG.normal(size=NPIX * 16)}, file=file)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], whole[:300], b"<html>Not found</html>", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match=file):
            read_map(path)


def test_a_huge_nside_is_refused_without_allocating(save):
    path = save({"T": np.where(SEEN, SKY[0], hp.UNSEEN)}, partial=True, header={"NSIDE": 16384})
    tracemalloc.start()
    try:
        for reader in (describe, read_map, read_mask, read):
            with pytest.raises(InputError, match="limit of 8192"):
                reader(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_only_the_needed_columns_are_loaded(save):
    columns, units = planck_columns()
    path = save({name: np.tile(values, 1024) for name, values in columns.items()}, units, dtype=np.float32)
    tracemalloc.start()
    try:
        band = read(path)
        assert tracemalloc.get_traced_memory()[1] < 5 * band.data.nbytes
    finally:
        tracemalloc.stop()


def test_files_solve_like_the_arrays_they_hold(save):
    components = [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(np.outer([300, 200, 100, 50], np.ones(7))))]
    columns, units = planck_columns(sign=-1)
    columns = {name: np.where(SEEN, values, hp.UNSEEN) for name, values in columns.items()}
    band = read(save(columns, units, nest=True, header={"POLCCONV": "IAU"}), stokes="IQU", variance="II_COV")
    plain = Band(frequency=100, data=SKY, variance=COVARIANCE, mask=SEEN, offsets=True)
    found, expected = (ls.Problem([one], components).solve(1e-6).alm["cmb"] for one in (band, plain))
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_prior_on_offsets_is_in_the_maps_unit(save):
    band = read(save({"T": SKY[0]}, "mK_CMB"), rms=1, offset_rms=[0.01, 0.002], offset_mean=0.05)
    assert [*band.offset_rms, band.offset_mean] == pytest.approx([10, 2, 50])


def test_a_map_known_to_be_smoothed_gets_smoothed_noise(save):
    nside, hits = 256, 400.0
    columns = {"TEMPERATURE": np.zeros(12 * nside**2), "N_OBS": np.full(12 * nside**2, hits)}
    path = save(columns, ["mK", "counts"], "wmap_band_smth_imap_r8_9yr_V_v5.fits", dtype=np.float32)
    wmap = {"preset": "wmap-V", "bandpass": "none", "pixel_window": False}
    band = Band.from_fits(path, **wmap)
    assert band.noise_spectrum.fwhm == pytest.approx(np.sqrt(60**2 - 21**2), abs=0.1)
    kernel = hp.gauss_beam(np.radians(band.noise_spectrum.fwhm / 60), 3 * nside)
    share = (2 * np.arange(kernel.size) + 1) @ kernel**2 / (12 * nside**2)
    assert band.variance[0] == pytest.approx(3131**2 / hits * share, rel=1e-3)
    white = Band.from_fits(path, noise_spectrum="white", **wmap)
    assert (white.noise_spectrum, white.variance[0]) == (None, pytest.approx(3131**2 / hits))
    planck = {"preset": "planck-143", "bandpass": "none", "rms": 1}
    assert Band.from_fits(save({"T": SKY[0]}), fwhm=7.3, **planck).noise_spectrum is None
    assert Band.from_fits(save({"T": SKY[0]}), fwhm=600.0, **planck).noise_spectrum == Smoothed(600.0)
