"""`Problem.estimate_spectra` against the dense estimator and closed forms, and the amplitudes fitted to it."""

import pickle
from dataclasses import replace
from functools import cache

import healpy
import numpy as np
import pytest
from astropy.table import Table
from dense_spectra import SPECTRA, dense_qml
from runs import linsep, save, sphere_run, summary

import linsep as ls
from linsep.inference.spectra import SpectrumEstimator
from linsep.inference.spectra.amplitudes import AmplitudeFit, Measurements
from linsep.inference.spectra.exact import exact_moments
from linsep.model.lcdm import lcdm, tensor
from linsep.simulate import draw_sky, ground_like

LMAX = 6
EDGES = [2, 5, 7]


def spectra(tt, ee, bb, te, lmax=LMAX):
    ell = np.arange(lmax + 1)
    return np.outer([tt, ee, bb, te], (ell > 1) / (1.0 + ell) ** 1.5)


@cache
def small_sky():
    """IQU under a cut, with uneven noise, offsets, a second component and TE."""
    x, _, z = healpy.pix2vec(4, np.arange(192))
    blank = {"data": np.zeros((3, 192)), "mask": z > -0.4, "pixel_window": False, "offsets": True}
    bands = [ls.Band(frequency=ghz, variance=np.exp(x) * level, **blank) for ghz, level in [(100.0, 1), (217.0, 2)]]
    dust = ls.sed.Dust(beta=1.5, temperature=20, pivot=217)
    components = [
        ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(spectra(90, 8, 0.4, 12))),
        ls.Component("dust", dust, ls.HarmonicPrior(spectra(9, 1, 1, 0))),
    ]
    return draw_sky(bands, components, seed=3)


@cache
def exact():
    sky = small_sky()
    return ls.Problem(sky.bands, sky.components).estimate_spectra({"cmb": EDGES})


def flat(by_spectrum):
    return np.concatenate(list(by_spectrum.values()))


def all_windows(powers, name="cmb"):
    own = powers.windows[name]
    return np.vstack([np.stack([(powers.leakage[name][xy] | {xy: own[xy]})[uv] for uv in own], axis=1) for xy in own])


def test_band_powers_covariance_and_windows_are_those_of_the_dense_estimator():
    sky, powers = small_sky(), exact()
    values, covariance, windows = dense_qml(sky.bands, sky.components, "cmb", EDGES, SPECTRA)
    sigma = np.sqrt(np.diag(covariance))
    assert tuple(powers.dl["cmb"]) == SPECTRA
    np.testing.assert_allclose(flat(powers.dl["cmb"]) / sigma, values / sigma, atol=0.02)
    np.testing.assert_allclose(flat(powers.error["cmb"]), sigma, rtol=0.005)
    scale = np.outer(sigma, sigma)
    np.testing.assert_allclose(powers.covariance / scale, covariance / scale, atol=0.005)
    units = sigma.reshape(6, -1).mean(axis=1)[:, None] / sigma[:, None, None]
    np.testing.assert_allclose(all_windows(powers) * units, windows * units, atol=0.005)
    theory = spectra(50, 10, 1, -5)
    ell = np.arange(LMAX + 1)
    expected = np.tensordot(windows[:, :4], theory * ell * (ell + 1) / (2 * np.pi), 2)
    np.testing.assert_allclose(flat(powers.predict("cmb", theory)) / sigma, expected / sigma, atol=0.01)


def test_probes_agree_with_the_exact_result_within_the_noise_that_they_state():
    sky, truth = small_sky(), exact()
    powers = ls.Problem(sky.bands, sky.components).estimate_spectra({"cmb": EDGES}, probes=40)
    assert 0 < powers.solves <= 40
    noise = np.sqrt(np.diag(powers.probe_covariance))
    pulls = (flat(powers.dl["cmb"]) - flat(truth.dl["cmb"])) / noise
    assert 0.4 < np.sqrt(np.mean(pulls**2)) < 1.8
    assert np.all(noise < 0.3 * flat(truth.error["cmb"]))
    np.testing.assert_allclose(flat(powers.error["cmb"]), flat(truth.error["cmb"]), rtol=0.15)


def test_the_model_s_moments_are_exact_for_its_own_operator():
    sky = small_sky()
    estimator = SpectrumEstimator(ls.Problem(sky.bands, sky.components).posterior, {"cmb": EDGES})
    fields, model = estimator.fields, estimator.model
    shape = len(fields), fields.modes.size
    dense = np.array([model.apply(unit.reshape(shape)) for unit in np.eye(np.prod(shape))])
    found = exact_moments(fields, estimator.layout, dense.reshape(2 * shape))
    np.testing.assert_allclose(estimator.modelled.mean, found.mean, rtol=1e-8, atol=1e-12)
    np.testing.assert_allclose(estimator.modelled.fisher, found.fisher, rtol=1e-6, atol=1e-12)


def whole_sky(prior, truth, rms=0.01, nside=16):
    band = ls.Band(frequency=100.0, data=np.zeros(12 * nside**2), variance=rms**2, pixel_window=False)
    sky = draw_sky([band], [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(truth))])
    return sky, ls.Problem(sky.bands, [replace(sky.components[0], prior=ls.HarmonicPrior(prior))])


@pytest.mark.parametrize("wrong", [1, 0.01, 30])
def test_a_whole_sky_gives_its_own_power_and_cosmic_variance_whatever_the_prior(wrong):
    ell = np.arange(33)
    truth = (ell > 1) * 2 * np.pi / np.maximum(ell * (ell + 1), 1)
    sky, problem = whole_sky(wrong * truth, truth)
    powers = problem.estimate_spectra({"cmb": [10, 20, 30]}, probes=40)
    realised = healpy.alm2cl(sky.truth["cmb"]) * ell * (ell + 1) / (2 * np.pi)
    for b, span in enumerate([slice(10, 20), slice(20, 30)]):
        modes = 2 * ell[span] + 1
        assert powers.dl["cmb"]["TT"][b] == pytest.approx(np.average(realised[span], weights=modes), rel=0.02)
        assert powers.error["cmb"]["TT"][b] == pytest.approx(np.sqrt(2 / modes.sum()), rel=0.02 if wrong == 1 else 0.2)


def test_a_foreground_far_brighter_than_its_prior_does_not_bias_the_cmb():
    ell = np.arange(33)
    cl = (ell > 1) * 2 * np.pi / np.maximum(ell * (ell + 1), 1)
    bands = [ls.Band(frequency=ghz, data=np.zeros(3072), variance=4.0, pixel_window=False) for ghz in (100.0, 200.0)]
    cmb = ls.Component("cmb", [1, 1], ls.HarmonicPrior(cl))
    sky = draw_sky(bands, [cmb, ls.Component("dust", [1, 3], ls.HarmonicPrior(10 * cl))])
    problem = ls.Problem(sky.bands, [cmb, ls.Component("dust", [1, 3], ls.HarmonicPrior(0.1 * cl))])
    powers = problem.estimate_spectra({"cmb": [10, 20, 30]}, probes=40)
    assert list(powers.dl) == ["cmb"]
    assert np.all(np.abs(powers.dl["cmb"]["TT"] - 1) < 3 * powers.error["cmb"]["TT"])
    assert np.all(powers.error["cmb"]["TT"] < 0.5)


def test_a_component_with_no_prior_is_projected_out():
    sky = small_sky()
    cmb, dust = sky.components
    bands = [replace(band, mask=None, offsets=False) for band in sky.bands]
    junk = healpy.synfast(spectra(1e6, 1e6, 1e6, 0), 4, new=True)
    dirty = [band.data + dust.sed.response(band.frequency) * junk for band in bands]
    problem = ls.Problem(bands, [cmb, replace(dust, prior=None, lmax=LMAX, stokes="IQU")])
    clean, found = problem.estimate_spectra_many({"cmb": EDGES}, [[band.data for band in bands], dirty])
    assert np.abs((flat(found.dl["cmb"]) - flat(clean.dl["cmb"])) / flat(clean.error["cmb"])).max() < 0.03


def test_the_sky_past_lmax_biases_nothing_though_it_is_not_the_white_noise_that_solves_take_it_for():
    ell = np.arange(40)
    cl = np.where(ell > 10, 1.0, 0.01) * (ell > 1)
    blank = {"data": np.zeros(768), "variance": 100.0, "fwhm": 300.0, "pixel_window": False}
    bands = [ls.Band(frequency=ghz, **blank) for ghz in (100.0, 150.0)]
    components = [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl), lmax=10)]
    skies = ([band.data for band in draw_sky(bands, components, seed).bands] for seed in range(60))
    results = ls.Problem(bands, components).estimate_spectra_many({"cmb": [2, 7, 11]}, skies)
    pulls = np.array([(p.dl["cmb"]["TT"] - p.predict("cmb", cl)["TT"]) / p.error["cmb"]["TT"] for p in results])
    assert np.abs(pulls.mean(axis=0)).max() < 0.45  # as white noise, it would be 1.5
    assert pulls.std() == pytest.approx(1, abs=0.18)


def test_a_flat_patch_has_unit_pulls_over_many_skies():
    cl = 1e-3 / (1 + np.arange(1300) / 100) ** 2
    mask = np.hypot(*np.indices((20, 20)) - 6) > 3
    band = ls.Band(frequency=100.0, data=np.zeros((20, 20)), variance=16.0, mask=mask, pixel_size=10.0)
    components = [ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(cl))]
    skies = ([draw_sky([band], components, seed).bands[0].data] for seed in range(60))
    results = ls.Problem([band], components).estimate_spectra_many({"cmb": [200, 500, 800, 1100]}, skies, probes=60)
    pulls = np.array([(p.dl["cmb"]["TT"] - p.predict("cmb", cl)["TT"]) / p.error["cmb"]["TT"] for p in results])
    assert np.abs(pulls.mean(axis=0)).max() < 0.5
    assert pulls.std() == pytest.approx(1, abs=0.15)


def test_files_hold_the_band_powers_and_sacc_windows_bin_a_theory(tmp_path):
    import sacc

    powers, prior = pickle.loads(pickle.dumps(exact())), small_sky().components[0].prior.cl
    powers.write_table(tmp_path / "powers.ecsv")
    table = Table.read(tmp_path / "powers.ecsv")
    np.testing.assert_array_equal(table["D_l"], flat(powers.dl["cmb"]))
    assert tuple(table[5])[:4] == ("cmb", "BB", 5, 6)
    with pytest.raises(ls.InputError, match="overwrite"):
        powers.write_table(tmp_path / "powers.ecsv")
    powers.write_sacc(tmp_path / "powers.fits")
    stored = sacc.Sacc.load_fits(str(tmp_path / "powers.fits"))
    _, cl, covariance, rows = stored.get_ell_cl("cl_bb", "cmb_s2", "cmb_s2", return_cov=True, return_ind=True)
    pulls = (cl - prior[2] @ stored.get_bandpower_windows(rows).weight) / np.sqrt(np.diag(covariance))
    own = (powers.dl["cmb"]["BB"] - powers.predict("cmb", prior)["BB"]) / powers.error["cmb"]["BB"]
    np.testing.assert_allclose(pulls, own)
    assert len(stored.get_ell_cl("cl_0e", "cmb_s0", "cmb_s2")[0]) == 2


def test_the_command_writes_band_powers_and_r(tmp_path):
    sky, settings = sphere_run(tmp_path, polarized=True)
    settings["every_band"]["stokes"] = "QU"
    path = save(tmp_path, settings)
    assert "Did you mean 'cmb'?" in linsep("spectra", path, "--edges", "cbm=2,7", status=2)
    output = linsep("spectra", path, "--edges", "cmb=2,7,13", "--fit-r")
    assert "95% interval" in output
    folder = tmp_path / "run-results" / "spectra"
    bands = [replace(band, data=band.data[1:]) for band in sky.bands]
    powers = ls.Problem(bands, sky.components).estimate_spectra({"cmb": [2, 7, 13]})
    difference = Table.read(folder / "spectra.ecsv")["D_l"] - flat(powers.dl["cmb"])
    assert np.abs(difference / flat(powers.error["cmb"])).max() < 0.02
    fit = powers.fit_r()
    assert summary(folder)["spectra"]["amplitudes"]["r"]["error"] == pytest.approx(fit.error["r"], rel=0.05)
    assert (folder / "spectra.sacc.fits").exists()


def test_amplitudes_of_noiseless_band_powers_are_the_true_ones():
    truth = 2 * spectra(0, 8, 0.4, 0) + 3 * spectra(0, 0, 1, 0) * np.arange(LMAX + 1) + spectra(90, 1, 0, 12)
    powers = replace(exact(), dl={"cmb": exact().predict("cmb", truth)})
    shapes = {"a": spectra(0, 8, 0.4, 0), "b": spectra(0, 0, 1, 0) * np.arange(LMAX + 1)}
    fit = powers.fit_amplitudes("cmb", shapes, fixed=spectra(90, 1, 0, 12))
    assert fit.value == pytest.approx({"a": 2, "b": 3})
    assert (fit.chi2, fit.dof) == pytest.approx((0, 2))
    low, high = fit.interval("b")
    assert 0 < low < 3 < high
    with_tensors = small_sky().components[0].prior.cl.copy()
    with_tensors[2] = lcdm(LMAX, True, r=0.3, lensing=0.5)[2]
    powers = replace(exact(), dl={"cmb": exact().predict("cmb", with_tensors)})
    assert powers.fit_r(lensing=0.5).value == pytest.approx({"r": 0.3})


def one_amplitude(values, modes, noise=1.0):
    """Independent bins of `modes` modes each, whose power is the amplitude plus the noise."""
    size = len(values)
    measurements = Measurements(
        values=np.asarray(values, float),
        covariance=np.eye(size) * 2 * noise**2 / modes,
        prior=np.zeros(size),
        total=np.full(size, noise),
        autos=np.tile(np.arange(size), (2, 1)),
    )
    return AmplitudeFit.of(measurements, {"r": np.ones(size)}, np.zeros(size))


@pytest.mark.parametrize(
    ("estimate", "level", "expected"), [(0, 0.95, (0, 1.96)), (-1, 0.9, (0, 0.81)), (2, 0.6827, (1.0, 3.0))]
)
def test_intervals_are_feldman_and_cousins_s_in_the_gaussian_limit(estimate, level, expected):
    fit = one_amplitude([estimate], modes=2e10, noise=1e5)
    assert fit.interval("r", level) == pytest.approx(expected, abs=0.02)


def test_two_shapes_that_trade_with_each_other_do_not_inflate_the_errors():
    """A fit of 5 and −4 leaves the total power at one, and so must the sky that the errors are for."""
    shapes = {"a": np.array([1.0, 1.0]), "b": np.array([1.001, 0.999])}
    plain = one_amplitude([0, 0], modes=20)._measurements
    traded, single = (
        AmplitudeFit.of(replace(plain, values=a * shapes["a"] + b * shapes["b"]), shapes, np.zeros(2))
        for a, b in ((5, -4), (1, 0))
    )
    assert traded.value == pytest.approx({"a": 5, "b": -4})
    assert traded.error == pytest.approx(single.error, rel=1e-3)


@pytest.mark.parametrize("truth", [0, 0.2, 3])
def test_intervals_cover_when_few_modes_make_the_band_powers_skew(truth):
    from scipy.stats import chi2

    estimates = (1 + truth) * chi2.ppf((np.arange(50) + 0.5) / 50, 20) / 20 - 1
    for level in (0.68, 0.95):
        intervals = np.array([one_amplitude([estimate], 20).interval("r", level) for estimate in estimates])
        assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) == pytest.approx(level, abs=0.025)


def test_the_tensor_spectrum_has_its_recombination_peak():
    ell = np.arange(301)
    dl = tensor(300)[2] * ell * (ell + 1) / (2 * np.pi)
    assert 75 < dl.argmax() < 95
    assert dl.max() == pytest.approx(0.066, rel=0.05)
    np.testing.assert_allclose(lcdm(300, True, r=0.1) - lcdm(300, True), 0.1 * tensor(300), atol=1e-12)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([10, 20], "by component"),
        ({"cbm": [10, 20]}, "no component 'cbm'"),
        ({"cmb": [10]}, "two or more rising"),
        ({"cmb": [20, 10]}, "two or more rising"),
        ({"cmb": "fine"}, "two or more rising"),
        ({"cmb": [10, 20, 50, 60]}, "from l = 50 to 60 holds no multipole"),
        ({"cmb": [10, 11, 20]}, r"from l = 10 to 11 is too narrow.*bands \d or more multipoles wide"),
    ],
)
def test_bad_bins_are_refused(edges, message):
    sky = ground_like(16, one_over_f=False)
    with pytest.raises(ls.InputError, match=message):
        ls.Problem(sky.bands, sky.components).estimate_spectra(edges)


def test_spectra_that_cannot_be_measured_are_refused_by_name():
    sky = ground_like(8, one_over_f=False, foregrounds=False)
    (cmb,) = sky.components
    no_b = replace(cmb, prior=ls.HarmonicPrior(cmb.prior.cl * [[1], [1], [0], [1]]))
    with pytest.raises(ls.InputError, match="BB cannot be measured at l = 5"):
        ls.Problem(sky.bands, [no_b]).estimate_spectra({"cmb": [5, 15]})
    with pytest.raises(ls.InputError, match=r"cannot tell apart.*'cmb'.*'twin'"):
        ls.Problem(sky.bands, [cmb, replace(cmb, name="twin")]).estimate_spectra({"cmb": [5, 15], "twin": [5, 15]})
    blurred = [replace(band, fwhm=4000.0) for band in sky.bands]
    with pytest.raises(ls.InputError, match="cannot measure its EE from l = 14"):
        ls.Problem(blurred, [cmb]).estimate_spectra({"cmb": [4, 14, 19]})
    cl = np.ones(LMAX + 1)
    powers = whole_sky(cl, cl, nside=4)[1].estimate_spectra({"cmb": EDGES})
    for ask in (lambda: powers.dl["cmb"]["BB"], powers.fit_r):
        with pytest.raises(ls.InputError, match=r"BB cannot be measured.*Q and U"):
            ask()
