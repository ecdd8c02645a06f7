"""The order of a method's checks, and how much work each does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import reports
from attacks.audit import Check
from attacks.audit.verdict import ALPHA, raised
from privfed.data.dataset import Dataset
from privfed.engine.channel import ObserverName
from privfed.study.audit.method.canaries import plant_canaries
from privfed.study.audit.method.flow import check_flow
from privfed.study.audit.method.ledgers import check_accounting, check_noise_and_sampling
from privfed.study.audit.method.recording import record
from privfed.study.audit.method.sensitivity import check_sensitivity
from privfed.study.audit.method.target import Target
from privfed.study.audit.record import UNSEEN, Statement, audit_record
from privfed.study.cells import PlannedCell


@dataclass(frozen=True)
class Effort:
    replays: int
    thorough: bool
    observations: int
    canary_runs: int


FULL, BRIEF = Effort(3, True, 400_000, 64), Effort(1, False, 50_000, 4)


def check_method(
    cell: PlannedCell, dataset: Dataset, effort: Effort, observer: ObserverName | None = None
) -> Iterator[Check]:
    target = Target(cell, dataset)
    try:
        recording = record(target, observer)
    except (Exception, SystemExit) as error:
        yield Check("execution", doubts=[raised(error)])
        return
    yield check_accounting(target, recording)
    yield _guarded("flow", lambda check: check_flow(check, target, recording, effort.replays, observer))
    yield _guarded("sensitivity", lambda check: check_sensitivity(check, target, effort.thorough))
    yield _guarded("noise and sampling", lambda check: check_noise_and_sampling(check, target, recording, ALPHA / 2))
    yield _guarded(
        "canaries", lambda _: plant_canaries(target, recording, effort.observations, effort.canary_runs, ALPHA / 2)
    )


def brief_audit(cell: PlannedCell, dataset: Dataset) -> reports.Audit:
    """What a study does for each private method: every check, with one replay and fewer canaries."""
    claim = {"epsilon": cell.facts.epsilon, "delta": cell.facts.delta}
    return audit_record(method_statement(cell, dataset), list(check_method(cell, dataset, BRIEF)), claim)


def method_statement(cell: PlannedCell, dataset: Dataset) -> Statement:
    variant = "" if cell.variant == "sound" else f" ({cell.variant})"
    assumptions = [
        "The feature schema, the class list, the number of clients and their nominal sizes are public.",
        "The public split needs no protection, and everything that leaves a party goes through the channel.",
        *(["Who was sampled in a round stays secret."] if cell.facts.level == "client" else []),
        *cell.notes,
        *dataset.notes,
    ]
    limits = ["Faults that only other settings, models or data bring out.", UNSEEN]
    subject = f"{cell.name}{variant} at {cell.facts.level} level, on {dataset.name} with {cell.facts.clients} clients"
    return Statement(subject, cell.statement, assumptions, limits)


def _guarded(name: str, work: Callable[[Check], Check | None]) -> Check:
    check = Check(name)
    try:
        return work(check) or check
    except (Exception, SystemExit) as error:
        check.doubts.append(raised(error))
        return check
