"""Neighbours that differ in a whole client of a Flower app."""

import re
from collections import defaultdict
from typing import Any

from privfed.auditing.subjects.program.evidence import Evidence

_HEAVY = 100
_NO_METRIC = re.compile(
    r"time|duration|second|epsilon|\beps\b|delta|partition|node|client|\b[cu]?id\b|num.?(exam|samp)", re.I
)


def try_clients(evidence: Evidence) -> None:
    """In each round the largest client sends a huge update, and in a second replay the opposite one."""
    tape = evidence.base.tape
    replies = {reply["call"]: reply for reply in tape["reply"]}
    steps = [(n, [call for call in step["calls"] if call in replies]) for n, step in enumerate(tape["step"])]
    central = [(number, calls) for number, calls in steps if calls and tape["step"][number]["node"] is None]
    calls, on = [], set()
    for number, own in central or steps:
        if own:
            node = tape["call"][max(own, key=lambda call: replies[call]["size"] or 0)]["node"]
            calls += [call for call in own if tape["call"][call]["node"] == node]
            on.add(number)
    nodes = {tape["call"][call]["node"] for call in calls}
    on |= {number for number, own in steps if set(own) & set(calls)}
    calls += [
        n
        for n, call in enumerate(tape["call"])
        if call["node"] in nodes and not call["type"].startswith(("train", "get"))
    ]
    plan: dict[str, Any] = {
        "planted": {f"call {call}": 0 for call in calls},
        "telling": _telling(tape["reply"], tape["call"]),
    }
    first = evidence.replay("a canary client", "Replaying with a canary client", keeps_signals=True, **plan)
    if not evidence.keep(first):
        return
    title, against = "Replaying with the opposite client", first.run.plan.out
    second = evidence.replay("a client in place of its opposite", title, sign=-1, against=against, **plan)
    second.shows_outputs = False
    for found in (first, second):
        found.on, found.replaces = on, True
    if evidence.keep(second) and central and any(reply["size"] for reply in replies.values()):
        title = "Replaying one round with a larger client"
        evidence.heavy = evidence.replay("", title, weight=_HEAVY, stop_after=central[0][0] + 1, **plan)


def _telling(replies: list[dict[str, Any]], calls: list[dict[str, Any]]) -> list[str]:
    """The metrics that say something of a client's data: losses, and those that differ for one message."""
    seen: dict[tuple[str, int], set[float]] = defaultdict(set)
    for reply in replies:
        for name, value in reply["metrics"].items():
            seen[name, calls[reply["call"]]["sent"]].add(value)
    names = {name for (name, _), values in seen.items() if len(values) > 1 or re.search("loss|acc", name, re.I)}
    return sorted(name for name in names if not _NO_METRIC.search(name.rpartition(".")[2].replace("_", " ")))
