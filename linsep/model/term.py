"""A term of the user's own in K and b."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from ..errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """Adds ½ sᵀQs − qᵀs − `log_normalisation` to −ln p, and so Q to K and q to b: a prior, or a coupling.

    s holds the unknowns of the named `components`, end to end, as `Problem.space_of` describes them. Matrices may be
    arrays, sparse matrices, SciPy LinearOperators or linsep's operators.

    Attributes:
        name: For messages.
        matrix: Q, which is symmetric and positive semidefinite. It may be left out if `root` is given.
        root: Any R with RᵀR = Q. Draws need it.
        rhs: q, or None for zero.
        components: Their names. By default the term acts on all the unknowns.
        spectra: By component, the C_l from l = 0 that the term alone would give it, very roughly. Only the
            preconditioner and the checks use it. Give it if the term is the component's only or strongest prior.
        log_normalisation: Added to ln Z. For a term that is a prior of its own, it is ½ ln det (Q/2π) − ½ qᵀQ⁻¹q.
    """

    name: str
    matrix: Any = None
    _: KW_ONLY
    root: Any = None
    rhs: ArrayLike | None = None
    components: Sequence[str] | str | None = None
    spectra: Mapping[str, ArrayLike] = field(default_factory=dict)
    log_normalisation: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a term's first argument is its name, which must be some text, not {self.name!r}")
        if self.matrix is None and self.root is None:
            raise self.error("give its `matrix`, its `root` or both")

    def error(self, cause: str) -> InputError:
        return InputError(f"term {self.name!r}: {cause}")

    def __repr__(self) -> str:
        return f"Term({self.name!r})"
