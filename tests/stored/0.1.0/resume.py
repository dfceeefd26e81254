"""Resumes the checkpoint beside it, which version 0.1.0 wrote after three iterations. Run it in a copy."""

import healpy as hp
import numpy as np

import linsep as ls

band = ls.Band.from_fits("sky/mid.fits", rms=0.5, fwhm=400.0, mask="sky/mask.fits", offsets=False)
prior = ls.HarmonicPrior(3000 / np.arange(1.0, 14) ** 2)
problem = ls.Problem([band], [ls.Component("cmb", ls.sed.CMB(), prior)], preconditioner="multigrid")

if __name__ == "__main__":
    solution = problem.solve(checkpoint="checkpoint.npz")
    assert solution.iterations > 3
    stored = hp.read_alm("results/resumed_alm.fits")
    np.testing.assert_allclose(solution.alm["cmb"], stored, atol=0.01 * abs(stored).max())
