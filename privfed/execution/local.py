"""Worker processes on this machine, which map the data set from one shared file."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

import joblib
from joblib.externals.loky.process_executor import TerminatedWorkerError

from privfed.data.dataset import Dataset
from privfed.execution.jobs import WORKER_DIED, Failure, Setting, Work, run_job

_MOST_DEFAULT_WORKERS = 8


def default_workers() -> int:
    """The number of worker processes if none is given: one for each core, up to a limit."""
    return min(joblib.cpu_count(), _MOST_DEFAULT_WORKERS)


def run_locally(works: Sequence[Work], dataset: Dataset, setting: Setting, workers: int) -> Iterator[tuple[int, Any]]:
    """When a worker dies, the jobs that could have killed it are run again one by one, and then the rest goes on."""
    left = dict(enumerate(works))

    def run(positions: list[int]) -> Iterator[tuple[int, Any]]:
        pool = joblib.Parallel(
            min(workers, max(2, len(positions))), return_as="generator_unordered", mmap_mode="c", batch_size=1
        )
        calls = (
            joblib.delayed(_run)(position, works[position], dataset, setting, os.getpid()) for position in positions
        )
        with _deaf_to_interrupts():
            products = pool(calls)
        try:
            for position, product in products:
                del left[position]
                yield position, product
        finally:
            with warnings.catch_warnings(action="ignore"):  # about the jobs that this cancels
                products.close()

    while left:
        try:
            yield from run(list(left))
        except TerminatedWorkerError:
            for suspect in list(islice(left, workers)):
                try:
                    yield from run([suspect])
                except TerminatedWorkerError:
                    del left[suspect]
                    yield suspect, Failure(WORKER_DIED)


@contextmanager
def _deaf_to_interrupts() -> Iterator[None]:
    """Workers that start now inherit it, so Ctrl-C reaches this process alone, which then ends them."""
    can_set = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN) if can_set else None
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)


def _run(position: int, work: Work, dataset: Dataset, setting: Setting, parent: int) -> tuple[int, Any]:
    if os.getpid() != parent and os.name == "posix":
        _end_with(parent)
    return position, run_job(work, dataset, setting)


@cache
def _end_with(parent: int) -> None:
    """A killed run would otherwise leave its workers computing for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
