"""What the entries of a solution vector mean: from the vector to maps, alm and spectra. It holds no data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import InputError
from ..operators.geometry import Geometry
from ..operators.spaces import ProductSpace


@dataclass(frozen=True)
class Field:
    """One scalar field among the unknowns: the T, E or B of a component, or of a band's correlated noise.

    Attributes:
        band: The index of the band whose noise it is, or None for a component. `component` is then only a label.
    """

    component: str
    kind: str
    lmax: int
    band: int | None = None


@dataclass(frozen=True, eq=False)
class Unknowns(ABC):
    """The `fields` end to end in `space`, on the `geometry` of the finest band. `kind` is "harmonic" or "pixels"."""

    kind: ClassVar[str]

    geometry: Geometry
    fields: tuple[Field, ...]
    space: ProductSpace

    @property
    def lmax(self) -> dict[str, int]:
        """By component."""
        return {field.component: field.lmax for field in self.fields if field.band is None}

    @property
    def undetermined(self) -> int:
        """The number of pixels in which some component has no value."""
        return 0

    def indices(self, component: str) -> list[int]:
        """Which of the fields belong to `component`."""
        found = [i for i, field in enumerate(self.fields) if field.component == component and field.band is None]
        if not found:
            raise KeyError(f"there is no component {component!r}; the components are {list(self.lmax)}")
        return found

    def fields_of(self, components: Sequence[str] | str | None) -> list[int]:
        """`indices` of several components in turn, or of all."""
        names = self.lmax if components is None else [components] if isinstance(components, str) else components
        return [index for name in names for index in self.indices(name)]

    @abstractmethod
    def alm(self, x: np.ndarray, component: str) -> np.ndarray:
        """The component's coefficients, as users hold them."""

    @abstractmethod
    def map(
        self, x: np.ndarray, component: str, nside: int | Geometry | None = None, fwhm: float | None = None
    ) -> np.ndarray:
        """The component's whole map, as users hold it, smoothed by a Gaussian of `fwhm` arcmin."""

    def map_share(
        self,
        x: np.ndarray,
        component: str,
        nside: int | Geometry | None,
        fwhm: float | None,
        pixel_window: bool = False,
    ) -> np.ndarray:
        """This rank's pixels of `map`, which `join` puts together. A system that is not spread has them all."""
        if pixel_window:
            raise InputError("the unknowns are pixels, which take no further pixel window")
        return self.map(x, component, nside, fwhm)

    def join(self, share: np.ndarray, nside: int | Geometry | None, root: int | None = None) -> np.ndarray:
        """The whole map from each rank's `share`."""
        return share

    @abstractmethod
    def spectrum(self, x: np.ndarray, component: str) -> np.ndarray:
        """The component's power per degree: one row, or the rows TT, EE, BB and TE."""
