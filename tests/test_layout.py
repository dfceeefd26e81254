"""The default choice of the unknowns, and of a patch's margin."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import fft

import linsep as ls

SIDE = 5.0  # arcmin
ELL = np.arange(4000)
SPECTRA = {"cmb": 2e-2 * ((ELL + 100) / 500) ** -2.5, "dust": ((ELL + 30) / 500) ** -3.0}
COLUMNS = {"cmb": [1.0, 1.0, 1.0], "dust": [0.1, 0.5, 3.0]}
COMPONENTS = [
    ls.Component("cmb", COLUMNS["cmb"], ls.HarmonicPrior(SPECTRA["cmb"])),
    ls.Component("dust", COLUMNS["dust"]),
]


def cut_out(size=24, whole=96, rms=10.0):
    """Bands cut from a larger sky, which is not their mirror image, and the true maps at 15′."""
    rng = np.random.default_rng(0)
    side = np.radians(SIDE / 60)
    ell = 2 * np.pi * np.hypot.outer(fft.fftfreq(whole), fft.fftfreq(whole)) / side
    modes = {
        name: fft.fft2(rng.normal(size=ell.shape)) * np.sqrt(np.interp(ell, ELL, cl)) / side
        for name, cl in SPECTRA.items()
    }

    def smoothed(x, fwhm):
        return fft.ifft2(x * np.exp(-0.5 * (ell * np.radians(fwhm / 60) / 2.3548) ** 2)).real[:size, :size]

    bands = []
    for index, fwhm in enumerate([15.0, 12.0, 10.0]):
        data = smoothed(sum(COLUMNS[name][index] * x for name, x in modes.items()), fwhm)
        data += rms * rng.normal(size=data.shape)
        grid = {"pixel_size": SIDE, "fwhm": fwhm, "pixel_window": False}
        bands.append(ls.Band(frequency=100.0 + index, data=data, variance=rms**2, **grid))
    return bands, {name: smoothed(x, 15.0) for name, x in modes.items()}


def test_a_flat_prior_under_beams_gets_a_margin_and_honest_errors():
    bands, truth = cut_out()

    def real_over_stated(**options):
        draws = ls.Problem(bands, COMPONENTS, **options).sample(8)
        stated = draws.error_maps(fwhm=15.0)
        return [np.sqrt(np.mean(((draws.mean.map(n, fwhm=15.0) - truth[n]) / stated[n]) ** 2)) for n in truth]

    assert real_over_stated() == pytest.approx([1, 1], abs=0.35)
    assert max(real_over_stated(padding=0)) > 4


def test_a_flat_prior_is_widened_again_and_blank_bands_cannot_bound_it():
    bands, _ = cut_out()
    problem = ls.Problem(bands, COMPONENTS)
    again = problem.with_priors({"dust": ls.HarmonicPrior(SPECTRA["dust"])}).with_priors({"dust": None})
    np.testing.assert_allclose(again.components[1].prior.cl, problem.components[1].prior.cl)
    with pytest.raises(ls.InputError, match=r"'dust'.*is blank"):
        ls.Problem([replace(band, data=0 * band.data) for band in bands], COMPONENTS)


def test_a_beam_far_below_a_pixel_leaves_the_unknowns_pixels():
    band = ls.Band(frequency=100.0, data=1000 * np.random.default_rng(0).normal(size=768), variance=1.0)
    sky = ls.Component("sky", [1.0], ls.LaplacianPrior(1e-6))
    plain, tiny, wide = (ls.Problem([replace(band, fwhm=fwhm)], [sky]) for fwhm in (None, 0.001, 200.0))
    assert (plain.unknowns, tiny.unknowns, wide.unknowns) == ("pixels", "pixels", "harmonic")
    np.testing.assert_array_equal(tiny.solve().map("sky"), plain.solve().map("sky"))
    assert "'100 GHz' has a beam" in wide.unknowns_reason
