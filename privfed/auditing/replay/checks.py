"""The order of a method's checks, and how much work each does."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import reports
from attacks.audit import Check
from attacks.audit.verdict import ALPHA, raised
from privfed.auditing.replay import METHOD_CHECKS
from privfed.auditing.replay.canaries import plant_canaries
from privfed.auditing.replay.family import IrreproducibleError
from privfed.auditing.replay.ledgers import check_accounting, check_noise_and_sampling
from privfed.auditing.replay.place import is_built_in, replaying_on
from privfed.auditing.replay.recording import Recording, record
from privfed.auditing.replay.replays import Replays
from privfed.auditing.replay.target import Target
from privfed.auditing.results import audit_record
from privfed.auditing.risks import planned_risk
from privfed.auditing.statement import UNSEEN, Statement
from privfed.data.dataset import Dataset
from privfed.devices import current_device
from privfed.engine.channel import ObserverName
from privfed.experiment.cells import PlannedCell

_LEFT_OUT = (
    "This is a study's quick audit. It left out tiny, empty, large and odd clients, neighbours at the real size and "
    "after the first rounds, and most probes and canaries. `privfed audit` tries them."
)


@dataclass(frozen=True)
class Effort:
    """How much work the audit of a method does.

    `canary_runs` caps the runs that carry the canaries, so a small model may get fewer.
    """

    thorough: bool
    canaries: int
    canary_runs: int | None


FULL, BRIEF = Effort(True, 200_000, 64), Effort(False, 25_000, 4)


def check_method(
    cell: PlannedCell, dataset: Dataset, effort: Effort, observer: ObserverName | None = None
) -> Iterator[Check]:
    """Run a planned cell's method, and yield its checks as they end.

    Args:
        cell: The method with its settings and calibrated plans.
        dataset: The data that it is run on.
        effort: How many replays and canaries to use.
        observer: A view to compare although the guarantee may not cover it.
    """
    target = Target(cell, dataset, observer)
    recording = record(target, effort.thorough)
    if recording.run.error is not None:
        yield Check("execution", doubts=[raised(recording.run.error)])
        yield from (Check(name).skip("The method did not finish its first run.") for name in METHOD_CHECKS)
        return
    yield check_accounting(target, recording)
    yield from _replayed(target, recording, effort.thorough)
    yield _guarded("noise and sampling", lambda check: check_noise_and_sampling(check, target, recording, ALPHA / 2))
    yield _guarded(
        "canaries", lambda _: plant_canaries(target, recording, effort.canaries, effort.canary_runs, ALPHA / 2)
    )


def _replayed(target: Target, recording: Recording, thorough: bool) -> tuple[Check, Check]:
    """The system's entropy is replaced only if runs differ without that, since a method may name its files by it."""
    with suppress(IrreproducibleError):
        return Replays(target, recording.run, thorough).checks()
    target = replace(target, holds_entropy=True)
    with suppress(IrreproducibleError):
        if (run := record(target, thorough).run).error is None:
            return Replays(target, run, thorough).checks()
    reason = "Two runs on the same data differ, so runs on other data can't be compared."
    doubt = (
        "A replay on the same data takes another course, so the method has randomness of its own, or keeps something "
        "between runs. Draw from the federation's streams or a global generator, and all noise through the mechanism."
    )
    return Check("flow", doubts=[doubt]).skip(reason), Check("sensitivity").skip(reason)


def brief_audit(cell: PlannedCell, dataset: Dataset) -> reports.Audit:
    """What a study does for each private method: every check, with few replays and fewer canaries."""
    claim = {"epsilon": cell.claimed_epsilon, "delta": cell.facts.delta}
    statement = method_statement(cell, dataset)
    statement = replace(statement, limits=[_LEFT_OUT, *statement.limits])
    with replaying_on(current_device() if is_built_in(cell) else None):
        return audit_record(statement, list(check_method(cell, dataset, BRIEF)), claim)


def method_statement(cell: PlannedCell, dataset: Dataset) -> Statement:
    """A cell's guarantee in words, with what its audit assumes and can't see."""
    variant = "" if cell.variant == "sound" else f" ({cell.variant})"
    privacy = cell.facts.privacy
    form = "" if privacy.is_usual else f" with {privacy.form}"
    is_secret = privacy.unit == "client" and privacy.is_usual
    assumptions = [
        "The feature schema, the class list, the number of clients and their nominal sizes are public.",
        "The public split needs no protection, and everything that leaves a party goes through the channel.",
        *(["Who was sampled in a round stays secret."] if is_secret else []),
        *(["The secure sum is simulated, with no cryptography."] if privacy.trust == "aggregation" else []),
        *cell.notes,
        *dataset.notes,
    ]
    limits = ["Faults that only other settings, models or data bring out.", UNSEEN]
    subject = (
        f"{cell.name}{variant} at {cell.facts.level} level{form}, on {dataset.name} with {cell.facts.clients} clients"
    )
    return Statement(subject, cell.statement, assumptions, limits, planned_risk(cell.plans, cell.guarantee))


def _guarded(name: str, work: Callable[[Check], Check | None]) -> Check:
    check = Check(name)
    try:
        return work(check) or check
    except (Exception, SystemExit) as error:
        check.doubts.append(raised(error))
        return check.skip("The method raised an exception.")
