"""Untidy input gives the clean answer, and wrong input a message that names the cause."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from dense import Dense, red_spectrum, sphere_sky, to_real

import linsep as ls


def strided(array):
    return np.repeat(array, 2)[::2]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def each_array(convert):
    return lambda b: replace(b, data=convert(b.data), variance=convert(b.variance), beam=convert(b.beam))


def hidden_by(value, dtype=np.float64, field="data"):
    return lambda b: replace(b, mask=None, **{field: np.where(b.mask, getattr(b, field), value).astype(dtype)})


def nested(b):
    maps = {name: hp.reorder(getattr(b, name), r2n=True) for name in ("data", "variance", "mask")}
    return replace(b, nest=True, **maps)


UNTIDY = {
    "big-endian": each_array(lambda a: a.astype(">f8")),
    "big-endian float32": each_array(lambda a: a.astype(">f4")),
    "float32": each_array(np.float32),
    "strided": each_array(strided),
    "read-only": each_array(read_only),
    "lists": each_array(list),
    "one row": lambda b: replace(b, data=b.data[None], variance=b.variance[None]),
    "masked array": lambda b: replace(b, mask=None, data=np.ma.array(np.where(b.mask, b.data, 1e9), mask=~b.mask)),
    "healpy masked array": lambda b: replace(b, mask=None, data=hp.ma(np.where(b.mask, b.data, hp.UNSEEN))),
    "byte mask": lambda b: replace(b, mask=b.mask.astype(np.uint8) * 255),
    "apodised mask": lambda b: replace(b, mask=np.where(b.mask, 1.0, 0.7)),
    "UNSEEN in the mask": lambda b: replace(b, mask=np.where(b.mask, 1.0, hp.UNSEEN)),
    "NaN": hidden_by(np.nan),
    "inf": hidden_by(np.inf),
    "UNSEEN": hidden_by(hp.UNSEEN, np.float32),
    "infinite variance": hidden_by(np.inf, field="variance"),
    "UNSEEN variance": hidden_by(hp.UNSEEN, field="variance"),
    "junk under the mask": lambda b: replace(
        b, data=np.where(b.mask, b.data, 1e300), variance=np.where(b.mask, b.variance, -np.arange(b.mask.size))
    ),
    "nested": nested,
    "kelvin": lambda b: replace(b, data=b.data / 1e6, variance=b.variance / 1e12, unit="K_CMB"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", UNTIDY)
def test_untidy_arrays_give_the_clean_answer_and_stay_unchanged(form):
    bands, components = sphere_sky()
    untidy = [UNTIDY[form](band) for band in bands]
    before = [np.array(array).tobytes() for band in untidy for array in (band.data, band.variance, band.beam)]
    solution = ls.Problem(untidy, components).solve(0.01)
    assert Dense(bands, components).error(solution) <= 0.01
    assert solution.residual(0).shape == (192,)
    assert before == [np.array(array).tobytes() for band in untidy for array in (band.data, band.variance, band.beam)]


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_whole_problem_rescaled(factor):
    bands, components = sphere_sky()
    scaled = ls.Problem(
        [replace(b, data=b.data * factor, variance=b.variance * factor**2) for b in bands],
        [replace(c, prior=ls.HarmonicPrior(c.prior.cl * factor**2)) for c in components],
    ).solve()
    plain = ls.Problem(bands, components).solve()
    assert abs(scaled.iterations - plain.iterations) <= 1
    miss = np.concatenate([to_real(scaled.alm[name] / factor - plain.alm[name]) for name in plain.alm])
    assert miss @ Dense(bands, components).matrix @ miss <= 0.2**2


def test_bad_pixels_are_counted_only_outside_the_mask(caplog):
    bands, components = sphere_sky()
    data = np.where(bands[1].mask, bands[1].data, np.nan)
    ls.Problem([replace(bands[1], data=data)], [replace(components[0], sed=[1.0])])
    assert not caplog.text
    data[np.flatnonzero(bands[1].mask)[:3]] = np.nan, -np.inf, hp.UNSEEN
    ls.Problem([replace(bands[1], data=data)], [replace(components[0], sed=[1.0])])
    assert "'143 GHz': 3 NaN" in caplog.text


def test_a_beam_that_has_died_away_is_padded():
    bands, components = sphere_sky()
    beam = np.linspace(1, 5e-4, 9)
    solution = ls.Problem([replace(bands[0], beam=beam), *bands[1:]], components).solve()
    assert Dense([replace(bands[0], beam=np.pad(beam, (0, 6))), *bands[1:]], components).error(solution) <= 0.1


def test_lone_members_generators_and_numbers_of_other_types():
    bands, (cmb, _) = sphere_sky()
    cmb = replace(cmb, sed=[1])
    problem = ls.Problem(replace(bands[1], frequency=np.array(143.0)), replace(cmb, lmax=14.0))
    solution = problem.solve(data=(band.data for band in bands[1:2]))
    assert Dense(bands[1:2], [cmb]).error(solution) <= 0.1
    assert list(solution.chi_squared) == ["143 GHz"]


def test_bands_at_one_frequency_are_numbered():
    bands, components = sphere_sky()
    problem = ls.Problem([replace(band, frequency=100.0) for band in bands], components)
    assert list(problem.solve().chi_squared) == ["100 GHz #1", "100 GHz #2", "100 GHz #3"]


BAD_BANDS = {
    "no HEALPix size": {"data": np.ones(100), "variance": 1.0, "mask": None},
    "variance is zero or negative in": {"variance": np.zeros(768)},
    "zero or negative": {"variance": -1.0},
    "variance has shape": {"variance": np.ones(192)},
    "mask has shape": {"mask": np.ones(192, bool)},
    "no pixel is observed": {"mask": np.zeros(768, bool)},
    "beam ends at l = 8": {"beam": np.ones(9)},
    "beam is nan at l = 2": {"beam": np.array([1, 1, np.nan])},
    "real numbers": {"data": np.ones(768, complex)},
    "needs `pixel_size`": {"data": np.ones((8, 96))},
    "flat patch with a HEALPix": {"data": np.ones((8, 96)), "pixel_size": 1.0},
    "Rayleigh-Jeans": {"unit": "mK"},
    "times the power": {"data": 1e-6 * np.sin(np.arange(768)), "variance": 1e-12},
    "check the units": {"data": 1e6 * np.sin(np.arange(768))},
    "either `variance`": {"variance": None},
    "either `beam`": {"fwhm": 3.0},
    "give each map a name": {"templates": [np.ones(768)]},
    "gauss_beam": {"beam": np.ones((15, 4))},
}


@pytest.mark.parametrize("cause", BAD_BANDS)
def test_a_bad_band_is_named(cause):
    bands, components = sphere_sky()
    with pytest.raises(ls.InputError, match=cause) as caught:
        ls.Problem([bands[0], replace(bands[1], **BAD_BANDS[cause]), bands[2]], components)
    assert "143 GHz" in str(caught.value)


BAD_COMPONENTS = {
    "ends at l = 5, short of lmax = 10": {"prior": ls.HarmonicPrior(red_spectrum(5))},
    "negative at l = 3": {"prior": ls.HarmonicPrior(red_spectrum(10) * np.where(np.arange(11) == 3, -1, 1))},
    "spectrum is nan": {"prior": ls.HarmonicPrior(np.full(11, np.nan))},
    "there are 3 bands": {"sed": [1.0, 2.0]},
    "not finite": {"sed": [1.0, np.nan, 2.0]},
    "wrap a spectrum": {"prior": red_spectrum(10)},
    "wrap a map": {"template": np.ones(768)},
    "undetermined": {"prior": None, "sed": [0.0, 0.0, 0.0]},
    "far past": {"prior": None, "lmax": 10**7},
}


@pytest.mark.parametrize("cause", BAD_COMPONENTS)
def test_a_bad_component_is_named(cause):
    bands, (cmb, dust) = sphere_sky()
    with pytest.raises(ls.InputError, match=cause) as caught:
        ls.Problem(bands, [cmb, replace(dust, **BAD_COMPONENTS[cause])])
    assert "'dust'" in str(caught.value)


def test_duplicate_names():
    bands, (cmb, dust) = sphere_sky()
    with pytest.raises(ls.InputError, match="duplicate name 'cmb'"):
        ls.Problem(bands, [cmb, replace(dust, name="cmb")])
    with pytest.raises(ls.InputError, match="duplicate name 'a'"):
        ls.Problem([replace(band, name="a") for band in bands], [cmb, dust])


def test_undetermined_models():
    bands, (cmb, dust) = sphere_sky(masked=False)
    with pytest.raises(ls.InputError, match=r"undetermined.*'cmb', 'dust'"):
        ls.Problem(bands, [replace(cmb, prior=None), replace(dust, prior=None, sed=[2.0, 2.0, 2.0])])
    north = [replace(band, mask=np.arange(band.data.size) < band.data.size // 2) for band in bands]
    with pytest.raises(ls.InputError, match=r"undetermined.*'dust'.*mask"):
        ls.Problem(north, [cmb, replace(dust, prior=None)])


def test_a_flat_prior_cannot_hold_more_modes_than_the_map_has():
    band = ls.Band(frequency=100, data=np.ones(48), variance=1.0, beam=np.ones(20))
    with pytest.raises(ls.InputError, match="undetermined"):
        ls.Problem([band], [ls.Component("sky", [1.0], lmax=9)])


def test_patches_must_share_their_shape():
    _, components = sphere_sky()
    patches = [ls.Band(frequency=f, data=np.ones((4, f)), variance=1.0, pixel_size=5) for f in (5, 6, 6)]
    with pytest.raises(ls.InputError, match="share one grid"):
        ls.Problem(patches, components)


def test_bad_weights_and_requests():
    problem = ls.Problem(*sphere_sky())
    for make, cause in [
        (lambda: ls.HarmonicPrior(np.ones(3), theta=-1), "negative"),
        (lambda: ls.LaplacianPrior(-0.1), "negative"),
        (lambda: ls.LaplacianPrior("0.1"), "one number"),
        (lambda: ls.Template(map=np.ones(12), fwhm=np.nan, correlation=0.5), "fwhm"),
        (lambda: problem.solve(start=np.ones((2, 3))), "alm by component"),
        (lambda: problem.solve(tol=0), "tolerance"),
        (lambda: problem.solve(start={"cnb": np.ones(3)}), "cnb"),
        (lambda: problem.solve(data=[np.full_like(b.data, np.nan) for b in problem.bands]), "NaN"),
    ]:
        with pytest.raises(ls.InputError, match=cause):
            make()
