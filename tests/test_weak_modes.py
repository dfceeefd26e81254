"""A few modes that the data hardly fix leave almost no residual. The reported error must still cover them."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from dense import degrees, distance, red_spectrum, synthesis

import linsep as ls
from linsep.simulate import draw_sky

LMAX = 7
Z = hp.pix2vec(4, np.arange(192))[2]
BEAM = hp.gauss_beam(0.3, 30)


def true_error(problem, solution):
    system = problem.system
    live = system.restrict(np.ones(system.space.size)) != 0
    return distance(system.matrix.dense()[live][:, live], system.rhs()[live], solution.x[live])


def bright_sphere(sed=(1.0,), seed=0):
    component = ls.Component("sky", sed, ls.HarmonicPrior(red_spectrum(LMAX, 1e6)))
    band = ls.Band(frequency=100, data=0 * Z, variance=1 + 0.5 * Z, beam=BEAM, pixel_window=False)
    return draw_sky([band], [component], seed).bands[0], component


def test_the_gradients_of_a_patch():
    component = ls.Component("sky", [1.0], ls.HarmonicPrior(1e8 * np.maximum(np.arange(300.0), 10) ** -4.5))
    band = ls.Band(frequency=100, data=np.zeros((8, 10)), variance=1.0, fwhm=90.0, pixel_size=60.0)
    (band,) = draw_sky([band], [component], 0).bands
    problem = ls.Problem([replace(band, offsets=True)], [component])
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error
    assert solution.iterations <= ls.Problem([band], [component]).solve().iterations + 3


@pytest.mark.parametrize("kind", ["auto", "blocks"])
@pytest.mark.parametrize("offsets", [False, True])
def test_a_template_that_the_component_can_mimic(offsets, kind):
    band, component = bright_sphere()
    template = synthesis(4, LMAX) @ (np.random.default_rng(1).normal(size=64) / (1 + degrees(LMAX)))
    problem = ls.Problem([replace(band, offsets=offsets, templates={"t": template})], [component], preconditioner=kind)
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error
    assert kind == "blocks" or solution.iterations <= ls.Problem([band], [component]).solve().iterations + 3


def test_a_template_that_a_free_component_mimics_exactly_gives_a_warning(caplog):
    band, component = bright_sphere()
    template = synthesis(4, LMAX)[:, 5]
    solution = ls.Problem(
        [replace(band, templates={"t": template})], [replace(component, prior=None, lmax=LMAX)]
    ).solve()
    assert "1 combination(s)" in caplog.text
    assert solution.chi_squared["100 GHz"].reduced < 1


class Filtered:
    """White noise, with a huge variance along one smooth map."""

    def __init__(self, weights):
        self.weights, self.mode = weights, synthesis(4, LMAX)[:, 2]

    def inverse(self, maps):
        weighted = self.weights * self.mode
        return self.weights * maps - weighted * (weighted @ maps) / (weighted @ self.mode + 1e-12)


@pytest.mark.parametrize("pixels", [False, True])
def test_a_noise_model_that_filters_a_mode_out(pixels):
    band, component = bright_sphere()
    band = replace(band, variance=None, noise=Filtered(1 / band.variance))
    if pixels:
        band, component = replace(band, beam=None), replace(component, prior=ls.LaplacianPrior(1e-6))
    problem = ls.Problem([band], [component])
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error


def test_offsets_under_a_varying_sed():
    band, component = bright_sphere(ls.sed.PowerLaw(beta=-3 + 0.1 * Z, pivot=60.0))
    problem = ls.Problem([replace(band, offsets=True)], [component])
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error


def test_one_pixel_of_a_patch_that_one_band_misses():
    prior = ls.HarmonicPrior(30 * (np.maximum(np.arange(300.0), 10) / 180) ** -2)
    components = [ls.Component("a", [1.0, 1.0], prior), ls.Component("b", [0.3, 2.0], prior)]
    blank = [ls.Band(frequency=ghz, data=np.zeros((10, 12)), variance=1.0, pixel_size=60.0) for ghz in (100, 200)]
    first, second = draw_sky(blank, components, 0).bands
    problem = ls.Problem([replace(first, mask=np.arange(120).reshape(10, 12) != 53), second], components)
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error


def test_a_free_quadrupole_on_a_small_cap():
    x, cl = hp.pix2vec(8, np.arange(768))[0], red_spectrum(16, 3.0)
    band = ls.Band(frequency=100, data=x, variance=0.01, mask=x > 0.9, fwhm=500.0)
    bands = draw_sky([band], [ls.Component("sky", [1.0], ls.HarmonicPrior(cl))], 1).bands
    problem = ls.Problem(bands, [ls.Component("sky", [1.0], ls.HarmonicPrior(np.append([np.inf] * 3, cl[3:])))])
    solution = problem.solve()
    assert true_error(problem, solution) <= solution.error
