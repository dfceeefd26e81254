"""Where a space's vectors live while a solver works on them. This is the CPU; `cuda/` has the other device.

Vectors enter and leave the package as NumPy arrays. A solver moves its own to the device with `put`, and its results
back with `get`. In between, an operator gives its result where its input lies.
"""

from typing import Any, TypeVar

import numpy as np

AnyOperator = TypeVar("AnyOperator")


class Device:
    """The CPU, on which nothing needs to move."""

    name = "cpu"

    def put(self, x: np.ndarray) -> np.ndarray:
        """`x` on this device. It is not copied if it lies there already."""
        return x

    def get(self, x: np.ndarray) -> np.ndarray:
        """`x` as a NumPy array. It is not copied if it is one."""
        return x

    def resident(self, operator: AnyOperator) -> AnyOperator:
        """The same operator, for repeated use: it does all its work on this device, wherever its input lies."""
        return operator

    def synthesis(self, sphere: Any, lmax: int, stokes: str, active: np.ndarray) -> Any:
        """This device's own Y on the `active` rings of a `Sphere`, or None if the sphere's serves."""
        return None

    def __reduce__(self) -> Any:
        """What is pickled comes back on the CPU, so that any machine can load it."""
        return _cpu, ()

    def __repr__(self) -> str:
        return self.name


CPU = Device()


def _cpu() -> Device:
    return CPU
