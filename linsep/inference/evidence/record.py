"""What a fit saves after every step, so that a rerun can go on from there."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from ...errors import InputError
from .climb import Position

POSITION = tuple(own.name for own in fields(Position))
STARTS = ("smooth_start", "smooth", "start")  # the values at the end of each stage before the climb


class Record:
    """Holds what an earlier run of the same `request` has `saved`, and hands every addition to `save`."""

    def __init__(self, request: str, saved: Mapping[str, Any], save: Callable[[Mapping[str, Any]], None]) -> None:
        if saved and str(saved.get("request")) != request:
            raise InputError(
                "the checkpoint is that of a solve, or of a fit with other parameters, seed or probes; "
                "delete it to start afresh, or name another file"
            )
        self._arrays = {key: saved[key] for key in (*STARTS, *POSITION, "steps", "tol") if key in saved}
        self._arrays["request"] = request
        self._save = save

    def values(self, stage: str) -> np.ndarray | None:
        """Those with which one of the `STARTS` ended, or None if it has not."""
        return self._arrays.get(stage)

    def add_values(self, stage: str, values: np.ndarray) -> None:
        self._arrays[stage] = values
        self._save(self._arrays)

    @property
    def steps(self) -> int:
        return int(self._arrays.get("steps", 0))

    @property
    def position(self) -> Position | None:
        """After the last step, if there was one."""
        if not self.steps:
            return None
        saved: dict[str, Any] = {key: np.asarray(self._arrays[key])[()] for key in POSITION}
        return Position(**saved)

    def has_ended(self, tol: float) -> bool:
        """Whether the climb has come as near as `tol` asks."""
        position = self.position
        return position is not None and bool(position.converged) and min(position.distance, self._arrays["tol"]) <= tol

    def add_step(self, position: Position, tol: float) -> None:
        self._arrays |= vars(position) | {"steps": self.steps + 1, "tol": tol}
        self._save(self._arrays)
