"""Finding where a mechanism's output changes along a line of inputs, so that a search can put its pairs there."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from accounting.testing.outputs import Form
from accounting.testing.runs import AnyMechanism, Runner, widened

CLEAR = 0.5
"""A gap that chance seldom makes."""

_RUNS = 40
_MOST_COLUMNS = 64
_MOST_GROWTH = 1000


class Line:
    """A few runs of a mechanism at each of some points, which `make` turns into inputs."""

    def __init__(self, mechanism: AnyMechanism, make: Callable[[Any], Any], points: Iterable[float]) -> None:
        self.mechanism = mechanism
        self.make = make
        self._seen: dict[float, tuple[Counter[Form], np.ndarray]] = {}
        self.points = sorted(self._usable(points))

    def _usable(self, points: Iterable[float]) -> Iterable[float]:
        """Not those that it rejects, nor those that blow up its output, as a large value does a count of each."""
        first_width = 0
        for point in sorted(set(points), key=abs):
            runner = Runner(self.mechanism, [self.make(point)])
            if not any(runner.rejected()):
                width = runner.draw(1)[0].exact.shape[1]
                first_width = first_width or width
                if width > first_width + _MOST_GROWTH:
                    return
                yield point

    def _look(self, point: float) -> tuple[Counter[Form], np.ndarray]:
        if point not in self._seen:
            runner = Runner(self.mechanism, [self.make(point)])
            (runs,) = runner.draw(_RUNS)
            numbers = np.column_stack([np.nansum(runs.numbers, 1), widened(runs.numbers, _MOST_COLUMNS)])
            self._seen[point] = Counter(runner.forms[form] for form in runs.forms), numbers
        return self._seen[point]

    def gap(self, low: float, high: float) -> float:
        """From 0 to 1: the most by which a form's chance differs, or by which a number tends to be larger."""
        (forms, numbers), (other_forms, others) = self._look(low), self._look(high)
        by_form = max(abs(forms[form] - other_forms[form]) for form in forms | other_forms) / _RUNS
        larger, smaller = (numbers[:, None] > others).mean((0, 1)), (numbers[:, None] < others).mean((0, 1))
        return max(by_form, float(np.abs(larger - smaller).max()))

    def changes(self) -> list[tuple[float, float]]:
        """Adjacent points with clearly different outputs. The clearest come first, and then those nearest to 0."""
        spans = [span for span in pairwise(self.points) if self.gap(*span) >= CLEAR]
        return sorted(spans, key=lambda span: (-self.gap(*span), abs(sum(span))))

    def steepest(self) -> float | None:
        """A point from which a step of 1 moves the output most, found by halving the clearest change."""
        if not (changes := self.changes()):
            return None
        low, high = changes[0]
        while high - low > 1:
            middle = low + max((high - low) // 2, 1)
            low, high = (low, middle) if self.gap(low, middle) >= self.gap(middle, high) else (middle, high)
        return high - 1
