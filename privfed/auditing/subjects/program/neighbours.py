"""Which replays a recording gets."""

from typing import Any

from privfed.auditing.subjects.program.at_source import try_source
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.in_batches import try_batches
from privfed.auditing.subjects.program.of_clients import try_clients
from privfed.auditing.subjects.program.runs import Run, Runner


def gather(runner: Runner, full: Run) -> Evidence:
    """Make every replay that applies to the recorded run `full`, and return them all."""
    evidence = Evidence(runner, full, _shortened(runner, full))
    if runner.program.is_client_level:
        try_clients(evidence)
        return evidence
    try_batches(evidence)
    if runner.data:
        try_source(evidence, runner.data.rows)
    return evidence


def _shortened(runner: Runner, full: Run) -> Run:
    tape, most = full.tape, runner.program.replay_steps
    taped = sum(step["is_taped"] for step in tape["step"])
    passes = [tape["fetch"][fetch]["loader_pass"] for step in tape["step"] for fetch in step["fetches"]]
    if taped == len(tape["step"]) or not passes:
        return full
    quarter = max(2, min(most, taped) // 4)
    plan: dict[str, Any] = {
        "cut": (quarter, quarter, passes[-1]),
        "training": sorted(set(passes)),
        "most_steps": 10 * most,
    }
    short = runner.run("Recording its early and late steps", runner.plan, **plan)
    sites = [[site["line"] for site in run.tape["site"]] for run in (full, short)]
    return short if short.ending == "finished" and sites[0] == sites[1] else full
