"""`Problem.fit_indices` on skies with known indices."""

from dataclasses import replace
from functools import cache

import healpy
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import linsep as ls
from linsep.inference.indices import METHODS, pursuit, request
from linsep.inference.indices.resolution import CommonResolution
from linsep.model.noise import Knee
from linsep.operators import threads
from linsep.simulate import observe, planck_like
from linsep.simulate.varying import varying_sky

NAMES = ["dust", "synchrotron"]
SHORT = {"sweeps": 45, "chains": 1}  # a ninth of the default's work


def rms(values):
    return np.sqrt(np.mean(values**2))


def fit(sky, method="sparse", bands=None, **options):
    return ls.Problem(bands or sky.bands, sky.components).fit_indices(NAMES, method=method, **SHORT | options)


def cmb_error(sky, solution, where=...):
    return rms((solution.map("cmb") - sky.amplitude["cmb"])[where])


def floor(sky, bands=None, where=...):
    return cmb_error(sky, ls.Problem(bands or sky.bands, sky.true_components).solve(), where)


def noiseless(sky, band):
    return sum(c.sed.response(band.frequency, band.bandpass) * sky.amplitude[c.name] for c in sky.true_components)


@cache
def main_sky(method):
    """The CMB's error, each index's error and each index's 2σ coverage, averaged over four seeds."""
    rows = []
    for sky in (varying_sky(seed=seed) for seed in range(4)):
        result = fit(sky, method)
        misses = {name: np.abs(result.beta[name] - sky.beta[name]) for name in NAMES}
        covered = [np.mean(misses[name] < 2 * result.error[name]) for name in result.error]
        rows.append([cmb_error(sky, result.solution), *map(rms, misses.values()), *covered])
    return np.mean(rows, axis=0)


@pytest.mark.parametrize("method", ["pyramid", "sparse"])
def test_multiscale_fits_beat_the_baselines(method):
    cmb, dust, synchrotron = main_sky(method)
    assert cmb <= 2.3
    assert dust <= 0.035
    assert synchrotron <= 0.14
    for baseline, share in {"global": 0.3, "pixel": 0.6, "patches": 0.55}.items():
        assert cmb <= share * main_sky(baseline)[0]


def test_relaxation_is_accurate_and_knows_its_errors():
    cmb, _, _, *coverage = main_sky("relaxation")
    assert cmb <= 1.6
    assert min(coverage) >= 0.88


@pytest.mark.parametrize("method", ["pyramid", "sparse", "relaxation"])
def test_a_constant_index_costs_little(method):
    sky = varying_sky(index="constant")
    assert cmb_error(sky, fit(sky, method).solution) <= 1.15 * floor(sky)


def test_the_sphere_ranks_the_methods_alike():
    sky = varying_sky(nside=16)
    patch_size = 16 * np.degrees(healpy.nside2resol(16))
    error = {method: cmb_error(sky, fit(sky, method, patch_size=patch_size).solution) for method in METHODS}
    assert error["global"] > error["patches"] > error["pixel"]
    assert max(error["pyramid"], error["sparse"], error["relaxation"]) < 0.62 * error["pixel"]


@pytest.mark.parametrize("method", ["pyramid", "sparse", "relaxation"])
def test_negative_emission_works(method):
    sky = varying_sky((40, 56), zero_mean=True)
    assert np.mean(sky.amplitude["dust"] < 0) > 0.5
    assert cmb_error(sky, fit(sky, method).solution) < 0.6 * cmb_error(sky, fit(sky, "pixel").solution)


def test_a_bright_sky_is_not_biased_by_the_prior():
    sky = varying_sky((32, 32), brightness=300, bands=9)
    assert cmb_error(sky, fit(sky).solution) < 1.05 * cmb_error(sky, fit(sky, "pixel").solution)


@pytest.mark.parametrize("geometry", [{"shape": (31, 45)}, {"nside": 12}], ids=["patch", "sphere"])
def test_masks_uneven_noise_and_bandpasses(geometry):
    sky, rng = varying_sky(**geometry), np.random.default_rng(0)
    position = np.linspace(0, 1, sky.beta["dust"].size).reshape(sky.beta["dust"].shape)
    seen, bands = np.abs(position - 0.5) > 0.1, []
    for band in sky.bands:
        variance = band.variance * np.exp(2 * np.sin(9 * position + band.frequency))
        mask = seen & (position > 0.1) if band.frequency == 100 else seen
        band = replace(band, bandpass=ls.Bandpass.top_hat(band.frequency, 0.3 * band.frequency))
        data = noiseless(sky, band) + np.sqrt(variance) * rng.normal(size=seen.shape)
        bands.append(replace(band, data=np.where(mask, data, 1e9), variance=variance, mask=mask))
    results = {method: fit(sky, method, bands) for method in METHODS}
    error = {method: cmb_error(sky, result.solution, seen) for method, result in results.items()}
    assert max(error["pyramid"], error["sparse"], error["relaxation"]) < 0.75 * min(error["pixel"], error["global"])
    assert results["sparse"].chi2 / results["sparse"].dof == pytest.approx(0.9, abs=0.15)
    for result in results.values():
        assert np.isfinite(list(result.beta.values())).all()
        assert result.unconstrained["dust"][~seen].all()
    assert not results["sparse"].unconstrained["dust"][seen].any()
    assert results["relaxation"].error["dust"][~seen].mean() > results["relaxation"].error["dust"][seen].mean()


@pytest.mark.parametrize(("method", "offsets"), [("global", False), ("global", True), ("patches", True)])
def test_the_formal_error_is_the_scatter_of_the_fit(method, offsets):
    pulls = []
    for sky in (varying_sky((12, 12), index="constant", seed=seed) for seed in range(20)):
        result = fit(sky, method, [replace(band, offsets=offsets) for band in sky.bands], patch_size=4)
        pulls.append([rms((result.beta[name] - sky.beta[name]) / result.error[name]) for name in NAMES])
    assert all(0.55 < rms(column) < 1.4 for column in np.transpose(pulls))


def test_errors_allow_for_noise_that_is_not_white():
    sky = varying_sky(nside=4, index="constant")
    bands = [replace(band, noise_spectrum=Knee(30, -2)) for band in sky.bands]
    components = [replace(c, lmax=6) for c in sky.components]
    found = []
    for seed in range(10):
        noise = observe(bands, components[:1], maps={"cmb": np.zeros(192)}, seed=seed).bands
        noisy = [replace(band, data=band.data + noiseless(sky, band)) for band in noise]
        with pytest.raises(ls.ConvergenceError) as failure:  # the final solve is of no interest
            ls.Problem(noisy, components).fit_indices("dust", method="global", maxiter=0)
        found.append((failure.value.last.beta["dust"][0] - 1.55) / failure.value.last.error["dust"][0])
    assert 0.55 < rms(np.array(found)) < 1.5


def test_car_maps_are_refused():
    from astropy.wcs import WCS

    wcs = WCS({"CTYPE1": "RA---CAR", "CTYPE2": "DEC--CAR", "CDELT1": -6, "CDELT2": 6, "CRPIX1": 4, "CRPIX2": 4})
    sky = varying_sky((8, 8))
    bands = [replace(band, pixel_size=None, wcs=wcs) for band in sky.bands]
    components = [replace(c, prior=ls.HarmonicPrior(np.ones(9))) for c in sky.components]
    with pytest.raises(ls.InputError, match="fitted on HEALPix maps and flat patches"):
        ls.Problem(bands, components).fit_indices("dust")


def observed(sky, components, seed=0):
    """The sky's amplitudes through other SEDs, with fresh noise."""
    rng = np.random.default_rng(seed)
    maps = (sum(c.sed.response(b.frequency) * sky.amplitude[c.name] for c in components) for b in sky.bands)
    return [
        replace(b, data=m + b.variance**0.5 * rng.normal(size=m.shape)) for b, m in zip(sky.bands, maps, strict=True)
    ]


@pytest.mark.parametrize("method", METHODS)
def test_an_index_beyond_the_usual_range_is_found_unless_the_user_forbids_it(method, caplog):
    sky = varying_sky((12, 12), index="constant", brightness=3)
    cmb, dust, synchrotron = sky.components
    bands = observed(sky, [cmb, replace(dust, sed=replace(dust.sed, beta=2.3)), synchrotron])
    result = fit(sky, method, bands)
    assert np.median(result.beta["dust"]) == pytest.approx(2.3, abs=0.02)
    assert result.held_by_bounds["dust"] == 0
    held = fit(sky, method, bands, bounds={"dust": (1, 2.2)})
    assert held.held_by_bounds["dust"] > 0.8
    assert "'dust' sits on its bounds (1, 2.2)" in caplog.text


@pytest.mark.parametrize("method", ["global", "sparse", "relaxation"])
def test_the_dust_temperature_is_fitted_with_the_index(method):
    sky = varying_sky((16, 16), index="constant", bands=9, brightness=3)
    cmb, dust, synchrotron = sky.components
    temperature = 17 + (method != "global") * np.sin(np.indices((16, 16))[0] / 4)
    bands = observed(sky, [cmb, replace(dust, sed=replace(dust.sed, beta=1.7, temperature=temperature)), synchrotron])
    result = ls.Problem(bands, sky.components).fit_indices(["dust", "dust.temperature"], method=method, **SHORT)
    assert rms(result.temperature["dust"] - temperature) < 0.25
    assert rms(result.beta["dust"] - 1.7) < 0.02
    assert result.chi2 / result.dof < 1.1
    if method == "global":
        assert rms((result.temperature["dust"] - 17) / result.error["dust.temperature"]) < 3
        assert result.problem.components[1].sed.temperature == result.temperature["dust"][0, 0]


def polarised_bands(sky, beta, fwhm, stokes):
    """Band-limited I, Q and U, whose polarised dust has the index `beta`."""
    rng = np.random.default_rng(0)
    alm = {c.name: 30 * rng.normal(size=(3, 91, 2)) @ [1, 1j] for c in sky.components}
    bands = []
    for band, width in zip(sky.bands, fwhm, strict=True):
        total = 0
        for c in sky.components:
            polarised = replace(c.sed, beta=beta) if c.name == "dust" else c.sed
            total += alm[c.name] * np.array([[sed.response(band.frequency)] for sed in (c.sed, polarised, polarised)])
        data = healpy.alm2map(total, 8, fwhm=np.radians(width / 60))[-len(stokes) :]
        data += band.variance**0.5 * rng.normal(size=data.shape)
        bands.append(replace(band, data=data, fwhm=width, pixel_window=False))
    return bands


@pytest.mark.parametrize("method", METHODS)
def test_indices_are_fitted_to_q_and_u(method):
    sky = varying_sky(nside=8)
    components = [replace(c, lmax=12, stokes="QU") for c in sky.components]
    problem = ls.Problem(polarised_bands(sky, 1.7, [300] * 7, "QU"), components)
    result = problem.fit_indices("dust", method=method, patch_size=30, tol=10, **SHORT)
    assert result.stokes == "QU"
    assert rms(result.beta["dust"] - 1.7) < (0.05 if method in ("pixel", "pyramid") else 0.03)
    assert result.chi2 / result.dof == pytest.approx(1, abs=0.15)
    if method in ("patches", "pixel"):
        assert rms((result.beta["dust"] - 1.7) / result.error["dust"]) == pytest.approx(1, abs=0.25)


def test_q_and_u_get_an_index_of_their_own_through_different_beams():
    sky = varying_sky(nside=8)
    components = [replace(c, lmax=12, stokes="IQU") for c in sky.components]
    problem = ls.Problem(polarised_bands(sky, 1.7, np.linspace(900, 300, 7), "IQU"), components)
    _, dust, _ = problem.fit_indices("dust", method="global", stokes="QU").problem.components
    assert dust.sed.beta == 1.55
    assert dust.polarized_sed.beta == pytest.approx(1.7, abs=0.01)
    assert 1.57 < problem.fit_indices("dust", method="global", stokes="IQU").beta["dust"][0] < 1.68


@cache
def beamed_patch():
    sky, rng, inside = varying_sky((64, 72)), np.random.default_rng(0), np.s_[8:-8, 8:-8]
    bands = []
    for band, fwhm in zip(sky.bands, [150, 120, 100, 80, 80, 80, 80], strict=True):
        data = gaussian_filter(noiseless(sky, band), fwhm / band.pixel_size / np.sqrt(8 * np.log(2)))[inside]
        data += band.variance**0.5 * rng.normal(size=data.shape)
        bands.append(replace(band, data=data, fwhm=fwhm, pixel_window=False))
    return sky, bands, inside


def test_different_beams_are_matched_and_the_full_model_gives_the_amplitudes():
    sky, bands, inside = beamed_patch()
    components = [replace(c, prior=ls.LaplacianPrior(theta=1e-2)) for c in sky.components]
    problem = ls.Problem(bands, components, padding=4)
    result = problem.fit_indices(NAMES, tol=3)
    assert 150 < result.fwhm < 190
    assert rms(result.beta["dust"] - sky.beta["dust"][inside]) < 0.05
    assert [band.fwhm for band in result.problem.bands] == [band.fwhm for band in bands]
    truth = gaussian_filter(sky.amplitude["cmb"], 150 / 37.5 / 2.355)[inside]
    fitted, fixed = (rms((s.map("cmb", fwhm=150) - truth)[4:-4, 4:-4]) for s in (result.solution, problem.solve(3)))
    assert fitted < 0.5 * fixed


def test_a_common_resolution_keeps_the_sky_and_carries_the_noise():
    rng, alm = np.random.default_rng(0), healpy.map2alm(varying_sky(nside=16).amplitude["cmb"])
    signal, noise = [], []
    for frequency, nside, fwhm in [(30, 16, 600), (100, 32, 200), (353, 32, 0)]:
        x, _, z = healpy.pix2vec(nside, np.arange(12 * nside**2))
        band = ls.Band(
            frequency=frequency,
            data=1000 + healpy.alm2map(alm, nside, fwhm=np.radians(fwhm / 60)),
            variance=np.exp(2 * x),
            mask=np.abs(z) > 0.1 + frequency / 3000,
            fwhm=fwhm,
            pixel_window=False,
        )
        signal.append(band)
        noise.append(replace(band, data=np.exp(x) * rng.normal(size=x.size)))

    def common(bands):
        observations = ls.Problem(bands, [ls.Component("cmb", ls.sed.CMB(), lmax=4)]).observations
        found = CommonResolution(observations, None).bands()
        return replace(found, data=found.data[0], weight=found.weight[0])

    sky = common(signal)
    height = np.abs(healpy.pix2vec(16, np.arange(sky.grid.size))[2])
    clear, rim = height > 0.5, sky.weight.all(axis=1) & (height < 0.35)
    assert np.ptp(sky.data[clear], axis=1).max() < 0.02 * sky.data[clear].std()
    # Near a mask the bands disagree, and their errors must say so.
    errors = 1 / (sky.weight[rim] * sky.overcount**0.5)
    assert 0.2 < rms((sky.data[rim, 2] - sky.data[rim, 0]) / np.hypot(errors[:, 2], errors[:, 0])) < 1.5
    noisy = common(noise)
    np.testing.assert_allclose((noisy.data * noisy.weight)[clear].std(axis=0) * noisy.overcount**0.5, 1, atol=0.12)


def test_a_constant_index_is_found_through_planck_like_beams_grids_and_holes():
    sky = planck_like(32)
    *others, dust = sky.components
    problem = ls.Problem(sky.bands, [*others, replace(dust, sed=replace(dust.sed, beta=1.7))])
    result = problem.fit_indices("dust", method="global", tol=10)
    error = result.error["dust"][0]
    assert error < 0.03
    assert result.beta["dust"][0] == pytest.approx(dust.sed.beta, abs=3 * error)


def test_beams_that_end_early_serve_and_those_without_large_scales_are_refused():
    sky = varying_sky(nside=8)
    components = [replace(c, lmax=12) for c in sky.components]
    bands = [replace(b, beam=healpy.gauss_beam(0.1 + 1 / b.frequency, 12)) for b in sky.bands]
    assert ls.Problem(bands, components).fit_indices(NAMES).fwhm > np.degrees(0.13) * 60
    bands[1] = replace(bands[1], beam=bands[1].beam * (np.arange(13) > 1))
    with pytest.raises(ls.InputError, match=r"'44 GHz'.*beam is 0 at l = 0"):
        ls.Problem(bands, components).fit_indices(NAMES)


def test_a_coarser_fit_on_request():
    sky = varying_sky()
    result = fit(sky, fwhm=150)
    assert result.fwhm == pytest.approx(150, rel=0.05)
    assert rms(result.beta["dust"] - sky.beta["dust"]) < 0.04


@pytest.mark.parametrize("geometry", [{"shape": (40, 40)}, {"nside": 12}], ids=["patch", "sphere"])
def test_fitted_offsets_and_templates_do_not_reach_the_result(geometry):
    sky, rng = varying_sky(**geometry), np.random.default_rng(0)
    shape = sky.beta["dust"].shape
    slope = healpy.pix2vec(12, np.arange(shape[0]))[0] if len(shape) == 1 else np.indices(shape)[0] / 40
    line = rng.normal(size=shape)
    plain = [replace(b, offsets=True, templates={"CO": line} if b.frequency == 100 else {}) for b in sky.bands]
    shifted = [
        replace(b, data=b.data + 1000 * (rng.normal() + rng.normal() * slope) + 50 * line * len(b.templates))
        for b in plain
    ]
    first, second = fit(sky, bands=plain), fit(sky, bands=shifted)
    np.testing.assert_allclose(second.beta["dust"], first.beta["dust"], atol=1e-4)
    np.testing.assert_allclose(second.beta["synchrotron"], first.beta["synchrotron"], atol=1e-4)
    levels = np.column_stack(
        [
            np.ones(line.size),
            *(np.indices(shape).reshape(2, -1) if len(shape) == 2 else healpy.pix2vec(12, np.arange(shape[0]))),
        ]
    )
    miss = (second.solution.map("cmb") - sky.amplitude["cmb"]).ravel()
    assert rms(miss - levels @ np.linalg.lstsq(levels, miss)[0]) < 1.25 * cmb_error(sky, fit(sky).solution)


def test_a_temperature_map_a_fixed_index_map_and_a_starting_map():
    sky = varying_sky((24, 24), bands=9, brightness=3)
    cmb, dust, synchrotron = sky.true_components
    dust = replace(dust, sed=replace(dust.sed, temperature=20 + 2 * np.sin(np.indices((24, 24)).sum(axis=0))))
    bands = []
    for band in sky.bands:
        data = sum(c.sed.response(band.frequency) * sky.amplitude[c.name] for c in (cmb, dust, synchrotron))
        bands.append(replace(band, data=data))
    start = replace(dust, sed=replace(dust.sed, beta=sky.beta["dust"] - 0.15))
    result = ls.Problem(bands, [cmb, start, synchrotron]).fit_indices("dust", method="global")
    np.testing.assert_allclose(result.beta["dust"], sky.beta["dust"], atol=1e-5)
    assert cmb_error(sky, result.solution) < 0.01


def test_polarised_bands_are_fitted_by_their_intensity():
    sky, rng = varying_sky(nside=4), np.random.default_rng(0)
    polarised = [replace(b, data=np.vstack([b.data, rng.normal(size=(2, b.data.size))])) for b in sky.bands]
    components = [replace(c, lmax=6, stokes="IQU") for c in sky.components]
    result = ls.Problem(polarised, components).fit_indices(NAMES)
    np.testing.assert_allclose(result.beta["dust"], fit(sky).beta["dust"])
    assert result.solution.map("cmb").shape == (3, 192)


def test_flags_mark_bounds_and_absent_emission():
    sky = varying_sky((32, 32))
    for method in ("pixel", "sparse", "pyramid"):
        result = fit(sky, method, bounds={"dust": (1.5, 1.6)})
        assert 1.5 <= result.beta["dust"].min() <= result.beta["dust"].max() <= 1.6
        np.testing.assert_array_equal(result.at_bound["dust"], np.isin(result.beta["dust"], [1.5, 1.6]))
        assert result.at_bound["dust"][sky.beta["dust"] > 1.7].mean() > 0.9
    absent = np.arange(32) < 16
    sky = replace(sky, amplitude=sky.amplitude | {"dust": sky.amplitude["dust"] * ~absent})
    noise = np.random.default_rng(0).normal(size=(7, 32, 32))
    bands = [replace(b, data=noiseless(sky, b) + b.variance**0.5 * n) for b, n in zip(sky.bands, noise, strict=True)]
    for method in ("patches", "sparse"):
        assert (fit(sky, method, bands).unconstrained["dust"] == absent).all()


def test_default_bounds_keep_synchrotron_apart_from_free_free():
    sky = varying_sky((16, 16), bands=9)
    problem = ls.Problem(sky.bands, [*sky.components, ls.Component("freefree", ls.sed.FreeFree(pivot=30))])
    assert -2.5 < problem.fit_indices(NAMES, method="pixel").beta["synchrotron"].max() < -2.3


def test_relaxation_is_seeded_whatever_the_threads_and_reports_short_chains(monkeypatch, caplog):
    sky, calls = varying_sky((20, 20)), []
    first = fit(sky, "relaxation", sweeps=12, chains=2, progress=lambda *call: calls.append(call))
    assert calls[-1] == (24, 24)
    assert 0.25 < first.acceptance < 0.55
    assert not first.converged
    assert "not converged" in caplog.text
    assert "NOT converged" in first.summary()
    monkeypatch.setattr(threads, "_chosen", 2)
    monkeypatch.setattr(threads, "SMALLEST_SPLIT", 1000)
    again, other = (fit(sky, "relaxation", sweeps=12, chains=2, seed=seed) for seed in (0, 1))
    np.testing.assert_array_equal(again.beta["dust"], first.beta["dust"])
    assert not np.allclose(other.beta["dust"], first.beta["dust"])


def test_an_unfinished_fit_raises_with_its_last_state(monkeypatch):
    monkeypatch.setattr(pursuit, "MAX_STEPS", 2)
    monkeypatch.setattr(pursuit, "TOLERANCE", 1e-9)
    with pytest.raises(ls.ConvergenceError, match="still moving") as failure:
        fit(varying_sky((16, 16)))
    assert not failure.value.last.converged
    assert failure.value.last.beta["dust"].shape == (16, 16)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ("cmb", {}, "'cmb'.*CMB, has no spectral index"),
        ("synchrotron.temperature", {}, "no parameter 'temperature'.*synchrotron.beta"),
        ("dust", {"stokes": "QU"}, "no band has Q"),
        ("dusty", {}, "no component 'dusty'"),
        ([], {}, "at least one component"),
        ("dust", {"method": "best"}, "choose one of"),
        ("dust", {"bounds": {"dust": (1.6, 2)}}, "1.55, which is outside the bounds"),
        ("dust", {"bounds": {"dust": (2, 1)}}, "must rise"),
        ("dust", {"bounds": {"dust": 2}}, "two numbers"),
        ("dust", {"bounds": (1, 2)}, "by component name"),
        ("dust", {"spread": {"synchrotron": 0.1}}, "names 'synchrotron'"),
        ("dust", {"spread": {"dust": 0}}, "positive number"),
        ("dust", {"patch_size": -1}, "patch_size"),
        ("dust", {"fwhm": np.nan}, "fwhm"),
        ("dust", {"sweeps": 3}, "sweeps"),
        ("dust", {"seed": None}, "seed"),
        ("dust", {"maxiter": "5"}, "maxiter"),
        (None, {}, "no component None"),
    ],
)
def test_bad_requests_are_named(names, options, message):
    sky = varying_sky((8, 8))
    with pytest.raises(ls.InputError, match=message):
        ls.Problem(sky.bands, sky.components).fit_indices(names, **options)


def test_too_few_bands_are_refused():
    sky = varying_sky((8, 8), bands=4)
    for bands in (sky.bands, [*sky.bands, replace(sky.bands[0], data=sky.bands[1].data + 1)]):
        with pytest.raises(ls.InputError, match=r"3 amplitudes and 2 indices.*at least 5 bands.*there are 4"):
            fit(sky, bands=bands)
    sky, left = varying_sky((8, 8), bands=5), np.indices((8, 8))[1] < 4
    with pytest.raises(ls.InputError, match="no pixel is observed in 5 bands"):
        fit(sky, bands=[replace(sky.bands[0], mask=left), replace(sky.bands[1], mask=~left), *sky.bands[2:]])


def test_a_fit_beyond_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr(request, "BYTES_PER_PIXEL", 2**50)
    with pytest.raises(ls.InputError, match="give `fwhm`"):
        fit(varying_sky((8, 8)))
