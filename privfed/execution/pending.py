"""The results that a run still needs, each made of jobs and stored as soon as its last job ends."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from pydantic import BaseModel

from privfed.execution.jobs import Execute, Failure, Job
from privfed.execution.store import Store


@dataclass
class Pending:
    """One result that a run needs, and the jobs that make it.

    Attributes:
        name: Its file in the store.
        jobs: What the workers must do for it.
        result: What an earlier run stored, or None. `complete` fills it in.
        finish: Makes the result from what the jobs returned, in their order. By default it is the first job's.
    """

    name: str
    jobs: list[Job]
    result: BaseModel | Failure | None
    finish: Callable[[Sequence[Any]], BaseModel] = itemgetter(0)


def complete(needed: Sequence[Pending], store: Store, execute: Execute, progress: Callable[[float], None]) -> None:
    """Compute and store every result that is missing. A failure is not stored, so that the next run tries again."""
    for pending in needed:
        if pending.result is None and not pending.jobs:
            pending.result = _finished(pending, [], store)
    jobs = [(pending, job) for pending in needed if pending.result is None for job in pending.jobs]
    total, done = sum(job.weight for _, job in jobs), 0.0
    parts: dict[int, dict[int, Any]] = defaultdict(dict)
    progress(0.0)
    for position, returned in execute([job.work for _, job in jobs]) if jobs else ():
        pending, job = jobs[position]
        parts[id(pending)][position] = returned
        if len(parts[id(pending)]) == len(pending.jobs):
            pending.result = _finished(pending, [part for _, part in sorted(parts.pop(id(pending)).items())], store)
        done += job.weight
        progress(min(done / total, 0.999))
    progress(1.0)


def _finished(pending: Pending, parts: Sequence[Any], store: Store) -> BaseModel | Failure:
    if failure := next((part for part in parts if isinstance(part, Failure)), None):
        return failure
    try:
        result = pending.finish(parts)
    except Exception as error:  # one result's failure must not lose the others
        return Failure.of(error)
    return store.save(pending.name, result)
