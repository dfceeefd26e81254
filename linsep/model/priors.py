"""What is believed about a component before the data are seen."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError


@dataclass(frozen=True, eq=False)
class HarmonicPrior:
    """A Gaussian field with a known power spectrum: the C of Eq. 5.

    Attributes:
        cl: C_l from l = 0, in the component's unit squared; polarised, the rows TT, EE, BB and TE.
            C_l = 0 fixes a mode at zero and ∞ frees it.
        theta: Multiplies the precision. A polarised prior also takes three values, for T, E and B.
    """

    cl: ArrayLike
    theta: float | tuple[float, float, float] = 1.0

    def __post_init__(self) -> None:
        _check_theta(self.theta, [(), (3,)])

    def __repr__(self) -> str:
        return f"HarmonicPrior(cl of shape {np.shape(self.cl)}, theta={self.theta})"


@dataclass(frozen=True)
class LaplacianPrior:
    """Smoothness: precision θ LᵀL with L = I − G, which is the B − H of Eq. 17.

    Attributes:
        theta: In the component's unit to the power −2. Without it, Eq. 18 gives one, with its noise bias removed.
    """

    theta: float | None = None

    def __post_init__(self) -> None:
        if self.theta is not None:
            _check_theta(self.theta, [()])


@dataclass(frozen=True, eq=False)
class EntropyPrior:
    """Positive and negative entropy on a hidden image h, where the component is s = C^½ h (Hobson et al. 1998).

    Attributes:
        cl: The intrinsic correlation function, as C_l from l = 0.
        m: The default level of both parts of h. Small values favour sparse skies; large ones give the Wiener filter.
        alpha: The weight of the entropy. The default, 2m, is the Wiener filter's for large m.
    """

    cl: ArrayLike
    m: float = 1.0
    alpha: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("m", self.m), ("alpha", self.alpha)):
            if value is not None and not 0 < value < np.inf:
                raise InputError(f"an entropy prior's {name} must be positive and finite, not {value}")

    def __repr__(self) -> str:
        return f"EntropyPrior(cl of shape {np.shape(self.cl)}, m={self.m}, alpha={self.alpha})"


Prior = HarmonicPrior | LaplacianPrior | EntropyPrior


def _check_theta(theta: ArrayLike, shapes: list[tuple[int, ...]]) -> None:
    values = np.asarray(theta, dtype=float)
    if values.shape not in shapes:
        raise InputError(f"θ must be one number, or three for a polarised harmonic prior, not {theta}")
    if not np.all((values >= 0) & np.isfinite(values)):
        raise InputError(f"θ weighs a prior's precision, so it cannot be negative or infinite; got {theta}")
