import pickle

import astropy.units as u
import numpy as np
import pytest
from scipy.integrate import quad

from linsep import Bandpass, InputError, sed
from linsep.model.units import cmb_per_rj, mjysr_per_cmb

TABLE = sed.Tabulated([10, 40, 100, 1000], [16, 1, 0.4, 4], pivot=40)
SEDS = [
    sed.CMB(),
    sed.ThermalSZ(),
    sed.PowerLaw(beta=-3, pivot=30),
    sed.FreeFree(pivot=30),
    sed.RadioSources(pivot=30),
    sed.CurvedPowerLaw(beta=-3.1, curvature=-0.1, pivot=23),
    sed.Dust(beta=1.55, temperature=19.6, pivot=353),
    sed.SpinningDust(pivot=30),
    sed.CO(),
    TABLE,
    sed.Sum(sed.SpinningDust(pivot=30, width=1.2), sed.Dust(beta=1.55, temperature=19.6, pivot=353), 1e-3),
]


def test_closed_forms():
    g = cmb_per_rj(60)
    assert sed.RadioSources(pivot=30).response(60) == pytest.approx(g * 2**-2.1)
    curved = sed.CurvedPowerLaw(beta=-3, curvature=0.2, pivot=30)
    assert curved.response(60) == pytest.approx(g * 2 ** (-3 + 0.2 * np.log(2)))
    spinning = sed.SpinningDust(pivot=30, peak=15, width=0.5)
    assert spinning.response(60) == pytest.approx(g / 4 * np.exp(-2 * (np.log(4) ** 2 - np.log(2) ** 2)))
    assert spinning.response(30) == pytest.approx(cmb_per_rj(30))
    assert [sed.ThermalSZ().response(nu) for nu in (0.1, 217.5)] == pytest.approx([-2, 0], abs=2e-3)
    assert sed.ThermalSZ().response(353) == pytest.approx(2.24, abs=0.005)


def test_a_sum_is_in_the_unit_of_its_first_part():
    both = sed.Sum(sed.PowerLaw(beta=-3, pivot=30), sed.PowerLaw(beta=2, pivot=120), ratio=0.5)
    assert (both.pivot, both.response(60)) == (30, pytest.approx(cmb_per_rj(60) * (1 / 8 + 0.5 / 4)))


def test_co_is_in_its_own_bands_only():
    ratios = [sed.CO().response(nu) / cmb_per_rj(nu) for nu in (93.5, 100, 143, 221.9, 353)]
    assert ratios == pytest.approx([0, 1, 0, 0.62, 0.29])
    assert sed.CO({225: 1.0, 110: 2.0}).response(225) == pytest.approx(0.5 * cmb_per_rj(225))


def test_a_table_is_a_power_law_between_rows_and_is_not_extrapolated():
    assert TABLE.response(20) == pytest.approx(4 * cmb_per_rj(20))
    assert sed.Tabulated([10, 40], [1, -1], pivot=10).response(20) == pytest.approx(0, abs=1e-12)
    with pytest.raises(InputError, match="does not cover the band at 11"):
        TABLE.response(11, Bandpass.top_hat(11, 4))


@pytest.mark.parametrize("law", [law for law in SEDS if not isinstance(law, sed.CO)], ids=repr)
def test_response_through_a_bandpass_of_three_rows(law):
    rows, transmission = [70, 90, 110], [0.2, 1, 0.5]

    def weight(nu):
        return np.interp(nu, rows, transmission) * mjysr_per_cmb(nu)

    signal = quad(lambda nu: weight(nu) * law.response(nu), 70, 110, points=[90, 100])[0]
    expected = signal / quad(weight, 70, 110, points=[90])[0]
    assert law.response(90, Bandpass(rows, transmission, "intensity")) == pytest.approx(expected, rel=1e-6)


def test_a_line_between_the_rows_of_a_bandpass():
    line = sed.Function(lambda nu: np.exp(-0.5 * ((nu - 230.538) / 0.01) ** 2), pivot=230.538)
    signal = np.sqrt(2 * np.pi) * 0.01 * mjysr_per_cmb(230.538) * cmb_per_rj(230.538)
    expected = signal / quad(mjysr_per_cmb, 195, 255)[0]
    bandpass = Bandpass(np.linspace(195, 255, 31), np.ones(31), "intensity")
    assert line.response(225, bandpass) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("law", SEDS, ids=repr)
def test_parameters_can_be_changed_and_differentiated_after_pickling(law):
    law = pickle.loads(pickle.dumps(law))
    bandpass = Bandpass.top_hat(217, 40)
    for name, (value, low, high, spread) in law.parameters.items():
        assert low < value < high
        assert [law.with_parameters(**{name: end}).parameters[name].value for end in (low, high)] == [low, high]
        step = 1e-6 * spread
        above, below = (law.with_parameters(**{name: value + h}).response(217, bandpass) for h in (step, -step))
        assert law.derivative(name, 217, bandpass) == pytest.approx((above - below) / (2 * step), rel=1e-6, abs=0)
    with pytest.raises(InputError, match="no parameter 'pivot'"):
        law.with_parameters(pivot=1)


def test_a_map_of_any_parameter_gives_a_map():
    peaks = np.array([18.0, 26.0])
    bandpass = Bandpass.top_hat(33, 7)
    each = [sed.SpinningDust(pivot=23, peak=peak).derivative("width", 33, bandpass) for peak in peaks]
    assert sed.SpinningDust(pivot=23, peak=peaks).derivative("width", 33, bandpass) == pytest.approx(each, rel=1e-4)


def test_quantities_are_converted_or_refused():
    dust = sed.Dust(beta=1.55, temperature=19600 * u.mK, pivot=0.353 * u.THz)
    expected = SEDS[6].response(150, Bandpass.top_hat(150, 50))
    assert dust.response(150e3 * u.MHz, Bandpass([125e9, 175e9] * u.Hz, [1, 1], "intensity")) == pytest.approx(expected)
    with pytest.raises(InputError, match="must be in GHz, not a quantity in K"):
        sed.PowerLaw(beta=-3, pivot=30 * u.K)
    with pytest.raises(InputError, match="not a quantity in Jy"):
        sed.Tabulated([10, 20], [1, 2] * u.Jy, pivot=10)
