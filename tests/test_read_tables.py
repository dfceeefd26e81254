import gzip

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

from linsep import Bandpass, InputError
from linsep.io.alm import read_alm
from linsep.io.instrument import read_bandpass, read_beam
from linsep.io.spectra import read_spectrum
from linsep.model.lcdm import lcdm
from linsep.model.sed import PowerLaw

ELL = np.arange(41)
CL = lcdm(40, polarized=True)
DL = dict(zip(["TT", "EE", "BB", "TE"], CL * ELL * (ELL + 1) / (2 * np.pi), strict=True))
BEAM = hp.gauss_beam(0.05, 40)
NU = np.linspace(80, 120, 21)
TAU = np.exp(-(((NU - 100) / 10) ** 2))


@pytest.fixture
def text(tmp_path):
    def write(columns, header="", **options):
        np.savetxt(tmp_path / "table.txt", np.transpose(columns), header=header, **options)
        return tmp_path / "table.txt"

    return write


@pytest.mark.parametrize("first", [0, 1, 2])
@pytest.mark.parametrize(("order", "comments"), [("TT EE BB TE", "# "), ("TT TE EE BB", "")])
def test_camb_and_planck_layouts(text, first, order, comments):
    path = text(np.array([ELL, *(DL[name] for name in order.split())])[:, first:], f"L {order}", comments=comments)
    np.testing.assert_allclose(read_spectrum(path, polarized=True), CL)
    np.testing.assert_allclose(read_spectrum(path), CL[0])


def test_names_that_say_what_they_hold(text):
    np.testing.assert_allclose(read_spectrum(text([ELL, DL["TT"], ELL, ELL], "l Dl -dDl +dDl")), CL[0])
    np.testing.assert_allclose(read_spectrum(text([ELL, CL[0]], "ell C_ell")), CL[0])
    np.testing.assert_allclose(read_spectrum(text([ELL, CL[0] * 1e-12], "ell Cl_TT [K^2]")), CL[0])


def test_healpix_fits_spectra(tmp_path):
    hp.write_cl(tmp_path / "cl.fits", CL)
    np.testing.assert_allclose(read_spectrum(tmp_path / "cl.fits", polarized=True), CL)
    names = ["TEMPERATURE", "GRADIENT", "CURL", "G-T"]
    columns = [fits.Column(name, "E15.7", "K^2", array=1e-12 * cl) for name, cl in zip(names, CL, strict=True)]
    fits.TableHDU.from_columns(columns).writeto(tmp_path / "ascii.fits")
    np.testing.assert_allclose(read_spectrum(tmp_path / "ascii.fits", polarized=True), CL, rtol=1e-6)


def test_spectra_are_never_guessed(text):
    with pytest.raises(InputError, match="quantity"):
        read_spectrum(text([ELL, *CL], "L TT EE BB TE"))  # C_l under CAMB's heading
    bare = text([ELL, *DL.values()])
    with pytest.raises(InputError, match="quantity"):
        read_spectrum(bare)
    with pytest.raises(InputError, match="several orders"):
        read_spectrum(bare, quantity="Dl", polarized=True)
    np.testing.assert_allclose(read_spectrum(bare, quantity="D_l", column=[1, 2, 3, 4]), CL)
    values_only = text([CL[0, 2:]])
    with pytest.raises(InputError, match="first_multipole"):
        read_spectrum(values_only, quantity="Cl")
    np.testing.assert_allclose(read_spectrum(values_only, quantity="Cl", first_multipole=2), CL[0])
    with pytest.raises(InputError, match="l = 5 follows l = 2"):
        read_spectrum(text([ELL[2::3], CL[0, 2::3]], "l Cl"))
    with pytest.raises(InputError, match="starts at l = 10"):
        read_spectrum(text([ELL[10:], CL[0, 10:]], "l Cl"))


@pytest.mark.parametrize(
    "content",
    [
        "# l B_l error\n0 1.001 -1\n1 1.0 0.1\n2 0.5 0.1\n",
        "\ufeff143 GHz beam\r\nFWHM = 7.22\r\n\r\nl;B_l\r\n0;1.001\r\n\r\n1;1\r\n2;5D-1\r\n;\r\n",
        '"ell","beam"\n"0","1.001"\n"1","1"\n"2",".5" # last\n',
        "\\ IPAC\n|ell|     B|\n|int|double|\n  0   1.001\n  1   1.0\n  2   0.5\n",
        "l b_l flag note\n0 1.001 F ok\n1 1 T ok\n2 0.5 F low\n",
        "beam\tl\n0.5\t2\n1\t1\n1.001\t0",
    ],
)
def test_text_as_people_save_it(tmp_path, content):
    (tmp_path / "beam.txt").write_bytes(content.encode())
    (tmp_path / "beam.txt.gz").write_bytes(gzip.compress(content.encode()))
    assert list(read_beam(tmp_path / "beam.txt")) == list(read_beam(tmp_path / "beam.txt.gz")) == [1.001, 1, 0.5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0 1,000\n1 0,999\n", "line 1: '1,000'"),
        (b"0 1\n1\n2 0.5\n", "line 2 has 1"),
        (b"0 N/A\n1 1\n2 0.5\n", "line 1: 'N/A'"),
        (b"l,b\n#REF!,1.0\n1,0.9\n2,0.5\n", "line 2: 'REF!'"),
        (b"0 1\n1 nan\n2 0.5\n", "l = 1"),
        (b"0 1\n1 1\n1 1\n2 0.5\n", "follows"),
        (b"l W_l\n0 1\n1 0.9\n", "squared"),
        (b"l Bl**2\n0 1\n1 0.9\n2 0.8", "squared"),
        (b"1,000\n0,999\n0,998\n", "decimal"),
        (b"0.99\n0.98\n", "first_multipole"),
        (b"", "no rows"),
        ("0 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_broken_tables_name_the_file_and_the_cause(tmp_path, content, cause):
    (tmp_path / "beam.txt").write_bytes(content)
    with pytest.raises(InputError, match=f"beam.txt: .*{cause}"):
        read_beam(tmp_path / "beam.txt")


def test_beam_layouts(tmp_path, text):
    np.testing.assert_allclose(read_beam(text([BEAM])), BEAM)
    np.testing.assert_allclose(read_beam(text([ELL[2:], BEAM[2:]]))[2:], BEAM[2:])
    fits.writeto(tmp_path / "image.fits", BEAM)
    np.testing.assert_allclose(read_beam(tmp_path / "image.fits"), BEAM)
    rows = [BEAM, BEAM**2, BEAM**3]
    columns = [fits.Column(name, "E15.7", array=row) for name, row in zip("TEB", rows, strict=True)]
    fits.TableHDU.from_columns(columns).writeto(tmp_path / "teb.fits")
    np.testing.assert_allclose(read_beam(tmp_path / "teb.fits"), BEAM, rtol=1e-6)
    np.testing.assert_allclose(read_beam(tmp_path / "teb.fits", polarized=True), rows, rtol=1e-6)


def test_instrument_model(tmp_path):
    bandpass = Table([NU / 29.9792458, TAU], names=["WAVENUMBER", "TRANSMISSION"], units=["1/cm", ""])
    hdus = [fits.BinTableHDU(bandpass, name="BANDPASS_F100"), fits.BinTableHDU(Table({"BL": 0.99 * BEAM}), name="BEAM")]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path := tmp_path / "rimo.fits")
    np.testing.assert_allclose(read_beam(path, hdu="beam"), 0.99 * BEAM)
    np.testing.assert_allclose(read_bandpass(path, "intensity", hdu="BANDPASS_F100").frequencies, NU)
    with pytest.raises(InputError, match="BANDPASS_F100"):
        read_beam(path)


def test_text_bandpasses(text):
    for columns, header in [([NU, TAU], ""), ([1e3 * NU, TAU], "freq [MHz] weight"), ([TAU, NU], "transmission nu")]:
        bandpass = read_bandpass(text(columns, header), "intensity")
        np.testing.assert_allclose([bandpass.frequencies, bandpass.transmission], [NU, TAU])
    with pytest.raises(InputError, match="rayleigh-jeans"):
        read_bandpass(text([NU, TAU]))
    with pytest.raises(InputError, match="1/cm"):
        read_bandpass(text([NU, TAU], "WAVENUMBER TRANSMISSION"), "intensity")


def test_alm(tmp_path):
    alm = np.random.default_rng(0).normal(size=(3, hp.Alm.getsize(7), 2)) @ [1, 1j]
    hp.write_alm(tmp_path / "alm.fits", list(alm))
    np.testing.assert_allclose(read_alm(tmp_path / "alm.fits", polarized=True), alm)
    np.testing.assert_allclose(read_alm(tmp_path / "alm.fits"), alm[0])


def test_tables_from_pandas_astropy_and_class(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(",ell,Dl\n" + "".join(f"{row},{ell},{DL['TT'][ell]}\n" for row, ell in enumerate(ELL[2:])))
    np.testing.assert_allclose(read_spectrum(path), CL[0])
    for layout in ("ascii.ecsv", "ascii.ipac", "fits"):
        Table({"ell": ELL, "Dl": DL["TT"] / 1e6}, units={"Dl": "mK2"}).write(path, format=layout, overwrite=True)
        np.testing.assert_allclose(read_spectrum(path), CL[0], err_msg=layout)
    np.savetxt(path, np.c_[ELL, CL[0] / 1e12], header="The spectrum in K^2\nl Cl")
    np.testing.assert_allclose(read_spectrum(path), CL[0])
    dimensionless = [DL[name] / 2.7255e6**2 for name in ("TT", "EE", "TE", "BB")]
    header = "dimensionless total [l(l+1)/2pi] C_l's\n1:l 2:TT 3:EE 4:TE 5:BB"
    np.savetxt(path, np.column_stack([ELL, *dimensionless])[2:], header=header)
    np.testing.assert_allclose(read_spectrum(path, polarized=True), CL)


def test_several_columns_that_could_be_meant(text):
    for read, columns in [
        (read_beam, [ELL, BEAM, BEAM**2]),
        (lambda path, **options: read_spectrum(path, quantity="Cl", **options), [ELL, CL[0], 2 * CL[0]]),
        (lambda path, **options: read_bandpass(path, "intensity", **options).transmission, [NU, TAU, TAU**2]),
    ]:
        with pytest.raises(InputError, match="several columns"):
            read(text(columns, "x first second"))
        np.testing.assert_allclose(read(text(columns), column=2), columns[2])
        np.testing.assert_allclose(read(text(columns, "x first error")), columns[1])


def test_wmaps_detectors_count_equally_whatever_their_gains(text):
    second = np.exp(-(((NU - 106) / 5) ** 2))
    law = PowerLaw(beta=-3, pivot=30)
    both = read_bandpass(text([NU, TAU, 7 * second], "WMAP radiometer W11 bandpass"), "rayleigh-jeans")
    each = [law.response(100, Bandpass(NU, curve, "rayleigh-jeans")) for curve in (TAU, second)]
    assert law.response(100, both) == pytest.approx(np.mean(each), rel=1e-6)
