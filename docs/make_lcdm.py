"""Write the built-in CMB spectra, lcdm.txt and lcdm_tensor.txt in linsep/model. Needs `pip install camb`."""

from pathlib import Path

import camb
import numpy as np

LMAX = 10_000
TENSOR_LMAX = 2_000  # there r = 1 gives under 1% of the lensing B modes
TENSOR_RATIO = 0.01  # small enough to leave the scalar spectra alone. The table is scaled to r = 1.
# Planck 2018: TT, TE, EE + lowE + lensing.
COSMOLOGY = {"H0": 67.36, "ombh2": 0.02237, "omch2": 0.12, "tau": 0.0544, "As": 2.1e-9, "ns": 0.9649, "mnu": 0.06}
TENSORS = {"nt": 0.0, "ntrun": 0.0, "pivot_tensor": 0.05}


def write(name: str, title: str, settings: dict[str, float], dl: np.ndarray, step: int) -> None:
    """The spectra are smooth enough for a cubic spline through every `step`-th multipole."""
    ell = np.r_[2:50, 50 : len(dl) : step]
    header = (
        f"{title} from CAMB {camb.__version__}, written by docs/make_lcdm.py\n"
        + ", ".join(f"{key}={value}" for key, value in settings.items())
        + "\nD_l in uK^2\nL TT EE BB TE"
    )
    table = Path(__file__).resolve().parents[1] / "linsep" / "model" / name
    np.savetxt(table, np.column_stack([ell, dl[ell]]), fmt="%.6g", header=header)


def write_scalars() -> None:
    settings = camb.set_params(**COSMOLOGY, lmax=LMAX + 500, lens_potential_accuracy=2)
    dl = camb.get_results(settings).get_lensed_scalar_cls(lmax=LMAX, CMB_unit="muK")
    write("lcdm.txt", "Lensed LCDM spectra", COSMOLOGY, dl, step=10)


def write_tensors() -> None:
    settings = camb.set_params(
        **COSMOLOGY,
        **TENSORS,
        r=TENSOR_RATIO,
        WantTensors=True,
        WantScalars=False,
        DoLensing=False,
        max_l_tensor=TENSOR_LMAX + 200,
        max_eta_k_tensor=9 * TENSOR_LMAX,
    )
    dl = camb.get_results(settings).get_tensor_cls(lmax=TENSOR_LMAX, CMB_unit="muK") / TENSOR_RATIO
    write("lcdm_tensor.txt", "Tensor spectra for r = 1", COSMOLOGY | TENSORS, dl, step=10)


if __name__ == "__main__":
    write_scalars()
    write_tensors()
