"""CG's steps on maps as they really come: in single precision throughout, and with whole vectors for each thread."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from pixell import enmap

import linsep as ls
from linsep.operators import synthesis, threads
from linsep.operators.base import Diagonal
from linsep.operators.car_layout import CarLayout
from linsep.operators.dealing import Dealt
from linsep.operators.spaces import Space
from linsep.simulate import planck_like_mask

NSIDE = 64
X, Y, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2))
CL = 100 * (np.arange(60) + 1.0) ** -2.5
KINDS = {
    "offsets": {"offsets": True},
    "a prior on the offsets": {"offsets": True, "offset_rms": 3.0},
    "a template": {"offsets": True, "templates": {"ripple": np.sin(20 * X * Y)}},
    "red noise": {"offsets": True, "noise_spectrum": ls.Knee(20, -2.0)},
    "a pixel window": {"pixel_window": True},
}


@pytest.mark.parametrize("stokes", ["I", "IQU"])
@pytest.mark.parametrize("kind", [*KINDS, "an index map", "a CAR map"])
def test_no_step_falls_back_to_double_precision(kind, stokes, monkeypatch):
    options = dict(KINDS.get(kind, {}))
    if "templates" in options and stokes == "IQU":
        options["templates"] = {"ripple": np.tile(options["templates"]["ripple"], (3, 1))}
    data = np.zeros((len(stokes), X.size)).squeeze()
    band = ls.Band(frequency=100.0, data=data, variance=2 + Z, mask=planck_like_mask(NSIDE), fwhm=200.0, **options)
    other = replace(band, frequency=70.0)
    if kind == "a CAR map":
        layout = CarLayout((150, 400), 75.0, 0.9, 180.0, -400, "C")
        data = enmap.zeros((*data.shape[:-1], *layout.shape), layout.wcs())
        other = ls.Band(frequency=70.0, data=data, variance=2.0, fwhm=200.0, offsets=True)
        band = replace(band, coordinates="G")
    sed = ls.sed.PowerLaw(beta=-3 + 0.2 * X if kind == "an index map" else -3.0, pivot=100.0)
    prior = ls.HarmonicPrior(CL if stokes == "I" else np.outer([1, 0.3, 0.2, 0.1], CL))
    solver = ls.Problem([band, other], [ls.Component("sky", sed, prior)]).solver
    x = solver.space.normal(np.random.default_rng(0))
    exact = solver.matrix.apply(x)

    precisions = set()
    run = synthesis._run

    def watched(jobs, adjoint):
        precisions.update(job.fields.dtype.name for job in jobs)
        run(jobs, adjoint=adjoint)

    monkeypatch.setattr(synthesis, "_run", watched)
    assert np.linalg.norm(solver.cheap_matrix.apply(x) - exact) < 1e-3 * np.linalg.norm(exact)
    solver.preconditioner.apply(x)
    assert precisions == {"float32"}


@pytest.mark.parametrize(("count", "hands"), [(2, [2]), (3, [1, 1, 1]), (7, [1, 2, 2, 2])])
def test_threads_take_equal_hands_and_share_the_rest(count, hands, restore_threads, monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: set(range(8)))
    ls.set_threads(3)
    sizes = []

    class Doubling(Diagonal):
        def apply_many(self, vectors):
            sizes.append(len(vectors))
            return super().apply_many(vectors)

    vectors = np.arange(4.0 * count).reshape(count, 4)
    found = Dealt(Doubling(Space("four", 4), 2.0), 32).apply_many(list(vectors))
    np.testing.assert_array_equal(found, 2 * vectors)
    assert sorted(sizes) == hands
