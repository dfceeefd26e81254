"""What is believed about a component before the data are seen."""

from dataclasses import dataclass
from typing import ClassVar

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
class PowerLawPrior:
    """C_l ∝ l^slope, for a component whose spectrum is not known. `maximize_evidence` fits its level and slope.

    A problem writes it out as a `HarmonicPrior` up to the component's lmax. The monopole gets the dipole's C_l.

    Attributes:
        amplitude: D_l = l(l + 1) C_l / 2π at l = `at`, in the component's unit squared; polarised, those of TT, EE and
            BB. Without it the data give a rough one, good only as a start, for each Stokes parameter that they hold.
    """

    amplitude: float | tuple[float, float, float] | None = None
    slope: float = -2.7
    at: int = 80
    theta: ClassVar[None] = None  # not known until it is written out

    def __post_init__(self) -> None:
        values = np.asarray(1 if self.amplitude is None else self.amplitude, dtype=float)
        if values.shape not in [(), (3,)] or not (np.all((values >= 0) & np.isfinite(values)) and values.any()):
            raise InputError(f"a power law's amplitude is one positive D_l, or TT, EE and BB; got {self.amplitude}")
        if not (-8 <= self.slope <= 4 and 1 <= self.at < np.inf):
            raise InputError(f"a power law needs a slope from −8 to 4 and `at` from 1 up; got {self.slope}, {self.at}")


class PowerLawSpectrum(HarmonicPrior):
    """A `PowerLawPrior` once it is written out."""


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

    @property
    def weight(self) -> float:
        """α, with its default filled in."""
        return 2 * self.m if self.alpha is None else self.alpha

    def __repr__(self) -> str:
        return f"EntropyPrior(cl of shape {np.shape(self.cl)}, m={self.m}, alpha={self.alpha})"


Prior = HarmonicPrior | PowerLawPrior | LaplacianPrior | EntropyPrior


def _check_theta(theta: ArrayLike, shapes: list[tuple[int, ...]]) -> None:
    values = np.asarray(theta)
    if values.shape not in shapes or values.dtype.kind not in "fiu":
        raise InputError(f"θ must be one number, or three for a polarised harmonic prior, not {theta!r}")
    if not np.all((values >= 0) & np.isfinite(values)):
        raise InputError(f"θ weighs a prior's precision, so it cannot be negative or infinite; got {theta!r}")
