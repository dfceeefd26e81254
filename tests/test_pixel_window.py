import healpy as hp
import numpy as np
import pytest

from linsep.operators.pixel_window import pixel_window


@pytest.mark.parametrize("nside", [1, 2, 4, 8])
def test_matches_the_harmonic_power_of_the_pixels(nside):
    """The definition: the power of a pixel's indicator function, averaged over one quadrant's northern pixels."""
    fine, lmax = max(32, 16 * nside), 4 * nside
    theta, phi = hp.pix2ang(nside, np.arange(12 * nside**2))
    chosen = np.flatnonzero((theta <= np.pi / 2 + 1e-9) & (phi < np.pi / 2 - 1e-9))
    parent = hp.nest2ring(nside, hp.ring2nest(fine, np.arange(12 * fine**2)) // (fine // nside) ** 2)
    power = [hp.anafast((parent == pixel) * 1.0, lmax=lmax, iter=0) for pixel in chosen]
    mean = np.average(power, axis=0, weights=np.where(np.isclose(theta[chosen], np.pi / 2), 1, 2))
    # Points stand in for the fine pixels, which leaves out the fine grid's own window.
    expected = np.sqrt(mean / mean[0]) * pixel_window(fine, lmax)
    assert np.abs(pixel_window(nside, lmax) - expected).max() < 1e-3


def test_far_tail_is_small_positive_and_continuous():
    window = pixel_window(16, 1000)
    assert window[0] == pytest.approx(1)
    assert np.all(window > 0) and window[100:].max() < 0.13 and window[-1] < 0.01
    assert np.abs(np.diff(window)).max() < 0.02


def test_polarised_window_starts_at_two():
    assert not pixel_window(8, 1, polarized=True).any()
    assert 0.998 < pixel_window(8, 20, polarized=True)[2] < 1
