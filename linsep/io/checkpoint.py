"""The state of a long solve, saved now and then so that a rerun can resume. docs/long-runs.md gives the format."""

import time
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..operators.ranks import ALONE, Ranks
from ..operators.spaces import Space
from .atomic import atomic_write

FORMAT_VERSION = 1
# Rounding differs between machines and numbers of ranks by about 1e-14, and one changed pixel by far more than this.
FINGERPRINT_TOLERANCE = 1e-11


@dataclass(frozen=True)
class SavedState:
    """An iterate, the error estimates that led to it, and what the solver had learnt of its spectrum."""

    x: np.ndarray
    history: np.ndarray
    lowest: float
    best_reduction: float


class Checkpoint:
    """One file, which holds whole vectors and so resumes on any number of ranks. Every method is collective.

    Args:
        layout: Text that says what the unknowns are.
        fingerprint: Rows (value, scale) that change with any input.
        peers: This rank's counterparts in other groups, which repeat the solve. Only the first group writes.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        interval: float,
        space: Space,
        layout: str,
        fingerprint: np.ndarray,
        peers: Ranks = ALONE,
    ) -> None:
        if not interval >= 0:
            raise InputError(f"the checkpoint interval must be zero or more seconds, not {interval}")
        self.path = Path(path)
        self.interval = interval
        self.space = space
        self.layout = layout
        self.fingerprint = fingerprint
        self.peers = peers
        self._saved_at = time.monotonic()
        if not space.ranks.collect(self.path.parent.is_dir())[0]:
            raise InputError(f"the checkpoint's folder, {self.path.parent}, does not exist")

    def load(self) -> SavedState | None:
        """The saved state of a solve, or None if there is no file."""
        ranks = self.space.ranks
        if not self._exists():
            return None
        with ranks.together():
            whole, *rest = self._read_state() if ranks.rank == 0 else (None,)
        state = SavedState(self.space.zeros(), *ranks.broadcast(rest))
        self.space.scatter(whole, state.x)
        return state

    def read_arrays(self) -> dict[str, np.ndarray] | None:
        """All that `write_arrays` saved, whole and on every rank, or None if there is no file."""
        ranks = self.space.ranks
        if not self._exists():
            return None
        with ranks.together():
            arrays = self._read() if ranks.rank == 0 else None
        return ranks.broadcast(arrays)

    def _exists(self) -> bool:
        return bool(self.space.ranks.collect(self.path.exists())[0])

    def _read(self) -> dict[str, np.ndarray]:
        try:
            with self.path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as stored:
                self._check(stored)
                return dict(stored)
        except InputError:
            raise
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError, OSError) as cause:
            raise self.refusal(f"is damaged or is no checkpoint ({cause})") from None

    def _read_state(self) -> tuple[np.ndarray, np.ndarray, float, float]:
        stored = self._read()
        if not stored.keys() >= {"x", "history", "spectrum"}:
            raise self.refusal("is not that of a solve")
        x = stored["x"]
        if x.shape != (self.space.whole_size,) or not np.isfinite(x).all() or stored["spectrum"].shape != (2,):
            raise self.refusal("is damaged")
        lowest, best_reduction = stored["spectrum"].tolist()
        return x, stored["history"], lowest, best_reduction

    def _check(self, stored: np.lib.npyio.NpzFile) -> None:
        if (version := int(stored["format_version"])) != FORMAT_VERSION:
            raise self.refusal(f"has format version {version}, and this linsep reads version {FORMAT_VERSION}")
        theirs = stored["fingerprint"]
        values, scales = self.fingerprint.T
        if str(stored["layout"]) != self.layout or theirs.shape != values.shape:
            raise self.refusal("was made from other inputs: its components, lmax or grids differ")
        if not np.all(np.abs(theirs - values) <= FINGERPRINT_TOLERANCE * scales):
            raise self.refusal("was made from other inputs: the maps, noise, masks, beams, SEDs or priors differ")

    def refusal(self, cause: str) -> InputError:
        return InputError(f"the checkpoint {self.path} {cause}; delete it to start afresh, or name another file")

    def save_if_due(self, state: Callable[[], SavedState]) -> None:
        if self.space.ranks.collect(time.monotonic() - self._saved_at >= self.interval)[0]:
            self.save(state())

    def save(self, state: SavedState) -> None:
        x = self.space.gather(state.x, root=0)
        self.write_arrays({"x": x, "history": state.history, "spectrum": [state.lowest, state.best_reduction]})

    def write_arrays(self, arrays: Mapping[str, Any]) -> None:
        """Replace the file by one with the first rank's `arrays`."""
        identity: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "layout": self.layout,
            "fingerprint": self.fingerprint[:, 0],
        }
        failure = None
        if self.space.ranks.rank == 0 and self.peers.rank == 0:
            try:
                with atomic_write(self.path) as stream:
                    np.savez(stream, **identity, **arrays)
            except OSError as cause:
                failure = (cause.errno, cause.strerror or str(cause))
        if failure := self.space.ranks.collect(failure)[0]:
            number, reason = failure
            raise OSError(number, f"cannot write the checkpoint {self.path}: {reason}; any earlier one is intact")
        self._saved_at = time.monotonic()
