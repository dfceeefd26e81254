"""What is believed about a component before the data are seen."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..operators.geometry import Geometry
from .quantities import refuse_unit

Weight = float | tuple[float, float, float]


class Prior:
    """An isotropic Gaussian field with precision θ C⁻¹. Subclass it for a prior of your own.

    A subclass is a frozen dataclass with a field `theta`, and defines `spectra` or `variances`. It then goes through
    solves, draws and the evidence. A prior that is not isotropic is a `SparsePrior` or a `Term`.

    Attributes:
        is_gaussian: If not, `spectra` and `precision_factor` describe the Gaussian that it resembles.
        is_local: Whether pixel unknowns can take it.
        is_guess: Whether the shape of its spectrum is only a start, so that the evidence fits the slope too.
        is_stand_in: Whether it takes the place of no prior at all, so that its weight is not to be fitted.
        has_one_weight: Whether T, E and B must share their θ.
        symbol: What reports call its weight.
    """

    is_gaussian: ClassVar[bool] = True
    is_local: ClassVar[bool] = False
    is_guess: ClassVar[bool] = False
    is_stand_in: ClassVar[bool] = False
    has_one_weight: ClassVar[bool] = False
    symbol: ClassVar[str] = "θ"

    def spectra(self) -> ArrayLike | None:
        """C_l from l = 0 for θ = 1: one row, or the rows TT, EE, BB and TE. None if it depends on the grid."""
        return None

    def variances(self, geometry: Geometry, lmax: int) -> np.ndarray:
        """Without `spectra`: for θ = 1, the variance of each degree of `geometry.modes(lmax)`. ∞ leaves it free."""
        raise NotImplementedError(f"the prior {type(self).__name__} must define `spectra` or `variances`")

    def on_pixels(self, geometry: Geometry) -> Any:
        """For a local prior: its `MapPrecision` at θ = 1, or None for that of the Laplacian."""
        return None

    @property
    def weight(self) -> Any:
        """θ: one number, or three for T, E and B. It is None until the data have given one."""
        return getattr(self, "theta", 1.0)

    @property
    def is_flat(self) -> bool:
        """Whether a weight of zero leaves some field free."""
        return bool(np.any(np.equal(self.weight, 0)))

    @property
    def precision_factor(self) -> Any:
        """What multiplies the inverse of `spectra` or `variances`."""
        return self.weight

    def with_weight(self, weight: Weight) -> "Prior":
        """The same prior with another weight."""
        return replace(self, theta=weight)  # type: ignore[type-var]


@dataclass(frozen=True)
class FlatPrior(Prior):
    """What `prior=None` means: every mode is free."""

    is_local: ClassVar[bool] = True
    theta: ClassVar[float] = 0.0

    def variances(self, geometry: Geometry, lmax: int) -> np.ndarray:
        return np.full(geometry.modes(lmax).degrees, np.inf)


@dataclass(frozen=True, eq=False)
class WidePrior(Prior):
    """What a problem puts in place of a flat prior on a patch with a margin: the variance `cl` at multipoles `ell`."""

    is_stand_in: ClassVar[bool] = True

    ell: np.ndarray
    cl: np.ndarray
    theta: float = 1.0

    def variances(self, geometry: Geometry, lmax: int) -> np.ndarray:
        ell = geometry.modes(lmax).ell
        return self.cl if np.array_equal(ell, self.ell) else np.interp(ell, self.ell, self.cl)

    def __repr__(self) -> str:
        return "WidePrior()"


@dataclass(frozen=True, eq=False)
class HarmonicPrior(Prior):
    """A Gaussian field with a known power spectrum: the C of Eq. 5.

    Attributes:
        cl: C_l from l = 0, in the component's unit squared; polarised, the rows TT, EE, BB and TE.
            C_l = 0 fixes a mode at zero and ∞ frees it.
        theta: Multiplies the precision. A polarised prior also takes three values, for T, E and B.
    """

    cl: ArrayLike
    theta: Weight = 1.0

    def __post_init__(self) -> None:
        check_theta(self.theta, [(), (3,)])

    def spectra(self) -> ArrayLike:
        return self.cl

    def __repr__(self) -> str:
        return f"HarmonicPrior(cl of shape {np.shape(self.cl)}, theta={self.theta})"


@dataclass(frozen=True)
class PowerLawPrior(Prior):
    """C_l ∝ l^slope, for a component whose spectrum is not known. `maximize_evidence` fits its level and slope.

    A problem writes it out as a `HarmonicPrior`, to twice the last multipole of the finest map. The monopole gets the
    dipole's C_l.

    Attributes:
        amplitude: D_l = l(l + 1) C_l / 2π at l = `at`, in the component's unit squared; polarised, those of TT, EE and
            BB. Without it the data give a rough one, good only as a start, for each Stokes parameter that they hold.
    """

    is_guess: ClassVar[bool] = True

    amplitude: Weight | None = None
    slope: float = -2.7
    at: int = 80
    theta: ClassVar[None] = None  # not known until it is written out

    def __post_init__(self) -> None:
        refuse_unit(self.amplitude, "a power law's amplitude", "the component's unit squared")
        values = np.asarray(1 if self.amplitude is None else self.amplitude, dtype=float)
        if values.shape not in [(), (3,)] or not (np.all((values >= 0) & np.isfinite(values)) and values.any()):
            raise InputError(f"a power law's amplitude is one positive D_l, or TT, EE and BB; got {self.amplitude}")
        if not (-8 <= self.slope <= 4 and 1 <= self.at < np.inf):
            raise InputError(f"a power law needs a slope from −8 to 4 and `at` from 1 up; got {self.slope}, {self.at}")

    def shape(self, lmax: int) -> np.ndarray:
        """C_l from l = 0 for an amplitude of one."""
        return 2 * np.pi / (self.at * (self.at + 1)) * (np.maximum(np.arange(lmax + 1), 1) / self.at) ** self.slope

    def written_out(self, shape: np.ndarray, amplitude: Weight) -> HarmonicPrior:
        """The prior that stands for it, given its `shape` and one amplitude or those of TT, EE and BB."""
        t, e, b = np.pad(np.atleast_1d(amplitude), (0, 3 - np.size(amplitude)))
        cl = np.outer([t, e, b, 0], shape) if e or b else t * shape
        return GuessedSpectrum(cl) if self.is_guess else HarmonicPrior(cl)


@dataclass(frozen=True)
class WhitePrior(PowerLawPrior):
    """A constant C_l, as unresolved point sources have. `maximize_evidence` fits its level alone.

    Its `amplitude` is D_l at l = `at`, as for a `PowerLawPrior`.
    """

    is_guess: ClassVar[bool] = False

    slope: float = field(default=0.0, init=False)


class GuessedSpectrum(HarmonicPrior):
    """A `PowerLawPrior` once it is written out."""

    is_guess: ClassVar[bool] = True


@dataclass(frozen=True)
class LaplacianPrior(Prior):
    """Smoothness: precision θ LᵀL with L = I − G, which is the B − H of Eq. 17.

    Attributes:
        theta: In the component's unit to the power −2. Without it, Eq. 18 gives one, with its noise bias removed.
    """

    is_local: ClassVar[bool] = True
    has_one_weight: ClassVar[bool] = True

    theta: float | None = None

    def __post_init__(self) -> None:
        if self.theta is not None:
            check_theta(self.theta, [()])

    def variances(self, geometry: Geometry, lmax: int) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return geometry.pixel_area / (1 - geometry.smoothing(lmax)) ** 2


@dataclass(frozen=True, eq=False)
class EntropyPrior(Prior):
    """Positive and negative entropy on a hidden image h, where the component is s = C^½ h (Hobson et al. 1998).

    Attributes:
        cl: The intrinsic correlation function, as C_l from l = 0.
        m: The default level of both parts of h. Small values favour sparse skies; large ones give the Wiener filter.
        alpha: The weight of the entropy. The default, 2m, is the Wiener filter's for large m.
    """

    is_gaussian: ClassVar[bool] = False
    has_one_weight: ClassVar[bool] = True
    symbol: ClassVar[str] = "α"

    cl: ArrayLike
    m: float = 1.0
    alpha: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("m", self.m), ("alpha", self.alpha)):
            refuse_unit(value, f"an entropy prior's {name}", "no unit")
            if value is not None and not 0 < value < np.inf:
                raise InputError(f"an entropy prior's {name} must be positive and finite, not {value}")

    def spectra(self) -> ArrayLike:
        return self.cl

    @property
    def weight(self) -> float:
        """α, with its default filled in."""
        return 2 * self.m if self.alpha is None else self.alpha

    @property
    def precision_factor(self) -> float:
        """For a small image the entropy is a Gaussian of covariance C 2m/α."""
        return self.weight / (2 * self.m)

    def with_weight(self, weight: Any) -> "EntropyPrior":
        return replace(self, alpha=weight)

    def __repr__(self) -> str:
        return f"EntropyPrior(cl of shape {np.shape(self.cl)}, m={self.m}, alpha={self.alpha})"


def check_theta(theta: ArrayLike, shapes: list[tuple[int, ...]]) -> None:
    refuse_unit(theta, "θ", "the component's unit to the power −2")
    values = np.asarray(theta)
    if values.shape not in shapes or values.dtype.kind not in "fiu":
        raise InputError(f"θ must be one number, or three for a polarised harmonic prior, not {theta!r}")
    if not np.all((values >= 0) & np.isfinite(values)):
        raise InputError(f"θ weighs a prior's precision, so it cannot be negative or infinite; got {theta!r}")
