"""Write linsep/model/lcdm.txt, the built-in CMB spectra. Needs CAMB (`pip install camb`), which linsep does not."""

from pathlib import Path

import camb
import numpy as np

LMAX = 10_000
# Planck 2018: TT, TE, EE + lowE + lensing. No tensor modes.
COSMOLOGY = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "tau": 0.0544, "As": 2.1e-9, "ns": 0.9649, "mnu": 0.06}

settings = camb.set_params(**COSMOLOGY, lmax=LMAX + 500, lens_potential_accuracy=2)
dl = camb.get_results(settings).get_lensed_scalar_cls(lmax=LMAX, CMB_unit="muK")
# The spectra are smooth enough for a cubic spline through every tenth multipole.
ell = np.r_[2:50, 50 : LMAX + 1 : 10]
header = (
    f"Lensed LCDM spectra from CAMB {camb.__version__}, written by docs/make_lcdm.py\n"
    + ", ".join(f"{name}={value}" for name, value in COSMOLOGY.items())
    + "\nD_l in uK^2\nL TT EE BB TE"
)
table = Path(__file__).resolve().parents[1] / "linsep" / "model" / "lcdm.txt"
np.savetxt(table, np.column_stack([ell, dl[ell]]), fmt="%.6g", header=header)
