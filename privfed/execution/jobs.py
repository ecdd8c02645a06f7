"""A job, which is one callable for a worker, and how a worker runs it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from accounting import OutsidePlanError
from privfed.data.dataset import Dataset
from privfed.devices import computing_on, device_named, one_thread, within_memory
from privfed.errors import DivergedError, ModelError
from privfed.execution.bundles import Bundle, pinned
from privfed.models.faults import users_line

WORKER_DIED = "its worker process died again and again, perhaps for lack of memory. Try fewer --workers"
_BEYOND_THE_SCHEDULE = (
    ". Its run must do no more than its schedule or plans list. Each step of a LocalSGD is a release 'gradient'"
)

Work = Callable[[Dataset], Any]
# Yields each callable's position and what it returned, or a Failure, in the order in which they end.
Execute = Callable[[Sequence[Work]], Iterator[tuple[int, Any]]]


@dataclass(frozen=True)
class Job:
    """One callable for a worker. It is given the data set, and `weight` is its rough share of the run's time."""

    work: Work
    weight: float


@dataclass(frozen=True)
class Failure:
    """What a job gives in place of its result, if it raised or its worker died."""

    reason: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, DivergedError | ModelError):
            return cls(str(error))
        fix = _BEYOND_THE_SCHEDULE if isinstance(error, OutsidePlanError) else ""
        return cls(f"{type(error).__name__}: {error}{users_line(error)}{fix}")


@dataclass(frozen=True)
class Setting:
    """What every job of a run shares, besides the data set."""

    device: str
    bundles: Sequence[Bundle]


def run_job(work: Work, dataset: Dataset, setting: Setting) -> Any:
    """Run a job's work on one thread and on the chosen device. Return its product, or a `Failure` if it raises."""
    try:
        with one_thread(), pinned(setting.bundles), computing_on(device_named(setting.device)):
            return within_memory(lambda: work(dataset))
    except (Exception, SystemExit) as error:  # one job's failure must not lose the others
        return Failure.of(error)
