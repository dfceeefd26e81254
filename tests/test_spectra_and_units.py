from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from scipy.integrate import quad

from linsep import InputError
from linsep.model.bandpass import Bandpass
from linsep.model.lcdm import lcdm
from linsep.model.presets import find_preset
from linsep.model.sed import CMB, Dust, FreeFree, Function, PowerLaw
from linsep.model.units import cmb_per_rj, microkelvin_per_unit, mjysr_per_cmb

DUST = Dust(beta=1.55, temperature=19.6, pivot=353.0)


def leaky_bandpass():
    """Like Planck's HFI tables: thousands of rows from zero to 18 THz, with tails that dip below zero."""
    nu = np.linspace(0, 18000, 17000)
    return Bandpass(nu, np.exp(-(((nu - 353) / 50) ** 6)) + 1e-7 * np.sin(nu / 40) * np.exp(-nu / 900), "intensity")


def test_conversions_at_known_frequencies():
    nu = [30, 100, 143, 353, 857]
    np.testing.assert_allclose(cmb_per_rj(nu), [1.023472, 1.286624, 1.653629, 12.90550, 15716.74], rtol=1e-6)
    np.testing.assert_allclose(mjysr_per_cmb(nu), [27.01707, 238.7922, 379.9320, 296.6515, 1.435724], rtol=1e-6)


@pytest.mark.parametrize(
    ("units", "expected"),
    [
        (["K_CMB", "Kcmb", "K_{CMB}", "kcmb"], 1e6),
        (["mK, thermodynamic", "mK,thermodynamic", "mK_CMB"], 1e3),
        (["uK_CMB", "µK_CMB", "μK CMB", "muK_cmb"], 1),
        (["uK_RJ", "uK, antenna"], 1.286624),
        (["MJy/sr", "Mjy/sr", "MJy sr-1"], 1e6 / 238.7922),
        (["mJy/sr"], 1e-3 / 238.7922),
    ],
)
def test_unit_spellings(units, expected):
    assert [microkelvin_per_unit(unit, 100) for unit in units] == pytest.approx([expected] * len(units), rel=1e-6)


@pytest.mark.parametrize("unit", ["", None, "unknown", "n/a", "counts", "K", "mK", "uK", "MK_CMB", "Jy/beam", "Kcmb^2"])
def test_unclear_units_are_refused_with_the_remedy(unit):
    with pytest.raises(InputError, match="`unit`"):
        microkelvin_per_unit(unit, 100)


def test_published_factor_applies_to_intensities_only():
    assert microkelvin_per_unit("MJy/sr", 857, mjysr_per_kelvin=2.27) == pytest.approx(1e6 / 2.27)
    assert microkelvin_per_unit("K_CMB", 857, mjysr_per_kelvin=2.27) == 1e6


def test_seds_at_one_frequency():
    g = cmb_per_rj(100)
    assert CMB().response(857, leaky_bandpass()) == 1
    assert PowerLaw(beta=-3, pivot=30).response(100) == pytest.approx(g * (100 / 30) ** -3)
    assert FreeFree(pivot=30).response(100) == pytest.approx(g * (100 / 30) ** -2.14)
    assert Function(lambda nu: 5 / nu, pivot=50).response(100) == pytest.approx(g / 2)
    planck = np.expm1(353 / 408.4) / np.expm1(100 / 408.4)
    assert DUST.response(100) == pytest.approx(g * (100 / 353) ** 2.55 * planck, rel=1e-5)


@pytest.mark.parametrize(("convention", "power"), [("intensity", 0), ("rayleigh-jeans", -2)])
def test_top_hat_matches_direct_integration(convention, power):
    signal = quad(lambda nu: nu**power * mjysr_per_cmb(nu) * DUST.response(nu), 730, 984)[0]
    norm = quad(lambda nu: nu**power * mjysr_per_cmb(nu), 730, 984)[0]
    assert DUST.response(857, Bandpass.top_hat(857, 254, convention)) == pytest.approx(signal / norm, rel=1e-5)


def test_short_rule_matches_the_whole_table_for_index_maps():
    bandpass = leaky_bandpass()
    rng = np.random.default_rng(0)
    beta, temperature = rng.uniform(1, 2.2, (3, 4)), rng.uniform(12, 30, (3, 4))
    sed = replace(DUST, beta=beta, temperature=temperature)
    assert sed.varies and not DUST.varies and bandpass.short_rule[0].size < 40
    expected = [
        Function(lambda nu, b=b, t=t: nu ** (b + 1) / np.expm1(nu * 0.0479924307 / t), pivot=353).response(
            353, bandpass
        )
        for b, t in zip(beta.flat, temperature.flat, strict=True)
    ]
    np.testing.assert_allclose(sed.response(353, bandpass), np.reshape(expected, (3, 4)), rtol=1e-6)


@pytest.mark.parametrize("sed", [DUST, PowerLaw(beta=np.linspace(-4, -2, 200_000), pivot=30)])
def test_index_derivative(sed):
    bandpass = Bandpass.top_hat(143, 40)
    above, below = (replace(sed, beta=sed.beta + step).response(143, bandpass) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(sed.index_derivative(143, bandpass), (above - below) / 2e-5, rtol=1e-7)


def test_calibrated_bandpass_keeps_intensities_consistent():
    bandpass = Bandpass.top_hat(857, 1e-3).calibrated(857, 2.27)
    assert microkelvin_per_unit("MJy/sr", 857, bandpass) == pytest.approx(1e6 / 2.27)
    assert DUST.response(857, bandpass) * 2.27 == pytest.approx(DUST.response(857) * mjysr_per_cmb(857))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PowerLaw(beta=np.nan, pivot=30), "beta"),
        (lambda: PowerLaw(beta=np.array([-3, -1.6375e30]), pivot=30), "1 pixels"),
        (lambda: PowerLaw(beta=-3, pivot=30e9), "GHz"),
        (lambda: Dust(beta=1.5, temperature=0, pivot=353), "temperature"),
        (lambda: Dust(beta=np.ones(3), temperature=np.ones(4), pivot=353), "shape"),
        (lambda: Function(lambda nu: nu - 30, pivot=30), "zero at the pivot"),
        (lambda: CMB().index_derivative(100), "no spectral index"),
        (lambda: Bandpass([90, 110], [1, 1], "power"), "convention"),
        (lambda: Bandpass([90, 110], [0, 0], "intensity"), "transmit"),
        (lambda: Bandpass([9e10, 11e10], [1, 1], "intensity"), "in GHz"),
        (lambda: find_preset(143), "planck-143"),
        (lambda: lcdm(20_000), "10000"),
    ],
)
def test_bad_parameters(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_presets_by_name():
    assert find_preset("Planck_030").frequency == 28.4
    assert find_preset("WMAP ka").frequency == 33.0


def test_lcdm_is_a_valid_covariance_with_the_first_acoustic_peak():
    tt, ee, bb, te = lcdm(polarized=True)
    ell = np.arange(tt.size)
    dl = tt * ell * (ell + 1) / (2 * np.pi)
    assert dl.argmax() in range(218, 223) and dl.max() == pytest.approx(5730, rel=0.01)
    assert not tt[:2].any() and np.all(bb[2:] > 0) and np.all(te[2:] ** 2 < tt[2:] * ee[2:])
    np.testing.assert_array_equal(lcdm(100), tt[:101])


def test_an_astropy_unit_counts_as_its_spelling():
    assert microkelvin_per_unit(u.MJy / u.sr, 545.0) == microkelvin_per_unit("MJy/sr", 545.0)
    with pytest.raises(InputError, match="thermodynamic or Rayleigh-Jeans"):
        microkelvin_per_unit(u.uK, 143.0)
