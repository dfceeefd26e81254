"""Quadratic maximum-likelihood band powers, and amplitudes such as r that are fitted to them.

With Σ the covariance of the data under the priors, H = AᵀΣ⁻¹A and P_a the change of a prior per unit band power a:

    z = AᵀΣ⁻¹d        q_a = ½ zᵀP_a z        mean of q_a under the priors = ½ tr(P_a H)
    Fisher matrix F_ab = ½ tr(P_a H P_b H)   band powers = those of the priors + F⁻¹(q − its mean)

z and each product with H cost one solve of K.
"""

from .amplitudes import AmplitudeFit
from .estimator import SpectrumEstimator
from .result import BandPowers
from .reweighting import estimate_spectra

__all__ = ["AmplitudeFit", "BandPowers", "SpectrumEstimator", "estimate_spectra"]
