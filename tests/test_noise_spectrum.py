"""Noise that is not white, against a dense N that is built from its definition and then masked."""

from dataclasses import dataclass, replace

import healpy as hp
import numpy as np
import pytest
import scipy.linalg
from dense import dct_basis, degrees, distance, ragged_mask, red_spectrum, synthesis, to_real
from numpy.testing import assert_allclose

import linsep as ls
from linsep.simulate import observe

NSIDE = 4
PIXELS = 12 * NSIDE**2
AREA = 4 * np.pi / PIXELS
TOP = 3 * NSIDE - 1
LMAX = 6
ELL = np.arange(TOP + 1.0)
FWHM = 900.0
WAVY = 0.5 + 4 * np.exp(-((ELL - 4) ** 2) / 4)
SMOOTHING = 2000.0


@dataclass(frozen=True)
class Bump(ls.NoiseSpectrum):
    """A kind of noise that the package does not know."""

    height: float

    def shape(self, ell):
        return 1 + self.height * np.exp(-ell / 3)


def white_and_red(spectrum):
    """The two parts of each form, as docs/noise.md defines them."""
    if spectrum is None:
        return 1.0, 0 * ELL
    if isinstance(spectrum, ls.Knee):
        return 1.0, (np.maximum(ELL, 1) / spectrum.ell) ** spectrum.slope
    if isinstance(spectrum, Bump):
        return 1.0, spectrum.height * np.exp(-np.maximum(ELL, 1) / 3)
    if isinstance(spectrum, ls.Smoothed):
        sigma = np.radians(spectrum.fwhm / 60) / np.sqrt(8 * np.log(2))
        return 1 / 3, np.maximum(4 * np.pi * sigma**2 / AREA * np.exp(-ELL * (ELL + 1) * sigma**2) - 1 / 3, 0)
    return spectrum[2:].min(), np.maximum(spectrum - spectrum[2:].min(), 0)


def modes_to_maps(stokes, lmax):
    """Y for the fields T, or T, E and B."""
    if stokes == "I":
        return synthesis(NSIDE, lmax)
    return scipy.linalg.block_diag(synthesis(NSIDE, lmax), np.hstack([synthesis(NSIDE, lmax, kind) for kind in "EB"]))


def noise_factors(band):
    """The white covariance of a band, and the matrix that turns unit modes into its correlated noise."""
    given = band.noise_spectrum if isinstance(band.noise_spectrum, tuple) else (band.noise_spectrum,) * 2
    whites, reds = zip(*map(white_and_red, [given[0], given[1], given[1]][: len(band.stokes)]), strict=True)
    blocks = band.variance if band.variance.ndim == 3 else band.variance[None, None]
    levels = np.sqrt(np.outer(whites, whites))
    white = np.block([[np.diag(entry) for entry in row] for row in blocks * levels[:, :, None]])
    sigma = np.sqrt(np.einsum("iip->ip", blocks)).ravel()
    rms = np.concatenate([np.sqrt(AREA * red[degrees(TOP)]) for red in reds])
    return white * band.noise_scale, sigma[:, None] * modes_to_maps(band.stokes, TOP) * rms * band.noise_scale**0.5


def noise_covariance(bands, correlation):
    whites, reds = zip(*map(noise_factors, bands), strict=True)
    cross = [[a @ b.T * (1 if a is b else correlation) for b in reds] for a in reds]
    return scipy.linalg.block_diag(*whites) + np.block(cross)


class Model:
    """One component in two masked bands, with data drawn from the dense covariance."""

    def __init__(self, spectra, even=False, stokes="I", correlation=0.0, **options):
        rng = np.random.default_rng(3)
        rows = len(stokes)
        cl = red_spectrum(LMAX, 10.0) * np.array([[1], [0.5], [0.2], [0]]) * (np.arange(LMAX + 1) > 1)
        self.components = [ls.Component("cmb", [1.0, 0.7], ls.HarmonicPrior(cl if rows == 3 else cl[0]))]
        bands = []
        for frequency, spectrum in zip((90.0, 150.0), spectra, strict=True):
            variance = np.full(PIXELS, 2.0) if even else rng.uniform(0.3, 3, PIXELS)
            if rows == 3:
                variance = np.array([[1, 0.1, 0], [0.1, 2, 0.5], [0, 0.5, 2.5]])[:, :, None] * variance
            noise = {"variance": variance, "noise_spectrum": spectrum, "mask": ragged_mask(NSIDE, rng)}
            blank = np.zeros((rows, PIXELS)).squeeze()
            bands.append(ls.Band(frequency=frequency, data=blank, fwhm=FWHM, pixel_window=False, **noise, **options))
        beams = hp.gauss_beam(np.radians(FWHM / 60), LMAX, pol=True).T[:rows, degrees(LMAX)].ravel()
        self.variance = cl[:rows, degrees(LMAX)].ravel()
        self.live = self.variance > 0
        response = np.vstack([f * b.gain * modes_to_maps(stokes, LMAX) * beams for f, b in zip((1, 0.7), bands)])  # noqa: B905
        noise = noise_covariance(bands, correlation)
        data = np.linalg.cholesky(noise + (response * self.variance) @ response.T) @ rng.normal(size=len(noise))
        self.bands = [replace(b, data=d.reshape(b.shape)) for b, d in zip(bands, np.split(data, 2), strict=True)]
        self.seen = np.concatenate([np.tile(band.mask, rows) for band in bands])
        self.data = data[self.seen]
        self.response = response[self.seen][:, self.live]
        self.noise = noise[np.ix_(self.seen, self.seen)]
        self.inverse = np.linalg.inv(self.noise)

    def fit_offsets(self):
        levels = np.vstack([np.ones(PIXELS), *hp.pix2vec(NSIDE, np.arange(PIXELS))]).T
        weighted = self.inverse @ (templates := scipy.linalg.block_diag(levels, levels)[self.seen])
        self.inverse -= weighted @ np.linalg.solve(templates.T @ weighted, weighted.T)

    @property
    def matrix(self):
        return self.response.T @ self.inverse @ self.response + np.diag(1 / self.variance[self.live])

    def vector(self, solution):
        return np.concatenate([to_real(row) for row in np.atleast_2d(solution.alm["cmb"])])[self.live]

    def error(self, solution):
        return distance(self.matrix, self.response.T @ self.inverse @ self.data, self.vector(solution))

    def log_evidence(self):
        covariance = self.noise + (self.response * self.variance[self.live]) @ self.response.T
        exponent = self.data @ np.linalg.solve(covariance, self.data)
        return -(exponent + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2


KNEE = ls.Knee(5, -2.5)
CASES = {
    "knee": lambda: Model([KNEE, ls.Knee(3, -3)], noise_scale=1.5, gain=1.1),
    "knee of even depth": lambda: Model([KNEE, None], even=True),
    "smoothed": lambda: Model([ls.Smoothed(SMOOTHING)] * 2),
    "table": lambda: Model([WAVY, 6 * WAVY]),
    "a user's own": lambda: Model([Bump(20.0), None]),
    "shared": lambda: Model(
        [replace(k, shared="sky", correlation=0.9) for k in (KNEE, ls.Knee(7, -2))], correlation=0.9
    ),
    "wholly shared": lambda: Model([replace(KNEE, shared="sky")] * 2, correlation=1.0),
    "polarised": lambda: Model([(ls.Knee(8, -3.5), KNEE), (None, WAVY)], stokes="IQU"),
}


@pytest.mark.parametrize("case", CASES)
def test_solve_draws_and_evidence_agree_with_the_dense_noise(case):
    model = CASES[case]()
    problem = ls.Problem(model.bands, model.components)
    solution = problem.solve(1e-4)
    assert model.error(solution) < 2e-3
    assert list(solution.alm) == list(problem.lmax) == ["cmb"]

    deviations = np.array([model.vector(draw) - model.vector(solution) for draw in problem.sample(12)])
    energy = np.einsum("di,ij,dj->", deviations, model.matrix, deviations) / deviations.size
    assert energy == pytest.approx(1, abs=4 * np.sqrt(2 / deviations.size))

    evidence = problem.log_evidence(probes=8)
    assert evidence.value == pytest.approx(model.log_evidence(), abs=4 * evidence.error + 1e-3)


def test_chi_squared_is_that_of_the_whole_noise():
    model = Model([KNEE, ls.Smoothed(SMOOTHING)])
    solution = ls.Problem(model.bands, model.components).solve(1e-5)
    residual = model.data - model.response @ model.vector(solution)
    found = np.concatenate([solution.residual(index) for index in range(2)])[model.seen]
    assert_allclose(found, residual, atol=1e-9)
    by_band = np.split(residual * (model.inverse @ residual), [model.bands[0].mask.sum()])
    assert [chi.value for chi in solution.chi_squared.values()] == pytest.approx([part.sum() for part in by_band], 1e-5)


@pytest.mark.parametrize("even", [True, False])
def test_offsets_are_fitted_beside_correlated_noise(even):
    model = Model([KNEE, ls.Knee(9, -3)], even=even, offsets=True)
    model.fit_offsets()
    assert model.error(ls.Problem(model.bands, model.components).solve(1e-4)) < 1e-3


def test_a_filter_acts_on_the_sky_and_not_on_the_noise():
    model = Model([KNEE, KNEE], even=True, filter=0.5 * np.eye(PIXELS))
    model.response *= 0.5
    assert model.error(ls.Problem(model.bands, model.components).solve(1e-4)) < 1e-3


def test_even_depth_costs_no_further_transform():
    even, uneven = (Model([KNEE, KNEE], even=flag) for flag in (True, False))
    system = ls.Problem(even.bands, even.components).system
    assert system.uniform is system
    assert system.band_space.size == 2 * (TOP + 1) ** 2
    assert ls.Problem(uneven.bands, uneven.components).system.band_space.size > system.band_space.size


def test_single_precision_keeps_the_modulation_and_varying_seds():
    model = Model([(KNEE, ls.Knee(3, -2)), KNEE], stokes="IQU")
    z = hp.pix2vec(NSIDE, np.arange(PIXELS))[2]
    varying = replace(model.components[0], sed=ls.sed.PowerLaw(beta=-2 + z, pivot=100.0))
    system = ls.Problem([replace(model.bands[0], fwhm=None), model.bands[1]], [varying]).system
    x = system.restrict(system.space.normal(np.random.default_rng(0)))
    exact = system.data_term.apply(x)
    cheap = system.cut_to(np.ones(system.blocks.shape[:2], bool), np.float32).data_term.apply(x)
    assert 0 < np.linalg.norm(cheap - exact) < 1e-5 * np.linalg.norm(exact)
    ls.check_operator(system.response)


def test_a_patch_takes_a_knee():
    rng = np.random.default_rng(0)
    shape = (9, 12)
    basis, ell = dct_basis(shape, 10.0)
    variance = rng.uniform(0.5, 2, shape)
    mask = rng.random(shape) > 0.2
    data = rng.normal(size=shape) * 3
    band = ls.Band(
        frequency=90.0, data=data, variance=variance, mask=mask, pixel_size=10.0, noise_spectrum=ls.Knee(500, -3)
    )
    cl = np.full(int(ell.max()) + 2, 2e-5)
    solution = ls.Problem([band], [ls.Component("cmb", [1.0], ls.HarmonicPrior(cl))], padding=0).solve(1e-5)

    red = np.radians(10 / 60) ** 2 * (np.maximum(ell, np.sort(ell)[1]) / 500) ** -3
    noise = (np.eye(mask.size) + (basis * red) @ basis.T) * np.sqrt(np.outer(variance, variance))
    signal = 2e-5 * basis @ basis.T
    seen = mask.ravel()
    expected = signal[:, seen] @ np.linalg.solve((signal + noise)[np.ix_(seen, seen)], data.ravel()[seen])
    assert_allclose(solution.map("cmb").ravel(), expected, atol=1e-4)


def test_a_depth_in_microkelvin_arcmin_is_a_variance():
    model = Model([None, None], even=True)
    side = hp.nside2resol(NSIDE, arcmin=True)
    bands = [replace(b, data=b.data / 1e6, unit="K_CMB", variance=None, depth=2**0.5 * side) for b in model.bands]
    assert model.error(ls.Problem(bands, model.components).solve(1e-4)) < 1e-3


def simulated_noise(spectra, nside=32, **noise):
    blank = np.zeros((3, 12 * nside**2))
    bands = [ls.Band(frequency=90.0 + i, data=blank, noise_spectrum=s, **noise) for i, s in enumerate(spectra)]
    nothing = ls.Component("cmb", ls.sed.CMB(), ls.HarmonicPrior(np.zeros(3)))
    return [band.data for band in observe(bands, [nothing], seed=1).bands]


def test_simulated_noise_has_its_spectrum_and_its_correlation():
    knee = ls.Knee(30, -2.5, shared="pair", correlation=0.8)
    first, second = simulated_noise([knee, knee], variance=4.0)
    ell = np.arange(10, 60)
    red = (ell / 30) ** -2.5
    white = 4.0 * hp.nside2pixarea(32)
    assert_allclose((hp.anafast(first)[:3, ell] / white / (1 + red)).mean(axis=1), 1, rtol=0.1)
    assert_allclose((hp.anafast(first, second)[:3, ell] / white / red)[:, :20].mean(axis=1), 0.8, rtol=0.25)


@pytest.mark.parametrize("pixels", [0.3, 1.2, 3.0])
def test_simulated_smoothed_noise_has_its_variance_and_its_depth(pixels):
    smoothed = ls.Smoothed(pixels * hp.nside2resol(32, arcmin=True))
    (noise,) = simulated_noise([smoothed], variance=4.0)
    assert noise.var() == pytest.approx(4.0, rel=0.06)
    (noise,) = simulated_noise([smoothed], depth=100.0)
    beam = hp.gauss_beam(np.radians(smoothed.fwhm / 60), 25) if pixels > 1 else np.ones(26)
    power = hp.anafast(noise)[:3, 5:26] / beam[5:] ** 2
    assert power.mean() == pytest.approx(np.radians(100 / 60) ** 2, rel=0.12)


def test_a_tilted_knee_has_the_tilted_red_part():
    ell = np.array([2.0, 30, 400])
    tilted = KNEE.tilted(0.7, -0.4, 50)
    assert_allclose(tilted.shape(ell) - 1, (KNEE.shape(ell) - 1) * np.exp(0.7) * (ell / 50) ** -0.4)


def test_a_changed_band_equals_one_that_was_made_so():
    model = Model([KNEE, KNEE], offsets=True)
    changes = {"noise_scale": 2.0, "gain": 0.9, "noise_spectrum": ls.Smoothed(SMOOTHING)}
    changed = ls.Problem(model.bands, model.components).observations[0].with_band(**changes)
    made = ls.Problem([replace(band, **changes) for band in model.bands], model.components).observations[0]
    assert_allclose(changed.noise.dense(), made.noise.dense(), atol=1e-12)
    assert_allclose(changed.correlated[0].power, made.correlated[0].power)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"noise_spectrum": np.ones(20) - 2 * (np.arange(20) == 7)}, "negative at l = 7"),
        ({"noise_spectrum": np.ones(4)}, "too short: it ends at l = 3"),
        ({"noise_spectrum": np.ones((20, 2))}, r"shape \(20, 2\)"),
        ({"noise_spectrum": 3.0}, r"shape \(\)"),
        ({"noise_spectrum": np.zeros(20)}, "is zero"),
        ({"noise_spectrum": np.full(20, np.nan)}, "not finite"),
        ({"noise_spectrum": "knee"}, "must be Knee"),
        ({"noise_spectrum": (KNEE,) * 3}, "must be a pair"),
        ({"noise_spectrum": ls.Knee(-5, -2)}, "positive multipole"),
        ({"noise_spectrum": ls.Knee(5, 2)}, "slope of 1/f noise is negative"),
        ({"noise_spectrum": ls.Smoothed(-1.0)}, "fwhm"),
        ({"noise_spectrum": ls.Knee(5, -2, correlation=0.5)}, "no `shared` name"),
        ({"noise_spectrum": ls.Knee(5, -2, shared="a", correlation=2)}, "from 0 to 1"),
        ({"noise_spectrum": Bump(-30.0)}, "negative"),
        ({"depth": 3.0}, "give either"),
        ({"depth": -3.0, "variance": None}, "depth is zero or negative"),
        ({"gain": 0.0}, "gain"),
    ],
)
def test_bad_noise_is_refused_with_the_band_named(changes, message):
    band = ls.Band(frequency=90.0, data=np.zeros(PIXELS), variance=1.0)
    component = ls.Component("cmb", [1.0], ls.HarmonicPrior(red_spectrum(LMAX)))
    with pytest.raises(ls.InputError, match=f"band '90 GHz': .*{message}"):
        ls.Problem([replace(band, **changes)], [component])


def test_a_checkpoint_resumes_with_the_noise_that_it_has_found(tmp_path):
    model = Model([KNEE, ls.Smoothed(SMOOTHING)])
    file = tmp_path / "state.npz"
    first = ls.Problem(model.bands, model.components).solve(1e-3, checkpoint=file)
    resumed = ls.Problem(model.bands, model.components).solve(1e-3, checkpoint=file)
    assert_allclose(resumed.x, first.x, atol=1e-9)
    other = [replace(band, noise_spectrum=ls.Knee(6, -2.5)) for band in model.bands]
    with pytest.raises(ls.InputError, match="checkpoint"):
        ls.Problem(other, model.components).solve(checkpoint=file)


def test_an_entropy_prior_in_its_gaussian_limit_sees_the_same_noise():
    model = Model([KNEE, KNEE])
    (cmb,) = model.components
    solution = ls.Problem(model.bands, [replace(cmb, prior=ls.EntropyPrior(cmb.prior.cl, m=1e4))]).solve(1e-3)
    assert model.error(solution) < 0.01


def test_a_shared_name_that_no_other_band_gives_draws_a_warning(caplog):
    model = Model([replace(KNEE, shared="pair"), replace(KNEE, shared="piar")])
    ls.Problem(model.bands, model.components)
    assert "no other band shares 'piar'" in caplog.text
