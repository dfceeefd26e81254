"""One physical emission on the sky, and a template for it."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from .priors import FlatPrior, Prior
from .quantities import in_unit
from .sed import SED


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Template:
    """An earlier observation of a component: the T_other of Eq. 9.

    Give one of `map` and `alm`, and one of `correlation` and `coupling`. Values per multipole start at l = 0, and a
    single number holds for every l. For a polarised component the template is (3, n) and the values per multipole
    may be the rows T, E and B; a template with one row is of the intensity alone.

    Attributes:
        map: A RING HEALPix map of any nside, or a patch shaped like the bands.
        alm: Coefficients in healpy's order.
        beam: The template's own b_l, with its pixel window if it has one.
        fwhm: A Gaussian beam in arcmin, in place of `beam`.
        correlation: r_l between the template and the component, with |r_l| < 1. The template's unit does not matter.
        cl: With `correlation`, the power spectrum of the template as it is given, beam and noise included.
            By default it is measured from the template, whose monopole and dipole are then ignored.
        coupling: Λ_l of Eq. 9 as printed: Λ_l t is subtracted from b, so a positive correlation needs a negative Λ.
    """

    map: ArrayLike | None = None
    alm: ArrayLike | None = None
    beam: ArrayLike | None = None
    fwhm: float | None = None
    correlation: ArrayLike | None = None
    cl: ArrayLike | None = None
    coupling: ArrayLike | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "fwhm", in_unit(self.fwhm, "arcmin", "a template's `fwhm`"))
        if (self.map is None) == (self.alm is None):
            raise InputError("a template needs either `map` or `alm`")
        if (self.correlation is None) == (self.coupling is None):
            raise InputError("a template needs either `correlation` or `coupling`")
        if self.beam is not None and self.fwhm is not None:
            raise InputError("give a template either `beam` or `fwhm`, not both")
        if self.fwhm is not None and not 0 <= self.fwhm < np.inf:
            raise InputError(f"a template's `fwhm` must be zero or a positive number of arcmin, not {self.fwhm!r}")
        if self.correlation is not None and not np.all(np.abs(self.correlation) < 1):
            raise InputError(
                f"a template's correlation must obey |r| < 1, but reaches {np.max(np.abs(self.correlation)):g}"
            )

    def __repr__(self) -> str:
        return f"Template(by {'coupling' if self.correlation is None else 'correlation'})"


class DefaultLmax(int):
    """An lmax that a problem chose, with its `reason`. It stays with the component, so new priors keep the unknowns."""

    reason: str

    def __new__(cls, lmax: int, reason: str = "") -> DefaultLmax:
        chosen = super().__new__(cls, lmax)
        chosen.reason = reason
        return chosen


@dataclass(frozen=True, eq=False, repr=False)
class Component:
    """An emission whose amplitude map is to be found.

    Attributes:
        name: The key of its results.
        sed: An SED, or one number per band: a column of A, in µK_CMB per unit amplitude.
        prior: None is flat.
        lmax: The last multipole that is solved for. What the prior's spectrum holds past it counts as noise.
            By default it is the spectrum's end. If that lies past the finest map's 3 nside − 1, it is where the
            signal-to-noise falls below 0.01, and 2.5 nside at most. Without a spectrum it is 3 nside − 1.
        template: See `Template`.
        mean: The prior's mean, with no beam: a map, or complex alm in healpy's order.
        polarized_sed: The SED of Q and U, if it differs from `sed`.
        stokes: "I", "QU" or "IQU". By default a component is polarised if its prior has EE or BB.
    """

    name: str
    sed: SED | ArrayLike
    prior: Prior | None = None
    lmax: int | None = None
    template: Template | None = None
    _: KW_ONLY
    mean: ArrayLike | None = None
    polarized_sed: SED | ArrayLike | None = None
    stokes: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a component's name must be some text, not {self.name!r}")
        if self.prior is not None and not isinstance(self.prior, Prior):
            raise self.error("`prior` must be None or a prior object; wrap a spectrum as HarmonicPrior(cl)")
        if self.template is not None and not isinstance(self.template, Template):
            raise self.error("`template` must be None or a Template; wrap a map as Template(map=, correlation=)")
        if isinstance(self.lmax, float) and self.lmax.is_integer():  # such as 2.5 * nside
            object.__setattr__(self, "lmax", int(self.lmax))
        if self.lmax is not None and not (isinstance(self.lmax, int | np.integer) and self.lmax >= 0):
            raise self.error(f"`lmax` must be a whole number that is not negative, not {self.lmax!r}")
        if self.stokes not in (None, "I", "QU", "IQU"):
            raise self.error(f'`stokes` must be "I", "QU" or "IQU", not {self.stokes!r}')

    @property
    def prior_or_flat(self) -> Prior:
        """The prior, with an object in place of None."""
        return self.prior or FlatPrior()

    @property
    def unit(self) -> str:
        """The amplitude's unit. A plain column is taken to scale µK_CMB."""
        return str(getattr(self.sed, "unit", "uK_CMB"))

    def error(self, cause: str) -> InputError:
        return InputError(f"component {self.name!r}: {cause}")

    def __repr__(self) -> str:
        return f"Component({self.name!r}, prior={self.prior!r}, lmax={self.lmax})"
