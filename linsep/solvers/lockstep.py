"""Several iterations side by side, so that one pass of an operator serves them all.

A *task* is a generator that yields (operator, vector) and is sent the product, so it reads as if it ran alone.
Yielding None makes it wait until every other task has ended or waits too.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from ..operators.base import Operator

Result = TypeVar("Result")
Task = Generator[tuple[Operator, np.ndarray] | None, Any, Result]


def run_together(tasks: Sequence[Task[Any]]) -> list[Any]:
    """The results of the tasks, in order. The operator that most of them ask for goes next."""
    results: list[Any] = [None] * len(tasks)
    requests: dict[int, tuple[Operator, np.ndarray]] = {}
    waiting = list(range(len(tasks)))

    def resume(indices: list[int], products: list[Any]) -> None:
        for index in indices:
            try:
                request = tasks[index].send(products.pop(0))  # popped, so that the task alone holds the vector
            except StopIteration as end:
                results[index] = end.value
                continue
            if request is None:
                waiting.append(index)
            else:
                requests[index] = request

    while requests or waiting:
        if not requests:
            woken = sorted(waiting)
            waiting.clear()
            resume(woken, [None] * len(woken))
            continue
        wanted = Counter(id(operator) for operator, _ in requests.values()).most_common(1)[0][0]
        served = sorted(index for index, (operator, _) in requests.items() if id(operator) == wanted)
        operator = requests[served[0]][0]
        resume(served, operator.apply_many([requests.pop(index)[1] for index in served]))
    return results


def run_alone(task: Task[Result]) -> Result:
    return run_together([task])[0]
