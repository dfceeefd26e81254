"""The pyramid against SciPy's filters, dense matrices and the known noise of each level."""

import healpy
import numpy as np
import pytest
from scipy.ndimage import convolve1d

from linsep import InputError
from linsep.inference.pyramid import Pyramid

SHAPES = [(9, 14), (1, 7), (12 * 4**2,)]


def masked(shape, levels=3):
    return Pyramid(shape, levels, np.random.default_rng(0).random(shape) > 0.3)


def test_patch_levels_are_the_five_tap_filter_with_spreading_taps():
    image = np.random.default_rng(0).normal(size=(37, 50))
    for level, smoothed in enumerate(Pyramid(image.shape, 4).gaussian(image)):
        np.testing.assert_allclose(smoothed, image, atol=1e-14)
        taps = np.zeros(4 * 2**level + 1)
        taps[:: 2**level] = np.array([1, 4, 6, 4, 1]) / 16
        image = convolve1d(convolve1d(image, taps, 0, mode="reflect"), taps, 1, mode="reflect")


def test_sphere_levels_are_gaussian_beams_with_the_variances_of_the_patch():
    sky = healpy.alm2map(np.random.default_rng(0).normal(size=66) + 0j, 32)
    for smoothed, variance in zip(Pyramid(sky.shape, 3).gaussian(sky)[1:], [1, 5, 21], strict=True):
        expected = healpy.smoothing(sky, sigma=healpy.nside2resol(32) * variance**0.5)
        assert np.std(smoothed - expected) < 1e-3 * np.std(expected)


def test_white_noise_has_the_known_rms_in_each_level():
    pyramid = Pyramid((128, 128), 4)
    detail, smooth = (np.sqrt(v[:, 64, 64]) for v in (pyramid.laplacian_variance(1), pyramid.gaussian_variance(1)))
    np.testing.assert_allclose(detail[:4], [0.8908, 0.2007, 0.0855, 0.0412], atol=6e-5)
    np.testing.assert_allclose(smooth, [1, 0.2734, 0.1235, 0.0604, 0.0300], atol=6e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_noise_is_the_diagonal_of_the_dense_covariance(shape):
    pyramid, variance = masked(shape), np.exp(2 * np.random.default_rng(1).normal(size=shape))
    units = np.eye(variance.size).reshape(-1, *shape)
    for transform, noise in (
        (pyramid.gaussian, pyramid.gaussian_variance),
        (pyramid.laplacian, pyramid.laplacian_variance),
    ):
        expected = np.tensordot(variance.ravel(), np.array([transform(unit) for unit in units]) ** 2, 1)
        np.testing.assert_allclose(noise(variance), expected, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_levels_sum_to_the_map_and_nothing_hidden_leaks(shape):
    pyramid = masked(shape)
    values = np.where(pyramid.mask, np.random.default_rng(1).normal(size=shape), np.nan)
    np.testing.assert_allclose(pyramid.laplacian(values).sum(axis=0), values, atol=1e-14)
    flat = np.where(pyramid.mask, 5.0, 1e9)
    np.testing.assert_allclose(pyramid.gaussian(flat)[:, pyramid.mask], 5)
    np.testing.assert_allclose(pyramid.fill(flat), 5)


def test_filling_follows_a_gradient_into_a_hole():
    ramp = np.add.outer(np.arange(40.0), np.zeros(40))
    mask = np.ones(ramp.shape, bool)
    mask[8:12, 18:22] = False
    assert np.abs(Pyramid(ramp.shape, 4, mask).fill(ramp * mask) - ramp).max() < 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Pyramid((100,)), "neither a flat patch"),
        (lambda: Pyramid((4, 4), -1), "from 0 to"),
        (lambda: Pyramid((4, 4), mask=np.ones(16)), "mask has shape"),
        (lambda: Pyramid((4, 4)).gaussian(np.ones((4, 5))), "map has shape"),
        (lambda: Pyramid((4, 4)).gaussian(np.full((4, 4), np.nan)), "NaN"),
        (lambda: Pyramid((12,)).gaussian(np.full(12, healpy.UNSEEN)), "UNSEEN"),
        (lambda: Pyramid((4, 4)).gaussian_variance(-1), "negative"),
        (lambda: Pyramid((4, 4), 2).smooth(np.ones((4, 4)), 3), "levels 0 to 2"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
