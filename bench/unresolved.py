"""Ways to count the sky past lmax, against the exact posterior: python -m bench.unresolved

Three bands at nside 8 see two components that go on to l = 64, and the unknowns end at l = 20. Dense matrices give the
expected error of each estimate exactly, so no sky is drawn. Each entry is the CMB's real error in the observed pixels
over that of the exact posterior, and in brackets over the stated one.
"""

import healpy as hp
import numpy as np
import scipy.linalg
from numpy.polynomial.legendre import legval

from tests.dense import degrees, ragged_mask, synthesis

NSIDE = 8
LMAX = 20
ELL = np.arange(65)
RANGES = [(2, 8), (9, 15), (16, 20)]
SPECTRA = [1000 * np.maximum(ELL, 2) ** -2.0, 3000 * np.maximum(ELL, 2) ** -2.7]
MIXING = np.array([[1.0, 0.3], [1.0, 1.0], [1.0, 4.0]])


def compare(beams_in_pixels: list[float], rms: float) -> None:
    seen = ragged_mask(NSIDE, np.random.default_rng(0))
    beams = [hp.gauss_beam(width * hp.nside2resol(NSIDE), ELL[-1]) for width in beams_in_pixels]
    ell = degrees(LMAX)
    harmonics = synthesis(NSIDE, LMAX)[seen]
    response = np.block([[f * harmonics * beam[ell] for f in row] for row, beam in zip(MIXING, beams, strict=True)])
    precision = np.diag(1 / np.concatenate([cl[ell] for cl in SPECTRA]))
    vectors = np.array(hp.pix2vec(NSIDE, np.flatnonzero(seen)))
    weights = (2 * ELL + 1) / (4 * np.pi) * (ELL > LMAX)
    cross = np.einsum("ac,bc,cl,al,bl,l->abl", MIXING, MIXING, SPECTRA, beams, beams, weights)
    true = np.block([[legval(vectors.T @ vectors, series) for series in row] for row in cross])
    white = rms**2 * np.eye(len(true))
    independent = np.kron(np.diag(np.diag(cross.sum(axis=2))), np.eye(seen.sum()))
    ways = {
        "exact": true,
        "left out": 0 * true,
        "white (linsep)": independent,
        "half of that": independent / 2,
        "white, shared by the bands": np.kron(cross.sum(axis=2), np.eye(seen.sum())),
    }
    print(f"beams of {beams_in_pixels} pixels, noise {rms}; l in {RANGES}")
    best = None
    for name, tail in ways.items():
        weighted = scipy.linalg.solve(white + tail, response, assume_a="pos")
        stated = np.linalg.inv(response.T @ weighted + precision)
        real = stated @ (weighted.T @ (white + true) @ weighted + precision) @ stated
        real, stated = (_errors(covariance, harmonics, ell) for covariance in (real, stated))
        best = real if best is None else best
        print(f"  {name:28}", *(f"{r / b:6.2f} ({r / s:5.2f})" for r, b, s in zip(real, best, stated, strict=True)))


def _errors(covariance: np.ndarray, harmonics: np.ndarray, ell: np.ndarray) -> list[float]:
    """The rms of the first component in the observed pixels, for each range of l."""
    cmb = covariance[: len(ell), : len(ell)]
    filters = [harmonics * ((low <= ell) & (ell <= high)) for low, high in RANGES]
    return [float(np.sqrt(np.mean(np.sum(y @ cmb * y, axis=1)))) for y in filters]


if __name__ == "__main__":
    for widths, noise in ([1.5, 1.5, 1.5], 0.3), ([2.0, 1.5, 1.0], 0.3), ([1.5, 1.5, 1.5], 3.0):
        compare(widths, noise)
