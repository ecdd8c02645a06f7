"""Keeps an assertion's thousands of runs from counting towards Hypothesis's deadline of 200 ms an example."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from hypothesis import control

_LABEL = "generate:accounting.testing"


@contextmanager
def off_the_clock() -> Iterator[None]:
    start = time.perf_counter()
    try:
        yield
    finally:
        # Hypothesis has no public way to do this. It takes the time spent on drawing off an example's own, so book
        # ours there, and remove it before the health check for slow drawing sees it.
        data = control.current_build_context().data if control.currently_in_test_context() else None
        if (times := getattr(data, "draw_times", None)) is not None:
            times[_LABEL] = times.get(_LABEL, 0.0) + time.perf_counter() - start
            control.cleanup(lambda: times.pop(_LABEL, None))
